//===- Layout.h - All layout ops, seen as one -----------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_IR_LAYOUT_H
#define QNT_LIB_DIALECT_QNT_IR_LAYOUT_H

#include "Format/Movement.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// The operands and attributes of any layout op.
struct LayoutOperands {
  LayoutOperands(MoveKind kind, ValueRange sources, Value indices = {},
                 ArrayRef<int64_t> axes = {}, ArrayRef<OpFoldResult> sizes = {},
                 ArrayRef<OpFoldResult> offsets = {},
                 ArrayRef<OpFoldResult> steps = {})
      : kind(kind), sources(sources), indices(indices), axes(axes),
        sizes(sizes), offsets(offsets), steps(steps) {}

  /// Nothing if `op` is null or no layout op.
  static std::optional<LayoutOperands> of(Operation *op);

  /// Checks the shapes. Without a `result`, it has what the operands tell.
  Expected<Movement> getMovement(Type result = {}) const;
  /// Empty if the sources are plain.
  SmallVector<Scheme, 1> getSchemes() const;
  /// The result type with the coarsest level that is exact.
  Expected<Type> inferType() const;
  /// V11 and V12.
  Error check(Type result) const;
  /// Without a `result`, the type is inferred, and the operands must allow it.
  Value create(OpBuilder &builder, Location loc, Type result = {}) const;

  MoveKind kind;
  SmallVector<Value, 1> sources;
  Value indices;
  Shape axes;
  /// `sizes` is the whole result shape of `reshape`, `expand` and `slice`.
  SmallVector<OpFoldResult, 4> sizes, offsets, steps;
  bool isAligned = false;
};

/// Whether a layout op's result is a stretch of its source's storage, and so
/// needs no copy.
bool isView(Operation *op);

// What ODS calls.
void buildLayoutOp(OpBuilder &builder, OperationState &state,
                   const LayoutOperands &operands, Type result = {});
LogicalResult verifyLayoutOp(Operation *op);
LogicalResult simplifyLayoutOp(Operation *op, PatternRewriter &rewriter);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_IR_LAYOUT_H
