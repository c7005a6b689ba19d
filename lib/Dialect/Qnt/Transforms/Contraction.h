//===- Contraction.h - Any linalg contraction as qnt.matmul ---------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_CONTRACTION_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_CONTRACTION_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// A sum of products of floats, in which each loop indexes two or three of the
/// sides and the result.
struct Contraction {
  /// Sees through transposes and broadcasts of the sides, and with
  /// `narrowWeights` through a widening of weights.
  static std::optional<Contraction> of(linalg::LinalgOp op,
                                       bool narrowWeights = false);

  /// K, which may be dynamic.
  int64_t getSizeK() const;

  /// Permutes and reshapes as little as it can.
  MatmulOp replace(RewriterBase &rewriter) const;

  struct Side {
    Value value;
    AffineMap map;
  };

  linalg::LinalgOp op;
  /// They may be swapped.
  Side lhs, rhs;
};

/// Whether the body is `sum + a * b` of floats that a matmul takes.
bool isFloatMultiplyAdd(linalg::LinalgOp op);

/// A `linalg` op that slides a filter over an image, with any strides,
/// dilations, groups and order of axes.
struct Convolution {
  /// Nothing for one that has no output channels to be a matmul's columns.
  static std::optional<Convolution> of(linalg::LinalgOp op);

  Value getFilter() const { return op->getOperand(1); }
  /// The elements of a window, over all of its channels. It may be dynamic.
  int64_t getSizeK() const { return Contraction{op, {}, {}}.getSizeK(); }
  /// Replaces it by a tensor of all windows, and their product with the filter.
  Contraction unfold(RewriterBase &rewriter) const;

  linalg::LinalgOp op;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_CONTRACTION_H
