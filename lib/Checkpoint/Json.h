//===- Json.h - Lenient JSON within limits --------------------------------===//

#ifndef QNT_LIB_CHECKPOINT_JSON_H
#define QNT_LIB_CHECKPOINT_JSON_H

#include "qnt/Format/Support.h"
#include "llvm/Support/JSON.h"

namespace mlir::qnt {

/// Accepts what editors and Python write: a byte-order mark, UTF-16, comments,
/// trailing commas, `NaN` and `Infinity`. The last two become null.
Expected<llvm::json::Object> parseJsonObject(StringRef text);

/// The same for an object with a member for each tensor, which `visit` gets a
/// few thousand at a time.
Error parseJsonInParts(StringRef text,
                       function_ref<Error(llvm::json::Object &)> visit);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_JSON_H
