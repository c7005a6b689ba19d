//===- Checkpoint.cpp - Choosing the reader or the writer of a file -------===//

#include "Formats.h"
#include "qnt/Checkpoint/OutputFiles.h"
#include "qnt/Checkpoint/TensorFiles.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"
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

Expected<FileFormat> qnt::getFileFormat(StringRef path) {
  auto format = llvm::StringSwitch<std::optional<FileFormat>>(
                    path == "-" ? ".mlir" : llvm::sys::path::extension(path))
                    .CaseLower(".safetensors", FileFormat::Safetensors)
                    .CaseLower(".gguf", FileFormat::Gguf)
                    .CaseLower(".mlir", FileFormat::MlirText)
                    .CaseLower(".mlirbc", FileFormat::MlirBytecode)
                    .CaseLower(".burn", FileFormat::Burn)
                    .CaseLower(".npy", FileFormat::Npy)
                    .Default(std::nullopt);
  if (format)
    return *format;
  return makeError("can't tell a format from '{0}'; expected it to end in "
                   ".safetensors, .gguf, .mlir, .mlirbc, .burn or .npy",
                   path);
}

Error qnt::checkWritable(const Entry &entry, FileFormat format) {
  if (!entry.refusal.empty())
    return llvm::createStringError(entry.refusal);
  switch (format) {
  case FileFormat::Gguf:
    return checkGguf(entry);
  case FileFormat::Burn:
    return checkBurn(entry);
  case FileFormat::Npy:
    return entry.scheme ? makeError("a .npy file holds no scales; add "
                                    "--dequantize, or write .safetensors")
                        : Error::success();
  case FileFormat::Safetensors:
    if (!llvm::json::isUTF8(entry.name) || entry.name == "__metadata__")
      return makeError(
          "safetensors can't hold this name; write .gguf or .mlir");
    return Error::success();
  default:
    return entry.name.empty() ? makeError("a function needs a name")
                              : Error::success();
  }
}

static Error blame(const Entry &entry, Error error) {
  return makeError("tensor '{0}': {1}", escapeName(entry.name),
                   toString(std::move(error)));
}

Error Sink::forEach(function_ref<Error(const Entry &)> write) const {
  for (const Entry &entry : checkpoint.entries) {
    if (os.has_error())
      break;
    if (Error error = write(entry))
      return blame(entry, std::move(error));
    // Releasing walks each file's pages, which small tensors aren't worth.
    if (entry.countBytes() > 1 << 16)
      checkpoint.release();
    if (onWritten)
      onWritten(entry);
  }
  return Error::success();
}

static Error writeNpy(const Sink &sink) {
  return sink.forEach([&](const Entry &entry) -> Error {
    Expected<HostValue> value = entry.load();
    if (!value)
      return value.takeError();
    sink.os << makeNpyHeader(value->parts[0].getSpec(),
                             StringRef(entry.format).starts_with("U"))
            << toStringRef(value->parts[0]);
    return Error::success();
  });
}

static Error write(const Sink &sink, FileFormat format) {
  switch (format) {
  case FileFormat::Safetensors:
    return writeSafetensors(sink);
  case FileFormat::Gguf:
    return writeGguf(sink);
  case FileFormat::Burn:
    return writeBurnBytes(sink);
  case FileFormat::Npy:
    return writeNpy(sink);
  default:
    return writeModule(sink, format == FileFormat::MlirBytecode);
  }
}

Error qnt::writeCheckpoint(const Checkpoint &checkpoint, StringRef path,
                           function_ref<void(const Entry &)> onWritten) {
  Expected<FileFormat> format = getFileFormat(path);
  if (!format)
    return format.takeError();
  if (Error error = checkpoint.checkIsNoInput(path))
    return error;
  if ((*format == FileFormat::Burn || *format == FileFormat::Npy) &&
      checkpoint.entries.size() != 1)
    return makeError("'{0}' can hold one tensor, but there are {1}; choose it "
                     "with --tensor=NAME",
                     path, checkpoint.entries.size());
  llvm::StringSet<> names;
  for (const Entry &entry : checkpoint.entries) {
    if (Error error = checkWritable(entry, *format))
      return blame(entry, std::move(error));
    if (!names.insert(entry.name).second)
      return blame(entry, makeError("two tensors have this name"));
  }
  OutputFiles files;
  if (Error error = files.add(path, [&](llvm::raw_fd_ostream &os) {
        return write({checkpoint, os, path, onWritten}, *format);
      }))
    return error;
  return files.commit();
}
