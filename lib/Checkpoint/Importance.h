//===- Importance.h - llama.cpp's importance files ------------------------===//

#ifndef QNT_LIB_CHECKPOINT_IMPORTANCE_H
#define QNT_LIB_CHECKPOINT_IMPORTANCE_H

#include "qnt/Checkpoint/Checkpoint.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::qnt {

/// The mean square of each input of each matrix, as `llama-imatrix` writes it:
/// in GGUF, or in its older format.
class Importance {
public:
  static Expected<Importance> read(const std::shared_ptr<InputFile> &file);

  bool has(StringRef name) const { return means.contains(name); }
  /// Broadcasts to the weight, which it `has`.
  Expected<HostTensor> get(const Entry &weight) const;

private:
  Error readGguf(const std::shared_ptr<InputFile> &input);
  void readOlder(StringRef bytes);

  /// One expert's after another's, each times any factor.
  llvm::StringMap<std::vector<float>> means;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_IMPORTANCE_H
