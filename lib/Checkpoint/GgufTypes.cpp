//===- GgufTypes.cpp - The blocks of GGUF's tensor types ------------------===//

#include "GgufTypes.h"

#include "CodeRows.h"
#include "Reference/Numbers.h"
#include "Reference/Ops.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// `Length` bytes, of which byte j holds codes j, j + Length, and so on. Each
/// is stored with `Bias` added.
template <unsigned Bits, unsigned Length, unsigned Bias = 0,
          bool HighFirst = false>
struct Run {
  static constexpr unsigned bytes = Length, codes = Length * 8 / Bits;
  static constexpr unsigned mask = (1 << Bits) - 1;
  static constexpr unsigned getShift(unsigned field) {
    return HighFirst ? 8 - Bits * (field + 1) : Bits * field;
  }

  static void decode(const uint8_t *__restrict from, uint8_t *__restrict to) {
    for (unsigned field = 0; field < 8 / Bits; ++field)
      for (unsigned j = 0; j < Length; ++j)
        to[field * Length + j] = ((from[j] >> getShift(field)) - Bias) & mask;
  }
  static void encode(uint8_t *__restrict to, const uint8_t *__restrict from) {
    std::fill_n(to, Length, 0);
    for (unsigned field = 0; field < 8 / Bits; ++field)
      for (unsigned j = 0; j < Length; ++j)
        to[j] |= ((from[field * Length + j] + Bias) & mask) << getShift(field);
  }
};

/// So many runs, and the bytes of the scales and the zeros before or after
/// them.
template <typename R, unsigned Runs, unsigned Scales, unsigned Zeros = 0,
          bool CodesFirst = false>
struct Block {
  static constexpr unsigned codesAt = CodesFirst ? 0 : Scales + Zeros;
  static constexpr unsigned scalesAt = CodesFirst ? Runs * R::bytes : 0;

  static void decode(const uint8_t *block, BlockParts parts) {
    std::copy_n(block + scalesAt, Scales, parts.scales);
    std::copy_n(block + scalesAt + Scales, Zeros, parts.zeros);
    for (size_t run = 0; run < Runs; ++run)
      R::decode(block + codesAt + run * R::bytes, parts.codes + run * R::codes);
  }
  static void encode(uint8_t *block, BlockParts parts) {
    std::copy_n(parts.scales, Scales, block + scalesAt);
    std::copy_n(parts.zeros, Zeros, block + scalesAt + Scales);
    for (size_t run = 0; run < Runs; ++run)
      R::encode(block + codesAt + run * R::bytes, parts.codes + run * R::codes);
  }
};

/// TQ1_0. A byte is a fraction whose base-3 digits are the codes.
struct Base3Block {
  static void forEachByte(function_ref<void(int, int, int, int)> visit) {
    // The byte, its first code, the distance to its next, and their number.
    for (int byte = 0; byte < 52; ++byte) {
      if (byte < 32)
        visit(byte, byte, 32, 5);
      else if (byte < 48)
        visit(byte, 128 + byte, 16, 5);
      else
        visit(byte, 192 + byte, 4, 4);
    }
  }
  static void decode(const uint8_t *block, BlockParts parts) {
    std::copy_n(block + 52, 2, parts.scales);
    forEachByte([&](int byte, int first, int step, int digits) {
      uint8_t fraction = block[byte];
      for (int digit = 0; digit < digits; ++digit, fraction *= 3)
        parts.codes[first + digit * step] = (3 * fraction >> 8) - 1;
    });
  }
  static void encode(uint8_t *block, BlockParts parts) {
    std::copy_n(parts.scales, 2, block + 52);
    forEachByte([&](int byte, int first, int step, int digits) {
      unsigned number = 0;
      for (int digit = 0; digit < 5; ++digit)
        number =
            3 * number +
            (digit < digits ? (parts.codes[first + digit * step] + 1) & 3 : 0);
      block[byte] = llvm::divideCeil(256 * number, 243);
    });
  }
};

/// Q5_0 and Q5_1: the parameters, a word with each code's fifth bit, and the
/// nibbles.
template <unsigned Zeros, unsigned Bias>
struct FiveBitBlock {
  static constexpr unsigned topsAt = 2 + Zeros, nibblesAt = topsAt + 4;

  static void decode(const uint8_t *block, BlockParts parts) {
    std::copy_n(block, 2, parts.scales);
    std::copy_n(block + 2, Zeros, parts.zeros);
    Run<4, 16>::decode(block + nibblesAt, parts.codes);
    uint32_t tops = llvm::support::endian::read32le(block + topsAt);
    for (unsigned i = 0; i < 32; ++i)
      parts.codes[i] = (parts.codes[i] | (tops >> i & 1) << 4) ^ Bias;
  }
  static void encode(uint8_t *block, BlockParts parts) {
    std::copy_n(parts.scales, 2, block);
    std::copy_n(parts.zeros, Zeros, block + 2);
    Run<4, 16>::encode(block + nibblesAt, parts.codes);
    uint32_t tops = 0;
    for (unsigned i = 0; i < 32; ++i)
      tops |= ((parts.codes[i] ^ Bias) >> 4 & 1) << i;
    llvm::support::endian::write32le(block + topsAt, tops);
  }
};

/// Q2_0 has the values -1 to 2, and `q2f` their negatives. So the scale changes
/// its sign.
struct TwoBitBlock {
  static void decode(const uint8_t *block, BlockParts parts) {
    parts.scales[0] = char(block[0]);
    parts.scales[1] = char(block[1] ^ 0x80);
    for (unsigned i = 0; i < 64; ++i)
      parts.codes[i] = (1 - (block[2 + i / 4] >> i % 4 * 2)) & 3;
  }
  static void encode(uint8_t *block, BlockParts parts) {
    block[0] = parts.scales[0];
    block[1] = parts.scales[1] ^ 0x80;
    std::fill_n(block + 2, 16, 0);
    for (unsigned i = 0; i < 64; ++i)
      block[2 + i / 4] |= ((1 - parts.codes[i]) & 3) << i % 4 * 2;
  }
};

struct NvFp4Block : Block<Run<4, 8>, 4, 4> {
  /// ggml ignores a scale's sign, and reads its NaN as zero.
  static void decode(const uint8_t *block, BlockParts parts) {
    Block::decode(block, parts);
    for (char &scale : MutableArrayRef(parts.scales, 4))
      scale = char(scale == 0x7F ? 0 : scale & 0x7F);
  }
};

} // namespace

static float readHalf(const uint8_t *bytes) {
  return float(reference::decodeFloat(llvm::support::endian::read16le(bytes),
                                      ElementKind::F16));
}

static void writeFloat(char *floats, size_t index, float value) {
  std::memcpy(floats + index * sizeof value, &value, sizeof value);
}

// Products of these types' two scales are exact in f32.

/// Gives 256 codes their top bit, of which `tops` has one run.
static void addTopBits(const uint8_t *tops, unsigned bit, uint8_t *codes) {
  std::array<uint8_t, 256> bits;
  Run<1, 32>::decode(tops, bits.data());
  for (auto [i, top] : llvm::enumerate(bits))
    codes[i] |= top << bit;
}

static void decodePairs(const uint8_t *pairs, uint8_t *codes) {
  for (size_t half = 0; half < 2; ++half)
    Run<2, 32>::decode(pairs + 32 * half, codes + 128 * half);
}

static void decodeQ2K(const uint8_t *block, BlockParts parts) {
  float scale = readHalf(block + 80), least = readHalf(block + 82);
  for (size_t i = 0; i < 16; ++i) {
    writeFloat(parts.scales, i, scale * float(block[i] & 15));
    writeFloat(parts.zeros, i, -(least * float(block[i] >> 4)));
  }
  decodePairs(block + 16, parts.codes);
}

static void decodeQ3K(const uint8_t *block, BlockParts parts) {
  float scale = readHalf(block + 108);
  std::array<uint8_t, 16> low, high;
  Run<4, 8>::decode(block + 96, low.data());
  Run<2, 4>::decode(block + 104, high.data());
  for (size_t i = 0; i < low.size(); ++i)
    writeFloat(parts.scales, i, scale * float((high[i] << 4 | low[i]) - 32));
  decodePairs(block + 32, parts.codes);
  addTopBits(block, 2, parts.codes);
  for (uint8_t &code : MutableArrayRef(parts.codes, 256))
    code ^= 4;
}

template <size_t NibblesAt = 16>
static void decodeQ4K(const uint8_t *block, BlockParts parts) {
  float scale = readHalf(block), least = readHalf(block + 2);
  const uint8_t *packed = block + 4;
  for (size_t i = 0; i < 4; ++i) {
    auto getLow = [&](size_t at) { return float(packed[at] & 63); };
    auto getHigh = [&](size_t at, int nibble) {
      return float(packed[at] >> 6 << 4 | nibble);
    };
    writeFloat(parts.scales, i, scale * getLow(i));
    writeFloat(parts.zeros, i, -(least * getLow(i + 4)));
    writeFloat(parts.scales, i + 4, scale * getHigh(i, packed[i + 8] & 15));
    writeFloat(parts.zeros, i + 4,
               -(least * getHigh(i + 4, packed[i + 8] >> 4)));
    Run<4, 32>::decode(block + NibblesAt + 32 * i, parts.codes + 64 * i);
  }
}

static void decodeQ5K(const uint8_t *block, BlockParts parts) {
  decodeQ4K<48>(block, parts);
  addTopBits(block + 16, 4, parts.codes);
}

static void decodeIq4Xs(const uint8_t *block, BlockParts parts) {
  float scale = readHalf(block);
  for (size_t i = 0; i < 8; ++i) {
    int low = block[4 + i / 2] >> i % 2 * 4 & 15,
        high = block[2 + i / 4] >> i % 4 * 2 & 3;
    writeFloat(parts.scales, i, scale * float((high << 4 | low) - 32));
    Run<4, 16>::decode(block + 8 + 16 * i, parts.codes + 32 * i);
  }
}

/// Q1_0. A set bit is +1, and a clear one -1, whose two bits are 3.
static void decodeSigns(const uint8_t *block, BlockParts parts) {
  std::copy_n(block, 2, parts.scales);
  for (unsigned i = 0; i < 128; ++i)
    parts.codes[i] = block[2 + i / 8] >> i % 8 & 1 ? 1 : 3;
}

static void decodeQ6K(const uint8_t *block, BlockParts parts) {
  float scale = readHalf(block + 208);
  for (size_t i = 0; i < 16; ++i)
    writeFloat(parts.scales, i, scale * float(int8_t(block[192 + i])));
  for (size_t half = 0; half < 2; ++half) {
    std::array<uint8_t, 128> low, high;
    Run<4, 64>::decode(block + 64 * half, low.data());
    Run<2, 32>::decode(block + 128 + 32 * half, high.data());
    for (size_t i = 0; i < low.size(); ++i)
      parts.codes[128 * half + i] = (high[i] << 4 | low[i]) - 32;
  }
}

static Scheme inBlocks(ValueKind value, int64_t block, ScaleKind scale,
                       StoreKind store, ModeKind mode = ModeKind::Symmetric) {
  Scheme scheme;
  scheme.value = value;
  scheme.level = LevelKind::Block;
  scheme.block = {block};
  scheme.scale = scale;
  scheme.store = store;
  scheme.mode = mode;
  if (mode == ModeKind::Lookup)
    scheme.table = {-127, -104, -83, -65, -49, -35, -22, -10,
                    1,    13,   25,  38,  53,  69,  89,  113};
  return scheme;
}

template <typename B>
static GgufType quantized(GgufType type, const Scheme &scheme) {
  type.scheme = scheme;
  type.decode = B::decode;
  type.encode = B::encode;
  return type;
}

ArrayRef<GgufType> qnt::getGgufTypes() {
  using E = ElementKind;
  using V = ValueKind;
  constexpr ScaleKind f16 = ScaleKind::F16, f32 = ScaleKind::F32;
  constexpr StoreKind words = StoreKind::PackedU32, native = StoreKind::Native;
  static const GgufType types[] = {
      {0, "F32", 1, 4, 0, E::F32},
      {1, "F16", 1, 2, 1, E::F16},
      {24, "I8", 1, 1, std::nullopt, E::I8},
      {25, "I16", 1, 2, std::nullopt, E::I16},
      {26, "I32", 1, 4, std::nullopt, E::I32},
      {27, "I64", 1, 8, std::nullopt, E::I64},
      {28, "F64", 1, 8, std::nullopt, E::F64},
      {30, "BF16", 1, 2, 32, E::BF16},
      quantized<Block<Run<4, 16, 8>, 1, 2>>({2, "Q4_0", 32, 18, 2},
                                            inBlocks(V::Q4F, 32, f16, words)),
      quantized<Block<Run<4, 16>, 1, 2, 2>>(
          {3, "Q4_1", 32, 20, 3},
          inBlocks(V::U4, 32, f16, words, ModeKind::Offset)),
      quantized<Block<Run<8, 32>, 1, 2>>({8, "Q8_0", 32, 34, 7},
                                         inBlocks(V::Q8F, 32, f16, native)),
      quantized<Block<Run<4, 16>, 1, 2>>(
          {20, "IQ4_NL", 32, 18, 25},
          inBlocks(V::U4, 32, f16, words, ModeKind::Lookup)),
      quantized<Block<Run<2, 32, 1>, 2, 2, 0, true>>(
          {35, "TQ2_0", 256, 66, 37}, inBlocks(V::Q2S, 256, f16, words)),
      quantized<Base3Block>({34, "TQ1_0", 256, 54, 36},
                            inBlocks(V::Q2S, 256, f16, StoreKind::PackedBase3)),
      quantized<Block<Run<2, 32, 1, true>, 1, 0>>({36, "I2_S", 128, 32, 40},
                                                  *lookupPreset("bitnet")),
      quantized<Block<Run<4, 16>, 1, 1>>({39, "MXFP4", 32, 17, 38},
                                         *lookupPreset("mxfp4")),
      quantized<NvFp4Block>(
          {40, "NVFP4", 64, 36, 39},
          inBlocks(V::E2M1, 16, ScaleKind::UE4M3, StoreKind::PackedNative)),
      quantized<FiveBitBlock<0, 16>>({6, "Q5_0", 32, 22, 8},
                                     inBlocks(V::Q5F, 32, f16, words)),
      quantized<FiveBitBlock<2, 0>>(
          {7, "Q5_1", 32, 24, 9},
          inBlocks(V::U5, 32, f16, words, ModeKind::Offset)),
      quantized<TwoBitBlock>({42, "Q2_0", 64, 18, 41},
                             inBlocks(V::Q2F, 64, f16, words)),
      {41, "Q1_0", 128, 18, 40, E::F32, inBlocks(V::Q2S, 128, f16, words),
       decodeSigns},
      {10, "Q2_K", 256, 84, 10, E::F32,
       inBlocks(V::U2, 16, f32, words, ModeKind::Offset), decodeQ2K},
      {11, "Q3_K", 256, 110, 12, E::F32, inBlocks(V::Q3F, 16, f32, words),
       decodeQ3K},
      {13, "Q5_K", 256, 176, 17, E::F32,
       inBlocks(V::U5, 32, f32, words, ModeKind::Offset), decodeQ5K},
      {23, "IQ4_XS", 256, 136, 30, E::F32,
       inBlocks(V::U4, 32, f32, words, ModeKind::Lookup), decodeIq4Xs},
      {12, "Q4_K", 256, 144, 15, E::F32,
       inBlocks(V::U4, 32, f32, words, ModeKind::Offset), decodeQ4K<>},
      {14, "Q6_K", 256, 210, 18, E::F32, inBlocks(V::Q8S, 16, f32, native),
       decodeQ6K}};
  return types;
}

std::string qnt::getGgufTypeName(uint32_t id) {
  static constexpr std::pair<uint32_t, StringLiteral> others[] = {
      {9, "Q8_1"},    {15, "Q8_K"},    {16, "IQ2_XXS"},
      {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
      {21, "IQ3_S"},  {22, "IQ2_S"},   {29, "IQ1_M"}};
  for (auto [number, name] : others)
    if (number == id)
      return name.str();
  return "number " + std::to_string(id);
}

static constexpr int64_t flatTail = 32;

std::optional<int64_t> GgufType::countBytes(ArrayRef<int64_t> shape) const {
  int64_t count = countElements(shape).value_or(0);
  if ((isFlat() || shape.empty() ? count : shape.back()) % elements != 0)
    return std::nullopt;
  return count / elements * bytes + (isFlat() ? flatTail : 0);
}

const GgufType *qnt::findGgufType(const Entry &entry) {
  const GgufType *found = nullptr;
  for (const GgufType &type : getGgufTypes()) {
    if (!entry.blocks.empty() && type.name == entry.format)
      return &type;
    if (!entry.scheme && !type.scheme && type.element == entry.element)
      found = &type;
    if (!entry.scheme || !type.encode)
      continue;
    Scheme scheme = entry.scheme->withStoreOf(*type.scheme);
    if (scheme.value == ValueKind::Q8S)
      scheme.value = ValueKind::Q8F;
    if (scheme.value == ValueKind::Q4S)
      scheme.value = ValueKind::Q4F;
    // The global scale becomes a tensor of its own.
    if (scheme.hasGlobal())
      scheme.level = LevelKind::Block;
    if (scheme.normalize() == *type.scheme &&
        (!found || entry.scheme->store == type.scheme->store))
      found = &type;
  }
  return found;
}

static BlockParts locate(const GgufType &type, const HostValue &value,
                         uint8_t *codes, int64_t block) {
  auto find = [&](size_t part) -> char * {
    if (type.isFlat() || (part == 2 && !type.scheme->hasZeros()))
      return nullptr;
    return value.parts[part].getBytes().data() +
           block * (type.elements / type.scheme->block[0]) *
               getInfo(value.parts[part].getElement()).bytes;
  };
  return {codes, find(1), find(2)};
}

Expected<HostValue> qnt::decodeBlocks(const GgufType &type,
                                      ArrayRef<int64_t> shape,
                                      StringRef blocks) {
  HostValue value{Shape(shape), type.scheme, {}};
  for (const StoragePart &part :
       getStorageParts(*type.scheme, int64_t(shape.size()))) {
    Expected<HostTensor> tensor = HostTensor::create(part.getSpec(shape));
    if (!tensor)
      return tensor.takeError();
    value.parts.push_back(*tensor);
  }
  if (type.isFlat())
    llvm::copy(blocks.take_back(flatTail).take_front(sizeof(float)),
               value.parts[1].getBytes().begin());
  auto length = size_t(shape.back());
  CodeRows rows(value.parts[0], *type.scheme, shape.back());
  // A flat type's blocks span rows, so codes may be left over.
  std::vector<uint8_t> line;
  for (int64_t row = 0, block = 0; row < rows.count; ++row) {
    size_t have = line.size();
    line.resize(have +
                llvm::alignTo(length - std::min(have, length), type.elements));
    for (; have < length; have += type.elements, ++block)
      type.decode(blocks.bytes_begin() + block * type.bytes,
                  locate(type, value, &line[have], block));
    if (type.scheme->isTernary() && llvm::is_contained(line, 2))
      return makeError("row {0} has the code 3, which is no ternary value; the "
                       "file is corrupt",
                       row);
    std::copy_n(line.begin(), length, rows.codes.begin());
    line.erase(line.begin(), line.begin() + shape.back());
    rows.store(row);
  }
  return value;
}

Error qnt::encodeBlocks(const GgufType &type, HostValue value,
                        raw_ostream &os) {
  if (value.scheme->packedAxis != -1)
    if (Error error = reference::changeStore(
                          value, value.scheme->withStoreOf(*type.scheme))
                          .moveInto(value))
      return error;
  StringRef scales = toStringRef(value.parts[1]);
  if (ScaleKind kind = value.scheme->scale;
      (kind == ScaleKind::UE8M0 && scales.contains('\xFF')) ||
      (kind == ScaleKind::UE4M3 &&
       llvm::any_of(scales.bytes(), [](uint8_t bits) { return bits >= 0x7F; })))
    return makeError("it has a scale that is NaN or negative, which {0} can't "
                     "hold; remove NaNs and infinities from the weights",
                     type.name);
  CodeRows rows(value.parts[0], *value.scheme, value.shape.back());
  std::vector<uint8_t> line, bytes;
  for (int64_t row = 0, block = 0; row < rows.count; ++row) {
    rows.load(row);
    line.insert(line.end(), rows.codes.begin(),
                rows.codes.begin() + value.shape.back());
    int64_t whole = int64_t(line.size()) / type.elements;
    bytes.resize(whole * type.bytes);
    for (int64_t i = 0; i < whole; ++i, ++block)
      type.encode(&bytes[i * type.bytes],
                  locate(type, value, &line[i * type.elements], block));
    line.erase(line.begin(), line.begin() + whole * type.elements);
    os.write(reinterpret_cast<char *>(bytes.data()), bytes.size());
  }
  if (type.isFlat())
    (os << scales).write_zeros(flatTail - scales.size());
  return Error::success();
}
