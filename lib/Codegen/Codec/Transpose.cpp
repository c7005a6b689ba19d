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
  // A CPU's rows are cache lines, and a GPU's are one load.
  int64_t lanes = e.target.lanes > 1 ? 16 : 4;
  int64_t perWord = 32 / bits, side = lanes * perWord, rowBytes = 4 * lanes;
  size_t last = axes.size() - 1, across = axes.back();
  size_t down = llvm::find(axes, last) - axes.begin();
  Shape cell(axes.size(), 1);
  cell[last] = cell[across] = side;
  Grid tiles(from.extents, cell);

  // Visits the rows of a tile, with how many of their bytes exist.
  auto forEachRow = [&](const FieldArray &array, Exprs origin, size_t axis,
                        function_ref<void(Expr, Pointer, Expr)> body) {
    Expr first = origin[axis], skipped = origin.back() / perWord * 4;
    Pointer bytes = array.data.as(e.i8).prefetching(2 * rowBytes) + skipped;
    Expr count = makeRun({skipped}, rowBytes, array.lineBytes, rowBytes).count;
    e.loop(0, min(array.extents[axis] - first, side), 1, [&](Expr row) {
      origin[axis] = first + row;
      Expr line = linearize(e, ArrayRef(origin).drop_back(),
                            ArrayRef(array.extents).drop_back());
      body(row, bytes + line * array.lineBytes, count);
    });
  };
  schedule.forEachItem(
      tiles.size(), e.index(side * side), 1, [&](Expr index, const Team &) {
        Pointer tile = schedule.allocateLocal(e.i32, side * lanes).aligned();
        Exprs origin = tiles.getOrigin(index), moved;
        e.loop(from.extents[across] - origin[across], side, 1, [&](Expr row) {
          (tile + row * lanes).store(e.constant(e.i32, 0, lanes));
        });
        forEachRow(from, origin, across,
                   [&](Expr row, Pointer data, Expr count) {
                     (tile + row * lanes)
                         .store(data.load(rowBytes, count).bitcast(e.i32));
                   });
        transposeTile(tile, lanes, bits);
        for (int64_t axis : axes)
          moved.push_back(origin[axis]);
        forEachRow(to, moved, down, [&](Expr row, Pointer data, Expr count) {
          data.store((tile + row * lanes).load(lanes).bitcast(e.i8), count);
        });
      });
}
