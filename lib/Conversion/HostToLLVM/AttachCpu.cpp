//===- AttachCpu.cpp - Recording the CPU in LLVM functions ----------------===//

#include "Conversion/Passes.h"
#include "Dialect/Host/HostCode.h"
#include "Kernel/Target/Machine.h"
#include "Kernel/Target/MatrixUnit.h"
#include "Runtime/CpuFeatures.h"
#include "mlir/IR/BuiltinOps.h"
#include "qnt/Dialect/IR/Types.h"
#include "llvm/TargetParser/Triple.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_ATTACHCPUPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// Leaves the function's name to one that any CPU can run, which calls it only
/// after a check of the CPU's features.
static void guard(LLVM::LLVMFuncOp function, LLVM::LLVMFuncOp check,
                  const CpuTarget &target, ModuleData &data) {
  ImplicitLocOpBuilder builder(function.getLoc(), function);
  LLVM::LLVMFuncOp entry = function.cloneWithoutRegions();
  data.rename(function, "qnt.body." + entry.getName());
  function.setLinkage(LLVM::Linkage::Internal);
  data.insert(entry);
  bool isX86 = llvm::Triple(target.triple).isX86();
  entry.setTargetCpu(isX86 ? "x86-64" : "generic");
  // Without a list of its own it would get the machine's.
  entry.setTargetFeaturesAttr(LLVM::TargetFeaturesAttr::get(
      builder.getContext(), isX86 ? "+sse2" : "+neon"));

  Block *start = entry.addEntryBlock(builder);
  Block *run = entry.addBlock(), *refuse = entry.addBlock();
  builder.setInsertionPointToStart(start);
  Value needed = LLVM::ConstantOp::create(builder, builder.getI64Type(),
                                          int64_t(target.neededFeatures));
  Value status =
      LLVM::CallOp::create(builder, check, {start->getArgument(0), needed})
          .getResult();
  Value isOk =
      LLVM::ICmpOp::create(builder, LLVM::ICmpPredicate::eq, status,
                           LLVM::ZeroOp::create(builder, status.getType()));
  LLVM::CondBrOp::create(builder, isOk, run, refuse);
  builder.setInsertionPointToStart(run);
  LLVM::ReturnOp::create(
      builder, LLVM::CallOp::create(builder, function, start->getArguments())
                   .getResult());
  builder.setInsertionPointToStart(refuse);
  LLVM::ReturnOp::create(builder, status);
}

static LogicalResult guardEntries(ModuleOp module, const CpuTarget &target) {
  ModuleData data(module);
  for (auto function : llvm::to_vector(module.getOps<LLVM::LLVMFuncOp>())) {
    if (!function->removeAttr(QntDialect::entryAttrName) ||
        !target.neededFeatures)
      continue;
    Type context = function.getArgumentTypes().front();
    FailureOr<LLVM::LLVMFuncOp> check =
        data.declare(function.getLoc(), "qnt_rt_require_cpu",
                     function.getFunctionType().getReturnType(),
                     {context, IntegerType::get(module.getContext(), 64)});
    if (failed(check))
      return failure();
    guard(function, *check, target, data);
  }
  return success();
}

namespace {
struct AttachCpuPass : qnt::impl::AttachCpuPassBase<AttachCpuPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<CpuTarget> target =
        getHostCpu(TargetAttr::lookUp(module), module.getLoc());
    if (failed(target))
      return signalPassFailure();
    if (!MatrixUnit::areTilesUsed(module))
      target->neededFeatures &= ~qnt_rt::tileFeatures;
    // Hosts that lack our dialect must be able to read what is left.
    module->removeAttr(QntDialect::targetAttrName);
    module->setAttr(LLVM::LLVMDialect::getTargetTripleAttrName(),
                    StringAttr::get(&getContext(), target->triple));
    for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
      if (function.isExternal())
        continue;
      // LLVM takes quadratic time to schedule the moves of many arguments.
      if (function.getNumArguments() > 256) {
        function.setNoInline(true);
        function.setOptimizeNone(true);
      }
      target->attachTo(function);
    }
    if (failed(guardEntries(module, *target)))
      signalPassFailure();
  }
};
} // namespace
