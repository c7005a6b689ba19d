//===- Passes.h - Rewrites of the graph -----------------------------------===//

#ifndef QNT_DIALECT_TRANSFORMS_PASSES_H
#define QNT_DIALECT_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qnt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qnt/Dialect/Transforms/Passes.h.inc"

} // namespace mlir::qnt

#endif // QNT_DIALECT_TRANSFORMS_PASSES_H
