//===- InputFile.h - A mapped file, and what its readers share ------------===//

#ifndef QNT_LIB_CHECKPOINT_INPUTFILE_H
#define QNT_LIB_CHECKPOINT_INPUTFILE_H

#include "Format/Limits.h"
#include "Json.h"
#include "qnt/Checkpoint/Checkpoint.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qnt {

/// The limits of docs/limits.md.
inline constexpr size_t largestHeader = 100'000'000, mostTensors = 1 << 20;

class InputFile : public std::enable_shared_from_this<InputFile> {
public:
  /// Refuses what often stands in a checkpoint's place, such as an LFS pointer.
  static Expected<std::shared_ptr<InputFile>> open(const Twine &path,
                                                   bool hasHeader = true);

  StringRef getPath() const { return buffer->getBufferIdentifier(); }
  StringRef getBytes() const { return buffer->getBuffer(); }
  void release() const;
  /// Puts the path before the message.
  Error blame(Error error) const;

  /// `data`, which is part of the file, if it has just the tensor's size. The
  /// tensor keeps the file open, and may be unaligned.
  Expected<HostTensor> view(const TensorSpec &spec, StringRef data) const;

private:
  std::unique_ptr<llvm::MemoryBuffer> buffer;
};

/// An error unless the tensor's size in bytes fits in 63 bits with room to
/// spare.
Error checkShape(ArrayRef<int64_t> shape);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_INPUTFILE_H
