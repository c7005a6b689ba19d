//===- Indexing.h - Finding an element's code and scale -------------------===//

#ifndef QNT_LIB_REFERENCE_INDEXING_H
#define QNT_LIB_REFERENCE_INDEXING_H

#include "Numbers.h"
#include "Ops.h"

namespace mlir::qnt::reference {

/// Calls `visit(position, index)` for each element, in row-major order.
template <typename Visit>
void forEachPosition(ArrayRef<int64_t> shape, Visit visit) {
  Shape position(shape.size(), 0);
  for (int64_t i = 0, end = countElements(shape).value_or(0); i < end; ++i) {
    visit(ArrayRef<int64_t>(position), i);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis])
        break;
      position[axis] = 0;
    }
  }
}

/// A tensor cut into rectangles: blocks, or the units of a store.
class Grid {
public:
  Grid(ArrayRef<int64_t> shape, Shape cell)
      : shape(shape), cell(std::move(cell)) {
    for (auto [extent, divisor] : llvm::zip(shape, this->cell))
      counts.push_back(countGroups(extent, divisor));
  }

  /// The row-major index of the rectangle that holds an element.
  int64_t find(ArrayRef<int64_t> position) const {
    int64_t index = 0;
    for (auto [at, count, extent] : llvm::zip(position, counts, cell))
      index = index * count + (extent == 1   ? at
                               : at < extent ? 0
                                             : at / extent);
    return index;
  }

  /// Calls `visit(position, index)` for each element of one rectangle, in
  /// row-major order. Both are relative to the whole tensor.
  template <typename Visit>
  void forEachElement(int64_t rectangle, Visit visit) const {
    Shape origin(shape.size()), extents(shape.size()), position(shape.size());
    for (size_t axis = shape.size(); axis-- > 0; rectangle /= counts[axis]) {
      origin[axis] = rectangle % counts[axis] * cell[axis];
      extents[axis] = std::min(cell[axis], shape[axis] - origin[axis]);
    }
    forEachPosition(extents, [&](ArrayRef<int64_t> offset, int64_t) {
      int64_t index = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        position[axis] = origin[axis] + offset[axis];
        index = index * shape[axis] + position[axis];
      }
      visit(ArrayRef<int64_t>(position), index);
    });
  }

  Shape shape, cell, counts;
};

/// Reads and writes single codes in any store.
class CodeAccess {
public:
  CodeAccess(HostTensor codes, const Scheme &scheme, ArrayRef<int64_t> shape);

  /// Codes that are all 0, padding included.
  static Expected<CodeAccess> create(const Scheme &scheme,
                                     ArrayRef<int64_t> shape);

  int get(ArrayRef<int64_t> position) const;
  /// The code there must still be 0.
  void set(ArrayRef<int64_t> position, int code);
  /// Whether the bits that hold an element spell a value.
  bool isValid(ArrayRef<int64_t> position) const;

  HostTensor codes;

private:
  unsigned getSlot(ArrayRef<int64_t> position) const;
  /// Where codes cross words: the word that has a bit of one, and its place.
  std::pair<int64_t, unsigned> findBit(ArrayRef<int64_t> position,
                                       unsigned bit) const;

  const Scheme &scheme;
  const ValueInfo &value;
  Grid units;
};

/// The row-major index of a position, whose axes broadcast.
int64_t linearize(ArrayRef<int64_t> position, ArrayRef<int64_t> shape);

/// A block's scale before it is rounded, and the low end of its range.
struct IdealBlock {
  float scale, low;
};

IdealBlock calibrateBlock(const HostTensor &source, const Grid &blocks,
                          int64_t block, const Scheme &scheme,
                          Calibration calibration);

/// The parameters of each block, from the storage tensors after the codes.
std::vector<BlockParameters> decodeParameters(ArrayRef<HostTensor> parameters,
                                              const Scheme &scheme,
                                              ArrayRef<int64_t> shape);

/// Refuses a tensor whose shape isn't that of `part`.
Error checkShape(const HostTensor &tensor, const StoragePart &part,
                 ArrayRef<int64_t> logicalShape);

} // namespace mlir::qnt::reference

#endif // QNT_LIB_REFERENCE_INDEXING_H
