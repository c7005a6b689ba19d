//===- ElementLoop.h - Ops that compute each element on its own -----------===//
//
// These ops have one element for each block, or fewer, and read others from
// anywhere. One description serves kernels and `linalg` alike.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_OPS_ELEMENTLOOP_H
#define QNT_LIB_KERNEL_OPS_ELEMENTLOOP_H

#include "Dialect/Storage/StorageOps.h"
#include "Kernel/Codec/Views.h"

namespace mlir::qnt {

/// Coordinates have a lane for each element that is computed at once, and
/// elements are in their memory types.
class ElementLoop {
public:
  explicit ElementLoop(Emitter &e) : e(e) {}
  virtual ~ElementLoop() = default;

  using Reader = std::function<Expr(ArrayRef<Expr> position)>;
  /// Must be called outside `fill`.
  virtual Reader open(Value tensor, ArrayRef<Expr> extents) = 0;
  /// `compute` gives an element of each output, after about `work` steps.
  virtual void fill(ValueRange outputs, ArrayRef<Expr> extents, Expr work,
                    function_ref<Exprs(const Exprs &position)> compute) = 0;
  /// Room for so many `f32` within `fill`. Null where there are no pointers.
  virtual Pointer allocateLocal(int64_t count) { return {}; }

  Emitter &e;
};

/// The elements of a cell of a grid, in row-major order.
class CellWalk {
public:
  CellWalk(const Grid &grid, ArrayRef<Expr> cell);

  /// Of a whole cell.
  static Expr countElements(const Grid &grid);
  /// Past the end of a short cell, it is that of an earlier element.
  Exprs locate(Expr index) const;
  Expr exists(Expr index) const;

  Expr length;

private:
  Exprs reach(Expr index) const;

  const Grid &grid;
  Exprs origin, extents;
};

/// Of one plane of a tensor that has these logical extents.
Exprs getPlaneExtents(const Scheme &scheme, Plane plane,
                      ArrayRef<Expr> extents);

/// Reads what the super-block of a block multiplies by.
class FactorReader {
public:
  /// Without a `global`, it gives no factors.
  FactorReader(ElementLoop &loop, Value global, const Scheme &scheme,
               ArrayRef<Expr> extents);
  Parameters read(Exprs block) const;

private:
  const Scheme &scheme;
  ElementLoop::Reader global;
};

/// Reads `f32` scales and any offsets, which are then fit for super-blocks.
class IdealReader {
public:
  IdealReader(ElementLoop &loop, ValueRange planes, const Scheme &scheme,
              ArrayRef<Expr> counts);
  Parameters read(ArrayRef<Expr> block) const;

private:
  const Scheme &scheme;
  SmallVector<ElementLoop::Reader, 2> planes;
};

void compute(StorageSearchOp op, ElementLoop &loop);
void compute(StorageCalibrateSuperOp op, ElementLoop &loop);
void compute(StorageNestScalesOp op, ElementLoop &loop);
void compute(StorageFlattenScalesOp op, ElementLoop &loop);

template <typename OpTy>
using IsComputedByElement =
    decltype(compute(std::declval<OpTy>(), std::declval<ElementLoop &>()));

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_ELEMENTLOOP_H
