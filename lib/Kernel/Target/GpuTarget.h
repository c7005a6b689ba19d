//===- GpuTarget.h - An NVIDIA GPU and its primitives ---------------------===//

#ifndef QNT_LIB_KERNEL_TARGET_GPUTARGET_H
#define QNT_LIB_KERNEL_TARGET_GPUTARGET_H

#include "Target.h"
#include "qnt/Format/Support.h"

namespace mlir::qnt {

/// The operands of a `wgmma`, whose right side is *sheets* of swizzled lines.
struct WgmmaForm {
  ElementKind left, right;
  /// From a sheet to the next, which has the lines' next 128 bytes.
  int64_t sheetBytes = 0;
  /// Whether each line is one k. Else it is one column of the product.
  bool isTransposed = false;
};

/// The codes and the scales of a block-scaled `mma.sync`, and its blocks along
/// K.
struct ScaledForm {
  ElementKind value, scale;
  int64_t blocks;
};

class GpuTarget : public Target {
public:
  static constexpr int64_t warpSize = 32;

  static Expected<GpuTarget> create(StringRef chip);
  /// The newest chip whose code runs at a compute capability such as 90.
  static Expected<GpuTarget> forCapability(int capability);

  /// The `#nvvm.target` of a `gpu.module`.
  Attribute getAttribute(MLIRContext *context) const;

  /// How many warps a multiprocessor holds if each thread has so many
  /// registers.
  static int64_t countResidentWarps(int64_t registers) {
    return 4 * std::clamp<int64_t>(512 / llvm::alignTo(registers, 8), 2, 8);
  }

  Expr roundEven(Expr values) const override;
  Expr encodeFloat(Expr values, ElementKind kind) const override;
  Expr roundToBf16(Expr values) const override;

  /// 2^x of an `f32`, within 2 units in the last place. Subnormals become 0.
  Expr powerOfTwo(Expr x) const;
  /// Keeps the loads before it from being put off until their first use.
  void finishLoads(Emitter &e) const;
  /// Adds the four products of unsigned and signed bytes to an `i32`.
  Expr dot(Expr sum, Expr unsignedBytes, Expr signedBytes) const;
  /// The value of the thread whose lane in the warp is this one's xor `mask`.
  Expr shuffleXor(Expr value, int64_t mask) const;
  /// Byte `i` of the result is the byte of `high:low` that nibble `i` names.
  Expr permuteBytes(Expr low, Expr high, int64_t selector) const;

  /// With `hasDependentLaunch`, a kernel may start once the one before it
  /// allows, and must wait for that one before it touches memory. It may
  /// prefetch.
  void launchDependents(Emitter &e) const;
  void waitForPreviousKernel(Emitter &e) const;
  void prefetch(Pointer data) const;
  /// A whole stretch, in multiples of 16 bytes. All of a warp's threads call
  /// it.
  void prefetch(Pointer data, Expr bytes, Expr lane) const;
  /// Into this multiprocessor's own cache, and so only after that wait.
  void prefetchToL1(Pointer data) const;
  /// What an earlier kernel may still be writing. No cache keeps it.
  Expr peek(Pointer data) const;

  /// Words of global memory that are read once, and so skip the L1 cache.
  Expr loadOnce(Pointer words, int64_t lanes) const;
  /// The value of the thread whose lane is the low five bits of `lane`.
  Expr shuffleIndex(Expr value, Expr lane) const;
  /// Of an `i32` of each thread of the warp. It needs `hasTensorCores`.
  Expr findGreatest(Expr value) const;
  /// As `i32`, a number that a warp's threads agree on. This way `ptxas` knows.
  Expr shareInWarp(Expr number) const;
  Expr permuteBytes(Expr low, Expr high, Expr selector) const;
  /// Thread t of four gets word t of each.
  Exprs transposeInQuad(ArrayRef<Expr> own, Expr thread) const;
  /// `(word & mask) | bits`, in one instruction even if both are constants.
  Expr maskAndSet(Expr word, int64_t mask, Expr bits) const;

  // These hold two `f16` or `bf16` in an `i32`, the first in its low half.
  Expr packPair(ElementKind kind, Expr first, Expr second) const;
  Expr fmaPairs(ElementKind kind, Expr a, Expr b, Expr addend) const;
  /// From two E4M3 in an `i16`, with `multipliesFp8`. The pair is of `f16`.
  Expr widenFp8(Expr bytes) const;
  /// Four pairs of `f16` from eight E2M1, with `convertsFp4`.
  Exprs widenFp4(Expr word) const;

  /// A warp's `mma.sync` of 16 x 8 sums, over 32 bytes along K. `a` is four
  /// words, `b` two, and `accumulators` four. Fragments.h draws them.
  /// `f32` may give several such steps at once, which then share the work
  /// around its three products.
  void mmaSync(ElementKind operand, ArrayRef<Expr> a, ArrayRef<Expr> b,
               MutableArrayRef<Expr> accumulators) const;
  /// The same with a byte of scale for each block, the first lowest. Thread 0
  /// of quad g has those of row g of both sides, and thread 1 those of row g +
  /// 8 of `a`. Unless it `scalesBlocks`, shuffles and arithmetic stand in for
  /// it.
  void mmaScaled(ScaledForm form, ArrayRef<Expr> a, Expr aScales,
                 ArrayRef<Expr> b, Expr bScales,
                 MutableArrayRef<Expr> accumulators) const;
  /// `ldmatrix` of four matrices, whose rows the threads point to.
  Exprs ldmatrix(Pointer shared) const;
  /// `cp.async` of 16 bytes. Copies end in the order of their groups.
  void startCopy(Pointer shared, Pointer global) const;
  void endCopyGroup(Emitter &e) const;
  void waitForCopies(Emitter &e, int64_t pendingGroups) const;

  // These need `hasWarpgroups`. A barrier is an `mbarrier` in shared memory.
  void initBarrier(Pointer barrier, int64_t arrivals) const;
  /// Waits until the whole cluster sees the barriers that were initialized.
  void publishToCluster(Emitter &e) const;
  /// Waits for all threads of the cluster, and for their stores.
  void synchronizeCluster(Emitter &e) const;
  /// The same place in the shared memory of the cluster's `block`.
  Pointer locateInCluster(Pointer shared, Expr block) const;
  /// Threads that `takePart` arrive at the barrier of the cluster's `block`.
  void arrive(Pointer barrier, Expr block, Expr takesPart) const;
  /// The phase then also lasts until copies have brought so many bytes.
  void arriveExpecting(Pointer barrier, int64_t bytes) const;
  void waitFor(Pointer barrier, Expr parity) const;
  /// Copies the tile at an element of a line, as a tensor map describes it, to
  /// the same place in the first `blocks` of the cluster, or else in this one.
  void startTmaCopy(Pointer shared, Pointer map, Expr element, Expr line,
                    Pointer barrier, int64_t blocks = 1) const;
  /// Changes how many each thread of this warpgroup has, up or down.
  void setRegisters(Emitter &e, int64_t count, bool isMore) const;
  /// Starts a group of `wgmma` for one tile of sums from each list of `a`,
  /// which has four words for every 32 bytes along K. Unless it `accumulates`,
  /// the sums start from zero.
  void issueWgmma(WgmmaForm form, ArrayRef<Exprs> a, Pointer rows,
                  MutableArrayRef<Expr> accumulators, bool accumulates) const;
  /// Lets `wgmma` see what this thread has written to shared memory.
  void publishToWgmma(Emitter &e) const;
  /// Waits until at most so many groups are left, and passes on `accumulators`.
  void waitForWgmma(Emitter &e, int64_t pendingGroups,
                    MutableArrayRef<Expr> accumulators = {}) const;

  StringRef chip;
  bool hasTensorCores = false, multipliesFp8 = false, hasWarpgroups = false;
  bool convertsFp4 = false, scalesBlocks = false;
  /// The most that one block may have.
  int64_t sharedBytes = 0;
  bool hasDependentLaunch = false;
  /// Of the architecture's flagship. It only guides tuning.
  int64_t multiprocessors = 0;

private:
  GpuTarget() = default;

  void mmaSyncF32(ArrayRef<Expr> a, ArrayRef<Expr> b,
                  MutableArrayRef<Expr> accumulators) const;

  /// Inline PTX, whose operands are numbered results first. The first `tied`
  /// inputs are the results' values before. Shared pointers take 32 bits.
  static Exprs assemble(Emitter &e, const Twine &text, ArrayRef<Type> results,
                        ArrayRef<Expr> inputs, bool isPure = false,
                        size_t tied = 0);

  int capability = 0, ptxVersion = 0;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_TARGET_GPUTARGET_H
