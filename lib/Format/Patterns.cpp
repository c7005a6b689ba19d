//===- Patterns.cpp - Patterns that choose tensors by name ----------------===//

#include "Patterns.h"

#include "llvm/Support/GlobPattern.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::qnt;

Expected<llvm::StringSet<>> qnt::matchNames(ArrayRef<std::string> patterns,
                                            ArrayRef<std::string> names,
                                            StringRef flag, StringRef what) {
  llvm::StringSet<> matched;
  for (const std::string &pattern : patterns) {
    llvm::Regex regex(pattern);
    auto glob = expectedToOptional(llvm::GlobPattern::create(pattern));
    if (!regex.isValid() && !glob)
      return makeError("'{0}' is no regular expression and no glob", pattern);
    auto own = llvm::make_filter_range(names, [&](StringRef name) {
      return (regex.isValid() && regex.match(name)) ||
             (glob && glob->match(name));
    });
    if (own.empty())
      return makeError("{0}='{1}' matches no {2}", flag, pattern, what);
    matched.insert_range(own);
  }
  return matched;
}
