//===- CheckLoss.cpp - Assertions on weights that are quantized at load ---===//
//
// Calibration rounds each scale into its type, so a block that didn't fit is
// left with a NaN or with a scale at one end of the range. Counting those reads
// only the scales. It errs toward refusing, since a block at an end may just
// have fit.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Qnt/IR/Constants.h"
#include "Reference/Numbers.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_CHECKLOSSPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;
using Predicate = arith::CmpFPredicate;

/// How many of the parameters' magnitudes compare so with `bound`.
static Value count(ImplicitLocOpBuilder &builder, Value parameters,
                   Predicate predicate, double bound) {
  auto type = cast<RankedTensorType>(parameters.getType());
  Type f32 = builder.getF32Type(), i64 = builder.getI64Type();
  if (type.getElementType() != f32)
    parameters = CastOp::create(builder, type.clone(f32), parameters);
  auto total = RankedTensorType::get({}, i64);
  AffineMap all = builder.getMultiDimIdentityMap(type.getRank());
  auto addOne = [&](OpBuilder &nested, Location loc, ValueRange values) {
    ImplicitLocOpBuilder body(loc, nested);
    Value limit =
        arith::ConstantOp::create(body, body.getFloatAttr(f32, bound));
    Value holds = arith::CmpFOp::create(
        body, predicate, math::AbsFOp::create(body, values[0]), limit);
    Value one = arith::ExtUIOp::create(body, i64, holds);
    linalg::YieldOp::create(body,
                            Value(arith::AddIOp::create(body, one, values[1])));
  };
  Value zero = arith::ConstantOp::create(builder, builder.getZeroAttr(total));
  auto sum = linalg::GenericOp::create(
      builder, total, parameters, zero, ArrayRef{all, all.getSubMap({})},
      SmallVector(type.getRank(), utils::IteratorType::reduction), addOne);
  return tensor::ExtractOp::create(builder, sum.getResult(0), ValueRange());
}

static void addAssertions(QuantizeOp op, StringRef name) {
  ImplicitLocOpBuilder builder(op.getLoc(), op.getContext());
  builder.setInsertionPointAfter(op);
  Scheme scheme = op.getType().getScheme();
  ValueRange storage = DisassembleOp::create(builder, op).getResults();
  Value scales = storage[1];
  // Their scales and offsets have the range, and are checked as blocks' are.
  if (scheme.hasSuperBlocks()) {
    scales = storage.back();
    scheme.scale = scheme.globalScale;
    scheme.mode = ModeKind::Symmetric;
  }
  auto requireAtMost = [&](Value actual, Value limit, const Twine &problem) {
    cf::AssertOp::create(
        builder,
        arith::CmpIOp::create(builder, arith::CmpIPredicate::sle, actual,
                              limit),
        ("quantizing " + name + ": " + problem + ", or allow the loss").str());
  };
  auto getLargest = [](ScaleKind kind) {
    return getFloatFormat(getElementKind(kind)).getLargest();
  };
  Value none = arith::ConstantIntOp::create(builder, 0, 64);
  requireAtMost(count(builder, scales, Predicate::UNO, 0), none,
                "a value isn't finite, which no scheme holds; repair it");
  // Every `f32` is within the range of the other types of scale.
  if (scheme.scale != ScaleKind::F16 && scheme.scale != ScaleKind::UE4M3)
    return;

  StringRef fix = "; use one level of f32 scales, as int8 and nf4 do";
  auto requireUnsaturated = [&](Value parameters, ScaleKind kind) {
    requireAtMost(count(builder, parameters, Predicate::OGE, getLargest(kind)),
                  none, "a scale saturates" + fix);
  };
  if (scheme.hasGlobal())
    requireUnsaturated(storage.back(), scheme.globalScale);
  else
    requireUnsaturated(scales, scheme.scale);
  if (scheme.mode == ModeKind::Offset)
    requireUnsaturated(storage[2], scheme.scale);

  double least = reference::decodeFloat(1, getElementKind(scheme.scale));
  Value lost = count(builder, scales, Predicate::OEQ, least);
  requireAtMost(lost, count(builder, scales, Predicate::OGT, least),
                "most blocks are too small for their scales" + fix);
}

namespace {
struct CheckLossPass : qnt::impl::CheckLossPassBase<CheckLossPass> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](QuantizeOp op) {
      auto name = cast_if_present<StringAttr>(
          op->removeAttr(QntDialect::checkLossAttrName));
      if (name && !allowLoss)
        addAssertions(op, name);
    });
  }
};
} // namespace
