//===- Config.h - What a model's config says of its quantization ----------===//

#ifndef QNT_LIB_CHECKPOINT_CONFIG_H
#define QNT_LIB_CHECKPOINT_CONFIG_H

#include "InputFile.h"

#include <map>

namespace mlir::qnt {

/// The settings for weights, at any depth. Keys and texts are in lower case,
/// and a null is as if absent.
class Config {
public:
  /// Reads those of the known files that the folder has.
  Error read(StringRef folder, Checkpoint &checkpoint);

  bool empty() const { return values.empty(); }
  /// The first one, or "".
  StringRef getText(StringRef key) const;
  /// All of them, since groups of layers may differ. Lists are flattened.
  Shape getIntegers(StringRef key) const;

private:
  void add(const std::string &key, const llvm::json::Value &value);
  void search(const llvm::json::Object &object);

  std::map<std::string, std::vector<std::string>, std::less<>> values;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_CONFIG_H
