//===- QuantizeToStorage.cpp - Lowering calibrate and quantize ------------===//

#include "Format/Search.h"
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

  /// The steps on the same codes under `f32` block scales.
  Quantizer getFlat() const {
    return {builder, source, flatten(scheme), recipe, extents};
  }
  /// Those scales, and any offsets.
  SmallVector<StoragePart, 2> getFlatParts() const {
    return SmallVector<StoragePart, 2>(
        ArrayRef(getFlat().parts)
            .slice(1, 1 + (scheme.getValue().mode == ModeKind::Offset)));
  }
  /// Whether one kernel can find both the codes and their blocks' parameters.
  bool isOneStep() const {
    return !scheme.getValue().hasSuperBlocks() &&
           recipe.calibration != Calibration::Search;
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
    if (!given && !scheme.getValue().hasGlobal())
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

  Values search(ValueRange start, ValueRange global,
                ArrayRef<StoragePart> results) {
    return emit<StorageSearchOp>(
        {source, ifPresent(importance), start, global,
         importance ? getExtents(builder, importance) : Extents()},
        results);
  }

  Values calibrateSuperBlocks();
  /// The storage after the codes.
  Values findParameters(Value givenGlobal);
  /// What those planes are for `getFlat`.
  Values flattenParameters(Values parameters);

  StorageBuilder &builder;
  Value source, importance;
  SchemeAttr scheme;
  Recipe recipe;
  ValueRange extents;
  SmallVector<StoragePart, 4> parts;
};

} // namespace

Values Quantizer::calibrateSuperBlocks() {
  const Scheme &nested = scheme.getValue();
  bool searches = recipe.calibration == Calibration::Search;
  Values ideal =
      searches ? search({}, {}, getFlatParts()) : getFlat().findParameters({});
  Values zeroPoints;
  if (nested.mode == ModeKind::ZeroPoint)
    zeroPoints.push_back(ideal.pop_back_val());
  Values global =
      emit<StorageCalibrateSuperOp>({ideal}, getPart(Plane::Global));
  bool settles =
      searches && (getIntegerInfo(nested.scale) || hasCoarseScales(nested));
  if (settles)
    ideal = search(ideal, global, getFlatParts());
  Values results = emit<StorageNestScalesOp>(
      {ideal, settles ? Values() : global}, getPart(Plane::Scales));
  llvm::append_range(results, llvm::concat<Value>(zeroPoints, global));
  return results;
}

Values Quantizer::findParameters(Value givenGlobal) {
  if (isOneStep())
    return calibrate<StorageCalibrateOp>(givenGlobal, 1);
  if (scheme.getValue().hasSuperBlocks())
    return calibrateSuperBlocks();
  Values global = getGlobal(givenGlobal);
  Values results =
      search({}, global, ArrayRef(parts).drop_front().drop_back(global.size()));
  llvm::append_range(results, global);
  return results;
}

Values Quantizer::flattenParameters(Values parameters) {
  if (!scheme.getValue().hasSuperBlocks())
    return parameters;
  Values flat = emit<StorageFlattenScalesOp>(
      {parameters.front(), parameters.back()}, getFlatParts());
  if (scheme.getValue().mode == ModeKind::ZeroPoint)
    flat.push_back(parameters[1]);
  return flat;
}

static Quantizer getQuantizer(StorageBuilder &builder, QuantizeOp op,
                              ValueRange extents) {
  Quantizer quantizer(builder, op.getSource(), op.getType().getSchemeAttr(),
                      op.getRecipe(), extents);
  quantizer.importance = op.getImportance();
  return quantizer;
}

/// Only extents that are known to be 1 broadcast.
static void checkImportance(StorageBuilder &builder, Value importance,
                            ValueRange extents) {
  Extents own = getExtents(builder, importance);
  for (auto [axis, known, extent, expected] :
       llvm::enumerate(getLogicalShape(importance.getType()), own,
                       extents.take_back(own.size())))
    if (known != 1)
      requireEqual(
          builder,
          builder.describe("extent " + Twine(axis) + " of the importance"),
          extent, expected);
}

Values qnt::getParameters(StorageBuilder &builder, QuantizeOp op,
                          ValueRange extents) {
  Quantizer quantizer = getQuantizer(builder, op, extents);
  if (op.getImportance())
    checkImportance(builder, op.getImportance(), extents);
  if (!op.getScales())
    return quantizer.findParameters(op.getGlobal());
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
  Values results = quantizer.findParameters(op.getGlobal());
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
  if (!op.getScales() && quantizer.isOneStep())
    return builder.replace(
        quantizer.calibrate<StorageQuantizeOp>(op.getGlobal(), 0), extents);
  Values parameters = getParameters(builder, op, extents);
  Values storage = quantizer.getFlat().emit<StorageEncodeOp>(
      {quantizer.source, quantizer.flattenParameters(parameters)},
      quantizer.getPart(Plane::Codes));
  llvm::append_range(storage, parameters);
  builder.replace(storage, extents);
}

void qnt::lowerFlattenScales(FlattenScalesOp op) {
  StorageBuilder builder(op);
  Extents extents = getExtents(builder, op.getSource());
  Quantizer quantizer(builder, {}, op.getSource().getType().getSchemeAttr(), {},
                      extents);
  Values planes = builder.getParts(op.getSource());
  Values storage =
      quantizer.flattenParameters(Values(llvm::drop_begin(planes)));
  storage.insert(storage.begin(), planes.front());
  builder.replace(storage, extents);
}
