//===- Target.h - What every machine offers to kernels --------------------===//

#ifndef QNT_TARGET_TARGET_H
#define QNT_TARGET_TARGET_H

#include "qnt/Target/Emitter.h"

namespace mlir::qnt {

/// Kernels ask a target what it can do, never which one it is.
class Target {
public:
  virtual ~Target() = default;

  /// Lane `i` of the result is `table[indices[i]]`. The table's length is a
  /// power of two, and higher bits of an index are ignored.
  virtual Expr lookup(Expr table, Expr indices) const;

  /// Rounds `f32` of a magnitude under 2^22 to the nearest even `i32`.
  virtual Expr roundEven(Expr values) const;

  /// The 32-bit lanes of one register.
  int64_t lanes = 1;
  /// Whether registers also split into bytes.
  bool hasByteLanes = false;
  /// Whether a vector access must be aligned to its size.
  bool needsAlignedVectors = false;
  /// Whether `f16` converts to and from `f32` in hardware.
  bool convertsF16 = false;
  /// Whether tables are better read from memory than from registers.
  bool prefersTablesInMemory = false;
};

} // namespace mlir::qnt

#endif // QNT_TARGET_TARGET_H
