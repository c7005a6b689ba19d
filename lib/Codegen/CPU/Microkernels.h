//===- Microkernels.h - The inner loops of the row kernel -----------------===//

#ifndef QNT_LIB_CODEGEN_CPU_MICROKERNELS_H
#define QNT_LIB_CODEGEN_CPU_MICROKERNELS_H

#include "PreparedRows.h"

namespace mlir::qnt {

/// A tile of outputs over one segment. Each lane is one output column.
struct Tile {
  /// Loads each vector's word, and prefetches.
  Exprs loadWords(Expr word, int64_t lanes) const;
  /// Asks for the weights of some steps later. Hardware prefetchers stop at
  /// each page, and alone reach far less bandwidth.
  void prefetch(Expr word, int64_t lanes) const;
  /// Carries `sums` through the words from `begin` to `end`.
  Exprs forEachWord(Expr begin, Expr end, int64_t unroll, Exprs sums,
                    function_ref<void(Expr, Exprs &)> addWord) const;

  /// The first prepared slot of each row.
  SmallVector<Pointer> slots;
  /// The first word of each vector of columns. The next is a panel row on.
  SmallVector<Pointer> weights;
  Expr wordCount;
};

class Microkernel {
public:
  virtual ~Microkernel() = default;

  /// The unscaled sums, row by row and then vector by vector.
  virtual Exprs sum(const Tile &tile) const = 0;

  SlotFormat slots;
};

/// Multiplies integers.
std::unique_ptr<Microkernel> createDotMicrokernel(CpuSchedule &schedule,
                                                  const Matmul &matmul);
/// For ternary weights and `f32` activations, which it only adds and subtracts.
std::unique_ptr<Microkernel> createLookupMicrokernel(CpuSchedule &schedule,
                                                     const Matmul &matmul);
/// Decodes weights to `f32` in registers.
std::unique_ptr<Microkernel> createFmaMicrokernel(CpuSchedule &schedule,
                                                  const Matmul &matmul);

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_CPU_MICROKERNELS_H
