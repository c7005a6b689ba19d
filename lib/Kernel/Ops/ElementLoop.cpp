//===- ElementLoop.cpp - Ops that compute each element on its own ---------===//

#include "ElementLoop.h"

#include "Format/Search.h"
#include "Kernels.h"

using namespace mlir;
using namespace mlir::qnt;

static Exprs getCellExtents(const Grid &grid) {
  Exprs extents;
  for (auto [extent, size] : llvm::zip_equal(grid.extents, grid.cell))
    extents.push_back(size == wholeAxis ? extent
                                        : extent.getEmitter().index(size));
  return extents;
}

Expr CellWalk::countElements(const Grid &grid) {
  return product(grid.counts[0].getEmitter(), getCellExtents(grid));
}

CellWalk::CellWalk(const Grid &grid, ArrayRef<Expr> cell)
    : grid(grid), extents(getCellExtents(grid)) {
  for (auto [at, extent, size, whole] :
       llvm::zip_equal(cell, extents, grid.cell, grid.extents)) {
    origin.push_back(at * (size == wholeAxis ? 0 : size));
    // A cell may be far larger than a dynamic axis.
    if (size != wholeAxis && size > longestStagedBlock)
      extent = min(whole, size);
  }
  length = product(cell[0].getEmitter(), extents);
}

Exprs CellWalk::reach(Expr index) const {
  Exprs position = delinearize(index, extents);
  for (auto [at, first] : llvm::zip_equal(position, origin))
    at = first + at;
  return position;
}

/// Whether a cell may pass the end of an axis.
static bool mayBeShort(Expr extent, int64_t size) {
  return size != wholeAxis && extent.getConstant().value_or(1) % size != 0;
}

Exprs CellWalk::locate(Expr index) const {
  Exprs position = reach(index);
  for (auto [at, extent, size] :
       llvm::zip_equal(position, grid.extents, grid.cell))
    at = mayBeShort(extent, size) ? min(at, extent - 1) : at;
  return position;
}

Expr CellWalk::exists(Expr index) const {
  Emitter &e = index.getEmitter();
  Expr isInside = e.constant(e.getI1Type(), 1, origin[0].lanes());
  for (auto [at, extent, size] :
       llvm::zip_equal(reach(index), grid.extents, grid.cell))
    isInside = mayBeShort(extent, size) ? isInside & (at < extent) : isInside;
  return isInside;
}

namespace {
/// A vector takes consecutive elements, across the ends of lines.
class ScheduledLoop : public ElementLoop {
public:
  explicit ScheduledLoop(Schedule &schedule)
      : ElementLoop(schedule.e), schedule(schedule), lanes(e.target.lanes) {}

  Reader open(Value tensor, ArrayRef<Expr> extents) override {
    return [this, data = getPointer(e, tensor),
            shape = Exprs(extents)](ArrayRef<Expr> position) {
      return data.gather(linearize(e, position, shape)).splat(lanes);
    };
  }

  void fill(ValueRange outputs, ArrayRef<Expr> extents, Expr work,
            function_ref<Exprs(const Exprs &)> compute) override {
    auto targets = llvm::map_to_vector(
        outputs, [&](Value output) { return getPointer(e, output); });
    Expr size = product(e, extents);
    schedule.forEachItem(
        ceilDiv(size, lanes), work * lanes, 1, [&](Expr item, const Team &) {
          Expr first = item * lanes;
          for (auto [target, values] :
               llvm::zip_equal(targets, compute(locate(first, extents))))
            (target + first).store(values.splat(lanes), size - first);
        });
  }

  Pointer allocateLocal(int64_t count) override {
    return schedule.allocateLocal(e.f32, count).aligned();
  }

private:
  /// Lanes past the last element repeat it. Vectors divide slowly, so lines
  /// that a vector doesn't leave are found once.
  Exprs locate(Expr first, ArrayRef<Expr> extents) const {
    Exprs start = delinearize(first, extents);
    if (lanes == 1)
      return start;
    Expr steps = e.iota(lanes).to(e.i64);
    auto splat = [&](Exprs position) {
      for (Expr &at : position)
        at = at.splat(lanes);
      return position;
    };
    return e.chooseAll(
        start.back() + lanes <= extents.back(),
        [&] {
          start.back() = start.back() + steps;
          return splat(start);
        },
        [&] {
          return splat(delinearize(min(first + steps, product(e, extents) - 1),
                                   extents));
        });
  }

  Schedule &schedule;
  int64_t lanes;
};
} // namespace

void qnt::generateByElement(Schedule &schedule,
                            function_ref<void(ElementLoop &)> compute) {
  ScheduledLoop loop(schedule);
  compute(loop);
}
