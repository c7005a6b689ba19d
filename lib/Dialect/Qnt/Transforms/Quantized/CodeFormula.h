//===- CodeFormula.h - Codes, zero points and scales in arithmetic --------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_CODEFORMULA_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_CODEFORMULA_H

#include "Ranges.h"
#include "Terms.h"

namespace mlir::qnt {

/// How each element of a tensor follows from a small integer: the `zeros` are
/// subtracted from its code, and then the `steps` apply in turn.
struct CodeFormula {
  struct Zero {
    Term term;
    bool isUnsigned, isAdded;
  };
  enum class Action : uint8_t { Multiply, Divide, Add, Subtract };
  struct Step {
    Action action;
    Term by;
  };

  /// The largest block in which only the codes change.
  Shape findBlock() const;
  /// Gives a `!qnt.tensor` like `root`, with signed codes of a byte each. It is
  /// null if the zero points may not fit their type.
  Value assemble(ImplicitLocOpBuilder &builder, Value root,
                 RangeFinder &ranges) const;

  Term codes;
  bool isUnsigned = false;
  SmallVector<Zero, 1> zeros;
  /// Is subtracted too.
  int64_t constantZero = 0;
  SmallVector<Step, 2> steps;
};

/// One plane of a quantized tensor, where `map` finds the tensor's elements.
Term findInPlane(Value plane, Type quantized, AffineMap map);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_CODEFORMULA_H
