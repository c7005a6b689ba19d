//===- Layers.cpp - Accounting for every tensor of a model ----------------===//

#include "Layers.h"

#include "InputTransforms.h"
#include "Leftovers.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;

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

/// The block extent along one axis, where no config states it.
static Expected<int64_t> deduceExtent(int64_t extent, int64_t groups,
                                      int64_t usual) {
  if (groups == 1 || groups == extent ||
      (usual > 0 && countGroups(extent, usual) == groups))
    return inferBlock(extent, groups, usual);
  // Two scales may cut 96 values into 48 and 48, or into 64 and 32.
  Expected<int64_t> even = inferBlock(extent, groups, {});
  if (!even)
    return even;
  auto larger = int64_t(llvm::PowerOf2Ceil(*even));
  if (larger != *even && countGroups(extent, larger) == groups)
    return makeError(
        "blocks of {0} and of {1} both fit its scales; put the "
        "model's config.json, with its block size, beside the file",
        *even, larger);
  return even;
}

Expected<Shape> Layer::chooseBlock(ArrayRef<int64_t> matrix,
                                   ArrayRef<int64_t> groups,
                                   int64_t usualSide) const {
  std::optional<Shape> chosen;
  SmallVector<std::string> stated;
  for (auto [rows, columns] : config.blocks) {
    if (stated.size() < 8)
      stated.push_back(
          formatShape({rows, columns == wholeAxis ? matrix[1] : columns}));
    Shape block = {rows, columns};
    auto fits = [&](size_t axis) {
      return countGroups(matrix[axis], block[axis]) == groups[axis];
    };
    if (!fits(0) || !fits(1))
      continue;
    for (size_t axis : {0, 1})
      if (chosen && groups[axis] > 1 && (*chosen)[axis] != block[axis])
        return makeError("the config's blocks of {0} and of {1} both fit its "
                         "scales; use a checkpoint with one size of block",
                         (*chosen)[axis], block[axis]);
    if (!chosen)
      chosen = block;
  }
  if (!chosen && !stated.empty() && !config.areBlocksPartial)
    return makeError("scales of shape {0} don't suit weights of shape {1} in "
                     "the config's blocks of {2}",
                     formatShape(groups), formatShape(matrix),
                     llvm::join(stated, " or "));
  Shape block;
  for (size_t axis : {0, 1}) {
    int64_t usual = chosen ? (*chosen)[axis] : usualSide;
    if (Error error = deduceExtent(matrix[axis], groups[axis],
                                   usual == wholeAxis ? 0 : usual)
                          .moveInto(block.emplace_back()))
      return error;
  }
  return block;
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
  // A file that we wrote describes itself, whatever config lies beside it.
  if (!isOurs && !config.refusal.empty() && config.kinds.empty())
    return llvm::createStringError(config.refusal);

  llvm::StringSet<> taken;
  llvm::StringMap<Layer> layers;
  llvm::StringMap<Scheme> schemes;
  for (const auto &[name, stored] : tensors) {
    Layer layer{tensors, config, schemes, "", {}, {}, {}};
    if (auto description = own->find(name); description != own->end()) {
      layer.prefix = StringRef(name).drop_back(strlen("codes"));
      layer.entry.name = StringRef(layer.prefix).drop_back();
      if (Error error = importOwn(layer, description->second))
        return makeError("tensor '{0}': {1}; the file is corrupt",
                         escapeName(layer.entry.name),
                         toString(std::move(error)));
    } else if (std::optional<Error> error =
                   isOurs ? std::nullopt : importLayer(name, layer)) {
      layer.entry.refusal = toString(std::move(*error));
      if (!config.refusal.empty())
        layer.entry.refusal = config.refusal;
    } else {
      continue;
    }
    taken.insert_range(layer.taken.keys());
    layers.try_emplace(name, std::move(layer));
  }
  // A layout that no importer finds, such as a sparse one, must not pass as
  // plain tensors.
  if (!isOurs && !config.refusal.empty() && layers.empty())
    return llvm::createStringError(config.refusal);

  Leftovers leftovers(tensors, config, taken);
  for (const auto &[name, stored] : tensors) {
    auto layer = layers.find(name);
    if (layer == layers.end() && taken.contains(name))
      continue;
    Entry &entry = checkpoint.entries.emplace_back(
        layer == layers.end() ? stored.toEntry(name)
                              : std::move(layer->second.entry));
    if (isOurs || !entry.refusal.empty())
      continue;
    entry.refusal = layer == layers.end()
                        ? leftovers.checkPlain(name, stored)
                        : leftovers.checkLayer(layer->second.taken, entry.name);
    if (layer == layers.end() || layer->second.transforms.empty() ||
        !entry.refusal.empty())
      continue;
    entry.name.replace(entry.name.size() - strlen("weight"), std::string::npos,
                       transformedWeightName);
    llvm::append_range(checkpoint.entries, layer->second.transforms);
  }
  return Error::success();
}
