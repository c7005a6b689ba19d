//===- Target.h - What every machine offers to kernels --------------------===//

#ifndef QNT_LIB_KERNEL_TARGET_TARGET_H
#define QNT_LIB_KERNEL_TARGET_TARGET_H

#include "Kernel/Builder/Emitter.h"
#include "qnt/Format/Element.h"

namespace mlir::qnt {

/// Kernels ask a target what it can do, never which one it is.
class Target {
public:
  virtual ~Target() = default;

  /// Lane `i` of the result is `table[indices[i]]`. The table's length is a
  /// power of two, and higher bits of an index are ignored.
  virtual Expr lookup(Expr table, Expr indices) const;

  /// Each byte of `indices` picks one of up to 16 entries. Gives `i32` lanes.
  virtual Expr lookupBytes(ArrayRef<uint8_t> table, Expr indices) const;

  /// Rounds `f32` of a magnitude under 2^22 to the nearest even `i32`.
  virtual Expr roundEven(Expr values) const;
  /// The greater or lesser of floats, as in IEEE 754: NaN wins, and -0 < 0.
  virtual Expr chooseExtreme(Expr a, Expr b, bool isGreater) const;

  /// The low bytes of `i32` lanes whose values fit in a byte of that sign.
  virtual Expr narrowToBytes(Expr words, bool isSigned) const;
  /// Whether that takes few instructions for these lanes, and also saturates
  /// values that don't fit.
  virtual bool packsToBytes(Expr words) const { return false; }
  /// One step of that: saturates signed `i32` or `i16` lanes to half their
  /// width. Of each pair of registers, 128 bits of the first alternate with 128
  /// of the second, which is cheaper than keeping the order.
  virtual Expr packLanes(Expr values) const;
  /// Puts bytes that come of two such steps back in order.
  Expr orderPackedBytes(Expr bytes) const;

  /// Adds each pair of `i8` or `i16` lanes, the second times `weight`, into a
  /// lane of twice the width. Nothing is negative, or overflows.
  virtual Expr joinPairs(Expr values, int64_t weight) const;
  /// The sum of each `i32` lane's signed halves, the lower times `weight`.
  virtual Expr addHalves(Expr words, int16_t weight) const;

  /// Rounds `f32` that isn't NaN to the nearest even of a narrow float, and
  /// saturates. Gives `i8` lanes, or null if no instruction does that.
  virtual Expr encodeFloat(Expr values, ElementKind kind) const { return {}; }

  /// Rounds `f32` to the nearest even `bf16`, and keeps it as `f32`. A NaN
  /// becomes the greatest positive one. Null if no instruction does that.
  virtual Expr roundToBf16(Expr values) const { return {}; }

  /// The 32-bit lanes of one register.
  int64_t lanes = 1;
  /// Whether registers also split into bytes.
  bool hasByteLanes = false;
  /// Whether `lookupBytes` is one instruction.
  bool shufflesBytes = false;
  /// Whether a vector access must be aligned to its size.
  bool needsAlignedVectors = false;
  /// Whether `f16` converts to and from `f32` in hardware.
  bool convertsF16 = false;
  /// Whether `fma` is one instruction.
  bool hasFma = false;
  /// Whether a division costs more than three multiplications.
  bool dividesSlowly = false;
  /// How many bytes ahead a stream should prefetch. Zero means not at all.
  int64_t prefetchDistance = 0;
  /// Whether only ops on tensors may be used, and so no pointer or intrinsic.
  bool isPortable = false;
  /// Whether tables are better read from memory than from registers.
  bool prefersTablesInMemory = false;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_TARGET_TARGET_H
