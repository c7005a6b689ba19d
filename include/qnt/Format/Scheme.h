//===- Scheme.h - How a tensor is quantized, as data ----------------------===//

#ifndef QNT_FORMAT_SCHEME_H
#define QNT_FORMAT_SCHEME_H

#include "qnt/Format/Element.h"
#include "llvm/ADT/DenseMapInfo.h"
#include "llvm/ADT/Hashing.h"

#include "qnt/Format/Enums.h.inc"

namespace mlir::qnt {

/// One row of the table of value types.
struct ValueInfo {
  unsigned bits;
  /// The least and the greatest finite value.
  double min, max;
  /// The float type that the codes are the bits of. Absent for integers.
  std::optional<ElementKind> floatKind;

  bool isFloat() const { return floatKind.has_value(); }
  bool isUnsigned() const { return min == 0; }
  bool isSignedInteger() const { return !isFloat() && !isUnsigned(); }
};

const ValueInfo &getInfo(ValueKind value);

/// The element type that scales of this kind are stored in.
ElementKind getElementKind(ScaleKind scale);
bool isSigned(ScaleKind scale);
/// Null unless the scales are integers, which only super-blocks have.
const ValueInfo *getIntegerInfo(ScaleKind scale);

/// The block extent `*`.
inline constexpr int64_t wholeAxis = std::numeric_limits<int64_t>::max();

/// The choices made when floats are quantized. They are no part of a type.
struct Recipe {
  Calibration calibration = Calibration::MinMax;
  Rounding rounding = Rounding::NearestEven;
  ScaleRounding scaleRounding = ScaleRounding::Up;
};

struct Scheme {
  ValueKind value = ValueKind::Q8F;
  LevelKind level = LevelKind::Tensor;
  /// The block's trailing extents. Empty at level `tensor`.
  Shape block;
  ScaleKind scale = ScaleKind::F32;
  /// The trailing extents of a *super-block*, whose blocks share a second
  /// scale. Empty except at level `super_block`.
  Shape superBlock;
  /// The type of that scale, or of the global one at level `block_tensor`.
  ScaleKind globalScale = ScaleKind::F32;
  StoreKind store = StoreKind::PackedU32;
  /// The axis that a packed store packs, counted from the end.
  int64_t packedAxis = -1;
  ModeKind mode = ModeKind::Symmetric;
  /// The entries of mode `lookup`.
  SmallVector<float, 0> table;

  /// Drops leading block extents of 1, and resets fields that don't apply.
  Scheme normalize() const;
  /// This scheme with the store of `other`.
  Scheme withStoreOf(const Scheme &other) const;
  /// The same codes, with any super-blocks multiplied into `f32` block scales.
  Scheme flatten() const;

  const ValueInfo &getValueInfo() const { return getInfo(value); }
  bool isPacked() const {
    return store != StoreKind::Native && store != StoreKind::Widened;
  }
  bool hasZeros() const {
    return mode == ModeKind::ZeroPoint || mode == ModeKind::Offset;
  }
  bool hasGlobal() const { return level == LevelKind::BlockTensor; }
  bool hasSuperBlocks() const { return level == LevelKind::SuperBlock; }
  /// Whether the offsets are integers that lie beside those of the scales.
  bool hasIntegerOffsets() const {
    return mode == ModeKind::Offset && getIntegerInfo(scale);
  }
  /// Of a block's integer scale together with any offset. 0 for float scales.
  unsigned getParameterBits() const;
  bool crossesWords() const {
    return store == StoreKind::PackedBits && 32 % getValueInfo().bits != 0;
  }
  bool isTernary() const {
    return value == ValueKind::Q2S && mode == ModeKind::Symmetric;
  }
  bool isSymmetricInteger() const {
    return mode == ModeKind::Symmetric && !getValueInfo().isFloat();
  }

  /// The elements of a whole block, or nothing if that depends on the shape.
  std::optional<int64_t> getBlockSize() const;
  /// Absent at levels without a global scale.
  std::optional<ElementKind> getGlobalKind() const;

  /// A unit is one element of the codes tensor: a byte, or a 32-bit word. Where
  /// codes cross words, it is 32 codes, in as many words as one has bits.
  ElementKind getUnitKind() const;
  unsigned getValuesPerUnit() const;
  ElementKind getZerosKind() const;
  /// What symmetric calibration divides a block's magnitude by.
  float getHalfRange() const;
  /// The exponent of the largest value, for `mx_floor`.
  int getLargestExponent() const;

  /// The block's extent on each axis of a tensor, `wholeAxis` included.
  Shape getBlockExtents(int64_t rank) const;
  Shape getSuperBlockExtents(int64_t rank) const;
  /// How many values one unit holds along each axis of a tensor.
  Shape getUnitExtents(int64_t rank) const;

  bool operator==(const Scheme &other) const;
  bool operator!=(const Scheme &other) const { return !(*this == other); }
};

llvm::hash_code hash_value(const Scheme &scheme); // NOLINT: LLVM's hook.

/// Spells the level as the IR does, such as `block_tensor<[16], f32>`.
std::string formatLevel(const Scheme &scheme);

struct Preset {
  StringLiteral name;
  Scheme scheme;
};

ArrayRef<Preset> getPresets();
std::optional<Scheme> lookupPreset(StringRef name);

/// Whether the scale comes from the mean magnitude, whose sum has a fixed
/// order.
inline bool takesMean(Calibration calibration) {
  return calibration == Calibration::AbsMean ||
         calibration == Calibration::Ternary;
}

/// Whether the order of a block's elements may change its scale.
inline bool dependsOnOrder(Calibration calibration) {
  return takesMean(calibration) || calibration == Calibration::SignedMax;
}

/// Whether a block's scale follows from one pass over it, in any order.
inline bool isStreamed(Calibration calibration) {
  return !dependsOnOrder(calibration) && calibration != Calibration::Search;
}

/// What an op calibrates with unless it says otherwise.
Calibration getDefaultCalibration(const Scheme &scheme);
/// What tools, passes and Python quantize weights with by default.
Recipe getDefaultRecipe(const Scheme &scheme);

} // namespace mlir::qnt

#endif // QNT_FORMAT_SCHEME_H
