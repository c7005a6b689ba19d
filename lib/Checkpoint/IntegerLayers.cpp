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

/// The width at which `count` codes take `words` words. Those of `stated` go
/// first.
static int64_t inferBits(int64_t count, int64_t words, Shape stated) {
  llvm::append_range(stated, Shape{4, 8, 2, 3, 5, 6, 7});
  for (int64_t bits : stated)
    if (bits > 0 && bits <= 8 && countGroups(count * bits, 32) == words)
      return bits;
  return count ? 32 * words / count : 0;
}

static uint8_t getField(const HostTensor &words, int64_t word, int64_t field,
                        int64_t bits) {
  return words.getBits(word) >> (field * bits) & ((1 << bits) - 1);
}

static Error checkGroupOrder(Layer &layer, StringRef name, int64_t depth,
                             int64_t block) {
  if (!layer.take(name))
    return Error::success();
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

static Error checkVariant(const Config &config, bool isAwq) {
  if (isAwq) {
    for (StringRef key : {"version", "format"})
      if (StringRef version = config.getText(key);
          version.starts_with("gemv") || version == "marlin")
        return makeError("expected AWQ's gemm layout, but the config says {0}",
                         escapeName(version));
    return Error::success();
  }
  if (config.empty())
    return makeError("GPTQ v1 and v2 store zero points differently; put the "
                     "model's config.json beside the file");
  for (StringRef key : {"checkpoint_format", "format"})
    if (StringRef format = config.getText(key);
        !llvm::is_contained({"", "gptq", "gptq_v2"}, format))
      return makeError("expected the format gptq or gptq_v2, but the config "
                       "says {0}",
                       escapeName(format));
  return Error::success();
}

Error qnt::importGptqOrAwq(Layer &layer) {
  const StoredTensor *order = layer.take("g_idx");
  layer.take("qzeros");
  if (Error error = layer.expect("scales", {"F16", "BF16", "F32"}, {any, any}))
    return error;
  if (Error error = layer.expect("qweight", {"I32"}, {any, any}))
    return error;
  HostTensor words = layer.get("qweight").tensor;
  const StoredTensor &scales = layer.get("scales");
  int64_t groups = scales.getShape()[0], width = scales.getShape()[1];
  StringRef method = layer.config.getText("quant_method");
  bool isAwq =
      method == "awq" || (method != "gptq" && words.getShape()[1] != width);
  if (Error error = checkVariant(layer.config, isAwq))
    return error;
  if (Error error = layer.expect("qzeros", {"I32"}, {groups, any}))
    return error;
  HostTensor zeros = layer.get("qzeros").tensor;
  int64_t zeroWords = zeros.getShape()[1];
  int64_t bits = inferBits(width, zeroWords, layer.config.getIntegers("bits"));
  Expected<ValueKind> value = getValue(bits, /*isSigned=*/false);
  if (!value)
    return value.takeError();
  if (zeroWords != countGroups(width * bits, 32) || (isAwq && bits != 4))
    return layer.expect("qzeros", {}, {groups, countGroups(width, 8)});
  if (Error error =
          layer.expect("qweight", {"I32"}, {any, isAwq ? zeroWords : width}))
    return error;
  int64_t perWord = 32 / bits;
  int64_t depth = words.getShape()[0] * (isAwq ? 1 : perWord);
  if (order && !isAwq &&
      countGroups(order->tensor.size(), perWord) == words.getShape()[0])
    depth = order->tensor.size();
  Expected<int64_t> block =
      inferBlock(depth, groups, layer.config.getIntegers("group_size"));
  if (!block)
    return block.takeError();
  if (Error error = checkGroupOrder(layer, "g_idx", depth, *block))
    return error;
  Scheme scheme = cantFail(makeScheme(*value, *block, scales));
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
  bool isV1 = !isAwq &&
              layer.config.getText("checkpoint_format") != "gptq_v2" &&
              layer.config.getText("format") != "gptq_v2";
  PartReader points = compute([=](HostTensor &to) {
    for (int64_t i = 0; i < to.size(); ++i)
      to.setBits(i, (getColumn(zeros, i % groups, i / groups) + isV1) %
                        (1 << bits));
  });
  return define(layer.entry,
                isAwq  ? "AWQ"
                : isV1 ? "GPTQ v1"
                       : "GPTQ v2",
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
  int64_t bits = inferBits(depth, words.getShape()[1],
                           layer.config.getIntegers("num_bits"));
  Expected<ValueKind> value = getValue(bits, isSymmetric);
  if (!value)
    return value.takeError();
  if (Error error = layer.expect("weight_packed", {"I32"},
                                 {width, countGroups(depth * bits, 32)}))
    return error;
  bool isWhole = isSymmetric && scales && scales->tensor.size() == 1;
  if (Error error = isWhole
                        ? layer.expectScalar("weight_scale")
                        : layer.expect("weight_scale", {"F16", "BF16", "F32"},
                                       {width, any}))
    return error;
  scales = &layer.get("weight_scale");
  int64_t groups = isWhole ? 1 : scales->getShape()[1];
  Expected<int64_t> block =
      inferBlock(depth, groups, layer.config.getIntegers("group_size"));
  if (!block)
    return block.takeError();
  if (Error error = checkGroupOrder(layer, "weight_g_idx", depth, *block))
    return error;
  Scheme scheme =
      cantFail(makeScheme(*value, isWhole ? Shape() : Shape{*block}, *scales));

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
  StringRef kind = layer.config.getText("linear_class");
  if (layer.config.empty() ||
      !llvm::is_contained({"", "bitlinear", "autobitlinear"}, kind))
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
                                    kind != "autobitlinear")});
}
