//===- Decompose.cpp - Softmax and integer powers as simpler ops ----------===//

#include "FloatConversions.h"
#include "Generalize.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qnt;

/// A softmax of 16-bit floats is computed in `f32`, and rounded once.
static LogicalResult decomposeSoftmax(linalg::SoftmaxOp op,
                                      PatternRewriter &rewriter) {
  auto type = dyn_cast<RankedTensorType>(op.getInput().getType());
  if (op->getNumResults() == 0 || !type)
    return failure();
  Type resultType = op->getResult(0).getType();
  Type from = type.getElementType(), to = getElementTypeOrSelf(resultType);
  auto isComputed = [](Type real) {
    return isHalfFloat(real) || real.isF32() || real.isF64();
  };
  if (!isComputed(from) || !isComputed(to))
    return failure();
  // Upstream's decomposition needs one type, static extents included.
  if (type == op.getOutput().getType() && !isHalfFloat(from)) {
    FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
    if (succeeded(results))
      rewriter.replaceOp(op, *results);
    return results;
  }
  Location loc = op.getLoc();
  Value wide = convertFloats(rewriter, loc, op.getInput(),
                             from.isF64() ? from : rewriter.getF32Type());
  // The values of `outs` are never read.
  auto softmax = linalg::SoftmaxOp::create(rewriter, loc, wide.getType(), wide,
                                           wide, op.getDimension());
  rewriter.replaceOpWithNewOp<tensor::CastOp>(
      op, resultType, convertFloats(rewriter, loc, softmax->getResult(0), to));
  return success();
}

/// Sees through a `linalg` op's argument to an operand that is a splat.
static std::optional<int64_t> getKnownExponent(Value exponent) {
  auto argument = dyn_cast<BlockArgument>(exponent);
  auto owner =
      argument ? dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp())
               : nullptr;
  if (owner && owner.isDpsInput(owner.getMatchingOpOperand(argument)))
    exponent = owner.getMatchingOpOperand(argument)->get();
  APInt known;
  return matchPattern(exponent, m_ConstantInt(&known)) ? known.trySExtValue()
                                                       : std::nullopt;
}

static Value raiseBySquaring(ImplicitLocOpBuilder &builder, Value base,
                             int64_t exponent) {
  Value one =
      arith::ConstantOp::create(builder, builder.getOneAttr(base.getType()));
  // Dividing last would lose the results that are subnormal.
  if (exponent < 0)
    base = arith::DivFOp::create(builder, one, base);
  Value product;
  for (uint64_t bits = llvm::AbsoluteValue(exponent); bits != 0; bits >>= 1) {
    if (bits & 1)
      product = product ? arith::MulFOp::create(builder, product, base) : base;
    if (bits > 1)
      base = arith::MulFOp::create(builder, base, base);
  }
  return product ? product : one;
}

/// The sign comes from the integer, whose last bit a float may not keep.
static Value raiseByPowf(ImplicitLocOpBuilder &builder, Value base,
                         Value exponent) {
  Value size = math::PowFOp::create(
      builder, math::AbsFOp::create(builder, base),
      arith::SIToFPOp::create(builder, base.getType(), exponent));
  Value isOdd =
      exponent.getType().isInteger(1)
          ? exponent
          : arith::TruncIOp::create(builder, builder.getI1Type(), exponent);
  return arith::SelectOp::create(
      builder, isOdd, math::CopySignOp::create(builder, size, base), size);
}

/// Upstream's expansion rounds each product to the op's type, and gives -inf
/// for every negative power of zero.
static LogicalResult decomposePower(math::FPowIOp op,
                                    PatternRewriter &rewriter) {
  Type type = op.getType();
  if (!isHalfFloat(type) && !type.isF32() && !type.isF64())
    return failure();
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  std::optional<int64_t> known = getKnownExponent(op.getRhs());
  // The error of repeated squaring grows with the exponent.
  bool needsF64 = type.isF64() || (known && llvm::AbsoluteValue(*known) > 4);
  Value base = convertFloats(builder, op.getLoc(), op.getLhs(),
                             needsF64 ? Type(builder.getF64Type())
                                      : builder.getF32Type());
  Value power = known ? raiseBySquaring(builder, base, *known)
                      : raiseByPowf(builder, base, op.getRhs());
  rewriter.replaceOp(op, convertFloats(builder, op.getLoc(), power, type));
  return success();
}

void qnt::populateDecompositionPatterns(RewritePatternSet &patterns) {
  patterns.add(decomposeSoftmax).add(decomposePower);
}
