//===- MlxLayers.cpp - MLX's affine and block-scaled layers ---------------===//

#include "Layers.h"

using namespace mlir;
using namespace mlir::qnt;

static Expected<Scheme> findScheme(const MlxFormat &format,
                                   const StoredTensor &scales) {
  if (format.mode == "affine") {
    Expected<Scheme> scheme = makeIntegerScheme(format.bits, /*isSigned=*/false,
                                                format.groupSize, scales);
    if (scheme)
      scheme->mode = ModeKind::Offset;
    return scheme;
  }
  // Its NVFP4 has no global scale.
  Scheme scheme = lookupPreset(format.mode).value_or(Scheme());
  scheme.level = LevelKind::Block;
  return scheme.normalize();
}

Error qnt::importMlx(Layer &layer) {
  const StoredTensor &words = layer.get("weight"),
                     &scales = layer.get("scales");
  layer.take("biases");
  const auto &formats = layer.config.mlxFormats;
  if (formats.empty())
    return makeError("MLX's tensors don't show the width of their codes; put "
                     "the model's config.json beside the file");
  auto own = formats.find(StringRef(layer.prefix).rtrim('.').lower());
  const MlxFormat &format = own == formats.end() ? formats.at("") : own->second;
  Expected<Scheme> scheme = findScheme(format, scales);
  if (!scheme)
    return scheme.takeError();
  Shape shape(words.getShape());
  int64_t bits = scheme->getValueInfo().bits;
  if (shape.empty() || shape.back() * 32 % bits != 0 || scheme->block[0] < 1)
    return makeError("words of shape {0} don't suit the config's {1} bits in "
                     "groups of {2}",
                     formatShape(shape), bits, scheme->block[0]);
  shape.back() = shape.back() * 32 / bits;
  Shape groups = getScalesShape(*scheme, shape);
  SmallVector<PartReader> parts = {keep(words.tensor), keep(scales.tensor)};
  if (!scheme->hasZeros() && layer.take("biases"))
    return makeError(
        "it has biases, which the config's {0} doesn't; check that "
        "the config is this file's",
        format.mode);
  if (Error error = layer.expect(
          "scales", {scheme->hasZeros() ? StringRef(scales.type) : "U8"},
          groups))
    return error;
  if (scheme->hasZeros()) {
    if (Error error = layer.expect("biases", {scales.type}, groups))
      return error;
    parts.push_back(keep(layer.get("biases").tensor));
  }
  return define(layer.entry, "MLX " + format.mode, shape, *scheme, parts);
}
