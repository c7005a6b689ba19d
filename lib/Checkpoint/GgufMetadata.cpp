//===- GgufMetadata.cpp - GGUF's typed values among our texts -------------===//

#include "GgufMetadata.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/EndianStream.h"

using namespace mlir;
using namespace mlir::qnt;
using llvm::DataExtractor;
namespace endian = llvm::support::endian;

/// Before the key of metadata that is no text.
static constexpr StringLiteral typedPrefix = "gguf:";

/// Each lists weights that llama.cpp uses only through a Hadamard transform.
static constexpr StringLiteral rotationKeys[] = {
    "prism.hadamard.weight_names", "prism.hadamard.inverse_weight_names"};

static bool skipData(const DataExtractor &data, DataExtractor::Cursor &cursor,
                     uint32_t type, int depth) {
  constexpr int deepest = 8;
  constexpr uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  uint64_t count = 1;
  if (type == ggufArray) {
    type = data.getU32(cursor);
    count = std::min<uint64_t>(data.getU64(cursor), largestHeader);
  }
  if (type >= std::size(sizes) || depth > deepest)
    return false;
  data.skip(cursor, count * sizes[type]);
  for (; count > 0 && sizes[type] == 0 && cursor; --count)
    if (type == ggufString)
      data.skip(cursor, data.getU64(cursor));
    else if (!skipData(data, cursor, type, depth + 1))
      return false;
  return true;
}

bool qnt::skipGgufValue(const DataExtractor &data,
                        DataExtractor::Cursor &cursor) {
  return skipData(data, cursor, data.getU32(cursor), 0);
}

bool qnt::isGgufLayoutKey(StringRef key) {
  return key.starts_with("split.") || key == "general.alignment";
}

Metadata::value_type qnt::importGgufItem(StringRef key, StringRef typed) {
  StringRef text = typed.substr(sizeof(uint32_t) + sizeof(uint64_t));
  if (endian::read32le(typed.data()) == ggufString &&
      llvm::json::isUTF8(text) && !key.starts_with(typedPrefix))
    return {key.str(), text.str()};
  return {(typedPrefix + key).str(), llvm::encodeBase64(typed)};
}

/// Empty unless `text` is the Base64 of just one typed value.
static std::string decodeTyped(StringRef text) {
  std::vector<char> bytes;
  if (errorToBool(llvm::decodeBase64(text, bytes)))
    return "";
  std::string typed(bytes.begin(), bytes.end());
  DataExtractor data(typed, /*IsLittleEndian=*/true, 8);
  DataExtractor::Cursor cursor(0);
  bool isKnown = skipGgufValue(data, cursor);
  bool isCutShort = errorToBool(cursor.takeError());
  return isKnown && !isCutShort && data.eof(cursor) ? typed : "";
}

StringRef qnt::getGgufKey(StringRef key) {
  key.consume_front(typedPrefix);
  return key;
}

std::string qnt::getGgufValue(StringRef key, StringRef value) {
  if (key.starts_with(typedPrefix))
    return decodeTyped(value);
  std::string typed;
  llvm::raw_string_ostream os(typed);
  endian::write<uint32_t>(os, ggufString, llvm::endianness::little);
  endian::write<uint64_t>(os, value.size(), llvm::endianness::little);
  os << value;
  return typed;
}

Error qnt::checkGgufMetadata(StringRef key, StringRef value) {
  StringRef name = getGgufKey(key);
  std::string typed = getGgufValue(key, value);
  if (name.empty())
    return makeError("GGUF needs a key that isn't empty");
  if (isGgufLayoutKey(name) || llvm::is_contained(rotationKeys, name))
    return makeError("in GGUF this key changes how the tensors are read; leave "
                     "it out");
  if (typed.empty())
    return makeError("expected the Base64 of one GGUF type and its data");
  Metadata::value_type loaded = importGgufItem(name, typed);
  if (loaded.first != key)
    return makeError("it would load from GGUF as '{0}'; give UTF-8 text as it "
                     "is, and only other values in Base64",
                     escapeName(loaded.first));
  if (loaded.second != value)
    return makeError("expected Base64 whose unused bits are zero");
  return Error::success();
}

/// Empty if the key has no value, or has text.
static std::string findTyped(const Metadata &metadata, StringRef name) {
  std::string wanted = (typedPrefix + name).str();
  for (const auto &[key, value] : metadata)
    if (key == wanted)
      return decodeTyped(value);
  return "";
}

std::optional<uint32_t> qnt::getGgufNumber(const Metadata &metadata,
                                           StringRef key) {
  std::string typed = findTyped(metadata, key);
  if (typed.empty() || endian::read32le(typed.data()) != ggufUint32)
    return std::nullopt;
  return endian::read32le(&typed[sizeof(uint32_t)]);
}

void qnt::setGgufNumber(Metadata &metadata, StringRef key, uint32_t number) {
  std::string typed;
  llvm::raw_string_ostream os(typed);
  endian::write<uint32_t>(os, {ggufUint32, number}, llvm::endianness::little);
  Metadata::value_type item = importGgufItem(key, typed);
  auto place = llvm::find_if(metadata, [&](const auto &other) {
    return getGgufKey(other.first) == key;
  });
  if (place == metadata.end())
    metadata.push_back(item);
  else
    *place = item;
}

void qnt::refuseRotatedWeights(Checkpoint &checkpoint) {
  for (StringRef key : rotationKeys) {
    std::string typed = findTyped(checkpoint.metadata, key);
    DataExtractor data(typed, /*IsLittleEndian=*/true, 8);
    DataExtractor::Cursor cursor(0);
    llvm::StringSet<> names;
    if (data.getU32(cursor) == ggufArray && data.getU32(cursor) == ggufString)
      for (uint64_t count = data.getU64(cursor); count > 0; --count)
        names.insert(data.getBytes(cursor, data.getU64(cursor)));
    consumeError(cursor.takeError());
    for (Entry &entry : checkpoint.entries)
      if (names.contains(entry.name))
        entry.refuse(key + " says that it is stored rotated, which no scheme "
                           "holds; use the unrotated model");
  }
}
