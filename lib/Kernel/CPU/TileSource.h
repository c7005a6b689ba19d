//===- TileSource.h - Where staged weights come from ----------------------===//

#ifndef QNT_LIB_KERNEL_CPU_TILESOURCE_H
#define QNT_LIB_KERNEL_CPU_TILESOURCE_H

#include "Shares.h"

namespace mlir::qnt {

/// The sizes of the staged kernel's blocks.
struct Blocking {
  explicit Blocking(const CpuTarget &cpu);

  /// Of a `FloatTile`.
  int64_t vectors;
  /// A *group* of staged weights fills about a quarter of the L1 cache. It is
  /// `kPerGroup` lines of `columns` floats.
  int64_t panels, columns, kPerGroup;
  /// Their activations fill a quarter of the L2 cache at most.
  int64_t rows;
};

/// Some neighboring groups of weights, along one stretch of K.
struct WeightBlock {
  Expr batch, firstPanel, groups;
  /// The stretch's length is a multiple of the source's `kMultiple`.
  Expr begin, length;
};

/// Turns weights of one kind into groups of floats.
class TileSource {
public:
  virtual ~TileSource() = default;

  /// Writes the groups one after another, divided by `unit`.
  virtual void stage(Expr task, const WeightBlock &block, Pointer to) const = 0;

  /// These ask for the next block while this one is multiplied: before number
  /// `tile` of `tiles`, and at step `k` of each tile.
  virtual void prefetchBeforeTile(const WeightBlock &next, Expr tile,
                                  Expr tiles) const {}
  virtual void prefetchInTile(const WeightBlock &next, Expr k) const {}

  int64_t groupsAtOnce = 1, kMultiple = 1;
  /// A power of two that is cheaper to apply to sums.
  float unit = 1;
};

std::unique_ptr<TileSource> createPanelSource(const ShareLoop &loop,
                                              const Blocking &blocking,
                                              StorageMatmulOp op,
                                              KernelAttr kernel);
/// For plain floats, and for quantized weights in their store.
std::unique_ptr<TileSource> createStoreSource(const ShareLoop &loop,
                                              const Blocking &blocking,
                                              StorageMatmulOp op);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_TILESOURCE_H
