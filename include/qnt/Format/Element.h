//===- Element.h - The element types of plain tensors ---------------------===//

#ifndef QNT_FORMAT_ELEMENT_H
#define QNT_FORMAT_ELEMENT_H

#include "qnt/Format/Support.h"

namespace mlir::qnt {

/// A binary floating-point format.
struct FloatFormat {
  /// What the greatest exponent holds.
  enum class Specials : uint8_t {
    /// Ordinary numbers.
    None,
    /// Ordinary numbers, but all ones is NaN.
    NanOnly,
    /// Infinities and NaNs.
    Ieee
  };

  unsigned exponentBits;
  unsigned mantissaBits;
  Specials specials;

  /// E8M0 has no sign, no zero and no subnormals.
  bool isExponentOnly() const { return mantissaBits == 0; }
  int getBias() const { return (1 << (exponentBits - 1)) - 1; }
  /// The exponent of the least normal number.
  int getMinExponent() const { return (isExponentOnly() ? 0 : 1) - getBias(); }
  int getMaxExponent() const;
  uint64_t getSignBit() const {
    return uint64_t(1) << (exponentBits + mantissaBits);
  }
  /// The bits of the largest finite number.
  uint64_t getLargestBits() const;
  double getLargest() const;
  /// The bits of the positive quiet NaN, or of +0 in a format without NaN.
  uint64_t getNanBits() const;
};

enum class ElementKind : uint8_t {
  I8,
  I16,
  I32,
  I64,
  F16,
  BF16,
  F32,
  F64,
  F8E5M2,
  F8E4M3FN,
  F8E8M0FNU,
  F6E2M3FN,
  F6E3M2FN,
  F4E2M1FN
};

struct ElementInfo {
  ElementKind kind;
  /// As spelled in MLIR.
  StringLiteral name;
  /// In memory. Narrower elements take a byte each.
  unsigned bytes;
  /// Absent for integers.
  std::optional<FloatFormat> format;
};

ArrayRef<ElementInfo> getElementInfos();
inline const ElementInfo &getInfo(ElementKind kind) {
  return getElementInfos()[static_cast<unsigned>(kind)];
}
/// `kind` must be a float.
const FloatFormat &getFloatFormat(ElementKind kind);

/// The shape and element type of a plain tensor.
struct TensorSpec {
  /// The shape must be static, and of a safe size.
  int64_t countBytes() const {
    return countElements(shape).value_or(0) * getInfo(element).bytes;
  }

  Shape shape;
  ElementKind element;
};

} // namespace mlir::qnt

#endif // QNT_FORMAT_ELEMENT_H
