//===- IntegerLayers.cpp - GPTQ, AWQ, compressed-tensors and BitNet -------===//

#include "CodeRows.h"
#include "InputTransforms.h"
#include "Layers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

/// The width at which `count` codes take `words` words: as a stream, or if
/// `maySpare` also with spare bits in each word.
static Expected<int64_t> chooseBits(const Config &config, int64_t count,
                                    int64_t words, bool maySpare = false) {
  Shape fitting;
  for (int64_t bits = 1; bits <= 8; ++bits) {
    if ((countGroups(count * bits, 32) != words &&
         (!maySpare || countGroups(count, 32 / bits) != words)) ||
        (!config.bits.empty() && !config.bits.count(bits)))
      continue;
    if (config.bits.empty() && count * bits == 32 * words)
      return bits;
    fitting.push_back(bits);
  }
  if (fitting.size() == 1 || (count == 0 && !fitting.empty()))
    return fitting[0];
  if (config.bits.empty())
    return makeError("{0} codes in {1} words don't show their width; put the "
                     "model's config.json beside the file",
                     count, words);
  return makeError("expected {0} codes in {1} words to suit just one of the "
                   "config's widths, {2} bits",
                   count, words,
                   formatShape(Shape(config.bits.begin(), config.bits.end())));
}

/// A field of a bit stream, whose words `getWord` gives.
static uint8_t getField(function_ref<uint32_t(int64_t)> getWord, int64_t field,
                        int64_t bits) {
  int64_t word = field * bits / 32, shift = field * bits % 32;
  uint64_t both = getWord(word);
  if (shift + bits > 32)
    both |= uint64_t(getWord(word + 1)) << 32;
  return both >> shift & ((1 << bits) - 1);
}

/// The columns in the order of their groups, or none if they are in it already.
/// The layer's inputs then have to be put in that order too.
static Expected<std::vector<int32_t>>
sortByGroups(Layer &layer, StringRef name, int64_t depth, int64_t block) {
  std::vector<int32_t> order;
  if (!layer.take(name)) {
    if (layer.config.needsGroupIndex && block < depth)
      return makeError("the config has desc_act or actorder, but '{0}' is "
                       "missing; use a checkpoint made without them",
                       escapeName(layer.prefix + name.str()));
    return order;
  }
  if (Error error = layer.expect(name, {"I32", "I64"}, depth))
    return error;
  const HostTensor &groups = layer.get(name).tensor;
  order.resize(depth);
  std::iota(order.begin(), order.end(), 0);
  // compressed-tensors marks an unused map with -1.
  if (llvm::all_of(order, [&](int64_t k) {
        return groups.getInteger(k) == k / block || groups.getInteger(k) == -1;
      }))
    return std::vector<int32_t>();
  llvm::sort(order, [&](int64_t a, int64_t b) {
    return std::pair(groups.getInteger(a), a) <
           std::pair(groups.getInteger(b), b);
  });
  Expected<HostTensor> places = HostTensor::create({{depth}, ElementKind::I32});
  if (!places)
    return places.takeError();
  for (int64_t place = 0; place < depth; ++place) {
    if (groups.getInteger(order[place]) != place / block)
      return makeError("expected '{0}' to give each group {1} columns; use a "
                       "checkpoint made without desc_act or actorder",
                       escapeName(layer.prefix + name.str()), block);
    places->setBits(place, order[place]);
  }
  layer.transforms.push_back(StoredTensor{"I32", *places}.toEntry(
      layer.prefix + inputOrderName.str()));
  return order;
}

/// `source` with each row's codes in any `order`, and with the bits of `flips`
/// flipped.
static PartReader recode(PartReader source, const Scheme &scheme, int64_t depth,
                         std::vector<int32_t> order, uint8_t flips = 0) {
  if (order.empty() && !flips)
    return source;
  return [source = std::move(source), scheme, depth, order = std::move(order),
          flips](const TensorSpec &spec) -> Expected<HostTensor> {
    Expected<HostTensor> words = source(spec);
    if (!words)
      return words;
    return compute([&](HostTensor &to) {
      CodeRows from(*words, scheme, depth), rows(to, scheme, depth);
      for (int64_t row = 0; row < rows.count; ++row) {
        from.load(row);
        for (int64_t k = 0; k < depth; ++k)
          rows.codes[k] = from.codes[order.empty() ? k : order[k]] ^ flips;
        rows.store(row);
      }
    })(spec);
  };
}

/// The zero point of column `n`, from the words of a group.
static int64_t readGptqZero(function_ref<uint32_t(int64_t)> getWord, int64_t n,
                            int64_t bits, GptqZeros form) {
  uint32_t mask = (1 << bits) - 1;
  if (form == GptqZeros::BorrowedBackwards ||
      (form == GptqZeros::Borrowed && bits != 3))
    // All ones divided by one field's mask has a 1 in each field.
    return getField(
        [&](int64_t word) {
          constexpr uint32_t thirds[] = {0x24924924, 0x92492492, 0x49249249};
          return getWord(word) +
                 (bits == 3 ? thirds[word % 3] : UINT32_MAX / mask);
        },
        n, bits);
  int64_t zero = getField(getWord, n, bits) + (form != GptqZeros::Plain);
  return form == GptqZeros::Unwrapped ? zero : zero & mask;
}

Error qnt::importGptqOrAwq(Layer &layer, bool isAwq) {
  const StoredTensor *index = layer.take("g_idx");
  layer.take("qzeros");
  if (Error error = layer.expect("scales", {"F16", "BF16", "F32"}, {any, any}))
    return error;
  if (Error error = layer.expect("qweight", {"I32"}, {any, any}))
    return error;
  HostTensor words = layer.get("qweight").tensor;
  const StoredTensor &scales = layer.get("scales");
  int64_t groups = scales.getShape()[0], width = scales.getShape()[1];
  if (!isAwq && layer.config.method.empty())
    return makeError("GPTQ v1 and v2 store zero points differently; put the "
                     "model's config.json beside the file");
  if (Error error = layer.expect("qzeros", {"I32"}, {groups, any}))
    return error;
  HostTensor zeros = layer.get("qzeros").tensor;
  int64_t zeroWords = zeros.getShape()[1];
  int64_t bits = 0;
  if (Error error = chooseBits(layer.config, width, zeroWords).moveInto(bits))
    return error;
  // GPTQModel keeps other widths in planes of bits.
  if (isAwq ? bits != 4 : !llvm::is_contained({2, 3, 4, 8}, bits))
    return makeError("expected codes of {0} bits, but they have {1}; use "
                     "another checkpoint of the model",
                     isAwq ? "4" : "2, 3, 4 or 8", bits);
  if (Error error =
          layer.expect("qweight", {"I32"}, {any, isAwq ? zeroWords : width}))
    return error;
  int64_t depth = isAwq ? words.getShape()[0] : words.getShape()[0] * 32 / bits;
  if (index && !isAwq &&
      countGroups(index->tensor.size() * bits, 32) == words.getShape()[0])
    depth = index->tensor.size();
  Expected<Shape> block = layer.chooseBlock({width, depth}, {width, groups});
  if (!block)
    return block.takeError();
  auto order = sortByGroups(layer, "g_idx", depth, block->back());
  if (!order)
    return order.takeError();
  Scheme scheme = cantFail(
      makeIntegerScheme(bits, /*isSigned=*/false, block->back(), scales));
  scheme.mode = ModeKind::ZeroPoint;

  auto getRow = [=](const HostTensor &packed, int64_t row) {
    return [&packed, first = row * zeroWords](int64_t word) {
      return uint32_t(packed.getBits(first + word));
    };
  };
  // AWQ keeps the even columns of a word before the odd ones.
  auto findField = [=](int64_t n) {
    return isAwq ? n - n % 8 + n % 8 / 2 + 4 * (n % 2) : n;
  };
  PartReader codes = !isAwq ? transpose(words) : compute([=](HostTensor &to) {
    CodeRows rows(to, scheme, depth);
    for (int64_t n = 0; n < width; ++n) {
      for (int64_t k = 0; k < depth; ++k)
        rows.codes[k] = getField(getRow(words, k), findField(n), bits);
      rows.store(n);
    }
  });
  GptqZeros form = isAwq ? GptqZeros::Plain : layer.config.zeros;
  PartReader points = compute([=](HostTensor &to) {
    for (int64_t i = 0; i < to.size(); ++i)
      to.setBits(i, readGptqZero(getRow(zeros, i % groups),
                                 findField(i / groups), bits, form));
  });
  return define(
      layer.entry,
      isAwq                      ? "AWQ"
      : form == GptqZeros::Plain ? "GPTQ v2"
                                 : "GPTQ v1",
      {width, depth}, scheme,
      {recode(codes, scheme, depth, *order), transpose(scales.tensor), points});
}

static Expected<PartReader> readPackedZeros(Layer &layer, int64_t width,
                                            int64_t groups,
                                            const Scheme &scheme) {
  constexpr StringLiteral name = "weight_zero_point";
  // Older files keep them signed, and unpacked.
  bool isPacked = layer.get(name).type != "I8";
  int64_t bits = scheme.getValueInfo().bits;
  int64_t words = getStorageParts(scheme, 1)[0].extents[0].count(width);
  if (Error error =
          layer.expect(name, {"I32", "I8"}, {isPacked ? words : width, groups}))
    return error;
  HostTensor from = layer.get(name).tensor;
  if (!isPacked)
    return compute([=](HostTensor &to) {
      for (int64_t i = 0; i < to.size(); ++i)
        to.setBits(i, from.getInteger(i) + (1 << (bits - 1)));
    });
  // Each group's are packed as a row of codes is.
  return [=](const TensorSpec &spec) -> Expected<HostTensor> {
    Expected<HostTensor> lines =
        transpose(from)({{groups, words}, ElementKind::I32});
    if (!lines)
      return lines;
    return compute([&](HostTensor &to) {
      CodeRows rows(*lines, scheme, width);
      for (int64_t group = 0; group < groups; ++group) {
        rows.load(group);
        for (int64_t n = 0; n < width; ++n)
          to.setBits(n * groups + group, rows.codes[n]);
      }
    })(spec);
  };
}

Error qnt::importPackedIntegers(Layer &layer) {
  bool isSymmetric = !layer.take("weight_zero_point");
  layer.take("weight_g_idx");
  const StoredTensor *scales = layer.take("weight_scale");
  if (Error error = layer.expect("weight_shape", {"I64", "I32"}, 2))
    return error;
  int64_t width = layer.get("weight_shape").tensor.getInteger(0);
  int64_t depth = layer.get("weight_shape").tensor.getInteger(1);
  if (Error error = checkShape({width, depth}))
    return error;
  if (Error error = layer.expect("weight_packed", {"I32"}, {width, any}))
    return error;
  HostTensor words = layer.get("weight_packed").tensor;
  if (isSymmetric && layer.config.needsZeroPoints)
    return layer.expect("weight_zero_point", {}, {});
  int64_t bits = 0;
  if (Error error = chooseBits(layer.config, depth, words.getShape()[1],
                               /*maySpare=*/true)
                        .moveInto(bits))
    return error;
  bool isWhole = isSymmetric && scales && scales->tensor.size() == 1;
  if (Error error = isWhole
                        ? layer.expectScalar("weight_scale")
                        : layer.expect("weight_scale", {"F16", "BF16", "F32"},
                                       {width, any}))
    return error;
  scales = &layer.get("weight_scale");
  int64_t groups = isWhole ? 1 : scales->getShape()[1];
  Expected<Shape> block =
      isWhole ? Shape() : layer.chooseBlock({width, depth}, {width, groups});
  if (!block)
    return block.takeError();
  auto order = sortByGroups(layer, "weight_g_idx", depth,
                            isWhole ? wholeAxis : block->back());
  if (!order)
    return order.takeError();
  Expected<Scheme> scheme = makeIntegerScheme(
      bits, isSymmetric, ArrayRef(*block).take_back(), *scales);
  if (!scheme)
    return scheme.takeError();
  // Its earlier releases left spare bits in each word.
  if (scheme->crossesWords() &&
      countGroups(depth, 32 / bits) == words.getShape()[1]) {
    if (countGroups(depth * bits, 32) == words.getShape()[1] &&
        std::max(depth, isSymmetric ? 0 : width) > 32 / bits)
      return makeError(
          "rows of {0} codes don't show which release of "
          "compressed-tensors packed them; use the float checkpoint",
          depth);
    scheme->store = StoreKind::PackedU32;
  }

  SmallVector<PartReader> parts = {recode(keep(words), *scheme, depth, *order,
                                          isSymmetric ? 1 << (bits - 1) : 0),
                                   keep(scales->tensor)};
  if (!isSymmetric) {
    scheme->mode = ModeKind::ZeroPoint;
    if (Error error = readPackedZeros(layer, width, groups, *scheme)
                          .moveInto(parts.emplace_back()))
      return error;
  }
  return define(layer.entry, "compressed-tensors", {width, depth}, *scheme,
                parts);
}

Error qnt::importRowPairs(Layer &layer) {
  if (Error error = layer.expect("weight", {"U8"}, {any, any}))
    return error;
  HostTensor bytes = layer.get("weight").tensor;
  int64_t width = 2 * bytes.getShape()[0], depth = bytes.getShape()[1];
  if (Error error =
          layer.expect("weight_scale", {"F32", "F16", "BF16"}, {width, any}))
    return error;
  const StoredTensor &scales = layer.get("weight_scale");
  Expected<Shape> block = layer.chooseBlock({width, depth}, scales.getShape());
  if (!block)
    return block.takeError();
  Scheme scheme = cantFail(makeScheme(ValueKind::Q4F, block->back(), scales));
  PartReader codes = compute([=](HostTensor &to) {
    CodeRows rows(to, scheme, depth);
    for (int64_t n = 0; n < width; ++n) {
      for (int64_t k = 0; k < depth; ++k)
        rows.codes[k] = bytes.getBits(n / 2 * depth + k) >> n % 2 * 4;
      rows.store(n);
    }
  });
  return define(layer.entry, "ModelOpt AWQ", {width, depth}, scheme,
                {codes, keep(scales.tensor)});
}

Error qnt::importBitNet(Layer &layer) {
  if (Error error = layer.expect("weight", {"U8"}, {any, any}))
    return error;
  if (Error error = layer.expectScalar("weight_scale"))
    return error;
  if (layer.config.method.empty())
    return makeError("BitNet's weight_scale multiplies or divides, by the "
                     "config's linear_class; expected a config.json beside the "
                     "file, with bitlinear or autobitlinear");
  HostTensor bytes = layer.get("weight").tensor;
  int64_t quarter = bytes.getShape()[0], depth = bytes.getShape()[1];
  Scheme scheme = *lookupPreset("bitnet");
  PartReader codes = compute([=](HostTensor &to) {
    CodeRows rows(to, scheme, depth);
    for (int64_t row = 0; row < rows.count; ++row) {
      StringRef line = toStringRef(bytes).substr(row % quarter * depth, depth);
      for (int64_t k = 0; k < depth; ++k)
        rows.codes[k] = (uint8_t(line[k]) >> (2 * (row / quarter))) - 1;
      rows.store(row);
    }
  });
  return define(layer.entry, "BitNet", {4 * quarter, depth}, scheme,
                {codes, widenScalar(layer.get("weight_scale").tensor,
                                    layer.config.divides)});
}
