//===- Shift.h - Moving codes to other slots of their units ---------------===//

#ifndef QNT_LIB_KERNEL_OPS_MOVE_SHIFT_H
#define QNT_LIB_KERNEL_OPS_MOVE_SHIFT_H

#include "Kernel/Codec/Views.h"

namespace mlir::qnt {

/// Fills `count` units with the consecutive codes that start in `slot` of the
/// unit at `from`. It reads no unit that holds none of them.
void shiftUnits(Pointer from, Expr slot, Pointer to, Expr count,
                const Scheme &scheme);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MOVE_SHIFT_H
