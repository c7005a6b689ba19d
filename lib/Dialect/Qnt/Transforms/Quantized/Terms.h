//===- Terms.h - One element of a chain of elementwise ops ----------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_TERMS_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_TERMS_H

#include "Dialect/Host/Extents.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qnt {

/// A value as it is at each position of some *root* tensor.
struct Term {
  static Term of(Value root);

  /// Follows arguments of bodies to their operands, and copies to their
  /// sources.
  Term settle() const;
  /// Goes on to the op that computes one element, if there is one.
  Term open() const;
  Operation *getOp() const { return value.getDefiningOp(); }
  Term getOperand(unsigned index) const {
    return {getOp()->getOperand(index), map};
  }
  Type getElementType() const { return getElementTypeOrSelf(value); }
  /// The largest block of the root in which it is sure to stay the same.
  Shape findBlock() const;

  Value value;
  /// To a tensor's axes, or to the loops of the op whose body has the scalar.
  AffineMap map;
};

/// The largest block that divides both.
Shape intersectBlocks(ArrayRef<int64_t> a, ArrayRef<int64_t> b);

/// Builds a `linalg.generic` out of terms.
class TermBuilder : public ImplicitLocOpBuilder {
public:
  /// The result has one element for each position of the root.
  TermBuilder(ImplicitLocOpBuilder &outer, Value root);
  /// It has one for each `block`, or is of rank 0. `sizes` are its extents.
  TermBuilder(ImplicitLocOpBuilder &outer, ArrayRef<int64_t> shape,
              ValueRange sizes, ArrayRef<int64_t> block);

  /// Makes `term` stand for an argument of a body.
  void substitute(Value argument, Term term) { substitutes[argument] = term; }
  Value read(Term term);
  /// Converts it to another float or integer type.
  Value read(Term term, Type type, bool isUnsigned = false);
  Value getNumber(Type type, int64_t number);
  /// Gives the tensor of `element`.
  Value finish(Value element);

private:
  Value readTensor(Value tensor, AffineMap map);
  Value compute(Term term);

  ImplicitLocOpBuilder &outer;
  Shape shape;
  Extents sizes;
  AffineMap toRoot;
  Region region;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  DenseMap<Value, Term> substitutes;
  DenseMap<std::pair<Value, AffineMap>, Value> known;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_TERMS_H
