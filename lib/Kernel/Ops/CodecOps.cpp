//===- CodecOps.cpp - Kernels of the storage ops, but for matmul ----------===//

#include "BlockTraversal.h"
#include "Dialect/Storage/StorageBuilder.h"
#include "Kernel/Ops/Matmul/Matmul.h"
#include "Kernels.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// The steps that the ops from floats to storage are made of.
class Quantizer {
public:
  template <typename OpTy>
  Quantizer(OpTy op, Schedule &schedule)
      : schedule(schedule), e(schedule.e), scheme(op.getScheme().getValue()),
        recipe(op.getRecipe()),
        source(e, op.getSource(), getExtents(e, op.getExtents())),
        calibrator(e, scheme, recipe),
        traversal(
            schedule, source,
            Grid(source.extents, scheme.getBlockExtents(source.extents.size())),
            calibrator) {}

  void calibrateGlobal(Pointer global) {
    Pointer largest = schedule.allocate(e.i32, 1);
    schedule.once([&] { largest.store(e.constant(e.i32, 0)); });
    BlockVisitor visitor;
    visitor.onBlocks = [&](IdealBlock block, Expr, Expr) {
      // Scales aren't negative, so their bits order as they do. Blocks that
      // don't exist have a scale of zero.
      Expr bits = select(isNan(block.scale), 0, block.scale).bitcast(e.i32);
      largest.atomicMax(
          foldLanes(bits, [](Expr a, Expr b) { return max(a, b); }));
      return Parameters();
    };
    traversal.visit(visitor);
    schedule.once([&] {
      global.store(calibrator.storeGlobal(largest.load().bitcast(e.f32)));
    });
  }

  void calibrate(const ParameterView &parameters) {
    traversal.visit(getCalibratingVisitor(parameters));
  }

  void encode(const QuantizedView &result) {
    FloatView streamed = stream(source);
    schedule.fillCodes(stream(result.codes), [&](const Run &run) {
      return getCodes(result, run, streamed.load(run), Parameters());
    });
  }

  /// Reads the source from memory once, if its blocks and units allow.
  void quantize(const QuantizedView &result) {
    if (!findWhyTwoPasses(scheme, source.extents.size(), e.target.lanes,
                          recipe.calibration)
             .empty()) {
      calibrate(result.parameters);
      return encode(result);
    }
    BlockVisitor visitor = getCalibratingVisitor(result.parameters);
    visitor.runMultiple = result.codes.getUnitWidth();
    CodeView codes = stream(result.codes);
    visitor.onRun = [&](const Run &run, RunReader read) {
      codes.store(run, [&](const Run &part) {
        auto [values, known] = read(part);
        return getCodes(result, part, values, known);
      });
    };
    traversal.visit(visitor);
  }

  ArrayRef<Expr> getSourceExtents() const { return source.extents; }

private:
  BlockVisitor getCalibratingVisitor(const ParameterView &parameters) {
    BlockVisitor visitor;
    visitor.onBlocks = [&](IdealBlock block, Expr first, Expr count) {
      return calibrator.store(block, parameters, first, count);
    };
    return visitor;
  }

  Expr getCodes(const QuantizedView &result, const Run &run, Expr values,
                Parameters known) {
    return result.values.encode(
        values, known.scale ? known : result.parameters.load(run),
        recipe.rounding);
  }

  Schedule &schedule;
  Emitter &e;
  const Scheme &scheme;
  Recipe recipe;
  FloatView source;
  Calibrator calibrator;
  BlockTraversal traversal;
};

} // namespace

/// The planes that an op writes, and then those that it is given.
static SmallVector<Value> joinPlanes(ValueRange written, ValueRange given) {
  return llvm::to_vector(llvm::concat<Value>(written, given));
}

void qnt::generate(StorageCalibrateGlobalOp op, Schedule &schedule) {
  Quantizer(op, schedule)
      .calibrateGlobal(getPointer(schedule.e, op.getOutputs().front()));
}

void qnt::generate(StorageCalibrateOp op, Schedule &schedule) {
  Quantizer quantizer(op, schedule);
  quantizer.calibrate(
      {schedule.e, joinPlanes(op.getOutputs(), ifPresent(op.getGlobal())),
       op.getScheme().getValue(), quantizer.getSourceExtents()});
}

void qnt::generate(StorageEncodeOp op, Schedule &schedule) {
  Quantizer quantizer(op, schedule);
  quantizer.encode({schedule.e, joinPlanes(op.getOutputs(), op.getParameters()),
                    op.getScheme().getValue(), quantizer.getSourceExtents()});
}

void qnt::generate(StorageQuantizeOp op, Schedule &schedule) {
  Quantizer quantizer(op, schedule);
  quantizer.quantize({schedule.e,
                      joinPlanes(op.getOutputs(), ifPresent(op.getGlobal())),
                      op.getScheme().getValue(), quantizer.getSourceExtents()});
}

ScaleKind qnt::getScaleKind(Type type) {
  for (unsigned number : llvm::seq_inclusive(0U, getMaxEnumValForScaleKind()))
    if (getElementKind(ScaleKind(number)) == getKind(type))
      return ScaleKind(number);
  return ScaleKind::F32;
}

void qnt::generate(StorageRoundScalesOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  Exprs extents = {product(e, getExtents(e, op.getExtents()))};
  FloatView from(e, op.getSource(), extents);
  FloatView to(e, op.getOutputs().front(), extents);
  ScaleKind kind = getScaleKind(op.getOutputs().front().getType());
  schedule.forEachPlainRun(extents, 1, [&](const Run &run) {
    Expr stored = encodeScale(from.load(run), kind, op.getScaleRounding());
    to.locate(run.position).store(stored, run.count);
  });
}

void qnt::generate(StorageCastOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  Exprs extents = {product(e, getExtents(e, op.getExtents()))};
  FloatView from = stream(FloatView(e, op.getSource(), extents));
  FloatView to = stream(FloatView(e, op.getOutputs().front(), extents));
  schedule.forEachPlainRun(extents, 1, [&](const Run &run) {
    Expr bits = from.locate(run.position).load(run.lanes, run.count);
    to.locate(run.position)
        .store(convertFloat(bits, from.kind, to.kind), run.count);
  });
}

void qnt::generate(StorageDecodeOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  Exprs extents = getExtents(e, op.getExtents());
  QuantizedView from(e, op.getSource(), op.getScheme().getValue(), extents);
  from.codes.data = from.codes.data.streaming();
  FloatView to = stream(FloatView(e, op.getOutputs().front(), extents));
  schedule.forEachPlainRun(
      extents, from.codes.getUnitWidth(),
      [&](const Run &run) { to.store(run, from.load(run)); });
}

void qnt::generate(StorageChangeStoreOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  Exprs extents = getExtents(e, op.getExtents());
  CodeView from(e, op.getCodes(), op.getScheme().getValue(), extents);
  CodeView to(e, op.getOutputs().front(), op.getResultScheme().getValue(),
              extents);
  from.data = from.data.streaming();
  Type laneType = e.target.hasByteLanes ? e.i8 : e.i32;
  // Runs of 2-bit codes are longer, to fill a vector with their words.
  int64_t runMultiple = from.getUnitWidth();
  int64_t longRun = 4 * schedule.getRunLanes();
  if (e.target.hasByteLanes && runMultiple == 16 && to.getUnitWidth() == 1 &&
      extents.back().getConstant().value_or(1) % longRun == 0)
    runMultiple = longRun;
  schedule.fillCodes(
      stream(to), [&](const Run &run) { return from.load(run, laneType); },
      runMultiple);
}

void qnt::generate(StorageRepackOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  Exprs extents = getExtents(e, op.getExtents());
  const Scheme &scheme = op.getScheme().getValue();
  PanelLayout layout = op.getLayout().getValue(scheme);
  StoredWeights from(e, op.getSource(), scheme, extents, layout);
  PanelView to(e, op.getOutputs(), scheme, extents, layout);
  if (scheme.hasGlobal())
    schedule.once([&, global = getPointer(
                          e, getPlane(scheme, op.getSource(), Plane::Global))] {
      to.parameters.global.store(global.load());
    });
  Exprs grid(extents.begin(), extents.end() - 2);
  grid.push_back(ceilDiv(from.rows, PanelLayout::width));
  Expr panels = product(e, grid), elements = from.sizeK * PanelLayout::width;
  // These panels are read again once they are written.
  int64_t teamSize =
      scheme.value == ValueKind::E4M3 || layout.form == PanelForm::Bytes
          ? 1
          : schedule.getTeamSize(panels, elements);
  schedule.forEachItem(
      panels, elements, teamSize, [&](Expr panel, const Team &team) {
        Exprs batch = delinearize(panel, grid);
        Expr row = batch.pop_back_val() * PanelLayout::width;
        from.copyPanel(batch, row, to, panel, team.member, team.size);
      });
}
