//===- Panels.cpp - The kernel layout of weights --------------------------===//

#include "Panels.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

Field::Field(const Scheme &scheme)
    : bits(std::max(llvm::bit_ceil(scheme.getValueInfo().bits), 2U)),
      usedBits(scheme.getValueInfo().bits),
      bias(scheme.isTernary()                        ? 1
           : scheme.getValueInfo().isSignedInteger() ? 1 << (usedBits - 1)
                                                     : 0) {}

PanelLayout::PanelLayout(const Scheme &scheme, bool kIsLast, PanelForm form)
    : MatrixAxes{kIsLast}, form(form), field(scheme),
      kPerWord(form == PanelForm::Base3 ? 20 : 32 / field.bits),
      // The usual blocks, of 16 and 32, are then never short.
      kPerStep(scheme.isTernary() ? kPerWord : 32) {}

uint32_t PanelLayout::getPlace(int64_t k) const {
  constexpr uint32_t powers[] = {1, 3, 9, 27, 81};
  return form == PanelForm::Base3 ? powers[k % 5] << (k / 5 * 8)
                                  : uint32_t(1) << (k * field.bits);
}

SmallVector<PanelLayout::Piece, 2> PanelLayout::getPieces() const {
  SmallVector<Piece, 2> pieces;
  int64_t half = field.bits / 2, ones = UINT32_MAX / llvm::maxUIntN(field.bits);
  for (int64_t first = 0; field.isSplit() && first < field.usedBits;
       first += half) {
    int64_t bits = std::min<int64_t>(half, field.usedBits - first);
    pieces.push_back({first, bits, field.bits / bits, first,
                      ones * int64_t(llvm::maxUIntN(bits)) << first});
  }
  return pieces;
}

uint32_t PanelLayout::getZeroWord() const {
  uint32_t word = 0;
  for (int64_t k = 0; k < kPerWord; ++k)
    word += field.bias * getPlace(k);
  return word;
}

SmallVector<Plane, 2> qnt::getPanelPlanes(const Scheme &scheme) {
  SmallVector<Plane, 2> planes = getBlockPlanes(scheme);
  if (scheme.hasSuperBlocks())
    planes.push_back(Plane::Global);
  return planes;
}

SmallVector<StoragePart, 4>
qnt::getStorageParts(const Scheme &scheme, int64_t rank,
                     std::optional<PanelLayout> layout) {
  SmallVector<StoragePart, 4> parts = getStorageParts(scheme, rank);
  if (!layout)
    return parts;
  auto putInPanels = [&](Plane plane, StorageExtent alongK, int64_t each) {
    auto &extents = getPlane(scheme, parts, plane).extents;
    extents.clear();
    for (int64_t axis = 0; axis < rank - 2; ++axis)
      extents.push_back({axis, 1});
    extents.push_back({layout->getNAxis(rank), PanelLayout::width});
    extents.push_back(alongK);
    extents.push_back({std::nullopt, each * PanelLayout::width});
  };
  int64_t kAxis = layout->getKAxis(rank);
  getPlane(scheme, parts, Plane::Codes).element = ElementKind::I32;
  putInPanels(Plane::Codes, {kAxis, layout->kPerStep},
              layout->getStoredWordsPerStep());
  for (Plane plane : getPanelPlanes(scheme))
    putInPanels(
        plane,
        scheme.hasSuperBlocks()
            ? getPlane(scheme, parts, plane).extents[kAxis]
            : StorageExtent{kAxis, getBlockExtent(scheme, !layout->kIsLast)},
        1);
  return parts;
}

int64_t qnt::getBlockExtent(const Scheme &scheme, size_t fromEnd) {
  if (scheme.level == LevelKind::Tensor)
    return wholeAxis;
  return fromEnd < scheme.block.size() ? scheme.block.rbegin()[fromEnd] : 1;
}

StringRef qnt::findWhyNoPanels(const Scheme &scheme, bool kIsLast,
                               PanelForm form) {
  const ValueInfo &value = scheme.getValueInfo();
  if (form == PanelForm::Base3 && !scheme.isTernary())
    return "only symmetric q2s has form base3";
  if (form == PanelForm::Bytes && (!value.isFloat() || value.bits < 8))
    return "only floats of 8 bits have form bytes";
  if (scheme.hasSuperBlocks() &&
      (!kIsLast || scheme.superBlock.size() > 1 || !scheme.getParameterBits() ||
       scheme.mode == ModeKind::ZeroPoint || scheme.isTernary()))
    return "panels hold only super-blocks along K of integer scales";
  if (scheme.hasSuperBlocks() && value.isFloat() && value.bits == 8)
    return "an integer scale can't mark a code that is NaN";
  int64_t block = getBlockExtent(scheme, !kIsLast);
  if (!scheme.isTernary() && block != wholeAxis && block % 16 != 0)
    return "the blocks' extent along K is no multiple of 16";
  return "";
}

SmallVector<float, 16> qnt::getValueTable(const Scheme &scheme) {
  const ValueInfo &value = scheme.getValueInfo();
  SmallVector<float, 16> table(scheme.table.begin(), scheme.table.end());
  if (!value.floatKind || value.bits > 4)
    return table;
  const FloatFormat &format = getFloatFormat(*value.floatKind);
  int one = 1 << format.mantissaBits;
  for (float sign : {1.0F, -1.0F}) {
    for (int code = 0; code < int(format.getSignBit()); ++code) {
      int exponent = std::max(code / one - 1, 0);
      float significand = float(code - exponent * one) / float(one);
      table.push_back(
          sign * std::ldexp(significand, exponent + format.getMinExponent()));
    }
  }
  return table;
}

std::optional<WeightBytes> WeightBytes::of(const Scheme &scheme) {
  const ValueInfo &value = scheme.getValueInfo();
  SmallVector<float, 16> values = getValueTable(scheme);
  if (values.empty() && !value.isFloat()) {
    Field field(scheme);
    // A store may hold the code that `q4s` or `q8s` doesn't use, which is
    // least.
    return WeightBytes{field.bias, field.bias + int(value.max)};
  }
  if (values.empty() || values.size() > 16)
    return std::nullopt;
  float least = std::min(*llvm::min_element(values), 0.0F);
  float range = *llvm::max_element(values) - least;
  for (float unit : {1.0F, 0.5F, 0.25F, 0.125F}) {
    if (least / unit < -128 || (range + least) / unit > 127 ||
        llvm::any_of(values, [&](float v) { return std::fmod(v, unit) != 0; }))
      continue;
    WeightBytes bytes{int(-least / unit), int(range / unit), unit};
    for (float entry : values)
      bytes.table.push_back(uint8_t((entry - least) / unit));
    return bytes;
  }
  return std::nullopt;
}

bool qnt::multipliesCodes(const Scheme *lhs, const Scheme &rhs) {
  return lhs && lhs->isSymmetricInteger() && WeightBytes::of(rhs) &&
         (rhs.isTernary() || getBlockExtent(*lhs, 0) >= shortestSegment);
}
