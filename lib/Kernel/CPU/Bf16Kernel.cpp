//===- Bf16Kernel.cpp - Both sides as bf16, on a matrix unit --------------===//
//
// Weights of any format are scaled and then rounded, so sums run along all of K
// however short the blocks are. On AMX that serves int8 activations in short
// blocks too, which are scaled and rounded likewise.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "MatrixLoops.h"
#include "TileSource.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t kPerStep = 2 * MatrixBlock::wordsPerStep;

static Blocking getBlocking(const CpuTarget &cpu) {
  Blocking blocking(cpu);
  blocking.panels = MatrixLoops::panels;
  blocking.columns = MatrixLoops::side;
  blocking.kPerGroup = 64;
  return blocking;
}

namespace {

class Bf16Kernel : public MatrixLoops {
public:
  Bf16Kernel(CpuSchedule &schedule, const Product &matmul, StorageMatmulOp op,
             KernelAttr kernel, Expr firstRow, Expr rows);

private:
  void prepareRow(Expr task, ArrayRef<Expr> line, Pointer to) const;
  void prepareRows(const Share &share) const override;
  void stageWeights(const Share &share, Expr panel) const override;
  void multiply(const MatrixUnit &unit, const Share &share, Expr panel,
                Expr row) const override;
  Pointer locatePanel(Expr task, int64_t slot) const {
    return weights.get(task) + paddedK / 2 * (slot * PanelLayout::width);
  }

  Activations lhs;
  Blocking blocking;
  std::unique_ptr<TileSource> source;
  Expr sizeK, paddedK, rowStride;
  TaskMemory activations, computed, decoded, weights, sums;
};

} // namespace

Bf16Kernel::Bf16Kernel(CpuSchedule &schedule, const Product &matmul,
                       StorageMatmulOp op, KernelAttr kernel, Expr firstRow,
                       Expr rows)
    : MatrixLoops(schedule, matmul, firstRow, rows, /*bytes=*/2), lhs(e, op),
      blocking(getBlocking(cpu)),
      source(op.getRhsLayoutAttr()
                 ? createPanelSource(loop, blocking, op, kernel)
                 : createStoreSource(loop, blocking, op)),
      sizeK(matmul.sizeK), paddedK(ceilDiv(sizeK, kPerStep) * kPerStep),
      // An odd count of cache lines keeps the rows in different cache sets.
      rowStride((paddedK / kPerStep | 1) * kPerStep),
      activations(loop.allocate(e.i16, loop.tileRows * rowStride)),
      decoded(loop.allocate(e.f32, blocking.kPerGroup * side)),
      weights(loop.allocate(e.i32, paddedK / 2 * side)),
      sums(loop.allocate(e.f32, side * side)) {
  if (lhs.hasPrologue())
    computed = loop.allocate(e.f32, sizeK);
}

void Bf16Kernel::prepareRow(Expr task, ArrayRef<Expr> line, Pointer to) const {
  Activations own =
      lhs.hasPrologue() ? lhs.compute(line, computed.get(task)) : lhs;
  int64_t kPerBlock = lhs.getKPerBlock(),
          lanes =
              kPerBlock == wholeAxis ? kPerStep : std::gcd(kPerBlock, kPerStep);
  Expr length = kPerBlock == wholeAxis ? max(sizeK, 1) : e.index(kPerBlock);
  e.loop(0, sizeK, length, [&](Expr begin) {
    Expr scale =
        lhs.areIntegers() ? own.getScale(line, begin / length) : Expr();
    e.loop(0, kPerBlock == lanes ? length : min(length, sizeK - begin), lanes,
           [&](Expr k) {
             Exprs position(line);
             position.push_back(begin + k);
             Run run = makeRun(position, lanes, sizeK, lanes);
             Expr values = own.load(run, scale);
             (to + position.back())
                 .store(roundToBf16(
                     cpu, run.fillTail(
                              scale ? values.to(e.f32) * scale : values, 0)));
           });
  });
  e.loop(ceilDiv(sizeK, lanes) * lanes, paddedK, lanes,
         [&](Expr k) { (to + k).store(e.constant(e.i16, 0, lanes)); });
}

void Bf16Kernel::prepareRows(const Share &share) const {
  Pointer first = activations.get(share.task);
  e.loop(0, share.rowCount, 1, [&](Expr row) {
    prepareRow(share.task,
               loop.matmul.getLhsLine(share.batch, share.firstRow + row),
               first + row * rowStride);
  });
  if (cpu.matrixKind == MatrixKind::Bfmmla)
    zipRowPairs(first, rowStride, share.rowCount);
}

/// The floats of a short stretch pass through the L1 cache.
void Bf16Kernel::stageWeights(const Share &share, Expr panel) const {
  constexpr int64_t width = PanelLayout::width, linesAtOnce = 4;
  Pointer floats = decoded.get(share.task);
  bool isWhole = sizeK.getConstant().value_or(1) % blocking.kPerGroup == 0;
  e.loop(0, sizeK, blocking.kPerGroup, [&](Expr begin) {
    Expr count = isWhole ? e.index(blocking.kPerGroup)
                         : min(sizeK - begin, blocking.kPerGroup);
    Expr padded = ceilDiv(count, kPerStep) * kPerStep;
    WeightBlock block{share.batch, share.firstPanel + panel, e.index(1), begin,
                      ceilDiv(count, source->kMultiple) * source->kMultiple};
    source->stage(share.task, block, floats);
    e.loop(count, padded, 1, [&](Expr k) {
      (floats + k * side).store(e.constant(e.f32, 0, side));
    });
    block.begin = begin + 2 * blocking.kPerGroup;
    source->prefetchBeforeTile(block, e.index(0), e.index(1));
    e.loop(0, padded, linesAtOnce, [&](Expr k) {
      source->prefetchInTile(block, k);
      for (int64_t slot : llvm::seq(panels)) {
        Exprs lines;
        for (int64_t line : llvm::seq(linesAtOnce))
          lines.push_back(
              (floats + ((k + line) * side + slot * width)).load(width));
        storeAsBf16Lines(cpu, lines,
                         locatePanel(share.task, slot) +
                             (begin + k) / 2 * width);
      }
    });
  });
}

void Bf16Kernel::multiply(const MatrixUnit &unit, const Share &share,
                          Expr panel, Expr row) const {
  Expr count = countRows(share, row);
  Pointer products = sums.get(share.task);
  unit.multiply({activations.get(share.task) + row * rowStride,
                 rowStride,
                 count,
                 {locatePanel(share.task, 0), locatePanel(share.task, 1)},
                 paddedK / kPerStep,
                 products});
  e.loop(0, count, 1, [&](Expr line) {
    store(share, panel, row + line,
          (products + line * side).load(side) * source->unit);
  });
}

/// Plain floats are never narrowed.
static bool takesWeights(const MatmulProblem &problem) {
  if (!problem.rhs)
    return problem.rhsElement == ElementKind::BF16;
  int64_t block = getBlockExtent(*problem.rhs, !problem.kIsLast);
  return !problem.isTernary() ||
         (problem.layout && problem.getForm() == PanelForm::Words &&
          (block == wholeAxis || block % 16 == 0));
}

static bool hasBf16Lhs(const MatmulProblem &problem) {
  return !problem.lhs && problem.lhsElement == ElementKind::BF16;
}

static StringRef findAmxObstacle(const MatmulProblem &problem,
                                 const CpuTarget &cpu) {
  auto isRegular = [](int64_t block) {
    return block == wholeAxis || block % 16 == 0;
  };
  bool hasShortBlocks = problem.layout && problem.hasIntegerLhs() &&
                        problem.getSegment() != wholeAxis &&
                        isRegular(getBlockExtent(*problem.lhs, 0)) &&
                        !amxInt8Family.findObstacle(problem, cpu).empty();
  return cpu.hasTiles() && takesWeights(problem) &&
                 (hasBf16Lhs(problem) || hasShortBlocks)
             ? ""
             : otherFormats;
}

template <MatrixKind Kind>
static StringRef findVectorObstacle(const MatmulProblem &problem,
                                    const CpuTarget &cpu) {
  return cpu.matrixKind == Kind && takesWeights(problem) && hasBf16Lhs(problem)
             ? ""
             : otherFormats;
}

static Tiling estimate(const MatmulProblem &problem, const CpuTarget &cpu,
                       int64_t rows) {
  using namespace cpu_costs;
  int64_t fewest = problem.lhs                            ? floatTilesBeatDot
                   : cpu.matrixKind == MatrixKind::Dpbf16 ? pairsBeatFma
                                                          : matricesBeatFma;
  Tiling tiling;
  if (!isAtMost(problem.columns, fewestStagedColumns - 1))
    tiling.cost = withSetup(rows, fewest, matrixSpeedup);
  return tiling;
}

static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 RowOffer offer) {
  Product matmul(schedule.e, op);
  Expr rows = offer.countAccepted(matmul.rows);
  if (rows.getConstant() != 0)
    Bf16Kernel(schedule, matmul, op, kernel, offer.first, rows).emit();
  return offer.first + rows;
}

const CpuFamily qnt::amxBf16Family = {{"amx-bf16", "AMX bf16", findAmxObstacle,
                                       estimate, nullptr, quantizesIntegerLhs},
                                      emit};
const CpuFamily qnt::bfmmlaFamily = {
    {"bfmmla", "bfmmla", findVectorObstacle<MatrixKind::Bfmmla>, estimate},
    emit};
const CpuFamily qnt::dpbf16Family = {
    {"dpbf16", "vdpbf16ps", findVectorObstacle<MatrixKind::Dpbf16>, estimate},
    emit};
