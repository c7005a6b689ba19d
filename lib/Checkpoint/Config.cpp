//===- Config.cpp - What a model's config says of its quantization --------===//

#include "Config.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

static std::string normalize(StringRef text) { return text.trim().lower(); }

void Config::add(const std::string &key, const json::Value &value) {
  constexpr size_t longestKey = 256;
  if (key.size() > longestKey || StringRef(key).ends_with("_activations") ||
      StringRef(key).starts_with("kv_cache") || key == "sparsity_config" ||
      key == "meta")
    return;
  if (const json::Object *object = value.getAsObject()) {
    // A setting outranks one of its name that lies deeper.
    for (bool isDeep : {false, true})
      for (const json::Object::value_type *item : json::sortedElements(*object))
        if (isDeep == bool(item->second.getAsObject()))
          add(normalize(item->first), item->second);
  } else if (const json::Array *array = value.getAsArray()) {
    for (const json::Value &item : *array)
      add(key, item);
  } else if (std::optional<StringRef> text = value.getAsString()) {
    values[key].push_back(normalize(*text));
  } else if (value.kind() != json::Value::Null) {
    values[key].push_back(llvm::formatv("{0}", value));
  }
}

void Config::search(const json::Object &object) {
  for (const json::Object::value_type *item : json::sortedElements(object)) {
    std::string key = normalize(item->first);
    if (key == "quantization_config" || key == "compression_config")
      add(key, item->second);
    else if (const json::Object *inner = item->second.getAsObject())
      search(*inner);
  }
}

Error Config::read(StringRef folder, Checkpoint &checkpoint) {
  for (StringRef name : {"config.json", "quantize_config.json",
                         "quant_config.json", "hf_quant_config.json"}) {
    std::string path = (folder + "/" + name).str();
    if (!llvm::sys::fs::is_regular_file(path))
      continue;
    Expected<std::shared_ptr<InputFile>> file = InputFile::open(path);
    if (!file)
      return file.takeError();
    checkpoint.files.push_back(*file);
    Expected<json::Object> object = parseJsonObject((*file)->getBytes());
    if (!object)
      return (*file)->blame(object.takeError());
    if (name == "config.json")
      search(*object);
    else
      add("", std::move(*object));
  }
  return Error::success();
}

StringRef Config::getText(StringRef key) const {
  auto found = values.find(key);
  return found == values.end() ? StringRef() : found->second.front();
}

Shape Config::getIntegers(StringRef key) const {
  Shape integers;
  if (auto found = values.find(key); found != values.end())
    for (StringRef text : found->second)
      if (int64_t integer = 0; llvm::to_integer(text, integer, 10))
        integers.push_back(integer);
  return integers;
}
