//===- Warpgroups.h - The parts of the kernel that uses `wgmma` -----------===//
//
// Blocks stay for tile after tile, and their warps have three roles, which meet
// in two queues in shared memory:
//
//   a loader -> stages -> two warpgroups that multiply -> strips -> writers
//
// Two blocks make a cluster. They take the same rows, and each loads half of
// the activations for both.
//
// For a tile of 256 rows by 128 columns of `int4`, with `f16` activations,
// stage s is k = 64s..64s + 63:
//
//   bytes           hold                                   read by
//   0..32767        256 lines of 64 activations, swizzled  `wgmma` itself
//   32768..36863    8 panels x 8 words x 16 columns        warp w: panel w
//   36864..         8 panels x their scales x 16 columns   the same
//
// Lane 4g + t of warp w decodes columns 16w + 2g and the next, at k = 2t, 2t +
// 1, 2t + 8 and 2t + 9 of each of the stage's four products. Its 128
// accumulators are those two columns, in rows 2t and 2t + 1 of each eight. To
// *swizzle* is to store chunk c of 16 bytes of line r at place c ^ r % 8, so
// that the same chunk of eight lines lies in eight groups of banks.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_GPU_WARPGROUPS_H
#define QNT_LIB_KERNEL_GPU_WARPGROUPS_H

#include "Queue.h"
#include "TileWriter.h"

namespace mlir::qnt::warpgroups {

inline constexpr int64_t clusterSize = 2, multipliers = 8, writers = 3,
                         mostTileRows = 256;

struct Tile {
  Expr batch, firstRow, firstColumn;
  /// That exist. It is 0 where a cluster has a block to spare.
  Expr rows;
};

/// A stretch of K for one tile: swizzled lines of activations, and then the
/// panels' words, scales and zeros, and the rows' scales. Plain weights are
/// swizzled lines too, in place of those.
struct StageLayout {
  /// A matrix that has a line for each panel.
  struct Part {
    Pointer data;
    /// Of its lines: how many a panel has, and how many a stage.
    Expr count;
    int64_t perStage, offset;
    StorageExtent alongK;

    int64_t getItemBytes() const {
      return PanelLayout::width *
             data.getElementType().getIntOrFloatBitWidth() / 8;
    }
  };

  explicit StageLayout(const MmaMatmul &matmul);

  /// The first line that a stage has of a part.
  Expr findFirstLine(const Part &part, Expr stage) const;

  const MmaMatmul &matmul;
  int64_t kPerStage;
  /// So many elements of a stage's line have one of the rows' scales.
  int64_t kPerRowScale;
  Expr count;
  SmallVector<Part, 3> parts;
  int64_t weightsOffset, copiedBytes, rowScalesOffset, bytes;

private:
  void addPanels(const PanelView &panels);
};

/// Sixteen rows of a tile's results, rounded.
class Strips {
public:
  static constexpr int64_t rows = 16;

  static int64_t countBytes(const MmaMatmul &matmul);

  Strips(const MmaMatmul &matmul, Queue queue, Expr block, Expr lane);

  /// Takes a multiplier's sums, and returns the next turn.
  Expr fill(Expr turn, Expr warp, ArrayRef<Expr> accumulators,
            const SmallVectorImpl<ResultScales> &scales,
            ArrayRef<Expr> rowScales) const;
  /// Writes strips of a tile from `first` to `end`, `step` apart. `turn` is
  /// that of the tile's own first.
  void write(Expr turn, const Tile &tile, Expr first, Operand end,
             int64_t step) const;

  Queue queue;
  int64_t perTile;

private:
  Expr round(Expr first, Expr second) const;
  Expr settleNans(Expr words) const;

  const MmaMatmul &matmul;
  Emitter &e;
  Expr rank, lane;
  int64_t valueBytes, stride;
};

/// One of the warps that decode weights and multiply them.
class Multiplier {
public:
  Multiplier(const StageLayout &layout, const Queue &stages, Expr warp,
             Expr lane);

  /// A tile's sums go by panel, then by eight rows, then as `wgmma` gives them.
  /// It advances the turn.
  Exprs sumOverK(Expr &turn) const;

  /// How many the warp has in each tile.
  int64_t panels;

private:
  /// What a thread has read of a stage.
  struct Weights {
    /// Where plain floats lie, which are read as they are needed.
    Pointer plain;
    /// By panel, and then for each half of each product.
    SmallVector<Exprs, 2> words;
    /// By panel, then by product, for the thread's two columns.
    SmallVector<SmallVector<Parameters, 8>, 2> parameters;
  };

  Pointer locate(Pointer stage, const StageLayout::Part &part, int64_t panel,
                 Operand item) const;
  Expr findPlace(int64_t half) const;
  Weights read(Pointer stage, Expr index) const;
  Exprs readLines(Pointer weights, int64_t panel, int64_t product) const;
  Exprs readRows(Pointer weights, int64_t panel, int64_t product) const;
  /// Whether `readLines` gives this thread its two columns in reverse.
  Expr swapsColumns() const { return lane >= warpSize / 2; }
  Exprs decode(const Weights &weights, int64_t panel, int64_t product,
               int64_t term = 0) const;
  void release(Expr turn, Expr isReal) const;
  Exprs accumulate(Expr index, Exprs state) const;
  Exprs loadRowScales(Pointer stage, Operand k, int64_t first,
                      int64_t count) const;
  void addFaintBlocks(Pointer stage, int64_t panel, ArrayRef<Parameters> folded,
                      MutableArrayRef<Expr> totals) const;
  void addStage(Expr turn, Expr index, MutableArrayRef<Expr> totals) const;
  Exprs sumByStage(Expr &turn) const;

  const StageLayout &layout;
  const MmaMatmul &matmul;
  const GpuTarget &gpu;
  Emitter &e;
  const Queue &stages;
  Expr warp, lane;
  std::optional<Fragments> fragments;
  int64_t rows, kPerWord;
};

} // namespace mlir::qnt::warpgroups

#endif // QNT_LIB_KERNEL_GPU_WARPGROUPS_H
