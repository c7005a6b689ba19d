//===- GpuSchedule.h - Launches over a GPU's threads ----------------------===//

#ifndef QNT_LIB_CODEGEN_GPU_GPUSCHEDULE_H
#define QNT_LIB_CODEGEN_GPU_GPUSCHEDULE_H

#include "qnt/Codegen/Codec/Schedule.h"
#include "qnt/Target/GpuTarget.h"

namespace mlir::qnt {

inline constexpr int64_t warpSize = GpuTarget::warpSize;

/// On a launch that may start before the kernel before it has ended.
inline constexpr StringLiteral overlapsAttrName = "overlaps";

/// On a launch: how many of its blocks must fit on a multiprocessor.
inline constexpr StringLiteral residentAttrName = "resident";

/// On a launch: how many neighboring blocks make a cluster.
inline constexpr StringLiteral clusterAttrName = "cluster";

/// A matrix that the copy engine reads in tiles, with zeros past its edges. Its
/// start and the stride of its lines are multiples of 16 bytes.
struct TiledMatrix {
  Pointer data;
  int64_t length, stride;
  Expr lines;
  int64_t tileLength, tileLines;
  bool isSwizzled = false;
};

/// Memory that the threads of one block share.
struct SharedArray {
  Expr load(Expr index) const;
  void store(Expr index, Expr value) const;

  Value buffer;
};

class GpuSchedule : public Schedule {
public:
  GpuSchedule(Emitter &e, const GpuTarget &gpu) : Schedule(e), gpu(gpu) {}

  int64_t getRunLanes() const override { return 16; }
  int64_t getTeamSize(Expr items, Expr elements) const override;
  void forEachRun(ArrayRef<Expr> extents, ArrayRef<int64_t> cell,
                  function_ref<void(const Run &)> body) override;
  void forEachItem(Expr items, Expr elements, int64_t teamSize,
                   function_ref<void(Expr, const Team &)> body) override;
  Pointer getFault() override;

  using Body = function_ref<void(Expr block, Expr thread)>;
  /// `prefetch` runs while the call's previous kernel does, if they overlap.
  void launch(Expr blocks, int64_t threads, Body body, Body prefetch = nullptr);
  /// Of the device that a call runs on.
  Expr countMultiprocessors();
  /// Tensor maps for the next launch, of up to four matrices. They are in the
  /// host's frame, and the kernel gets them by value.
  Pointer describe(ArrayRef<TiledMatrix> matrices);
  static Pointer locateMap(Pointer maps, size_t index);
  /// These are for the body of a launch.
  SharedArray allocateShared(Type element, int64_t count);
  /// Aligned to 1024 bytes. A kernel may have one, and no `SharedArray` with
  /// it.
  Pointer allocateLargeShared(int64_t bytes);
  void fitBlocksOnMultiprocessor(int64_t blocks);
  void formClusters(int64_t blocks);
  void barrier();

  const GpuTarget &gpu;

protected:
  Expr reduceInTeam(Expr value, Combine combine, Expr thread, int64_t teamSize);

private:
  Pointer maps;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_GPU_GPUSCHEDULE_H
