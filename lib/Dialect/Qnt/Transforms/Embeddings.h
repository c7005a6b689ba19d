//===- Embeddings.h - Lookups of whole rows in a table --------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_EMBEDDINGS_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_EMBEDDINGS_H

#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// The matrix of floats that an op seems to take rows of, or null.
Value findTable(Operation *op);

/// Whether each row that the op takes serves several heads or entries.
bool areRowsBroadcast(Operation *lookup);

/// The op as a `qnt.select`, or null if it does more.
SelectOp raiseLookup(Operation *lookup, Value table);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_EMBEDDINGS_H
