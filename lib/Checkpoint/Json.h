//===- Json.h - JSON within limits ----------------------------------------===//

#ifndef QNT_LIB_CHECKPOINT_JSON_H
#define QNT_LIB_CHECKPOINT_JSON_H

#include "qnt/Format/Support.h"
#include "llvm/Support/JSON.h"

namespace mlir::qnt {

/// Strict JSON.
Expected<llvm::json::Object> parseJsonObject(StringRef text);

/// A config or an index. It may start with a byte-order mark, and hold Python's
/// `NaN` and `Infinity`, which become null.
Expected<llvm::json::Object> parseJsonFile(StringRef text);

/// A strict object with a member for each tensor, which `visit` gets a few
/// thousand at a time.
Error parseJsonInParts(StringRef text,
                       function_ref<Error(llvm::json::Object &)> visit);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_JSON_H
