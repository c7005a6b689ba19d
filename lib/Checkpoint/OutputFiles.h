//===- OutputFiles.h - Files that appear whole or not at all --------------===//

#ifndef QNT_LIB_CHECKPOINT_OUTPUTFILES_H
#define QNT_LIB_CHECKPOINT_OUTPUTFILES_H

#include "qnt/Format/Support.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::qnt {

/// A new file that is removed with this object. LLVM's `TempFile` would install
/// signal handlers in the host, and replace each `%` of the folder's name.
class TemporaryFile {
public:
  /// In the folder of `path`, and named after it. Errors say `shownPath`, if
  /// that is given.
  static Expected<TemporaryFile>
  createBeside(StringRef path, unsigned mode = 0600, StringRef shownPath = "");
  TemporaryFile(TemporaryFile &&other) noexcept
      : path(std::exchange(other.path, "")),
        descriptor(std::exchange(other.descriptor, -1)) {}
  ~TemporaryFile();

  /// A program that has LLVM's signal handlers may set this.
  static inline bool areRemovedOnSignal = false;

  std::string path;
  int descriptor;

private:
  TemporaryFile(std::string path, int descriptor)
      : path(std::move(path)), descriptor(descriptor) {}
};

/// Writes each file beside its place, and renames them all once all are whole.
/// A file that is replaced keeps its mode, its owner and the links to it.
class OutputFiles {
public:
  /// Whether `path` is `-`, a device, a pipe or an open descriptor. Those are
  /// written at once.
  static bool isStream(StringRef path);

  /// Refuses any later output that is this file, under whatever name.
  void protect(StringRef input);
  /// Fails if `add` would refuse the path, so that work needn't be done first.
  Error check(StringRef path) const;

  Error add(StringRef path, ArrayRef<StringRef> pieces);
  /// `fill` should stop early once its stream has an error.
  Error add(StringRef path, function_ref<Error(llvm::raw_fd_ostream &)> fill);
  Error commit();

private:
  struct Pending {
    TemporaryFile file;
    std::string place;
    /// Renaming would part the file from its other names.
    bool hasHardLinks;
  };

  std::vector<std::string> inputs;
  std::vector<Pending> pending;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_OUTPUTFILES_H
