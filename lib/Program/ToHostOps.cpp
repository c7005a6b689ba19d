//===- ToHostOps.cpp - Reads, bitcasts and assertions outside kernels -----===//

#include "Dialect/Host/HostOps.h"
#include "Dialect/Storage/StorageBuilder.h"
#include "Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qnt;

namespace mlir::qnt {
#define GEN_PASS_DEF_TOHOSTOPSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

/// The read itself stays, so that bufferization sees it.
static void checkExtract(tensor::ExtractOp op) {
  StorageBuilder builder(op);
  for (auto [axis, at, extent] :
       llvm::enumerate(op.getIndices(), getExtents(builder, op.getTensor())))
    require(builder,
            builder.describe("index " + Twine(axis) + " must be under"),
            arith::CmpIPredicate::ult, at, extent);
}

static void lowerBitcast(tensor::BitcastOp op) {
  StorageBuilder builder(op);
  ArrayRef<int64_t> shape = getLogicalShape(op.getType());
  Extents extents =
      builder.refine(getExtents(builder, op.getSource()), shape, "the source");
  Value view = ViewOp::create(builder, op.getType(), op.getSource(),
                              builder.getIndex(0), getDynamic(shape, extents));
  builder.replace(view, extents);
}

static void lowerAssert(cf::AssertOp op) {
  StorageBuilder builder(op);
  HostRequireOp::create(
      builder, op.getArg(),
      builder.describe(op.getMsg() + ": the condition must be"),
      builder.getIndex(0), builder.getIndex(1));
  op.erase();
}

namespace {
struct ToHostOpsPass : qnt::impl::ToHostOpsPassBase<ToHostOpsPass> {
  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      if (!op->getParentOfType<linalg::LinalgOp>() &&
          (isa<cf::AssertOp>(op) ||
           (llvm::all_of(op->getOperandTypes(), isPassable) &&
            llvm::all_of(op->getResultTypes(), isPassable))))
        TypeSwitch<Operation *>(op)
            .Case(lowerAssert)
            .Case(lowerBitcast)
            .Case(checkExtract);
    });
  }
};
} // namespace
