//===- Safetensors.cpp - The safetensors container ------------------------===//

#include "Formats.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/EndianStream.h"

#include <map>

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

namespace {
struct Dtype {
  StringLiteral name;
  ElementKind element;
};
} // namespace

static constexpr Dtype dtypes[] = {
    {"F64", ElementKind::F64},           {"F32", ElementKind::F32},
    {"F16", ElementKind::F16},           {"BF16", ElementKind::BF16},
    {"F8_E4M3", ElementKind::F8E4M3FN},  {"F8_E5M2", ElementKind::F8E5M2},
    {"F8_E8M0", ElementKind::F8E8M0FNU}, {"I8", ElementKind::I8},
    {"I16", ElementKind::I16},           {"I32", ElementKind::I32},
    {"I64", ElementKind::I64},           {"U8", ElementKind::I8},
    {"U16", ElementKind::I16},           {"U32", ElementKind::I32},
    {"U64", ElementKind::I64},           {"BOOL", ElementKind::I8}};
static constexpr size_t lengthBytes = 8;
static constexpr StringLiteral metadataKey = "__metadata__";

static Expected<StoredTensor>
readEntry(const InputFile &file, const json::Value &entry, StringRef data) {
  std::string type;
  std::vector<int64_t> shape;
  std::vector<uint64_t> offsets;
  json::Path::Root root;
  json::ObjectMapper fields(entry, root);
  if (!fields || !fields.map("dtype", type) || !fields.map("shape", shape) ||
      !fields.map("data_offsets", offsets) || offsets.size() != 2 ||
      offsets[0] > offsets[1])
    return makeError("expected a dtype, a shape and two data_offsets; the file "
                     "is corrupt");
  if (offsets[1] > data.size())
    return makeError("its data ends {0} bytes past the end; the file is "
                     "truncated, so download it again",
                     offsets[1] - data.size());
  data = data.slice(offsets[0], offsets[1]);
  const Dtype *dtype = llvm::find_if(
      dtypes, [&](const Dtype &known) { return known.name == type; });
  bool isKnown = dtype != std::end(dtypes);
  Expected<HostTensor> tensor = file.view(
      isKnown ? TensorSpec{Shape(shape.begin(), shape.end()), dtype->element}
              : TensorSpec{{int64_t(data.size())}, ElementKind::I8},
      data);
  if (!tensor)
    return tensor.takeError();
  return StoredTensor{type, *tensor, isKnown, isKnown && type[0] == 'U'};
}

static void readMetadata(const json::Object &object, Checkpoint &checkpoint) {
  llvm::StringSet<> known(llvm::from_range,
                          llvm::make_first_range(checkpoint.metadata));
  for (const json::Object::value_type *item : json::sortedElements(object))
    if (std::optional<StringRef> text = item->second.getAsString();
        text && !known.contains(item->first))
      checkpoint.metadata.emplace_back(item->first.str(), *text);
}

Error qnt::readSafetensors(const InputFile &file, StoredTensors &tensors,
                           Checkpoint &checkpoint) {
  StringRef bytes = file.getBytes();
  if (bytes.size() < lengthBytes ||
      llvm::support::endian::read64le(bytes.data()) >
          bytes.size() - lengthBytes)
    return makeError("expected a safetensors header within the file's {0} "
                     "bytes; the file is truncated, or of another format",
                     bytes.size());
  StringRef text =
      bytes.substr(lengthBytes, llvm::support::endian::read64le(bytes.data()));
  StringRef data = bytes.drop_front(lengthBytes + text.size());
  std::vector<std::pair<std::string, StoredTensor>> found;
  auto readPart = [&](json::Object &part) -> Error {
    if (const json::Object *metadata = part.getObject(metadataKey))
      readMetadata(*metadata, checkpoint);
    part.erase(metadataKey);
    if (tensors.size() + found.size() + part.size() > mostTensors)
      return makeError("expected at most {0} tensors", mostTensors);
    for (const json::Object::value_type *item : json::sortedElements(part)) {
      Expected<StoredTensor> stored = readEntry(file, item->second, data);
      if (!stored)
        return makeError("tensor '{0}': {1}", escapeName(item->first),
                         toString(stored.takeError()));
      found.emplace_back(item->first.str(), *stored);
    }
    return Error::success();
  };
  if (Error error = parseJsonInParts(text, readPart))
    return makeError("in its header: {0}", toString(std::move(error)));
  llvm::sort(found, [](const auto &a, const auto &b) {
    return std::pair(a.second.tensor.getBytes().data(), StringRef(a.first)) <
           std::pair(b.second.tensor.getBytes().data(), StringRef(b.first));
  });
  const char *end = data.data();
  for (auto &[name, stored] : found) {
    ArrayRef<char> own = stored.tensor.getBytes();
    if (!own.empty() && own.data() < std::exchange(end, own.end()))
      return makeError("tensor '{0}' overlaps another; the file is corrupt",
                       escapeName(name));
    if (!tensors.try_emplace(name, stored).second)
      return makeError("tensor '{0}' is here twice, or in another shard too",
                       escapeName(name));
  }
  return Error::success();
}

/// Scales of 8 bits go as bytes, which every reader opens.
static StringRef getDtype(const Entry &entry, ElementKind element) {
  StringRef first;
  for (const Dtype &dtype : dtypes) {
    if (dtype.element == element && !entry.scheme && dtype.name == entry.format)
      return dtype.name;
    if (dtype.element == element && first.empty())
      first = dtype.name;
  }
  return first.empty() || (entry.scheme && first.starts_with("F8")) ? "U8"
                                                                    : first;
}

Error qnt::checkSafetensors(const Entry &entry) {
  if (!json::isUTF8(entry.name) || entry.name == metadataKey)
    return makeError("safetensors can't hold this name; write .gguf or .mlir");
  if (!entry.scheme && llvm::none_of(dtypes, [&](const Dtype &dtype) {
        return dtype.element == entry.element;
      }))
    return makeError("safetensors has no type for {0} in a byte each; write "
                     ".mlirbc",
                     getInfo(entry.element).name);
  return Error::success();
}

Error qnt::checkSafetensorsMetadata(StringRef key, StringRef value) {
  if (!json::isUTF8(key) || !json::isUTF8(value))
    return makeError("safetensors holds only UTF-8; write .mlirbc");
  if (key == versionKey || key.starts_with(tensorKeyPrefix))
    return makeError("such keys describe the file's quantized tensors; choose "
                     "another");
  return Error::success();
}

/// The offset in the data of each part of each entry, in their order.
///
/// The format allows no padding, so only the order can align elements. Tensors
/// whose parts are multiples of the widest element come first, as they are.
/// The parts of the others follow, widest elements first.
static std::vector<int64_t> placeParts(ArrayRef<Entry> entries) {
  struct Part {
    unsigned width;
    StringRef owner;
    size_t index;
    int64_t bytes;
  };
  unsigned widest = 1;
  for (const Entry &entry : entries)
    for (const TensorSpec &part : entry.getParts())
      widest = std::max(widest, getInfo(part.element).bytes);
  std::vector<int64_t> offsets;
  std::vector<Part> later;
  int64_t end = 0;
  for (const Entry &entry : entries) {
    SmallVector<TensorSpec, 4> parts = entry.getParts();
    // An empty part has no place by which a reader could order it.
    bool keepsPlace = llvm::all_of(parts, [&](const TensorSpec &part) {
      return part.countBytes() != 0 && part.countBytes() % widest == 0;
    });
    for (const TensorSpec &part : parts) {
      offsets.push_back(end);
      if (keepsPlace)
        end += part.countBytes();
      else
        later.push_back({getInfo(part.element).bytes, entry.name,
                         offsets.size() - 1, part.countBytes()});
    }
  }
  // By name, so that a copy of the file has the same bytes.
  llvm::sort(later, [](const Part &a, const Part &b) {
    return std::tie(b.width, a.owner, a.index) <
           std::tie(a.width, b.owner, b.index);
  });
  for (const Part &part : later)
    offsets[part.index] = std::exchange(end, end + part.bytes);
  return offsets;
}

static Expected<std::string> makeHeader(const Checkpoint &checkpoint,
                                        ArrayRef<int64_t> offsets) {
  if (offsets.size() > mostTensors)
    return makeError("expected at most {0} tensors, codes and scales counted "
                     "apart; write fewer to each file",
                     mostTensors);
  // Members are kept as text, since a JSON object takes 4 KiB.
  std::map<std::string, std::string> members;
  auto render = [](json::Value value) {
    return llvm::formatv("{0}", std::move(value)).str();
  };
  json::Object metadata;
  for (const auto &[key, value] : checkpoint.metadata)
    metadata[key] = value;
  metadata[versionKey] = std::to_string(formatVersion);
  // Without this, `transformers` refuses a file that has other metadata.
  metadata.try_emplace("format", "pt");
  for (const Entry &entry : checkpoint.entries) {
    SmallVector<std::string, 4> names = {entry.name};
    if (entry.scheme) {
      names.clear();
      for (const StoragePart &part :
           getStorageParts(*entry.scheme, int64_t(entry.shape.size())))
        names.push_back(entry.name + "." + part.name.str());
      metadata[tensorKeyPrefix.str() + entry.name] =
          render(json::Object{{"scheme", formatScheme(*entry.scheme, false)},
                              {"shape", json::Array(entry.shape)}});
    }
    for (auto [name, part] : llvm::zip(names, entry.getParts())) {
      int64_t first = offsets.consume_front(), end = first + part.countBytes();
      json::Object fields{{"dtype", getDtype(entry, part.element)},
                          {"shape", json::Array(part.shape)},
                          {"data_offsets", json::Array{first, end}}};
      if (!members.try_emplace(name, render(std::move(fields))).second)
        return makeError("two tensors would be named '{0}'", escapeName(name));
    }
  }
  members[metadataKey.str()] = render(std::move(metadata));
  std::string text;
  for (const auto &[name, member] : members)
    text += (text.empty() ? "{" : ",") + render(name) + ":" + member;
  text += "}";
  text.resize(llvm::alignTo(text.size(), lengthBytes), ' ');
  if (text.size() > largestHeader)
    return makeError("the header would pass the {0} bytes that readers allow; "
                     "write fewer tensors to each file",
                     largestHeader);
  return text;
}

Error qnt::writeSafetensors(const Sink &sink) {
  std::vector<int64_t> offsets = placeParts(sink.checkpoint.entries);
  Expected<std::string> header = makeHeader(sink.checkpoint, offsets);
  if (!header)
    return header.takeError();
  llvm::raw_fd_ostream &os = sink.os;
  llvm::support::endian::write<uint64_t>(os, header->size(),
                                         llvm::endianness::little);
  os << *header;
  uint64_t start = os.tell();
  ArrayRef<int64_t> next = offsets;
  // A pipe can't seek, so parts that come before their turn wait in memory.
  std::map<uint64_t, HostTensor> waiting;
  Error error = sink.forEach([&](const Entry &entry) -> Error {
    Expected<HostValue> value = entry.load();
    if (!value)
      return value.takeError();
    for (const HostTensor &part : value->parts) {
      uint64_t place = start + next.consume_front();
      if (part.size() == 0)
        continue;
      if (place != os.tell() && !os.supportsSeeking()) {
        waiting.emplace(place, part);
        continue;
      }
      if (place != os.tell())
        os.seek(place);
      os << toStringRef(part);
    }
    return Error::success();
  });
  if (error)
    return error;
  for (const auto &[place, part] : waiting)
    os << toStringRef(part);
  return Error::success();
}
