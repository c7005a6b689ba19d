//===- Calibrate.cpp - Calibration as linalg reductions -------------------===//

#include "Generics.h"
#include "Kernel/Codec/Calibration.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// A summary of each block, in tensors of the source's rank.
class Summaries {
public:
  Summaries(const TensorReader &source, const Scheme &scheme, Recipe recipe);

  IdealBlock finish(const Exprs &block) const;

  Calibrator calibrator;
  Grid blocks;

private:
  /// Of the largest block, and of any one.
  Exprs getExtents() const;
  Exprs getExtents(ArrayRef<Expr> block) const;
  /// The identity unless the element `exists`, and is within the block.
  Exprs summarize(ArrayRef<Expr> block, ArrayRef<Expr> offset,
                  Expr exists) const;
  Value sumInOrder() const;

  Emitter &e;
  const TensorReader &source;
  Tensors parts;
};
} // namespace

Exprs Summaries::getExtents() const {
  Exprs result;
  for (auto [extent, size] : llvm::zip(blocks.extents, blocks.cell))
    result.push_back(size == wholeAxis ? extent : min(extent, size));
  return result;
}

Exprs Summaries::getExtents(ArrayRef<Expr> block) const {
  Exprs result;
  for (auto [at, extent, size] : llvm::zip(block, blocks.extents, blocks.cell))
    result.push_back(size == wholeAxis ? extent
                     : extent.getConstant().value_or(1) % size == 0
                         ? e.index(size)
                         : min(extent - at * size, size));
  return result;
}

Exprs Summaries::summarize(ArrayRef<Expr> block, ArrayRef<Expr> offset,
                           Expr exists) const {
  Exprs position;
  Expr place = e.index(0);
  for (auto [at, within, extent, size] :
       llvm::zip(block, offset, getExtents(block), blocks.cell)) {
    bool isFull = size == wholeAxis || extent.getConstant() == size;
    if (!isFull || !exists.getConstant())
      exists = exists & (within < extent);
    place = place * extent + within;
    position.push_back(
        at * (size == wholeAxis ? 0 : size) +
        (exists.getConstant() ? within : min(within, extent - 1)));
  }
  Exprs summary =
      calibrator.summarize(source.read(position), {{place}, 1, e.index(1), 1});
  for (auto [part, identity] : llvm::zip(summary, calibrator.getIdentity(1)))
    part = select(exists, part, identity);
  return summary;
}

/// A kernel may reorder a reduction that adds, but not one that subtracts.
static Expr addInOrder(Expr sum, Expr term) { return sum - term * -1; }

/// docs/numerics.md gives the order. Partial sums that would stay zero are left
/// out.
Value Summaries::sumInOrder() const {
  size_t rank = blocks.counts.size();
  Expr size = product(e, getExtents()), pieces = ceilDiv(size, sumPieceLength);
  int64_t lanes = llvm::PowerOf2Ceil(
      std::clamp<int64_t>(size.getConstant().value_or(sumLanes), 1, sumLanes));
  Generic partial{e,
                  blocks.counts,
                  {e.f64},
                  {ceilDiv(min(size, sumPieceLength), sumLanes)}};
  partial.shape.append({pieces, e.index(lanes)});
  Value sums = partial.emit(
      [&](const Exprs &at, const Exprs &, const Exprs &sofar) {
        ArrayRef<Expr> block = ArrayRef(at).take_front(rank);
        Expr index =
            at[rank] * sumPieceLength + at[rank + 2] * sumLanes + at[rank + 1];
        Exprs extents = getExtents(block);
        Expr exists = index < product(e, extents);
        Exprs offset = delinearize(select(exists, index, 0), extents);
        return Exprs{addInOrder(sofar[0], summarize(block, offset, exists)[0])};
      },
      e.constant(e.f64, 0))[0];
  Expr stretches = ceilDiv(pieces, stretchPieces);
  Generic stretch{e, blocks.counts, {e.f64}, {min(pieces, stretchPieces)}};
  stretch.shape.push_back(stretches);
  Value joined = stretch.emit(
      [&](const Exprs &at, const Exprs &, const Exprs &sofar) {
        Expr piece = at[rank] * stretchPieces + at[rank + 1];
        Exprs terms;
        for (int64_t lane : llvm::seq(lanes)) {
          Exprs position(ArrayRef(at).take_front(rank));
          position.append({min(piece, pieces - 1), e.index(lane)});
          terms.push_back(readElement(e, sums, position));
        }
        for (int64_t half = lanes / 2; half > 0; half /= 2)
          for (int64_t lane : llvm::seq(half))
            terms[lane] = terms[lane] + terms[lane + half];
        return Exprs{addInOrder(sofar[0], select(piece < pieces, terms[0], 0))};
      },
      e.constant(e.f64, 0))[0];
  return Generic{e, blocks.counts, {e.f64}, {stretches}}.emit(
      [&](const Exprs &at, const Exprs &, const Exprs &sofar) {
        return Exprs{addInOrder(sofar[0], readElement(e, joined, at))};
      },
      e.constant(e.f64, 0))[0];
}

Summaries::Summaries(const TensorReader &source, const Scheme &scheme,
                     Recipe recipe)
    : calibrator(source.e, scheme, recipe),
      blocks(source.extents, scheme.getBlockExtents(source.extents.size())),
      e(source.e), source(source) {
  if (calibrator.isOrdered())
    parts = {sumInOrder()};
  // The parts after any sum may be combined in any order.
  size_t first = parts.size(), rank = blocks.counts.size();
  Exprs identity(llvm::drop_begin(calibrator.getIdentity(1), first));
  if (identity.empty())
    return;
  Generic keys{e, blocks.counts,
               SmallVector<Type>(identity.size(), identity[0].getElementType()),
               getExtents()};
  auto addElement = [&](const Exprs &at, const Exprs &, const Exprs &sofar) {
    Exprs summary =
        summarize(ArrayRef(at).take_front(rank), ArrayRef(at).drop_front(rank),
                  e.constant(e.getI1Type(), 1));
    return calibrator.combine(sofar, Exprs(llvm::drop_begin(summary, first)));
  };
  llvm::append_range(parts, keys.emit(addElement, identity));
}

IdealBlock Summaries::finish(const Exprs &block) const {
  Exprs summary = llvm::map_to_vector<4>(
      parts, [&](Value part) { return readElement(e, part, block); });
  return calibrator.finish(summary, product(e, getExtents(block)));
}

Value qnt::calibrateGlobal(const TensorReader &source, const Scheme &scheme,
                           Recipe recipe, Value output) {
  Emitter &e = source.e;
  Summaries summaries(source, scheme, recipe);
  // Scales aren't negative, so their bits order as they do.
  Value largest = Generic{e, {}, {e.i32}, summaries.blocks.counts}.emit(
      [&](const Exprs &at, const Exprs &, const Exprs &sofar) {
        Expr scale = summaries.finish(Exprs(llvm::drop_begin(at))).scale;
        return Exprs{
            max(sofar[0], select(isNan(scale), 0, scale).bitcast(e.i32))};
      },
      e.constant(e.i32, 0))[0];
  return Generic::like(e, output).emit([&](const Exprs &) {
    return summaries.calibrator.storeGlobal(
        readElement(e, largest, {}).bitcast(e.f32));
  });
}

Tensors qnt::calibrate(const TensorReader &source, const Scheme &scheme,
                       Recipe recipe, ValueRange outputs, Value global) {
  Emitter &e = source.e;
  Summaries summaries(source, scheme, recipe);
  return Generic::like(e, outputs)
      .emit([&](Exprs block, const Exprs &, const Exprs &) {
        block.resize(source.extents.size(), e.index(0));
        IdealBlock ideal = summaries.finish(block);
        Expr factor = global ? decodeFloat(readElement(e, global, {}),
                                           getKind(global.getType()))
                             : Expr();
        Exprs stored = {summaries.calibrator.storeScale(ideal, factor)};
        if (!scheme.hasZeros())
          return stored;
        Expr scale = decodeFloat(stored[0], getElementKind(scheme.scale));
        stored.push_back(summaries.calibrator.storeZero(
            ideal, factor ? scale * factor : scale));
        return stored;
      });
}
