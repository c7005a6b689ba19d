//===- TilingModels.cpp - Tiles of our ops, for upstream's transforms -----===//
//
// An op's loops are its result's axes. A matmul has K after them, which must
// stay whole. Upstream's loops can only carry builtin tensors, so a `quantize`
// is tiled through the op that uses it: that takes a slice, into which
// `--qnt-rewrite` moves the `quantize`.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Host/Extents.h"
#include "Models.h"
#include "Tiles.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/TilingInterface.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

static Operation *cutOp(Cutter &cutter, QuantizeOp op, const Cutout &tile) {
  return cutter.cutQuantize(op, tile);
}

static Operation *cutOp(Cutter &cutter, DequantizeOp op, const Cutout &tile) {
  IRMapping operands;
  operands.map(op.getSource(), cutter.cut(op.getSource(), tile));
  return cutter.cloneFor(op, operands, tile);
}

static Operation *cutOp(Cutter &cutter, DisassembleOp op, const Cutout &tile) {
  QuantizedTensorType type = op.getSource().getType();
  Shape units(tile.size(), 1);
  for (const StoragePart &part : type.getStorageParts())
    for (const StorageExtent &extent : part.extents)
      if (extent.axis && extent.divisor != wholeAxis)
        units[*extent.axis] = std::lcm(units[*extent.axis], extent.getGrain());
  for (auto [axis, range, extent, unit] :
       llvm::enumerate(tile, type.getShape(), units))
    cutter.requireAligned(range, extent, unit, "axis " + Twine(axis));
  auto quantize = op.getSource().getDefiningOp<QuantizeOp>();
  Value part = quantize ? cutter.cutQuantize(quantize, tile)->getResult(0)
                        : cutter.cut(op.getSource(), tile);
  if (getSchemeAttr(part.getType()) != type.getSchemeAttr())
    cutter.refuse("has tiles of another scheme; cut only between its lines");
  return DisassembleOp::create(cutter, part);
}

static Operation *cutOp(Cutter &cutter, MatmulOpInterface op, Cutout tile) {
  if (!Cutter::isWhole(tile.pop_back_val(),
                       getLogicalShape(op.getLhs().getType()).back()))
    cutter.refuse("can't be cut along K; use a tile size of 0 there");
  auto cutSide = [&](Value side, Range own, bool kIsLast) {
    Cutout whole = cutter.getWhole(side), wanted = tile;
    llvm::copy(ArrayRef(whole).take_back(2), wanted.end() - 2);
    Cutout part = cutter.broadcast(side, wanted);
    part.end()[kIsLast ? -2 : -1] = own;
    return cutter.cut(side, part);
  };
  IRMapping none;
  Value lhs = cutSide(op.getLhs(), tile.end()[-2], true),
        rhs = cutSide(op.getRhs(), tile.back(), op.getTransposeRhs());
  Operation *copy = cutter.cloneFor(op, none, tile);
  copy->setOperands({lhs, rhs});
  return copy;
}

/// Causal queries are the last keys, so a tile of them has fewer keys.
static Value shortenLengths(Cutter &cutter, AttentionOp op, Value lengths,
                            const Cutout &tile) {
  auto toInteger = [&](OpFoldResult number) {
    return cutter.createOrFold<arith::IndexCastOp>(
        cutter.getI64Type(),
        getValueOrCreateConstantIndexOp(cutter, op.getLoc(), number));
  };
  ArithBuilder math(cutter, op.getLoc());
  Value end = toInteger(tile[2].offset);
  end = math.add(end, toInteger(tile[2].size));
  Value later =
            math.sub(toInteger(getExtents(cutter, op.getQueries())[2]), end),
        capacity = toInteger(getExtents(cutter, op.getKeys())[2]);
  Value empty = tensor::EmptyOp::create(
      cutter,
      lengths ? tensor::getMixedSizes(cutter, op.getLoc(), lengths)
              : SmallVector<OpFoldResult>{tile[0].size},
      cutter.getI64Type());
  return linalg::MapOp::create(
             cutter, lengths ? ValueRange(lengths) : ValueRange(), empty,
             [&](OpBuilder &body, Location loc, ValueRange given) {
               Value length = lengths ? convertScalarToDtype(
                                            body, loc, given[0], end.getType(),
                                            /*isUnsignedCast=*/false)
                                      : capacity;
               Value zero = arith::ConstantIntOp::create(body, loc, 0, 64);
               // A negative length stays an error.
               Value least = arith::MinSIOp::create(body, loc, length, zero);
               length = arith::SubIOp::create(body, loc, length, later);
               length = arith::MaxSIOp::create(body, loc, length, least);
               linalg::YieldOp::create(body, loc, length);
             })
      ->getResult(0);
}

/// The groups that some heads read.
static Range findGroups(Cutter &cutter, AttentionOp op, Range heads) {
  int64_t count = op.getQueries().getType().getDimSize(1),
          groups = getLogicalShape(op.getKeys().getType())[1];
  if (Cutter::isWhole(heads, count))
    return cutter.getWhole(op.getKeys())[1];
  if (count <= 0 || groups <= 0) {
    cutter.refuse("has a dynamic number of heads; use a tile size of 0 there");
    return heads;
  }
  int64_t each = count / groups,
          size = getConstantIntValue(heads.size).value_or(each);
  cutter.requireAligned(heads, count,
                        size > 0 && each % size == 0 ? size : each, "its heads",
                        "groups");
  AffineExpr number = cutter.getAffineDimExpr(0);
  return {affine::makeComposedFoldedAffineApply(
              cutter, op.getLoc(), number.floorDiv(each), {heads.offset}),
          affine::makeComposedFoldedAffineApply(
              cutter, op.getLoc(), number.ceilDiv(each), {heads.size}),
          heads.stride};
}

static Operation *cutOp(Cutter &cutter, AttentionOp op, const Cutout &tile) {
  Cutout queries = tile, keys = cutter.getWhole(op.getKeys()), scores = tile;
  queries[3] = keys[3];
  keys[0] = tile[0];
  keys[1] = findGroups(cutter, op, tile[1]);
  scores[3] = keys[2];
  Cutout values = keys;
  values[3] = tile[3];
  SmallVector<Value> parts = {cutter.cut(op.getQueries(), queries),
                              cutter.cut(op.getKeys(), keys),
                              cutter.cut(op.getValues(), values)};
  Value lengths = op.getLengths(), mask = op.getMask(), sinks = op.getSinks();
  if (lengths)
    lengths = cutter.cut(
        lengths, Cutout(getLogicalShape(lengths.getType()).size(), tile[0]));
  if (op.getCausal() &&
      !Cutter::isWhole(tile[2], op.getQueries().getType().getDimSize(2))) {
    if (op.getUnseen() != Unseen::Zeros || op.getLenient())
      cutter.refuse("is causal, and has `unseen` or `lenient`, so its queries "
                    "can't be cut; use a tile size of 0 there");
    lengths = shortenLengths(cutter, op, lengths, tile);
  }
  mask = mask ? cutter.cut(mask, cutter.broadcast(mask, scores)) : mask;
  sinks = sinks ? cutter.cut(sinks, {tile[1]}) : sinks;
  IRMapping none;
  auto copy = cast<AttentionOp>(cutter.cloneFor(op, none, tile));
  for (auto [index, part] : llvm::enumerate(parts))
    copy->setOperand(index, part);
  if (lengths)
    copy.getLengthsMutable().assign(lengths);
  if (mask)
    copy.getMaskMutable().assign(mask);
  if (sinks)
    copy.getSinksMutable().assign(sinks);
  return copy;
}

static Cutout makeCutout(Builder &builder, ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> sizes) {
  Cutout tile;
  for (auto [offset, size] : llvm::zip(offsets, sizes))
    tile.push_back({offset, size, builder.getIndexAttr(1)});
  return tile;
}

namespace {
template <typename OpTy>
struct TilingModel : TilingInterface::ExternalModel<TilingModel<OpTy>, OpTy> {
  static constexpr bool isMatmul =
      OpTy::template hasTrait<MatmulOpInterface::Trait>();
  static constexpr bool givesPlanes = std::is_same_v<OpTy, DisassembleOp>;

  SmallVector<utils::IteratorType> getLoopIteratorTypes(Operation *op) const {
    Value shaped = givesPlanes ? op->getOperand(0) : op->getResult(0);
    SmallVector<utils::IteratorType> kinds(
        getLogicalShape(shaped.getType()).size(),
        utils::IteratorType::parallel);
    kinds.append(isMatmul, utils::IteratorType::reduction);
    return kinds;
  }

  SmallVector<Range> getIterationDomain(Operation *op,
                                        OpBuilder &builder) const {
    Cutter cutter(op->getLoc(), builder);
    cutter.setInsertionPoint(op);
    Cutout loops = cutter.getWhole(op->getOperand(0));
    ReifiedRankedShapedTypeDims shapes;
    if (!givesPlanes && succeeded(reifyResultShapes(cutter, op, shapes))) {
      Cutout first = std::exchange(
          loops, makeCutout(cutter,
                            SmallVector<OpFoldResult>(shapes[0].size(),
                                                      cutter.getIndexAttr(0)),
                            shapes[0]));
      if (isMatmul)
        loops.push_back(first.back());
    } else if (isMatmul) {
      loops.resize(getLoopIteratorTypes(op).size(), loops.back());
    }
    return SmallVector<Range>(loops.begin(), loops.end());
  }

  FailureOr<TilingResult>
  getTiledImplementation(Operation *op, OpBuilder &builder,
                         ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> sizes) const {
    if (isMatmul && !isa<TensorType>(op->getResult(0).getType()))
      return op->emitOpError("has a quantized result; tile a matmul that gives "
                             "floats, and quantize those");
    Cutter cutter(op->getLoc(), builder);
    Operation *tiled =
        cutOp(cutter, cast<OpTy>(op), makeCutout(builder, offsets, sizes));
    if (!cutter.refusal.empty())
      return op->emitOpError(cutter.refusal);
    return TilingResult{
        {tiled}, SmallVector<Value>(tiled->getResults()), cutter.slices};
  }

  LogicalResult
  getResultTilePosition(Operation *op, OpBuilder &builder, unsigned number,
                        ArrayRef<OpFoldResult> offsets,
                        ArrayRef<OpFoldResult> sizes,
                        SmallVector<OpFoldResult> &resultOffsets,
                        SmallVector<OpFoldResult> &resultSizes) const {
    if (!isa<TensorType>(op->getResult(0).getType()))
      return op->emitOpError("has a result that no upstream loop can carry; "
                             "tile its user, such as a qnt.disassemble");
    Cutout tile = makeCutout(builder, offsets.drop_back(isMatmul), sizes);
    if (givesPlanes)
      tile =
          Cutter(op->getLoc(), builder)
              .findInPlane(getStorageParts(op->getOperand(0).getType())[number],
                           tile);
    std::tie(resultOffsets, resultSizes, std::ignore) =
        getOffsetsSizesAndStrides(tile);
    return success();
  }

  LogicalResult getIterationDomainTileFromResultTile(
      Operation *op, OpBuilder &builder, unsigned,
      ArrayRef<OpFoldResult> offsets, ArrayRef<OpFoldResult> sizes,
      SmallVectorImpl<OpFoldResult> &loopOffsets,
      SmallVectorImpl<OpFoldResult> &loopSizes) const {
    loopOffsets.assign(offsets.begin(), offsets.end());
    loopSizes.assign(sizes.begin(), sizes.end());
    if (isMatmul) {
      Range sum =
          Cutter(op->getLoc(), builder).getWhole(op->getOperand(0)).back();
      loopOffsets.push_back(sum.offset);
      loopSizes.push_back(sum.size);
    }
    return failure(givesPlanes);
  }

  FailureOr<TilingResult>
  generateResultTileValue(Operation *op, OpBuilder &builder, unsigned number,
                          ArrayRef<OpFoldResult> offsets,
                          ArrayRef<OpFoldResult> sizes) const {
    SmallVector<OpFoldResult> loopOffsets, loopSizes;
    if (failed(getIterationDomainTileFromResultTile(
            op, builder, number, offsets, sizes, loopOffsets, loopSizes)))
      return failure();
    return getTiledImplementation(op, builder, loopOffsets, loopSizes);
  }
};

template <typename... Ops>
void attachTilingModels(MLIRContext &context) {
  (Ops::template attachInterface<TilingModel<Ops>>(context), ...);
}
} // namespace

void qnt::registerTilingModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QntDialect *) {
    context->loadDialect<linalg::LinalgDialect>();
    attachTilingModels<QuantizeOp, DequantizeOp, DisassembleOp, MatmulOp,
                       TernaryMatmulOp, AttentionOp>(*context);
  });
}
