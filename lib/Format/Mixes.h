//===- Mixes.h - A scheme for each of a model's weights -------------------===//

#ifndef QNT_LIB_FORMAT_MIXES_H
#define QNT_LIB_FORMAT_MIXES_H

#include "qnt/Format/Scheme.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::qnt {

struct NamedShape {
  std::string name;
  Shape shape;
};

/// One scheme or one of llama.cpp's mixes, with the user's rules above it.
class Mix {
public:
  using Parser = function_ref<Expected<Scheme>(StringRef)>;

  /// `text` names a mix, or is for `parse`. A rule is `PATTERN=SCHEME`, and the
  /// first that matches counts. A mix goes by all of a model's `weights`.
  static Expected<Mix> create(StringRef text, ArrayRef<std::string> rules,
                              Parser parse, ArrayRef<NamedShape> weights,
                              bool hasImportance = false);

  /// `sizeK` may be dynamic.
  Scheme choose(StringRef name, int64_t sizeK) const;

  /// The schemes that were asked for: that of most weights, then the rules'.
  ArrayRef<Scheme> getSchemes() const { return schemes; }
  /// GGUF's `general.file_type`, for llama.cpp's mixes alone.
  std::optional<uint32_t> getFileType() const { return fileType; }

private:
  SmallVector<Scheme, 1> schemes;
  std::optional<uint32_t> fileType;
  llvm::StringMap<Scheme> ruled, mixed;
};

/// The GGUF type that llama.cpp takes where rows of `sizeK` aren't whole blocks
/// of `scheme`. Otherwise it is `scheme`.
Scheme fitToRows(const Scheme &scheme, int64_t sizeK);

/// Whether a file with this `general.file_type` may be mostly of `scheme`.
bool isMixOf(uint32_t fileType, const Scheme &scheme);

} // namespace mlir::qnt

#endif // QNT_LIB_FORMAT_MIXES_H
