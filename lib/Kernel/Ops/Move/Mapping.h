//===- Mapping.h - Where a layout op's elements come from -----------------===//

#ifndef QNT_LIB_KERNEL_OPS_MOVE_MAPPING_H
#define QNT_LIB_KERNEL_OPS_MOVE_MAPPING_H

#include "Dialect/Storage/StorageOps.h"
#include "Format/Movement.h"
#include "Kernel/Ops/Schedule.h"

namespace mlir::qnt {

/// The operands of a `storage.move`. As everywhere in kernels, a tensor of rank
/// 0 has one axis of 1.
class Mapping {
public:
  Mapping(Emitter &e, StorageMoveOp op);

  struct Source {
    ValueRange storage;
    /// Null if it is plain.
    const Scheme *scheme;
    Exprs extents;
    /// The extents of the result's part that comes from it.
    Exprs share;
    /// Where that part starts along the axis of `concat`.
    Expr start;
  };

  /// From a position in a source's share to one in the source. Coordinates may
  /// be vectors, and every lane must exist.
  Exprs map(const Source &source, ArrayRef<Expr> position) const;
  /// From a position in a source's share to one in the result.
  Exprs place(const Source &source, Exprs position) const;
  /// Along the result's last axis, if it is one along the source's.
  std::optional<Walk> getLastWalk(const Source &source) const;

  /// Reports any index that is out of range. The word that it returns is then
  /// set, and is null if there are no indices.
  Pointer checkIndices(Schedule &schedule) const;

  Movement movement;
  SmallVector<Source, 1> sources;
  Exprs extents;
  /// The indices, if they aren't bufferized.
  Value indexTensor;

private:
  Expr loadIndices(ArrayRef<Expr> position) const;

  Emitter &e;
  Pointer indices;
  Exprs indexExtents, offsets, steps;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MOVE_MAPPING_H
