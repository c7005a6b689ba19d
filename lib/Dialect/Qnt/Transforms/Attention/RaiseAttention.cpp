//===- RaiseAttention.cpp - Attention, from the ops that spell it out -----===//

#include "Caches.h"
#include "Dialect/Host/Extents.h"
#include "Masks.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_RAISEATTENTIONPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// The op whose shape the masks are in, which settles B, H and T.
static Expected<linalg::GenericOp> findSpace(const Scores &scores) {
  linalg::GenericOp space = scores.masks.empty()
                                ? scores.exponentials
                                : scores.masks[0].formula.space;
  for (const Masking &mask : scores.masks)
    if (linalg::GenericOp own = mask.formula.space;
        own.getType(0) != space.getType(0))
      return makeError("the masks see the scores in different shapes");
  return space;
}

static Expected<AttentionOp> raiseAttention(MatmulOp weighing) {
  Expected<Scores> scores = Scores::of(weighing);
  if (!scores)
    return scores.takeError();
  Value queries = scores->scoring.getLhs();
  auto type = dyn_cast<RankedTensorType>(weighing.getType());
  if (!type || !isa<TensorType>(queries.getType()))
    return makeError("the queries or the result are quantized");
  linalg::GenericOp space;
  if (Error error = findSpace(*scores).moveInto(space))
    return error;
  Expected<CacheOperand> keys =
      CacheOperand::of(scores->scoring, /*areKeys=*/true);
  if (!keys)
    return keys.takeError();
  Expected<CacheOperand> values = CacheOperand::of(weighing, /*areKeys=*/false);
  if (!values)
    return values.takeError();
  auto scale = float(scores->scale * keys->scale);
  if (!std::isfinite(scale))
    return makeError("the scale isn't finite");

  ImplicitLocOpBuilder builder(weighing.getLoc(), weighing);
  auto getSizes = [&](Value tensor) {
    return tensor::getMixedSizes(builder, builder.getLoc(), tensor);
  };
  SmallVector<OpFoldResult> sizes =
      toFourAxes(builder, getSizes(space.getOutputs()[0]));
  Shape shape(ArrayRef<int64_t>(decomposeMixedValues(sizes).first));
  Value key, value;
  if (Error error = keys->arrange(builder, shape[0], shape[1]).moveInto(key))
    return error;
  if (Error error =
          values->arrange(builder, shape[0], shape[1]).moveInto(value))
    return error;
  if (getLogicalShape(key.getType())[1] != getLogicalShape(value.getType())[1])
    return makeError(
        "the keys and the values have different numbers of groups");
  sizes.back() = getSizes(queries).back();
  queries = ReshapeOp::create(builder, queries, sizes);
  shape.back() = type.getShape().back();
  auto op =
      AttentionOp::create(builder, type.clone(shape), queries, key, value);
  op.setScaleAttr(builder.getF32FloatAttr(scale));
  if (scores->softcap)
    op.setSoftcapAttr(builder.getF32FloatAttr(float(*scores->softcap)));
  builder.setInsertionPoint(op);
  if (Error error = applyMasks(builder, op, scores->masks)) {
    op.erase();
    return error;
  }
  builder.setInsertionPointAfter(op);
  Extents result = getExtents(builder, weighing.getLhs());
  result.back() = getExtents(builder, value).back();
  IRRewriter(weighing).replaceOp(
      weighing,
      builder.createOrFold<tensor::CastOp>(
          type, ReshapeOp::create(builder, op, getAsOpFoldResult(result))));
  return op;
}

static std::string describe(AttentionOp op) {
  std::string text = "recognized as qnt.attention";
  if (op.getCausal())
    text += ", causal";
  if (op.getWindow())
    text += ", with a window";
  if (op.getLengths())
    text += ", with lengths";
  if (op.getMask())
    text += ", with a mask";
  return text;
}

namespace {
struct RaiseAttentionPass
    : qnt::impl::RaiseAttentionPassBase<RaiseAttentionPass> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](linalg::GenericOp op) {
      if (UpdateOp update = raiseUpdate(op); update && report)
        emitRemark(update.getLoc(), "recognized as qnt.update");
    });
    getOperation()->walk([&](MatmulOp op) {
      Location loc = op.getLoc();
      bool isNear = report && Scores::resembleAttention(op);
      Expected<AttentionOp> attention = raiseAttention(op);
      std::string text = attention ? describe(*attention)
                                   : "not recognized as attention, because " +
                                         toString(attention.takeError());
      if (isNear || (report && attention))
        emitRemark(loc, text);
    });
    getOperation()->walk(absorbSlices);
  }
};
} // namespace
