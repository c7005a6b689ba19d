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

static Expected<HostTensor> multiply(const HostValue &lhs, const HostValue &rhs,
                                     bool transposeRhs, ElementKind element,
                                     bool zeroHides) {
  Expected<Shape> shape = inferMatmulShape(lhs.shape, rhs.shape, transposeRhs);
  if (!shape)
    return shape.takeError();
  Expected<HostTensor> activations = toF32(lhs);
  if (!activations)
    return activations;
  Expected<HostTensor> weights = toF32(rhs);
  if (!weights)
    return weights;
  Expected<HostTensor> result = HostTensor::create({*shape, element});
  if (!result)
    return result;

  int64_t sizeK = lhs.shape.back(), columns = shape->back();
  int64_t kStride = transposeRhs ? 1 : columns;
  int64_t columnStride = transposeRhs ? sizeK : 1;
  forEachPosition(*shape, [&](ArrayRef<int64_t> position, int64_t index) {
    ArrayRef<int64_t> batch = position.drop_back(2);
    const float *x =
        findMatrix(*activations, batch) + position[batch.size()] * sizeK;
    const float *w =
        findMatrix(*weights, batch) + position.back() * columnStride;
    double sum = 0;
    for (int64_t k = 0; k < sizeK; ++k) {
      double weight = w[k * kStride];
      sum += zeroHides && weight == 0 ? 0 : x[k] * weight;
    }
    result->setBits(index, castFloat(sum, element));
  });
  return result;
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
