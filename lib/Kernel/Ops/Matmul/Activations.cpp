//===- Activations.cpp - The left side of a matmul ------------------------===//

#include "Kernel/Codec/Calibration.h"
#include "Matmul.h"

using namespace mlir;
using namespace mlir::qnt;

Activations::Activations(Emitter &e, StorageMatmulOp op)
    : extents(getExtents(e, op.getLhsExtents())), e(e),
      isMultipliedAsCodes(
          op.getRhsSchemeAttr() &&
          multipliesCodes(getSchemeOrNull(op.getLhsSchemeAttr()),
                          op.getRhsSchemeAttr().getValue())),
      recipe(op.getRecipe()) {
  OperandRange buffers = op.getLhs();
  if (SchemeAttr attribute = op.getLhsSchemeAttr()) {
    scheme = &attribute.getValue();
    values.emplace(e, *scheme);
  }
  if (buffers.empty()) {
    prologue.emplace(e, op);
    return;
  }
  if (scheme && !op.getQuantizeLhs())
    codes.emplace(e, buffers.front(), *scheme, extents);
  else
    floats.emplace(e, buffers.front(), extents);
  OperandRange given =
      op.getQuantizeLhs() ? op.getLhsParameters() : buffers.drop_front();
  if (!given.empty())
    parameters.emplace(e, given, *scheme, extents);
}

Activations Activations::compute(ArrayRef<Expr> line, Pointer room) const {
  prologue->compute(line, room);
  Activations result = *this;
  // With extents of 0, a position's number is just its column.
  result.floats.emplace(room, ElementKind::F32,
                        Exprs(extents.size(), e.index(0)));
  return result;
}

int64_t Activations::getKPerBlock() const {
  return areIntegers() ? scheme->getBlockExtents(extents.size()).back()
                       : wholeAxis;
}

Expr Activations::getScale(ArrayRef<Expr> line, Expr block) const {
  int64_t kPerBlock = getKPerBlock();
  bool isWhole = kPerBlock == wholeAxis;
  Exprs position(line);
  position.push_back(block * (isWhole ? 0 : kPerBlock));
  if (parameters)
    return parameters->loadBlocks(parameters->blocks.find(position)).scale;

  Expr begin = position.back(), length = extents.back() - begin;
  if (!isWhole)
    length = extents.back().getConstant().value_or(1) % kPerBlock == 0 &&
                     extents.back().getConstant()
                 ? e.index(kPerBlock)
                 : min(length, kPerBlock);
  int64_t lanes = std::min<int64_t>(
      4 * e.target.lanes, isWhole ? kPerBlock : llvm::PowerOf2Ceil(kPerBlock));
  Calibrator calibrator(e, *scheme, recipe);
  Exprs summary =
      e.loop(0, length, lanes, calibrator.getIdentity(lanes),
             [&](Expr offset, const Exprs &sofar) {
               position.back() = begin + offset;
               Run run{position, lanes,
                       makeRun({offset}, lanes, length, lanes).count, 1};
               return calibrator.combine(
                   sofar, calibrator.summarize(floats->load(run), run));
             });
  IdealBlock ideal = calibrator.finish(calibrator.fold(summary), length);
  return decodeFloat(calibrator.storeScale(ideal),
                     getElementKind(scheme->scale));
}

Expr Activations::load(const Run &run, Expr scale) const {
  if (!scheme)
    return floats->load(run);
  if (floats)
    return encode(floats->load(run), {scale, {}});
  if (areIntegers())
    return codes->load(run, e.i8);
  Expr loaded = codes->load(run, e.i32);
  return values->decode(loaded, parameters->load(run));
}

Expr Activations::areAligned() const {
  Pointer data = floats ? floats->data : codes->data;
  bool hasPlainLines = floats || !scheme->isPacked();
  return data.isMultipleOf(16) & equal(extents.back() % 16, 0) &
         e.constant(e.getI1Type(), hasPlainLines);
}

Activations Activations::assumeAligned() const {
  Activations result = *this;
  Pointer &data = floats ? result.floats->data : result.codes->data;
  data = data.aligned();
  return result;
}
