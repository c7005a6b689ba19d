//===- PanelDecoder.h - From the words of panels to operands --------------===//

#ifndef QNT_LIB_KERNEL_CPU_PANELDECODER_H
#define QNT_LIB_KERNEL_CPU_PANELDECODER_H

#include "Kernel/Ops/Matmul/Matmul.h"
#include "Kernel/Ops/Matmul/Problem.h"
#include "Kernel/Target/CpuTarget.h"

namespace mlir::qnt {

/// A word's *slice* `p` is the `p`th weight of each of its four bytes. Gives it
/// as `WeightBytes`, in `i32` lanes.
Expr getSlice(const CpuTarget &cpu, const Matmul &matmul, Expr words,
              int64_t slice);

/// Whether the FMA kernel decodes weights into memory as `f16`. They then serve
/// two tiles of registers, and cost little more than staged ones.
inline bool passesThroughHalves(const MatmulProblem &problem,
                                const CpuTarget &cpu) {
  return problem.getForm() == PanelForm::Bytes && cpu.convertsFromMemory;
}

/// Decodes panels into `f32`, before scales and zeros apply.
class FloatDecoder {
public:
  /// Must be made outside the kernel.
  FloatDecoder(const CpuTarget &cpu, const Matmul &matmul);

  /// How many vectors of rows to decode together, out of so many.
  int64_t countTogether(int64_t vectors) const;
  /// Gives each weight of a word, counted from `line`, for so many vectors of
  /// rows, and divided by `unit`. They come as (index in the word, values).
  void decode(Pointer line, Expr word, int64_t vectors,
              function_ref<void(int64_t, Expr)> use) const;

  /// Whether weights are `f16` but for `unit`, and `toHalves` gives their bits.
  bool areHalves() const;
  Expr toHalves(Expr bytes) const;

  ValueCodec values;
  /// A power of two that is cheaper to apply to sums.
  float unit = 1;

private:
  Exprs lookUp(Expr indices) const;

  const CpuTarget &cpu;
  const Matmul &matmul;
  /// Set if its entries are put together from bytes.
  SmallVector<float, 16> table;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CPU_PANELDECODER_H
