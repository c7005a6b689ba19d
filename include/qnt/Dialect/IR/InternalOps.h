//===- InternalOps.h - Ops that only passes create ------------------------===//

#ifndef QNT_DIALECT_IR_INTERNALOPS_H
#define QNT_DIALECT_IR_INTERNALOPS_H

#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "qnt/Dialect/IR/Ops.h"

#include "qnt/Dialect/IR/InternalInterfaces.h.inc"

#define GET_OP_CLASSES
#include "qnt/Dialect/IR/InternalOps.h.inc"

#endif // QNT_DIALECT_IR_INTERNALOPS_H
