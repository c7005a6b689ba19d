//===- Insert.cpp - Writing into part of a tensor -------------------------===//

#include "Kernel/Codec/Calibration.h"
#include "Kernels.h"
#include "Map/Body.h"

using namespace mlir;
using namespace mlir::qnt;

/// The elements that share a scale, which a kernel holds in registers.
static int64_t getBlockWidth(const Scheme &scheme, int64_t lineLength) {
  return scheme.block.empty() ? lineLength
                              : std::min(scheme.block.back(), lineLength);
}

bool qnt::quantizesOnInsertion(QuantizedTensorType type, size_t axis,
                               Recipe recipe) {
  constexpr int64_t widestBlock = 256, narrowestBlock = 8;
  const Scheme &scheme = type.getScheme();
  int64_t length = type.getShape().back(), perUnit = scheme.getValuesPerUnit();
  if (int64_t(axis) + 1 == type.getRank() || scheme.block.size() > 1 ||
      scheme.packedAxis != -1 || takesMean(recipe.calibration) ||
      recipe.calibration == Calibration::Search || scheme.hasSuperBlocks() ||
      length <= 0)
    return false;
  int64_t width = getBlockWidth(scheme, length);
  return width >= narrowestBlock && width <= widestBlock &&
         length % width == 0 && llvm::isPowerOf2_64(perUnit) &&
         width % perUnit == 0;
}

namespace {
class InsertKernel {
public:
  InsertKernel(StorageInsertOp op, Schedule &schedule)
      : op(op), schedule(schedule), e(schedule.e),
        loops(getExtents(e, op.getExtents())), axis(loops.size() - 1),
        body(e, op, loops) {}

  void emit() {
    body.withChecks(schedule,
                    [&] { op.getScheme() ? emitQuantized() : emitPlain(); });
  }

private:
  /// Calls `write` with the number of the first element of each run that is to
  /// be written.
  void forEachRun(int64_t length, function_ref<void(const Run &, Expr)> write);
  void emitPlain();
  /// A block of `width` elements, and zeros up to a power of two.
  Expr computeBlock(const Exprs &origin, int64_t width);
  void emitQuantized();

  StorageInsertOp op;
  Schedule &schedule;
  Emitter &e;
  Exprs loops;
  size_t axis;
  Body body;
};
} // namespace

void InsertKernel::forEachRun(int64_t length,
                              function_ref<void(const Run &, Expr)> write) {
  Shape cell(loops.size(), 1);
  cell.back() = length;
  schedule.forEachRun(loops, cell, [&](const Run &run) {
    schedule.prefetchEarly([&] { return body.locateInputs(run.position); });
    Exprs place = body.compute({run.position, 1, e.index(1), 1}, axis);
    e.when(place[2].to(e.getI1Type()), [&] { write(run, place[1]); });
  });
}

void InsertKernel::emitPlain() {
  Pointer target = getPointer(e, op.getOutputs().front());
  Expr step = e.index(e.wrap(op.getStep()));
  int64_t lanes =
      body.shortenRuns(axis, schedule.chooseRunLanes(loops[axis], 1));
  forEachRun(lanes, [&](const Run &run, Expr first) {
    Expr values = body.compute(run, axis)[0];
    e.when(
        equal(step, 1), [&] { (target + first).store(values, run.count); },
        [&] {
          Pointer held = schedule.allocateLocal(values.getElementType(), lanes);
          held.store(values);
          e.loop(0, min(run.count, lanes), 1, [&](Expr lane) {
            (target + (first + lane * step)).store((held + lane).load());
          });
        });
  });
}

Expr InsertKernel::computeBlock(const Exprs &origin, int64_t width) {
  auto padded = int64_t(llvm::PowerOf2Ceil(width));
  int64_t lanes =
      body.shortenRuns(axis, std::min(padded, schedule.getRunLanes()));
  Exprs parts;
  for (int64_t offset = 0; offset < padded; offset += lanes) {
    Run run{origin, lanes, e.index(width - offset), std::gcd(width, lanes)};
    run.position.back() = origin.back() + offset;
    parts.push_back(offset < width ? run.fillTail(body.compute(run, axis)[0], 0)
                                   : e.constant(e.f32, 0, lanes));
  }
  return concat(parts);
}

void InsertKernel::emitQuantized() {
  const Scheme &scheme = op.getSchemeAttr().getValue();
  Exprs extents = getExtents(e, op.getTargetExtents());
  QuantizedView target(
      e,
      llvm::to_vector(llvm::concat<Value>(op.getOutputs(), op.getParameters())),
      scheme, extents);
  const ParameterView &parameters = target.parameters;
  Calibrator calibrator(e, scheme, op.getRecipe());
  int64_t width =
      getBlockWidth(scheme, extents.back().getConstant().value_or(1));
  // On a GPU a few rows would otherwise keep a few threads busy for long.
  constexpr int64_t shortestPart = 8;
  int64_t size = schedule.getTeamSize(e.index(1), e.index(width)) > 1 &&
                         llvm::isPowerOf2_64(width)
                     ? std::max<int64_t>(
                           width / std::max<int64_t>(shortestPart,
                                                     scheme.getValuesPerUnit()),
                           1)
                     : 1;
  int64_t part = width / size;
  Shape cell(loops.size(), 1);
  cell.back() = width;
  Grid blocks(loops, cell);
  schedule.forEachItem(
      blocks.size(), e.index(width), size, [&](Expr item, const Team &team) {
        auto findOrigin = [&] {
          Exprs origin = blocks.getOrigin(item);
          origin.back() = origin.back() + team.member * part;
          return origin;
        };
        schedule.prefetchEarly([&] { return body.locateInputs(findOrigin()); });
        Exprs origin = findOrigin();
        Exprs place = body.compute({origin, 1, e.index(1), 1}, axis);
        Expr values = computeBlock(origin, part);
        Run run{delinearize(place[1], extents), values.lanes(), e.index(part),
                part};
        Exprs summary;
        if (scheme.level != LevelKind::Tensor)
          for (Expr own : calibrator.fold(calibrator.summarize(values, run)))
            summary.push_back(team.reduce(
                own, [&](Expr a, Expr b) { return calibrator.combine(a, b); }));
        e.when(place[2].to(e.getI1Type()), [&] {
          // A team's members all store the same parameters.
          Expr index = parameters.blocks.find(run.position);
          Parameters block =
              summary.empty()
                  ? parameters.loadBlocks(index)
                  : calibrator.store(calibrator.finish(summary, e.index(width)),
                                     parameters, index, e.index(1));
          Expr codes = target.values.encode(values, block, op.getRounding());
          target.codes.store(run, [&](const Run &) { return codes; });
        });
      });
}

void qnt::generate(StorageInsertOp op, Schedule &schedule) {
  InsertKernel(op, schedule).emit();
}
