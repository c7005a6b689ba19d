//===- ExpandHostFloats.cpp - Scalar floats, as kernels compute them ------===//

#include "Dialect/Storage/StorageOps.h"
#include "Interpreter/Evaluate.h"
#include "Kernel/Ops/Map/ScalarOps.h"
#include "Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_EXPANDHOSTFLOATSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static bool isHalf(Type type) { return isa<Float16Type, BFloat16Type>(type); }

static bool needsExpansion(Operation *op) {
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(op) &&
      isa<Float32Type, Float64Type>(op->getResult(0).getType()))
    return true;
  return isScalarArith(op) && !isa<arith::BitcastOp, arith::ConstantOp>(op) &&
         (llvm::any_of(op->getOperandTypes(), isHalf) ||
          isHalf(op->getResult(0).getType()));
}

static void expand(Operation *op) {
  Target anyMachine;
  Emitter e(op, anyMachine);
  Exprs operands;
  for (Value operand : op->getOperands()) {
    Expr value = e.wrap(operand);
    Type type = operand.getType();
    operands.push_back(isHalf(type) ? hold(value.bitcast(e.i16), type) : value);
  }
  Expr result = emitScalarOp(e, op, operands);
  if (Type type = op->getResult(0).getType(); isHalf(type))
    result = toMemory(result, type).bitcast(type);
  IRRewriter(op).replaceOp(op, result.get());
}

namespace {
struct ExpandHostFloatsPass
    : qnt::impl::ExpandHostFloatsPassBase<ExpandHostFloatsPass> {
  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      if (needsExpansion(op) && !op->getParentOfType<StorageOpInterface>())
        expand(op);
    });
  }
};
} // namespace
