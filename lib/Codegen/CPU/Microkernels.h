//===- Microkernels.h - The inner loops of the row kernel -----------------===//

#ifndef QNT_LIB_CODEGEN_CPU_MICROKERNELS_H
#define QNT_LIB_CODEGEN_CPU_MICROKERNELS_H

#include "qnt/Target/CpuTarget.h"

namespace mlir::qnt {

/// A tile of outputs over one segment. Each lane is one output column.
struct Tile {
  /// The first prepared slot of each row.
  SmallVector<Pointer> slots;
  /// The first word of each vector of columns. The next is a panel row on.
  SmallVector<Pointer> weights;
  Expr wordCount;
  /// How many words on the weights are that will be needed soon.
  Operand wordsAhead = 32;
  /// Whether each four activations are already repeated across a vector.
  bool areSpread = false;
};

class Microkernel {
public:
  virtual ~Microkernel() = default;

  /// How many elements the activations of one word are prepared into.
  virtual int64_t getSlotLength() const = 0;
  /// Prepares the activations of one or more words.
  virtual void writeSlots(Pointer slots, Expr activations) const = 0;
  /// The unscaled sums, row by row and then vector by vector.
  virtual Exprs sum(const Tile &tile) const = 0;
};

/// For `i8` activations. Its sums are of activation x (weight + 1).
std::unique_ptr<Microkernel> createDotMicrokernel(Emitter &e,
                                                  const CpuTarget &cpu);
/// For `f32` activations, which it only adds and subtracts.
std::unique_ptr<Microkernel> createLookupMicrokernel(Emitter &e,
                                                     const CpuTarget &cpu);

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_CPU_MICROKERNELS_H
