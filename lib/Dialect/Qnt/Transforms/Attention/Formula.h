//===- Formula.h - Elements as functions of their position ----------------===//
//
// Front ends build a mask from ranges, broadcasts and comparisons, each a
// generic of its own. This sees through them, to "key <= query + position".
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_FORMULA_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_FORMULA_H

#include "Dialect/Storage/Elementwise.h"

namespace mlir::qnt {

/// A sum of multiples of indices, of a constant, and of numbers that depend on
/// no index but the first.
struct Linear {
  void add(const Linear &other, int64_t times);
  /// Whether the indices that it has a multiple of are among these.
  bool usesOnly(ArrayRef<size_t> axes) const;

  /// One for each axis.
  SmallVector<int64_t, 5> factors;
  int64_t constant = 0;
  /// A scalar, or a tensor with one element or one for each entry of axis 0.
  llvm::SmallMapVector<Value, int64_t, 2> terms = {};
};

/// A scalar in a generic's body, or a tensor's element, at a position in a
/// *space*: the result of the generic that the search began in.
class Formula {
public:
  /// `scalar` is in the body of an elementwise generic, or else is a constant.
  Formula(linalg::GenericOp space, Value scalar);

  /// The op that computes it, once copies and broadcasts are skipped. Null for
  /// an element that is given.
  Operation *getOp() const {
    return isa<TensorType>(value.getType()) ? nullptr : value.getDefiningOp();
  }
  template <typename OpTy>
  OpTy getOp() const {
    return dyn_cast_if_present<OpTy>(getOp());
  }
  Formula getOperand(unsigned index) const {
    return {space, getOp()->getOperand(index), places};
  }
  std::optional<Linear> toLinear(int depth = 16) const;

  /// A tensor of its values, with the rank of the space. An axis that it
  /// doesn't depend on has an extent of 1, unless it is `kept`. Null if it
  /// depends on the axis that is `banned`.
  Value materialize(ImplicitLocOpBuilder &builder, llvm::SmallBitVector kept,
                    std::optional<size_t> banned = {}) const;

  linalg::GenericOp space;
  Value value;
  /// For each axis of a tensor, or each loop around a scalar: an axis of the
  /// space, or 0.
  SmallVector<AffineExpr, 5> places;

private:
  Formula(linalg::GenericOp space, Value value, ArrayRef<AffineExpr> places);
  /// Goes back by one copy, if it can.
  bool step();
  bool enter(Operation *producer);
};

/// An `i64` for each entry of the space's axis 0, or one for all if they are
/// the same. `linear` uses no index.
Value materialize(
    ImplicitLocOpBuilder &builder, const Linear &linear,
    function_ref<Value(ImplicitLocOpBuilder &, Value)> adjust = nullptr);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_FORMULA_H
