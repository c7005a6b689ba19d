//===- GgufReader.cpp - Reading GGUF files and their splits ---------------===//

#include "GgufMetadata.h"
#include "GgufScales.h"
#include "GgufTypes.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// Reads the header of one file.
class Parser {
public:
  explicit Parser(std::shared_ptr<InputFile> file)
      : file(std::move(file)),
        header(this->file->getBytes().take_front(largestHeader),
               /*IsLittleEndian=*/true, 8) {}
  ~Parser() { consumeError(cursor.takeError()); }

  /// Adds to the tensors of earlier splits, and to their metadata if it is the
  /// first.
  Error read(Checkpoint &checkpoint);

  uint64_t splits = 1;

private:
  StringRef readString() {
    return header.getBytes(cursor, header.getU64(cursor));
  }
  Error readMetadata(Checkpoint *checkpoint);
  Error define(Entry &entry, uint32_t id, uint64_t offset, StringRef data);
  Error checkCursor();

  std::shared_ptr<InputFile> file;
  llvm::DataExtractor header;
  llvm::DataExtractor::Cursor cursor{0};
  uint64_t alignment = ggufAlignment;
  uint64_t claimed = 0;
  /// Where each key is in the metadata.
  llvm::StringMap<size_t> keys;
};

} // namespace

Error Parser::checkCursor() {
  if (cursor)
    return Error::success();
  if (file->getBytes().size() > largestHeader)
    return makeError("expected a header of at most {0} bytes; the file is "
                     "corrupt",
                     largestHeader);
  return makeError(
      "the header is cut short; the file is truncated, so download "
      "it again");
}

Error Parser::readMetadata(Checkpoint *checkpoint) {
  StringRef key = readString();
  uint64_t start = cursor.tell();
  if (!skipGgufValue(header, cursor))
    return makeError("expected metadata of a known type; the file is corrupt");
  if (Error error = checkCursor())
    return error;
  StringRef typed = header.getData().slice(start, cursor.tell());
  uint32_t type = llvm::support::endian::read32le(typed.data());
  StringRef value = typed.drop_front(sizeof type);
  uint64_t number = 0;
  std::memcpy(&number, value.data(), std::min(value.size(), sizeof number));
  if ((key == "general.alignment" || key == "split.count") &&
      (type == ggufString || type == ggufArray))
    return makeError("expected {0} to be a number; the file is corrupt", key);
  if (key == "general.alignment")
    alignment = number;
  if (key == "split.count")
    splits = std::max<uint64_t>(number, 1);
  if (!checkpoint || isGgufLayoutKey(key))
    return Error::success();
  // Of two values for one key, the last counts.
  auto [place, isNew] = keys.try_emplace(key, checkpoint->metadata.size());
  if (isNew)
    checkpoint->metadata.emplace_back();
  checkpoint->metadata[place->second] = importGgufItem(key, typed);
  return Error::success();
}

Error Parser::define(Entry &entry, uint32_t id, uint64_t offset,
                     StringRef data) {
  if (Error error = checkShape(entry.shape))
    return error;
  const GgufType *type = llvm::find_if(
      getGgufTypes(), [&](const GgufType &known) { return known.id == id; });
  if (type == getGgufTypes().end()) {
    entry.format = getGgufTypeName(id);
    entry.refusal = "no scheme holds the GGUF type " + entry.format +
                    "; use a file of Q8_0, Q4_0, IQ4_XS or Q2_K to Q6_K";
    return Error::success();
  }
  std::optional<int64_t> bytes = type->countBytes(entry.shape);
  if (!bytes)
    return makeError("shape {0} isn't whole blocks of {1}; the file is corrupt",
                     formatShape(entry.shape), type->name);
  if (*bytes != 0 &&
      (offset > data.size() || uint64_t(*bytes) > data.size() - offset))
    return makeError("its data ends past the end; the file is truncated, so "
                     "download it again");
  claimed += *bytes;
  if (claimed > data.size())
    return makeError("it overlaps another; the file is corrupt");
  StringRef blocks = data.substr(offset, *bytes);
  if (type->hasCodebook) {
    entry.format = type->name;
    entry.blocks = blocks;
    entry.refusal =
        "no scheme holds the codebook of the GGUF type " + entry.format +
        ", so only another GGUF file can; use a file of Q8_0, Q4_0, "
        "IQ4_XS or Q2_K to Q6_K";
    return Error::success();
  }
  if (!type->scheme) {
    HostTensor tensor =
        cantFail(file->view({entry.shape, type->element}, blocks));
    entry = StoredTensor{type->name.str(), tensor}.toEntry(entry.name);
    entry.blocks = blocks;
    return Error::success();
  }
  entry.format = type->name;
  entry.scheme = type->scheme;
  entry.blocks = blocks;
  entry.load = [=, shape = entry.shape, owner = file] {
    return decodeBlocks(*type, shape, blocks);
  };
  return Error::success();
}

Error Parser::read(Checkpoint &checkpoint) {
  if (StringRef magic = header.getBytes(cursor, 4); cursor && magic != "GGUF")
    return makeError("expected a file that starts with GGUF");
  uint32_t version = header.getU32(cursor);
  if (cursor && version != 2 && version != 3)
    return makeError("expected little-endian GGUF of version 2 or 3, but found "
                     "version {0}",
                     version);
  uint64_t tensors = header.getU64(cursor), items = header.getU64(cursor);
  if (tensors > mostTensors - checkpoint.entries.size() || items > mostTensors)
    return makeError("expected at most {0} tensors and as many keys; the file "
                     "is corrupt",
                     mostTensors);
  for (; items > 0; --items)
    if (Error error =
            readMetadata(checkpoint.files.empty() ? &checkpoint : nullptr))
      return error;
  checkpoint.files.push_back(file);
  if (!llvm::isPowerOf2_64(alignment) || alignment > UINT32_MAX)
    return makeError("expected general.alignment to be a power of two");

  size_t first = checkpoint.entries.size();
  std::vector<std::pair<uint32_t, uint64_t>> places;
  for (; tensors > 0 && cursor; --tensors) {
    Entry &entry = checkpoint.entries.emplace_back();
    entry.name = readString();
    uint32_t rank = header.getU32(cursor);
    if (rank > mostAxes)
      return makeError("expected at most {0} axes; the file is corrupt",
                       mostAxes);
    entry.shape.resize(rank);
    for (int64_t &extent : llvm::reverse(entry.shape))
      extent = int64_t(header.getU64(cursor));
    uint32_t id = header.getU32(cursor);
    places.emplace_back(id, header.getU64(cursor));
  }
  if (Error error = checkCursor())
    return error;
  StringRef data =
      file->getBytes().substr(llvm::alignTo(cursor.tell(), alignment));
  for (auto [entry, place] :
       llvm::zip(llvm::drop_begin(checkpoint.entries, first), places))
    if (Error error = define(entry, place.first, place.second, data))
      return makeError("tensor '{0}': {1}", escapeName(entry.name),
                       toString(std::move(error)));
  return Error::success();
}

static Expected<Checkpoint> readSplits(const InputFile &any, uint64_t splits) {
  std::string ending = llvm::formatv("-of-{0:D5}.gguf", splits);
  StringRef stem = any.getPath();
  if (!stem.consume_back(ending) || stem.size() < 5)
    return any.blame(makeError("it is one of {0} splits, so expected a name "
                               "like MODEL-00001{1}",
                               splits, ending));
  Checkpoint checkpoint;
  for (uint64_t split = 1; split <= splits; ++split) {
    std::string path =
        llvm::formatv("{0}{1:D5}{2}", stem.drop_back(5), split, ending);
    if (!llvm::sys::fs::exists(path))
      return makeError("the shard '{0}' is missing; download it into the same "
                       "folder",
                       escapeName(path));
    Expected<std::shared_ptr<InputFile>> file = InputFile::open(path);
    if (!file)
      return file.takeError();
    if (Error error = Parser(*file).read(checkpoint))
      return (*file)->blame(std::move(error));
  }
  return checkpoint;
}

Expected<Checkpoint> qnt::readGguf(const std::shared_ptr<InputFile> &file) {
  Checkpoint checkpoint;
  Parser parser(file);
  if (Error error = parser.read(checkpoint))
    return file->blame(std::move(error));
  if (parser.splits > 1)
    if (Error error = readSplits(*file, parser.splits).moveInto(checkpoint))
      return error;
  llvm::StringSet<> names;
  for (const Entry &entry : checkpoint.entries)
    if (!names.insert(entry.name).second)
      return file->blame(makeError("tensor '{0}' is here twice, or in another "
                                   "split too; the file is corrupt",
                                   escapeName(entry.name)));
  joinGgufScales(checkpoint.entries);
  refuseRotatedWeights(checkpoint);
  // A plain tensor's value is its bytes, unless a scale has changed it.
  for (Entry &entry : checkpoint.entries)
    if (!entry.scheme && !entry.blocksScale && entry.refusal.empty())
      entry.blocks = {};
  return checkpoint;
}
