//===- FrontEnds.h - What to do with other compilers' dialects ------------===//

#ifndef QNT_LIB_INTERPRETER_FRONTENDS_H
#define QNT_LIB_INTERPRETER_FRONTENDS_H

#include "mlir/Support/LLVM.h"

#include <string>

namespace mlir::qnt {

/// The end of the error for an op of a dialect, which programs can't hold.
std::string explainUnsupported(StringRef dialect);

/// The same for text that didn't parse. Empty if it has no front end's ops.
std::string explainUnparsed(StringRef text);

} // namespace mlir::qnt

#endif // QNT_LIB_INTERPRETER_FRONTENDS_H
