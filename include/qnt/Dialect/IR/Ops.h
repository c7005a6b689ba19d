//===- Ops.h - The public operations --------------------------------------===//

#ifndef QNT_DIALECT_IR_OPS_H
#define QNT_DIALECT_IR_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "qnt/Dialect/IR/Types.h"

#include "qnt/Dialect/IR/Interfaces.h.inc"

namespace mlir::qnt {
/// The default for the scheme that `op` quantizes into, if it has one.
Calibration getDefaultCalibration(Operation *op);
} // namespace mlir::qnt

#define GET_OP_CLASSES
#include "qnt/Dialect/IR/Ops.h.inc"

#endif // QNT_DIALECT_IR_OPS_H
