//===- Checkpoint.cpp - Entries, and choosing the reader of a file --------===//

#include "Formats.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qnt;
namespace fs = llvm::sys::fs;

Entry Entry::of(StringRef name, const HostValue &value) {
  Entry entry;
  entry.name = name;
  entry.shape = value.shape;
  entry.scheme = value.scheme;
  if (!value.scheme)
    entry.element = value.parts[0].getElement();
  entry.load = [value] { return value; };
  return entry;
}

void Entry::refuse(const Twine &reason) {
  refusal = reason.str();
  blocks = {};
}

Entry StoredTensor::toEntry(StringRef name) const {
  Entry entry = Entry::of(name, HostValue::plain(tensor));
  entry.format = type;
  if (!isKnown)
    entry.refusal = "no element type holds its dtype, " + escapeName(type);
  entry.load = [tensor = tensor]() -> Expected<HostValue> {
    Expected<HostTensor> aligned = tensor.aligned();
    if (!aligned)
      return aligned.takeError();
    return HostValue::plain(*aligned);
  };
  return entry;
}

SmallVector<TensorSpec, 4> Entry::getParts() const {
  if (!scheme)
    return {{shape, element}};
  SmallVector<TensorSpec, 4> parts;
  for (const StoragePart &part :
       getStorageParts(*scheme, int64_t(shape.size())))
    parts.push_back(part.getSpec(shape));
  return parts;
}

int64_t Entry::countBytes() const {
  if (!refusal.empty())
    return int64_t(blocks.size());
  int64_t bytes = 0;
  for (const TensorSpec &part : getParts())
    bytes += part.countBytes();
  return bytes;
}

void Checkpoint::release() const {
  for (const std::shared_ptr<InputFile> &file : files)
    file->release();
}

Error Checkpoint::checkIsNoInput(StringRef output) const {
  for (const std::shared_ptr<InputFile> &file : files)
    if (fs::equivalent(file->getPath(), output))
      return makeError("'{0}' is an input, and so can't be an output; choose "
                       "another name",
                       output);
  return Error::success();
}

Expected<Checkpoint> qnt::readCheckpoint(StringRef path) {
  if (fs::is_directory(path))
    return readModel(path);
  Expected<std::shared_ptr<InputFile>> opened = InputFile::open(path);
  if (!opened)
    return opened.takeError();
  InputFile &file = **opened;
  auto is = [&](StringRef magic, StringRef extension) {
    return file.getBytes().starts_with(magic) ||
           path.ends_with_insensitive(extension);
  };
  if (is("GGUF", ".gguf"))
    return readGguf(*opened);
  if (is("ML\xEFR", ".mlirbc") || path.ends_with_insensitive(".mlir"))
    return readModule(*opened);
  if (path.ends_with_insensitive(".burn"))
    return file.blame(makeError("burn's bytes have no header; give their "
                                "--shape and --scheme"));
  if (!is("\x93NUMPY", ".npy"))
    return readModel(path);
  Expected<StoredTensor> array = readNpy(file);
  if (!array)
    return file.blame(array.takeError());
  Entry entry = array->toEntry(llvm::sys::path::stem(path));
  if (array->holdsBits)
    entry.format = "U" + std::to_string(8 * getInfo(entry.element).bytes);
  return Checkpoint{{entry}, {}, {*opened}};
}
