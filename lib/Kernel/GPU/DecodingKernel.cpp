//===- DecodingKernel.cpp - Matmul of any formats on a GPU ----------------===//
//
// A warp takes a few rows and one column, or one run of columns where those are
// consecutive. Its threads split K, and decode both sides in registers.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Families.h"
#include "Kernel/Ops/Matmul/Product.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

class DecodingWarp {
public:
  DecodingWarp(const DecodedMatmul &matmul, const Team &team, Expr batch,
               Expr firstRow, int64_t rows)
      : matmul(matmul), team(team), e(matmul.e), batch(batch),
        firstRow(firstRow),
        accumulatorType(matmul.plan.sumsIntegers ? e.f64 : e.f32) {
    for (int64_t row : llvm::seq(rows))
      lines.push_back(
          matmul.getLhsLine(batch, min(firstRow + row, matmul.rows - 1)));
  }

  /// These give this thread's share of each row's sums.
  Exprs sumAlongK(Expr column, int64_t lanes) const;
  Exprs sumAlongColumns(const Run &columns) const;
  void store(Exprs accumulators, Expr column, Expr count) const;

private:
  /// Exact sums of integers grow past what `f32` holds.
  Expr addScaled(Expr total, Expr sum, Expr scale) const {
    return total + sum.to(accumulatorType) * scale.to(accumulatorType);
  }

  const DecodedMatmul &matmul;
  const Team &team;
  Emitter &e;
  Expr batch, firstRow;
  Type accumulatorType;
  SmallVector<Exprs, 4> lines;
};

} // namespace

Exprs DecodingWarp::sumAlongK(Expr column, int64_t lanes) const {
  Exprs rhsLine = matmul.getRhsBatch(batch);
  rhsLine.push_back(column);
  auto addChunk = [&](Expr index, Exprs totals) {
    auto [begin, end] = matmul.getChunk(index, lanes);
    Expr weights = matmul.load(
        matmul.rhs, matmul.getRun(rhsLine, begin, end, lanes, lanes));
    Expr scale = matmul.loadScale(matmul.rhs, rhsLine, begin);
    for (auto [line, total] : llvm::zip_equal(lines, totals)) {
      Expr values = matmul.load(matmul.lhs,
                                matmul.getRun(line, begin, end, lanes, lanes));
      Expr sum = e.constant(e.f32, 0);
      for (int64_t lane : llvm::seq(lanes))
        sum = multiplyAdd(values.lane(lane), weights.lane(lane), sum);
      total = addScaled(total, sum,
                        matmul.loadScale(matmul.lhs, line, begin) * scale);
    }
    return totals;
  };
  return e.loop(team.member, matmul.countChunks(lanes), team.size,
                Exprs(lines.size(), e.constant(accumulatorType, 0)), addChunk);
}

Exprs DecodingWarp::sumAlongColumns(const Run &columns) const {
  auto addLine = [&](Expr k, Exprs totals) {
    Run run = columns;
    run.position.end()[-2] = k;
    Expr weights = matmul.load(matmul.rhs, run);
    Expr scales = matmul.loadScale(matmul.rhs, run);
    for (auto [line, total] : llvm::zip_equal(lines, totals)) {
      Run one = matmul.getRun(line, k, k + 1, 1, 1);
      total = addScaled(total, matmul.load(matmul.lhs, one) * weights,
                        matmul.loadScale(matmul.lhs, one) * scales);
    }
    return totals;
  };
  return e.loop(
      team.member, matmul.sizeK, team.size,
      Exprs(lines.size(), e.constant(accumulatorType, 0, columns.lanes)),
      addLine);
}

void DecodingWarp::store(Exprs accumulators, Expr column, Expr count) const {
  for (size_t row : llvm::seq(accumulators.size())) {
    Expr totals = team.reduce(accumulators[row], add).to(e.f32);
    e.when(equal(team.member, 0) & (firstRow + row < matmul.rows), [&] {
      matmul.storeColumns(batch, firstRow + row, column, totals, count);
    });
  }
}

static StringRef findObstacle(const MatmulProblem &problem, const GpuTarget &) {
  return problem.readsPanels() ? otherFormats : StringRef();
}

static Tiling estimate(const MatmulProblem &, const GpuTarget &, int64_t) {
  return {0, 0, 1, 1, gpu_costs::withoutTensorCores};
}

static void emit(GpuSchedule &schedule, StorageMatmulOp op, KernelAttr,
                 CallOffer offer) {
  Emitter &e = schedule.e;
  DecodedMatmul matmul(e, op);
  bool alongK = matmul.transposeRhs;
  int64_t rows = std::clamp<int64_t>(matmul.rows.getConstant().value_or(4), 1,
                                     alongK ? 4 : 2);
  int64_t lanes = alongK ? 1 : schedule.chooseRunLanes(matmul.columns, 1);
  Exprs counts = {matmul.batches, ceilDiv(matmul.rows, rows),
                  ceilDiv(matmul.columns, lanes)};
  auto emitTile = [&](Expr item, const Team &team) {
    Exprs tile = delinearize(item, counts);
    Exprs position = matmul.getRhsBatch(tile[0]);
    position.append({e.index(0), tile[2] * lanes});
    Run columns = makeRun(position, lanes, matmul.columns, lanes);
    DecodingWarp warp(matmul, team, tile[0], tile[1] * rows, rows);
    warp.store(alongK ? warp.sumAlongK(tile[2], schedule.getRunLanes())
                      : warp.sumAlongColumns(columns),
               columns.getColumn(), columns.count);
  };
  schedule.forEachItem(select(offer.applies, product(e, counts), 0),
                       matmul.sizeK, warpSize, emitTile);
}

const GpuFamily qnt::gpuDecodingFamily = {
    {"decoding", "decoding", findObstacle, estimate}, emit};
