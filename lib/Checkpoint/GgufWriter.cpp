//===- GgufWriter.cpp - Writing a GGUF file -------------------------------===//

#include "Format/Mixes.h"
#include "GgufMetadata.h"
#include "GgufScales.h"
#include "GgufTypes.h"
#include "LlamaCpp.h"
#include "Reference/Ops.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/EndianStream.h"

using namespace mlir;
using namespace mlir::qnt;
using llvm::support::endian::Writer;

std::optional<Scheme> qnt::lookupGgufScheme(StringRef name) {
  for (const GgufType &type : getGgufTypes()) {
    if (type.scheme && type.name.equals_insensitive(name) &&
        !lookupPreset(name.lower()))
      return type.scheme;
  }
  return std::nullopt;
}

/// The type of most weights. llama.cpp names a model after its layers, whatever
/// the type of its embeddings and of the tensors that stay floats.
static const GgufType *findMainType(const Checkpoint &checkpoint) {
  LlamaCppModel model(checkpoint);
  // Weights in the layers, and in all tensors.
  llvm::MapVector<const GgufType *, std::pair<int64_t, int64_t>> counts;
  for (const Entry &entry : checkpoint.entries) {
    const GgufType *type = findGgufType(entry);
    if (!type->fileType)
      continue;
    int64_t count = countElements(entry.shape).value_or(0);
    if (model.mayQuantize(entry) && !LlamaCppModel::isEmbedding(entry))
      counts[type].first += count;
    counts[type].second += count;
  }
  return counts.empty() ? nullptr
                        : llvm::max_element(counts, llvm::less_second())->first;
}

/// The metadata, with the keys that describe the tensors' types made true.
static Metadata describeTypes(const Checkpoint &checkpoint) {
  constexpr StringLiteral fileTypeKey = "general.file_type";
  constexpr uint32_t quantizationVersion = 2;
  Metadata metadata = checkpoint.metadata;
  const GgufType *type = findMainType(checkpoint);
  if (!type)
    return metadata;
  bool isQuantizedModel =
      LlamaCppModel(checkpoint).hasArchitecture() &&
      llvm::any_of(checkpoint.entries,
                   [](const Entry &entry) { return entry.scheme.has_value(); });
  bool isStated = llvm::any_of(metadata, [&](const auto &item) {
    return getGgufKey(item.first) == fileTypeKey;
  });
  // A mix is named after the type that was asked for, which its rows may not
  // have suited. Types with codebooks have many such names.
  std::optional<uint32_t> stated = getGgufNumber(metadata, fileTypeKey);
  bool isMixture =
      stated &&
      (type->hasCodebook || (type->scheme && isMixOf(*stated, *type->scheme)));
  if ((isStated || isQuantizedModel) && !isMixture)
    setGgufNumber(metadata, fileTypeKey, *type->fileType);
  if (isQuantizedModel)
    setGgufNumber(metadata, "general.quantization_version",
                  quantizationVersion);
  return metadata;
}

static Error checkGgufName(StringRef name) {
  // ggml keeps a name as a C string in 64 bytes.
  constexpr size_t longest = 63;
  if (name.size() <= longest && !name.contains('\0'))
    return Error::success();
  return makeError("GGUF holds names of at most {0} bytes, none of them zero, "
                   "and '{1}' has {2}; rename it, or write .safetensors",
                   longest, escapeName(name), name.size());
}

Error qnt::checkGguf(const Entry &entry) {
  constexpr size_t mostGgufAxes = 4;
  const GgufType *type = findGgufType(entry);
  if (entry.scheme && !type)
    return makeError("GGUF has no type for {0}; quantize to q8_0, q4_0, q4_1, "
                     "q5_0, q5_1, q2_k to q6_k, iq4_nl, iq4_xs, q1_0, q2_0, "
                     "tq1_0, tq2_0, mxfp4 or nvfp4, "
                     "add --dequantize, or write .safetensors",
                     formatScheme(*entry.scheme));
  if (!type || hasUnsignedElements(entry))
    return makeError("GGUF has no type for {0}; write .safetensors",
                     type ? entry.format : getInfo(entry.element).name.str());
  if (entry.shape.size() > mostGgufAxes || !type->countBytes(entry.shape))
    return makeError(
        "GGUF's {0} needs at most {1} axes and rows of whole blocks "
        "of {2}, but the shape is {3}; write .safetensors",
        type->name, mostGgufAxes, type->elements, formatShape(entry.shape));
  if (Error error = checkGgufName(entry.name))
    return error;
  std::optional<Entry> scale = getGgufScale(entry);
  if (!scale || !entry.blocks.empty())
    return Error::success();
  if (entry.name == "token_embd.weight")
    return makeError("llama.cpp opens no GGUF file whose embedding has a "
                     "global scale; leave it in floats, or use q8_0");
  return checkGgufName(scale->name);
}

static void writeString(Writer &writer, StringRef text) {
  writer.write<uint64_t>(text.size());
  writer.OS << text;
}

/// The tensors as the file lists them, with each `.scale` after its weight.
/// Readers tell by names which belong together, so no others may seem to.
static Expected<std::vector<Entry>> listTensors(ArrayRef<Entry> entries) {
  std::vector<Entry> tensors;
  llvm::MapVector<size_t, size_t> weightOfScale;
  for (const Entry &entry : entries) {
    tensors.push_back(entry);
    if (std::optional<Entry> scale = getGgufScale(entry)) {
      weightOfScale[tensors.size()] = tensors.size() - 1;
      tensors.push_back(std::move(*scale));
    }
  }
  llvm::StringSet<> names;
  for (const Entry &tensor : tensors)
    if (!names.insert(tensor.name).second)
      return makeError("two tensors would be named '{0}'",
                       escapeName(tensor.name));
  std::vector<bool> isFound(tensors.size());
  for (auto [weight, tensor] : findGgufCompanions(tensors)) {
    if (!weightOfScale.contains(tensor) || weightOfScale[tensor] != weight)
      return makeError("tensor '{0}' would be read from GGUF as a part of "
                       "'{1}'; rename it, or write .safetensors",
                       escapeName(tensors[tensor].name),
                       escapeName(tensors[weight].name));
    isFound[tensor] = true;
  }
  for (auto [scale, weight] : weightOfScale)
    if (!isFound[scale])
      return makeError("tensor '{0}': GGUF has a global scale only for a name "
                       "that ends in .weight; rename it, or write .safetensors",
                       escapeName(tensors[weight].name));
  return tensors;
}

static Error writeHeader(const Checkpoint &checkpoint, raw_ostream &os) {
  constexpr uint32_t version = 3;
  Expected<std::vector<Entry>> tensors = listTensors(checkpoint.entries);
  if (!tensors)
    return tensors.takeError();
  Metadata metadata = describeTypes(checkpoint);
  Writer writer(os, llvm::endianness::little);
  os << "GGUF";
  writer.write(version);
  writer.write<uint64_t>({tensors->size(), metadata.size()});
  llvm::StringSet<> keys;
  for (const auto &[key, value] : metadata) {
    if (!keys.insert(getGgufKey(key)).second)
      return makeError("two items of metadata would have the key '{0}'",
                       escapeName(getGgufKey(key)));
    writeString(writer, getGgufKey(key));
    os << getGgufValue(key, value);
  }
  uint64_t offset = 0;
  for (const Entry &entry : *tensors) {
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
  if (std::max(tensors->size(), metadata.size()) > mostTensors ||
      os.tell() > largestHeader)
    return makeError("expected at most {0} tensors, in a header of at most {1} "
                     "bytes; write less to each file",
                     mostTensors, largestHeader);
  return Error::success();
}

static void padToAlignment(raw_ostream &os) {
  os.write_zeros(-os.tell() % ggufAlignment);
}

/// Writes any `.scale` too.
static Error writeGgufTensor(const Entry &entry, raw_ostream &os) {
  std::optional<Entry> scale = getGgufScale(entry);
  if (!entry.blocks.empty()) {
    padToAlignment(os << entry.blocks);
    return scale ? writeGgufTensor(*scale, os) : Error::success();
  }
  Expected<HostValue> value = entry.load();
  if (!value)
    return value.takeError();
  if (!entry.scheme)
    os << toStringRef(value->parts[0]);
  else if (Error error = encodeBlocks(*findGgufType(entry), *value, os))
    return error;
  padToAlignment(os);
  if (!scale)
    return Error::success();
  HostTensor global =
      cantFail(reference::cast(value->parts.back(), ElementKind::F32));
  for (int64_t expert = 0; expert < scale->shape[0]; ++expert)
    os << toStringRef(global);
  padToAlignment(os);
  return Error::success();
}

Error qnt::writeGguf(const Sink &sink) {
  sink.os.SetBufferSize(1 << 18);
  if (Error error = writeHeader(sink.checkpoint, sink.os))
    return error;
  padToAlignment(sink.os);
  return sink.forEach(
      [&](const Entry &entry) { return writeGgufTensor(entry, sink.os); });
}
