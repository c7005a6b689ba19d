//===- Passes.h - Weights outside the IR ----------------------------------===//

#ifndef QNT_LIB_WEIGHTS_PASSES_H
#define QNT_LIB_WEIGHTS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qnt {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Weights/Passes.h.inc"
} // namespace mlir::qnt

#endif // QNT_LIB_WEIGHTS_PASSES_H
