//===- GgufWriter.cpp - Writing a GGUF file -------------------------------===//

#include "GgufTypes.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/EndianStream.h"

using namespace mlir;
using namespace mlir::qnt;
using llvm::support::endian::Writer;

std::optional<Scheme> qnt::lookupGgufScheme(StringRef name) {
  for (const GgufType &type : getGgufTypes()) {
    if (!type.encode || !type.name.equals_insensitive(name) ||
        lookupPreset(name.lower()))
      continue;
    Scheme scheme = *type.scheme;
    // ggml's kernels negate codes, and so can't take -128.
    if (scheme.value == ValueKind::Q8F)
      scheme.value = ValueKind::Q8S;
    return scheme;
  }
  return std::nullopt;
}

void qnt::updateGgufFileType(Checkpoint &checkpoint, const Scheme &scheme) {
  Entry sample;
  sample.scheme = scheme;
  const GgufType *type = findGgufType(sample);
  if (!type || llvm::none_of(checkpoint.metadata, [](const auto &item) {
        return item.first == "general.architecture";
      }))
    return;
  constexpr uint32_t unsigned32 = 4, quantizationVersion = 2;
  for (auto [name, number] : {std::pair("file_type", type->fileType),
                              {"quantization_version", quantizationVersion}}) {
    std::string key = (ggufKeyPrefix + "general." + name).str();
    llvm::erase_if(checkpoint.metadata,
                   [&](const auto &item) { return item.first == key; });
    std::array typed = {unsigned32, number};
    checkpoint.metadata.emplace_back(
        key, llvm::encodeBase64(StringRef(
                 reinterpret_cast<char *>(typed.data()), sizeof typed)));
  }
}

Error qnt::checkGguf(const Entry &entry) {
  constexpr size_t mostGgufAxes = 4;
  const GgufType *type = findGgufType(entry);
  if (entry.scheme && !type)
    return makeError("GGUF has no type for {0}; quantize to q8_0, q4_0, q4_1, "
                     "iq4_nl, tq1_0, tq2_0, mxfp4 or nvfp4, add --dequantize, "
                     "or write .safetensors",
                     formatScheme(*entry.scheme));
  if (!type || hasUnsignedElements(entry))
    return makeError("GGUF has no type for {0}; write .safetensors",
                     type ? entry.format : getInfo(entry.element).name.str());
  if (entry.shape.size() > mostGgufAxes || !type->countBytes(entry.shape))
    return makeError(
        "GGUF's {0} needs at most {1} axes and rows of whole blocks "
        "of {2}, but the shape is {3}; write .safetensors",
        type->name, mostGgufAxes, type->elements, formatShape(entry.shape));
  return Error::success();
}

static void writeString(Writer &writer, StringRef text) {
  writer.write<uint64_t>(text.size());
  writer.OS << text;
}

static Error writeMetadata(Writer &writer, StringRef key, StringRef value) {
  bool isTyped = key.consume_front(ggufKeyPrefix);
  writeString(writer, key);
  if (!isTyped) {
    writer.write(ggufString);
    writeString(writer, value);
    return Error::success();
  }
  std::vector<char> typed;
  if (errorToBool(llvm::decodeBase64(value, typed)))
    return makeError("expected Base64 in the metadata '{0}{1}'", ggufKeyPrefix,
                     escapeName(key));
  writer.OS.write(typed.data(), typed.size());
  return Error::success();
}

static bool hasGlobal(const Entry &entry) {
  return entry.scheme && entry.scheme->hasGlobal();
}

static Error writeHeader(const Checkpoint &checkpoint, raw_ostream &os) {
  constexpr uint32_t version = 3;
  std::vector<Entry> tensors;
  for (const Entry &entry : checkpoint.entries) {
    tensors.push_back(entry);
    if (hasGlobal(entry)) {
      tensors.emplace_back().name = getGlobalScaleName(entry.name);
      tensors.back().shape = {1};
    }
  }
  Writer writer(os, llvm::endianness::little);
  os << "GGUF";
  writer.write(version);
  writer.write<uint64_t>({tensors.size(), checkpoint.metadata.size()});
  for (const auto &[key, value] : checkpoint.metadata)
    if (Error error = writeMetadata(writer, key, value))
      return error;
  llvm::StringSet<> names;
  uint64_t offset = 0;
  for (const Entry &entry : tensors) {
    if (!names.insert(entry.name).second)
      return makeError("two tensors would be named '{0}'",
                       escapeName(entry.name));
    const GgufType &type = *findGgufType(entry);
    writeString(writer, entry.name);
    writer.write<uint32_t>(entry.shape.size());
    for (int64_t extent : llvm::reverse(entry.shape))
      writer.write(extent);
    writer.write(type.id);
    writer.write(offset);
    offset +=
        llvm::alignTo(type.countBytes(entry.shape).value_or(0), ggufAlignment);
  }
  return Error::success();
}

Error qnt::writeGguf(const Sink &sink) {
  raw_ostream &os = sink.os;
  os.SetBufferSize(1 << 18);
  auto pad = [&] { os.write_zeros(-os.tell() % ggufAlignment); };
  if (Error error = writeHeader(sink.checkpoint, os))
    return error;
  pad();
  return sink.forEach([&](const Entry &entry) -> Error {
    if (!entry.blocks.empty()) {
      os << entry.blocks;
      pad();
      return Error::success();
    }
    Expected<HostValue> value = entry.load();
    if (!value)
      return value.takeError();
    if (!entry.scheme)
      os << toStringRef(value->parts[0]);
    else if (Error error = encodeBlocks(*findGgufType(entry), *value, os))
      return error;
    pad();
    if (hasGlobal(entry))
      os << toStringRef(
          cantFail(reference::cast(value->parts.back(), ElementKind::F32)));
    pad();
    return Error::success();
  });
}
