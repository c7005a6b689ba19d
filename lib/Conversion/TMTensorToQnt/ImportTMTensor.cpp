//===- ImportTMTensor.cpp - torch-mlir's extra ops as ours ----------------===//

#include "Conversion/Passes.h"
#include "Dialect/TMTensor/TMTensorOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "qnt/Dialect/IR/Ops.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_IMPORTTMTENSORPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

using Values = SmallVector<Value>;
using Sizes = SmallVector<OpFoldResult>;
using Predicate = arith::CmpIPredicate;

namespace {
/// Builds the replacement of one op.
class Importer : ImplicitLocOpBuilder {
public:
  explicit Importer(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op), op(op) {}

  LogicalResult run(tm_tensor::AttentionOp attention);
  LogicalResult run(tm_tensor::ScanOp scan);
  LogicalResult run(tm_tensor::ScatterOp scatter);
  LogicalResult run(tm_tensor::SortOp sorting);
  LogicalResult run(tm_tensor::TopkOp topk);

private:
  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(*this, value);
  }
  Value extent(Value tensor, int64_t axis) {
    return createOrFold<tensor::DimOp>(tensor, axis);
  }
  Sizes sizes(Value tensor) {
    return tensor::getMixedSizes(*this, getLoc(), tensor);
  }
  template <typename OpTy, typename... Operands>
  Value make(Operands... operands) {
    return OpTy::create(*this, operands...);
  }
  Value less(Value a, Value b) {
    return make<arith::CmpIOp>(Predicate::slt, a, b);
  }
  Value select(Value test, Value a, Value b) {
    return make<arith::SelectOp>(test, a, b);
  }

  /// The element at `position`, but at `along` on `axis`.
  Value read(Value tensor, Values position, int64_t axis, Value along) {
    position[axis] = along;
    return make<tensor::ExtractOp>(tensor, position);
  }
  Value slice(Value tensor, int64_t axis, Value offset, OpFoldResult size);
  Value callBody(ValueRange arguments);
  /// Tensors of the types of `like`, from their elements and each position.
  Values map(ValueRange like,
             function_ref<Values(ValueRange, const Values &)> body);
  /// Each element's place along `axis`.
  Value number(Value like, int64_t axis, Type element);
  /// Carries values while the first is under `end`.
  Values repeat(ValueRange initial, Value end,
                function_ref<Values(ValueRange)> step);
  /// Is stable. The body takes the first `keys` of the tensors.
  Values sort(Values tensors, size_t keys, int64_t axis);
  Value precedes(ArrayRef<Value> a, ArrayRef<Value> b, size_t keys);
  LogicalResult replace(ValueRange results);

  Operation *op;
};
} // namespace

Value Importer::slice(Value tensor, int64_t axis, Value offset,
                      OpFoldResult size) {
  Sizes extents = sizes(tensor), offsets(extents.size(), getIndexAttr(0));
  offsets[axis] = getAsOpFoldResult(offset);
  extents[axis] = size;
  return make<tensor::ExtractSliceOp>(tensor, offsets, extents,
                                      Sizes(extents.size(), getIndexAttr(1)));
}

Value Importer::callBody(ValueRange arguments) {
  Block &body = op->getRegion(0).front();
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  for (Operation &inner : body.without_terminator())
    clone(inner, mapping);
  return mapping.lookupOrDefault(body.getTerminator()->getOperand(0));
}

Values Importer::map(ValueRange like,
                     function_ref<Values(ValueRange, const Values &)> body) {
  size_t rank = getLogicalShape(like[0].getType()).size();
  Values empties = llvm::map_to_vector(like, [&](Value tensor) {
    return createOrFold<tensor::CastOp>(
        tensor.getType(),
        make<tensor::EmptyOp>(sizes(tensor), getElementTypeOrSelf(tensor)));
  });
  auto generic = linalg::GenericOp::create(
      *this, like.getTypes(), like, empties,
      SmallVector<AffineMap>(2 * like.size(), getMultiDimIdentityMap(rank)),
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [&](OpBuilder &nested, Location, ValueRange elements) {
        InsertionGuard guard(*this);
        setInsertionPointToEnd(nested.getInsertionBlock());
        Values position;
        for (size_t axis : llvm::seq(rank))
          position.push_back(make<linalg::IndexOp>(axis));
        linalg::YieldOp::create(
            *this, body(elements.take_front(like.size()), position));
      });
  return generic.getResults();
}

Value Importer::number(Value like, int64_t axis, Type element) {
  auto type = cast<RankedTensorType>(like.getType()).clone(element);
  Value empty = createOrFold<tensor::CastOp>(
      type, make<tensor::EmptyOp>(sizes(like), element));
  return map(empty, [&](ValueRange, const Values &position) {
    return Values{make<arith::IndexCastOp>(element, position[axis])};
  })[0];
}

Values Importer::repeat(ValueRange initial, Value end,
                        function_ref<Values(ValueRange)> step) {
  InsertionGuard guard(*this);
  auto loop = scf::WhileOp::create(*this, initial.getTypes(), initial, nullptr,
                                   nullptr);
  setInsertionPointToEnd(loop.getBeforeBody());
  scf::ConditionOp::create(*this, less(loop.getBeforeArguments()[0], end),
                           loop.getBeforeArguments());
  setInsertionPointToEnd(loop.getAfterBody());
  scf::YieldOp::create(*this, step(loop.getAfterArguments()));
  return loop.getResults();
}

LogicalResult Importer::replace(ValueRange results) {
  Values cast;
  for (auto [type, result] : llvm::zip(op->getResultTypes(), results))
    cast.push_back(createOrFold<tensor::CastOp>(type, result));
  IRRewriter(op).replaceOp(op, cast);
  return success();
}

LogicalResult Importer::run(tm_tensor::AttentionOp attention) {
  Values operands =
      llvm::map_to_vector(attention.getInputs(), [&](Value tensor) {
        Sizes extents = sizes(tensor);
        extents.insert(extents.begin() + 1, 4 - extents.size(),
                       getIndexAttr(1));
        return make<qnt::ReshapeOp>(tensor, extents);
      });
  Shape shape(getLogicalShape(operands[0].getType()));
  shape.back() = getLogicalShape(operands[2].getType()).back();
  Value out = attention.getOutputs()[0];
  auto ours = AttentionOp::create(
      *this, RankedTensorType::get(shape, getElementTypeOrSelf(out)),
      operands[0], operands[1], operands[2]);
  if (operands.size() == 4)
    ours.getMaskMutable().assign(operands[3]);
  return replace(make<qnt::ReshapeOp>(ours.getResult(), sizes(out)));
}

// After the step of distance d, each element has combined the last 2d.
LogicalResult Importer::run(tm_tensor::ScanOp scan) {
  Block &body = scan.getBody().front();
  if (body.getOperations().size() != 2 ||
      !arith::getNeutralElement(&body.front()) ||
      body.back().getOperand(0) != body.front().getResult(0) ||
      !llvm::all_of(body.getArguments(),
                    [](Value term) { return term.hasOneUse(); }))
    return op->emitOpError("expected a body of one associative op, such as a "
                           "sum, a product or a maximum");
  auto axis = int64_t(scan.getDimension());
  Value terms = scan.getInputs()[0], initial = scan.getOutputs()[1];
  Value length = extent(terms, axis), zero = index(0), one = index(1);
  auto before = [&](Value at, Value distance) {
    return make<arith::MaxSIOp>(make<arith::SubIOp>(at, distance), zero);
  };
  if (!scan.getInclusive())
    terms = map(terms, [&](ValueRange, const Values &at) {
      Values line = at;
      line.erase(line.begin() + axis);
      return Values{select(less(at[axis], one),
                           make<tensor::ExtractOp>(initial, line),
                           read(terms, at, axis, before(at[axis], one)))};
    })[0];
  // Sums of 16-bit floats would round in every step.
  auto type = cast<RankedTensorType>(terms.getType());
  bool widens = type.getElementType().isF16() || type.getElementType().isBF16();
  if (widens) {
    terms = make<CastOp>(type.clone(getF32Type()), terms);
    for (Value value : {Value(body.getArgument(0)), Value(body.getArgument(1)),
                        Value(body.front().getResult(0))})
      value.setType(getF32Type());
  }
  Value sums = repeat({one, terms}, length, [&](ValueRange state) {
    Value distance = state[0];
    Value next = map(state[1], [&](ValueRange own, const Values &at) {
      Value earlier = read(state[1], at, axis, before(at[axis], distance));
      return Values{select(less(at[axis], distance), own[0],
                           callBody({earlier, own[0]}))};
    })[0];
    return Values{make<arith::AddIOp>(distance, distance), next};
  })[1];
  if (widens)
    sums = make<CastOp>(type, sums);
  if (scan.getResult(1).use_empty())
    return replace({sums, initial});
  Value last =
      slice(sums, axis, make<arith::SubIOp>(length, one), getIndexAttr(1));
  return replace({sums, make<qnt::ReshapeOp>(last, sizes(initial))});
}

LogicalResult Importer::run(tm_tensor::ScatterOp scatter) {
  Value updates = scatter.getInputs()[0], indices = scatter.getInputs()[1],
        target = scatter.getOutputs()[0];
  ArrayRef<int64_t> axes = scatter.getDimensionMap(),
                    whole = getLogicalShape(target.getType());
  // An update is a window, whose axes are the target's last.
  Sizes window = sizes(updates);
  window.insert(window.begin() + 1, whole.size() + 1 - window.size(),
                getIndexAttr(1));
  updates = make<qnt::ReshapeOp>(updates, window);
  Shape lines(whole);
  for (int64_t axis : axes)
    lines[axis] = 1;
  Block &body = scatter.getBody().front();
  if (scatter.getUniqueIndices() && llvm::is_sorted(axes) &&
      body.back().getOperand(0) == body.getArgument(0) &&
      ShapedType::isStaticShape(lines) &&
      getLogicalShape(updates.getType()).drop_front() == ArrayRef(lines))
    return replace(make<tensor::ScatterOp>(target.getType(), updates, target,
                                           indices, axes, /*unique=*/true));

  window.erase(window.begin());
  Sizes ones(whole.size(), getIndexAttr(1));
  auto loop =
      scf::ForOp::create(*this, index(0), extent(indices, 0), index(1), target);
  setInsertionPointToEnd(loop.getBody());
  Value turn = loop.getInductionVar(), sofar = loop.getRegionIterArg(0);
  Sizes offsets(whole.size(), getIndexAttr(0));
  for (auto [column, axis] : llvm::enumerate(axes))
    offsets[axis] = make<arith::IndexCastOp>(
        getIndexType(),
        make<tensor::ExtractOp>(indices, Values{turn, index(int64_t(column))}));
  Value old = make<tensor::ExtractSliceOp>(sofar, offsets, window, ones);
  Value combined = map(old, [&](ValueRange own, Values at) {
    at.insert(at.begin(), turn);
    return Values{callBody({make<tensor::ExtractOp>(updates, at), own[0]})};
  })[0];
  scf::YieldOp::create(*this, make<tensor::InsertSliceOp>(
                                  combined, sofar, offsets, window, ones));
  setInsertionPoint(op);
  return replace(loop.getResults());
}

/// `a` and `b` end with their first places, which settle a tie.
Value Importer::precedes(ArrayRef<Value> a, ArrayRef<Value> b, size_t keys) {
  auto ask = [&](ArrayRef<Value> left, ArrayRef<Value> right) {
    Values arguments;
    for (size_t key : llvm::seq(keys))
      arguments.append({left[key], right[key]});
    Value answer = callBody(arguments);
    // PyTorch takes a NaN as the greatest number, but the body can't place it.
    using Float = arith::CmpFPredicate;
    auto test = answer.getDefiningOp<arith::CmpFOp>();
    if (!test ||
        !llvm::is_contained({Float::OGT, Float::OGE, Float::OLT, Float::OLE},
                            test.getPredicate()))
      return answer;
    bool descends =
        llvm::is_contained({Float::OGT, Float::OGE}, test.getPredicate());
    Value greater = test.getOperand(!descends);
    return make<arith::OrIOp>(
        answer, make<arith::CmpFOp>(Float::UNO, greater, greater));
  };
  Value forth = ask(a, b), back = ask(b, a);
  return select(make<arith::CmpIOp>(Predicate::eq, forth, back),
                less(a.back(), b.back()), forth);
}

// A bitonic network in which every exchange has one direction, so that partners
// past the end can be left out. Element i meets i ^ mask, for the masks
//
//   1;  3, 1;  7, 2, 1;  15, 4, 2, 1;  ...
Values Importer::sort(Values tensors, size_t keys, int64_t axis) {
  Value length = extent(tensors[0], axis), one = index(1);
  tensors.push_back(number(tensors[0], axis, getI64Type()));
  Values initial = {one, one};
  initial.append(tensors);
  Values sorted = repeat(initial, length, [&](ValueRange state) {
    // Sorted stretches of `half` elements are being merged in pairs.
    Value half = state[0], stride = state[1],
          twice = make<arith::AddIOp>(half, half);
    Value mask =
        select(less(stride, half), stride, make<arith::SubIOp>(twice, one));
    Values exchanged =
        map(state.drop_front(2), [&](ValueRange own, const Values &at) {
          Value partner = make<arith::XOrIOp>(at[axis], mask);
          partner = select(less(partner, length), partner, at[axis]);
          Values other =
              llvm::map_to_vector(state.drop_front(2), [&](Value tensor) {
                return read(tensor, at, axis, partner);
              });
          Value stays =
              make<arith::CmpIOp>(Predicate::eq, less(at[axis], partner),
                                  precedes(Values(own), other, keys));
          for (auto [mine, theirs] : llvm::zip(own, other))
            theirs = select(stays, mine, theirs);
          return other;
        });
    Value goesOn = less(one, stride);
    Values next = {select(goesOn, half, twice),
                   select(goesOn, make<arith::ShRUIOp>(stride, one), twice)};
    next.append(exchanged);
    return next;
  });
  return Values(ArrayRef(sorted).drop_front(2).drop_back());
}

LogicalResult Importer::run(tm_tensor::SortOp sorting) {
  return replace(sort(sorting.getOutputs(), sorting.getOutputs().size(),
                      int64_t(sorting.getDimension())));
}

// The outs take part, as the best so far.
LogicalResult Importer::run(tm_tensor::TopkOp topk) {
  auto axis = int64_t(topk.getDimension());
  Values inputs = topk.getInputs(), outputs = topk.getOutputs();
  if (inputs.size() == 1)
    inputs.push_back(number(inputs[0], axis, getElementTypeOrSelf(outputs[1])));
  for (auto [input, output] : llvm::zip(inputs, outputs))
    input = make<tensor::ConcatOp>(axis, Values{input, output});
  Values best = sort(inputs, 1, axis);
  for (Value &tensor : best)
    tensor = slice(tensor, axis, index(0), sizes(outputs[0])[axis]);
  return replace(best);
}

namespace {
struct ImportTMTensorPass
    : qnt::impl::ImportTMTensorPassBase<ImportTMTensorPass> {
  void runOnOperation() override {
    WalkResult result = getOperation()->walk([](Operation *op) -> WalkResult {
      return TypeSwitch<Operation *, LogicalResult>(op)
          .Case<tm_tensor::AttentionOp, tm_tensor::ScanOp, tm_tensor::ScatterOp,
                tm_tensor::SortOp, tm_tensor::TopkOp>(
              [](auto known) { return Importer(known).run(known); })
          .Default(success());
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
