//===- ExpandMinifloats.cpp - arith's narrow floats as integer ops --------===//

#include "Conversion/Passes.h"
#include "Interpreter/Evaluate.h"
#include "Kernel/Target/Target.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

#include <cfloat>

namespace mlir::qnt {
#define GEN_PASS_DEF_EXPANDMINIFLOATSPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

using Mode = llvm::RoundingMode;

namespace {

/// A float type's fields, as APFloat has them.
struct Fields {
  explicit Fields(Type type)
      : semantics(cast<FloatType>(type).getFloatSemantics()),
        width(int(type.getIntOrFloatBitWidth())),
        mantissa(int(APFloat::semanticsPrecision(semantics)) - 1),
        minExponent(APFloat::semanticsMinExponent(semantics)),
        isSigned(APFloat::semanticsHasSignedRepr(semantics)),
        hasInfinity(APFloat::semanticsHasInf(semantics)),
        magnitudeMask(int64_t(llvm::maxUIntN(width - isSigned))),
        largest(getBits(APFloat::getLargest(semantics))) {}

  static int64_t getBits(const APFloat &value) {
    return int64_t(value.bitcastToAPInt().getZExtValue());
  }
  int64_t convert(double number, Mode mode = Mode::NearestTiesToEven) const {
    APFloat value(number);
    bool losesInfo = false;
    value.convert(semantics, mode, &losesInfo);
    return getBits(value);
  }

  const llvm::fltSemantics &semantics;
  int width, mantissa, minExponent;
  bool isSigned, hasInfinity;
  int64_t magnitudeMask, largest;
};

} // namespace

/// The `f32` that a narrower float's bits, in an `i32`, stand for.
static Expr decode(Expr bits, const Fields &from) {
  Emitter &e = bits.getEmitter();
  Fields to(e.f32);
  Expr magnitude = bits & from.magnitudeMask;
  Expr result = magnitude << (to.mantissa - from.mantissa);
  if (!from.isSigned) {
    result = max(result, 1 << (to.mantissa - 1));
  } else if (from.minExponent != to.minExponent) {
    double step = std::ldexp(1, from.minExponent - from.mantissa);
    result = select(
        magnitude < (1 << from.mantissa),
        (magnitude.to(e.f32) * step).bitcast(e.i32),
        result + (int64_t(from.minExponent - to.minExponent) << to.mantissa));
  }
  if (from.largest != from.magnitudeMask)
    result = select(magnitude > from.largest, to.convert(NAN), result);
  if (from.hasInfinity)
    result = select(equal(magnitude, from.largest + 1), to.convert(INFINITY),
                    result);
  if (!from.isSigned)
    return result.bitcast(e.f32);
  result = result | (bits >> (from.width - 1)) << (to.width - 1);
  // A type without -0 has its NaN there.
  if (from.convert(-0.0) == 0)
    result =
        select(equal(bits, from.magnitudeMask + 1), to.convert(NAN), result);
  return result.bitcast(e.f32);
}

/// `significand >> shift`, rounded.
static Expr roundShifted(Expr significand, Expr shift, Expr isNegative,
                         Mode mode) {
  Expr below = (1 << shift) - 1, half = below >> 1;
  switch (mode) {
  case Mode::TowardZero:
    return significand >> shift;
  case Mode::TowardPositive:
    return (significand + select(isNegative, 0, below)) >> shift;
  case Mode::TowardNegative:
    return (significand + select(isNegative, below, 0)) >> shift;
  case Mode::NearestTiesToAway:
    return (significand + half + 1) >> shift;
  default:
    return (significand + half + ((significand >> shift) & 1)) >> shift;
  }
}

/// Rounds `f32` or `f64` to a narrower float's bits, in an `i32`.
static Expr encode(Expr value, const Fields &to, Mode mode) {
  Emitter &e = value.getEmitter();
  Fields from(value.getElementType());
  Expr bits = value.bitcast(e.getIntegerType(from.width));
  Expr magnitude = bits & from.magnitudeMask;
  Expr isNegative = to.isSigned ? bits < 0 : e.constant(e.getI1Type(), false);
  Expr exponent = magnitude >> from.mantissa;
  Expr significand = magnitude - ((max(exponent, 1) - 1) << from.mantissa);
  int least = to.minExponent - from.minExponent + 1;
  Expr binade = max(exponent, least);
  Expr shift = min(binade - max(exponent, 1) + (from.mantissa - to.mantissa),
                   from.mantissa + 2);
  Expr code = roundShifted(significand, shift, isNegative, mode) +
              ((binade - least) << to.mantissa);
  if (to.width == 32)
    code = min(code, to.largest + 1);
  code = code.to(e.i32);
  // Without subnormals, the least power of two takes the place of zero.
  if (!to.isSigned)
    code = max(code - 1, 0);

  auto like = [&](double number) {
    Expr positive = e.constant(e.i32, to.convert(number, mode));
    return to.isSigned ? select(isNegative, to.convert(-number, mode), positive)
                       : positive;
  };
  Expr result =
      code | select(isNegative, to.magnitudeMask + 1, e.constant(e.i32, 0));
  if (to.isSigned && to.convert(-0.0) == 0)
    result = select(equal(code, 0), 0, result);
  result = select(code > to.largest, like(DBL_MAX), result);
  result = select(equal(magnitude, from.largest + 1), like(INFINITY), result);
  return select(magnitude > from.largest + 1, like(NAN), result);
}

static unsigned getWidth(Type type) {
  return getElementTypeOrSelf(type).getIntOrFloatBitWidth();
}

static bool isMinifloat(Type type) {
  return isa<FloatType>(getElementTypeOrSelf(type)) && getWidth(type) <= 8;
}

/// The exact value as `f32`, unless it is wider.
static Expr widen(Expr value) {
  Emitter &e = value.getEmitter();
  Type type = value.getElementType();
  if (getWidth(type) > 16)
    return getWidth(type) < 32 ? value.to(e.f32) : value;
  return decode(
      value.bitcast(e.getIntegerType(getWidth(type))).toUnsigned(e.i32),
      Fields(type));
}

/// From `f32` or `f64` to any float.
static Expr convert(Expr value, Type type,
                    Mode mode = Mode::NearestTiesToEven) {
  if (getWidth(type) > 16 &&
      (mode == Mode::NearestTiesToEven ||
       getWidth(type) >= getWidth(value.getElementType())))
    return value.to(type);
  return encode(value, Fields(type), mode)
      .to(value.getEmitter().getIntegerType(getWidth(type)))
      .bitcast(type);
}

static Mode getMode(Operation *op) {
  auto given = op->getAttrOfType<arith::RoundingModeAttr>("roundingmode");
  return given ? getRoundingMode(given.getValue()) : Mode::NearestTiesToEven;
}

static Expr expandScalar(Operation *op, ArrayRef<Expr> operands) {
  Type result = getElementTypeOrSelf(op->getResult(0));
  Expr value = widen(operands[0]);
  if (operands.size() == 1)
    return convert(value, result, getMode(op));

  // Scaling happens in the wider of the two types, and is rounded to it.
  bool extends = isa<arith::ScalingExtFOp>(op);
  Type wide = extends ? result : operands[0].getElementType();
  Expr scale = operands[1];
  if (!isMinifloat(scale.getElementType()))
    scale = convert(widen(scale), Float8E8M0FNUType::get(op->getContext()));
  scale = widen(convert(widen(scale), wide));
  value = value.to(scale.getElementType());
  return extends ? convert(value * scale, result)
                 : convert(widen(convert(value / scale, wide)), result,
                           getMode(op));
}

/// Turns a scalar op into the same op on every element of `shape`.
static void broadcast(Operation &op, ShapedType shape) {
  Value result = op.getResult(0);
  ShapedType type = shape.clone(result.getType());
  result.setType(type);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    constant.setValueAttr(DenseElementsAttr::get(type, constant.getValue()));
}

static LogicalResult expand(Operation *op) {
  auto shape = dyn_cast<ShapedType>(op->getResult(0).getType());
  if (shape && !isa<VectorType>(shape) && !shape.hasStaticShape())
    return op->emitOpError("can't be expanded on a dynamic shape; run "
                           "--convert-elementwise-to-linalg first");
  if (llvm::any_of(op->getOperandTypes(),
                   [](Type type) { return getWidth(type) > 64; }))
    return op->emitOpError("can't be expanded from more than 64 bits; "
                           "truncate to f64 first");

  Block scalars;
  Target anyMachine;
  Emitter e(op, anyMachine);
  e.setInsertionPointToStart(&scalars);
  Exprs operands;
  for (Value operand : op->getOperands())
    operands.push_back(e.wrap(
        scalars.addArgument(getElementTypeOrSelf(operand), op->getLoc())));
  Value result = expandScalar(op, operands).get();
  for (auto [argument, operand] :
       llvm::zip_equal(scalars.getArguments(), op->getOperands()))
    argument.replaceAllUsesWith(operand);
  op->getResult(0).replaceAllUsesWith(result);
  for (Operation &made : llvm::make_early_inc_range(llvm::reverse(scalars))) {
    if (made.use_empty())
      made.erase();
    else if (shape)
      broadcast(made, shape);
  }
  op->getBlock()->getOperations().splice(op->getIterator(),
                                         scalars.getOperations());
  op->erase();
  return success();
}

/// LLVM's back ends ignore the mode. What can't be expanded stays.
static bool namesRoundingMode(Operation *op) {
  auto truncation = dyn_cast<arith::TruncFOp>(op);
  if (!truncation || !truncation.getRoundingmode())
    return false;
  auto tensor = dyn_cast<TensorType>(truncation.getType());
  return (!tensor || tensor.hasStaticShape()) &&
         getWidth(truncation.getIn().getType()) <= 64 &&
         isa<Float16Type, BFloat16Type, Float32Type>(
             getElementTypeOrSelf(truncation.getType()));
}

namespace {
struct ExpandMinifloatsPass
    : qnt::impl::ExpandMinifloatsPassBase<ExpandMinifloatsPass> {
  void runOnOperation() override {
    getOperation()->walk([&](Operation *op) {
      bool applies = isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op) ||
                     namesRoundingMode(op) ||
                     (isa<arith::ExtFOp, arith::TruncFOp>(op) &&
                      (isMinifloat(op->getOperand(0).getType()) ||
                       isMinifloat(op->getResult(0).getType())));
      if (applies && failed(expand(op)))
        signalPassFailure();
    });
  }
};
} // namespace
