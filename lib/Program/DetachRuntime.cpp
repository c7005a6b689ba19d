//===- DetachRuntime.cpp - Upstream's ops in place of our runtime ---------===//

#include "Dialect/Host/HostCode.h"
#include "Dialect/Host/HostOps.h"
#include "Kernel/GPU/GpuSchedule.h"
#include "Kernel/Target/Machine.h"
#include "Kernel/Target/MatrixUnit.h"
#include "Passes.h"
#include "Runtime/Internal.h"
#include "Workspace.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "llvm/Support/Threading.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_DETACHRUNTIMEPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Lowers one function that `qnt-call-kernels` made.
class Detacher {
public:
  Detacher(func::FuncOp function, ModuleData &data, int64_t processors)
      : function(function), data(data), processors(processors),
        isOnDevice(getMemory(function) == QNT_CUDA),
        builder(function.getLoc(), function.getContext()) {}

  LogicalResult run(bool usesTiles);

private:
  void requestTiles();
  /// Of the C library.
  Value call(StringRef name, Type result, ValueRange arguments);
  LogicalResult lower(Operation *op);
  /// Frees it at the end of its block.
  Value allocate(MemRefType type, ValueRange sizes);
  void copy(Value from, Value to) {
    gpu::MemcpyOp::create(builder, Type(), ValueRange(), to, from);
  }
  Value getAddress(Value buffer);
  Value getFault();
  void checkFault();
  void lowerParallel(HostParallelOp op);
  Value constant(int64_t value) {
    return arith::ConstantIntOp::create(builder, value, 64);
  }

  func::FuncOp function;
  ModuleData &data;
  int64_t processors;
  bool isOnDevice, hasFailed = false;
  ImplicitLocOpBuilder builder;
  /// A `qnt_rt_bad_index` on the stack, and the one that kernels write.
  Value ownFault, fault;
};
} // namespace

Value Detacher::call(StringRef name, Type result, ValueRange arguments) {
  FailureOr<LLVM::LLVMFuncOp> callee =
      data.declare(function.getLoc(), name, result, arguments.getTypes());
  if (succeeded(callee))
    return LLVM::CallOp::create(builder, *callee, arguments).getResult();
  hasFailed = true;
  return isa<LLVM::LLVMVoidType>(result)
             ? Value()
             : LLVM::ZeroOp::create(builder, result);
}

// A host's passes can't see a kernel use a pointer, and might free a
// `memref.alloc` before it does.
Value Detacher::allocate(MemRefType type, ValueRange sizes) {
  OpBuilder::InsertionGuard guard(builder);
  Operation *end = builder.getBlock()->getTerminator();
  if (isOnDevice) {
    auto alloc = gpu::AllocOp::create(builder, type, Type(), ValueRange(),
                                      sizes, ValueRange());
    builder.setInsertionPoint(end);
    auto free = gpu::DeallocOp::create(builder, Type(), ValueRange(),
                                       alloc.getMemref());
    for (Operation *op : {alloc.getOperation(), free.getOperation()})
      op->setAttr(bufferization::BufferizationDialect::kManualDeallocation,
                  builder.getUnitAttr());
    return alloc.getMemref();
  }
  constexpr int64_t alignment = 128;
  Value bytes = castIndex(builder, countBytes(builder, type, sizes),
                          builder.getI64Type());
  bytes = builder.createOrFold<arith::AddIOp>(bytes, constant(alignment));
  bytes = builder.createOrFold<arith::AndIOp>(bytes, constant(-alignment));
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  Value address = call("aligned_alloc", pointer, {constant(alignment), bytes});
  cf::AssertOp::create(
      builder,
      LLVM::ICmpOp::create(builder, LLVM::ICmpPredicate::ne, address,
                           LLVM::ZeroOp::create(builder, pointer)),
      "there is no memory for a kernel's workspace");
  Value buffer = HostBufferOp::create(builder, type, address, sizes);
  builder.setInsertionPoint(end);
  call("free", builder.getType<LLVM::LLVMVoidType>(), address);
  return buffer;
}

Value Detacher::getAddress(Value buffer) {
  if (auto view = buffer.getDefiningOp<HostBufferOp>())
    return view.getAddress();
  auto type = cast<MemRefType>(buffer.getType());
  if (isOnDevice && buffer.getDefiningOp<memref::GetGlobalOp>()) {
    Value uploaded = allocate(type, {});
    copy(std::exchange(buffer, uploaded), uploaded);
  }
  Value address =
      memref::ExtractAlignedPointerAsIndexOp::create(builder, buffer);
  if (!type.getLayout().isIdentity()) {
    Value offset =
        memref::ExtractStridedMetadataOp::create(builder, buffer).getOffset();
    Value bytes = arith::ConstantIndexOp::create(
        builder, getInfo(getStorageParts(type)[0].element).bytes);
    address = arith::AddIOp::create(
        builder, address, arith::MulIOp::create(builder, offset, bytes));
  }
  return LLVM::IntToPtrOp::create(
      builder, builder.getType<LLVM::LLVMPointerType>(),
      castIndex(builder, address, builder.getI64Type()));
}

Value Detacher::getFault() {
  if (fault)
    return getAddress(fault);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(&function.front());
  auto type = MemRefType::get(sizeof(qnt_rt_bad_index) / sizeof(int64_t),
                              builder.getI64Type());
  fault = ownFault = memref::AllocaOp::create(builder, type);
  Value zero = constant(0);
  for (int64_t field : llvm::seq(type.getNumElements()))
    memref::StoreOp::create(
        builder, zero, fault,
        arith::ConstantIndexOp::create(builder, field).getResult());
  if (isOnDevice) {
    OpBuilder::InsertPoint start = builder.saveInsertionPoint();
    fault = allocate(type, {});
    copy(ownFault, fault);
    builder.setInsertionPoint(function.front().getTerminator()->getPrevNode());
    copy(fault, ownFault);
    checkFault();
    builder.restoreInsertionPoint(start);
  }
  return getAddress(fault);
}

void Detacher::checkFault() {
  if (!fault)
    return;
  Value subject = memref::LoadOp::create(
      builder, ownFault,
      arith::ConstantIndexOp::create(builder, 0).getResult());
  cf::AssertOp::create(builder,
                       arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                             subject, constant(0)),
                       "an index, a start or a length is out of range");
}

/// Tasks never wait for each other, so they may run in any order.
void Detacher::lowerParallel(HostParallelOp op) {
  StringRef task =
      op.getBody().getDefiningOp<LLVM::AddressOfOp>().getGlobalName();
  auto loop = scf::ForallOp::create(
      builder,
      getAsOpFoldResult(
          castIndex(builder, op.getTasks(), builder.getIndexType())),
      ValueRange(), std::nullopt);
  builder.setInsertionPointToStart(loop.getBody());
  LLVM::CallOp::create(
      builder, TypeRange(), task,
      ValueRange{op.getClosure(), castIndex(builder, loop.getInductionVar(0),
                                            builder.getI64Type())});
}

LogicalResult Detacher::lower(Operation *op) {
  builder.setInsertionPoint(op);
  Value result;
  if (auto alloc = dyn_cast<memref::AllocOp>(op))
    result = allocate(alloc.getType(), alloc.getDynamicSizes());
  else if (auto upload = dyn_cast<memref::CopyOp>(op))
    copy(upload.getSource(), upload.getTarget());
  else if (auto address = dyn_cast<HostAddressOp>(op))
    result = getAddress(address.getBuffer());
  else if (auto parallel = dyn_cast<HostParallelOp>(op))
    lowerParallel(parallel);
  else if (isa<HostThreadsOp, HostCudaMultiprocessorsOp>(op))
    result = constant(processors);
  else if (isa<HostFaultOp>(op))
    result = getFault();
  else if (isa<HostRaiseFaultOp>(op))
    checkFault();
  else if (isa<HostCudaMapOp>(op))
    return emitError(op->getLoc(), "kernels for sm_90a need tensor maps, which "
                                   "our runtime makes; use chip=sm_90");
  else
    return op->emitOpError(
        "needs our runtime; use --qnt-to-llvm or --qnt-to-nvvm");
  if (result)
    op->getResult(0).replaceAllUsesWith(result);
  op->erase();
  return success();
}

LogicalResult Detacher::run(bool usesTiles) {
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    op->removeAttr(dependentLaunchAttrName);
    if (isa<memref::AllocOp, memref::CopyOp, HostAddressOp,
            RuntimeCallInterface>(op))
      ops.push_back(op);
  });
  if (!llvm::all_of(ops, [&](Operation *op) { return succeeded(lower(op)); }))
    return failure();
  function.walk([](HostBufferOp view) { view.erase(); });
  if (usesTiles)
    requestTiles();
  return failure(hasFailed);
}

/// As `qnt_rt::requestTiles` does.
void Detacher::requestTiles() {
  constexpr int64_t archPrctl = 158, requestPermission = 0x1023, tileData = 18;
  builder.setInsertionPointToStart(&function.front());
  Value status = call(
      "syscall", builder.getI64Type(),
      {constant(archPrctl), constant(requestPermission), constant(tileData)});
  cf::AssertOp::create(builder,
                       arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                             status, constant(0)),
                       "Linux refused AMX's tiles; compile with QNT_AMX=0");
}

namespace {
struct DetachRuntimePass : qnt::impl::DetachRuntimePassBase<DetachRuntimePass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Machine> machine =
        getMachine(TargetAttr::lookUp(module), module.getLoc());
    if (failed(machine))
      return signalPassFailure();
    const auto *cpu = std::get_if<CpuTarget>(&*machine);
    int64_t count =
        processors > 0 ? processors
        : cpu ? llvm::heavyweight_hardware_concurrency().compute_thread_count()
              : std::get<GpuTarget>(*machine).multiprocessors;
    SymbolTable symbols(module);
    ModuleData data(module);
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!function.getName().starts_with("qnt.") || function.isExternal())
        continue;
      bool usesTiles = false;
      function.walk([&](LLVM::AddressOfOp use) {
        auto task = symbols.lookup<LLVM::LLVMFuncOp>(use.getGlobalName());
        if (!task || !cpu)
          return;
        usesTiles |= MatrixUnit::areTilesUsed(task);
        cpu->attachTo(task);
      });
      if (failed(Detacher(function, data, count).run(usesTiles)))
        return signalPassFailure();
    }
    module->removeAttr(QntDialect::targetAttrName);
  }
};
} // namespace
