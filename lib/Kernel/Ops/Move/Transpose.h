//===- Transpose.h - Transposing matrices of bit fields -------------------===//

#ifndef QNT_LIB_KERNEL_OPS_MOVE_TRANSPOSE_H
#define QNT_LIB_KERNEL_OPS_MOVE_TRANSPOSE_H

#include "Kernel/Ops/Schedule.h"

namespace mlir::qnt {

/// A tensor whose lines are whole bytes, and hold fields from their lowest bit.
struct FieldArray {
  Pointer data;
  /// In fields.
  Exprs extents;
  Expr lineBytes;
};

/// Permutes fields of up to 32 `bits`, none of which spans two words. The last
/// axis must move. Lines are padded with zeros.
void permuteFields(Schedule &schedule, const FieldArray &from,
                   const FieldArray &to, ArrayRef<int64_t> axes, int64_t bits);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MOVE_TRANSPOSE_H
