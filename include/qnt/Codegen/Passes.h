//===- Passes.h - From buffers to kernels and host code -------------------===//

#ifndef QNT_CODEGEN_PASSES_H
#define QNT_CODEGEN_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qnt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qnt/Codegen/Passes.h.inc"

} // namespace mlir::qnt

#endif // QNT_CODEGEN_PASSES_H
