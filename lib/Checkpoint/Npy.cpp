//===- Npy.cpp - NumPy's .npy format --------------------------------------===//

#include "Formats.h"
#include "TensorFiles.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr StringLiteral magic = "\x93NUMPY";

/// `f`, `i` or `u`, as in a dtype's descriptor.
static char getLetter(ElementKind element) {
  if (element == ElementKind::F16 || element == ElementKind::F32 ||
      element == ElementKind::F64)
    return 'f';
  return getInfo(element).format ? 'u' : 'i';
}

static std::string spellDtype(char letter, unsigned bytes) {
  StringRef stem = letter == 'f'   ? "float"
                   : letter == 'i' ? "int"
                   : letter == 'u' ? "uint"
                                   : "void";
  return (stem + Twine(8 * bytes)).str();
}

std::string qnt::getNumpyName(ElementKind element) {
  return spellDtype(getLetter(element), getInfo(element).bytes);
}

static std::string makeHeader(ArrayRef<int64_t> shape, char letter,
                              unsigned bytes) {
  std::string text = llvm::formatv(
      "{{'descr': '{0}{1}{2}', 'fortran_order': False, 'shape': (",
      bytes == 1 ? '|' : '<', letter, bytes);
  for (int64_t extent : shape)
    text += std::to_string(extent) + ", ";
  text += ")}";
  std::string header = magic.str() + std::string("\1\0\0\0", 4);
  text.resize(llvm::alignTo(header.size() + text.size() + 1, 64) -
                  header.size() - 1,
              ' ');
  llvm::support::endian::write16le(&header[header.size() - 2], text.size() + 1);
  return header + text + '\n';
}

std::string qnt::makeNpyHeader(const TensorSpec &spec, bool isUnsigned) {
  return makeHeader(spec.shape, isUnsigned ? 'u' : getLetter(spec.element),
                    getInfo(spec.element).bytes);
}

std::string qnt::makeNpyBoolHeader(ArrayRef<int64_t> shape) {
  return makeHeader(shape, 'b', 1);
}

namespace {
struct Header {
  StringRef descriptor;
  std::optional<bool> isFortranOrder;
  std::optional<Shape> shape;
};
} // namespace

static bool consume(StringRef &text, StringRef token) {
  text = text.ltrim();
  return text.consume_front(token);
}

static StringRef consumeString(StringRef &text) {
  for (StringRef quote : {"'", "\""}) {
    if (consume(text, quote)) {
      auto [inside, rest] = text.split(quote);
      text = rest;
      return inside;
    }
  }
  return {};
}

static std::optional<Shape> consumeShape(StringRef &text) {
  if (!consume(text, "("))
    return std::nullopt;
  Shape shape;
  while (!consume(text, ")")) {
    if (text.consumeInteger(10, shape.emplace_back()) || shape.back() < 0)
      return std::nullopt;
    consume(text, ",");
  }
  return shape;
}

static Expected<Header> parseHeader(StringRef text) {
  Header header;
  bool isValid = consume(text, "{");
  while (isValid && !consume(text, "}")) {
    StringRef key = consumeString(text);
    isValid = consume(text, ":");
    if (key == "descr")
      header.descriptor = consumeString(text);
    else if (key == "shape")
      header.shape = consumeShape(text);
    else if (key == "fortran_order" && consume(text, "True"))
      header.isFortranOrder = true;
    else if (key == "fortran_order" && consume(text, "False"))
      header.isFortranOrder = false;
    else
      isValid = false;
    consume(text, ",");
  }
  if (isValid && header.shape && header.isFortranOrder &&
      !header.descriptor.empty())
    return header;
  return makeError("expected a .npy header with a plain dtype, an order and a "
                   "shape");
}

static Expected<HostTensor> toRowMajor(const HostTensor &columnMajor) {
  Expected<HostTensor> result = HostTensor::create(columnMajor.getSpec());
  for (int64_t index = 0; result && index < result->size(); ++index) {
    int64_t rest = index, source = 0;
    for (int64_t extent : llvm::reverse(columnMajor.getShape())) {
      source = source * extent + rest % extent;
      rest /= extent;
    }
    result->setBits(index, columnMajor.getBits(source));
  }
  return result;
}

static Expected<StoredTensor> readData(const InputFile &file,
                                       const Header &header, StringRef data) {
  StringRef type = header.descriptor.ltrim("<>|=");
  char letter = type.empty() ? '?' : type[0];
  bool holdsBits = letter == 'u' || letter == 'V' || letter == 'b';
  const ElementInfo *info =
      llvm::find_if(getElementInfos(), [&](const ElementInfo &candidate) {
        return getLetter(candidate.kind) == (holdsBits ? 'i' : letter) &&
               type.substr(1) == std::to_string(candidate.bytes);
      });
  if (info == getElementInfos().end() || (letter == 'b' && info->bytes != 1))
    return makeError("expected a dtype of floats or integers, but found '{0}'",
                     escapeName(header.descriptor));
  Expected<HostTensor> tensor = file.view({*header.shape, info->kind}, data);
  if (tensor && header.descriptor.starts_with(">"))
    tensor = tensor->clone();
  if (tensor && *header.isFortranOrder)
    tensor = toRowMajor(*tensor);
  if (!tensor)
    return tensor.takeError();
  MutableArrayRef<char> bytes = tensor->getBytes();
  if (header.descriptor.starts_with(">"))
    for (char *first = bytes.begin(); first != bytes.end();
         first += info->bytes)
      std::reverse(first, first + info->bytes);
  // Checkpoints know this type by safetensors' name for it.
  if (letter == 'b')
    return StoredTensor{"BOOL", *tensor};
  return StoredTensor{spellDtype(letter, info->bytes), *tensor, true,
                      holdsBits};
}

Expected<StoredTensor> qnt::readNpy(const InputFile &file) {
  StringRef bytes = file.getBytes();
  constexpr const char *cutShort =
      "the .npy header is cut short; the file is truncated";
  if (magic.starts_with(bytes))
    return makeError(cutShort);
  if (!bytes.consume_front(magic))
    return makeError("expected a .npy file as numpy.save writes, or "
                     "FILE.safetensors:TENSOR");
  int version = uint8_t(bytes[0]);
  if (version < 1 || version > 3)
    return makeError("expected .npy version 1 to 3, but found {0}", version);
  size_t start = version == 1 ? 4 : 6;
  if (bytes.size() < start)
    return makeError(cutShort);
  size_t length = version == 1
                      ? llvm::support::endian::read16le(&bytes.data()[2])
                      : llvm::support::endian::read32le(&bytes.data()[2]);
  if (bytes.size() - start < length)
    return makeError(cutShort);
  Expected<Header> header = parseHeader(bytes.substr(start, length));
  if (!header)
    return header.takeError();
  return readData(file, *header, bytes.drop_front(start + length));
}
