//===- GpuPasses.cpp - Storage ops into launches, and those into kernels --===//

#include "MatmulKernels.h"
#include "Outliner.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "qnt/Codegen/Passes.h"
#include "qnt/Dialect/IR/Fusion.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_GENERATEGPUKERNELSPASS
#define GEN_PASS_DEF_OUTLINEGPUKERNELSPASS
#include "qnt/Codegen/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static FailureOr<GpuTarget> getTarget(ModuleOp module, StringRef chip) {
  Expected<GpuTarget> target = GpuTarget::create(chip);
  if (!target)
    return emitError(module.getLoc(), toString(target.takeError()));
  return std::move(*target);
}

/// Kernels and layouts may have been written by hand, or chosen for another
/// machine.
static LogicalResult check(StorageMatmulOp op, const GpuTarget &gpu) {
  if (op.getQuantizeLhs() && !quantizesOnGpu(op))
    return op.emitOpError(
        "can't quantize these activations on the GPU; run --qnt-to-storage "
        "with on-device");
  LayoutAttr layout = op.getRhsLayoutAttr();
  for (KernelAttr kernel = op.getKernelAttr(); kernel;
       kernel = kernel.getThen()) {
    StringRef reason;
    if (layout && layout.getForm() != PanelForm::Words)
      reason = "its weights are in a CPU's layout";
    else if (kernel.getFamily() != KernelFamily::Vector)
      reason = findWhyUnsuited(op, kernel, gpu);
    else if (!op.getRhsSchemeAttr().getValue().isTernary() ||
             kernel != op.getKernelAttr())
      reason =
          "the vector family must come first, and takes only ternary weights";
    if (!reason.empty())
      return op.emitOpError("can't use its kernel, because ")
             << reason << "; run --qnt-select-kernels with chip";
  }
  return success();
}

/// Each kernel of the chain takes the calls with some number of rows.
static void emitTunedKernels(GpuSchedule &schedule, StorageMatmulOp op) {
  Emitter &e = schedule.e;
  Expr rows = Product(e, op).rows;
  int64_t before = 0;
  for (KernelAttr kernel = op.getKernelAttr(); kernel;
       kernel = kernel.getThen()) {
    Expr applies = rows > std::exchange(before, kernel.getUpTo());
    if (kernel.getThen())
      applies = applies & (rows <= kernel.getUpTo());
    if (applies.getConstant() == 0)
      continue;
    if (kernel.getFamily() == KernelFamily::Vector)
      emitVectorKernel(schedule, Matmul(e, op), applies);
    else if (kernel.getFamily() == KernelFamily::Batch)
      emitBatchKernel(schedule, MmaMatmul(schedule, op, kernel), applies);
    else if (schedule.gpu.hasWarpgroups)
      emitWarpgroupKernel(schedule, MmaMatmul(schedule, op, kernel), applies);
    else
      emitPrefillKernel(schedule, MmaMatmul(schedule, op, kernel), applies);
  }
}

static void emitLaunches(Operation *op, const GpuTarget &target) {
  Emitter e(op, target);
  GpuSchedule schedule(e, target);
  auto matmul = dyn_cast<StorageMatmulOp>(op);
  if (!matmul)
    return generateCodecOp(op, schedule);
  if (!matmul.getKernelAttr())
    return emitDecodingKernel(schedule, DecodedMatmul(e, matmul));
  emitTunedKernels(schedule, matmul);
}

static bool followsLaunch(Operation *op) {
  while ((op = op->getPrevNode()))
    if (isa<gpu::LaunchFuncOp>(op))
      return true;
  return false;
}

/// A kernel may overlap the one before it, so that is part of what makes two
/// ops equal, and an empty launch stands for it beside the copy.
static LogicalResult emitOutlined(Operation *op, const GpuTarget &target,
                                  CodeCache &cache, Outliner &outliner) {
  bool follows = followsLaunch(op);
  if (follows)
    op->setAttr(overlapsAttrName, UnitAttr::get(op->getContext()));
  return cache.emit(op, [&](Operation *copy) {
    ImplicitLocOpBuilder builder(copy->getLoc(), copy);
    Operation *previous = nullptr;
    if (follows) {
      Value one = arith::ConstantIndexOp::create(builder, 1);
      previous = gpu::LaunchOp::create(builder, one, one, one, one, one, one);
    }
    emitLaunches(copy, target);
    if (previous)
      previous->erase();
    outliner.outlineAll(copy->getParentOp());
    return success();
  });
}

namespace {

struct GenerateGpuKernelsPass
    : qnt::impl::GenerateGpuKernelsPassBase<GenerateGpuKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<GpuTarget> target = getTarget(getOperation(), chip);
    if (failed(target) || getOperation()
                              .walk([&](StorageMatmulOp op) -> WalkResult {
                                return check(op, *target);
                              })
                              .wasInterrupted())
      return signalPassFailure();
    CodeCache cache(getOperation().getLoc());
    Outliner outliner(getOperation(), *target);
    auto generate = [&](Operation *op) {
      if (outline)
        return emitOutlined(op, *target, cache, outliner);
      emitLaunches(op, *target);
      return success();
    };
    if (failed(replaceStorageOps(getOperation(), generate)))
      signalPassFailure();
  }
};

struct OutlineGpuKernelsPass
    : qnt::impl::OutlineGpuKernelsPassBase<OutlineGpuKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<GpuTarget> target = getTarget(module, chip);
    if (failed(target))
      return signalPassFailure();
    Outliner(module, *target).outlineAll(module);
  }
};

} // namespace
