//===- StorageOps.h - Ops on the planes of tensors ------------------------===//

#ifndef QNT_LIB_DIALECT_STORAGE_STORAGEOPS_H
#define QNT_LIB_DIALECT_STORAGE_STORAGEOPS_H

#include "Dialect/Host/HostOps.h"
#include "Format/Panels.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

#include "Dialect/Storage/StorageInterfaces.h.inc"

#define GET_OP_CLASSES
#include "Dialect/Storage/StorageOps.h.inc"

namespace mlir::qnt {

namespace detail {
template <typename... Ops, typename Visitor>
void visitStorageOps(Visitor visit) {
  auto visitOne = [&](auto op) {
    if constexpr (decltype(op)::template hasTrait<StorageOpInterface::Trait>())
      visit(op);
  };
  (visitOne(Ops()), ...);
}
} // namespace detail

/// Calls `visit` with a null op of each type that has the `StorageOpInterface`.
/// The list comes from ODS, so code that lacks a case for one doesn't compile.
template <typename Visitor>
void forEachStorageOpType(Visitor visit) {
  detail::visitStorageOps<
#define GET_OP_LIST
#include "Dialect/Storage/StorageOps.cpp.inc"
      >(visit);
}

/// Lets upstream bufferize the storage ops.
void registerBufferizationModels(DialectRegistry &registry);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_STORAGE_STORAGEOPS_H
