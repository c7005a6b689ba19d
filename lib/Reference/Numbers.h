//===- Numbers.h - The meaning of single numbers --------------------------===//

#ifndef QNT_LIB_REFERENCE_NUMBERS_H
#define QNT_LIB_REFERENCE_NUMBERS_H

#include "qnt/Format/HostTensor.h"
#include "qnt/Format/Scheme.h"

namespace mlir::qnt::reference {

/// The exact value of a float's bits.
double decodeFloat(uint64_t bits, ElementKind kind);

inline double getFloat(const HostTensor &tensor, int64_t index) {
  return decodeFloat(tensor.getBits(index), tensor.getElement());
}

/// Rounds once, to nearest even. Floats of 8 bits or fewer saturate, wider ones
/// overflow to infinity, and E8M0 rounds up.
uint64_t castFloat(double value, ElementKind kind);

/// Rounds a scale into its type. It saturates and never becomes zero.
uint64_t encodeScale(double scale, ScaleKind kind, ScaleRounding rounding);

/// What a block's codes are relative to.
struct BlockParameters {
  /// The scale in effect.
  float scale;
  /// The zero point or the offset.
  float zero;
};

/// The stored form of a second level's scale over float scales.
uint64_t encodeGlobal(float largest, const Scheme &scheme,
                      Calibration calibration);

/// A scale as an integer or as the bits of a float, and any integer offset.
struct StoredParameters {
  int64_t scale, offset;
};

/// `factors` are those of the second level, or 1.
BlockParameters multiplyOut(StoredParameters stored, BlockParameters factors,
                            const Scheme &scheme);
StoredParameters divideOut(BlockParameters ideal, BlockParameters factors,
                           const Scheme &scheme, ScaleRounding rounding);

/// A code is a signed integer, or the bits of a float.
int encodeValue(float value, BlockParameters block, const Scheme &scheme,
                Rounding rounding);
float decodeValue(int code, BlockParameters block, const Scheme &scheme);

} // namespace mlir::qnt::reference

#endif // QNT_LIB_REFERENCE_NUMBERS_H
