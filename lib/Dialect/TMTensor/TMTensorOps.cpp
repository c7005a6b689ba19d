//===- TMTensorOps.cpp - torch-mlir's extra ops ---------------------------===//

#include "TMTensorOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qnt::tm_tensor;

#include "Dialect/TMTensor/TMTensorDialect.cpp.inc"

#define GET_OP_CLASSES
#include "Dialect/TMTensor/TMTensorOps.cpp.inc"

void TMTensorDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "Dialect/TMTensor/TMTensorOps.cpp.inc"
      >();
}

static RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

template <typename OpTy>
static LogicalResult require(OpTy op, bool holds, StringRef expected) {
  if (!llvm::equal(op.getOutputs().getTypes(), op.getResultTypes()))
    return op.emitOpError("expected results of the types of its outs");
  return holds ? success() : op.emitOpError("expected ") << expected;
}

/// The body takes two elements of each of `tensors`.
static LogicalResult verifyBody(Operation *op, ValueRange tensors,
                                Type yielded) {
  SmallVector<Type> types;
  for (Value tensor : tensors)
    types.append(2, getElementTypeOrSelf(tensor));
  Block &body = op->getRegion(0).front();
  auto yield = body.empty() ? nullptr : dyn_cast<YieldOp>(body.back());
  if (yield && yield.getValue().getType() == yielded &&
      llvm::equal(body.getArgumentTypes(), types))
    return success();
  return op->emitOpError("expected a body from ") << types << " to " << yielded;
}

/// Whether the shapes can be equal but for the extents of `axis`.
static bool agreeAcross(Value a, Value b, uint64_t axis) {
  SmallVector<int64_t> first(typeOf(a).getShape()),
      second(typeOf(b).getShape());
  if (axis >= first.size() || axis >= second.size())
    return false;
  first[axis] = second[axis];
  return succeeded(verifyCompatibleShape(first, second));
}

LogicalResult AttentionOp::verify() {
  return require(
      *this,
      llvm::is_contained({3, 4}, getInputs().size()) &&
          getOutputs().size() == 1 &&
          llvm::all_of(getOperands(),
                       [&](Value tensor) {
                         int64_t rank = typeOf(tensor).getRank();
                         return (rank == 3 || rank == 4) &&
                                rank == typeOf(getOperand(0)).getRank();
                       }),
      "queries, keys, values, any mask and one result, all of rank 3 or 4");
}

LogicalResult ScanOp::verify() {
  bool fits = getInputs().size() == 1 && getOutputs().size() == 2 &&
              getDimension() < uint64_t(typeOf(getInputs()[0]).getRank());
  if (fits) {
    RankedTensorType type = typeOf(getInputs()[0]);
    RankedTensorType total =
        RankedTensorType::Builder(type).dropDim(getDimension());
    for (auto [output, wanted] :
         llvm::zip(getOutputs(), std::array{type, total}))
      fits &= succeeded(verifyCompatibleShape(output.getType(), wanted)) &&
              getElementTypeOrSelf(output) == type.getElementType();
  }
  if (failed(require(*this, fits,
                     "an input with that dimension, and outs like it with and "
                     "without the dimension")))
    return failure();
  return verifyBody(*this, getInputs(), getElementTypeOrSelf(getInputs()[0]));
}

LogicalResult ScatterOp::verify() {
  bool fits = getInputs().size() == 2 && getOutputs().size() == 1;
  if (fits) {
    RankedTensorType updates = typeOf(getInputs()[0]),
                     indices = typeOf(getInputs()[1]),
                     target = typeOf(getOutputs()[0]);
    llvm::SmallDenseSet<int64_t> axes(llvm::from_range, getDimensionMap());
    fits = updates.getRank() >= 1 &&
           updates.getRank() <= target.getRank() + 1 &&
           updates.getElementType() == target.getElementType() &&
           indices.getRank() == 2 &&
           indices.getElementType().isSignlessInteger() && !axes.empty() &&
           axes.size() == getDimensionMap().size() &&
           indices.getDimSize(1) == int64_t(axes.size()) &&
           llvm::all_of(axes, [&](int64_t axis) {
             return axis >= 0 && axis < target.getRank();
           });
  }
  if (failed(require(*this, fits,
                     "updates, a row of indices for each, and a target with an "
                     "axis for each index")))
    return failure();
  return verifyBody(*this, getOutputs(), getElementTypeOrSelf(getOutputs()[0]));
}

LogicalResult SortOp::verify() {
  bool fits = getInputs().empty() && !getOutputs().empty() &&
              getDimension() < uint64_t(typeOf(getOutputs()[0]).getRank()) &&
              succeeded(verifyCompatibleShapes(getOutputs().getTypes()));
  if (failed(
          require(*this, fits, "only outs, of one shape with that dimension")))
    return failure();
  return verifyBody(*this, getOutputs(), IntegerType::get(getContext(), 1));
}

LogicalResult TopkOp::verify() {
  bool fits = llvm::is_contained({1, 2}, getInputs().size()) &&
              getOutputs().size() == 2 &&
              getElementTypeOrSelf(getOutputs()[1]).isSignlessInteger() &&
              succeeded(verifyCompatibleShapes(getInputs().getTypes())) &&
              succeeded(verifyCompatibleShapes(getOutputs().getTypes()));
  for (auto [input, output] : llvm::zip(getInputs(), getOutputs()))
    fits &= agreeAcross(input, output, getDimension()) &&
            getElementTypeOrSelf(input) == getElementTypeOrSelf(output);
  if (failed(require(*this, fits,
                     "values and any indices, and outs for both that differ "
                     "only in that dimension")))
    return failure();
  return verifyBody(*this, getInputs()[0], IntegerType::get(getContext(), 1));
}
