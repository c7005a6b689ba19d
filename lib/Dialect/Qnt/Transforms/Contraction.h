//===- Contraction.h - Any linalg contraction as qnt.matmul ---------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_CONTRACTION_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_CONTRACTION_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// A sum of products, in which each loop indexes two or three of the
/// sides and the result.
struct Contraction {
  /// Sees through transposes and broadcasts of the sides, and with
  /// `narrowWeights` through a widening of weights.
  static std::optional<Contraction> of(linalg::LinalgOp op,
                                       bool narrowWeights = false);
  /// For an op whose body is known to be `sum + a * b`, of any type.
  static std::optional<Contraction> ofAnyType(linalg::LinalgOp op,
                                              bool narrowWeights = false);

  /// K, which may be dynamic.
  int64_t getSizeK() const;

  /// Permutes and reshapes as little as it can.
  MatmulOp replace(RewriterBase &rewriter) const;
  /// Takes operands as `qnt.matmul` does. The left side has all of the
  /// product's leading axes, and none broadcasts.
  using Multiplier = function_ref<Value(Value lhs, Value rhs, bool transposes,
                                        RankedTensorType product)>;
  /// Gives the op's result, or null if `multiply` does.
  Value emit(ImplicitLocOpBuilder &builder, Multiplier multiply) const;

  struct Side {
    Value value;
    AffineMap map;
  };
  static Side skipCopies(Side side, bool narrowWeights = false);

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
  static std::optional<Convolution> ofAnyType(linalg::LinalgOp op);

  Value getFilter() const { return op->getOperand(1); }
  /// The elements of a window, over all of its channels. It may be dynamic.
  int64_t getSizeK() const { return Contraction{op, {}, {}}.getSizeK(); }
  /// Replaces it by a tensor of all windows, and their product with the filter.
  Contraction unfold(RewriterBase &rewriter) const;
  /// The same, but the op stays.
  Contraction emitUnfolded(OpBuilder &builder) const;

  linalg::LinalgOp op;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_CONTRACTION_H
