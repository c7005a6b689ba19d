//===- Patterns.h - Names that --include and --skip choose ----------------===//

#ifndef QNT_TOOLS_QUANT_TRANSLATE_PATTERNS_H
#define QNT_TOOLS_QUANT_TRANSLATE_PATTERNS_H

#include "qnt/Format/Support.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qnt {

/// The names that any pattern matches: as a regular expression anywhere in the
/// name, or as a glob as a whole. A pattern that matches none is an error,
/// which speaks of the `flag` and of `what` the names are.
Expected<llvm::StringSet<>> matchNames(ArrayRef<std::string> patterns,
                                       ArrayRef<std::string> names,
                                       StringRef flag, StringRef what);

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_TRANSLATE_PATTERNS_H
