//===- InputFile.cpp - A mapped file, and what its readers share ----------===//

#include "InputFile.h"

#include <sys/mman.h>

using namespace mlir;
using namespace mlir::qnt;

static StringRef recognizeImpostor(StringRef bytes) {
  if (bytes.starts_with("version https://git-lfs"))
    return "this is a Git LFS pointer, not the file itself; run `git lfs pull`";
  if (bytes.starts_with_insensitive("<!doctype html") ||
      bytes.starts_with_insensitive("<html"))
    return "this is a web page, not a checkpoint; download the raw file";
  // A safetensors file may start with these bytes too, as its header's length.
  bool hasJsonHeader = bytes.substr(4, 5) == StringRef("\0\0\0\0{", 5);
  bool isPickle =
      bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  if (!hasJsonHeader && (isPickle || bytes.starts_with("PK\3\4")))
    return "this is a pickle or zip file, as torch.save writes, and opening a "
           "pickle could run code; convert it to safetensors first";
  return "";
}

Expected<std::shared_ptr<InputFile>> InputFile::open(const Twine &path,
                                                     bool hasHeader) {
  auto buffer = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!buffer)
    return makeError("can't read '{0}': {1}", escapeName(path.str()),
                     buffer.getError().message());
  auto file = std::make_shared<InputFile>();
  file->buffer = std::move(*buffer);
  StringRef problem = recognizeImpostor(file->getBytes());
  if (!problem.empty() && (hasHeader || problem.contains("LFS")))
    return file->blame(llvm::createStringError(problem));
  return file;
}

/// LLVM's own call for this does nothing with glibc.
void InputFile::release() const {
  if (buffer->getBufferKind() == llvm::MemoryBuffer::MemoryBuffer_MMap)
    madvise(const_cast<char *>(getBytes().data()), getBytes().size(),
            MADV_DONTNEED);
}

Error InputFile::blame(Error error) const {
  if (!error)
    return error;
  return makeError("'{0}': {1}", escapeName(getPath()),
                   toString(std::move(error)));
}

Error qnt::checkShape(ArrayRef<int64_t> shape) {
  if (shape.size() > mostAxes)
    return makeError("expected at most {0} axes, but found {1}", mostAxes,
                     shape.size());
  if (llvm::any_of(shape, [](int64_t extent) { return extent < 0; }) ||
      !hasSafeSize(shape))
    return makeError("shape {0} is impossible; the file is corrupt",
                     formatShape(shape));
  return Error::success();
}

Expected<HostTensor> InputFile::view(const TensorSpec &spec,
                                     StringRef data) const {
  if (Error error = checkShape(spec.shape))
    return error;
  HostTensor tensor = HostTensor::share(spec, data.begin(), shared_from_this());
  size_t bytes = tensor.getBytes().size();
  if (bytes != data.size())
    return makeError("expected {0} bytes of data for shape {1}, but found {2}; "
                     "the file is {3}",
                     bytes, formatShape(spec.shape), data.size(),
                     bytes > data.size() ? "truncated" : "corrupt");
  return tensor;
}

std::string qnt::escapeName(StringRef name) {
  std::string escaped;
  bool isUtf8 = llvm::json::isUTF8(name);
  for (auto [index, byte] : llvm::enumerate(name.bytes())) {
    // U+0080 to U+009F control terminals too.
    bool isControl =
        byte < ' ' || byte == 0x7F ||
        (byte == 0xC2 && isUtf8 && uint8_t(name[index + 1]) < 0xA0) ||
        (index && uint8_t(name[index - 1]) == 0xC2 && byte < 0xA0);
    if (isControl || (byte > 0x7F && !isUtf8))
      escaped += llvm::formatv("\\x{0:x-2}", unsigned(byte));
    else
      escaped += char(byte);
  }
  return escaped;
}
