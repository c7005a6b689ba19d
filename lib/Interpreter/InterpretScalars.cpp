//===- InterpretScalars.cpp - Running arith and math ops on scalars -------===//

#include "InterpretScalars.h"

#include "Dialect/Host/Divisions.h"
#include "Evaluate.h"
#include "Reference/Numbers.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "qnt/Dialect/IR/Types.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

/// An op from floats to a float, computed in `f64`. For the basic operations on
/// narrower types, rounding that gives the same as rounding the exact result.
static std::optional<double> computeFloat(Operation *op, ArrayRef<double> x) {
  return TypeSwitch<Operation *, std::optional<double>>(op)
      .Case([&](arith::AddFOp) { return x[0] + x[1]; })
      .Case([&](arith::SubFOp) { return x[0] - x[1]; })
      .Case([&](arith::MulFOp) { return x[0] * x[1]; })
      .Case([&](arith::DivFOp) { return x[0] / x[1]; })
      .Case([&](arith::ExtFOp) { return x[0]; })
      .Case([&](math::AbsFOp) { return std::abs(x[0]); })
      .Case([&](math::AtanOp) { return std::atan(x[0]); })
      .Case([&](math::TruncOp) { return std::trunc(x[0]); })
      .Case([&](math::CeilOp) { return std::ceil(x[0]); })
      .Case([&](math::CopySignOp) { return std::copysign(x[0], x[1]); })
      .Case([&](math::CosOp) { return std::cos(x[0]); })
      .Case([&](math::CoshOp) { return std::cosh(x[0]); })
      .Case([&](math::ErfOp) { return std::erf(x[0]); })
      .Case([&](math::ExpOp) { return std::exp(x[0]); })
      .Case([&](math::Exp2Op) { return std::exp2(x[0]); })
      .Case([&](math::ExpM1Op) { return std::expm1(x[0]); })
      .Case([&](math::FloorOp) { return std::floor(x[0]); })
      .Case([&](math::LogOp) { return std::log(x[0]); })
      .Case([&](math::Log1pOp) { return std::log1p(x[0]); })
      .Case([&](math::Log2Op) { return std::log2(x[0]); })
      .Case([&](math::PowFOp) { return std::pow(x[0], x[1]); })
      .Case([&](math::RoundOp) { return std::round(x[0]); })
      .Case([&](math::RoundEvenOp) { return std::nearbyint(x[0]); })
      .Case([&](math::RsqrtOp) { return 1 / std::sqrt(x[0]); })
      .Case([&](math::SinOp) { return std::sin(x[0]); })
      .Case([&](math::SinhOp) { return std::sinh(x[0]); })
      .Case([&](math::SqrtOp) { return std::sqrt(x[0]); })
      .Case([&](math::TanOp) { return std::tan(x[0]); })
      .Case([&](math::TanhOp) { return std::tanh(x[0]); })
      .Default([](Operation *) { return std::nullopt; });
}

static std::optional<ElementKind> getWideFloat(Type type) {
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() >= 16
             ? getElementKind(type)
             : std::nullopt;
}

unsigned qnt::getScalarWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

bool qnt::isScalarOp(Operation *op) {
  auto isScalar = [](Type type) {
    return type.isIntOrIndexOrFloat() && getScalarWidth(type) <= 64;
  };
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         op->getNumResults() == 1 &&
         llvm::all_of(op->getOperandTypes(), isScalar) &&
         llvm::all_of(op->getResultTypes(), isScalar);
}

/// The ops that upstream's folders leave out, for all operands or for some.
static std::optional<APInt> computeOnBits(Operation *op,
                                          ArrayRef<uint64_t> operands) {
  auto integer = [&](unsigned index) {
    return APInt(64, operands[index])
        .trunc(getScalarWidth(op->getOperand(index).getType()));
  };
  auto real = [&](unsigned index) {
    return APFloat(
        cast<FloatType>(op->getOperand(index).getType()).getFloatSemantics(),
        integer(index));
  };
  return TypeSwitch<Operation *, std::optional<APInt>>(op)
      .Case([&](arith::SelectOp) { return integer(operands[0] ? 1 : 2); })
      .Case([&](math::AbsIOp) { return integer(0).abs(); })
      // APInt shifts every bit out if the amount is too large.
      .Case([&](arith::ShLIOp) { return integer(0).shl(integer(1)); })
      .Case([&](arith::ShRUIOp) { return integer(0).lshr(integer(1)); })
      .Case([&](arith::ShRSIOp) { return integer(0).ashr(integer(1)); })
      .Case<arith::FPToSIOp, arith::FPToUIOp>([&](Operation *) -> APInt {
        // This saturates, and gives 0 for NaN.
        llvm::APSInt whole(getScalarWidth(op->getResult(0).getType()),
                           isa<arith::FPToUIOp>(op));
        bool isExact = false;
        real(0).convertToInteger(whole, APFloat::rmTowardZero, &isExact);
        return whole;
      })
      .Case([&](math::FmaOp) {
        APFloat result = real(0);
        result.fusedMultiplyAdd(real(1), real(2), APFloat::rmNearestTiesToEven);
        return (result.isNaN() ? APFloat::getQNaN(result.getSemantics())
                               : result)
            .bitcastToAPInt();
      })
      .Default([](Operation *) { return std::nullopt; });
}

static LogicalResult checkDivision(Operation *op, ArrayRef<uint64_t> operands) {
  unsigned width = getScalarWidth(op->getResult(0).getType());
  int64_t dividend = llvm::SignExtend64(operands[0], width),
          divisor = llvm::SignExtend64(operands[1], width);
  if (divisor == 0)
    return op->emitOpError("division by zero: the divisor must not be 0");
  if (isSignedDivision(op) && divisor == -1 && dividend == llvm::minIntN(width))
    return op->emitOpError("overflow: what is divided by -1 must be above ")
           << dividend;
  return success();
}

FailureOr<uint64_t> qnt::interpretScalarOp(Operation *op,
                                           ArrayRef<uint64_t> operands) {
  SmallVector<double, 2> floats;
  for (auto [type, bits] : llvm::zip_equal(op->getOperandTypes(), operands))
    if (std::optional<ElementKind> kind = getWideFloat(type))
      floats.push_back(reference::decodeFloat(bits, *kind));
  if (std::optional<ElementKind> kind =
          getWideFloat(op->getResult(0).getType());
      kind && floats.size() == operands.size())
    if (std::optional<double> result = computeFloat(op, floats))
      return reference::castFloat(*result, *kind);
  if (std::optional<APInt> bits = computeOnBits(op, operands))
    return bits->getZExtValue();
  if (isDivision(op) && failed(checkDivision(op, operands)))
    return failure();

  HostValues scalars;
  for (const uint64_t &number : operands)
    scalars.push_back(HostValue::plain(HostTensor::borrow(
        {{}, ElementKind::I64}, reinterpret_cast<const char *>(&number))));
  FailureOr<HostValues> results = evaluate(op, scalars);
  if (failed(results))
    return failure();
  return results->front().parts[0].getBits(0);
}
