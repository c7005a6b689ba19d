//===- Formats.h - The reader and the writer of each file format ----------===//

#ifndef QNT_LIB_CHECKPOINT_FORMATS_H
#define QNT_LIB_CHECKPOINT_FORMATS_H

#include "InputFile.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::qnt {

using Metadata = decltype(Checkpoint::metadata);

/// A tensor just as a file holds it.
struct StoredTensor {
  /// The element type as the file's format names it.
  std::string type;
  /// Bytes, if we have no such element type. It may be unaligned.
  HostTensor tensor;
  bool isKnown = true;
  /// Whether integers are unsigned or untyped, and so may be a float's bits.
  bool holdsBits = false;

  ArrayRef<int64_t> getShape() const { return tensor.getShape(); }
  Entry toEntry(StringRef name) const;
};

using StoredTensors =
    llvm::MapVector<std::string, StoredTensor, llvm::StringMap<unsigned>>;

Expected<StoredTensor> readNpy(const InputFile &file);
/// What NumPy calls the type that such elements travel as.
std::string getNumpyName(ElementKind element);

/// Adds the file's tensors and metadata to those of earlier shards.
Error readSafetensors(const InputFile &file, StoredTensors &tensors,
                      Checkpoint &checkpoint);
/// A safetensors file, an index or a folder, with any config beside it.
Expected<Checkpoint> readModel(StringRef path);
Expected<Checkpoint> readGguf(const std::shared_ptr<InputFile> &file);
Expected<Checkpoint> readModule(const std::shared_ptr<InputFile> &file);

/// From the text that `formatScheme` gives.
Expected<Scheme> readScheme(StringRef text);

/// Refuses a quantized value with a code that its value type doesn't use.
Error checkStoredCodes(const HostValue &value);

/// The metadata of the safetensors files that we write.
inline constexpr StringLiteral versionKey = "qnt.format_version",
                               tensorKeyPrefix = "qnt.tensor.";
/// 2: super-blocks and `packed_bits`.
inline constexpr int formatVersion = 2;

/// Where a writer puts its bytes, and gets its tensors.
struct Sink {
  const Checkpoint &checkpoint;
  llvm::raw_fd_ostream &os;
  StringRef path;
  function_ref<void(const Entry &)> onWritten;

  /// Calls `write` for each tensor, until that or the stream fails.
  Error forEach(function_ref<Error(const Entry &)> write) const;
};

/// Which only the file's name for them tells.
inline bool hasUnsignedElements(const Entry &entry) {
  return !entry.scheme &&
         (entry.format == "BOOL" || StringRef(entry.format).starts_with("U"));
}

inline StringRef toStringRef(const HostTensor &tensor) {
  return {tensor.getBytes().data(), tensor.getBytes().size()};
}

Error writeSafetensors(const Sink &sink);
Error writeGguf(const Sink &sink);
Error writeModule(const Sink &sink, bool asBytecode);
Error writeBurnBytes(const Sink &sink);

Error checkSafetensors(const Entry &entry);
Error checkSafetensorsMetadata(StringRef key, StringRef value);
Error checkGguf(const Entry &entry);
Error checkGgufMetadata(StringRef key, StringRef value);
Error checkBurn(const Entry &entry);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_FORMATS_H
