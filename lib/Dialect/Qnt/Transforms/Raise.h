//===- Raise.h - Upstream's ops as qnt ops --------------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_RAISE_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_RAISE_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::qnt {

/// Unless they take `everything`, these need an operand that is dequantized.
void populateTensorRaisingPatterns(RewritePatternSet &patterns,
                                   bool everything);
void populateLinalgRaisingPatterns(RewritePatternSet &patterns,
                                   bool everything);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_RAISE_H
