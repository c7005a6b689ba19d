//===- Generalize.h - The steps of qnt-generalize -------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_GENERALIZE_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_GENERALIZE_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::qnt {

/// `tensor.pad`, `insert`, `insert_slice`, `generate`, `splat` and
/// `from_elements` become `linalg.generic`. With `keepInserts`, the second
/// becomes the third, which stays.
void populateTensorToGenericPatterns(RewritePatternSet &patterns,
                                     bool keepInserts);

/// `linalg.softmax` and `math.fpowi` become simpler ops.
void populateDecompositionPatterns(RewritePatternSet &patterns);

/// Removes assertions that only repeat the check of a `tensor.extract`.
void populateImpliedAssertionPatterns(RewritePatternSet &patterns);

/// Copies the ops that compute a scalar into the generics that use it, where
/// the host would need a tensor's data or a library.
void populateScalarSinkingPatterns(RewritePatternSet &patterns);

/// Each fusion copies the whole body, and LLVM's time for a kernel grows faster
/// than its size. So fusion stops at this size.
constexpr int64_t largestBody = 256;
/// The ops of a generic, where a transcendental function counts as many.
int64_t estimateSize(Operation *op);

/// Moves work on weights out of loops and branches. Only work at the top level
/// of a function can be done once, at load.
void hoistWeightsOutOfRegions(Operation *root);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_GENERALIZE_H
