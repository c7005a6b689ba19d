//===- LayoutFolds.cpp - Canonical forms around layout ops ----------------===//

#include "Layout.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::qnt;

/// Whether the op checks nothing at run time, and has elements. An empty tensor
/// loses its scales.
static bool isStatic(Operation *op) {
  auto isKnown = [](Type type) {
    return !type.isIndex() &&
           llvm::all_of(getLogicalShape(type), [](int64_t n) { return n > 0; });
  };
  return llvm::all_of(op->getOperandTypes(), isKnown) &&
         isKnown(op->getResult(0).getType());
}

static Shape toIntegers(ArrayRef<OpFoldResult> numbers) {
  return Shape(ArrayRef<int64_t>(decomposeMixedValues(numbers).first));
}

/// Given that the result has the source's shape.
static bool movesNothing(const LayoutOperands &op) {
  if (op.kind == MoveKind::Permute)
    return isIdentityPermutation(op.axes);
  if (op.kind == MoveKind::Flip)
    return op.axes.empty();
  return !op.indices && op.sources.size() == 1 &&
         llvm::all_of(op.steps, isOneInteger);
}

/// Makes `outer` do the work of `inner` too, which is of the same kind.
static LogicalResult compose(LayoutOperands &outer, const LayoutOperands &inner,
                             Builder &builder) {
  switch (outer.kind) {
  case MoveKind::Reshape:
  case MoveKind::Expand:
    return success();
  case MoveKind::Permute:
    for (int64_t &axis : outer.axes)
      axis = inner.axes[axis];
    return success();
  case MoveKind::Flip:
    for (int64_t axis : inner.axes) {
      if (llvm::is_contained(outer.axes, axis))
        llvm::erase(outer.axes, axis);
      else
        outer.axes.push_back(axis);
    }
    return success();
  case MoveKind::Slice:
    for (auto [axis, size, offset, step, innerOffset, innerStep] :
         llvm::enumerate(toIntegers(outer.sizes), toIntegers(outer.offsets),
                         toIntegers(outer.steps), toIntegers(inner.offsets),
                         toIntegers(inner.steps))) {
      outer.offsets[axis] =
          builder.getIndexAttr(innerOffset + offset * innerStep);
      outer.steps[axis] = builder.getIndexAttr(size > 1 ? step * innerStep : 1);
    }
    return success();
  default:
    return failure();
  }
}

LogicalResult qnt::simplifyLayoutOp(Operation *op, PatternRewriter &rewriter) {
  std::optional<LayoutOperands> outer = LayoutOperands::of(op);
  if (!outer || !isStatic(op))
    return rewriter.notifyMatchFailure(op, "it checks something at run time");
  Value source = outer->sources.front();
  Type type = op->getResult(0).getType();
  if (source.getType() == type && movesNothing(*outer)) {
    // Packing clears any padding, as the op would have, and folds if it can.
    if (SchemeAttr scheme = getSchemeAttr(type);
        scheme && scheme.getValue().isPacked())
      source = PackOp::create(rewriter, op->getLoc(), type, source);
    rewriter.replaceOp(op, source);
    return success();
  }

  std::optional<LayoutOperands> inner =
      LayoutOperands::of(source.getDefiningOp());
  if (!inner || inner->kind != outer->kind ||
      !isStatic(source.getDefiningOp()) ||
      failed(compose(*outer, *inner, rewriter)))
    return rewriter.notifyMatchFailure(op, "it ends no chain");
  outer->sources = inner->sources;
  if (errorToBool(outer->check(type)))
    return rewriter.notifyMatchFailure(op, "one op wouldn't verify");
  rewriter.replaceOp(op, outer->create(rewriter, op->getLoc(), type));
  return success();
}

template <typename OpTy>
static LogicalResult absorbTranspose(OpTy op, PatternRewriter &rewriter) {
  auto permute = op.getRhs().template getDefiningOp<PermuteOp>();
  if (!permute)
    return failure();
  Shape axes(permute.getAxes());
  Shape shape(getLogicalShape(permute.getSource().getType()));
  std::swap(axes.end()[-1], axes.end()[-2]);
  std::swap(shape.end()[-1], shape.end()[-2]);
  if (!isIdentityPermutation(axes) ||
      ArrayRef(shape) != getLogicalShape(permute.getType()))
    return rewriter.notifyMatchFailure(op, "the op does more than transpose");
  rewriter.modifyOpInPlace(op, [&] {
    op.getRhsMutable().set(permute.getSource());
    op.setTransposeRhs(!op.getTransposeRhs());
  });
  return success();
}

LogicalResult TernaryMatmulOp::canonicalize(TernaryMatmulOp op,
                                            PatternRewriter &rewriter) {
  return absorbTranspose(op, rewriter);
}

LogicalResult RoutedMatmulOp::canonicalize(RoutedMatmulOp op,
                                           PatternRewriter &rewriter) {
  return absorbTranspose(op, rewriter);
}

LogicalResult MatmulOp::canonicalize(MatmulOp op, PatternRewriter &rewriter) {
  SchemeAttr scheme = getSchemeAttr(op.getRhs().getType());
  if (!scheme || !scheme.getValue().isTernary())
    return absorbTranspose(op, rewriter);
  rewriter.replaceOpWithNewOp<TernaryMatmulOp>(
      op, op->getResultTypes(), op->getOperands(), op->getAttrs());
  return success();
}
