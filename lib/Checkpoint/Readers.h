//===- Readers.h - One tensor from the bytes of a file --------------------===//

#ifndef QNT_LIB_CHECKPOINT_READERS_H
#define QNT_LIB_CHECKPOINT_READERS_H

#include "qnt/Format/HostTensor.h"

namespace mlir::qnt {

struct FileTensor {
  HostTensor tensor;
  /// The element type as the file's format names it.
  std::string typeName;
  /// Whether integers are unsigned or untyped, and so may be a float's bits.
  bool holdsBits;
};

Expected<FileTensor> readNpy(StringRef bytes);
Expected<FileTensor> readSafetensor(StringRef bytes, StringRef name);

/// What NumPy calls the type that such elements travel as.
std::string getNumpyName(ElementKind element);

/// Copies a tensor's bytes, once it is sure that `data` is just those.
Expected<HostTensor> copyTensor(const TensorSpec &spec, StringRef data);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_READERS_H
