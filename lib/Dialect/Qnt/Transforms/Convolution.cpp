//===- Convolution.cpp - Convolutions as matmuls --------------------------===//
//
// Each output position gets a row that holds its window, as in im2col. A matmul
// by weights in panels computes those rows in its prologue, so they never reach
// memory.
//
//===----------------------------------------------------------------------===//

#include "Contraction.h"

using namespace mlir;
using namespace mlir::qnt;

std::optional<Convolution> Convolution::of(linalg::LinalgOp op) {
  return isFloatMultiplyAdd(op) ? ofAnyType(op) : std::nullopt;
}

std::optional<Convolution> Convolution::ofAnyType(linalg::LinalgOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  AffineMap image = maps[0], filter = maps[1], result = maps[2];
  if (image.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      !filter.isProjectedPermutation() || !result.isProjectedPermutation())
    return std::nullopt;
  int64_t columns = 1;
  for (auto [loop, extent] : llvm::enumerate(op.getStaticLoopRanges())) {
    if (image.isFunctionOfDim(loop) + filter.isFunctionOfDim(loop) +
            result.isFunctionOfDim(loop) <
        2)
      return std::nullopt;
    if (!image.isFunctionOfDim(loop) && extent != 1)
      ++columns;
  }
  return columns > 1 ? std::optional(Convolution{op}) : std::nullopt;
}

/// Puts the channels last, so that a window is made of long stretches.
static void moveChannelsLast(OpBuilder &builder, linalg::LinalgOp op,
                             Value &image, AffineMap &map) {
  constexpr int64_t fewestChannels = 8;
  AffineMap result = op.getIndexingMapsArray()[2];
  Shape axes, channels;
  for (auto [axis, place, extent] :
       llvm::enumerate(map.getResults(), getLogicalShape(image.getType()))) {
    auto dim = dyn_cast<AffineDimExpr>(place);
    bool isChannel = dim && !result.isFunctionOfDim(dim.getPosition()) &&
                     (extent == dynamicExtent || extent >= fewestChannels);
    (isChannel ? channels : axes).push_back(int64_t(axis));
  }
  axes.append(channels);
  if (llvm::is_sorted(axes))
    return;
  image = PermuteOp::create(builder, op.getLoc(), image, axes);
  map = map.getSubMap(llvm::to_vector_of<unsigned>(axes));
}

Contraction Convolution::emitUnfolded(OpBuilder &builder) const {
  linalg::LinalgOp source = op;
  Location loc = source.getLoc();
  SmallVector<AffineMap> maps = source.getIndexingMapsArray();
  Value image = source->getOperand(0);
  AffineMap from = maps[0];
  moveChannelsLast(builder, source, image, from);

  // The windows' axes: groups, positions, and then K in the image's order.
  SmallVector<unsigned> loops;
  SmallVector<OpFoldResult> sizes;
  auto add = [&](unsigned operand, function_ref<bool(unsigned)> takes) {
    for (auto [axis, place] : llvm::enumerate(maps[operand].getResults())) {
      unsigned loop = cast<AffineDimExpr>(place).getPosition();
      if (!takes(loop) || llvm::is_contained(loops, loop))
        continue;
      loops.push_back(loop);
      sizes.push_back(tensor::getMixedSize(builder, loc,
                                           source->getOperand(operand), axis));
    }
  };
  add(2, [&](unsigned loop) {
    return from.isFunctionOfDim(loop) && maps[1].isFunctionOfDim(loop);
  });
  add(2, [&](unsigned loop) { return from.isFunctionOfDim(loop); });
  for (AffineExpr place : from.getResults())
    add(1, [&](unsigned loop) { return place.isFunctionOfDim(loop); });

  maps[0] = AffineMap::getMultiDimMapWithTargets(source.getNumLoops(), loops,
                                                 builder.getContext());
  Value empty =
      tensor::EmptyOp::create(builder, loc, sizes, getElementTypeOrSelf(image));
  Value windows =
      linalg::GenericOp::create(
          builder, loc, empty.getType(), image, empty,
          ArrayRef{
              from.compose(inverseAndBroadcastProjectedPermutation(maps[0])),
              builder.getMultiDimIdentityMap(loops.size())},
          SmallVector<utils::IteratorType>(loops.size(),
                                           utils::IteratorType::parallel),
          [](OpBuilder &body, Location at, ValueRange elements) {
            linalg::YieldOp::create(body, at, elements[0]);
          })
          .getResult(0);
  auto product = linalg::GenericOp::create(
      builder, loc, source->getResultTypes(), ValueRange{windows, getFilter()},
      source.getDpsInits(), maps, source.getIteratorTypesArray());
  builder.cloneRegionBefore(source->getRegion(0), product.getRegion(),
                            product.getRegion().end());
  return {product, {windows, maps[0]}, {getFilter(), maps[1]}};
}

Contraction Convolution::unfold(RewriterBase &rewriter) const {
  rewriter.setInsertionPoint(op);
  Contraction contraction = emitUnfolded(rewriter);
  rewriter.replaceOp(op, contraction.op);
  return contraction;
}
