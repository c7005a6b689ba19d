//===- Body.cpp - A storage op's scalar body, on runs ---------------------===//
//
// Values of `f16` and `bf16` are held as `f32`, and rounded after each op.
// Those of `index` are held as `i64`.
//
//===----------------------------------------------------------------------===//

#include "qnt/Codegen/Codec/Body.h"

#include "Kernels.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "qnt/Dialect/IR/Elementwise.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qnt;

static Type getHeldType(Emitter &e, Type type) {
  return isa<FloatType>(type) ? e.f32 : type.isIndex() ? e.i64 : type;
}

static Expr roundTo(Expr value, Type type) {
  if (!type.isF16() && !type.isBF16())
    return value;
  return decodeFloat(castFloat(value, getKind(type)), getKind(type));
}

Body::Body(Emitter &e, Operation *op, ArrayRef<Expr> extents)
    : e(e), block(&op->getRegion(0).front()), extents(extents) {
  // Kernels call no library, so transcendental functions become polynomials.
  RewritePatternSet patterns(op->getContext());
  populateMathPolynomialApproximationPatterns(patterns);
  (void)applyPatternsGreedily(op->getRegion(0), std::move(patterns));

  auto maps = op->getAttrOfType<ArrayAttr>("maps");
  for (auto [value, map, element] : llvm::zip_equal(
           cast<StorageOpInterface>(op).getInputs().take_back(maps.size()),
           maps.getAsValueRange<AffineMapAttr>(),
           block->getArguments().take_back(maps.size()))) {
    bool isScalar = !isa<MemRefType>(value.getType());
    Expr scalar = isScalar ? e.wrap(value) : Expr();
    inputs.push_back({isScalar ? Pointer() : getPointer(e, value),
                      value.getType().isIndex() ? e.index(scalar) : scalar, map,
                      element.getType()});
  }
}

Expr Body::load(const Input &input, const Run &run) const {
  auto decode = [&](Expr bits) {
    return isa<FloatType>(input.element)
               ? decodeFloat(bits, getKind(input.element))
               : bits.to(getHeldType(e, input.element));
  };
  if (!input.data)
    return decode(input.scalar);
  Expr offset = e.index(0), stride = e.index(0);
  for (AffineExpr result : input.map.getResults()) {
    auto dim = dyn_cast<AffineDimExpr>(result);
    if (!dim)
      continue;
    size_t axis = dim.getPosition();
    offset = offset * extents[axis] + run.position[axis];
    stride = axis + 1 == extents.size() ? e.index(1) : stride * extents[axis];
  }
  Pointer first = input.data + offset;
  if (stride.getConstant() == 0)
    return decode(first.load());
  if (stride.getConstant() == 1)
    return decode(first.load(run.lanes, run.count));
  return decode(first.gather(e.iota(run.lanes).to(e.i64) * stride,
                             e.firstLanes(run.lanes, run.count)));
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
      .Case<arith::MaximumFOp>(intrinsic("maximum"))
      .Case<arith::MinimumFOp>(intrinsic("minimum"))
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
      .Case([&](math::FloorOp) { return roundDown(x[0]); })
      .Case([&](math::CeilOp) { return roundDown(x[0] * -1) * -1; })
      .Case([&](math::PowFOp power) {
        Expr result = x[0];
        for (int left = getSmallExponent(power.getRhs()).value_or(1); left > 1;
             --left)
          result = result * x[0];
        return result;
      })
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

Expr Body::compute(const Run &run, Expr product) const {
  DenseMap<Value, Expr> values;
  if (product)
    values[block->getArgument(0)] =
        roundTo(product, block->getArgument(0).getType());
  for (auto [argument, input] :
       llvm::zip_equal(block->getArguments().take_back(inputs.size()), inputs))
    values[argument] = load(input, run);
  for (Operation &op : block->without_terminator()) {
    Exprs operands = llvm::map_to_vector<4>(
        op.getOperands(), [&](Value operand) { return values.at(operand); });
    int64_t lanes = 1;
    for (Expr operand : operands)
      lanes = std::max(lanes, operand.lanes());
    for (Expr &operand : operands)
      operand = operand.splat(lanes);
    values[op.getResult(0)] =
        roundTo(emit(e, &op, operands), op.getResult(0).getType());
  }
  Value result = block->getTerminator()->getOperand(0);
  Expr elements = values.at(result).splat(run.lanes);
  return isa<FloatType>(result.getType())
             ? castFloat(elements, getKind(result.getType()))
             : elements;
}

void qnt::generate(StorageMapOp op, Schedule &schedule) {
  Emitter &e = schedule.e;
  Exprs extents = getExtents(e, op.getExtents());
  Body body(e, op, extents);
  FloatView to = stream(FloatView(e, op.getOutputs().front(), extents));
  schedule.forEachPlainRun(extents, 1, [&](const Run &run) {
    to.locate(run.position).store(body.compute(run), run.count);
  });
}
