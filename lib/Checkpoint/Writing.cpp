//===- Writing.cpp - What each format can hold, and choosing its writer ---===//

#include "Formats.h"
#include "OutputFiles.h"
#include "TensorFiles.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qnt;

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
  if (!entry.refusal.empty() &&
      (format != FileFormat::Gguf || entry.blocks.empty()))
    return llvm::createStringError(entry.refusal);
  if (entry.shape.size() > mostAxes || !hasSafeSize(entry.shape))
    return makeError("expected at most {0} axes and under 2^53 elements, but "
                     "the shape is {1}",
                     mostAxes, formatShape(entry.shape));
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
    return checkSafetensors(entry);
  default:
    return entry.name.empty() ? makeError("a function needs a name")
                              : Error::success();
  }
}

Error qnt::checkWritable(StringRef key, StringRef value, FileFormat format) {
  if (holdsOnlyData(format))
    return makeError("this format holds no metadata; write .safetensors");
  switch (format) {
  case FileFormat::Gguf:
    return checkGgufMetadata(key, value);
  case FileFormat::Safetensors:
    return checkSafetensorsMetadata(key, value);
  default:
    return key.empty() ? makeError("an attribute needs a name")
                       : Error::success();
  }
}

static Error blame(const Entry &entry, Error error) {
  return makeError("tensor '{0}': {1}", escapeName(entry.name),
                   toString(std::move(error)));
}

/// The header is written from the entry, so the value has to agree with it.
static Error checkLoaded(const Entry &entry, const HostValue &value) {
  if (value.shape != entry.shape || value.scheme != entry.scheme ||
      !llvm::equal(value.parts, entry.getParts(),
                   [](const HostTensor &part, const TensorSpec &spec) {
                     return part.getElement() == spec.element &&
                            part.getShape() == ArrayRef(spec.shape);
                   }))
    return makeError("its data isn't of the shape, type and scheme that its "
                     "entry states");
  return value.scheme ? checkStoredCodes(value) : Error::success();
}

Error Sink::forEach(function_ref<Error(const Entry &)> write) const {
  for (const Entry &entry : checkpoint.entries) {
    if (os.has_error())
      break;
    Entry checked = entry;
    checked.load = [&]() -> Expected<HostValue> {
      Expected<HostValue> value = entry.load();
      if (value)
        if (Error error = checkLoaded(entry, *value))
          return error;
      return value;
    };
    if (Error error = write(checked))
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

static Error writeFormat(const Sink &sink, FileFormat format) {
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

/// A file of data alone gives its own name to the tensor.
static Error checkDataSuffices(const Entry &entry, StringRef path) {
  if (entry.name != llvm::sys::path::stem(path))
    return makeError("'{0}' holds no names, so it would load as '{1}'; name "
                     "the file after the tensor, or write .safetensors",
                     path, escapeName(llvm::sys::path::stem(path)));
  if (!entry.scheme &&
      (entry.format == "BOOL" ||
       StringRef(getNumpyName(entry.element)).starts_with("uint")))
    return makeError("it would load from a .npy file as integers; write "
                     ".safetensors or .mlirbc");
  return Error::success();
}

static Error checkTensors(ArrayRef<Entry> entries, FileFormat format) {
  llvm::StringSet<> names;
  for (const Entry &entry : entries) {
    if (Error error = checkWritable(entry, format))
      return blame(entry, std::move(error));
    if (!names.insert(entry.name).second)
      return blame(entry, makeError("two tensors have this name"));
  }
  return Error::success();
}

static Error checkMetadata(const Metadata &metadata, FileFormat format) {
  if (metadata.size() > mostTensors)
    return makeError("expected at most {0} items of metadata", mostTensors);
  llvm::StringSet<> keys;
  for (const auto &[key, value] : metadata) {
    std::string problem = keys.insert(key).second
                              ? toString(checkWritable(key, value, format))
                              : "two items have this key";
    if (!problem.empty())
      return makeError("metadata '{0}': {1}", escapeName(key), problem);
  }
  return Error::success();
}

Error qnt::writeCheckpoint(const Checkpoint &checkpoint, StringRef path,
                           OutputFiles &outputs, const WriteOptions &options) {
  Expected<FileFormat> format = getFileFormat(path);
  if (!format)
    return format.takeError();
  if (Error error = checkpoint.checkIsNoInput(path))
    return error;
  bool isData = holdsOnlyData(*format);
  if (isData && checkpoint.entries.size() != 1)
    return makeError("'{0}' can hold one tensor, but there are {1}; choose it "
                     "with --tensor=NAME",
                     path, checkpoint.entries.size());
  if (Error error = checkTensors(checkpoint.entries, *format))
    return error;
  if (isData && !options.extractsData)
    if (Error error = checkDataSuffices(checkpoint.entries[0], path))
      return blame(checkpoint.entries[0], std::move(error));
  if (!isData || !options.extractsData)
    if (Error error = checkMetadata(checkpoint.metadata, *format))
      return error;
  return outputs.add(path, [&](llvm::raw_fd_ostream &os) {
    return writeFormat({checkpoint, os, path, options.onWritten}, *format);
  });
}

Error qnt::writeCheckpoint(const Checkpoint &checkpoint, StringRef path,
                           function_ref<void(const Entry &)> onWritten) {
  OutputFiles outputs;
  if (Error error = writeCheckpoint(checkpoint, path, outputs, {onWritten}))
    return error;
  return outputs.commit();
}
