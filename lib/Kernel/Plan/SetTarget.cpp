//===- SetTarget.cpp - Recording a module's machine -----------------------===//

#include "Kernel/Passes.h"
#include "Planner.h"

using namespace mlir;
using namespace mlir::qnt;

namespace mlir::qnt {
#define GEN_PASS_DEF_SETTARGETPASS
#include "Kernel/Passes.h.inc"
} // namespace mlir::qnt

TargetAttr qnt::overrideTarget(Operation *op, StringRef cpu, StringRef triple,
                               StringRef chip) {
  TargetAttr target = TargetAttr::lookUp(op);
  if (cpu.empty() && chip.empty()) {
    cpu = target.getCpu();
    chip = target.getChip();
  }
  return TargetAttr::get(op->getContext(), cpu,
                         triple.empty() ? target.getTriple() : triple, chip);
}

namespace {
struct SetTargetPass : qnt::impl::SetTargetPassBase<SetTargetPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    TargetAttr target = overrideTarget(module, cpu, triple, chip);
    if (failed(getMachine(target, module.getLoc())))
      return signalPassFailure();
    module->setAttr(QntDialect::targetAttrName, target);
  }
};
} // namespace
