//===- Elementwise.cpp - The linalg ops that kernels can compute ----------===//

#include "Elementwise.h"

#include "Dialect/Host/Divisions.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qnt;

static bool isArithmetic(Type type) {
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type, IndexType>(
             type) ||
         (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= 64);
}

/// Narrower floats can only be moved, or taken for their bits.
static bool isScalarType(Type type) {
  return isArithmetic(type) || (isa<FloatType>(type) && getElementKind(type));
}

static bool isComputable(Operation &op) {
  SmallVector<Type> types(op.getOperandTypes());
  llvm::append_range(types, op.getResultTypes());
  if (isa<arith::BitcastOp, arith::SelectOp, arith::ConstantOp>(op))
    return llvm::all_of(types, isScalarType);
  if (!llvm::all_of(types, isArithmetic))
    return false;
  if (auto truncation = dyn_cast<arith::TruncFOp>(op))
    return !truncation.getRoundingmode();
  if (isa_and_present<arith::ArithDialect>(op.getDialect()))
    return op.getNumResults() == 1 &&
           !isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(
               op);
  if (isa<math::AbsFOp, math::AbsIOp, math::CopySignOp, math::FmaOp,
          math::RsqrtOp, math::SqrtOp>(op))
    return true;
  return llvm::none_of(types, llvm::IsaPred<Float64Type>) &&
         isa<math::AtanOp, math::CeilOp, math::CosOp, math::CoshOp, math::ErfOp,
             math::ExpOp, math::Exp2Op, math::ExpM1Op, math::FloorOp,
             math::LogOp, math::Log1pOp, math::Log2Op, math::PowFOp,
             math::RoundOp, math::RoundEvenOp, math::SinOp, math::SinhOp,
             math::TanOp, math::TanhOp, math::TruncOp>(op);
}

static Error refuse(Operation &inner) {
  return makeError("kernels can't compute this {0}; docs/programs.md lists the "
                   "ops and types that they can",
                   inner.getName());
}

Error qnt::checkComputable(Operation *op) {
  auto generic = cast<linalg::GenericOp>(op);
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>))
    return makeError("expected tensors, not memrefs");
  if (op->getNumResults() == 0)
    return makeError("nothing uses a result of it, so no kernel would run its "
                     "body; use one, or remove the op");
  for (Operation &inner : generic.getBody()->without_terminator()) {
    auto read = dyn_cast<tensor::ExtractOp>(inner);
    if (read ? !isScalarType(read.getType()) ||
                   !isPassable(read.getTensor().getType())
             : !isa<cf::AssertOp, linalg::IndexOp>(inner) &&
                   !isComputable(inner))
      return refuse(inner);
  }
  for (Type type : op->getOperandTypes())
    if (!isScalarType(getElementTypeOrSelf(type)) || !isPassable(type))
      return makeError("expected floats or signless integers, but got {0}",
                       type);
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  if (Error error = checkDivisors(maps))
    return error;
  AffineMap output = maps.back();
  bool coversParallelLoops = llvm::all_of(
      llvm::enumerate(generic.getIteratorTypesArray()), [&](auto loop) {
        return output.isFunctionOfDim(loop.index()) ==
               (loop.value() == utils::IteratorType::parallel);
      });
  if (!output.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      !coversParallelLoops ||
      !llvm::all_equal(ArrayRef(maps).take_back(generic.getNumResults())))
    return makeError("expected all results to be indexed by just the parallel "
                     "loops, in one order");
  return Error::success();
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
      return refuse(inner);
  ElementwiseOp result{op, generic.getBody(), generic.getOutputs()[0], {}, {}};
  AffineMap toLoops = inversePermutation(generic.getIndexingMapsArray().back());
  for (OpOperand &operand : op->getOpOperands()) {
    Value element = generic.getMatchingBlockArgument(&operand);
    AffineMap map = generic.getMatchingIndexingMap(&operand).compose(toLoops);
    Type type = operand.get().getType();
    if (!isScalarType(element.getType()) ||
        (isa<ShapedType>(type) && !isPassable(type)) ||
        !map.isProjectedPermutation(/*allowZeroInResults=*/true))
      return makeError("expected tensors of floats or integers that "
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
