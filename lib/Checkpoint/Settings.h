//===- Settings.h - One object of a config, with every key accounted for --===//

#ifndef QNT_LIB_CHECKPOINT_SETTINGS_H
#define QNT_LIB_CHECKPOINT_SETTINGS_H

#include "Config.h"

#include <map>

namespace mlir::qnt {

/// A method takes the keys that it knows, and `finish` refuses any other, since
/// it could change values. Keys and texts are in lower case. A key whose value
/// is null, false or empty is as if absent.
///
/// Nothing here fails: the first reason to refuse goes into the `Config`.
class Settings {
public:
  /// `path` leads to the object, as in `config_groups.group_0.`.
  Settings(const llvm::json::Object &object, Config &config,
           std::string path = "");

  bool has(StringRef key) const { return values.count(key); }
  bool isFalse(StringRef key) const { return falseKeys.count(key); }
  /// Null if it is absent.
  const llvm::json::Value *take(StringRef key);
  /// Takes keys that change no value. Here and below, a list is one string with
  /// spaces between its words.
  void ignore(StringRef keys);
  void ignoreRest() { values.clear(); }
  /// Empty if it is absent.
  std::string takeText(StringRef key);
  /// Refuses a text that is not among the choices.
  std::string takeChoice(StringRef key, StringRef choices);
  /// Adds a width to the config's.
  void takeBits(StringRef key);
  /// Adds a block to the config's: a group size, -1 for a whole row, or [rows,
  /// columns].
  void takeBlock(StringRef key);
  /// Calls `read` with the object under a key, and finishes it.
  void takeObject(StringRef key, function_ref<void(Settings &)> read);
  /// The same for each member of that object, such as a layer's overrides.
  void takeEach(StringRef key, function_ref<void(Settings &)> read);
  /// The same for each key that is left and holds an object. One that holds
  /// `true` is dropped if it has a dot, as the names of layers do.
  void takeLayers(function_ref<void(StringRef name, Settings &)> read);
  void finish();

  void refuse(const Twine &reason);

  Config &config;

private:
  std::string getName(StringRef key) const;
  void refuseValue(StringRef key, const llvm::json::Value &value,
                   const Twine &expected);

  std::string path;
  std::map<std::string, const llvm::json::Value *, std::less<>> values;
  std::set<std::string, std::less<>> falseKeys;
};

/// Fills in a config from all the objects that describe a model's quantization.
/// Each comes with the method that its file's name implies, if any.
void readMethod(
    ArrayRef<std::pair<const llvm::json::Object *, StringRef>> sources,
    Config &config);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_SETTINGS_H
