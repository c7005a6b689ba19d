//===- GuardLoops.cpp - Loops that always end -----------------------------===//

#include "Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "qnt/Dialect/IR/Types.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_GUARDLOOPSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static void guardLoop(scf::ForOp op) {
  using Predicate = arith::CmpIPredicate;
  Value variable = op.getInductionVar();
  Type type = variable.getType();
  bool isUnsigned = op.getUnsignedCmp();
  if (!isPassable(type) ||
      (!isUnsigned && getConstantIntValue(op.getStep()) == 1))
    return;

  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Type index = builder.getIndexType();
  auto toIndex = [&](Value bound) -> Value {
    if (type == index)
      return bound;
    return isUnsigned ? builder.createOrFold<arith::IndexCastUIOp>(index, bound)
                      : builder.createOrFold<arith::IndexCastOp>(index, bound);
  };
  auto isLess = [&](Value a, Value b) {
    return builder.createOrFold<arith::CmpIOp>(
        isUnsigned ? Predicate::ult : Predicate::slt, a, b);
  };
  Value lower = toIndex(op.getLowerBound()),
        upper = toIndex(op.getUpperBound()), step = toIndex(op.getStep());
  Value zero = arith::ConstantIndexOp::create(builder, 0),
        one = arith::ConstantIndexOp::create(builder, 1);
  cf::AssertOp::create(builder, isLess(zero, step),
                       "an scf.for needs a step of 1 or more");

  // As an unsigned number, the distance between the bounds can't overflow.
  Value last = builder.createOrFold<arith::SubIOp>(
      builder.createOrFold<arith::SubIOp>(upper, lower), one);
  Value trips = builder.createOrFold<arith::AddIOp>(
      builder.createOrFold<arith::DivUIOp>(
          last, builder.createOrFold<arith::MaxUIOp>(step, one)),
      one);
  op.setUpperBound(
      builder.createOrFold<arith::SelectOp>(isLess(lower, upper), trips, zero));
  op.setLowerBound(zero);
  op.setStep(one);
  op.setUnsignedCmp(false);

  builder.setInsertionPointToStart(op.getBody());
  variable.setType(index);
  auto distance = arith::MulIOp::create(builder, variable, step);
  Value original = arith::AddIOp::create(builder, lower, distance);
  if (type != index)
    original = arith::IndexCastOp::create(builder, type, original);
  variable.replaceAllUsesExcept(original, distance);
}

namespace {
struct GuardLoopsPass : qnt::impl::GuardLoopsPassBase<GuardLoopsPass> {
  void runOnOperation() override { getOperation()->walk(guardLoop); }
};
} // namespace
