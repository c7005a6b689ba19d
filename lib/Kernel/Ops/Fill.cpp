//===- Fill.cpp - Kernels that give every element one value ---------------===//

#include "Kernel/Codec/Calibration.h"
#include "Kernels.h"

using namespace mlir;
using namespace mlir::qnt;

/// The op's value in the memory type of `kind`.
template <typename OpTy>
static Expr getValue(Emitter &e, OpTy op, ElementKind kind) {
  Expr value = e.wrap(op.getValue());
  if (!getInfo(kind).format)
    return value.to(getMemoryType(e, kind));
  return convertFloat(value, getKind(op.getValueType()), kind);
}

/// `getElement` is emitted inside the kernel, where the target's own
/// instructions exist.
static void fillContiguous(Schedule &schedule, Pointer data, Expr count,
                           function_ref<Expr()> getElement) {
  data = data.streaming();
  schedule.forEachPlainRun(count, 1, [&](const Run &run) {
    (data + run.getColumn()).store(getElement().splat(run.lanes), run.count);
  });
}

void qnt::generate(StorageFillOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  Exprs extents = getExtents(e, op.getExtents());
  FloatView to(e, op.getOutputs().front(), extents);
  auto getElement = [&] { return getFilledElement(e, op); };
  if (!op.getOffset())
    return fillContiguous(schedule, to.data, product(e, extents), getElement);

  Pointer base = to.data + e.wrap(op.getOffset());
  Exprs strides = getExtents(e, op.getStrides());
  schedule.forEachPlainRun(extents, 1, [&](const Run &run) {
    Pointer first = base;
    for (auto [at, stride] : llvm::zip_equal(run.position, strides))
      first = first + at * stride;
    Expr element = getElement();
    e.when(
        equal(strides.back(), 1),
        [&] { first.store(element.splat(run.lanes), run.count); },
        [&] {
          e.loop(0, min(run.count, run.lanes), 1, [&](Expr lane) {
            (first + lane * strides.back()).store(element);
          });
        });
  });
}

/// Where the last axis is packed, only a line's last unit differs.
static void fillUnits(Schedule &schedule, const CodeView &codes,
                      function_ref<Expr()> getCode) {
  Emitter &e = schedule.e;
  int64_t width = codes.getUnitWidth();
  bool isBase3 = codes.scheme.store == StoreKind::PackedBase3;
  int64_t radix = isBase3 ? 3 : 1 << codes.scheme.getValueInfo().bits;
  auto getUnit = [&](Expr count) {
    Expr code = getCode().to(e.i32), unit = e.constant(e.i32, 0);
    Expr digit = isBase3 ? code + 1 : code & (radix - 1);
    for (int64_t slot = width; slot-- > 0;)
      unit = unit * radix + select(count > slot, digit, int(isBase3));
    return unit.to(codes.data.getElementType());
  };
  fillContiguous(schedule, codes.data, codes.units.size(),
                 [&] { return getUnit(e.index(width)); });
  Expr spare = codes.units.extents.back() % width;
  Expr length = codes.units.counts.back();
  if (spare.getConstant() == 0)
    return;
  Expr lines = product(e, ArrayRef(codes.units.counts).drop_back());
  schedule.forEachItem(
      select(equal(spare, 0), 0, lines), e.index(1), 1,
      [&](Expr line, const Team &) {
        (codes.data + (line * length + length - 1)).store(getUnit(spare));
      });
}

// A block of equal values calibrates as one of them does, and an empty block as
// a zero does.
FilledStorage qnt::quantizeFilled(Emitter &e, StorageFillQuantizedOp op,
                                  const ValueCodec &values) {
  const Scheme &scheme = op.getScheme().getValue();
  Calibrator calibrator(e, scheme, op.getRecipe());
  ElementKind kind = getKind(op.getExpressedType());
  Expr value = select(equal(product(e, getExtents(e, op.getExtents())), 0), 0,
                      decodeFloat(getValue(e, op, kind), kind));
  Expr one = e.index(1), global;
  IdealBlock block =
      calibrator.finish(calibrator.summarize(value, {{}, 1, one, 1}), one);
  FilledStorage stored;
  if (std::optional<ElementKind> globalKind = scheme.getGlobalKind()) {
    stored.global = calibrator.storeGlobal(max(block.scale, 0));
    global = decodeFloat(stored.global, *globalKind);
  }
  stored.scale = calibrator.storeScale(block, global);
  Expr scale = decodeFloat(stored.scale, getElementKind(scheme.scale));
  Parameters inEffect{global ? scale * global : scale, {}};
  if (scheme.hasZeros()) {
    stored.zero = calibrator.storeZero(block, inEffect.scale);
    inEffect.zero = decodeZero(stored.zero, scheme);
  }
  stored.code = values.encode(value, inEffect, op.getRounding());
  return stored;
}

Expr qnt::getFilledElement(Emitter &e, StorageFillOp op) {
  return getValue(e, op, getKind(op.getOutputs().front().getType()));
}

void qnt::generate(StorageFillQuantizedOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  const Scheme &scheme = op.getScheme().getValue();
  Exprs extents = getExtents(e, op.getExtents());
  QuantizedView to(e, op.getOutputs(), scheme, extents);
  const ParameterView &parameters = to.parameters;
  auto quantize = [&] { return quantizeFilled(e, op, to.values); };
  auto getCode = [&] { return quantize().code; };
  if (to.codes.getUnitWidth() > 1 && !scheme.crossesWords())
    fillUnits(schedule, to.codes, getCode);
  else
    schedule.fillCodes(stream(to.codes), [&](const Run &run) {
      return getCode().splat(run.lanes);
    });
  Expr blocks = parameters.blocks.size();
  fillContiguous(schedule, parameters.scales, blocks,
                 [&] { return quantize().scale; });
  if (parameters.zeros)
    fillContiguous(schedule, parameters.zeros, blocks,
                   [&] { return quantize().zero; });
  if (parameters.global)
    schedule.once([&] { parameters.global.store(quantize().global); });
}
