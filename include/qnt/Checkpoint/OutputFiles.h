//===- OutputFiles.h - Files that appear whole or not at all --------------===//

#ifndef QNT_CHECKPOINT_OUTPUTFILES_H
#define QNT_CHECKPOINT_OUTPUTFILES_H

#include "qnt/Format/Support.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::qnt {

/// Writes each file beside its place, and renames them all once all are whole.
class OutputFiles {
public:
  ~OutputFiles();

  /// Whether `path` is `-`, a device or a pipe. Those are written at once.
  static bool isStream(StringRef path);

  Error add(StringRef path, ArrayRef<StringRef> pieces);
  Error commit();

private:
  std::vector<std::pair<llvm::sys::fs::TempFile, std::string>> pending;
};

} // namespace mlir::qnt

#endif // QNT_CHECKPOINT_OUTPUTFILES_H
