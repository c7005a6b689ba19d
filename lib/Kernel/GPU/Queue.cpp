//===- Queue.cpp - Slots of shared memory that warps hand on --------------===//

#include "Queue.h"

using namespace mlir;
using namespace mlir::qnt;

void Queue::init(int64_t fillers, int64_t emptiers) const {
  for (int64_t slot : llvm::seq(size)) {
    gpu.initBarrier(barriers + slot, fillers);
    gpu.initBarrier(barriers + (size + slot), emptiers);
  }
}

Expr Queue::advance(Expr turn, Operand count) const {
  Expr later = turn + count;
  if (count.expr || count.integer > 1)
    return later % (2 * size);
  return select(later < 2 * size, later, 0);
}

Pointer Queue::awaitEmpty(Expr turn) const {
  gpu.waitFor(getEmptyBarrier(turn),
              (turn < size).toUnsigned(turn.getElementType()));
  return locate(turn);
}

Pointer Queue::awaitFull(Expr turn) const {
  gpu.waitFor(getFullBarrier(turn),
              (turn >= size).toUnsigned(turn.getElementType()));
  return locate(turn);
}
