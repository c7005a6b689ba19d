//===- QuantizeToStorage.cpp - Lowering calibrate and quantize ------------===//

#include "Lowerings.h"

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
  Values emit(std::initializer_list<ValueRange> inputs,
              ArrayRef<StoragePart> results) {
    Values outputs;
    for (const StoragePart &part : results)
      outputs.push_back(builder.allocate(part, extents));
    return builder.emit<OpTy>(inputs, outputs, extents, [&](OpTy op) {
      op.setSchemeAttr(scheme);
      op.setRecipe(recipe);
    });
  }

  const StoragePart &getPart(Plane plane) const {
    return getPlane(scheme.getValue(), parts, plane);
  }

  /// A given tensor, checked and in its stored type.
  Value store(Value given, const StoragePart &part, ScaleRounding rounding) {
    builder.check(given, part, extents);
    if (getElementKind(given.getType()) == part.element)
      return given;
    Value stored = builder.allocate(part, extents);
    return builder.emit<StorageRoundScalesOp>(
        {given}, stored, getExtents(builder, part, extents),
        [&](StorageRoundScalesOp op) { op.setScaleRounding(rounding); })[0];
  }

  /// The global scale, if the scheme has one.
  Values getGlobal(Value given) {
    if (!scheme.getValue().hasGlobal())
      return {};
    if (given)
      return {store(given, getPart(Plane::Global), ScaleRounding::Up)};
    return emit<StorageCalibrateGlobalOp>({source}, getPart(Plane::Global));
  }

  /// Emits `OpTy` to find the storage from part `first` on, the global last.
  template <typename OpTy>
  Values calibrate(Value givenGlobal, size_t first) {
    Values global = getGlobal(givenGlobal);
    Values results =
        emit<OpTy>({source, global},
                   ArrayRef(parts).drop_front(first).drop_back(global.size()));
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
  Values stored = {quantizer.store(op.getScales(),
                                   quantizer.getPart(Plane::Scales), rounding)};
  if (op.getZeros())
    stored.push_back(quantizer.store(
        op.getZeros(), quantizer.getPart(Plane::Zeros), rounding));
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
  Values storage = quantizer.emit<StorageEncodeOp>(
      {quantizer.source, parameters}, quantizer.getPart(Plane::Codes));
  llvm::append_range(storage, parameters);
  builder.replace(storage, extents);
}
