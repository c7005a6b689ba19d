//===- SharedRow.cpp - A row that each block quantizes for itself ---------===//

#include "SharedRow.h"

#include "Kernel/Ops/BlockTraversal.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Has one block of a running kernel work on the only item.
class BlockSchedule : public GpuSchedule {
public:
  BlockSchedule(const GpuSchedule &running, Expr thread, int64_t threads)
      : GpuSchedule(running), thread(thread), threads(threads) {}

  int64_t getTeamSize(Expr, Expr) const override { return threads; }
  void forEachItem(Expr, Expr, int64_t,
                   function_ref<void(Expr, const Team &)> body) override {
    body(e.index(0), {threads, thread, [&](Expr value, Combine combine) {
                        return reduceInTeam(value, combine, thread, threads);
                      }});
  }

private:
  Expr thread;
  int64_t threads;
};
} // namespace

SharedRow::SharedRow(GpuSchedule &schedule, const Activations &lhs, Expr thread,
                     int64_t threads) {
  Emitter &e = schedule.e;
  const Scheme &scheme = *lhs.getScheme();
  int64_t lanes = schedule.getRunLanes();
  codes = schedule.allocateShared(
      VectorType::get(lanes / 4, e.i32),
      countGroups(lhs.extents.back().getConstant().value_or(0), lanes));
  Calibrator calibrator(e, scheme, lhs.getRecipe());
  BlockVisitor visitor;
  visitor.runMultiple = lanes;
  visitor.onBlocks = [&](IdealBlock block, Expr, Expr) {
    scale =
        decodeFloat(calibrator.storeScale(block), getElementKind(scheme.scale));
    return Parameters{scale, {}};
  };
  visitor.onRun = [&](const Run &run, RunReader read) {
    auto [values, parameters] = read(run);
    codes.store(run.getColumn() / lanes,
                run.fillTail(lhs.encode(values, parameters), 0).bitcast(e.i32));
  };
  BlockSchedule block(schedule, thread, threads);
  BlockTraversal(block, *lhs.getUnquantized(),
                 Grid(lhs.extents, scheme.getBlockExtents(lhs.extents.size())),
                 calibrator)
      .visit(visitor);
  schedule.barrier();
}
