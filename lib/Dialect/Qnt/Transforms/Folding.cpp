//===- Folding.cpp - Computing large constants quickly --------------------===//

#include "Folding.h"
#include "Interpreter/Evaluate.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

static bool repaysCompiling(Operation *op, ArrayRef<HostValue> operands) {
  // The reference takes as long for so many elements as compiling does.
  static constexpr int64_t fewestElements = 1 << 21;
  // These copy nothing.
  if (isa<AssembleOp, DisassembleOp, ReshapeOp>(op))
    return false;
  return llvm::any_of(operands, [](const HostValue &operand) {
    return countElements(operand.shape) >= fewestElements;
  });
}

FailureOr<HostValues> qnt::evaluateQuickly(Operation *op,
                                           ArrayRef<HostValue> operands) {
  auto *kernels = dyn_cast_if_present<KernelFoldingInterface>(op->getDialect());
  // Where kernels fail, the reference says why.
  if (kernels && repaysCompiling(op, operands))
    if (std::optional<HostValues> results = kernels->run(op, operands))
      return std::move(*results);
  return evaluate(op, operands);
}
