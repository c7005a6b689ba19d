//===- SinkScalars.cpp - Scalars into the kernels that use them -----------===//

#include "Generalize.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

/// Whether the host would need a tensor's data, or a library, to compute it.
static bool belongsInKernel(Value scalar, int depth = 8) {
  Operation *op = scalar.getDefiningOp();
  if (!op || !scalar.getType().isIntOrIndexOrFloat() || depth == 0)
    return false;
  if (isa<tensor::ExtractOp>(op) ||
      isa_and_present<math::MathDialect>(op->getDialect()))
    return true;
  return isa_and_present<arith::ArithDialect>(op->getDialect()) &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return belongsInKernel(operand, depth - 1);
         });
}

static LogicalResult sinkScalar(linalg::GenericOp op,
                                PatternRewriter &rewriter) {
  Block *body = op.getBody();
  SmallVector<std::pair<Value, Value>> scalars;
  for (OpOperand *input : op.getDpsInputOperands())
    if (BlockArgument argument = op.getMatchingBlockArgument(input);
        !argument.use_empty())
      scalars.emplace_back(input->get(), argument);
  for (Operation &inner : *body)
    for (Value operand : inner.getOperands())
      if (operand.getParentBlock() != body)
        scalars.emplace_back(operand, operand);
  for (auto [scalar, used] : scalars) {
    if (!belongsInKernel(scalar))
      continue;
    rewriter.setInsertionPointToStart(body);
    Value copy = rewriter.clone(*scalar.getDefiningOp())->getResult(0);
    rewriter.replaceUsesWithIf(used, copy, [&](OpOperand &use) {
      return use.getOwner()->getBlock() == body;
    });
    rewriter.modifyOpInPlace(op, [] {});
    return success();
  }
  return failure();
}

void qnt::populateScalarSinkingPatterns(RewritePatternSet &patterns) {
  patterns.add(sinkScalar);
}
