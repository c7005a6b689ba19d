//===- HoistExtents.cpp - Computing extents ahead of control flow ---------===//

#include "Dialect/Host/Hoisting.h"
#include "Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_HOISTEXTENTSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static void hoistOutOf(Operation *parent) {
  auto isOutside = [&](Value value) {
    return !parent->isAncestor(value.getParentBlock()->getParentOp());
  };
  for (Region &region : parent->getRegions())
    for (Operation &op : llvm::make_early_inc_range(region.getOps()))
      if (isa_and_present<arith::ArithDialect>(op.getDialect()) &&
          isPure(&op) && llvm::all_of(op.getOperands(), isOutside))
        hoistBefore(&op, parent);

  auto branch = dyn_cast<scf::IfOp>(parent);
  if (!branch || branch.getNumResults() == 0)
    return;
  OpBuilder builder(branch);
  for (auto [result, a, b] :
       llvm::zip(branch.getResults(), branch.thenYield().getOperands(),
                 branch.elseYield().getOperands()))
    if (result.getType().isIndex() && isOutside(a) && isOutside(b))
      result.replaceAllUsesWith(arith::SelectOp::create(
          builder, branch.getLoc(), branch.getCondition(), a, b));
}

namespace {
struct HoistExtentsPass : qnt::impl::HoistExtentsPassBase<HoistExtentsPass> {
  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op))
        hoistOutOf(op);
    });
  }
};
} // namespace
