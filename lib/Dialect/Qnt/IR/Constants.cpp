//===- Constants.cpp - Between elements attributes and host tensors -------===//

#include "Constants.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "qnt/Dialect/IR/Types.h"

using namespace mlir;
using namespace mlir::qnt;

static Expected<HostTensor> readResource(DenseResourceElementsAttr resource,
                                         const TensorSpec &spec) {
  StringRef name = resource.getRawHandle().getKey();
  AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  if (!blob)
    return makeError("resource '{0}' has no data; add it to the file's "
                     "dialect_resources section",
                     name);
  HostTensor tensor = HostTensor::borrow(spec, blob->getData().data());
  if (tensor.getBytes().size() != blob->getData().size())
    return makeError("resource '{0}' has {1} bytes, but its type needs {2}",
                     name, blob->getData().size(), tensor.getBytes().size());
  return tensor;
}

Expected<HostTensor> qnt::readElements(ElementsAttr elements) {
  std::optional<ElementKind> kind = getElementKind(elements.getType());
  auto dense = dyn_cast<DenseElementsAttr>(elements);
  auto resource = dyn_cast<DenseResourceElementsAttr>(elements);
  if (!kind || (!dense && !resource))
    return makeError("expected dense or dense_resource data of floats or of 8- "
                     "to 64-bit integers");
  TensorSpec spec{Shape(elements.getShapedType().getShape()), *kind};
  if (resource)
    return readResource(resource, spec);
  if (dense.getElementType().isInteger(1)) {
    Expected<HostTensor> tensor = HostTensor::create(spec);
    if (tensor)
      llvm::copy(dense.getValues<bool>(), tensor->getBytes().begin());
    return tensor;
  }
  ArrayRef<char> data = dense.getRawData();
  if (!dense.isSplat())
    return HostTensor::borrow(spec, data.data());
  Expected<HostTensor> tensor = HostTensor::create(spec);
  uint64_t bits = HostTensor::borrow({{}, *kind}, data.data()).getBits(0);
  for (int64_t i = 0; tensor && i < tensor->size(); ++i)
    tensor->setBits(i, bits);
  return tensor;
}

ElementsAttr qnt::makeElements(ShapedType type, const HostTensor &tensor) {
  constexpr size_t largestInline = 4096;
  ArrayRef<char> bytes = tensor.getBytes();
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(
        type, llvm::map_to_vector(bytes, [](char byte) { return byte != 0; }));
  if (bytes.size() <= largestInline)
    return DenseElementsAttr::getFromRawBuffer(type, bytes);
  auto keepAlive = [tensor](void *, size_t, size_t) {};
  AsmResourceBlob blob(bytes, getInfo(tensor.getElement()).bytes, keepAlive,
                       /*dataIsMutable=*/false);
  return DenseResourceElementsAttr::get(type, "qnt", std::move(blob));
}
