//===- Config.cpp - Finding what describes a model's quantization ---------===//

#include "Settings.h"
#include "llvm/Support/FileSystem.h"

#include <deque>

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

using Sources = SmallVector<std::pair<const json::Object *, StringRef>>;

/// A model of several parts may keep its settings in a part's own config.
static void findSources(const json::Object &object, Sources &sources) {
  for (const json::Object::value_type *item : json::sortedElements(object)) {
    StringRef key = StringRef(item->first).trim();
    const json::Object *inner = item->second.getAsObject();
    if (!inner)
      continue;
    if (key.equals_insensitive("quantization_config") ||
        key.equals_insensitive("compression_config"))
      sources.emplace_back(inner, "");
    else if (key == "quantization" && inner->get("bits"))
      sources.emplace_back(inner, "mlx");
    else
      findSources(*inner, sources);
  }
}

Expected<Config> Config::read(StringRef folder, Checkpoint &checkpoint) {
  // Libraries that have a file to themselves needn't name their method in it.
  static constexpr std::pair<StringLiteral, StringLiteral> files[] = {
      {"config.json", ""},
      {"quantization_config.json", ""},
      {"quantize_config.json", "gptq"},
      {"quant_config.json", "awq"},
      {"hf_quant_config.json", "modelopt"}};
  std::deque<json::Object> objects;
  Sources sources;
  for (auto [name, method] : files) {
    std::string path = (folder + "/" + name).str();
    if (!llvm::sys::fs::is_regular_file(path))
      continue;
    Expected<std::shared_ptr<InputFile>> file = InputFile::open(path);
    if (!file)
      return file.takeError();
    checkpoint.files.push_back(*file);
    if (Error error =
            parseJsonFile((*file)->getBytes()).moveInto(objects.emplace_back()))
      return (*file)->blame(std::move(error));
    if (name == "config.json")
      findSources(objects.back(), sources);
    else
      sources.emplace_back(&objects.back(), method);
  }

  // ModelOpt writes these keys into a single file for ComfyUI, whose scales it
  // swizzles on request without recording that it did.
  Config config;
  for (const auto &[key, text] : checkpoint.metadata) {
    config.maySwizzle |=
        key == "quantization_config" || key == "_quantization_metadata";
    if (key != "quantization_config")
      continue;
    if (Error error = parseJsonFile(text).moveInto(objects.emplace_back()))
      config.refusal = "in the metadata's quantization_config: " +
                       toString(std::move(error));
    sources.emplace_back(&objects.back(), "");
  }
  llvm::erase_if(sources,
                 [](const auto &source) { return source.first->empty(); });
  if (!sources.empty())
    readMethod(sources, config);
  return config;
}
