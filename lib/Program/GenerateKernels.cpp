//===- GenerateKernels.cpp - Storage ops into outlined kernels ------------===//

#include "Kernel/CPU/CpuSchedule.h"
#include "Kernel/GPU/GpuSchedule.h"
#include "Kernel/Ops/KernelInterface.h"
#include "Kernel/Plan/Planner.h"
#include "MergeLaunches.h"
#include "Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::qnt;

namespace mlir::qnt {
#define GEN_PASS_DEF_GENERATEKERNELSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

/// A plan may have stopped applying, if extents became known after it was made.
static LogicalResult ensurePlan(StorageMatmulOp op, const Machine &machine) {
  MatmulProblem problem(op);
  auto suits = [&](PlanAttr plan) {
    return plan && (plan.getQuantizesLhs() || !op.getQuantizeLhs()) &&
           !errorToBool(checkPlan(plan, problem, machine));
  };
  if (suits(op.getPlanAttr()))
    return success();
  op.setPlanAttr(planMatmul(op.getContext(), problem, machine));
  if (suits(op.getPlanAttr()))
    return success();
  return op.emitOpError("was planned for another machine; run --qnt-set-target "
                        "before --qnt-select-kernels");
}

static LogicalResult generateAll(ModuleOp module, const CpuTarget &cpu) {
  KernelSet kernels(module);
  CodeCache cache(module.getLoc());
  return replaceStorageOps(module, [&](Operation *op) {
    return cache.emit(op, [&](Operation *copy) {
      Emitter e(copy, cpu);
      CpuSchedule schedule(e, cpu);
      cast<KernelInterface>(copy).generateKernels(schedule);
      return outlineTaskLoops(copy->getParentOp(), getKernelName(op), kernels);
    });
  });
}

static bool followsLaunch(Operation *op) {
  while ((op = op->getPrevNode()))
    if (isa<gpu::LaunchFuncOp>(op))
      return true;
  return false;
}

static LogicalResult generateAll(ModuleOp module, const GpuTarget &gpu) {
  Outliner outliner(module, gpu);
  CodeCache cache(module.getLoc());
  LaunchMerger merger(outliner);
  LogicalResult result = replaceStorageOps(module, [&](Operation *op) {
    // A kernel that follows another starts early, and so has other code. The
    // attribute keeps the two apart in the cache.
    bool follows = followsLaunch(op);
    if (follows)
      op->setAttr(dependentLaunchAttrName, UnitAttr::get(op->getContext()));
    LogicalResult emitted = cache.emit(op, [&](Operation *copy) {
      Emitter e(copy, gpu);
      GpuSchedule schedule(e, gpu, follows);
      cast<KernelInterface>(copy).generateKernels(schedule);
      outliner.outlineAll(copy->getParentOp(), getKernelName(op));
      return success();
    });
    if (succeeded(emitted))
      merger.add(op);
    return emitted;
  });
  outliner.eraseUnused();
  return result;
}

namespace {
struct GenerateKernelsPass
    : qnt::impl::GenerateKernelsPassBase<GenerateKernelsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Machine> machine =
        getMachine(TargetAttr::lookUp(module), module.getLoc());
    auto plan = [&](StorageMatmulOp op) {
      return WalkResult(ensurePlan(op, *machine));
    };
    auto generate = [&](const auto &target) {
      return generateAll(module, target);
    };
    if (failed(machine) || module.walk(plan).wasInterrupted() ||
        failed(std::visit(generate, *machine)))
      signalPassFailure();
  }
};
} // namespace
