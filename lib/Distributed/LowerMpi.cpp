//===- LowerMpi.cpp - Calls of the MPI library ----------------------------===//

#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "Passes.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MPIToLLVM/MPIToLLVM.h"
#include "mlir/Dialect/MPI/IR/MPI.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_LOWERMPIPASS
#include "Distributed/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static Value castTo(ImplicitLocOpBuilder &builder, Type type, Value value) {
  return UnrealizedConversionCastOp::create(builder, type, value).getResult(0);
}

/// Upstream reads a buffer through its descriptor.
static void describe(OpOperand &operand, const LLVMTypeConverter &converter) {
  auto buffer = operand.get().getDefiningOp<HostBufferOp>();
  if (!buffer || buffer.getType().getRank() != 1)
    return;
  Location loc = buffer.getLoc();
  ImplicitLocOpBuilder builder(loc, operand.getOwner());
  auto descriptor = MemRefDescriptor::poison(
      builder, loc, converter.convertType(buffer.getType()));
  descriptor.setAlignedPtr(builder, loc, buffer.getAddress());
  descriptor.setConstantOffset(builder, loc, 0);
  if (buffer.getSizes().empty())
    descriptor.setConstantSize(builder, loc, 0, buffer.getType().getDimSize(0));
  else
    descriptor.setSize(
        builder, loc, 0,
        castIndex(builder, buffer.getSizes()[0], builder.getI64Type()));
  operand.set(castTo(builder, buffer.getType(), descriptor));
}

/// Upstream has no lowering for this op. Both kinds of MPI take a communicator
/// in a register.
static LogicalResult lowerSize(mpi::CommSizeOp op, ModuleData &data) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Type i32 = builder.getI32Type();
  SmallVector<Value> arguments = {
      castTo(builder, builder.getI64Type(), op.getComm()),
      allocateOnStack(builder, i32)};
  FailureOr<LLVM::LLVMFuncOp> callee = data.declare(
      op.getLoc(), "MPI_Comm_size", i32, ValueRange(arguments).getTypes());
  if (failed(callee))
    return failure();
  LLVM::CallOp::create(builder, *callee, arguments);
  op.getSize().replaceAllUsesWith(
      LLVM::LoadOp::create(builder, i32, arguments[1]));
  op.erase();
  return success();
}

/// Upstream leaves `op_` out of the names of Open MPI's reductions.
static LogicalResult renameReductions(ModuleOp module) {
  SymbolTable symbols(module);
  for (StringRef kind : {"sum", "prod", "min", "max"})
    if (auto global = symbols.lookup<LLVM::GlobalOp>("ompi_mpi_" + kind.str()))
      if (failed(symbols.rename(global, "ompi_mpi_op_" + kind.str())))
        return global.emitOpError("can't get the name that Open MPI gives it");
  return success();
}

namespace {
struct LowerMpiPass : qnt::impl::LowerMpiPassBase<LowerMpiPass> {
  void runOnOperation() override {
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      if (isa_and_present<mpi::MPIDialect>(op->getDialect()))
        ops.push_back(op);
    });
    if (ops.empty())
      return markAllAnalysesPreserved();
    LLVMTypeConverter converter(&getContext());
    ModuleData data(getOperation());
    for (Operation *op : ops) {
      for (OpOperand &operand : op->getOpOperands())
        describe(operand, converter);
      if (auto size = dyn_cast<mpi::CommSizeOp>(op);
          size && !size.getRetval() && failed(lowerSize(size, data)))
        return signalPassFailure();
    }
    RewritePatternSet patterns(&getContext());
    mpi::populateMPIToLLVMConversionPatterns(converter, patterns);
    ConversionTarget target(getContext());
    target.addLegalDialect<LLVM::LLVMDialect>();
    target.addIllegalDialect<mpi::MPIDialect>();
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns))) ||
        failed(renameReductions(getOperation())))
      signalPassFailure();
  }
};
} // namespace
