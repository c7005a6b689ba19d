//===- InterpretLinalg.cpp - Running linalg ops element by element --------===//

#include "InterpretLinalg.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Dialect/IR/Evaluate.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Reference/Numbers.h"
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
      .Case([&](math::FmaOp) { return std::fma(x[0], x[1], x[2]); })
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

namespace {

class LinalgInterpreter {
public:
  LinalgInterpreter(linalg::LinalgOp op,
                    const DenseMap<Value, HostValue> &outside)
      : op(op), outside(outside), maps(op.getIndexingMapsArray()) {}

  FailureOr<HostValues> run();

private:
  uint64_t getBits(Value scalar) const {
    auto known = bits.find(scalar);
    return known != bits.end() ? known->second
                               : outside.at(scalar).parts[0].getBits(0);
  }
  FailureOr<Shape> findLoops();
  Shape locate(size_t operand) const;
  FailureOr<uint64_t> compute(Operation *inner) const;

  linalg::LinalgOp op;
  const DenseMap<Value, HostValue> &outside;
  SmallVector<AffineMap> maps;
  SmallVector<HostTensor> operands;
  Shape position;
  DenseMap<Value, uint64_t> bits;
};

} // namespace

FailureOr<Shape> LinalgInterpreter::findLoops() {
  Shape loops(op.getNumLoops(), dynamicExtent);
  for (auto [map, tensor] : llvm::zip_equal(maps, operands)) {
    for (auto [result, extent] :
         llvm::zip(map.getResults(), tensor.getShape())) {
      auto dim = dyn_cast<AffineDimExpr>(result);
      if (!dim)
        continue;
      int64_t &expected = loops[dim.getPosition()];
      if (!mayBeEqual(expected, extent))
        return op.emitOpError() << "an extent of an operand must be "
                                << expected << ", but is " << extent;
      expected = extent;
    }
  }
  return loops;
}

static int64_t evaluateIndex(AffineExpr index, ArrayRef<int64_t> position) {
  if (auto dim = dyn_cast<AffineDimExpr>(index))
    return position[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(index))
    return constant.getValue();
  auto binary = cast<AffineBinaryOpExpr>(index);
  int64_t a = evaluateIndex(binary.getLHS(), position),
          b = evaluateIndex(binary.getRHS(), position);
  switch (index.getKind()) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::CeilDiv:
    return llvm::divideCeilSigned(a, b);
  case AffineExprKind::FloorDiv:
    return llvm::divideFloorSigned(a, b);
  default:
    return llvm::mod(a, b);
  }
}

Shape LinalgInterpreter::locate(size_t operand) const {
  return llvm::map_to_vector<4>(
      maps[operand].getResults(),
      [&](AffineExpr index) { return evaluateIndex(index, position); });
}

FailureOr<uint64_t> qnt::readElement(Operation *op, const HostTensor &tensor,
                                     ArrayRef<int64_t> position) {
  int64_t index = 0;
  for (auto [at, extent] : llvm::zip(position, tensor.getShape())) {
    if (at >= 0 && at < extent)
      index = index * extent + at;
    else if (op->hasAttr(QntDialect::lenientAttrName))
      return 0;
    else
      return op->emitOpError()
             << "index " << at << " is out of range; expected 0 <= index < "
             << extent;
  }
  return tensor.getBits(index);
}

FailureOr<uint64_t> LinalgInterpreter::compute(Operation *inner) const {
  if (auto index = dyn_cast<linalg::IndexOp>(inner))
    return position[index.getDim()];
  if (auto read = dyn_cast<tensor::ExtractOp>(inner);
      read && outside.contains(read.getTensor()))
    return readElement(read, outside.at(read.getTensor()).parts[0],
                       llvm::map_to_vector(read.getIndices(), [&](Value at) {
                         return int64_t(getBits(at));
                       }));
  if (isa<math::AbsIOp>(inner)) {
    Type type = inner->getResult(0).getType();
    return llvm::AbsoluteValue(
        llvm::SignExtend64(getBits(inner->getOperand(0)),
                           type.isIndex() ? 64 : type.getIntOrFloatBitWidth()));
  }
  if (isa<arith::SelectOp>(inner))
    return getBits(inner->getOperand(getBits(inner->getOperand(0)) ? 1 : 2));

  SmallVector<double, 3> floats;
  for (Value operand : inner->getOperands())
    if (std::optional<ElementKind> kind = getWideFloat(operand.getType()))
      floats.push_back(reference::decodeFloat(getBits(operand), *kind));
  if (inner->getNumResults() == 1 && floats.size() == inner->getNumOperands())
    if (std::optional<ElementKind> kind =
            getWideFloat(inner->getResult(0).getType()))
      if (std::optional<double> result = computeFloat(inner, floats))
        return reference::castFloat(*result, *kind);

  if (!isScalarArith(inner))
    return inner->emitOpError(
        "can't be interpreted; docs/programs.md lists the "
        "ops that a linalg op may hold");
  SmallVector<uint64_t, 3> held = llvm::map_to_vector<3>(
      inner->getOperands(), [&](Value operand) { return getBits(operand); });
  HostValues scalars;
  for (const uint64_t &number : held)
    scalars.push_back(HostValue::plain(HostTensor::borrow(
        {{}, ElementKind::I64}, reinterpret_cast<const char *>(&number))));
  FailureOr<HostValues> results = evaluate(inner, scalars);
  if (failed(results))
    return failure();
  return results->front().parts[0].getBits(0);
}

FailureOr<HostValues> LinalgInterpreter::run() {
  if (!op.hasPureTensorSemantics())
    return op.emitOpError(
        "can't be interpreted; expected tensors, not memrefs");
  for (Value operand : op->getOperands())
    operands.push_back(outside.at(operand).parts[0]);
  size_t inputs = op.getNumDpsInputs();
  HostValues results;
  for (HostTensor &output : llvm::drop_begin(operands, inputs)) {
    if (failed(report(output.clone().moveInto(output),
                      [&] { return op.emitOpError(); })))
      return failure();
    results.push_back(HostValue::plain(output));
  }
  FailureOr<Shape> loops = findLoops();
  if (failed(loops))
    return failure();

  Block &body = *op.getBlock();
  position.assign(loops->size(), 0);
  for (int64_t left = countElements(*loops).value_or(0); left > 0; --left) {
    // `linalg.map` may have no arguments for its output.
    for (auto [index, argument] : llvm::enumerate(body.getArguments())) {
      FailureOr<uint64_t> element =
          readElement(op, operands[index], locate(index));
      if (failed(element))
        return failure();
      bits[argument] = *element;
    }
    for (Operation &inner : body.without_terminator()) {
      if (auto assertion = dyn_cast<cf::AssertOp>(inner)) {
        if (!getBits(assertion.getArg()))
          return assertion.emitOpError(assertion.getMsg());
        continue;
      }
      FailureOr<uint64_t> result = compute(&inner);
      if (failed(result))
        return failure();
      bits[inner.getResult(0)] = *result;
    }
    for (auto [index, value] :
         llvm::enumerate(body.getTerminator()->getOperands())) {
      HostTensor &output = operands[inputs + index];
      int64_t offset = 0;
      for (auto [at, extent] :
           llvm::zip(locate(inputs + index), output.getShape()))
        offset = offset * extent + at;
      output.setBits(offset, getBits(value));
    }
    for (size_t axis : llvm::reverse(llvm::seq(position.size()))) {
      if (++position[axis] != (*loops)[axis])
        break;
      position[axis] = 0;
    }
  }
  return results;
}

FailureOr<HostValues>
qnt::interpretLinalg(linalg::LinalgOp op,
                     const DenseMap<Value, HostValue> &values) {
  return LinalgInterpreter(op, values).run();
}
