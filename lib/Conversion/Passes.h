//===- Passes.h - From one dialect to another -----------------------------===//

#ifndef QNT_LIB_CONVERSION_PASSES_H
#define QNT_LIB_CONVERSION_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qnt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Conversion/Passes.h.inc"

} // namespace mlir::qnt

#endif // QNT_LIB_CONVERSION_PASSES_H
