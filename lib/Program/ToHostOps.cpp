//===- ToHostOps.cpp - Reads, bitcasts and assertions outside kernels -----===//

#include "Buffers.h"
#include "Dialect/Host/Scalars.h"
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

static void lowerExtract(tensor::ExtractOp op) {
  StorageBuilder builder(op);
  Value offset = builder.getIndex(0);
  for (auto [axis, at, extent] :
       llvm::enumerate(op.getIndices(), getExtents(builder, op.getTensor()))) {
    require(builder,
            builder.describe("index " + Twine(axis) + " must be under"),
            arith::CmpIPredicate::ult, at, extent);
    offset = builder.createOrFold<arith::AddIOp>(
        builder.createOrFold<arith::MulIOp>(offset, extent), at);
  }
  Value bytes = builder.getIndex(
      getInfo(getStorageParts(op.getTensor().getType())[0].element).bytes);
  Value bits = HostReadOp::create(
      builder, builder.getI64Type(), builder.getIndex(getMemory(op)),
      getAddresses(builder, op.getTensor())[0], offset, bytes);
  builder.replace(op.getType().isIndex()
                      ? arith::IndexCastOp::create(builder, op.getType(), bits)
                      : fromPassed(builder, bits, op.getType()));
}

static void lowerBitcast(tensor::BitcastOp op) {
  StorageBuilder builder(op);
  SmallVector<Value> addresses = getAddresses(builder, op.getSource());
  Extents extents = builder.refine(getExtents(builder, op.getSource()),
                                   getLogicalShape(op.getType()), "the source");
  builder.replace(
      readBuffers(builder, op.getType(), addresses,
                  getDynamic(getLogicalShape(op.getType()), extents)));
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
            .Case(lowerExtract);
    });
  }
};
} // namespace
