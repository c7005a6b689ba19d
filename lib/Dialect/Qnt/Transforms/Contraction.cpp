//===- Contraction.cpp - Any linalg contraction as qnt.matmul -------------===//

#include "Contraction.h"
#include "Dialect/Storage/Elementwise.h"

#include "Dialect/Qnt/IR/Layout.h"
#include "Weights.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qnt;

using Side = Contraction::Side;
/// Loops that become one axis.
using Group = Shape;
using Groups = SmallVector<Group, 4>;

/// Whether the body is `sum + a * b`, in floats that only widen.
static bool multipliesAndAdds(Block &body) {
  auto isFrom = [&](Value value, unsigned argument) {
    auto widening = value.getDefiningOp<arith::ExtFOp>();
    return (widening ? widening.getIn() : value) == body.getArgument(argument);
  };
  auto add = body.getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  Value sum = body.getArgument(2);
  if (!add || !llvm::is_contained(add.getOperands(), sum))
    return false;
  auto mul = add.getOperand(add.getLhs() == sum).getDefiningOp<arith::MulFOp>();
  return mul && ((isFrom(mul.getLhs(), 0) && isFrom(mul.getRhs(), 1)) ||
                 (isFrom(mul.getLhs(), 1) && isFrom(mul.getRhs(), 0)));
}

/// Whether each axis is a loop, or has an extent of 1 and is indexed by 0.
static bool isPlain(Side side) {
  return isa<RankedTensorType>(side.value.getType()) &&
         side.map.isProjectedPermutation(/*allowZeroInResults=*/true) &&
         llvm::all_of(llvm::zip(side.map.getResults(),
                                getLogicalShape(side.value.getType())),
                      [](auto axis) {
                        return isa<AffineDimExpr>(std::get<0>(axis)) ||
                               std::get<1>(axis) == 1;
                      });
}

static bool isFloat(Type type) {
  return isPassable(type) && isa<Float32Type, Float16Type, BFloat16Type>(
                                 getElementTypeOrSelf(type));
}

Side Contraction::skipCopies(Side side, bool narrowWeights) {
  Operation *op = side.value.getDefiningOp();
  bool narrows = narrowWeights && op && isWidening(op) &&
                 isFloat(op->getOperand(0).getType()) && findWeight(side.value);
  auto copy = dyn_cast_if_present<linalg::LinalgOp>(op);
  if (!copy)
    return narrows ? skipCopies({op->getOperand(0), side.map}, narrowWeights)
                   : side;
  if (!narrows && (copy.getNumDpsInputs() != 1 || copy->getNumResults() != 1 ||
                   !llvm::hasSingleElement(*copy.getBlock()) ||
                   copy.getBlock()->getTerminator()->getOperand(0) !=
                       copy.getBlock()->getArgument(0)))
    return side;
  SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
  if (!maps[1].isPermutation())
    return side;
  Side source{copy->getOperand(0),
              maps[0].compose(inversePermutation(maps[1])).compose(side.map)};
  return isPlain(source) ? skipCopies(source, narrowWeights) : side;
}

static Group getLoops(AffineMap map) {
  Group loops;
  for (AffineExpr result : map.getResults())
    if (auto dim = dyn_cast<AffineDimExpr>(result))
      loops.push_back(dim.getPosition());
  return loops;
}

bool qnt::isFloatMultiplyAdd(linalg::LinalgOp op) {
  return op.hasPureTensorSemantics() && op.getNumDpsInputs() == 2 &&
         op.getNumDpsInits() == 1 && op.getNumReductionLoops() != 0 &&
         isMemoryEffectFree(op) && multipliesAndAdds(*op.getBlock()) &&
         llvm::all_of(op->getOperandTypes(), isFloat);
}

std::optional<Contraction> Contraction::of(linalg::LinalgOp op,
                                           bool narrowWeights) {
  return isFloatMultiplyAdd(op) ? ofAnyType(op, narrowWeights) : std::nullopt;
}

std::optional<Contraction> Contraction::ofAnyType(linalg::LinalgOp op,
                                                  bool narrowWeights) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Side lhs{op->getOperand(0), maps[0]}, rhs{op->getOperand(1), maps[1]};
  if (!isPlain(lhs) || !isPlain(rhs) || !maps[2].isProjectedPermutation())
    return std::nullopt;
  for (Contraction candidate : {Contraction{op, skipCopies(lhs, narrowWeights),
                                            skipCopies(rhs, narrowWeights)},
                                Contraction{op, lhs, rhs}})
    if (llvm::all_of(llvm::seq(op.getNumLoops()), [&](unsigned loop) {
          return candidate.lhs.map.isFunctionOfDim(loop) +
                     candidate.rhs.map.isFunctionOfDim(loop) +
                     maps[2].isFunctionOfDim(loop) >=
                 2;
        }))
      return candidate;
  return std::nullopt;
}

int64_t Contraction::getSizeK() const {
  linalg::LinalgOp source = op;
  Shape extents;
  for (auto [extent, kind] : llvm::zip_equal(source.getStaticLoopRanges(),
                                             source.getIteratorTypesArray()))
    if (kind == utils::IteratorType::reduction)
      extents.push_back(extent);
  return countElements(extents).value_or(dynamicExtent);
}

static bool isZero(Value tensor) {
  auto fill = tensor.getDefiningOp<linalg::FillOp>();
  return findConstant(tensor) == 0 ||
         matchPattern(fill ? fill.value() : tensor, m_Zero());
}

/// `outs` is a term of the sum, so it is added before the result narrows.
static Value addOuts(ImplicitLocOpBuilder &builder, Value product, Value outs) {
  auto type = cast<RankedTensorType>(outs.getType());
  auto add = [&](OpBuilder &body, Location loc, ValueRange terms) {
    auto convert = [&](Value scalar, Type to) {
      return convertScalarToDtype(body, loc, scalar, to,
                                  /*isUnsignedCast=*/false);
    };
    Value sum = ArithBuilder(body, loc).add(
        terms[0], convert(terms[1], terms[0].getType()));
    linalg::YieldOp::create(body, loc, convert(sum, type.getElementType()));
  };
  return linalg::GenericOp::create(
             builder, type, product, outs,
             SmallVector<AffineMap>(
                 2, builder.getMultiDimIdentityMap(type.getRank())),
             SmallVector<utils::IteratorType>(type.getRank(),
                                              utils::IteratorType::parallel),
             add)
      .getResult(0);
}

namespace {
/// Moves tensors between arrangements of loops.
struct Arranger {
  SmallVector<OpFoldResult> getSizes(const Groups &groups) const {
    return llvm::map_to_vector(groups, [&](const Group &group) {
      Value size = arith::ConstantIndexOp::create(builder, 1);
      for (int64_t loop : group)
        size = builder.createOrFold<arith::MulIOp>(size, extents[loop]);
      return getAsOpFoldResult(size);
    });
  }

  Value regroup(Value tensor, const Groups &from, const Groups &to) const {
    return from == to ? tensor
                      : ReshapeOp::create(builder, tensor, getSizes(to));
  }

  Value rearrange(Value tensor, const Groups &from, const Groups &to) const {
    Group before = join(from), after = join(to);
    if (before == after)
      return regroup(tensor, from, to);
    Shape axes = llvm::map_to_vector<4>(after, [&](int64_t loop) -> int64_t {
      return llvm::find(before, loop) - before.begin();
    });
    tensor = PermuteOp::create(builder, regroup(tensor, from, separate(before)),
                               axes);
    return regroup(tensor, separate(after), to);
  }

  static Group join(const Groups &groups) {
    Group all;
    for (const Group &group : groups)
      llvm::append_range(all, group);
    return all;
  }
  static Groups separate(const Group &loops) {
    return llvm::map_to_vector<4>(loops,
                                  [](int64_t loop) { return Group{loop}; });
  }
  static Groups getAxes(AffineMap map) {
    return llvm::map_to_vector<4>(
        llvm::seq(map.getNumResults()),
        [&](unsigned axis) { return getLoops(map.getSubMap(axis)); });
  }

  ImplicitLocOpBuilder &builder;
  SmallVector<Value> extents;
};
} // namespace

Value Contraction::emit(ImplicitLocOpBuilder &builder,
                        Multiplier multiply) const {
  linalg::LinalgOp source = op;
  Value outs = source.getDpsInits()[0];
  AffineMap outMap = source.getIndexingMapsArray()[2];
  Arranger arranger{builder, SmallVector<Value>(source.getNumLoops())};
  for (Side side : {lhs, rhs})
    for (auto [axis, group] : llvm::enumerate(Arranger::getAxes(side.map)))
      if (!group.empty())
        arranger.extents[group[0]] =
            builder.createOrFold<tensor::DimOp>(side.value, axis);

  Group batch, m, n, k;
  for (int64_t loop : getLoops(outMap))
    (!rhs.map.isFunctionOfDim(loop)   ? m
     : !lhs.map.isFunctionOfDim(loop) ? n
                                      : batch)
        .push_back(loop);
  for (int64_t loop : getLoops(lhs.map))
    if (!outMap.isFunctionOfDim(loop))
      k.push_back(loop);
  // Leading axes that only the left side has can stay as they are.
  Group lines = getLoops(outMap);
  llvm::erase_if(lines,
                 [&](int64_t loop) { return llvm::is_contained(n, loop); });
  Groups leading = Arranger::separate(lines), right = Arranger::separate(batch);
  if (m.empty() || (!batch.empty() && (lines.back() != m.back() ||
                                       ArrayRef(lines).drop_back().take_back(
                                           batch.size()) != ArrayRef(batch)))) {
    leading = right;
    leading.push_back(m);
  }
  bool transposes = !k.empty() && getLoops(rhs.map).back() == k.back();
  right.append(transposes ? Groups{n, k} : Groups{k, n});
  Groups left = leading, product = leading;
  left.push_back(k);
  product.push_back(n);

  auto type = cast<RankedTensorType>(outs.getType());
  Type element = isZero(outs) || type.getElementType().isInteger()
                     ? type.getElementType()
                     : builder.getF32Type();
  Value a = arranger.rearrange(lhs.value, Arranger::getAxes(lhs.map), left);
  Value b = arranger.rearrange(rhs.value, Arranger::getAxes(rhs.map), right);
  Value result = multiply(
      a, b, transposes,
      RankedTensorType::get(
          decomposeMixedValues(arranger.getSizes(product)).first, element));
  if (!result)
    return {};
  result = builder.createOrFold<tensor::CastOp>(
      type.clone(element),
      arranger.rearrange(result, product, Arranger::getAxes(outMap)));
  return isZero(outs) ? result : addOuts(builder, result, outs);
}

MatmulOp Contraction::replace(RewriterBase &rewriter) const {
  linalg::LinalgOp source = op;
  rewriter.setInsertionPoint(source);
  ImplicitLocOpBuilder builder(source.getLoc(), rewriter);
  MatmulOp matmul;
  Value result = emit(builder, [&](Value a, Value b, bool transposes,
                                   RankedTensorType type) {
    return matmul =
               MatmulOp::create(builder, type, a, b,
                                transposes ? builder.getUnitAttr() : UnitAttr(),
                                nullptr, nullptr, nullptr);
  });
  matmul->setDiscardableAttrs(DictionaryAttr::get(
      builder.getContext(),
      llvm::filter_to_vector(
          source->getDiscardableAttrs(), [](NamedAttribute attribute) {
            return !attribute.getName().strref().starts_with("linalg.");
          })));
  rewriter.replaceOp(source, result);
  return matmul;
}
