//===- TensorFiles.cpp - Reading a tensor as the type that is wanted ------===//

#include "TensorFiles.h"

#include "Formats.h"
#include "Reference/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

static Expected<HostTensor> convert(const StoredTensor &file,
                                    ElementKind wanted, bool isCheckpoint) {
  ElementKind found = file.tensor.getElement();
  const ElementInfo &info = getInfo(wanted);
  if (found == wanted)
    return file.tensor.clone();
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
    return file.tensor.view({file.tensor.getSpec().shape, wanted}).clone();
  }
  if (isCheckpoint)
    return makeError("expected elements of {0}, but found {1}", info.name,
                     file.type);
  return makeError("expected elements of {0} (NumPy's {1}{2}), but found {3}",
                   info.name, numpyName, travelsAsBits ? ", as bits" : "",
                   file.type);
}

static Expected<HostTensor> convertToBooleans(const StoredTensor &file) {
  if (file.tensor.getElement() != ElementKind::I8)
    return makeError("expected elements of i1 (NumPy's bool), but found {0}",
                     file.type);
  for (int64_t i = 0; i < file.tensor.size(); ++i)
    if (file.tensor.getBits(i) > 1)
      return makeError("expected elements of i1 (NumPy's bool), but element "
                       "{0} is {1}",
                       i, file.tensor.getInteger(i));
  return file.tensor.clone();
}

static Expected<StoredTensor> findSafetensor(const InputFile &file,
                                             StringRef name) {
  constexpr size_t mostShown = 5;
  StoredTensors tensors;
  Checkpoint unused;
  if (Error error = readSafetensors(file, tensors, unused))
    return error;
  if (auto *found = tensors.find(name.str()); found != tensors.end()) {
    if (found->second.isKnown)
      return found->second;
    return makeError("expected a dtype of floats or integers, but found {0}",
                     escapeName(found->second.type));
  }
  SmallVector<std::pair<unsigned, StringRef>> ranked;
  for (const std::string &key : llvm::make_first_range(tensors))
    ranked.emplace_back(name.edit_distance(key, true, 64), key);
  llvm::sort(ranked);
  std::string names;
  for (auto [distance, key] : ArrayRef(ranked).take_front(mostShown))
    names += "\n  " + escapeName(key);
  return makeError("expected the name of one of the file's {0} tensors after "
                   "a ':', such as:{1}",
                   ranked.size(), names);
}

/// No element stands for `i1`.
static Expected<HostTensor>
readAs(StringRef source, std::optional<ElementKind> element,
       function_ref<Expected<HostTensor>(const HostTensor &)> select) {
  constexpr StringLiteral extension = ".safetensors";
  size_t separator = source.find((extension + ":").str());
  bool isCheckpoint =
      separator != StringRef::npos || source.ends_with(extension);
  StringRef path = source, name;
  if (separator != StringRef::npos) {
    path = source.take_front(separator + extension.size());
    name = source.drop_front(path.size() + 1);
  }
  Expected<std::shared_ptr<InputFile>> opened = InputFile::open(path);
  if (!opened)
    return opened.takeError();
  Expected<StoredTensor> file =
      isCheckpoint ? findSafetensor(**opened, name) : readNpy(**opened);
  if (file && select)
    if (Error error = select(file->tensor).moveInto(file->tensor))
      return error;
  Expected<HostTensor> tensor = !file ? file.takeError()
                                : element
                                    ? convert(*file, *element, isCheckpoint)
                                    : convertToBooleans(*file);
  if (!tensor)
    return makeError("'{0}': {1}", source, toString(tensor.takeError()));
  return tensor;
}

Expected<HostTensor>
qnt::readTensor(StringRef source, ElementKind element,
                function_ref<Expected<HostTensor>(const HostTensor &)> select) {
  return readAs(source, element, select);
}

Expected<HostTensor> qnt::readBooleans(
    StringRef source,
    function_ref<Expected<HostTensor>(const HostTensor &)> select) {
  return readAs(source, std::nullopt, select);
}
