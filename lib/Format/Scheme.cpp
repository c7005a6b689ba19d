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

ElementKind qnt::getElementKind(ScaleKind scale) {
  constexpr ElementKind kinds[] = {ElementKind::F32, ElementKind::F16,
                                   ElementKind::BF16, ElementKind::F8E8M0FNU,
                                   ElementKind::F8E4M3FN};
  static_assert(std::size(kinds) == getMaxEnumValForScaleKind() + 1);
  return kinds[static_cast<unsigned>(scale)];
}

bool qnt::isSigned(ScaleKind scale) {
  return scale != ScaleKind::UE8M0 && scale != ScaleKind::UE4M3;
}

Scheme Scheme::normalize() const {
  Scheme result = *this;
  if (level == LevelKind::Tensor)
    result.block.clear();
  else if (block.empty())
    result.block = {1};
  while (result.block.size() > 1 && result.block.front() == 1)
    result.block.erase(result.block.begin());
  if (!hasGlobal())
    result.globalScale = ScaleKind::F32;
  if (!isPacked())
    result.packedAxis = -1;
  if (mode != ModeKind::Lookup)
    result.table.clear();
  return result;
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
  return store == StoreKind::PackedU32 ? ElementKind::I32 : ElementKind::I8;
}

unsigned Scheme::getValuesPerUnit() const {
  if (!isPacked())
    return 1;
  if (store == StoreKind::PackedBase3)
    return 5;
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
  return std::tuple(s.value, s.level, ArrayRef(s.block), s.scale, s.globalScale,
                    s.store, s.packedAxis, s.mode, table);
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
  text += "<[" + llvm::join(llvm::map_range(scheme.block, spell), ", ") + "]";
  if (scheme.hasGlobal())
    text += ", " + stringifyEnum(scheme.globalScale).str();
  return text + ">";
}
