//===- Tiles.h - Parts of plain and quantized tensors ---------------------===//

#ifndef QNT_LIB_DIALECT_QNT_INTERFACES_TILES_H
#define QNT_LIB_DIALECT_QNT_INTERFACES_TILES_H

#include "mlir/IR/Builders.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {

/// Consecutive positions of each axis.
using Cutout = SmallVector<Range, 4>;

/// Cuts tensors, and keeps the first reason why a cut is wrong.
class Cutter : public ImplicitLocOpBuilder {
public:
  Cutter(Location loc, OpBuilder &builder)
      : ImplicitLocOpBuilder(loc, builder) {}

  Cutout getWhole(Value tensor);
  static bool isWhole(const Range &range, int64_t extent);
  /// Whether it is sure to start on a multiple of `unit`, and to end on one or
  /// with the axis.
  static bool isAligned(const Range &range, int64_t extent, int64_t unit);
  /// Refuses a range that isn't. `unit` may be `wholeAxis`.
  void requireAligned(const Range &range, int64_t extent, int64_t unit,
                      const Twine &axis, StringRef units = "blocks");
  void refuse(const Twine &reason);

  Value cut(Value tensor, const Cutout &tile);
  /// For a tensor whose last axes are the tile's, or have an extent of 1.
  Cutout broadcast(Value tensor, ArrayRef<Range> tile);
  /// Where a plane holds a tile that doesn't cut through its elements.
  Cutout findInPlane(const StoragePart &part, const Cutout &tile);
  /// A copy of the op with other operands, whose result has the tile's shape.
  Operation *cloneFor(Operation *op, IRMapping &operands, const Cutout &tile);
  /// Quantizes just the tile.
  Operation *cutQuantize(QuantizeOp op, const Cutout &tile);

  std::string refusal;
  SmallVector<Operation *> slices;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_INTERFACES_TILES_H
