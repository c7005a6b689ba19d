//===- QuantizeToStorage.cpp - Lowering calibrate and quantize ------------===//

#include "StorageBuilder.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// The steps that `calibrate` and `quantize` are made of.
struct Quantizer {
  Quantizer(StorageBuilder &builder, Value source, SchemeAttr scheme,
            Recipe recipe, ValueRange extents)
      : builder(builder), source(source), scheme(scheme), recipe(recipe),
        extents(extents),
        parts(getStorageParts(scheme.getValue(), extents.size())) {}

  template <typename OpTy>
  Values emit(ValueRange parameters, ArrayRef<StoragePart> results) {
    Values inputs = {source}, outputs;
    llvm::append_range(inputs, parameters);
    for (const StoragePart &part : results)
      outputs.push_back(builder.allocate(part, extents));
    return builder.emit<OpTy>(inputs, outputs, extents, [&](OpTy op) {
      op.setSchemeAttr(scheme);
      op.setRecipe(recipe);
    });
  }

  /// A given tensor, checked and in its stored type.
  Value store(Value given, const StoragePart &part, ScaleRounding rounding) {
    builder.check(given, part, extents);
    if (getElementKind(given.getType()) == part.element)
      return given;
    Value stored = builder.allocate(part, extents);
    return builder.emit<StorageRoundScalesOp>(
        given, stored, getExtents(builder, part, extents),
        [&](StorageRoundScalesOp op) { op.setScaleRounding(rounding); })[0];
  }

  /// The global scale, if the scheme has one.
  Values getGlobal(Value given) {
    if (!scheme.getValue().hasGlobal())
      return {};
    if (given)
      return {store(given, parts.back(), ScaleRounding::Up)};
    return emit<StorageCalibrateGlobalOp>({}, parts.back());
  }

  /// Emits `OpTy` to find the storage from part `first` on, the global last.
  template <typename OpTy>
  Values calibrate(Value givenGlobal, size_t first) {
    Values global = getGlobal(givenGlobal);
    Values results = emit<OpTy>(
        global, ArrayRef(parts).drop_front(first).drop_back(global.size()));
    llvm::append_range(results, global);
    return results;
  }

  StorageBuilder &builder;
  Value source;
  SchemeAttr scheme;
  Recipe recipe;
  ValueRange extents;
  SmallVector<StoragePart, 4> parts;
};

} // namespace

static Quantizer getQuantizer(StorageBuilder &builder, QuantizeOp op,
                              ValueRange extents) {
  return {builder, op.getSource(), op.getType().getSchemeAttr(), op.getRecipe(),
          extents};
}

Values qnt::getParameters(StorageBuilder &builder, QuantizeOp op,
                          ValueRange extents) {
  Quantizer quantizer = getQuantizer(builder, op, extents);
  if (!op.getScales())
    return quantizer.calibrate<StorageCalibrateOp>(op.getGlobal(), 1);
  ScaleRounding rounding = op.getScaleRounding();
  Values stored = {
      quantizer.store(op.getScales(), quantizer.parts[1], rounding)};
  if (op.getZeros())
    stored.push_back(
        quantizer.store(op.getZeros(), quantizer.parts[2], rounding));
  llvm::append_range(stored, quantizer.getGlobal(op.getGlobal()));
  return stored;
}

void qnt::lowerCalibrate(CalibrateOp op) {
  StorageBuilder builder(op);
  Extents extents = getExtents(builder, op.getSource());
  Quantizer quantizer(builder, op.getSource(), op.getSchemeAttr(),
                      op.getRecipe(), extents);
  Values results = quantizer.calibrate<StorageCalibrateOp>(op.getGlobal(), 1);
  for (auto [result, type, part] : llvm::zip(
           results, op.getResultTypes(), llvm::drop_begin(quantizer.parts))) {
    builder.refine(getExtents(builder, part, extents), getLogicalShape(type),
                   "the " + part.name);
    result = builder.castTo(type, result);
  }
  builder.replace(results);
}

void qnt::lowerQuantize(QuantizeOp op) {
  StorageBuilder builder(op);
  Extents extents = builder.refine(getExtents(builder, op.getSource()),
                                   op.getType().getShape(), "the source");
  Quantizer quantizer = getQuantizer(builder, op, extents);
  if (!op.getScales())
    return builder.replace(
        quantizer.calibrate<StorageQuantizeOp>(op.getGlobal(), 0), extents);
  Values parameters = getParameters(builder, op, extents);
  Values storage =
      quantizer.emit<StorageEncodeOp>(parameters, quantizer.parts.front());
  llvm::append_range(storage, parameters);
  builder.replace(storage, extents);
}
