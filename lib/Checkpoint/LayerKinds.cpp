//===- LayerKinds.cpp - Telling the kinds of quantized layers apart -------===//
//
// Names and types show which tensors belong together. The config says whether
// its method has such layers, and what their numbers mean. Without a config,
// only those kinds are read whose tensors have one meaning.
//
//===----------------------------------------------------------------------===//

#include "InputTransforms.h"
#include "Layers.h"

using namespace mlir;
using namespace mlir::qnt;

bool qnt::isByte(const StoredTensor &stored) {
  return StringRef(stored.type).starts_with("F8_") || stored.type == "I8" ||
         stored.type == "U8";
}

/// Sets the layer's prefix and name too. `scales` is set for the kinds that
/// keep them by more than one name.
static std::optional<LayerKind> findKind(StringRef name, Layer &layer,
                                         std::string &scales) {
  auto find = [&](const Twine &other) -> const StoredTensor * {
    const auto *found = layer.tensors.find(other.str());
    return found == layer.tensors.end() ? nullptr : &found->second;
  };
  auto isPart = [&](StringRef part) {
    StringRef prefix = name;
    if (!prefix.consume_back(part) || (!prefix.empty() && prefix.back() != '.'))
      return false;
    layer.prefix = prefix;
    layer.entry.name = layer.prefix + "weight";
    return true;
  };
  const StoredTensor &stored = *find(name);
  if (layer.config.kinds.count(LayerKind::Encoded) && stored.type == "U8" &&
      stored.getShape().size() == 3) {
    layer.entry.name = layer.prefix = name;
    return LayerKind::Encoded;
  }
  if (isPart("qweight")) {
    if (!layer.config.method.empty())
      return layer.config.kinds.count(LayerKind::Awq) ? LayerKind::Awq
                                                      : LayerKind::Gptq;
    // GPTQ has a column of words for each column of scales.
    const StoredTensor *steps = find(layer.prefix + "scales");
    return steps && steps->getShape().take_back() !=
                        stored.getShape().take_back()
               ? LayerKind::Awq
               : LayerKind::Gptq;
  }
  if (isPart("weight_packed"))
    return stored.type == "U8" ? LayerKind::PackedFp4
                               : LayerKind::PackedIntegers;
  if (StringRef stem = name; stored.type == "U8" &&
                             stem.consume_back("blocks") &&
                             find(stem + "scales") && stem.size() > 1) {
    layer.prefix = stem;
    stem = stem.drop_back();
    layer.entry.name =
        (stem + (stem.ends_with("weight") ? "" : ".weight")).str();
    return LayerKind::Experts;
  }
  SmallVector<std::string, 3> candidates = {(name + "_scale_inv").str(),
                                            (name + "_scale").str()};
  if (isPart("weight")) {
    if (find(name + ".absmax") || find(layer.prefix + "SCB"))
      return LayerKind::BitsAndBytes;
    if (stored.type == "U32" && find(layer.prefix + "scales"))
      return LayerKind::Mlx;
    if (const StoredTensor *steps = find(name + "_scale");
        steps && stored.type == "U8")
      return isByte(*steps) ? LayerKind::Fp4
             : layer.config.kinds.count(LayerKind::RowPairs)
                 ? LayerKind::RowPairs
                 : LayerKind::BitNet;
    candidates.push_back(layer.prefix + "scale");
  }
  auto *found = llvm::find_if(candidates, find);
  if (!isByte(stored) || found == candidates.end())
    return std::nullopt;
  layer.prefix = "";
  layer.entry.name = name;
  scales = *found;
  if (scales == candidates[1])
    return stored.type == "I8" ? LayerKind::Int8 : LayerKind::Fp8;
  return stored.type == "I8" ? LayerKind::DeepSeekFp4 : LayerKind::DeepSeekFp8;
}

static Error import(LayerKind kind, Layer &layer, StringRef codes,
                    StringRef scales) {
  switch (kind) {
  case LayerKind::Gptq:
  case LayerKind::Awq:
    return importGptqOrAwq(layer, kind == LayerKind::Awq);
  case LayerKind::PackedIntegers:
    return importPackedIntegers(layer);
  case LayerKind::PackedFp4:
  case LayerKind::Fp4:
    return importFp4(layer, kind == LayerKind::PackedFp4);
  case LayerKind::Fp8:
  case LayerKind::Int8:
  case LayerKind::DeepSeekFp8:
    return importScaledBytes(layer, codes, scales);
  case LayerKind::DeepSeekFp4:
    return importSignedFp4(layer, codes, scales);
  case LayerKind::Experts:
    return importExperts(layer);
  case LayerKind::Encoded:
    return importEncoded(layer);
  case LayerKind::BitNet:
    return importBitNet(layer);
  case LayerKind::RowPairs:
    return importRowPairs(layer);
  case LayerKind::Mlx:
    return importMlx(layer);
  case LayerKind::BitsAndBytes:
    return importBitsAndBytes(layer);
  }
  llvm_unreachable("every kind has an importer");
}

/// ModelOpt's AWQ and SmoothQuant keep a factor for each input.
static Error takeInputScale(Layer &layer) {
  StringRef prefix = layer.entry.name;
  if (!prefix.consume_back("weight") || layer.entry.shape.size() != 2)
    return Error::success();
  layer.prefix = prefix;
  const StoredTensor *scale = layer.take(inputScaleName);
  if (!scale)
    return Error::success();
  layer.transforms.push_back(scale->toEntry((prefix + inputScaleName).str()));
  return layer.expect(inputScaleName, {"F32", "F16", "BF16"},
                      layer.entry.shape[1]);
}

std::optional<Error> qnt::importLayer(StringRef name, Layer &layer) {
  std::string scales;
  std::optional<LayerKind> kind = findKind(name, layer, scales);
  if (!kind)
    return std::nullopt;
  // The importer runs in any case, to take the layer's tensors.
  layer.taken.insert(name);
  Error error = import(*kind, layer, name, scales);
  if (!error)
    error = takeInputScale(layer);
  const Config &config = layer.config;
  if (config.method.empty() || config.kinds.count(*kind))
    return error;
  consumeError(std::move(error));
  return makeError("'{0}' of {1}{2} is no layer that the config's {3} "
                   "describes; check that the config is this file's",
                   escapeName(name),
                   escapeName(layer.tensors.find(name.str())->second.type),
                   scales.empty() ? "" : " with '" + escapeName(scales) + "'",
                   config.method);
}
