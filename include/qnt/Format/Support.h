//===- Support.h - Small helpers for every layer --------------------------===//

#ifndef QNT_FORMAT_SUPPORT_H
#define QNT_FORMAT_SUPPORT_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <limits>

namespace mlir::qnt {

using llvm::Error;
using llvm::Expected;

using Shape = SmallVector<int64_t, 4>;

/// An extent that is known only at run time. Equals `ShapedType::kDynamic`.
inline constexpr int64_t dynamicExtent = std::numeric_limits<int64_t>::min();

/// An error whose message is an `llvm::formatv` string.
template <typename... Args>
Error makeError(const char *format, Args &&...args) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Args>(args)...).str());
}

/// Spells a shape as `[2, ?, 3]`.
std::string formatShape(ArrayRef<int64_t> shape);

/// The product of static extents, or nothing if it overflows.
std::optional<int64_t> countElements(ArrayRef<int64_t> shape);

/// Whether two shapes may be equal once their dynamic extents are known.
bool mayBeEqual(ArrayRef<int64_t> a, ArrayRef<int64_t> b);

} // namespace mlir::qnt

#endif // QNT_FORMAT_SUPPORT_H
