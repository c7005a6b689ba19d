//===- Emitter.h - Control flow and memory of generated code --------------===//

#ifndef QNT_LIB_KERNEL_BUILDER_EMITTER_H
#define QNT_LIB_KERNEL_BUILDER_EMITTER_H

#include "Expr.h"
#include "mlir/IR/Builders.h"

namespace mlir::qnt {

class Target;

/// A builder for kernels. Indices are `i64`.
class Emitter : public ImplicitLocOpBuilder {
public:
  /// Inserts before `op`, with its location.
  Emitter(Operation *op, const Target &target);

  Expr wrap(Value value) { return {*this, value}; }
  Expr constant(Type element, Operand literal, int64_t lanes = 1);
  Expr index(Operand value);
  Expr integers(Type element, int64_t lanes,
                function_ref<int64_t(int64_t)> valueOfLane);
  Expr floats(ArrayRef<float> values);
  /// The `i32` vector 0, 1, 2 and so on.
  Expr iota(int64_t lanes);
  /// True in the first `count` lanes.
  Expr firstLanes(int64_t lanes, Expr count);
  Expr intrinsic(const Twine &name, Type result, ArrayRef<Expr> operands);

  /// Loops from `begin` up to `end`, carrying values from step to step.
  Exprs loop(Operand begin, Operand end, Operand step, ArrayRef<Expr> initial,
             function_ref<Exprs(Expr, Exprs)> body);
  void loop(Operand begin, Operand end, Operand step,
            function_ref<void(Expr)> body);

  /// A constant condition emits only the side that it takes.
  Exprs chooseAll(Expr condition, function_ref<Exprs()> ifTrue,
                  function_ref<Exprs()> ifFalse);
  Expr choose(Expr condition, function_ref<Expr()> ifTrue,
              function_ref<Expr()> ifFalse);
  void when(Expr condition, function_ref<void()> ifTrue,
            function_ref<void()> ifFalse = nullptr);

  const Target &target;
  const Type i8, i16, i32, i64, f32, f64;
};

/// An address of elements. Kernels read the same bytes as codes, words and
/// vectors, which is why they use pointers rather than memrefs.
class Pointer {
public:
  Pointer() = default;
  Pointer(Expr address, Type element) : address(address), element(element) {}

  explicit operator bool() const { return bool(address); }
  Expr getAddress() const { return address; }
  Type getElementType() const { return element; }
  Pointer operator+(Operand offset) const;
  Pointer as(Type other) const;
  /// Promises that vectors lie on multiples of their size, up to 16 bytes.
  Pointer aligned() const;
  /// Promises that accesses walk upward, so that each vector can prefetch what
  /// lies `skipped` elements and the target's usual distance ahead.
  Pointer streaming(Operand skipped = 0) const;
  /// Makes each vector prefetch what lies `distance` elements ahead.
  Pointer prefetching(Operand distance) const;
  Expr isMultipleOf(int64_t bytes) const;

  /// Only the first `count` lanes touch memory. The rest load as zero.
  Expr load(int64_t lanes = 1, Expr count = {}) const;
  void store(Expr value, Expr count = {}) const;
  /// Lanes outside `mask` touch no memory and are zero.
  Expr loadMasked(Expr mask) const;
  /// Lanes outside `mask` touch no memory and are zero.
  Expr gather(Expr offsets, Expr mask = {}) const;
  void prefetch() const;
  void atomicMax(Expr value) const;
  /// Returns the value before.
  Expr atomicIncrement() const;

private:
  /// Whether one plain vector access will do, and the alignment it may claim.
  std::pair<Expr, unsigned> checkVector(int64_t lanes, Expr count) const;
  void prefetchAhead(int64_t lanes) const;

  Expr address;
  /// In bytes, if the pointer is streaming.
  Expr lookahead;
  Type element;
  bool isAligned = false;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_BUILDER_EMITTER_H
