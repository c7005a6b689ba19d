//===- GgufTypes.h - The blocks of GGUF's tensor types --------------------===//

#ifndef QNT_LIB_CHECKPOINT_GGUFTYPES_H
#define QNT_LIB_CHECKPOINT_GGUFTYPES_H

#include "Formats.h"

namespace mlir::qnt {

/// Where one block's codes, a byte each, and its parameters lie in our storage.
struct BlockParts {
  uint8_t *codes;
  char *scales, *zeros, *global;
};

struct GgufType {
  uint32_t id;
  StringLiteral name;
  /// Of a block.
  int64_t elements, bytes;
  /// The number of `general.file_type` for a model of mostly this type.
  std::optional<uint32_t> fileType;
  ElementKind element = ElementKind::F32;
  std::optional<Scheme> scheme = std::nullopt;
  void (*decode)(const uint8_t *block, BlockParts parts) = nullptr;
  void (*encode)(uint8_t *block, BlockParts parts) = nullptr;
  /// Such a type only passes from one GGUF file to another.
  bool hasCodebook = false;

  /// I2_S is one run over the whole tensor, with a scale after it.
  bool isFlat() const { return scheme && scheme->level == LevelKind::Tensor; }
  /// Nothing unless the shape is whole blocks.
  std::optional<int64_t> countBytes(ArrayRef<int64_t> shape) const;
};

inline constexpr uint32_t ggufAlignment = 32;

ArrayRef<GgufType> getGgufTypes();
/// Of a type that isn't among those.
std::string getGgufTypeName(uint32_t id);

/// The type that holds such a tensor exactly, if any.
const GgufType *findGgufType(const Entry &entry);

/// The codes, the scales and any zeros.
Expected<HostValue> decodeBlocks(const GgufType &type, ArrayRef<int64_t> shape,
                                 StringRef blocks);
Error encodeBlocks(const GgufType &type, HostValue value, raw_ostream &os);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_GGUFTYPES_H
