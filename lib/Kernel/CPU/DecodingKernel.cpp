//===- DecodingKernel.cpp - Matmul of any formats on a CPU ----------------===//
//
// A task takes a few rows and a block of columns. For each chunk of K it
// decodes those rows into the L1 cache, and the right side into registers. The
// chunks' sums are added in f64.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Families.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

class DecodingKernel {
public:
  DecodingKernel(CpuSchedule &schedule, const DecodedMatmul &matmul);

  void emit(Expr first, Expr rows);

private:
  using Chunk = DecodedMatmul::Chunk;

  /// The length of runs along K, for one side.
  int64_t getLanes(const SourceView &side) const;
  /// Carries values through each part of the runs that cover a chunk.
  Exprs forEachRun(const Exprs &line, Chunk chunk, int64_t lanes,
                   const Exprs &initial,
                   function_ref<Exprs(const Run &, Exprs)> body);
  Exprs getLhsLine(Operand row) const {
    return matmul.getLhsLine(batch, min(firstRow + row, matmul.rows - 1));
  }
  Pointer locateDecoded(Operand row, Expr offset) const {
    return decoded + (e.index(row) * decodedStride + offset);
  }
  void addToTotals(int64_t row, Expr column, Expr accumulators) const;

  void decodeRows(Chunk chunk);
  Exprs dot(const Exprs &line, Chunk piece, Expr chunkBegin);
  void addAlongK(Chunk chunk, Expr column);
  void addStreams(Chunk chunk, Expr column);
  void addAlongColumns(Chunk chunk, const Run &columns);
  void emitTile();

  CpuSchedule &schedule;
  const DecodedMatmul &matmul;
  Emitter &e;
  int64_t tileRows, tileColumns, columnLanes, chunkLength, decodedStride;
  /// Whether a chunk holds several segments.
  bool joins;

  /// Of each tile, at most `tileColumns`.
  Expr width;
  Expr batch, firstRow, firstColumn;
  Pointer decoded, totals;
};

} // namespace

/// Plain floats cost nothing to decode, so memory bounds them. In [K, N], it is
/// fastest with few lines at a time, each read a long way.
static bool streamsLines(const DecodedMatmul &matmul) {
  return !matmul.transposeRhs && matmul.lhs.floats && matmul.rhs.floats;
}
static constexpr int64_t streamedLines = 8, streamedColumns = 4096;

/// In [N, K], one core reads fastest from several places at once.
static bool streamsColumns(const DecodedMatmul &matmul) {
  return matmul.transposeRhs && matmul.lhs.floats && matmul.rhs.floats &&
         matmul.rows.getConstant() == 1;
}
static constexpr int64_t streams = 4, streamLookahead = 512;

DecodingKernel::DecodingKernel(CpuSchedule &schedule,
                               const DecodedMatmul &matmul)
    : schedule(schedule), matmul(matmul), e(schedule.e) {
  bool alongK = matmul.transposeRhs;
  tileRows =
      std::clamp<int64_t>(matmul.rows.getConstant().value_or(4), 1,
                          schedule.cpu.vectorRegisters / (alongK ? 4 : 8));
  columnLanes = alongK ? 1
                       : schedule.chooseRunLanes(matmul.columns,
                                                 matmul.rhs.getUnitWidth());
  tileColumns = alongK ? 64 : columnLanes * (columnLanes % 5 == 0 ? 2 : 8);
  // Along K, this is a multiple of every run, and gives a lane 640 terms at
  // most. Otherwise it is as many lines of the right side as the L1 cache
  // holds.
  chunkLength = alongK ? 2560 : 64;
  if (streamsLines(matmul)) {
    chunkLength = streamedLines;
    tileColumns = int64_t(llvm::alignTo(
        std::clamp<int64_t>(matmul.columns.getConstant().value_or(INT64_MAX), 1,
                            streamedColumns / tileRows),
        columnLanes));
  }
  static_assert(2560 / 4 <= DecodedMatmul::mostExactTerms);
  decodedStride = chunkLength + 2 * schedule.getRunLanes();
  joins = alongK && matmul.plan.segment <= chunkLength / 2;
}

int64_t DecodingKernel::getLanes(const SourceView &side) const {
  int64_t lanes = schedule.getRunLanes(), segment = matmul.plan.segment;
  if (segment != wholeAxis)
    return std::min<int64_t>(lanes, llvm::bit_floor(uint64_t(segment)));
  return side.getUnitWidth() == 5 && chunkLength % 5 == 0 ? 5 * lanes : lanes;
}

Exprs DecodingKernel::forEachRun(const Exprs &line, Chunk chunk, int64_t lanes,
                                 const Exprs &initial,
                                 function_ref<Exprs(const Run &, Exprs)> body) {
  return e.loop(
      chunk.begin, chunk.end, lanes, initial, [&](Expr k, Exprs sofar) {
        Run run = matmul.getRun(line, k, chunk.end, lanes, chunkLength);
        sofar = body(run.getPart(0), sofar);
        for (int64_t index = 1; index < run.countParts(); ++index) {
          Run part = run.getPart(index);
          sofar = e.chooseAll(
              part.count > 0, [&] { return body(part, sofar); },
              [&] { return sofar; });
        }
        return sofar;
      });
}

void DecodingKernel::addToTotals(int64_t row, Expr column,
                                 Expr accumulators) const {
  Pointer place = totals + (column - firstColumn + row * tileColumns);
  place.store(place.load(accumulators.lanes()) + accumulators);
}

void DecodingKernel::decodeRows(Chunk chunk) {
  e.loop(0, tileRows, 1, [&](Expr row) {
    forEachRun(getLhsLine(row), chunk, getLanes(matmul.lhs), {},
               [&](const Run &run, const Exprs &) {
                 locateDecoded(row, run.getColumn() - chunk.begin)
                     .store(matmul.load(matmul.lhs, run));
                 return Exprs();
               });
    // A run of the right side may reach past the chunk.
    locateDecoded(row, chunk.end - chunk.begin)
        .store(e.constant(e.f32, 0, schedule.getRunLanes()));
  });
}

/// A vector of partial sums for each row.
Exprs DecodingKernel::dot(const Exprs &line, Chunk piece, Expr chunkBegin) {
  int64_t lanes = getLanes(matmul.rhs);
  // With few rows, several chains for each hide the latency of adding.
  int64_t chains = joins ? 1 : tileRows == 1 ? 4 : tileRows == 2 ? 2 : 1;
  int64_t span = std::min(lanes, chains * schedule.cpu.lanes);
  auto addRun = [&](const Run &run, Exprs accumulators) {
    Expr weights = matmul.load(matmul.rhs, run);
    for (int64_t start = 0; start < run.lanes; start += span)
      for (auto [row, sum] : llvm::enumerate(accumulators))
        sum = multiplyAdd(
            weights.slice(start, span),
            locateDecoded(row, run.getColumn() - chunkBegin + start).load(span),
            sum);
    return accumulators;
  };
  return forEachRun(line, piece, lanes,
                    Exprs(tileRows, e.constant(e.f32, 0, span)), addRun);
}

void DecodingKernel::addAlongK(Chunk chunk, Expr column) {
  Exprs line = matmul.getRhsBatch(batch);
  line.push_back(column);
  auto getScale = [&](int64_t row, Expr k) {
    return matmul.loadScale(matmul.lhs, getLhsLine(row), k) *
           matmul.loadScale(matmul.rhs, line, k);
  };
  auto addSegment = [&](Expr begin, Exprs scaled) {
    Chunk segment{begin, min(begin + matmul.plan.segment, chunk.end)};
    for (auto [row, sum] : llvm::enumerate(dot(line, segment, chunk.begin)))
      scaled[row] = multiplyAdd(sum, getScale(row, begin), scaled[row]);
    return scaled;
  };
  Exprs accumulators =
      joins ? e.loop(chunk.begin, chunk.end, matmul.plan.segment,
                     Exprs(tileRows, e.constant(e.f32, 0, schedule.cpu.lanes)),
                     addSegment)
            : dot(line, chunk, chunk.begin);
  for (auto [row, sum] : llvm::enumerate(accumulators)) {
    Expr total = foldLanes(sum.to(e.f64), add);
    addToTotals(row, column,
                joins ? total : total * getScale(row, chunk.begin).to(e.f64));
  }
}

/// Takes `column`, and the same one of each later part of the tile.
void DecodingKernel::addStreams(Chunk chunk, Expr column) {
  int64_t lanes = getLanes(matmul.rhs), span = schedule.cpu.lanes;
  auto getColumn = [&](int64_t stream) {
    return column + stream * (tileColumns / streams);
  };
  auto addRun = [&](Run run, Exprs accumulators) {
    Pointer lhs = locateDecoded(0, run.getColumn() - chunk.begin);
    for (auto [stream, sum] : llvm::enumerate(accumulators)) {
      run.position.end()[-2] = min(getColumn(stream), matmul.columns - 1);
      Expr weights = matmul.load(matmul.rhs, run);
      for (int64_t start = 0; start < lanes; start += span)
        sum = multiplyAdd(weights.slice(start, span), (lhs + start).load(span),
                          sum);
    }
    return accumulators;
  };
  Exprs line = matmul.getRhsBatch(batch);
  line.push_back(column);
  Exprs zeros(streams, e.constant(e.f32, 0, span));
  for (auto [stream, sum] :
       llvm::enumerate(forEachRun(line, chunk, lanes, zeros, addRun)))
    addToTotals(0, getColumn(stream), foldLanes(sum.to(e.f64), add));
}

void DecodingKernel::addAlongColumns(Chunk chunk, const Run &columns) {
  auto getLine = [&](Expr k) {
    Run run = columns;
    run.position.end()[-2] = k;
    return run;
  };
  Exprs accumulators =
      e.loop(chunk.begin, chunk.end, 1,
             Exprs(tileRows, e.constant(e.f32, 0, columns.lanes)),
             [&](Expr k, Exprs sofar) {
               Expr weights = matmul.load(matmul.rhs, getLine(k));
               for (auto [row, sum] : llvm::enumerate(sofar))
                 sum = multiplyAdd(
                     weights, locateDecoded(row, k - chunk.begin).load(), sum);
               return sofar;
             });
  Expr scales = matmul.loadScale(matmul.rhs, getLine(chunk.begin));
  for (auto [row, sum] : llvm::enumerate(accumulators)) {
    Expr scale = matmul.loadScale(matmul.lhs, getLhsLine(row), chunk.begin);
    addToTotals(row, columns.getColumn(),
                sum.to(e.f64) * (scale * scales).to(e.f64));
  }
}

void DecodingKernel::emitTile() {
  int64_t lanes = std::min(schedule.cpu.lanes, tileColumns & -tileColumns);
  Expr endColumn = min(firstColumn + width, matmul.columns);
  decoded = schedule.allocateLocal(e.f32, tileRows * decodedStride);
  totals = schedule.allocateLocal(e.f64, tileRows * tileColumns);
  e.loop(0, tileRows * tileColumns, lanes,
         [&](Expr at) { (totals + at).store(e.constant(e.f64, 0, lanes)); });

  e.loop(0, matmul.countChunks(chunkLength, joins), 1, [&](Expr index) {
    Chunk chunk = matmul.getChunk(index, chunkLength, joins);
    decodeRows(chunk);
    if (streamsColumns(matmul))
      return e.loop(firstColumn,
                    min(firstColumn + tileColumns / streams, endColumn), 1,
                    [&](Expr column) { addStreams(chunk, column); });
    e.loop(firstColumn, endColumn, columnLanes, [&](Expr column) {
      if (matmul.transposeRhs)
        return addAlongK(chunk, column);
      Exprs position = matmul.getRhsBatch(batch);
      position.append({chunk.begin, column});
      makeRun(position, columnLanes, matmul.columns, columnLanes)
          .forEachPart([&](const Run &part) { addAlongColumns(chunk, part); });
    });
  });

  e.loop(0, min(matmul.rows - firstRow, tileRows), 1, [&](Expr row) {
    e.loop(firstColumn, endColumn, lanes, [&](Expr column) {
      Pointer accumulators =
          totals + (row * tileColumns + column - firstColumn);
      matmul.storeColumns(
          batch, firstRow + row, column, accumulators.load(lanes).to(e.f32),
          makeRun({column}, lanes, matmul.columns, lanes).count);
    });
  });
}

void DecodingKernel::emit(Expr first, Expr rows) {
  width = e.index(tileColumns);
  if (streamsLines(matmul)) {
    // Equal tiles, which the tasks share evenly. No sum depends on their width.
    Expr runs = max(ceilDiv(matmul.columns, columnLanes), 1);
    Expr tasks = max(countTasks(schedule, matmul, rows, runs), 1);
    Expr tiles =
        ceilDiv(ceilDiv(runs, tileColumns / columnLanes), tasks) * tasks;
    width = ceilDiv(runs, tiles) * columnLanes;
  }
  // Tiles that share columns come in turn, and find them in the cache.
  Exprs counts = {matmul.batches, ceilDiv(matmul.columns, width),
                  ceilDiv(rows, tileRows)};
  schedule.forEachItem(product(e, counts), matmul.sizeK * tileColumns, 1,
                       [&](Expr item, const Team &) {
                         Exprs tile = delinearize(item, counts);
                         batch = tile[0];
                         firstColumn = tile[1] * width;
                         firstRow = first + tile[2] * tileRows;
                         matmul.ifUsed(batch, firstRow, [&] { emitTile(); });
                       });
}

static StringRef findObstacle(const MatmulProblem &problem, const CpuTarget &) {
  return problem.readsPanels() ? otherFormats : StringRef();
}

static Tiling estimate(const MatmulProblem &, const CpuTarget &, int64_t rows) {
  return {0, 0, 1, 1, cpu_costs::byRow(rows)};
}

static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr,
                 RowOffer offer) {
  DecodedMatmul matmul(schedule.e, op);
  Expr rows = offer.countAccepted(matmul.rows);
  if (rows.getConstant() == 0)
    return offer.first;
  // A chunk reads the same stretch of one line after another.
  int64_t linesAhead = matmul.transposeRhs    ? 3
                       : streamsLines(matmul) ? streamedLines
                                              : 64;
  Pointer &data = matmul.rhs.getData();
  Expr lineLength = matmul.transposeRhs ? matmul.sizeK : matmul.columns;
  data = streamsColumns(matmul)
             ? data.prefetching(streamLookahead)
             : data.prefetching(ceilDiv(lineLength, matmul.rhs.getUnitWidth()) *
                                linesAhead);
  DecodingKernel(schedule, matmul).emit(offer.first, rows);
  return offer.first + rows;
}

const CpuFamily qnt::cpuDecodingFamily = {
    {"decoding", "decoding", findObstacle, estimate}, emit};
