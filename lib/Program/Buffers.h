//===- Buffers.h - Between tensors and raw addresses ----------------------===//

#ifndef QNT_LIB_PROGRAM_BUFFERS_H
#define QNT_LIB_PROGRAM_BUFFERS_H

#include "Dialect/Host/Extents.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qnt {

/// A plain or quantized tensor over buffers that nothing else writes while it
/// is in use. `sizes` are its dynamic extents. If it `isOwned`, updates of it
/// may work in place.
Value readBuffers(ImplicitLocOpBuilder &builder, Type type,
                  ValueRange addresses, ValueRange sizes, bool isOwned = false);

/// `getAddress` takes a storage tensor's number and its extents.
void writeBuffers(ImplicitLocOpBuilder &builder, Value tensor,
                  function_ref<Value(size_t, ValueRange)> getAddress);

/// The addresses of buffers that hold the tensor, and that may be written.
SmallVector<Value> claimBuffers(ImplicitLocOpBuilder &builder, Value tensor);

/// Writes tensors into buffers in which any of them may already lie.
class Assignment {
public:
  explicit Assignment(ImplicitLocOpBuilder &builder) : builder(builder) {}

  /// `extents` are the logical ones of both sides.
  void add(Value tensor, ValueRange addresses, ValueRange extents);
  void emit() const;

private:
  ImplicitLocOpBuilder &builder;
  SmallVector<Value> sources, targets;
};

/// A twin of an `scf` op with other results, which takes its regions. The
/// builder is left after it.
Operation *withResults(ImplicitLocOpBuilder &builder, Operation *op,
                       TypeRange types);

/// Replaces each `qnt.assign` on memrefs by the copies that it needs.
LogicalResult expandAssignments(func::FuncOp function);

} // namespace mlir::qnt

#endif // QNT_LIB_PROGRAM_BUFFERS_H
