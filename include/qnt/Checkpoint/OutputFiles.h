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

  /// A file beside `path`, which a signal removes.
  static Expected<llvm::sys::fs::TempFile> createTemporary(StringRef path);

  Error add(StringRef path, ArrayRef<StringRef> pieces);
  /// `fill` should stop early once its stream has an error.
  Error add(StringRef path, function_ref<Error(llvm::raw_fd_ostream &)> fill);
  Error commit();

private:
  std::vector<std::pair<llvm::sys::fs::TempFile, std::string>> pending;
};

} // namespace mlir::qnt

#endif // QNT_CHECKPOINT_OUTPUTFILES_H
