//===- Limits.h - Bounds on what users bring ------------------------------===//

#ifndef QNT_FORMAT_LIMITS_H
#define QNT_FORMAT_LIMITS_H

#include "qnt/Format/Support.h"

namespace mlir::qnt {

inline constexpr size_t mostAxes = 32;

/// Whether no size in bytes or padded extent can overflow. Empty and dynamic
/// axes count as 1, since the other extents are still multiplied.
bool hasSafeSize(ArrayRef<int64_t> shape);

/// Refuses MLIR text whose brackets would overflow the parser's stack. Bytecode
/// passes.
Error checkNesting(StringRef text);

} // namespace mlir::qnt

#endif // QNT_FORMAT_LIMITS_H
