//===- ScalarOps.cpp - arith and math ops, on every lane ------------------===//

#include "ScalarOps.h"

#include "Kernel/Codec/Views.h"
#include "Kernel/Target/Target.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qnt;

static bool isNarrowFloat(Type type) {
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32;
}

static Type getHeldType(Emitter &e, Type type) {
  return isNarrowFloat(type) ? e.f32 : type.isIndex() ? e.i64 : type;
}

Expr qnt::hold(Expr bits, Type type) {
  return isNarrowFloat(type) ? decodeFloat(bits, getKind(type))
                             : bits.to(getHeldType(bits.getEmitter(), type));
}

Expr qnt::toMemory(Expr held, Type type) {
  if (isa<FloatType>(type))
    return type.isF64() ? held : castFloat(held, getKind(type));
  return type.isInteger(1) ? held.toUnsigned(held.getEmitter().i8) : held;
}

static Expr callIntrinsic(StringRef name, ArrayRef<Expr> operands) {
  return operands[0].getEmitter().intrinsic(
      "llvm." + name, operands[0].get().getType(), operands);
}

/// LLVM's own roundings would call a library on older CPUs.
static Expr roundToEven(Expr x) {
  Expr rounded = callIntrinsic("copysign", {abs(x) + 0x1p23 - 0x1p23, x});
  return select(abs(x) < 0x1p23, rounded, x);
}

static Expr roundDown(Expr x) {
  Expr nearest = roundToEven(x);
  return select(nearest > x, nearest - 1, nearest);
}

static Expr roundHalfAway(Expr x) {
  Expr whole = roundDown(abs(x));
  return callIntrinsic("copysign",
                       {select(abs(x) - whole >= 0.5, whole + 1, whole), x});
}

/// An `f64` that rounds to a narrow float as the integer itself does. The bits
/// that it has no room for stick to the last one that it keeps.
static Expr widenInteger(Expr x, bool isSigned) {
  Emitter &e = x.getEmitter();
  auto convert = [&](Expr whole) {
    Expr real = whole.to(e.f64);
    return isSigned ? real
                    : e.wrap(arith::UIToFPOp::create(e, real.get().getType(),
                                                     whole.get()));
  };
  Expr nearest = convert(x);
  if (x.getElementType().getIntOrFloatBitWidth() <= 53)
    return nearest;
  const int64_t lost = 0x7ff;
  Expr sticky = (x | ((x & lost) + lost)) & ~lost;
  return select(abs(nearest) < 0x1p53, nearest, convert(sticky));
}

/// The least integer stays as it is. NVIDIA's assembler computes `abs.s16` in
/// 32 bits and may leave out the wrapping, so 16 bits go into a word's top
/// half.
static Expr getAbsoluteInteger(Expr x) {
  Emitter &e = x.getEmitter();
  if (x.getElementType() == e.i16)
    return (getAbsoluteInteger(x.toUnsigned(e.i32) << 16) >> 16).to(e.i16);
  return max(x, 0 - x);
}

/// The operands all have one number of lanes.
static Expr emit(Emitter &e, Operation *op, ArrayRef<Expr> x) {
  Type type = getHeldType(e, op->getResult(0).getType());
  auto intrinsic = [&](StringRef name) {
    return [&x, name](Operation *) { return callIntrinsic(name, x); };
  };
  return TypeSwitch<Operation *, Expr>(op)
      .Case([&](arith::ConstantOp constant) {
        if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
          return e.constant(type, real.getValueAsDouble());
        return e.constant(type,
                          cast<IntegerAttr>(constant.getValue()).getInt());
      })
      .Case<arith::ExtFOp, arith::TruncFOp, arith::IndexCastOp>(
          [&](Operation *) { return x[0].to(type); })
      .Case([&](arith::IndexCastUIOp) { return x[0].toUnsigned(type); })
      .Case<arith::MaximumFOp, arith::MinimumFOp>([&](Operation *) {
        return e.target.chooseExtreme(x[0], x[1], isa<arith::MaximumFOp>(op));
      })
      .Case<math::CopySignOp>(intrinsic("copysign"))
      .Case<math::SqrtOp>(intrinsic("sqrt"))
      .Case([&](arith::MaxNumFOp) {
        return select(isNan(x[1]), x[0], max(x[0], x[1]));
      })
      .Case([&](arith::MinNumFOp) {
        return select(isNan(x[1]), x[0], min(x[0], x[1]));
      })
      .Case([&](math::RsqrtOp) { return 1 / callIntrinsic("sqrt", x); })
      .Case([&](math::AbsFOp) { return abs(x[0]); })
      .Case([&](math::RoundEvenOp) { return roundToEven(x[0]); })
      .Case([&](math::RoundOp) { return roundHalfAway(x[0]); })
      .Case([&](math::FloorOp) { return roundDown(x[0]); })
      .Case([&](math::CeilOp) { return roundDown(x[0] * -1) * -1; })
      .Case([&](math::TruncOp) {
        return callIntrinsic("copysign", {roundDown(abs(x[0])), x[0]});
      })
      .Case([&](math::AbsIOp) { return getAbsoluteInteger(x[0]); })
      .Case([&](math::FmaOp) { return multiplyAdd(x[0], x[1], x[2]); })
      .Default([&](Operation *) {
        Operation *copy = e.clone(*op);
        for (auto [operand, value] : llvm::zip_equal(copy->getOpOperands(), x))
          operand.set(value.get());
        int64_t lanes = x[0].lanes();
        copy->getResult(0).setType(lanes == 1 ? type
                                              : VectorType::get(lanes, type));
        return e.wrap(copy->getResult(0));
      });
}

Expr qnt::emitScalarOp(Emitter &e, Operation *op, Exprs operands) {
  int64_t lanes = 1;
  for (Expr operand : operands)
    lanes = std::max(lanes, operand.lanes());
  for (Expr &operand : operands)
    operand = operand.splat(lanes);
  // Lanes past the end of a line compute too, so nothing may trap.
  if (isa<arith::DivUIOp, arith::RemUIOp, arith::DivSIOp, arith::RemSIOp>(op)) {
    Expr traps = equal(operands[1], 0);
    if (isa<arith::DivSIOp, arith::RemSIOp>(op))
      traps =
          traps |
          (equal(operands[1], -1) &
           equal(operands[0],
                 llvm::minIntN(
                     operands[0].getElementType().getIntOrFloatBitWidth())));
    operands[1] = select(traps, 1, operands[1]);
  }
  Type type = op->getResult(0).getType();
  // By way of `f32`, these would round twice.
  auto narrow = [&](Expr wide) {
    return hold(convertFloat(wide, ElementKind::F64, getKind(type)), type);
  };
  if (isa<arith::TruncFOp>(op) && isNarrowFloat(type) &&
      operands[0].getElementType() == e.f64)
    return narrow(operands[0]);
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op) && type.isBF16() &&
      operands[0].getElementType().getIntOrFloatBitWidth() > 24)
    return narrow(widenInteger(operands[0], isa<arith::SIToFPOp>(op)));
  // With `afn`, as in our own polynomials, it may round twice.
  if (auto fused = dyn_cast<math::FmaOp>(op);
      fused &&
      !bitEnumContainsAny(fused.getFastmath(), arith::FastMathFlags::afn))
    return emitFusedMultiplyAdd(operands[0], operands[1], operands[2], type);
  Expr result = emit(e, op, operands);
  if (type.isBF16() && result.getElementType() == e.f32)
    if (Expr rounded = e.target.roundToBf16(result))
      return rounded;
  return isNarrowFloat(type) ? hold(toMemory(result, type), type) : result;
}
