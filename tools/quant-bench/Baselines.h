//===- Baselines.h - The scalar loop, and the machine's limits ------------===//

#ifndef QNT_TOOLS_QUANT_BENCH_BASELINES_H
#define QNT_TOOLS_QUANT_BENCH_BASELINES_H

#include <cstddef>
#include <cstdint>

namespace mlir::qnt {

/// One row by `sizeK` x `columns` weights of a byte each: add for +1, subtract
/// for -1, skip 0, and scale once for each output.
void multiplyScalar(const float *x, const int8_t *weights, float scale,
                    int64_t sizeK, int64_t columns, float *y);

/// Touches every cache line, in several streams.
void readMemory(const char *data, size_t bytes);

/// These run multiply-adds in registers of `lanes` words, and return how many.
/// That is 0 on a CPU that they don't know.
int64_t multiplyFloats(int64_t lanes);
int64_t multiplyBytes(int64_t lanes, bool dotsIntoWords);
/// The same for bytes in AMX's tiles, which the process must be allowed.
int64_t multiplyTiles();

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_BENCH_BASELINES_H
