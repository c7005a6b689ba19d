//===- InterpretLinalg.cpp - Running linalg ops element by element --------===//

#include "InterpretLinalg.h"

#include "Dialect/Host/Divisions.h"
#include "InterpretScalars.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Dialect/IR/Types.h"

using namespace mlir;
using namespace mlir::qnt;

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
  if (!isScalarOp(inner))
    return inner->emitOpError(
        "can't be interpreted; docs/programs.md lists the "
        "ops that a linalg op may hold");
  return interpretScalarOp(
      inner, llvm::map_to_vector<3>(inner->getOperands(), [&](Value operand) {
        return getBits(operand);
      }));
}

FailureOr<HostValues> LinalgInterpreter::run() {
  if (!op.hasPureTensorSemantics())
    return op.emitOpError(
        "can't be interpreted; expected tensors, not memrefs");
  if (failed(report(checkDivisors(maps), [&] { return op.emitOpError(); })))
    return failure();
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
