//===- WarpgroupResults.cpp - Sums into strips, and strips into memory ----===//

#include "Warpgroups.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::warpgroups;

static constexpr int64_t vectorBytes = 16;

/// The padding spreads a strip's rows over the banks.
int64_t Strips::countBytes(const MmaMatmul &matmul) {
  return rows *
         (matmul.kernel.getColumns() * getInfo(matmul.productKind).bytes +
          vectorBytes);
}

Strips::Strips(const MmaMatmul &matmul, Queue queue, Expr block, Expr lane)
    : queue(queue), perTile(matmul.kernel.getRows() / rows), matmul(matmul),
      e(matmul.e), rank(block % clusterSize), lane(lane),
      valueBytes(getInfo(matmul.productKind).bytes),
      stride(countBytes(matmul) / rows) {}

/// As words. NaNs are still the chip's own.
Expr Strips::round(Expr first, Expr second) const {
  return valueBytes == 2
             ? matmul.gpu.packPair(matmul.productKind, first, second)
             : concat({first, second}).bitcast(e.i32);
}

Expr Strips::settleNans(Expr values) const {
  if (valueBytes == 4)
    return castFloat(values, ElementKind::F32);
  int64_t ours = getFloatFormat(matmul.productKind).getNanBits();
  if (values.lanes() == 1)
    return select(equal(values, 0x7FFF), ours, values);
  // Only the chip's NaN carries into the sign.
  Expr words = values.bitcast(e.i32);
  Expr areNan = (((words & 0x7FFF7FFF) + 0x10001) >> 15) & 0x10001;
  return (words - areNan * (0x7FFF - ours)).bitcast(e.i16);
}

Expr Strips::fill(Expr turn, Expr warp, ArrayRef<Expr> accumulators,
                  const SmallVectorImpl<ResultScales> &scales,
                  ArrayRef<Expr> rowScales) const {
  auto panels = int64_t(scales.size());
  Exprs columnScales;
  for (const ResultScales &own : scales)
    columnScales.push_back(own.getColumnScales());
  bool areRowsAlike = !matmul.lhsParameters || matmul.hasLhsBlocks() ||
                      matmul.lhsParameters->scheme.level == LevelKind::Tensor;
  Expr firstRow = lane % 4 * 2,
       place =
           firstRow * stride +
           (warp * (panels * PanelLayout::width) + lane / 4 * 2) * valueBytes;
  for (int64_t strip : llvm::seq(perTile)) {
    Pointer to = queue.awaitEmpty(turn) + place;
    for (int64_t within : {0, 1, 8, 9}) {
      int64_t row = strip * rows + within;
      Expr rowScale =
          areRowsAlike
              ? rowScales[0]
              : matmul.gpu.shuffleIndex(rowScales[row / warpSize],
                                        (firstRow + row % warpSize).to(e.i32));
      for (int64_t panel : llvm::seq(panels)) {
        const Expr *own =
            &accumulators[(panel * perTile * rows + row / 8 * 8) / 2 + row % 2];
        Expr values = scales[panel].apply(concat({own[0], own[2]}),
                                          columnScales[panel], rowScale);
        (to + (within * stride + panel * PanelLayout::width * valueBytes))
            .as(e.i32)
            .store(round(values.lane(0), values.lane(1)));
      }
    }
    matmul.gpu.finishLoads(e);
    matmul.gpu.arrive(queue.getFullBarrier(turn), rank, equal(lane, 0));
    turn = queue.advance(turn);
  }
  return turn;
}

void Strips::write(Expr turn, const Tile &tile, Expr first, Operand end,
                   int64_t step) const {
  // Rows of a known length get the widest vector that is aligned in all.
  int64_t columns = matmul.kernel.getColumns(),
          lanes = std::gcd(vectorBytes / valueBytes,
                           matmul.columns.getConstant().value_or(0)),
          perRow = std::min(columns / lanes, warpSize), reach = perRow * lanes;
  Type type = valueBytes == 2 ? e.i16 : e.f32;
  e.loop(first, end, step, [&](Expr strip) {
    Expr own = queue.advance(turn, strip.to(e.i32));
    Pointer from = queue.awaitFull(own);
    Expr items = (min(tile.rows - strip * rows, rows) * perRow);
    e.loop(lane, items, warpSize, [&](Expr item) {
      Expr row = item / perRow, within = item % perRow * lanes;
      Exprs loaded;
      for (int64_t offset = 0; offset < columns; offset += reach)
        loaded.push_back(
            ((from + row * stride).as(type) + within + offset).load(lanes));
      for (size_t part : llvm::seq(loaded.size())) {
        Expr column = tile.firstColumn + within + part * reach;
        e.when(column < matmul.columns, [&] {
          matmul.storeRounded(tile.batch, tile.firstRow + strip * rows + row,
                              column, settleNans(loaded[part]),
                              matmul.columns.getConstant()
                                  ? e.index(lanes)
                                  : matmul.columns - column);
        });
      }
    });
    matmul.gpu.finishLoads(e);
    matmul.gpu.arrive(queue.getEmptyBarrier(own), rank, equal(lane, 0));
  });
}
