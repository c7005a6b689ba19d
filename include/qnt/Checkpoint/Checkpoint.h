//===- Checkpoint.h - Files of named tensors ------------------------------===//

#ifndef QNT_CHECKPOINT_CHECKPOINT_H
#define QNT_CHECKPOINT_CHECKPOINT_H

#include "qnt/Format/HostValue.h"

#include <functional>

namespace mlir::qnt {

class InputFile;
class OutputFiles;

/// One plain or quantized tensor. Its data is read only by `load`.
struct Entry {
  std::string name;
  Shape shape;
  /// Of a plain tensor.
  ElementKind element = ElementKind::F32;
  std::optional<Scheme> scheme;
  /// What its file calls it, such as `BF16`, `Q4_0` or `GPTQ`.
  std::string format;
  /// Why it can't be held exactly. If so, it has a name and at most `blocks`.
  std::string refusal;
  std::function<Expected<HostValue>()> load;
  /// Its bytes in a GGUF file, which another such file takes as they are.
  StringRef blocks;
  /// The `.scale` tensor that multiplies `blocks`. `load` has applied it.
  std::shared_ptr<const Entry> blocksScale;

  static Entry of(StringRef name, const HostValue &value);
  /// Not even another GGUF file takes it then.
  void refuse(const Twine &reason);
  SmallVector<TensorSpec, 4> getParts() const;
  int64_t countBytes() const;
};

struct Checkpoint {
  std::vector<Entry> entries;
  /// GGUF's values that are no text have `gguf:` before their key, and are the
  /// Base64 of their type and data.
  std::vector<std::pair<std::string, std::string>> metadata;
  std::vector<std::shared_ptr<InputFile>> files;

  /// Gives the memory back that reading the files has taken.
  void release() const;
  Error checkIsNoInput(StringRef output) const;
};

/// What burn's bytes don't say of themselves.
struct BurnOptions {
  /// How codes lie in them.
  enum class Codes : uint8_t {
    /// The first of the others that suits the file's size.
    Any,
    /// Packed as one stream, as burn's host code does.
    Stream,
    /// Packed line by line, as its GPU backends do.
    Lines,
    /// A byte each, whatever the scheme says.
    Bytes
  };

  Shape shape;
  Scheme scheme;
  Codes codes = Codes::Any;
};

/// Reads a safetensors file, an index of shards, a model's folder, a GGUF file
/// or any of its splits, a `.npy` file, or a module that `writeCheckpoint`
/// made.
Expected<Checkpoint> readCheckpoint(StringRef path);
Expected<Checkpoint> readBurnBytes(StringRef path, const BurnOptions &options);

enum class FileFormat : uint8_t {
  Safetensors,
  Gguf,
  MlirText,
  MlirBytecode,
  Burn,
  Npy
};

/// By the extension.
Expected<FileFormat> getFileFormat(StringRef path);

/// Whether the format holds the data of one tensor, and no name or metadata.
inline bool holdsOnlyData(FileFormat format) {
  return format == FileFormat::Burn || format == FileFormat::Npy;
}

/// Whether a file of this format can hold the tensor exactly.
Error checkWritable(const Entry &entry, FileFormat format);
/// The same for an item of metadata.
Error checkWritable(StringRef key, StringRef value, FileFormat format);

struct WriteOptions {
  function_ref<void(const Entry &)> onWritten;
  /// Lets a format that `holdsOnlyData` drop the name and the metadata, and
  /// keep the bits of a type that it lacks.
  bool extractsData = false;
};

/// Adds a file to `outputs`, with one tensor in memory at a time. It refuses
/// whatever `readCheckpoint` wouldn't give back the same, and a path that is
/// one of the checkpoint's own files. A GGUF model's `general.file_type` is
/// made to agree with its tensors.
Error writeCheckpoint(const Checkpoint &checkpoint, StringRef path,
                      OutputFiles &outputs, const WriteOptions &options = {});

/// The same for one file, which appears whole or not at all.
Error writeCheckpoint(const Checkpoint &checkpoint, StringRef path,
                      function_ref<void(const Entry &)> onWritten = {});

/// The scheme of a GGUF type that is no preset, such as `tq2_0`.
std::optional<Scheme> lookupGgufScheme(StringRef name);

/// From a GGUF type or a preset in any case, or what `parseScheme` takes.
Expected<Scheme> resolveScheme(StringRef text);

/// A preset's name, or else the whole `#qnt.scheme<...>`.
std::string formatScheme(const Scheme &scheme, bool mayUsePreset = true);

/// A name from a file, made safe for a terminal.
std::string escapeName(StringRef name);

} // namespace mlir::qnt

#endif // QNT_CHECKPOINT_CHECKPOINT_H
