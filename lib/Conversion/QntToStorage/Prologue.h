//===- Prologue.h - Computing a matmul's left side in its kernel ----------===//

#ifndef QNT_LIB_CONVERSION_QNTTOSTORAGE_PROLOGUE_H
#define QNT_LIB_CONVERSION_QNTTOSTORAGE_PROLOGUE_H

#include "BodyBuilder.h"

namespace mlir::qnt {

/// The steps that compute a tensor row by row. An RMS norm has two: the squares
/// that are summed, and the elements, which take that sum. A layer norm has
/// three.
class Prologue {
public:
  /// There are no steps if `floats` is better read from its own buffer.
  Prologue(StorageBuilder &builder, Value floats, const Extents &extents);
  ~Prologue();

  bool isEmpty() const { return steps.empty(); }
  size_t size() const { return steps.size(); }
  Values getInputs() const;
  /// `op` has a region for each step.
  void moveInto(StorageMatmulOp op);

private:
  class Step;
  void findGroup(Value floats);

  /// Ops that only feed each other and the matmul. Unlike other ops, they may
  /// be computed more than once, since a norm reads its row twice.
  SmallPtrSet<Operation *, 8> group;
  std::vector<std::unique_ptr<Step>> steps;
  /// The element of a reduction that each of the first steps gives.
  SmallVector<std::pair<Operation *, Position>, 2> sums;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CONVERSION_QNTTOSTORAGE_PROLOGUE_H
