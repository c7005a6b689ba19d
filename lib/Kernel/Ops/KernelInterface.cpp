//===- KernelInterface.cpp - Ops that generate kernels --------------------===//

#include "KernelInterface.h"

#include "Kernels.h"

using namespace mlir;
using namespace mlir::qnt;

#include "Kernel/Ops/KernelInterface.cpp.inc"

namespace {
template <typename OpTy>
struct KernelModel : KernelInterface::ExternalModel<KernelModel<OpTy>, OpTy> {
  void generateKernels(Operation *op, Schedule &schedule) const {
    generate(cast<OpTy>(op), schedule);
  }
};
} // namespace

void qnt::registerKernelModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QntDialect *) {
    forEachStorageOpType([&](auto op) {
      using OpTy = decltype(op);
      OpTy::template attachInterface<KernelModel<OpTy>>(*context);
    });
  });
}
