//===- GpuSchedule.h - Launches over a GPU's threads ----------------------===//

#ifndef QNT_LIB_KERNEL_GPU_GPUSCHEDULE_H
#define QNT_LIB_KERNEL_GPU_GPUSCHEDULE_H

#include "Kernel/Ops/Schedule.h"
#include "Kernel/Target/GpuTarget.h"

namespace mlir::qnt {

inline constexpr int64_t warpSize = GpuTarget::warpSize;

/// On a launch that may start before the kernel before it has ended.
inline constexpr StringLiteral dependentLaunchAttrName = "overlaps";

/// On a launch: how many of its blocks must fit on a multiprocessor.
inline constexpr StringLiteral residentAttrName = "resident";

/// On a launch: how many neighboring blocks make a cluster.
inline constexpr StringLiteral clusterAttrName = "cluster";

/// A matrix that the copy engine reads in tiles, with zeros past its edges. Its
/// start and the stride of its lines are multiples of 16 bytes.
struct TiledMatrix {
  Pointer data;
  Operand length, stride, lines;
  int64_t tileLength, tileLines;
  bool isSwizzled = false;
};

/// Memory that the threads of one block share.
struct SharedArray {
  Expr load(Expr index) const;
  void store(Expr index, Expr value) const;

  Value buffer;
};

/// Which calls of a matmul one of its kernels takes.
struct CallOffer {
  /// Whether the kernel is launched. It may depend on the buffers' alignment.
  Expr applies;
  /// Whether it might be, by the extents alone. The workspace is sized by this,
  /// since `f_workspace` sees no address.
  Expr mayApply;
};

class GpuSchedule : public Schedule {
public:
  /// `followsLaunch` says whether another kernel runs before the first of
  /// these.
  GpuSchedule(Emitter &e, const GpuTarget &gpu, bool followsLaunch)
      : Schedule(e), gpu(gpu), followsLaunch(followsLaunch) {}

  int64_t getRunLanes() const override { return 16; }
  int64_t getTeamSize(Expr items, Expr elements) const override;
  void forEachRun(ArrayRef<Expr> extents, ArrayRef<int64_t> cell,
                  function_ref<void(const Run &)> body) override;
  void forEachItem(Expr items, Expr elements, int64_t teamSize,
                   function_ref<void(Expr, const Team &)> body) override;
  void emitMatmul(StorageMatmulOp op) override;
  void prefetchEarly(function_ref<SmallVector<Pointer>()> locate) override;
  void emitAttention(StorageAttentionOp op) override;
  Pointer getFault() override;

  using Body = function_ref<void(Expr block, Expr thread)>;
  /// `prefetch` runs while the call's previous kernel does, if they overlap.
  void launch(Expr blocks, int64_t threads, Body body, Body prefetch = nullptr);
  /// The body must call `awaitPreviousKernel` before it reads what that kernel
  /// writes, and before it writes global memory itself.
  void launchEarly(Expr blocks, int64_t threads, Body body);
  void awaitPreviousKernel();
  /// Lets the next kernel start, once all blocks have come here. Its blocks
  /// then take whatever room these leave.
  void admitNextKernel();
  /// Of the device that a call runs on.
  Expr countMultiprocessors();
  /// Tensor maps for the next launch, of up to four matrices. They are in the
  /// host's frame, and the kernel gets them by value.
  Pointer encodeTensorMaps(ArrayRef<TiledMatrix> matrices);
  static Pointer locateMap(Pointer maps, size_t index);
  /// These are for the body of a launch.
  SharedArray allocateShared(Type element, int64_t count);
  /// Aligned to 1024 bytes. A kernel may have one.
  Pointer allocateLargeShared(int64_t bytes);
  void fitBlocksOnMultiprocessor(int64_t blocks);
  void formClusters(int64_t blocks);
  void barrier();
  /// The team of `size` neighbors that a thread is in.
  Team getTeam(Expr thread, int64_t size);
  /// Of an `i32` of each member.
  Expr findGreatest(Expr value, const Team &team);

  const GpuTarget &gpu;

private:
  Expr reduceInTeam(Expr value, Combine combine, Expr thread, int64_t teamSize);

  bool followsLaunch;
  Pointer maps;
  /// The current kernel's wait for the one before it, if it has one.
  Operation *wait = nullptr;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_GPUSCHEDULE_H
