//===- Model.cpp - A model's folder, its index and its shards -------------===//

#include "Layers.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <set>

using namespace mlir;
using namespace mlir::qnt;
namespace fs = llvm::sys::fs;
namespace json = llvm::json;
namespace paths = llvm::sys::path;

/// The one file in a folder that stands for the model.
static Expected<std::string> findWeights(StringRef folder) {
  std::set<std::string> all;
  std::error_code problem;
  for (fs::directory_iterator file(folder, problem), end;
       !problem && file != end; file.increment(problem))
    all.insert(file->path());
  if (problem)
    return makeError("can't read '{0}': {1}", folder, problem.message());
  auto select = [&](StringRef ending) {
    SmallVector<StringRef> found;
    for (StringRef path : all)
      if (path.ends_with_insensitive(ending) &&
          !paths::filename(path).starts_with("."))
        found.push_back(path);
    return found;
  };
  for (StringRef ending :
       {"/model.safetensors.index.json", ".safetensors.index.json",
        "/model.safetensors", ".safetensors", ".gguf"}) {
    SmallVector<StringRef> found = select(ending);
    if (found.empty())
      continue;
    if (ending == ".safetensors" && found[0].contains("-of-0"))
      return makeError("'{0}' has shards, but their index is missing; download "
                       "model.safetensors.index.json too",
                       folder);
    if (found.size() == 1 || found[0].contains("-00001-of-0"))
      return found[0].str();
    return makeError("'{0}' has more than one model, such as '{1}' and '{2}'; "
                     "name one",
                     folder, escapeName(found[0]), escapeName(found[1]));
  }
  for (StringRef ending : {".bin", ".pt", ".pth", ".ckpt"})
    if (!select(ending).empty())
      return makeError("'{0}' has only pickle files, and opening one could run "
                       "code; convert them to safetensors first",
                       folder);
  return makeError("'{0}' has no .safetensors or .gguf file", folder);
}

static Error readShard(StringRef path, StoredTensors &tensors,
                       Checkpoint &checkpoint) {
  Expected<std::shared_ptr<InputFile>> file = InputFile::open(path);
  if (!file)
    return file.takeError();
  checkpoint.files.push_back(*file);
  return (*file)->blame(readSafetensors(**file, tensors, checkpoint));
}

static bool staysInFolder(StringRef name) {
  return !paths::is_absolute(name) && !name.contains('\0') &&
         !llvm::is_contained(llvm::split(name, '/'), "..");
}

static Error readIndex(const InputFile &index, StringRef folder,
                       StoredTensors &tensors, Checkpoint &checkpoint) {
  Expected<json::Object> object = parseJsonFile(index.getBytes());
  if (!object)
    return index.blame(object.takeError());
  const json::Object *places = nullptr;
  for (const auto &[key, value] : *object)
    if (StringRef(key).trim().equals_insensitive("weight_map"))
      places = value.getAsObject();
  if (!places)
    return index.blame(makeError("expected an index of shards, with a "
                                 "weight_map; or name the model's folder"));
  std::set<StringRef> shards;
  for (const auto &[name, place] : *places) {
    std::optional<StringRef> shard = place.getAsString();
    if (!shard || !staysInFolder(*shard))
      return index.blame(makeError(
          "tensor '{0}': expected the name of a shard in the index's folder",
          escapeName(name)));
    shards.insert(*shard);
  }
  for (StringRef shard : shards) {
    std::string path = (folder + "/" + shard).str();
    if (!fs::is_regular_file(path))
      return index.blame(makeError("the shard '{0}' is missing; download it "
                                   "into the same folder",
                                   escapeName(shard)));
    if (Error error = readShard(path, tensors, checkpoint))
      return error;
  }
  for (const auto &[name, place] : *places)
    if (!tensors.contains(name.str()))
      return index.blame(makeError(
          "tensor '{0}' is missing from the shards, so they and the index are "
          "of different versions; download them again",
          escapeName(name)));
  return Error::success();
}

Expected<Checkpoint> qnt::readModel(StringRef path) {
  if (fs::is_directory(path)) {
    Expected<std::string> weights = findWeights(path);
    if (weights && fs::is_directory(*weights))
      return makeError("'{0}' is a folder; name it itself",
                       escapeName(*weights));
    return weights ? readCheckpoint(*weights) : weights.takeError();
  }
  StringRef folder = paths::parent_path(path);
  if (folder.empty())
    folder = ".";
  Checkpoint checkpoint;
  StoredTensors tensors;
  if (path.ends_with_insensitive(".json")) {
    Expected<std::shared_ptr<InputFile>> index = InputFile::open(path);
    if (!index)
      return index.takeError();
    checkpoint.files.push_back(*index);
    if (Error error = readIndex(**index, folder, tensors, checkpoint))
      return error;
  } else if (Error error = readShard(path, tensors, checkpoint)) {
    return error;
  }
  Expected<Config> config = Config::read(folder, checkpoint);
  if (!config)
    return config.takeError();
  if (Error error = importLayers(tensors, *config, checkpoint))
    return checkpoint.files[0]->blame(std::move(error));
  return checkpoint;
}
