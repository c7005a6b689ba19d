//===- TensorFiles.cpp - Reading a tensor as the type that is wanted ------===//

#include "qnt/Checkpoint/TensorFiles.h"

#include "Readers.h"
#include "qnt/Reference/Ops.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace mlir::qnt;

Expected<HostTensor> qnt::copyTensor(const TensorSpec &spec, StringRef data) {
  Shape factors = spec.shape;
  factors.push_back(getInfo(spec.element).bytes);
  std::optional<int64_t> bytes = countElements(factors);
  if (!bytes)
    return makeError("shape {0} is impossible; the file is corrupt",
                     formatShape(spec.shape));
  if (uint64_t(*bytes) != data.size())
    return makeError("expected {0} bytes of data for shape {1}, but found {2}; "
                     "the file is {3}",
                     *bytes, formatShape(spec.shape), data.size(),
                     uint64_t(*bytes) > data.size() ? "truncated" : "corrupt");
  Expected<HostTensor> tensor = HostTensor::create(spec);
  if (tensor)
    llvm::copy(data, tensor->getBytes().begin());
  return tensor;
}

static Expected<HostTensor> convert(const FileTensor &file, ElementKind wanted,
                                    bool isCheckpoint) {
  ElementKind found = file.tensor.getElement();
  const ElementInfo &info = getInfo(wanted);
  if (found == wanted)
    return file.tensor;
  bool isHalf = found == ElementKind::F16 || found == ElementKind::BF16;
  if ((found == ElementKind::F64 && info.format) ||
      (isCheckpoint && isHalf && wanted == ElementKind::F32))
    return reference::cast(file.tensor, wanted);

  std::string numpyName = getNumpyName(wanted);
  bool travelsAsBits = StringRef(numpyName).starts_with("uint");
  if (travelsAsBits && file.holdsBits && getInfo(found).bytes == info.bytes) {
    uint64_t largest = 2 * info.format->getSignBit() - 1;
    for (int64_t i = 0; info.bytes == 1 && i < file.tensor.size(); ++i)
      if (file.tensor.getBits(i) > largest)
        return makeError("expected the bits of {0}, 0 to {1}, but element {2} "
                         "is {3}",
                         info.name, largest, i, file.tensor.getBits(i));
    ArrayRef<char> data = file.tensor.getBytes();
    return copyTensor({file.tensor.getSpec().shape, wanted},
                      StringRef(data.data(), data.size()));
  }
  if (isCheckpoint)
    return makeError("expected elements of {0}, but found {1}", info.name,
                     file.typeName);
  return makeError("expected elements of {0} (NumPy's {1}{2}), but found {3}",
                   info.name, numpyName, travelsAsBits ? ", as bits" : "",
                   file.typeName);
}

Expected<HostTensor> qnt::readTensor(StringRef source, ElementKind element) {
  constexpr StringLiteral extension = ".safetensors";
  size_t separator = source.find((extension + ":").str());
  bool isCheckpoint =
      separator != StringRef::npos || source.ends_with(extension);
  StringRef path = source, name;
  if (separator != StringRef::npos) {
    path = source.take_front(separator + extension.size());
    name = source.drop_front(path.size() + 1);
  }
  auto buffer = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!buffer)
    return makeError("can't read '{0}': {1}", path,
                     buffer.getError().message());
  StringRef bytes = (*buffer)->getBuffer();
  Expected<FileTensor> file =
      isCheckpoint ? readSafetensor(bytes, name) : readNpy(bytes);
  Expected<HostTensor> tensor =
      file ? convert(*file, element, isCheckpoint) : file.takeError();
  if (!tensor)
    return makeError("'{0}': {1}", source, toString(tensor.takeError()));
  return tensor;
}
