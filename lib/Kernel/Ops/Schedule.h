//===- Schedule.h - How a machine spreads independent work ----------------===//
//
// The codec says what happens to a run or a block. A schedule supplies the loop
// nest around it, and each call makes one kernel.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_OPS_SCHEDULE_H
#define QNT_LIB_KERNEL_OPS_SCHEDULE_H

#include "Dialect/Storage/StorageOps.h"
#include "Kernel/Codec/Views.h"

namespace mlir::qnt {

/// Threads that work on one item together.
struct Team {
  static Team alone(Emitter &e) {
    return {1, e.index(0), [](Expr value, Combine) { return value; }};
  }

  int64_t size;
  /// This thread's number in the team.
  Expr member;
  /// Combines one scalar from each member, and gives all of them the result.
  std::function<Expr(Expr, Combine)> reduce;
  /// One member's scalar, in a team of 2 to `mostReaders`.
  std::function<Expr(Expr, int64_t)> read = nullptr;
  static constexpr int64_t mostReaders = 32;
};

class Schedule {
public:
  explicit Schedule(Emitter &e) : e(e) {}
  virtual ~Schedule() = default;

  /// The length of a run that suits the machine.
  virtual int64_t getRunLanes() const = 0;
  /// How many threads should share an item of so many elements.
  virtual int64_t getTeamSize(Expr items, Expr elements) const { return 1; }

  /// Visits the first run of each cell. `cell.back()` is the run's length.
  virtual void forEachRun(ArrayRef<Expr> extents, ArrayRef<int64_t> cell,
                          function_ref<void(const Run &)> body) = 0;
  /// Visits items of about `elements` elements each, some perhaps twice.
  virtual void forEachItem(Expr items, Expr elements, int64_t teamSize,
                           function_ref<void(Expr, const Team &)> body) = 0;

  /// Asks for memory while the kernel before still runs, where kernels overlap.
  /// `locate` may use only the run or the item that is being visited.
  virtual void prefetchEarly(function_ref<SmallVector<Pointer>()> locate) {}

  /// Follows the op's plan, through this machine's table of families.
  virtual void emitMatmul(StorageMatmulOp op) = 0;
  virtual void emitAttention(StorageAttentionOp op) = 0;

  /// The context's `qnt_rt_bad_index`, as `i64`.
  virtual Pointer getFault() = 0;
  /// Ends the call if a kernel has set that, where the host can tell.
  virtual void raiseFault() {}

  /// A length of runs that suits the machine, a line and the units along it.
  int64_t chooseRunLanes(Expr lineLength, int64_t unitWidth) const;
  /// Emits a kernel with that length of runs. Where lines may turn out short,
  /// it emits another for those, and chooses at run time.
  void forEachWidth(Expr lineLength, function_ref<void(int64_t)> kernel);
  /// Visits every run of a tensor. Runs suit units of `unitWidth`.
  void forEachPlainRun(ArrayRef<Expr> extents, int64_t unitWidth,
                       function_ref<void(const Run &)> body);
  /// Writes every unit of `codes`. Runs are a multiple of `runMultiple` long.
  void fillCodes(const CodeView &codes,
                 function_ref<Expr(const Run &)> getCodes,
                 int64_t runMultiple = 1);
  /// A kernel of one thread.
  void once(function_ref<void()> body);

  /// Memory of one thread, for the body of a kernel.
  Pointer allocateLocal(Type element, int64_t count);
  /// Workspace, aligned to a cache line.
  Pointer allocate(Type element, Operand count);
  Value allocateBuffer(Type element, Operand count);

  Emitter &e;

protected:
  Pointer getFaultIn(int64_t memory);

  /// Of the kernel that is being generated.
  Block *kernelBody = nullptr;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_SCHEDULE_H
