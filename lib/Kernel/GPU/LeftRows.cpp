//===- LeftRows.cpp - The left side of a matmul, as blocks read it --------===//

#include "LeftRows.h"

#include "Families.h"
#include "Kernel/Codec/Calibration.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

/// The fewest and the most elements that the threads of one warp hold at once.
static constexpr int64_t shortestBlock = 16, longestBlock = 256;

bool qnt::quantizesRows(const MatmulProblem &problem) {
  const Scheme &lhs = *problem.lhs;
  int64_t block = getBlockExtent(lhs, 0);
  return problem.layout && isHeldByBlock(problem.sizeK) &&
         problem.lhsCalibration && isStreamed(*problem.lhsCalibration) &&
         lhs.mode == ModeKind::Symmetric && lhs.store == StoreKind::Native &&
         lhs.level == LevelKind::Block && lhs.block.size() == 1 &&
         (block >= problem.sizeK ||
          (llvm::isPowerOf2_64(block) &&
           isWithin(block, shortestBlock, longestBlock)));
}

LeftRows::LeftRows(GpuSchedule &schedule, StorageMatmulOp op)
    : schedule(schedule), e(schedule.e),
      extents(getExtents(e, op.getLhsExtents())),
      scheme(getSchemeOrNull(op.getLhsSchemeAttr())), recipe(op.getRecipe()),
      quantizes(op.getQuantizeLhs()), kind(getKind(op.getLhsElementType())) {
  if (op.getLhs().empty())
    prologue.emplace(e, op);
  else
    source.emplace(e, op.getLhs(), quantizes ? nullptr : scheme, extents);
  if (quantizes)
    codec.emplace(e, *scheme);
}

int64_t LeftRows::countScales() const {
  return quantizes ? countGroups(extents.back().getConstant().value_or(0),
                                 getBlockExtent(*scheme, 0))
                   : 0;
}

Type LeftRows::getScaleType() const {
  return quantizes ? getMemoryType(e, getElementKind(scheme->scale)) : e.f32;
}

Expr LeftRows::load(const Run &run, Form form) const {
  if (source->floats)
    return form == Form::Stored
               ? source->floats->locate(run.position).load(run.lanes, run.count)
               : source->load(run);
  const QuantizedView &view = *source->quantized;
  return run.fillTail(
      form == Form::Stored ? view.codes.load(run, e.i8)
      : form == Form::Unscaled
          ? view.values.decodeUnscaled(view.codes.load(run, e.i32))
          : view.load(run),
      0);
}

/// The last of them may start past the end of K.
SmallVector<Run, 4> LeftRows::listRuns(ArrayRef<Expr> line, const Team &team,
                                       int64_t lanes) const {
  SmallVector<Run, 4> runs;
  for (int64_t first = 0; first < extents.back().getConstant();
       first += team.size * lanes) {
    Exprs position(line);
    position.push_back(team.member * lanes + first);
    runs.push_back(makeRun(position, lanes, extents.back(), lanes));
  }
  return runs;
}

SmallVector<Pointer> LeftRows::locateInputs(ArrayRef<Expr> line,
                                            const Team &team,
                                            int64_t lanes) const {
  SmallVector<Pointer> places;
  for (Run &run : listRuns(line, team, lanes)) {
    run.position.back() = min(run.getColumn(), extents.back() - 1);
    if (prologue)
      places.append(prologue->locateInputs(run.position));
  }
  return places;
}

Expr LeftRows::convert(Expr codes, Parameters parameters, Form form) const {
  if (form == Form::Stored)
    return codes.to(e.i8);
  Expr unscaled = codec->decodeUnscaled(scheme->getValueInfo().isFloat()
                                            ? codes.toUnsigned(e.i32)
                                            : codes.to(e.i32));
  return form == Form::Unscaled ? unscaled
                                : codec->applyParameters(unscaled, parameters);
}

void LeftRows::quantize(ArrayRef<Run> runs, ArrayRef<Expr> floats,
                        const Team &team, Form form, Pointer scales,
                        function_ref<void(Expr, Expr)> write) const {
  Calibrator calibrator(e, *scheme, recipe);
  auto combine = [&](Expr a, Expr b) { return calibrator.combine(a, b); };
  Exprs largest;
  for (auto [run, values] : llvm::zip_equal(runs, floats))
    largest.append(calibrator.fold(calibrator.summarize(values, run)));
  bool isOneBlock = countScales() == 1;
  int64_t length = getBlockExtent(*scheme, 0);
  if (isOneBlock) {
    Expr own = std::accumulate(largest.begin() + 1, largest.end(), largest[0],
                               combine);
    largest.assign(runs.size(), schedule.findGreatest(own, team));
  }
  for (size_t index : llvm::seq(runs.size())) {
    const Run &run = runs[index];
    Expr own = largest[index], k = run.getColumn();
    if (!isOneBlock)
      own = schedule.getTeam(team.member, length / run.lanes)
                .reduce(own, combine);
    e.when(k < extents.back(), [&] {
      IdealBlock ideal = calibrator.finish({own}, {});
      Expr stored = calibrator.storeScale(ideal);
      e.when(equal(k % length, 0),
             [&] { (scales + k / length).store(stored); });
      Parameters block{decodeFloat(stored, getElementKind(scheme->scale)), {}};
      auto encode = [&](Parameters known) {
        Expr codes = codec->encode(floats[index], known, recipe.rounding);
        write(k, run.fillTail(convert(codes, block, form), 0));
      };
      e.when(
          hasSafeReciprocal(ideal, block),
          [&] { encode(withReciprocal(block)); }, [&] { encode(block); });
    });
  }
}

void LeftRows::visit(ArrayRef<Expr> line, const Team &team, int64_t lanes,
                     Form form, Pointer scales,
                     function_ref<void(Expr, Expr)> write) const {
  Exprs sums = prologue ? prologue->sum(line, team, lanes) : Exprs();
  Form given = quantizes ? Form::Dequantized : form;
  auto read = [&](const Run &run) {
    if (!prologue)
      return load(run, given);
    Expr bits = run.fillTail(prologue->compute(run, sums), 0);
    return given == Form::Stored ? bits : decodeFloat(bits, kind);
  };
  Type type = given != Form::Stored ? e.f32
              : scheme              ? e.i8
                                    : getMemoryType(e, kind);
  SmallVector<Run, 4> runs = listRuns(line, team, lanes);
  // All loads start before any is used. Words stay packed across a branch.
  Exprs held = llvm::map_to_vector<4>(runs, [&](const Run &run) {
    return e
        .choose(
            run.getColumn() < extents.back(),
            [&] { return read(run).bitcast(e.i32); },
            [&] { return e.constant(type, 0, lanes).bitcast(e.i32); })
        .bitcast(type);
  });
  if (quantizes)
    return quantize(runs, held, team, form, scales, write);
  for (size_t index : llvm::seq(runs.size())) {
    Expr k = runs[index].getColumn();
    e.when(k < extents.back(), [&] { write(k, held[index]); });
  }
}

void qnt::moveLhsToWorkspace(GpuSchedule &schedule, StorageMatmulOp op,
                             Expr isNeeded) {
  constexpr int64_t lanes = 8, mostThreads = 512;
  Emitter &e = schedule.e;
  LeftRows rows(schedule, op);
  Exprs extents = getExtents(e, op.getLhsExtents());
  int64_t sizeK = extents.pop_back_val().getConstant().value_or(0);
  Expr lines = select(isNeeded, product(e, extents), 0);
  SmallVector<Value> planes;
  auto addPlane = [&](Type element, int64_t each) {
    planes.push_back(schedule.allocateBuffer(element, lines * each));
    return getPointer(e, planes.back());
  };
  Pointer data = addPlane(op.getQuantizeLhs() ? e.i8 : op.getLhsElementType(),
                          sizeK),
          scales = op.getQuantizeLhs()
                       ? addPlane(rows.getScaleType(), rows.countScales())
                       : Pointer();
  if (sizeK % lanes == 0)
    data = data.aligned();
  auto threads = std::min<int64_t>(
      llvm::PowerOf2Ceil(countGroups(sizeK, 2 * lanes)), mostThreads);
  schedule.forEachItem(
      lines, e.index(sizeK), threads, [&](Expr line, const Team &team) {
        Exprs position = delinearize(line, extents);
        rows.visit(position, team, lanes, LeftRows::Form::Stored,
                   scales ? scales + line * rows.countScales() : scales,
                   [&](Expr k, Expr values) {
                     (data + (line * sizeK + k))
                         .store(
                             values,
                             makeRun({k}, lanes, e.index(sizeK), lanes).count);
                   });
      });
  op.getLhsMutable().assign(planes);
  op.setQuantizeLhs(false);
}
