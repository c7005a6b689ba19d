//===- TMTensorOps.h - torch-mlir's extra ops -----------------------------===//

#ifndef QNT_LIB_DIALECT_TMTENSOR_TMTENSOROPS_H
#define QNT_LIB_DIALECT_TMTENSOR_TMTENSOROPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "Dialect/TMTensor/TMTensorDialect.h.inc"

#define GET_OP_CLASSES
#include "Dialect/TMTensor/TMTensorOps.h.inc"

#endif // QNT_LIB_DIALECT_TMTENSOR_TMTENSOROPS_H
