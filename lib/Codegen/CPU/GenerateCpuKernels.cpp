//===- GenerateCpuKernels.cpp - Storage ops into vectorized loops ---------===//

#include "../Generate.h"
#include "MatmulKernels.h"
#include "qnt/Codegen/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_GENERATECPUKERNELSPASS
#include "qnt/Codegen/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static void emitLoops(Operation *op, const CpuTarget &target) {
  Emitter e(op, target);
  CpuSchedule schedule(e, target);
  auto matmulOp = dyn_cast<StorageMatmulOp>(op);
  if (!matmulOp)
    return generateCodecOp(op, schedule);
  if (!matmulOp.getKernelAttr())
    return emitDecodingKernel(schedule, DecodedMatmul(e, matmulOp));
  Matmul matmul(e, matmulOp);
  Expr nextRow = matmul.rhsScheme.isTernary()
                     ? emitTableKernel(schedule, matmul)
                     : emitStagedKernel(schedule, matmul);
  emitRowKernel(schedule, matmul, nextRow);
}

namespace {
struct GenerateCpuKernelsPass
    : qnt::impl::GenerateCpuKernelsPassBase<GenerateCpuKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    Expected<CpuTarget> target = CpuTarget::create(cpu, triple);
    if (!target) {
      emitError(getOperation().getLoc(), toString(target.takeError()));
      return signalPassFailure();
    }
    WalkResult forGpu =
        getOperation().walk([](StorageMatmulOp op) -> WalkResult {
          KernelAttr kernel = op.getKernelAttr();
          if (kernel &&
              (kernel.getFamily() != KernelFamily::Vector || kernel.getThen()))
            return op.emitOpError(
                "has a GPU's kernel; run --qnt-select-kernels with cpu");
          return success();
        });
    KernelSet kernels(getOperation());
    CodeCache cache(getOperation().getLoc());
    auto generate = [&](Operation *op) {
      if (!outline) {
        emitLoops(op, *target);
        return success();
      }
      return cache.emit(op, [&](Operation *copy) {
        emitLoops(copy, *target);
        return outlineTaskLoops(copy->getParentOp(), kernels);
      });
    };
    if (forGpu.wasInterrupted() ||
        failed(replaceStorageOps(getOperation(), generate)))
      signalPassFailure();
  }
};
} // namespace
