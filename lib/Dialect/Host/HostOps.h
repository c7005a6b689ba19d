//===- HostOps.h - Ops of the code that calls kernels ---------------------===//

#ifndef QNT_LIB_DIALECT_HOST_HOSTOPS_H
#define QNT_LIB_DIALECT_HOST_HOSTOPS_H

#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Runtime/Runtime.h"

namespace mlir::qnt {

/// What a `qnt_context` or a `qnt_prepacked` keeps track of, but no buffer's
/// contents.
struct ContextResource : SideEffects::Resource::Base<ContextResource> {
  StringRef getName() final { return "qnt.context"; }
};

/// Whether `op` calls the runtime, and touches no buffer.
bool affectsOnlyContext(Operation *op);

/// Where the buffers of the module around `op` are.
qnt_memory getMemory(Operation *op);

} // namespace mlir::qnt

#include "Dialect/Host/HostInterfaces.h.inc"

#define GET_OP_CLASSES
#include "Dialect/Host/HostOps.h.inc"

#endif // QNT_LIB_DIALECT_HOST_HOSTOPS_H
