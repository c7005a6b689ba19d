//===- AttachCpu.cpp - Recording the CPU in LLVM functions ----------------===//

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "qnt/Codegen/Passes.h"
#include "qnt/Target/CpuTarget.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_ATTACHCPUPASS
#include "qnt/Codegen/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {
struct AttachCpuPass : qnt::impl::AttachCpuPassBase<AttachCpuPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    Expected<CpuTarget> target = CpuTarget::create(cpu, triple);
    if (!target) {
      emitError(module.getLoc(), toString(target.takeError()));
      return signalPassFailure();
    }
    module->setAttr(LLVM::LLVMDialect::getTargetTripleAttrName(),
                    StringAttr::get(&getContext(), target->triple));
    for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
      if (function.isExternal())
        continue;
      function.setNoUnwind(true);
      function.setTargetCpu(target->name);
      if (!target->features.empty())
        function.setTargetFeaturesAttr(
            LLVM::TargetFeaturesAttr::get(&getContext(), target->features));
    }
  }
};
} // namespace
