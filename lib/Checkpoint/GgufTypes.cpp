//===- GgufTypes.cpp - The blocks of GGUF's tensor types ------------------===//

#include "GgufTypes.h"

#include "CodeRows.h"
#include "GgufBlocks.h"
#include "Reference/Ops.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::gguf;

static Scheme inBlocks(ValueKind value, int64_t block, ScaleKind scale,
                       StoreKind store) {
  Scheme scheme;
  scheme.value = value;
  scheme.level = LevelKind::Block;
  scheme.block = {block};
  scheme.scale = scale;
  scheme.store = store;
  return scheme;
}

/// By default the scheme is the preset of the type's name.
template <typename B>
static GgufType quantized(GgufType type,
                          const std::optional<Scheme> &scheme = std::nullopt) {
  type.scheme = scheme ? scheme : lookupPreset(type.name.lower());
  type.decode = B::decode;
  type.encode = B::encode;
  return type;
}

/// Its codes index vectors of 4 or 8 values, which no scheme holds.
static GgufType withCodebook(uint32_t id, StringLiteral name, int64_t bytes,
                             uint32_t fileType) {
  GgufType type{id, name, 256, bytes, fileType};
  type.hasCodebook = true;
  return type;
}

ArrayRef<GgufType> qnt::getGgufTypes() {
  using E = ElementKind;
  using V = ValueKind;
  constexpr ScaleKind f16 = ScaleKind::F16;
  static const GgufType types[] = {
      {0, "F32", 1, 4, 0, E::F32},
      {1, "F16", 1, 2, 1, E::F16},
      {24, "I8", 1, 1, std::nullopt, E::I8},
      {25, "I16", 1, 2, std::nullopt, E::I16},
      {26, "I32", 1, 4, std::nullopt, E::I32},
      {27, "I64", 1, 8, std::nullopt, E::I64},
      {28, "F64", 1, 8, std::nullopt, E::F64},
      {30, "BF16", 1, 2, 32, E::BF16},
      quantized<Block<Run<4, 16, 8>, 1, 2>>({2, "Q4_0", 32, 18, 2}),
      quantized<Block<Run<4, 16>, 1, 2, 2>>({3, "Q4_1", 32, 20, 3}),
      quantized<FiveBitBlock<0, 16>>({6, "Q5_0", 32, 22, 8}),
      quantized<FiveBitBlock<2, 0>>({7, "Q5_1", 32, 24, 9}),
      quantized<Block<Run<8, 32>, 1, 2>>(
          {8, "Q8_0", 32, 34, 7}, inBlocks(V::Q8F, 32, f16, StoreKind::Native)),
      quantized<SuperBlock<Q2K>>({10, "Q2_K", 256, 84, 10}),
      quantized<SuperBlock<Q3K>>({11, "Q3_K", 256, 110, 12}),
      quantized<SuperBlock<Q4K<false>>>({12, "Q4_K", 256, 144, 15}),
      quantized<SuperBlock<Q4K<true>>>({13, "Q5_K", 256, 176, 17}),
      quantized<SuperBlock<Q6K>>({14, "Q6_K", 256, 210, 18}),
      quantized<Block<Run<4, 16>, 1, 2>>({20, "IQ4_NL", 32, 18, 25}),
      quantized<SuperBlock<Iq4Xs>>({23, "IQ4_XS", 256, 136, 30}),
      quantized<Block<Run<2, 32, 1>, 2, 2, 0, true>>(
          {35, "TQ2_0", 256, 66, 37},
          inBlocks(V::Q2S, 256, f16, StoreKind::PackedU32)),
      quantized<Base3Block>({34, "TQ1_0", 256, 54, 36},
                            inBlocks(V::Q2S, 256, f16, StoreKind::PackedBase3)),
      quantized<Block<Run<2, 32, 1, true>, 1, 0>>({36, "I2_S", 128, 32, 40},
                                                  lookupPreset("bitnet")),
      quantized<Block<Run<4, 16>, 1, 1>>({39, "MXFP4", 32, 17, 38}),
      quantized<NvFp4Block>(
          {40, "NVFP4", 64, 36, 39},
          inBlocks(V::E2M1, 16, ScaleKind::UE4M3, StoreKind::PackedNative)),
      quantized<SignBlock>({41, "Q1_0", 128, 18, 40}),
      quantized<TwoBitBlock>({42, "Q2_0", 64, 18, 41}),
      withCodebook(16, "IQ2_XXS", 66, 19),
      withCodebook(17, "IQ2_XS", 74, 20),
      withCodebook(18, "IQ3_XXS", 98, 23),
      withCodebook(19, "IQ1_S", 50, 24),
      withCodebook(21, "IQ3_S", 110, 26),
      withCodebook(22, "IQ2_S", 82, 28),
      withCodebook(29, "IQ1_M", 56, 31)};
  return types;
}

std::string qnt::getGgufTypeName(uint32_t id) {
  return id == 9 ? "Q8_1" : id == 15 ? "Q8_K" : "number " + std::to_string(id);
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
    if (!entry.scheme && !type.scheme && !type.hasCodebook &&
        type.element == entry.element)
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

namespace {
/// Finds the parameters of a type's blocks in a value's storage.
class Parameters {
public:
  Parameters(const GgufType &type, const HostValue &value) {
    int64_t blocks = countElements(value.shape).value_or(0) / type.elements;
    for (auto [plane, part] : llvm::zip(getPlanes(*type.scheme), value.parts))
      if (!type.isFlat() && blocks > 0)
        planes[size_t(plane)] =
            part.getBytes().take_front(part.getBytes().size() / blocks);
  }

  BlockParts locate(uint8_t *codes, int64_t block) const {
    auto find = [&](Plane plane) {
      MutableArrayRef<char> first = planes[size_t(plane)];
      return first.data() + block * first.size();
    };
    return {codes, find(Plane::Scales), find(Plane::Zeros),
            find(Plane::Global)};
  }

private:
  /// The first block's part of each.
  std::array<MutableArrayRef<char>, 4> planes;
};
} // namespace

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
  Parameters parameters(type, value);
  // A flat type's blocks span rows, so codes may be left over.
  std::vector<uint8_t> line;
  for (int64_t row = 0, block = 0; row < rows.count; ++row) {
    size_t have = line.size();
    line.resize(have +
                llvm::alignTo(length - std::min(have, length), type.elements));
    for (; have < length; have += type.elements, ++block)
      type.decode(blocks.bytes_begin() + block * type.bytes,
                  parameters.locate(&line[have], block));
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
  Parameters parameters(type, value);
  std::vector<uint8_t> line, bytes;
  for (int64_t row = 0, block = 0; row < rows.count; ++row) {
    rows.load(row);
    line.insert(line.end(), rows.codes.begin(),
                rows.codes.begin() + value.shape.back());
    int64_t whole = int64_t(line.size()) / type.elements;
    bytes.resize(whole * type.bytes);
    for (int64_t i = 0; i < whole; ++i, ++block)
      type.encode(&bytes[i * type.bytes],
                  parameters.locate(&line[i * type.elements], block));
    line.erase(line.begin(), line.begin() + whole * type.elements);
    os.write(reinterpret_cast<char *>(bytes.data()), bytes.size());
  }
  if (type.isFlat())
    (os << scales).write_zeros(flatTail - scales.size());
  return Error::success();
}
