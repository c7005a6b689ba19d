//===- Costs.h - The constants of the GPU's cost model --------------------===//
//
// Costs are cycles of one multiprocessor, measured on an H100 SXM with the
// shapes of Llama-3-8B. `tools/scripts/fit_costs.py gpu` times each family over
// its tilings, and prints the values that fit those times best.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_GPU_COSTS_H
#define QNT_LIB_KERNEL_GPU_COSTS_H

#include "Kernel/Ops/Matmul/Problem.h"

namespace mlir::qnt::gpu_costs {

/// What dynamic extents are taken to be.
inline constexpr int64_t usualExtent = 4096;
/// With dynamic rows, a kernel is chosen for each of these counts.
inline constexpr int64_t usualRows[] = {1,   8,   16,  32,  64,  128,
                                        192, 256, 384, 512, 2048};

inline int64_t guess(int64_t extent) {
  return extent == dynamicExtent ? usualExtent : std::max<int64_t>(extent, 1);
}

/// The cost of a kernel without tensor cores, which any other beats.
inline constexpr double withoutTensorCores = 1e30;
/// Up to so many rows, the batch kernel is as fast as memory, and none is
/// faster.
inline constexpr int64_t mostMemoryBoundRows = 16;

// The row kernel.

/// A block that left room for another would often get one of the same kernel as
/// its neighbor, and take twice as long while other multiprocessors idle.
inline constexpr int64_t rowWarps = 32;
/// The longest row, and the most items, that leave room for the L1 cache.
inline constexpr int64_t longestRow = 32768, mostRowItems = 512;
/// What the driver keeps of a block's shared memory, what aligning takes, and
/// room for a norm's sums.
inline constexpr int64_t reservedSharedBytes = 2560;

// The vector kernel.

/// From so many steps along K on, a block keeps all its warps. With fewer, it
/// has about half of them if a multiprocessor gets over so many blocks.
inline constexpr int64_t longVectorSteps = 40, fewVectorBlocks = 3;

// The batch kernel.

/// With many rows, loading activations bounds it. A multiprocessor then gets
/// through so many weights in a cycle, with operands of a byte and wider ones.
inline constexpr int64_t byteWeightsPerCycle = 20, wideWeightsPerCycle = 12;
/// In steps along K: the wait for memory in each turn, and at the end of a
/// wave.
inline constexpr int64_t turnLatency = 4, waveLatency = 8;
/// The slowdown from checks for the end of K, or from loading scales twice.
inline constexpr double irregularSteps = 1.2;
/// With more registers, too few warps are left to hide latency.
inline constexpr int64_t mostRegisters = 168;
/// So many tiles of 32 columns for each multiprocessor fill the memory system
/// with short stretches of K.
inline constexpr int64_t saturatingBlocks = 4;
/// A block that is alone on its multiprocessor must hide latency by itself.
/// From so many steps along K on, it gets up to so many warps for that.
inline constexpr int64_t fewestLoneSteps = 64, mostLoneWarps = 24;

// The batch kernel, where it folds steps along K into its unused rows.

/// The bits of each column that a warp loads at once: 2 KiB for 16 columns.
/// Many warps with that much in flight beat fewer with more.
inline constexpr int64_t columnBitsInFlight = 1024;
/// Several scales to a step make a long chain of instructions. With up to so
/// many blocks on a multiprocessor nothing hides it, and the work is *serial*.
inline constexpr int64_t mostSerialBlocks = 2;
/// Up to so many stretches of K get a warp each; more if the work is serial.
inline constexpr int64_t mostOwnStretches = 10, mostOwnSerialStretches = 20;
/// The fewest warps that a block may have for more stretches. One with a lookup
/// table has that to fill, and to find room for.
inline constexpr int64_t fewestFoldingWarps = 4, fewestLookupWarps = 8;

// The prefill kernel.

/// Outputs of one stage that `mma.sync` finishes in a cycle, and bytes that a
/// multiprocessor gets from the L2 cache in one.
inline constexpr int64_t mmaOutputsPerCycle = 16, l2BytesPerCycle = 32;
/// A warp's time to decode one stage.
inline constexpr int64_t prefillDecoding = 550;
/// Filling the ring and storing the results: for a tile, and for each row.
inline constexpr int64_t prefillTile = 2000, prefillRow = 24;
/// How many times as long a stage of `f32` takes, with its three products.
inline constexpr int64_t splitProducts = 4;

// The warpgroup kernel.

/// A stage that the tensor cores bound: for itself, and for each row.
inline constexpr int64_t wgmmaStage = 100, wgmmaRow = 4;
/// A stage that one warp's chain of decoding and multiplying bounds: with
/// operands of a byte, with wider ones, and for each two rows.
inline constexpr int64_t byteChain = 470, wideChain = 560, chainRowPair = 3;
/// Each further time that a stage's sums are scaled, and each row of that.
inline constexpr int64_t promotion = 100, promotionRow = 2;
/// With two sets of sums, a tile of more rows has few registers to spare, and
/// some heights spill.
inline constexpr int64_t mostRoomyRows = 176;
/// With several scales in a stage, taller tiles are slower.
inline constexpr int64_t mostRowsInShortBlocks = 128;
/// With scales by block, a tile of this height spills, and a taller one is slow
/// to finish.
inline constexpr int64_t tallTileRows = 192;
/// Finishing a tile, each of its rows, and one of over `tallTileRows` that has
/// scales by block.
inline constexpr int64_t wgmmaTile = 400, wgmmaTileRow = 4,
                         tallScaledTile = 5000;
/// Launching clusters, and filling the first stages.
inline constexpr int64_t wgmmaLaunch = 4000;

} // namespace mlir::qnt::gpu_costs

#endif // QNT_LIB_KERNEL_GPU_COSTS_H
