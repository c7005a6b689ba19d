//===- Costs.h - The constants of the CPU's cost model --------------------===//
//
// The unit is one row in the kernel for few rows. Each threshold is the row
// count at which two families' times cross, for 4096 x 4096 weights on two
// cores of a Zen 3 (AVX2) or a Zen 5 (AVX-512). `tools/scripts/fit_costs.py
// cpu` times both families of each pair, and prints the crossing.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_CPU_COSTS_H
#define QNT_LIB_KERNEL_CPU_COSTS_H

#include <cstdint>

namespace mlir::qnt::cpu_costs {

/// The fewest rows for which the table kernel beats a row kernel: the dot
/// kernel, and the lookup kernel with vectors of up to 8 floats and of more.
inline constexpr int64_t tableBeatsDot = 15, tableBeatsLookup = 4,
                         tableBeatsWideLookup = 12;
/// Fewer columns don't repay building the tables.
inline constexpr int64_t fewestTableColumns = 256;
/// The fewest rows for which staging weights from their store beats decoding
/// them in registers.
inline constexpr int64_t stagingBeatsDecoding = 8;
/// With fewer columns, staging would leave most lanes empty.
inline constexpr int64_t fewestStagedColumns = 4;
/// Where the FMA kernel decodes weights through `f16`, staging beats it from so
/// many rows on, for each two vector registers.
inline constexpr int64_t stagedRowsPerRegisterPair = 3;
/// With AVX2, decoding for so many tiles of six rows costs less than staging,
/// unless it takes a table.
inline constexpr int64_t tallTilesBeatStaging = 3;
/// The fewest rows for which staging bytes beats decoding them in registers:
/// in base 3 with AVX2; in base 3 with AVX-512, or with split fields or
/// super-blocks; and otherwise with AVX-512.
inline constexpr int64_t stagedBase3BeatsDot = 4, stagedBytesBeatDot = 24,
                         stagedNibblesBeatDot = 96;
/// How much faster than on vectors a row is on a matrix unit, roughly.
inline constexpr double matrixSpeedup = 8;
/// The fewest rows for a matrix unit: of integers, of `bf16`, and of integers
/// that become `bf16`. These three are estimates, from counts of instructions.
inline constexpr int64_t tilesBeatDot = 12, matricesBeatFma = 6,
                         floatTilesBeatDot = 20;
/// The fewest rows for which `vdpbf16ps` repays staging the weights as `bf16`.
inline constexpr int64_t pairsBeatFma = 13;
/// No threshold lies past this many rows.
inline constexpr int64_t mostRowsCompared = 128;

/// The cost of a kernel that takes the same time for each row.
inline double byRow(int64_t rows) { return double(rows); }

/// The cost of a kernel that has a setup, and is faster than one `byRow` from
/// `breakEven` rows on. Only that crossing is measured.
inline double withSetup(int64_t rows, int64_t breakEven, double speedup = 2) {
  double crossing = double(breakEven) - 0.5;
  return crossing + (double(rows) - crossing) / speedup;
}

} // namespace mlir::qnt::cpu_costs

#endif // QNT_LIB_KERNEL_CPU_COSTS_H
