//===- PanelRing.h - A warp's weights in shared memory --------------------===//

#ifndef QNT_LIB_KERNEL_GPU_PANELRING_H
#define QNT_LIB_KERNEL_GPU_PANELRING_H

#include "WarpColumns.h"

namespace mlir::qnt {

/// A *slot* of the ring holds one stretch of one panel: its words, and then its
/// scales and zeros.
struct SlotLayout {
  SlotLayout(const MatmulProblem &problem, const MmaPlan &plan, int64_t steps);

  /// The elements of K, and the words and blocks of a column.
  int64_t length, words, blocks;
  int64_t bytes;
  /// Whether stretches and blocks start together.
  bool isRegular;
};

/// One panel's columns, read from a slot. The warp copies and reads its slots
/// itself, and so needs no barrier of the block.
class RingColumns : public PanelColumns {
public:
  RingColumns(const MmaMatmul &matmul, const SlotLayout &layout, Expr lane)
      : PanelColumns(matmul, PanelLayout::width, lane), layout(layout),
        lane(lane.to(matmul.e.i32)) {}

  /// What lies past the end of K repeats what is before it.
  void startCopy(Pointer to, Expr panel, Expr stretch) const;

  Exprs loadWords(const KPosition &at, bool isAligned) const override;
  Exprs loadParameters(const KPosition &at) const override;

  /// Where the next loads read.
  Pointer slot;

private:
  Expr findByte(Expr word, Expr byte) const;
  /// Each plane of parameters that the loop needs, and where a slot has it.
  SmallVector<std::pair<Pointer, int64_t>, 2> listParameters() const;

  const SlotLayout &layout;
  Expr lane;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_PANELRING_H
