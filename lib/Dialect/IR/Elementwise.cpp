//===- Elementwise.cpp - The linalg ops that kernels can compute ----------===//

#include "qnt/Dialect/IR/Elementwise.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qnt;

static bool isScalarType(Type type) {
  return type.isF32() || type.isF16() || type.isBF16() || type.isIndex() ||
         type.isSignlessInteger(1) ||
         (type.isSignlessInteger() && getElementKind(type));
}

std::optional<int> qnt::getSmallExponent(Value value) {
  APFloat constant(0.0);
  if (matchPattern(value, m_ConstantFloat(&constant)))
    for (int exponent : {2, 3, 4})
      if (constant.isExactlyValue(exponent))
        return exponent;
  return std::nullopt;
}

/// Lanes past the end of a line compute too, so nothing may trap.
static bool isComputable(Operation &op) {
  if (!llvm::all_of(op.getOperandTypes(), isScalarType) ||
      !llvm::all_of(op.getResultTypes(), isScalarType))
    return false;
  if (auto truncation = dyn_cast<arith::TruncFOp>(op))
    return !truncation.getRoundingmode();
  if (isa_and_present<arith::ArithDialect>(op.getDialect()))
    return op.getNumResults() == 1 && isSpeculatable(&op) &&
           !isa<arith::RemFOp, arith::RemSIOp, arith::RemUIOp,
                arith::FloorDivSIOp, arith::CeilDivSIOp, arith::CeilDivUIOp,
                arith::BitcastOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(
               op);
  if (auto power = dyn_cast<math::PowFOp>(op))
    return getSmallExponent(power.getRhs()).has_value();
  return isa<math::AbsFOp, math::CeilOp, math::CopySignOp, math::CosOp,
             math::ErfOp, math::ExpOp, math::ExpM1Op, math::FloorOp,
             math::FmaOp, math::LogOp, math::Log1pOp, math::Log2Op,
             math::RoundEvenOp, math::RsqrtOp, math::SinOp, math::SqrtOp,
             math::TanhOp>(op);
}

static bool isOnlyUse(OpOperand &use) {
  return llvm::all_of(use.get().getUses(), [&](OpOperand &other) {
    auto dim = dyn_cast<tensor::DimOp>(other.getOwner());
    return &other == &use || (dim && dim.getConstantIndex());
  });
}

Expected<ElementwiseOp> ElementwiseOp::of(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || !generic.hasPureTensorSemantics() ||
      generic.getNumResults() != 1 || generic.getNumReductionLoops() != 0 ||
      !generic.getIndexingMapsArray().back().isPermutation())
    return makeError("expected an elementwise op with one tensor result");
  for (Operation &inner : generic.getBody()->without_terminator())
    if (!isComputable(inner))
      return makeError("kernels can't compute this {0}; docs/rewrites.md lists "
                       "the ops and types that they can",
                       inner.getName());
  ElementwiseOp result{op, generic.getBody(), generic.getOutputs()[0], {}, {}};
  AffineMap toLoops = inversePermutation(generic.getIndexingMapsArray().back());
  for (OpOperand &operand : op->getOpOperands()) {
    Value element = generic.getMatchingBlockArgument(&operand);
    AffineMap map = generic.getMatchingIndexingMap(&operand).compose(toLoops);
    Type type = operand.get().getType();
    if (!isScalarType(element.getType()) ||
        (isa<ShapedType>(type) && !isPassable(type)) ||
        !map.isProjectedPermutation(/*allowZeroInResults=*/true))
      return makeError("expected tensors of f32, f16, bf16 or integers that "
                       "are only broadcast or transposed, but got {0} with {1}",
                       type, map);
    if (element.use_empty())
      continue;
    auto matmul = operand.get().getDefiningOp<MatmulOpInterface>();
    bool fuses = matmul && !result.matmul && map.isIdentity() &&
                 matmul->getBlock() == op->getBlock() && isOnlyUse(operand);
    if (fuses)
      result.matmul = matmul;
    result.inputs.insert(fuses ? result.inputs.begin() : result.inputs.end(),
                         {operand.get(), element, map});
  }
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(generic.getRegion(), captured);
  for (Value value : captured)
    if (!value.getDefiningOp<arith::ConstantOp>())
      result.inputs.push_back(
          {value, value,
           AffineMap::get(toLoops.getNumDims(), 0, op->getContext())});
  return result;
}

std::string qnt::findWhyNotFused(MatmulOpInterface op) {
  for (OpOperand &use : op.getResult().getUses()) {
    if (!isa<linalg::GenericOp>(use.getOwner()))
      continue;
    Expected<ElementwiseOp> user = ElementwiseOp::of(use.getOwner());
    if (!user)
      return toString(user.takeError());
    if (user->matmul == op)
      return "";
    if (!isOnlyUse(use))
      return "the product has another use";
    return user->matmul ? "it is fused into another matmul"
                        : "it reads the product in another order";
  }
  return "";
}
