//===- BodyBuilder.h - The bodies of storage ops --------------------------===//
//
// A body asks for an element of a tensor, and the builder follows the ops that
// made it. Layout ops only change the position, and an elementwise op that has
// no other use is computed on the spot. So with
//
//   %half = qnt.slice %x [0, 32] [8, 32] [1, 1]
//   %less = linalg.generic ins(%half) { negf }
//
// element (d0, d1) of %less becomes the negative of a read of %x at
// (d0, d1 + 32). Both ops are then dead.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_CONVERSION_QNTTOSTORAGE_BODYBUILDER_H
#define QNT_LIB_CONVERSION_QNTTOSTORAGE_BODYBUILDER_H

#include "Dialect/Storage/Elementwise.h"
#include "Dialect/Storage/StorageBuilder.h"

namespace mlir::qnt {

/// A place in a tensor. Dimensions are the body's loops.
using Position = SmallVector<AffineExpr, 4>;

/// How a body reads a tensor, which limits what it may compute of it.
struct Access {
  enum class Coverage : uint8_t { EachOnce, AtMostOnce, Repeated };

  Access limitedTo(Coverage most) const {
    return {std::max(coverage, most), spansLoops, exists};
  }

  Coverage coverage = Coverage::EachOnce;
  /// Whether an axis that is indexed by a loop has that loop's extent.
  bool spansLoops = true;
  /// In the body: whether the position is inside the tensor. Null if it always
  /// is.
  Value exists = {};
};

class BodyBuilder {
public:
  /// Checks of extents go to `outer`.
  BodyBuilder(StorageBuilder &outer, Extents loops);
  virtual ~BodyBuilder() = default;

  /// The position that is just the loops.
  Position getLoops() const;
  /// An `index` from outside the body or from inside it.
  AffineExpr getSymbol(Value index);
  Value getValue(AffineExpr index);
  /// A scalar from outside, in the body.
  Value import(Value scalar);

  /// Gives the body's argument for a new input.
  Value addInput(Value value, Type element, AffineMap map);
  /// One of the arguments that come before those of the inputs.
  Value getGiven(unsigned index, Type type);
  /// Makes `element` stand for the tensor, wherever it is read.
  void define(Value tensor, Value element) { defined[tensor] = element; }

  Value read(Value tensor, const Position &position, Access access = {});
  /// Whether `read` would go on to the op that made the tensor.
  bool canEnter(Value tensor, Access access) const;
  /// Reads the tensor's own buffer, whatever made it.
  Value load(Value tensor, const Position &position, Access access = {});
  /// What the op yields at a position of its loops, whose `extents` its
  /// operands are checked against. `carried` stands for its `outs`.
  Values compute(linalg::GenericOp op, const Position &loops,
                 ValueRange extents, Access access = {},
                 ValueRange carried = {});

  void yield(ValueRange results) { StorageYieldOp::create(inner, results); }
  /// Gives the body and its maps to a storage op, which has the `inputs`.
  template <typename OpTy>
  void moveInto(OpTy op) {
    op.setMapsAttr(outer.getAffineMapArrayAttr(maps));
    op.getBody().takeBody(region);
  }

  StorageBuilder &outer;
  ImplicitLocOpBuilder inner;
  const Extents extents;
  Region region;
  Values inputs;
  SmallVector<AffineMap> maps;

protected:
  /// Whether to compute the op's elements here, and not in a kernel of its own.
  virtual bool shouldInline(Operation *op, Access access) const;
  /// The element of a generic that reduces, or null to leave it to its kernel.
  virtual Value reduce(linalg::GenericOp, const Position &) { return {}; }

  /// Bodies that exchange positions share this.
  std::shared_ptr<SetVector<Value>> symbols;

private:
  Value compare(arith::CmpIPredicate predicate, AffineExpr a, AffineExpr b);
  Value conjoin(Value a, Value b);
  Value readGeneric(linalg::GenericOp op, const Position &position,
                    Access access);
  Value readMoved(Operation *op, const Position &position, Access access);
  Value readJoined(ConcatOp op, const Position &position, Access access);
  Value readOperand(linalg::GenericOp op, OpOperand &operand,
                    const Position &loops, ValueRange loopExtents,
                    Access access);
  /// At any indices, which are checked unless the read `isLenient`.
  Value readChecked(Value tensor, ValueRange indices, bool isLenient);

  unsigned givenCount = 0;
  int64_t inlinedSize = 0;
  DenseMap<Value, Value> defined, imported;
  DenseMap<AffineExpr, Value> indices;
};

/// The extent of each loop of a generic.
Extents getLoopExtents(StorageBuilder &builder, linalg::GenericOp op);

/// The position of a generic's loops at which it writes this one of its result.
/// Its reductions are null.
Position findLoops(linalg::GenericOp op, const Position &result);

/// The row-major number of an element.
AffineExpr linearize(BodyBuilder &body, const Position &position,
                     ValueRange extents);

} // namespace mlir::qnt

#endif // QNT_LIB_CONVERSION_QNTTOSTORAGE_BODYBUILDER_H
