//===- Matmul.cpp - Dequantize, then multiply in f64 ----------------------===//

#include "Format/Rules.h"
#include "Indexing.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

Expected<HostTensor> reference::toF32(const HostValue &value) {
  return value.scheme ? dequantize(value, ElementKind::F32)
                      : reference::cast(value.parts[0], ElementKind::F32);
}

/// The matrix of an operand that one of the result's matrices is made from.
static const float *findMatrix(const HostTensor &operand,
                               ArrayRef<int64_t> batch) {
  ArrayRef<int64_t> shape = operand.getShape();
  int64_t index = 0;
  for (auto [at, extent] : llvm::zip(batch.take_back(shape.size() - 2), shape))
    index = index * extent + (extent == 1 ? 0 : at);
  return reinterpret_cast<const float *>(operand.getBytes().data()) +
         index * shape.back() * shape[shape.size() - 2];
}

/// Finds the row and the matrix for a position of the result, or no matrix.
using Locator = function_ref<std::pair<const float *, const float *>(
    const HostTensor &lhs, const HostTensor &rhs, ArrayRef<int64_t> position)>;

static Expected<HostTensor> multiply(const HostValue &lhs, const HostValue &rhs,
                                     bool transposeRhs, const TensorSpec &spec,
                                     bool zeroHides, Locator locate) {
  Expected<HostTensor> activations = toF32(lhs);
  if (!activations)
    return activations;
  Expected<HostTensor> weights = toF32(rhs);
  if (!weights)
    return weights;
  Expected<HostTensor> result = HostTensor::create(spec);
  if (!result)
    return result;

  int64_t sizeK = lhs.shape.back(), columns = spec.shape.back();
  int64_t kStride = transposeRhs ? 1 : columns;
  int64_t columnStride = transposeRhs ? sizeK : 1;
  forEachPosition(spec.shape, [&](ArrayRef<int64_t> position, int64_t index) {
    auto [x, w] = locate(*activations, *weights, position);
    double sum = 0;
    for (int64_t k = 0; w && k < sizeK; ++k) {
      double weight = w[position.back() * columnStride + k * kStride];
      sum += zeroHides && weight == 0 ? 0 : x[k] * weight;
    }
    result->setBits(index, castFloat(sum, spec.element));
  });
  return result;
}

static Expected<HostTensor> multiply(const HostValue &lhs, const HostValue &rhs,
                                     bool transposeRhs, ElementKind element,
                                     bool zeroHides) {
  Expected<Shape> shape = inferMatmulShape(lhs.shape, rhs.shape, transposeRhs);
  if (!shape)
    return shape.takeError();
  return multiply(lhs, rhs, transposeRhs, {*shape, element}, zeroHides,
                  [&](const HostTensor &x, const HostTensor &w,
                      ArrayRef<int64_t> position) {
                    ArrayRef<int64_t> batch = position.drop_back(2);
                    return std::pair(findMatrix(x, batch) +
                                         position[batch.size()] *
                                             lhs.shape.back(),
                                     findMatrix(w, batch));
                  });
}

Expected<HostTensor> reference::routedMatmul(const HostValue &lhs,
                                             const HostValue &rhs,
                                             const HostTensor &experts,
                                             bool transposeRhs, bool isLenient,
                                             ElementKind element) {
  Expected<Shape> shape =
      inferRoutedShape(lhs.shape, rhs.shape, experts.getShape(), transposeRhs);
  if (!shape)
    return shape.takeError();
  if (!isLenient)
    if (Error error = checkIndices(experts, rhs.shape[0]))
      return error;
  auto locate = [&](const HostTensor &x, const HostTensor &w,
                    ArrayRef<int64_t> position) {
    int64_t expert =
        experts.getInteger(position[0] * (*shape)[1] + position[1]);
    int64_t row = position[lhs.shape.size() - 2];
    return std::pair(
        findMatrix(x, position[0]) + row * lhs.shape.back(),
        expert >= 0 && expert < rhs.shape[0] ? findMatrix(w, expert) : nullptr);
  };
  bool zeroHides = !lhs.scheme && rhs.scheme && rhs.scheme->isTernary();
  return multiply(lhs, rhs, transposeRhs, {*shape, element}, zeroHides, locate);
}

Expected<HostTensor> reference::matmul(const HostValue &lhs,
                                       const HostValue &rhs, bool transposeRhs,
                                       ElementKind element) {
  return multiply(lhs, rhs, transposeRhs, element, /*zeroHides=*/false);
}

Expected<HostTensor> reference::ternaryMatmul(const HostValue &lhs,
                                              const HostValue &rhs,
                                              bool transposeRhs,
                                              ElementKind element) {
  return multiply(lhs, rhs, transposeRhs, element, /*zeroHides=*/!lhs.scheme);
}
