//===- GuardArithmetic.cpp - Integer ops with no undefined case -----------===//
//
// LLVM takes these cases never to happen, and then even drops the check of an
// index that comes of one.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Host/Divisions.h"
#include "Dialect/Storage/StorageBuilder.h"
#include "Interpreter/Evaluate.h"
#include "Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_GUARDARITHMETICPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Guards one op whose result is a scalar integer.
class ArithmeticGuard {
public:
  explicit ArithmeticGuard(Operation *op)
      : op(op), builder(op), type(op->getResult(0).getType()),
        width(type.isIndex() ? 64 : type.getIntOrFloatBitWidth()) {}

  void guardDivision();
  void guardShift();
  void guardConversion();

private:
  Value constant(const APInt &value) {
    return arith::ConstantOp::create(builder,
                                     builder.getIntegerAttr(type, value));
  }
  Value compare(arith::CmpIPredicate predicate, Value value,
                const APInt &bound) {
    return builder.createOrFold<arith::CmpIOp>(predicate, value,
                                               constant(bound));
  }
  /// Makes the op's users see `value` where `condition` holds.
  void overrideWhere(Value condition, Value value);

  Operation *op;
  StorageBuilder builder;
  Type type;
  unsigned width;
};
} // namespace

void ArithmeticGuard::overrideWhere(Value condition, Value value) {
  OpBuilder after(op->getContext());
  after.setInsertionPointAfter(op);
  auto choice = arith::SelectOp::create(after, op->getLoc(), condition, value,
                                        op->getResult(0));
  op->getResult(0).replaceAllUsesExcept(choice, choice);
}

void ArithmeticGuard::guardDivision() {
  Value dividend = op->getOperand(0), divisor = op->getOperand(1);
  APInt least = APInt::getSignedMinValue(width);
  Value isNonzero = compare(arith::CmpIPredicate::ne, divisor, APInt(width, 0));
  Value fits = arith::ConstantIntOp::create(builder, 1, 1);
  if (isSignedDivision(op))
    fits = builder.createOrFold<arith::OrIOp>(
        compare(arith::CmpIPredicate::ne, divisor, APInt::getAllOnes(width)),
        compare(arith::CmpIPredicate::ne, dividend, least));
  Value isDefined = builder.createOrFold<arith::AndIOp>(isNonzero, fits);
  if (auto kernel = op->getParentOfType<linalg::LinalgOp>()) {
    // The body of a named op has no location.
    if (isa<UnknownLoc>(op->getLoc()))
      builder.setLoc(kernel.getLoc());
    // Kernels themselves keep a division from trapping.
    cf::AssertOp::create(builder, isDefined,
                         "division by zero or with overflow");
    return;
  }
  Value zero = builder.getIndex(0);
  HostRequireOp::create(
      builder, isNonzero,
      builder.describe("division by zero: the divisor must not be"), zero,
      zero);
  if (!matchPattern(fits, m_One())) {
    Value bound = builder.getIndex(least.getSExtValue());
    HostRequireOp::create(
        builder, fits,
        builder.describe("overflow: what is divided by -1 must be above"),
        bound, bound);
  }
  // A size is computed ahead of its branch, and so ahead of these checks.
  op->setOperand(1, arith::SelectOp::create(builder, isDefined, divisor,
                                            constant(APInt(width, 1))));
}

void ArithmeticGuard::guardShift() {
  APInt most(width, width - 1);
  Value isTooFar = compare(arith::CmpIPredicate::ugt, op->getOperand(1), most);
  if (matchPattern(isTooFar, m_Zero()))
    return;
  if (isa<arith::ShRSIOp>(op))
    op->setOperand(
        1, arith::MinUIOp::create(builder, op->getOperand(1), constant(most)));
  else
    overrideWhere(isTooFar, constant(APInt(width, 0)));
}

void ArithmeticGuard::guardConversion() {
  Value real = op->getOperand(0);
  auto isBeyond = [&](arith::CmpFPredicate predicate, double bound) -> Value {
    // A power of two is exact in any float, or else infinite.
    Value limit = arith::ConstantOp::create(
        builder, builder.getFloatAttr(real.getType(), bound));
    return arith::CmpFOp::create(builder, predicate, real, limit);
  };
  Value zero = constant(APInt(width, 0));
  if (isa<arith::FPToUIOp>(op)) {
    overrideWhere(isBeyond(arith::CmpFPredicate::ULE, 0), zero);
    overrideWhere(isBeyond(arith::CmpFPredicate::OGE, std::ldexp(1, width)),
                  constant(APInt::getMaxValue(width)));
    return;
  }
  double bound = std::ldexp(1, int(width) - 1);
  overrideWhere(
      arith::CmpFOp::create(builder, arith::CmpFPredicate::UNO, real, real),
      zero);
  overrideWhere(isBeyond(arith::CmpFPredicate::OLE, -bound),
                constant(APInt::getSignedMinValue(width)));
  overrideWhere(isBeyond(arith::CmpFPredicate::OGE, bound),
                constant(APInt::getSignedMaxValue(width)));
}

namespace {
struct GuardArithmeticPass
    : qnt::impl::GuardArithmeticPassBase<GuardArithmeticPass> {
  void runOnOperation() override {
    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (isScalarArith(op) && !op->getResult(0).getType().isInteger(0) &&
          !op->getParentOfType<StorageOpInterface>())
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      if (isUnsafeDivision(op))
        ArithmeticGuard(op).guardDivision();
      else if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op))
        ArithmeticGuard(op).guardShift();
      else if (isa<arith::FPToSIOp, arith::FPToUIOp>(op) &&
               op->getOperand(0).getType().getIntOrFloatBitWidth() >= 16)
        ArithmeticGuard(op).guardConversion();
    }
  }
};
} // namespace
