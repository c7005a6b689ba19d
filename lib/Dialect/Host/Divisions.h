//===- Divisions.h - Which integer divisions can fail ---------------------===//

#ifndef QNT_LIB_DIALECT_HOST_DIVISIONS_H
#define QNT_LIB_DIALECT_HOST_DIVISIONS_H

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/Operation.h"
#include "qnt/Format/Support.h"

namespace mlir::qnt {

/// Whether `op` is one of `arith`'s integer divisions or remainders.
bool isDivision(Operation *op);
bool isSignedDivision(Operation *op);

/// Whether it is one whose divisor may be 0, or -1 if it is signed. Dividing
/// the least integer by -1 overflows.
bool isUnsafeDivision(Operation *op);

/// Upstream's verifier lets an indexing map divide by 0 or less.
Error checkDivisors(ArrayRef<AffineMap> maps);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_HOST_DIVISIONS_H
