//===- TileProducts.cpp - Attention's two products on AMX -----------------===//

#include "TileProducts.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t side = MatrixBlock::side, width = side / 2;

TileProducts::TileProducts(CpuSchedule &schedule, Expr tasks, int64_t blockRows,
                           Expr keyWidth, Expr valueWidth)
    : cpu(schedule.cpu), e(schedule.e), keyWidth(keyWidth),
      valueWidth(valueWidth), queries(schedule.allocateForTasks(
                                  tasks, e.i32, keyWidth / 2 * blockRows)),
      keys(schedule.allocateForTasks(tasks, e.i16, keyWidth * stageKeys)),
      values(schedule.allocateForTasks(tasks, e.i16, valueWidth * stageKeys)),
      shares(schedule.allocateForTasks(tasks, e.i32, stageKeys / 2 * tileRows)),
      products(schedule.allocateForTasks(tasks, e.f32, side * tileRows)),
      room(schedule.allocateForTasks(tasks, e.i8, MatrixUnit::countRoom(cpu))) {
}

void TileProducts::use(Expr task, function_ref<void()> body) const {
  MatrixUnit::use(cpu, room.get(task), [&](const MatrixUnit &lent) {
    unit = &lent;
    body();
    unit = nullptr;
  });
}

void TileProducts::storePanels(Pointer floats, Expr lines, Pointer to,
                               Expr words) const {
  e.loop(0, lines, 4, [&](Expr first) {
    e.loop(0, tileRows, width, [&](Expr lane) {
      Exprs four;
      for (int64_t line : llvm::seq(4))
        four.push_back(
            (floats + ((first + line) * tileRows + lane)).load(width));
      storeAsBf16Lines(cpu, four, to + (lane * words + first / 2 * width));
    });
  });
}

void TileProducts::stageQueries(Expr task, Expr row, Pointer floats) const {
  storePanels(floats, keyWidth, queries.get(task) + row * (keyWidth / 2),
              keyWidth / 2);
}

void TileProducts::stageCache(Expr task, Pointer floatKeys, Pointer floatValues,
                              Expr count) const {
  e.loop(0, count * keyWidth, side, [&](Expr at) {
    (keys.get(task) + at).store(roundToBf16(cpu, (floatKeys + at).load(side)));
  });
  // Two keys' values become words, and a square of those is transposed.
  int64_t lanes = cpu.lanes;
  e.loop(0, count, 2 * lanes, [&](Expr key) {
    e.loop(0, valueWidth, lanes, [&](Expr column) {
      Exprs words;
      for (int64_t pair : llvm::seq(lanes)) {
        Pointer even = floatValues + ((key + 2 * pair) * valueWidth + column);
        words.push_back(
            roundToBf16(cpu, concat({even.load(lanes),
                                     (even + valueWidth).load(lanes)}))
                .shuffle(2 * lanes,
                         [&](int64_t i) { return i % 2 * lanes + i / 2; })
                .bitcast(e.i32));
      }
      for (auto [line, turned] : llvm::enumerate(transpose(words)))
        (values.get(task) + ((column + line) * stageKeys + key))
            .as(e.i32)
            .store(turned);
    });
  });
}

void TileProducts::multiply(Expr task, Pointer lhs, Operand stride,
                            Pointer panels, Expr words, Expr length,
                            function_ref<void(Expr, Expr)> take) const {
  e.loop(0, tileRows, side, [&](Expr lane) {
    unit->multiply({lhs,
                    stride,
                    side,
                    {panels + lane * words, panels + (lane + width) * words},
                    length / side,
                    products.get(task) + lane,
                    tileRows});
  });
  e.loop(0, side, 1, [&](Expr line) {
    take(line, (products.get(task) + line * tileRows).load(tileRows));
  });
}

void TileProducts::scoreKeys(Expr task, Expr row, Expr count, Expr scale,
                             Pointer scores) const {
  Expr words = keyWidth / 2;
  e.loop(0, count, side, [&](Expr key) {
    multiply(task, keys.get(task) + key * keyWidth, keyWidth,
             queries.get(task) + row * words, words, keyWidth,
             [&](Expr line, Expr sums) {
               (scores + (key + line) * tileRows).store(sums * scale);
             });
  });
}

void TileProducts::weighValues(Expr task, Expr count, Pointer floats,
                               Pointer kept, Pointer sums) const {
  Expr words = e.index(stageKeys / 2), share = kept.load(tileRows);
  storePanels(floats, count, shares.get(task), words);
  e.loop(0, valueWidth, side, [&](Expr column) {
    multiply(task, values.get(task) + column * stageKeys, stageKeys,
             shares.get(task), words, count, [&](Expr line, Expr added) {
               Pointer total = sums + (column + line) * tileRows;
               total.store(multiplyAdd(total.load(tileRows), share, added));
             });
  });
}
