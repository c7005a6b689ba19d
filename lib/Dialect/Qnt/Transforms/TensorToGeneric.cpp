//===- TensorToGeneric.cpp - Tensor ops as linalg.generic -----------------===//

#include "Dialect/Host/Divisions.h"
#include "Generalize.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

using Element = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// Replaces an op by one that computes each element from its position.
static LogicalResult replaceByGeneric(Operation *op,
                                      ArrayRef<OpFoldResult> sizes,
                                      PatternRewriter &rewriter,
                                      Element compute) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  Value empty = tensor::EmptyOp::create(rewriter, op->getLoc(), sizes,
                                        type.getElementType());
  auto generic = linalg::GenericOp::create(
      rewriter, op->getLoc(), empty.getType(), ValueRange(), empty,
      rewriter.getMultiDimIdentityMap(type.getRank()),
      SmallVector<utils::IteratorType>(type.getRank(),
                                       utils::IteratorType::parallel),
      [&](OpBuilder &nested, Location loc, ValueRange) {
        ImplicitLocOpBuilder body(loc, nested);
        SmallVector<Value> position;
        for (int64_t axis : llvm::seq(type.getRank()))
          position.push_back(linalg::IndexOp::create(body, axis));
        linalg::YieldOp::create(body, compute(body, position));
      });
  rewriter.replaceOpWithNewOp<tensor::CastOp>(op, type, generic.getResult(0));
  return success();
}

static Value compare(ImplicitLocOpBuilder &builder,
                     arith::CmpIPredicate predicate, Value a, Value b) {
  return builder.createOrFold<arith::CmpIOp>(predicate, a, b);
}

static Value readOrZero(ImplicitLocOpBuilder &builder, Value tensor,
                        ValueRange position) {
  auto read = tensor::ExtractOp::create(builder, tensor, position);
  read->setAttr(QntDialect::lenientAttrName, builder.getUnitAttr());
  return read;
}

/// Keeps `op` from failing where `isSkipped` holds. `outside` inserts before
/// the generic that holds it.
static void skipChecks(Operation *op, Value isSkipped, OpBuilder &outside) {
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  auto unlessSkipped = [&](Value condition) -> Value {
    return arith::OrIOp::create(builder, isSkipped, condition);
  };
  if (isUnsafeDivision(op)) {
    Value divisor = op->getOperand(1);
    Value one = arith::ConstantOp::create(
        builder, builder.getOneAttr(divisor.getType()));
    op->setOperand(1,
                   arith::SelectOp::create(builder, isSkipped, one, divisor));
  } else if (isa<cf::AssertOp>(op)) {
    op->setOperand(0, unlessSkipped(op->getOperand(0)));
  } else if (auto read = dyn_cast<tensor::ExtractOp>(op);
             read && read.getTensor().getParentBlock() != op->getBlock() &&
             !read->hasAttr(QntDialect::lenientAttrName)) {
    read->setAttr(QntDialect::lenientAttrName, builder.getUnitAttr());
    for (auto [axis, at] : llvm::enumerate(read.getIndices())) {
      Value extent = outside.createOrFold<tensor::DimOp>(
          op->getLoc(), read.getTensor(), axis);
      cf::AssertOp::create(builder,
                           unlessSkipped(compare(
                               builder, arith::CmpIPredicate::ult, at, extent)),
                           "an index is out of range");
    }
  }
}

/// Calls `adjust` on the copy of each op.
static Value inlineBody(ImplicitLocOpBuilder &builder, Region &region,
                        ValueRange position,
                        function_ref<void(Operation *)> adjust = nullptr) {
  IRMapping mapping;
  mapping.map(region.getArguments(), position);
  for (Operation &op : region.front().without_terminator()) {
    Operation *copy = builder.clone(op, mapping);
    if (adjust)
      adjust(copy);
  }
  return mapping.lookupOrDefault(region.front().getTerminator()->getOperand(0));
}

namespace {
/// Evenly spaced elements of each axis.
struct Window {
  Window(ImplicitLocOpBuilder &builder, ArrayRef<OpFoldResult> offsets,
         ArrayRef<OpFoldResult> sizes, ArrayRef<OpFoldResult> steps = {})
      : offsets(getValueOrCreateConstantIndexOp(builder, builder.getLoc(),
                                                offsets)),
        sizes(
            getValueOrCreateConstantIndexOp(builder, builder.getLoc(), sizes)),
        steps(
            getValueOrCreateConstantIndexOp(builder, builder.getLoc(), steps)) {
    this->steps.resize(offsets.size(),
                       arith::ConstantIndexOp::create(builder, 1));
  }

  /// Whether a position is in the window, and where in it.
  std::pair<Value, SmallVector<Value>> find(ImplicitLocOpBuilder &builder,
                                            ValueRange position) const {
    Value isInside = arith::ConstantIntOp::create(builder, 1, 1);
    SmallVector<Value> within;
    for (auto [at, offset, size, step] :
         llvm::zip(position, offsets, sizes, steps)) {
      Value distance = builder.createOrFold<arith::SubIOp>(at, offset);
      within.push_back(builder.createOrFold<arith::DivSIOp>(distance, step));
      Value again = builder.createOrFold<arith::MulIOp>(within.back(), step);
      for (Value holds :
           {compare(builder, arith::CmpIPredicate::ult, within.back(), size),
            compare(builder, arith::CmpIPredicate::eq, again, distance)})
        isInside = builder.createOrFold<arith::AndIOp>(isInside, holds);
    }
    return {isInside, within};
  }

  void requireWithin(ImplicitLocOpBuilder &builder, Value tensor) const {
    ArithBuilder arith(builder, builder.getLoc());
    Value zero = arith::ConstantIndexOp::create(builder, 0);
    for (auto [axis, offset, size, step] :
         llvm::enumerate(offsets, sizes, steps)) {
      Value extent = builder.createOrFold<tensor::DimOp>(tensor, axis);
      cf::AssertOp::create(
          builder, compare(builder, arith::CmpIPredicate::ne, step, zero),
          "the step of axis " + std::to_string(axis) + " must not be 0");
      Value last = arith.sub(arith.add(offset, arith.mul(size, step)), step);
      Value fits = arith._and(
          compare(builder, arith::CmpIPredicate::ult, offset, extent),
          compare(builder, arith::CmpIPredicate::ult, last, extent));
      cf::AssertOp::create(
          builder,
          arith::OrIOp::create(
              builder, fits,
              compare(builder, arith::CmpIPredicate::eq, size, zero)),
          "what is inserted must lie within axis " + std::to_string(axis));
    }
  }

  SmallVector<Value> offsets, sizes, steps;
};
} // namespace

static LogicalResult generalizeInsertSlice(tensor::InsertSliceOp op,
                                           PatternRewriter &rewriter) {
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  Window window(builder, op.getMixedOffsets(), op.getMixedSizes(),
                op.getMixedStrides());
  window.requireWithin(builder, op.getDest());
  return replaceByGeneric(
      op, tensor::getMixedSizes(rewriter, op.getLoc(), op.getDest()), rewriter,
      [&](ImplicitLocOpBuilder &body, ValueRange position) {
        auto [isInside, within] = window.find(body, position);
        SmallVector<Value> kept;
        for (auto [axis, at] : llvm::enumerate(within))
          if (!op.getDroppedDims()[axis])
            kept.push_back(at);
        Value inserted = readOrZero(body, op.getSource(), kept);
        return arith::SelectOp::create(
            body, isInside, inserted, readOrZero(body, op.getDest(), position));
      });
}

static LogicalResult insertAsSlice(tensor::InsertOp op,
                                   PatternRewriter &rewriter) {
  size_t rank = op.getIndices().size();
  SmallVector<OpFoldResult> ones(rank, rewriter.getIndexAttr(1));
  Value element = tensor::SplatOp::create(rewriter, op.getLoc(), op.getScalar(),
                                          Shape(rank, 1));
  // As values, offsets that are out of range still verify.
  rewriter.replaceOpWithNewOp<tensor::InsertSliceOp>(
      op, element, op.getDest(),
      SmallVector<OpFoldResult>(op.getIndices().begin(), op.getIndices().end()),
      ones, ones);
  return success();
}

static LogicalResult generalizePad(tensor::PadOp op,
                                   PatternRewriter &rewriter) {
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  Window window(builder, op.getMixedLowPad(),
                tensor::getMixedSizes(rewriter, op.getLoc(), op.getSource()));
  SmallVector<OpFoldResult> sizes;
  for (auto [low, size, high] :
       llvm::zip(window.offsets, window.sizes,
                 getValueOrCreateConstantIndexOp(builder, op.getLoc(),
                                                 op.getMixedHighPad())))
    sizes.push_back(getAsOpFoldResult(builder.createOrFold<arith::AddIOp>(
        builder.createOrFold<arith::AddIOp>(low, size), high)));
  return replaceByGeneric(
      op, sizes, rewriter,
      [&](ImplicitLocOpBuilder &body, ValueRange position) {
        auto [isInside, within] = window.find(body, position);
        Value inner = readOrZero(body, op.getSource(), within);
        // The generic computes the padding everywhere, but the op only outside.
        Value padding = inlineBody(body, op.getRegion(), position,
                                   [&, skips = isInside](Operation *copy) {
                                     skipChecks(copy, skips, builder);
                                   });
        return arith::SelectOp::create(body, isInside, inner, padding);
      });
}

/// Whether static extents and the branches around a read keep it inside its
/// tensor. They must compare a loop's counter with a constant.
static bool isGuarded(tensor::ExtractOp read, linalg::GenericOp generic) {
  Shape ends = generic.getStaticLoopRanges(), starts(ends.size(), 0);
  for (Operation *op = read;
       auto branch = dyn_cast<scf::IfOp>(op->getParentOp()); op = branch) {
    auto test = branch.getCondition().getDefiningOp<arith::CmpIOp>();
    auto counter =
        test ? test.getLhs().getDefiningOp<linalg::IndexOp>() : nullptr;
    std::optional<int64_t> bound =
        counter ? getConstantIntValue(test.getRhs()) : std::nullopt;
    if (!bound || *bound < 0 ||
        test.getPredicate() != arith::CmpIPredicate::ult)
      continue;
    int64_t &start = starts[counter.getDim()], &end = ends[counter.getDim()];
    if (op->getBlock() == branch.thenBlock())
      end = std::min(end, *bound);
    else
      start = std::max(start, *bound);
  }
  return llvm::all_of_zip(
      read.getIndices(), read.getTensor().getType().getShape(),
      [&](Value at, int64_t extent) {
        if (std::optional<int64_t> known = getConstantIntValue(at))
          return *known >= 0 && *known < extent;
        auto shifted = at.getDefiningOp<arith::SubIOp>();
        auto counter =
            (shifted ? shifted.getLhs() : at).getDefiningOp<linalg::IndexOp>();
        std::optional<int64_t> shift =
            shifted ? getConstantIntValue(shifted.getRhs()) : 0;
        return counter && shift >= 0 && ends[counter.getDim()] >= 0 &&
               starts[counter.getDim()] >= shift &&
               ends[counter.getDim()] - *shift <= extent;
      });
}

/// A body computes both sides of a branch, as StableHLO's `concatenate` needs.
static LogicalResult flattenBranch(scf::IfOp op, PatternRewriter &rewriter) {
  auto generic = op->getParentOfType<linalg::GenericOp>();
  if (!generic || op.getNumResults() == 0 ||
      llvm::any_of(op->getRegions(), [](Region &side) {
        return llvm::any_of(side.getOps(), [](Operation &inner) {
          return inner.getNumRegions() != 0 ||
                 !(isMemoryEffectFree(&inner) || isa<cf::AssertOp>(inner));
        });
      }))
    return failure();
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  OpBuilder outside(generic, rewriter.getListener());
  // A check would keep the op from being done once, at load.
  op.walk([&](tensor::ExtractOp read) {
    if (isGuarded(read, generic))
      read->setAttr(QntDialect::lenientAttrName, builder.getUnitAttr());
  });
  Value condition = op.getCondition();
  Value skips[] = {
      arith::XOrIOp::create(builder, condition,
                            arith::ConstantIntOp::create(builder, 1, 1)),
      condition};
  SmallVector<Value> sides[2];
  for (auto [region, isSkipped, results] :
       llvm::zip(op->getRegions(), skips, sides)) {
    IRMapping mapping;
    for (Operation &inner : region.front().without_terminator())
      skipChecks(builder.clone(inner, mapping), isSkipped, outside);
    for (Value result : region.front().getTerminator()->getOperands())
      results.push_back(mapping.lookupOrDefault(result));
  }
  for (auto [chosen, other] : llvm::zip(sides[0], sides[1]))
    chosen = arith::SelectOp::create(builder, condition, chosen, other);
  rewriter.replaceOp(op, sides[0]);
  return success();
}

static SmallVector<OpFoldResult> getSizes(Operation *op, ValueRange dynamic) {
  return getMixedValues(getLogicalShape(op->getResult(0).getType()), dynamic,
                        op->getContext());
}

static LogicalResult generalizeGenerate(tensor::GenerateOp op,
                                        PatternRewriter &rewriter) {
  return replaceByGeneric(op, getSizes(op, op.getDynamicExtents()), rewriter,
                          [&](ImplicitLocOpBuilder &body, ValueRange position) {
                            return inlineBody(body, op.getBody(), position);
                          });
}

static LogicalResult generalizeSplat(tensor::SplatOp op,
                                     PatternRewriter &rewriter) {
  return replaceByGeneric(
      op, getSizes(op, op.getDynamicSizes()), rewriter,
      [&](ImplicitLocOpBuilder &, ValueRange) { return op.getInput(); });
}

static LogicalResult generalizeFromElements(tensor::FromElementsOp op,
                                            PatternRewriter &rewriter) {
  if (op.getElements().empty())
    return failure();
  return replaceByGeneric(
      op, getSizes(op, {}), rewriter,
      [&](ImplicitLocOpBuilder &body, ValueRange position) {
        ArithBuilder arith(body, op.getLoc());
        Value index = arith::ConstantIndexOp::create(body, 0),
              chosen = op.getElements()[0];
        for (auto [at, extent] : llvm::zip(position, op.getType().getShape()))
          index = arith.add(
              arith.mul(index, arith::ConstantIndexOp::create(body, extent)),
              at);
        for (auto [number, element] :
             llvm::drop_begin(llvm::enumerate(op.getElements())))
          chosen = arith.select(
              compare(body, arith::CmpIPredicate::eq, index,
                      arith::ConstantIndexOp::create(body, int64_t(number))),
              element, chosen);
        return chosen;
      });
}

void qnt::populateTensorToGenericPatterns(RewritePatternSet &patterns,
                                          bool keepInserts) {
  if (!keepInserts)
    patterns.add(generalizeInsertSlice);
  patterns.add(insertAsSlice).add(generalizePad).add(flattenBranch);
  patterns.add(generalizeGenerate)
      .add(generalizeSplat)
      .add(generalizeFromElements);
}
