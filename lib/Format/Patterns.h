//===- Patterns.h - Patterns that choose tensors by name ------------------===//

#ifndef QNT_LIB_FORMAT_PATTERNS_H
#define QNT_LIB_FORMAT_PATTERNS_H

#include "qnt/Format/Support.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qnt {

/// The names that any pattern matches: as a regular expression anywhere in the
/// name, or as a glob as a whole. A pattern that matches none is an error,
/// which speaks of the `flag` and then says `what` it should have matched.
Expected<llvm::StringSet<>> matchNames(ArrayRef<std::string> patterns,
                                       ArrayRef<std::string> names,
                                       StringRef flag, StringRef what);

} // namespace mlir::qnt

#endif // QNT_LIB_FORMAT_PATTERNS_H
