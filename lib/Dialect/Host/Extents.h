//===- Extents.h - Shapes as index values ---------------------------------===//

#ifndef QNT_LIB_DIALECT_HOST_EXTENTS_H
#define QNT_LIB_DIALECT_HOST_EXTENTS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "qnt/Dialect/IR/Types.h"

namespace mlir::qnt {

/// One index value for each axis. Static extents are constants.
using Extents = SmallVector<Value, 4>;

/// Of a plain or a quantized tensor, or of a memref.
Extents getExtents(ImplicitLocOpBuilder &builder, Value tensor);

/// `shape`, with its dynamic extents taken in turn from `sizes`.
Extents getExtents(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape,
                   ValueRange sizes);

/// Of one storage tensor, given the logical ones.
Extents getExtents(ImplicitLocOpBuilder &builder, const StoragePart &part,
                   ValueRange logical);

/// Those of `extents` that are dynamic in `shape`.
Extents getDynamic(ArrayRef<int64_t> shape, ValueRange extents);

Value multiply(ImplicitLocOpBuilder &builder, ValueRange extents);
/// `extent`, or `other` if it is 1 and so broadcasts.
Value unlessOne(ImplicitLocOpBuilder &builder, Value extent, Value other);

/// The algebra of Format/ShapeRules.h, on values of run time.
struct ValueAlgebra {
  Value unify(Value actual, Value expected, const Twine &subject) const;
  Value expand(Value from, Value to, const Twine &subject) const;
  Value broadcast(Value a, Value b, const Twine &subject) const;
  Value add(Value a, Value b) const;

  ImplicitLocOpBuilder &builder;
  /// What each error starts with. If it is empty, nothing is checked.
  std::string context = {};
};

/// Emits a check whose error reads "<claim> <expected>, but is <actual>".
void require(ImplicitLocOpBuilder &builder, const Twine &claim,
             arith::CmpIPredicate predicate, Value actual, Value expected);

/// Emit checks whose error reads "<subject> must be <expected>, but is ...".
void requireEqual(ImplicitLocOpBuilder &builder, const Twine &subject,
                  Value actual, Value expected);
void requireMultiple(ImplicitLocOpBuilder &builder, const Twine &subject,
                     Value actual, int64_t multiple);
void requireNotNegative(ImplicitLocOpBuilder &builder, const Twine &subject,
                        Value actual);

/// Checks that `size` elements, `step` apart from `offset`, are under `extent`.
void requireWithin(ImplicitLocOpBuilder &builder, const Twine &subject,
                   Value offset, Value size, Value step, Value extent);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_HOST_EXTENTS_H
