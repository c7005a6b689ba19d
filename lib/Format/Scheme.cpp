//===- Scheme.cpp - How a tensor is quantized, as data --------------------===//

#include "qnt/Format/Scheme.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

#include "qnt/Format/Enums.cpp.inc"

using namespace mlir;
using namespace mlir::qnt;

static ValueInfo integerValue(unsigned bits, int min, int max) {
  return {bits, double(min), double(max), std::nullopt};
}

static ValueInfo floatValue(ElementKind kind) {
  const FloatFormat &format = getFloatFormat(kind);
  return {1 + format.exponentBits + format.mantissaBits, -format.getLargest(),
          format.getLargest(), kind};
}

const ValueInfo &qnt::getInfo(ValueKind value) {
  static const ValueInfo infos[] = {/*q8f*/ integerValue(8, -128, 127),
                                    /*e5m2*/ floatValue(ElementKind::F8E5M2),
                                    /*e4m3*/ floatValue(ElementKind::F8E4M3FN),
                                    /*q4f*/ integerValue(4, -8, 7),
                                    /*e2m1*/ floatValue(ElementKind::F4E2M1FN),
                                    /*q2f*/ integerValue(2, -2, 1),
                                    /*q8s*/ integerValue(8, -127, 127),
                                    /*q4s*/ integerValue(4, -7, 7),
                                    /*q2s*/ integerValue(2, -1, 1),
                                    /*e2m3*/ floatValue(ElementKind::F6E2M3FN),
                                    /*e3m2*/ floatValue(ElementKind::F6E3M2FN),
                                    /*u8*/ integerValue(8, 0, 255),
                                    /*u4*/ integerValue(4, 0, 15),
                                    /*u2*/ integerValue(2, 0, 3),
                                    /*u1*/ integerValue(1, 0, 1),
                                    /*q3f*/ integerValue(3, -4, 3),
                                    /*q5f*/ integerValue(5, -16, 15),
                                    /*q6f*/ integerValue(6, -32, 31),
                                    /*u3*/ integerValue(3, 0, 7),
                                    /*u5*/ integerValue(5, 0, 31),
                                    /*u6*/ integerValue(6, 0, 63)};
  static_assert(std::size(infos) == getMaxEnumValForValueKind() + 1);
  return infos[static_cast<unsigned>(value)];
}

const ValueInfo *qnt::getIntegerInfo(ScaleKind scale) {
  constexpr ValueKind values[] = {ValueKind::U4, ValueKind::U6, ValueKind::U8,
                                  ValueKind::Q6F, ValueKind::Q8F};
  constexpr auto first = static_cast<unsigned>(ScaleKind::U4);
  static_assert(first + std::size(values) == getMaxEnumValForScaleKind() + 1);
  return scale < ScaleKind::U4
             ? nullptr
             : &getInfo(values[static_cast<unsigned>(scale) - first]);
}

ElementKind qnt::getElementKind(ScaleKind scale) {
  constexpr ElementKind kinds[] = {ElementKind::F32, ElementKind::F16,
                                   ElementKind::BF16, ElementKind::F8E8M0FNU,
                                   ElementKind::F8E4M3FN};
  return getIntegerInfo(scale) ? ElementKind::I8
                               : kinds[static_cast<unsigned>(scale)];
}

bool qnt::isSigned(ScaleKind scale) {
  if (const ValueInfo *integer = getIntegerInfo(scale))
    return !integer->isUnsigned();
  return scale != ScaleKind::UE8M0 && scale != ScaleKind::UE4M3;
}

static void normalizeExtents(Shape &extents, bool areUsed) {
  if (!areUsed)
    extents.clear();
  else if (extents.empty())
    extents = {1};
  while (extents.size() > 1 && extents.front() == 1)
    extents.erase(extents.begin());
}

Scheme Scheme::normalize() const {
  Scheme result = *this;
  normalizeExtents(result.block, level != LevelKind::Tensor);
  normalizeExtents(result.superBlock, hasSuperBlocks());
  if (!hasGlobal() && !hasSuperBlocks())
    result.globalScale = ScaleKind::F32;
  if (!isPacked())
    result.packedAxis = -1;
  if (mode != ModeKind::Lookup)
    result.table.clear();
  return result;
}

Scheme Scheme::flatten() const {
  if (!hasSuperBlocks())
    return *this;
  Scheme result = *this;
  result.level = LevelKind::Block;
  result.scale = ScaleKind::F32;
  return result.normalize();
}

unsigned Scheme::getParameterBits() const {
  const ValueInfo *integer = getIntegerInfo(scale);
  return integer ? integer->bits * (1 + hasIntegerOffsets()) : 0;
}

Scheme Scheme::withStoreOf(const Scheme &other) const {
  Scheme result = *this;
  result.store = other.store;
  result.packedAxis = other.packedAxis;
  return result;
}

std::optional<int64_t> Scheme::getBlockSize() const {
  if (level == LevelKind::Tensor || llvm::is_contained(block, wholeAxis))
    return std::nullopt;
  return countElements(block);
}

std::optional<ElementKind> Scheme::getGlobalKind() const {
  return hasGlobal() ? std::optional(getElementKind(globalScale))
                     : std::nullopt;
}

ElementKind Scheme::getUnitKind() const {
  return store == StoreKind::PackedU32 || store == StoreKind::PackedBits
             ? ElementKind::I32
             : ElementKind::I8;
}

unsigned Scheme::getValuesPerUnit() const {
  if (!isPacked())
    return 1;
  if (store == StoreKind::PackedBase3)
    return 5;
  if (crossesWords())
    return 32;
  return 8 * getInfo(getUnitKind()).bytes / getValueInfo().bits;
}

ElementKind Scheme::getZerosKind() const {
  return mode == ModeKind::ZeroPoint ? ElementKind::I16 : getElementKind(scale);
}

float Scheme::getHalfRange() const {
  if (mode != ModeKind::Lookup)
    return float((getValueInfo().max - getValueInfo().min) / 2);
  float largest = 0;
  for (float entry : table)
    largest = std::max(largest, std::abs(entry));
  return largest;
}

int Scheme::getLargestExponent() const {
  return std::ilogb(mode == ModeKind::Lookup ? getHalfRange()
                                             : getValueInfo().max);
}

Shape Scheme::getBlockExtents(int64_t rank) const {
  assert(rank >= int64_t(block.size()) && "checkRank refuses this");
  Shape extents(rank - block.size(),
                level == LevelKind::Tensor ? wholeAxis : 1);
  extents.append(block);
  return extents;
}

Shape Scheme::getSuperBlockExtents(int64_t rank) const {
  assert(rank >= int64_t(superBlock.size()) && "checkRank refuses this");
  Shape extents(rank - superBlock.size(), 1);
  extents.append(superBlock);
  return extents;
}

Shape Scheme::getUnitExtents(int64_t rank) const {
  Shape extents(rank, 1);
  if (isPacked())
    extents[rank + packedAxis] = getValuesPerUnit();
  return extents;
}

/// Tables compare by their bits, so that -0 and +0 stay apart.
static auto getKey(const Scheme &s) {
  StringRef table(reinterpret_cast<const char *>(s.table.data()),
                  s.table.size_in_bytes());
  return std::tuple(s.value, s.level, ArrayRef(s.block), s.scale,
                    ArrayRef(s.superBlock), s.globalScale, s.store,
                    s.packedAxis, s.mode, table);
}

bool Scheme::operator==(const Scheme &other) const {
  return getKey(*this) == getKey(other);
}

llvm::hash_code qnt::hash_value(const Scheme &scheme) {
  return llvm::hash_value(getKey(scheme));
}

std::string qnt::formatLevel(const Scheme &scheme) {
  std::string text = stringifyEnum(scheme.level).str();
  if (scheme.level == LevelKind::Tensor)
    return text;
  auto spell = [](int64_t extent) {
    return extent == wholeAxis ? "*" : std::to_string(extent);
  };
  auto list = [&](ArrayRef<int64_t> extents) {
    return "[" + llvm::join(llvm::map_range(extents, spell), ", ") + "]";
  };
  text += "<" + list(scheme.block);
  if (scheme.hasSuperBlocks())
    text += ", " + list(scheme.superBlock);
  if (scheme.level != LevelKind::Block)
    text += ", " + stringifyEnum(scheme.globalScale).str();
  return text + ">";
}
