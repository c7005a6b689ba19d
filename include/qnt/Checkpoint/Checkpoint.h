//===- Checkpoint.h - Files of named tensors ------------------------------===//

#ifndef QNT_CHECKPOINT_CHECKPOINT_H
#define QNT_CHECKPOINT_CHECKPOINT_H

#include "qnt/Reference/Ops.h"

#include <functional>

namespace mlir::qnt {

class InputFile;

/// One plain or quantized tensor. Its data is read only by `load`.
struct Entry {
  std::string name;
  Shape shape;
  /// Of a plain tensor.
  ElementKind element = ElementKind::F32;
  std::optional<Scheme> scheme;
  /// What its file calls it, such as `BF16`, `Q4_0` or `GPTQ`.
  std::string format;
  /// Why it can't be held exactly. If so, it has no more than a name.
  std::string refusal;
  std::function<Expected<HostValue>()> load;
  /// Its bytes in a GGUF file, which another such file takes as they are.
  StringRef blocks;

  static Entry of(StringRef name, const HostValue &value);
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

/// Whether a file of this format can hold the tensor exactly.
Error checkWritable(const Entry &entry, FileFormat format);

/// Holds one tensor at a time. The file appears whole or not at all, and may
/// not be one of the checkpoint's own.
Error writeCheckpoint(const Checkpoint &checkpoint, StringRef path,
                      function_ref<void(const Entry &)> onWritten = {});

/// The scheme of a GGUF type, such as `q4_0`.
std::optional<Scheme> lookupGgufScheme(StringRef name);

/// From a GGUF type or a preset in any case, or what `parseScheme` takes.
Expected<Scheme> resolveScheme(StringRef text);

/// Makes the metadata of a GGUF model name the type that most weights now have.
void updateGgufFileType(Checkpoint &checkpoint, const Scheme &scheme);

/// A preset's name, or else the whole `#qnt.scheme<...>`.
std::string formatScheme(const Scheme &scheme, bool mayUsePreset = true);

/// A name from a file, made safe for a terminal.
std::string escapeName(StringRef name);

} // namespace mlir::qnt

#endif // QNT_CHECKPOINT_CHECKPOINT_H
