//===- Body.h - A storage op's scalar body, on runs -----------------------===//

#ifndef QNT_LIB_KERNEL_OPS_MAP_BODY_H
#define QNT_LIB_KERNEL_OPS_MAP_BODY_H

#include "Kernel/Codec/Views.h"

namespace mlir::qnt {

class Schedule;

/// Computes the body of a storage op.
class Body {
public:
  /// Must be made outside the kernel. `extents` are those of the loops.
  template <typename OpTy>
  Body(Emitter &e, OpTy op, ArrayRef<Expr> extents)
      : Body(e, op.getBody(), op.getBodyInputs(), op.getMaps(), extents) {}

  Body(Emitter &e, Region &region, ValueRange values, ArrayAttr maps,
       ArrayRef<Expr> extents);

  /// Gives a run of each output, in its memory type. The run lies along loop
  /// `axis`. `given` replaces the first arguments, in their memory types.
  Exprs compute(const Run &run, size_t axis, ArrayRef<Expr> given = {}) const;
  /// A run of one value of the body, in its memory type.
  Expr compute(Value value, const Run &run, size_t axis,
               ArrayRef<Expr> given) const;
  /// A run of one of the inputs, in its memory type.
  Expr load(size_t input, const Run &run, size_t axis) const;

  /// Where the inputs have their elements for a position, as far as their maps
  /// tell. Inputs that are *shared* along some loop, such as a norm's gains,
  /// are mostly much older than the others, and so in no cache.
  SmallVector<Pointer> locateInputs(ArrayRef<Expr> position,
                                    bool onlyShared = true) const;

  /// A length of runs along `axis` for which reads are consecutive. It is at
  /// most `lanes`, which is a power of two.
  int64_t shortenRuns(size_t axis, int64_t lanes) const;

  bool hasChecks() const;
  /// Emits `kernels`, which may compute the body, and reports any check of it
  /// that fails.
  void withChecks(Schedule &schedule, function_ref<void()> kernels);

private:
  struct Input {
    /// Null for a scalar.
    Pointer data;
    Expr scalar;
    AffineMap map;
  };
  class Evaluation;

  /// An input's element, and the distance to the next one along `axis`.
  std::pair<Pointer, Expr> locate(const Input &input, ArrayRef<Expr> position,
                                  size_t axis) const;

  Emitter &e;
  Block *block;
  Exprs extents;
  SmallVector<Input, 2> inputs;
  /// The context's `qnt_rt_bad_index`, if the body has checks.
  Pointer fault;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MAP_BODY_H
