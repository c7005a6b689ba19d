//===- Layers.cpp - Telling the kinds of quantized layers apart -----------===//

#include "Layers.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

const StoredTensor *Layer::take(StringRef suffix) {
  const auto *found = tensors.find(prefix + suffix.str());
  if (found == tensors.end())
    return nullptr;
  taken.insert(found->first);
  return &found->second;
}

Error Layer::expect(StringRef suffix, ArrayRef<StringRef> types,
                    ArrayRef<int64_t> shape) {
  std::string name = escapeName(prefix + suffix.str());
  const StoredTensor *stored = take(suffix);
  if (!stored)
    return makeError("'{0}' is missing; if it is in another shard, name the "
                     "model's folder",
                     name);
  if (llvm::is_contained(types, stored->type) &&
      mayBeEqual(shape, stored->getShape()))
    return Error::success();
  return makeError("expected '{0}' to be {1} {2}, but found {3} {4}", name,
                   llvm::join(types, " or "), formatShape(shape),
                   escapeName(stored->type), formatShape(stored->getShape()));
}

Error Layer::expectScalar(StringRef suffix) {
  const StoredTensor *stored = take(suffix);
  return expect(suffix, {"F32", "F16", "BF16"},
                Shape(stored ? stored->getShape().size() : 0, 1));
}

/// A tensor that we wrote, which its metadata describes.
static Error importOwn(Layer &layer, StringRef description,
                       llvm::StringMap<Scheme> &schemes) {
  Expected<json::Object> object = parseJsonObject(description);
  if (!object)
    return object.takeError();
  std::string text;
  std::vector<int64_t> shape;
  json::Value value = std::move(*object);
  json::Path::Root root;
  json::ObjectMapper fields(value, root);
  if (!fields.map("scheme", text) || !fields.map("shape", shape))
    return makeError("expected a scheme and a shape in the metadata");
  auto [known, isNew] = schemes.try_emplace(text);
  if (isNew)
    if (Error error = readScheme(text).moveInto(known->second))
      return error;
  const Scheme &scheme = known->second;
  // This checks the rank, before the parts are worked out.
  if (Error error = define(layer.entry, "qnt", shape, scheme, {}))
    return error;
  SmallVector<PartReader, 4> parts;
  for (const StoragePart &part :
       getStorageParts(scheme, int64_t(shape.size()))) {
    const StoredTensor *stored = layer.take(part.name);
    TensorSpec spec = part.getSpec(shape);
    if (!stored || stored->getShape() != ArrayRef(spec.shape) ||
        (stored->tensor.getElement() != spec.element &&
         (stored->type != "U8" || getInfo(spec.element).bytes != 1)))
      return makeError("expected {0} of {1} and shape {2}", part.name,
                       getInfo(spec.element).name, formatShape(spec.shape));
    parts.push_back(keep(stored->tensor));
  }
  return define(layer.entry, "qnt", shape, scheme, parts);
}

static bool isByte(const StoredTensor &stored) {
  return StringRef(stored.type).starts_with("F8_") || stored.type == "I8" ||
         stored.type == "U8";
}

/// Imports the layer whose codes are the tensor `name`, if there is one.
static std::optional<Error> import(StringRef name, const StoredTensor &stored,
                                   Layer &layer) {
  auto has = [&](const Twine &other) {
    return layer.tensors.contains(other.str());
  };
  auto isPart = [&](StringRef part) {
    StringRef prefix = name;
    if (!prefix.consume_back(part) || (!prefix.empty() && prefix.back() != '.'))
      return false;
    layer.prefix = prefix;
    layer.entry.name = layer.prefix + "weight";
    return true;
  };
  if (isPart("qweight"))
    return importGptqOrAwq(layer);
  if (isPart("weight_packed"))
    return stored.type == "U8" ? importFp4(layer, "weight_packed")
                               : importPackedIntegers(layer);
  if (StringRef stem = name; stored.type == "U8" &&
                             stem.consume_back("blocks") &&
                             has(stem + "scales") && stem.size() > 1) {
    layer.prefix = stem;
    stem = stem.drop_back();
    layer.entry.name =
        (stem + (stem.ends_with("weight") ? "" : ".weight")).str();
    return importExperts(layer);
  }
  if (isPart("weight")) {
    if (has(name + ".absmax") || has(layer.prefix + "SCB"))
      return importBitsAndBytes(layer);
    if (stored.type == "U8" && has(name + "_scale"))
      return isByte(layer.get("weight_scale")) ? importFp4(layer, "weight")
                                               : importBitNet(layer);
    if (!isByte(stored))
      return std::nullopt;
    if (has(layer.prefix + "scale") || !layer.config.empty()) {
      layer.prefix = name;
      return importScaledBytes(layer);
    }
  }
  if (!isByte(stored) || !(has(name + "_scale") || has(name + "_scale_inv")))
    return std::nullopt;
  layer.entry.name = layer.prefix = name;
  return importScaledBytes(layer);
}

/// Takes our own keys out of the metadata, and gives each tensor's description.
static Expected<llvm::StringMap<std::string>>
takeDescriptions(Checkpoint &checkpoint, bool &isOurs) {
  llvm::StringMap<std::string> descriptions;
  for (auto &[key, value] : checkpoint.metadata) {
    int version = 0;
    isOurs |= key == versionKey;
    if (key == versionKey && (!llvm::to_integer(value, version, 10) ||
                              version < 1 || version > formatVersion))
      return makeError(
          "it has format version {0}, but this release reads up to "
          "{1}; use a newer quant-mlir",
          escapeName(value), formatVersion);
    if (StringRef name = key; name.consume_front(tensorKeyPrefix))
      descriptions[(name + ".codes").str()] = value;
  }
  llvm::erase_if(checkpoint.metadata, [](const auto &item) {
    return item.first == versionKey ||
           StringRef(item.first).starts_with(tensorKeyPrefix);
  });
  return descriptions;
}

Error qnt::importLayers(const StoredTensors &tensors, const Config &config,
                        Checkpoint &checkpoint) {
  bool isOurs = false;
  Expected<llvm::StringMap<std::string>> own =
      takeDescriptions(checkpoint, isOurs);
  if (!own)
    return own.takeError();
  llvm::StringSet<> taken;
  llvm::StringMap<Entry> layers;
  llvm::StringMap<Scheme> schemes;
  for (const auto &[name, stored] : tensors) {
    Layer layer{tensors, config, "", taken, {}};
    if (auto description = own->find(name); description != own->end()) {
      layer.prefix = StringRef(name).drop_back(strlen("codes"));
      layer.entry.name = StringRef(layer.prefix).drop_back();
      if (Error error = importOwn(layer, description->second, schemes))
        return makeError("tensor '{0}': {1}; the file is corrupt",
                         escapeName(layer.entry.name),
                         toString(std::move(error)));
    } else if (std::optional<Error> error =
                   isOurs ? std::nullopt : import(name, stored, layer)) {
      layer.entry.refusal = toString(std::move(*error));
    } else {
      continue;
    }
    layers[name] = layer.entry;
  }
  for (const auto &[name, stored] : tensors)
    if (auto layer = layers.find(name); layer != layers.end())
      checkpoint.entries.push_back(layer->second);
    else if (!taken.contains(name))
      checkpoint.entries.push_back(stored.toEntry(name));
  return Error::success();
}
