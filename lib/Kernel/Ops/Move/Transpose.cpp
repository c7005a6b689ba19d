//===- Transpose.cpp - Transposing matrices of bit fields -----------------===//

#include "Transpose.h"

using namespace mlir;
using namespace mlir::qnt;

static Exprs transposeByFields(ArrayRef<Expr> words, int64_t bits) {
  Exprs results(words.size());
  for (int64_t row : llvm::seq<int64_t>(words.size())) {
    for (int64_t column : llvm::seq<int64_t>(words.size())) {
      Expr moved = row < column ? words[row] >> (column - row) * bits
                                : words[row] << (row - column) * bits;
      Expr field = moved & llvm::maxUIntN(bits) << row * bits;
      results[column] = row == 0 ? field : results[column] | field;
    }
  }
  return results;
}

/// In each lane, transposes the fields of as many words as one has fields.
static Exprs transposeInLanes(Exprs words, int64_t bits) {
  int64_t count = words.size();
  if (!llvm::isPowerOf2_64(count))
    return transposeByFields(words, bits);
  for (int64_t half = count / 2; half > 0; half /= 2) {
    int64_t mask = 0;
    for (int64_t field : llvm::seq(count))
      mask |= field & half ? 0 : llvm::maxUIntN(bits) << field * bits;
    for (int64_t row : llvm::seq(count)) {
      if (row & half)
        continue;
      Expr swapped = ((words[row] >> half * bits) ^ words[row + half]) & mask;
      words[row + half] = words[row + half] ^ swapped;
      words[row] = words[row] ^ swapped << half * bits;
    }
  }
  return words;
}

/// Transposes a square of fields in place. Each row is one vector of words.
static void transposeTile(Pointer tile, int64_t lanes, int64_t bits) {
  Emitter &e = tile.getAddress().getEmitter();
  int64_t perWord = 32 / bits;
  auto update = [&](Expr first, int64_t count, int64_t stride,
                    function_ref<Exprs(Exprs)> change) {
    auto locate = [&](int64_t i) {
      return tile + (first + i * stride) * lanes;
    };
    Exprs rows;
    for (int64_t i : llvm::seq(count))
      rows.push_back(locate(i).load(lanes));
    for (auto [i, row] : llvm::enumerate(change(rows)))
      locate(i).store(row);
  };
  if (perWord > 1)
    e.loop(0, lanes * perWord, perWord, [&](Expr first) {
      update(first, perWord, 1, [&](Exprs rows) {
        return transposeInLanes(std::move(rows), bits);
      });
    });
  e.loop(0, perWord, 1,
         [&](Expr first) { update(first, lanes, perWord, transpose); });
}

void qnt::permuteFields(Schedule &schedule, const FieldArray &from,
                        const FieldArray &to, ArrayRef<int64_t> axes,
                        int64_t bits) {
  Emitter &e = schedule.e;
  bool isCpu = e.target.lanes > 1;
  // A CPU's rows are cache lines, and a GPU's are one load.
  int64_t lanes = isCpu ? 16 : 4;
  int64_t perWord = 32 / bits, side = lanes * perWord, rowBytes = 4 * lanes;
  size_t last = axes.size() - 1, across = axes.back();
  size_t down = llvm::find(axes, last) - axes.begin();
  // The rows of one tile tend to share a set of the cache, which limits how
  // many can miss at once. So a CPU moves groups of tiles, of about 64 KiB.
  int64_t wide = isCpu ? 2 : 1, high = isCpu && perWord <= 8 ? 4 : wide;
  int64_t tileWords = (side + isCpu) * lanes;
  Shape cell(axes.size(), 1);
  cell[last] = side * wide;
  cell[across] = side * high;
  Grid groups(from.extents, cell);
  bool straddles = from.lineBytes.getConstant().value_or(1) % rowBytes != 0;

  // Visits the rows of a group a tile's width at a time, with how many bytes
  // exist from there on.
  using Visit = function_ref<void(Expr row, Expr tile, Pointer, Expr count)>;
  auto forEachPiece = [&](const FieldArray &array, Exprs origin, size_t axis,
                          Expr rows, Expr tiles, Visit visit) {
    Expr first = origin[axis], skipped = origin.back() / perWord * 4;
    e.loop(0, rows, 1, [&](Expr row) {
      origin[axis] = first + row;
      Expr line = linearize(e, ArrayRef(origin).drop_back(),
                            ArrayRef(array.extents).drop_back());
      Pointer bytes = array.data.as(e.i8) + line * array.lineBytes;
      e.loop(0, tiles, 1, [&](Expr tile) {
        Expr at = skipped + tile * rowBytes;
        visit(row, tile, bytes + at,
              makeRun({at}, rowBytes, array.lineBytes, rowBytes).count);
      });
    });
  };
  auto moveGroup = [&](Expr index, const Team &) {
    Pointer group =
        schedule.allocateLocal(e.i32, high * wide * tileWords).aligned();
    auto locate = [&](Expr tileRow, Expr tileColumn, Expr row) {
      return group + (tileRow * wide + tileColumn) * tileWords + row * lanes;
    };
    Exprs origin = groups.getOrigin(index), moved;
    Expr rows = min(from.extents[across] - origin[across], cell[across]);
    Expr columns = min(from.extents[last] - origin[last], cell[last]);
    Expr tileRows = isCpu ? ceilDiv(rows, side) : e.index(1);
    Expr tileColumns = isCpu ? ceilDiv(columns, side) : e.index(1);
    forEachPiece(from, origin, across, rows, tileColumns,
                 [&](Expr row, Expr tile, Pointer data, Expr count) {
                   data = data.prefetching((wide + straddles) * rowBytes);
                   locate(row / side, tile, row % side)
                       .store(data.load(rowBytes, count).bitcast(e.i32));
                 });
    e.loop(0, tileRows, 1, [&](Expr tileRow) {
      e.loop(0, tileColumns, 1, [&](Expr tileColumn) {
        e.loop(rows - tileRow * side, side, 1, [&](Expr row) {
          locate(tileRow, tileColumn, row).store(e.constant(e.i32, 0, lanes));
        });
        transposeTile(locate(tileRow, tileColumn, e.index(0)), lanes, bits);
      });
    });
    for (int64_t axis : axes)
      moved.push_back(origin[axis]);
    forEachPiece(to, moved, down, columns, tileRows,
                 [&](Expr row, Expr tile, Pointer data, Expr count) {
                   Expr words =
                       locate(tile, row / side, row % side).load(lanes);
                   // A prefetch starts the miss before the store retires.
                   data.prefetching(0).store(words.bitcast(e.i8), count);
                 });
  };
  schedule.forEachItem(groups.size(), e.index(cell[across] * cell[last]), 1,
                       moveGroup);
}
