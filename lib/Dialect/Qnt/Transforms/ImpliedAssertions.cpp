//===- ImpliedAssertions.cpp - Assertions that kernels make anyway --------===//

#include "Generalize.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

/// Skips a cast that keeps every value.
static Value skipIndexCast(Value value) {
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  return cast && (cast.getType().isIndex() || cast.getType().isInteger(64))
             ? cast.getIn()
             : value;
}

static bool isAtLeastExtent(Value bound, TypedValue<RankedTensorType> tensor,
                            int64_t axis) {
  int64_t extent = tensor.getType().getDimSize(axis);
  if (std::optional<int64_t> constant = getConstantIntValue(bound))
    return extent != dynamicExtent && *constant >= extent;
  auto dim = skipIndexCast(bound).getDefiningOp<tensor::DimOp>();
  return dim && dim.getSource() == tensor && dim.getConstantIndex() == axis;
}

/// Whether it says that an index of the read is in range, which kernels check
/// anyway. Without such assertions, a lookup can become a `qnt.select`.
static bool isImplied(cf::AssertOp assertion, tensor::ExtractOp read) {
  using Predicate = arith::CmpIPredicate;
  auto test = assertion.getArg().getDefiningOp<arith::CmpIOp>();
  if (!test || read->hasAttr(QntDialect::lenientAttrName))
    return false;
  Predicate predicate = test.getPredicate();
  return llvm::any_of(llvm::enumerate(read.getIndices()), [&](auto index) {
    if (skipIndexCast(index.value()) != skipIndexCast(test.getLhs()))
      return false;
    if (predicate == Predicate::sge)
      return getConstantIntValue(test.getRhs()) == 0;
    return (predicate == Predicate::slt || predicate == Predicate::ult) &&
           isAtLeastExtent(test.getRhs(), read.getTensor(), index.index());
  });
}

/// Only a read that is the op's one result counts. Any other could be folded
/// away or become dead, and take its check along.
static LogicalResult eraseImpliedAssertion(linalg::GenericOp op,
                                           PatternRewriter &rewriter) {
  Block *body = op.getBody();
  if (op.getNumResults() != 1 || op->use_empty())
    return failure();
  auto read =
      body->getTerminator()->getOperand(0).getDefiningOp<tensor::ExtractOp>();
  if (!read || read->getBlock() != body)
    return failure();
  for (auto assertion : body->getOps<cf::AssertOp>()) {
    if (!isImplied(assertion, read))
      continue;
    rewriter.modifyOpInPlace(op, [&] { rewriter.eraseOp(assertion); });
    return success();
  }
  return failure();
}

void qnt::populateImpliedAssertionPatterns(RewritePatternSet &patterns) {
  patterns.add(eraseImpliedAssertion);
}
