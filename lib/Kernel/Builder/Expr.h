//===- Expr.h - Generated scalars and vectors, with operators -------------===//
//
// Kernels are mostly arithmetic, which reads best as arithmetic:
//
//   Expr codes = (words >> 2 * plane) & 0x03030303;
//
// emits an `arith.shrui` and an `arith.andi`. Literals take the other operand's
// type, scalars are broadcast, and constants fold at once.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_BUILDER_EXPR_H
#define QNT_LIB_KERNEL_BUILDER_EXPR_H

#include "mlir/IR/Value.h"

namespace mlir::qnt {

class Emitter;

/// A scalar or a 1-D vector. A scalar counts as having one lane.
class Expr {
public:
  Expr() : emitter(nullptr) {}
  Expr(Emitter &emitter, Value value) : emitter(&emitter), value(value) {}

  explicit operator bool() const { return bool(value); }
  Value get() const { return value; }
  Emitter &getEmitter() const { return *emitter; }
  Type getElementType() const;
  int64_t lanes() const;
  /// The value of a constant integer scalar.
  std::optional<int64_t> getConstant() const;

  /// Converts each lane's value. Integers count as signed.
  Expr to(Type element) const;
  /// Zero-extends or truncates integers.
  Expr toUnsigned(Type element) const;
  /// The same bits as other elements, in as many lanes as that takes.
  Expr bitcast(Type element) const;
  Expr shiftRightSigned(int64_t bits) const;

  /// Broadcasts a scalar, and leaves a vector as it is.
  Expr splat(int64_t count) const;
  Expr lane(int64_t index) const;
  /// Lanes `pick(0)` to `pick(count - 1)` of this followed by `other`.
  Expr shuffle(int64_t count, function_ref<int64_t(int64_t)> pick,
               Expr other = {}) const;
  Expr slice(int64_t start, int64_t count, int64_t stride = 1) const;

private:
  Emitter *emitter;
  Value value;
};

using Exprs = SmallVector<Expr, 4>;

/// An `Expr` or a literal.
struct Operand {
  Operand(Expr expr) : expr(expr) {}
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Operand(T literal) : real(double(literal)) {
    if constexpr (std::is_integral_v<T>)
      integer = int64_t(literal);
  }

  /// This operand with the element type of `like`, if it is a literal.
  Expr materialize(Expr like) const;

  Expr expr;
  int64_t integer = 0;
  double real = 0;
};

// Integer division and `>>` are unsigned. Comparisons are signed, and false for
// NaN. `min` and `max` give their second operand if either is NaN.
Expr operator+(Operand a, Operand b);
Expr operator-(Operand a, Operand b);
Expr operator*(Operand a, Operand b);
Expr operator/(Operand a, Operand b);
Expr operator%(Operand a, Operand b);
Expr operator&(Operand a, Operand b);
Expr operator|(Operand a, Operand b);
Expr operator^(Operand a, Operand b);
Expr operator<<(Operand a, Operand b);
Expr operator>>(Operand a, Operand b);
Expr operator~(Expr a);
Expr operator<(Operand a, Operand b);
Expr operator>(Operand a, Operand b);
Expr operator<=(Operand a, Operand b);
Expr operator>=(Operand a, Operand b);
Expr equal(Operand a, Operand b);
Expr isNan(Expr a);
Expr abs(Expr floats);
Expr min(Operand a, Operand b);
Expr max(Operand a, Operand b);
Expr ceilDiv(Operand a, Operand b);
Expr fma(Expr a, Expr b, Expr addend);
/// `a * b + addend`, fused where that is one instruction.
Expr multiplyAdd(Expr a, Expr b, Expr addend);
Expr select(Expr condition, Operand ifTrue, Operand ifFalse);

using Combine = function_ref<Expr(Expr, Expr)>;
inline Expr add(Expr a, Expr b) { return a + b; }

/// Joins scalars, or vectors of one type, end to end.
Expr concat(ArrayRef<Expr> parts);
/// Combines the upper half of the lanes with the lower, until `count` are left.
Expr foldLanes(Expr vector, Combine combine, int64_t count = 1);
/// Whether every lane is true.
Expr all(Expr conditions);
/// Transposes as many vectors as each has lanes.
Exprs transpose(Exprs rows);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_BUILDER_EXPR_H
