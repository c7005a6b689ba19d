//===- IntegerLayers.cpp - GPTQ, AWQ, compressed-tensors and BitNet -------===//

#include "CodeRows.h"
#include "Layers.h"

using namespace mlir;
using namespace mlir::qnt;

static Expected<ValueKind> getValue(int64_t bits, bool isSigned) {
  if (bits == 2)
    return isSigned ? ValueKind::Q2F : ValueKind::U2;
  if (bits == 4)
    return isSigned ? ValueKind::Q4F : ValueKind::U4;
  if (bits == 8)
    return isSigned ? ValueKind::Q8F : ValueKind::U8;
  return makeError("its codes have {0} bits, and no value type does; use a "
                   "checkpoint of 2, 4 or 8 bits",
                   bits);
}

/// The width at which `count` codes take `words` words.
static Expected<int64_t> chooseBits(const Config &config, int64_t count,
                                    int64_t words) {
  Shape fitting;
  for (int64_t bits = 1; bits <= 8; ++bits) {
    if (countGroups(count * bits, 32) != words ||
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

static uint8_t getField(const HostTensor &words, int64_t word, int64_t field,
                        int64_t bits) {
  return words.getBits(word) >> (field * bits) & ((1 << bits) - 1);
}

static Error checkGroupOrder(Layer &layer, StringRef name, int64_t depth,
                             int64_t block) {
  if (!layer.take(name))
    return layer.config.needsGroupIndex && block < depth
               ? makeError("the config has desc_act or actorder, but '{0}' is "
                           "missing; use a checkpoint made without them",
                           escapeName(layer.prefix + name.str()))
               : Error::success();
  if (Error error = layer.expect(name, {"I32", "I64"}, depth))
    return error;
  const HostTensor &groups = layer.get(name).tensor;
  // compressed-tensors marks an unused map with -1.
  for (int64_t k = 0; k < depth; ++k)
    if (groups.getInteger(k) != k / block && groups.getInteger(k) != -1)
      return makeError("its groups aren't contiguous (desc_act, or actorder), "
                       "and blocks must be; use a checkpoint made without it");
  return Error::success();
}

Error qnt::importGptqOrAwq(Layer &layer, bool isAwq) {
  const StoredTensor *order = layer.take("g_idx");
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
  Expected<ValueKind> value = getValue(bits, /*isSigned=*/false);
  if (!value)
    return value.takeError();
  if (isAwq && bits != 4)
    return makeError("expected AWQ's codes to have 4 bits, but they have {0}",
                     bits);
  if (Error error =
          layer.expect("qweight", {"I32"}, {any, isAwq ? zeroWords : width}))
    return error;
  int64_t perWord = 32 / bits;
  int64_t depth = words.getShape()[0] * (isAwq ? 1 : perWord);
  if (order && !isAwq &&
      countGroups(order->tensor.size(), perWord) == words.getShape()[0])
    depth = order->tensor.size();
  Expected<Shape> block = layer.chooseBlock({width, depth}, {width, groups});
  if (!block)
    return block.takeError();
  if (Error error = checkGroupOrder(layer, "g_idx", depth, block->back()))
    return error;
  Scheme scheme = cantFail(makeScheme(*value, block->back(), scales));
  scheme.mode = ModeKind::ZeroPoint;

  // AWQ keeps the even columns of a word before the odd ones.
  auto getColumn = [=](const HostTensor &packed, int64_t row, int64_t n) {
    int64_t field = n % perWord;
    return getField(packed, row * zeroWords + n / perWord,
                    isAwq ? field / 2 + 4 * (field % 2) : field, bits);
  };
  PartReader codes = !isAwq ? transpose(words) : compute([=](HostTensor &to) {
    CodeRows rows(to, scheme, depth);
    for (int64_t n = 0; n < width; ++n) {
      for (int64_t k = 0; k < depth; ++k)
        rows.codes[k] = getColumn(words, k, n);
      rows.store(n);
    }
  });
  GptqZeros form = isAwq ? GptqZeros::Plain : layer.config.zeros;
  auto getZero = [=](int64_t group, int64_t n) -> int64_t {
    int64_t mask = (1 << bits) - 1;
    if (form == GptqZeros::Borrowed) {
      // All ones divided by one field's mask has a 1 in each field.
      int64_t word = zeros.getInteger(group * zeroWords + n / perWord);
      return (word + UINT32_MAX / mask) >> (n % perWord * bits) & mask;
    }
    int64_t zero = getColumn(zeros, group, n) + (form != GptqZeros::Plain);
    return form == GptqZeros::Wrapped ? zero & mask : zero;
  };
  PartReader points = compute([=](HostTensor &to) {
    for (int64_t i = 0; i < to.size(); ++i)
      to.setBits(i, getZero(i % groups, i / groups));
  });
  return define(layer.entry,
                isAwq                      ? "AWQ"
                : form == GptqZeros::Plain ? "GPTQ v2"
                                           : "GPTQ v1",
                {width, depth}, scheme,
                {codes, transpose(scales.tensor), points});
}

static Expected<PartReader> readPackedZeros(Layer &layer, int64_t width,
                                            int64_t groups, int64_t bits) {
  constexpr StringLiteral name = "weight_zero_point";
  // Older files keep them signed, and unpacked.
  bool isPacked = layer.get(name).type != "I8";
  int64_t perWord = 32 / bits;
  if (Error error = layer.expect(
          name, {"I32", "I8"},
          {isPacked ? countGroups(width, perWord) : width, groups}))
    return error;
  return compute([=, from = layer.get(name).tensor](HostTensor &to) {
    for (int64_t i = 0; i < to.size(); ++i) {
      int64_t n = i / groups;
      to.setBits(i, isPacked ? getField(from, n / perWord * groups + i % groups,
                                        n % perWord, bits)
                             : from.getInteger(i) + (1 << (bits - 1)));
    }
  });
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
  if (Error error =
          chooseBits(layer.config, depth, words.getShape()[1]).moveInto(bits))
    return error;
  Expected<ValueKind> value = getValue(bits, isSymmetric);
  if (!value)
    return value.takeError();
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
  if (Error error = checkGroupOrder(layer, "weight_g_idx", depth,
                                    isWhole ? wholeAxis : block->back()))
    return error;
  Scheme scheme =
      cantFail(makeScheme(*value, ArrayRef(*block).take_back(), *scales));

  SmallVector<PartReader> parts = {keep(words), keep(scales->tensor)};
  if (isSymmetric) {
    parts[0] = compute([=](HostTensor &to) {
      CodeRows from(words, scheme, depth), rows(to, scheme, depth);
      for (int64_t row = 0; row < width; ++row) {
        from.load(row);
        for (int64_t k = 0; k < depth; ++k)
          rows.codes[k] = from.codes[k] ^ (1 << (bits - 1));
        rows.store(row);
      }
    });
  } else {
    scheme.mode = ModeKind::ZeroPoint;
    if (Error error = readPackedZeros(layer, width, groups, bits)
                          .moveInto(parts.emplace_back()))
      return error;
  }
  return define(layer.entry, "compressed-tensors", {width, depth}, scheme,
                parts);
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
