//===- Limits.h - Bounds on what users bring ------------------------------===//

#ifndef QNT_LIB_FORMAT_LIMITS_H
#define QNT_LIB_FORMAT_LIMITS_H

#include "qnt/Format/Support.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qnt {

inline constexpr size_t mostAxes = 32;

/// Whether no size in bytes or padded extent can overflow. Empty and dynamic
/// axes count as 1, since the other extents are still multiplied.
bool hasSafeSize(ArrayRef<int64_t> shape);

/// Refuses MLIR text whose brackets would overflow the parser's stack. Bytecode
/// passes.
Error checkNesting(StringRef text);

/// Checks that, and drops any byte-order mark, which MLIR's lexer refuses.
Expected<std::unique_ptr<llvm::MemoryBuffer>>
prepareSource(std::unique_ptr<llvm::MemoryBuffer> source);

} // namespace mlir::qnt

#endif // QNT_LIB_FORMAT_LIMITS_H
