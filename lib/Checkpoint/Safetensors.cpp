//===- Safetensors.cpp - One tensor of a safetensors file -----------------===//

#include "Readers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

static std::optional<ElementKind> getKind(StringRef dtype) {
  return llvm::StringSwitch<std::optional<ElementKind>>(dtype)
      .Case("F64", ElementKind::F64)
      .Case("F32", ElementKind::F32)
      .Case("F16", ElementKind::F16)
      .Case("BF16", ElementKind::BF16)
      .Case("F8_E4M3", ElementKind::F8E4M3FN)
      .Case("F8_E5M2", ElementKind::F8E5M2)
      .Case("F8_E8M0", ElementKind::F8E8M0FNU)
      .Cases({"I8", "U8"}, ElementKind::I8)
      .Cases({"I16", "U16"}, ElementKind::I16)
      .Cases({"I32", "U32"}, ElementKind::I32)
      .Cases({"I64", "U64"}, ElementKind::I64)
      .Default(std::nullopt);
}

/// The JSON parser recurses, so it mustn't meet a deeply nested header.
static bool isShallow(StringRef header) {
  constexpr int deepest = 16;
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < header.size() && depth <= deepest; ++i) {
    char c = header[i];
    if (inString && c == '\\')
      ++i;
    else if (c == '"')
      inString = !inString;
    else if (!inString)
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth <= deepest;
}

static Error suggestNames(const json::Object &entries, StringRef name) {
  constexpr size_t mostShown = 5;
  SmallVector<std::pair<unsigned, StringRef>> ranked;
  for (const auto &[key, entry] : entries)
    if (StringRef(key) != "__metadata__")
      ranked.emplace_back(name.edit_distance(key, true, 64), key);
  llvm::sort(ranked);
  std::string names;
  llvm::raw_string_ostream os(names);
  for (auto [distance, key] : ArrayRef(ranked).take_front(mostShown))
    llvm::printEscapedString(key, os << "\n  ");
  return makeError("expected the name of one of the file's {0} tensors after "
                   "a ':', such as:{1}",
                   ranked.size(), names);
}

Expected<FileTensor> qnt::readSafetensor(StringRef bytes, StringRef name) {
  constexpr size_t lengthBytes = 8;
  if (bytes.size() < lengthBytes ||
      llvm::support::endian::read64le(bytes.data()) >
          bytes.size() - lengthBytes)
    return makeError("expected a safetensors header within the file's {0} "
                     "bytes; the file is truncated, or of another format",
                     bytes.size());
  StringRef text =
      bytes.substr(lengthBytes, llvm::support::endian::read64le(bytes.data()));
  StringRef data = bytes.drop_front(lengthBytes + text.size());
  std::optional<json::Value> header;
  if (isShallow(text))
    header = llvm::expectedToOptional(json::parse(text));
  const json::Object *entries = header ? header->getAsObject() : nullptr;
  if (!entries)
    return makeError(
        "expected a JSON object as the header; the file is corrupt");
  const json::Value *entry = entries->get(name);
  if (!entry || name == "__metadata__")
    return suggestNames(*entries, name);

  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<uint64_t> offsets;
  json::Path::Root root;
  json::ObjectMapper fields(*entry, root);
  if (!fields || !fields.map("dtype", dtype) || !fields.map("shape", shape) ||
      !fields.map("data_offsets", offsets) || offsets.size() != 2 ||
      offsets[0] > offsets[1])
    return makeError("expected a dtype, a shape and two data_offsets; the file "
                     "is corrupt");
  std::optional<ElementKind> kind = getKind(dtype);
  if (!kind)
    return makeError("expected a dtype of floats or integers, but found {0}",
                     dtype);
  Expected<HostTensor> tensor =
      copyTensor({Shape(shape.begin(), shape.end()), *kind},
                 data.slice(offsets[0], offsets[1]));
  if (!tensor)
    return tensor.takeError();
  return FileTensor{*tensor, dtype, dtype[0] == 'U'};
}
