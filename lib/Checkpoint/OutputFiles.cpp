//===- OutputFiles.cpp - Files that appear whole or not at all ------------===//

#include "OutputFiles.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <random>
#include <sys/stat.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::qnt;
namespace fs = llvm::sys::fs;

static Error failToWrite(StringRef path, const Twine &reason) {
  return makeError("can't write '{0}': {1}", path, reason.str());
}

static Error write(llvm::raw_fd_ostream &os, StringRef path,
                   function_ref<Error(llvm::raw_fd_ostream &)> fill) {
  Error error = fill(os);
  os.flush();
  std::error_code problem = os.error();
  os.clear_error();
  if (!problem)
    return error;
  consumeError(std::move(error));
  return failToWrite(path, problem.message());
}

Expected<TemporaryFile> TemporaryFile::createBeside(StringRef path,
                                                    unsigned mode,
                                                    StringRef shownPath) {
  // The rest of the name must fit in 255 bytes too.
  constexpr size_t longestStem = 200;
  StringRef name = llvm::sys::path::filename(path);
  std::random_device random;
  std::string temporary =
      llvm::formatv("{0}{1}.{2:x-8}{3:x-8}.tmp", path.drop_back(name.size()),
                    name.take_front(longestStem), random(), random());
  int descriptor = -1;
  if (std::error_code problem = fs::openFileForReadWrite(
          temporary, descriptor, fs::CD_CreateNew, fs::OF_None, mode))
    return failToWrite(shownPath.empty() ? path : shownPath, problem.message());
  if (areRemovedOnSignal)
    llvm::sys::RemoveFileOnSignal(temporary);
  return TemporaryFile(std::move(temporary), descriptor);
}

TemporaryFile::~TemporaryFile() {
  if (descriptor >= 0)
    close(descriptor);
  if (!path.empty())
    unlink(path.c_str());
}

bool OutputFiles::isStream(StringRef path) {
  // The shell may have opened a plain file for these, as with `>>`.
  bool isDescriptor = path == "-" || path == "/dev/stdout" ||
                      path == "/dev/stderr" || path.starts_with("/dev/fd/") ||
                      path.starts_with("/proc/self/fd/");
  return isDescriptor || (fs::exists(path) && !fs::is_regular_file(path));
}

/// Follows symbolic links, even to a file that isn't there yet, since renaming
/// over a link would replace the link.
static Expected<std::string> findPlace(StringRef path) {
  std::error_code problem;
  std::filesystem::path place = std::filesystem::absolute(path.str(), problem);
  // This fails on a loop of links.
  while (!problem) {
    place = std::filesystem::weakly_canonical(place, problem);
    if (!problem && !fs::is_symlink_file(place.string()))
      return place.string();
    if (!problem)
      place =
          place.parent_path() / std::filesystem::read_symlink(place, problem);
  }
  return failToWrite(path, problem.message());
}

void OutputFiles::protect(StringRef input) { inputs.emplace_back(input); }

Error OutputFiles::check(StringRef path) const {
  if (fs::is_directory(path))
    return failToWrite(path, "it is a folder; name a file");
  if (isStream(path) || !fs::exists(path))
    return Error::success();
  for (const std::string &input : inputs)
    if (fs::equivalent(path, input))
      return failToWrite(path, "it is an input; name another file");
  if (!fs::can_write(path))
    return failToWrite(path, "it is read-only; name another file");
  return Error::success();
}

Error OutputFiles::add(StringRef path, ArrayRef<StringRef> pieces) {
  return add(path, [&](llvm::raw_fd_ostream &os) {
    for (StringRef piece : pieces)
      os << piece;
    return Error::success();
  });
}

Error OutputFiles::add(StringRef path,
                       function_ref<Error(llvm::raw_fd_ostream &)> fill) {
  if (Error error = check(path))
    return error;
  if (isStream(path)) {
    std::error_code problem;
    llvm::raw_fd_ostream os(path, problem, fs::OF_Append);
    return problem ? failToWrite(path, problem.message())
                   : write(os, path, fill);
  }
  Expected<std::string> place = findPlace(path);
  if (!place)
    return place.takeError();
  for (const Pending &other : pending)
    if (other.place == *place || fs::equivalent(other.place, *place))
      return failToWrite(path,
                         "it is named twice; give each output its own file");
  struct stat old{};
  bool exists = stat(place->c_str(), &old) == 0;
  Expected<TemporaryFile> file =
      TemporaryFile::createBeside(*place, exists ? 0600 : 0666, path);
  if (!file)
    return file.takeError();
  if (exists) {
    // Only root may give a file away. Another group mustn't gain its rights.
    bool keepsGroup = fchown(file->descriptor, old.st_uid, old.st_gid) == 0 ||
                      fchown(file->descriptor, -1, old.st_gid) == 0;
    fchmod(file->descriptor, old.st_mode & (keepsGroup ? 0777 : 0707));
  }
  llvm::raw_fd_ostream os(file->descriptor, /*shouldClose=*/false);
  if (Error error = write(os, path, fill))
    return error;
  // A network's file system may report a full disk only now.
  if (close(std::exchange(file->descriptor, -1)))
    return failToWrite(path, llvm::errnoAsErrorCode().message());
  pending.push_back({std::move(*file), *place, exists && old.st_nlink > 1});
  return Error::success();
}

/// Claims the room first, so that a full disk leaves `to` as it was.
static std::error_code overwrite(StringRef from, StringRef to) {
  uint64_t size = 0;
  int descriptor = -1;
  std::error_code problem = fs::file_size(from, size);
  if (!problem)
    problem = fs::openFileForWrite(to, descriptor, fs::CD_OpenExisting);
  if (problem)
    return problem;
  llvm::scope_exit closeFile([&] { close(descriptor); });
  if (size && fallocate(descriptor, FALLOC_FL_KEEP_SIZE, 0, off_t(size)) &&
      errno != EOPNOTSUPP)
    return llvm::errnoAsErrorCode();
  problem = fs::copy_file(from, descriptor);
  return problem ? problem : fs::resize_file(descriptor, size);
}

Error OutputFiles::commit() {
  // An interrupt waits until all are in place.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  llvm::scope_exit finish([&] {
    pending.clear();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  });
  // Each new file trades names with the old one, so that trading again undoes
  // it. Some file systems can only rename.
  auto exchange = [](const Pending &output) {
    return renameat2(AT_FDCWD, output.file.path.c_str(), AT_FDCWD,
                     output.place.c_str(), RENAME_EXCHANGE) == 0;
  };
  SmallVector<const Pending *> exchanged, created;
  // What can't be undone comes last.
  for (bool hasHardLinks : {false, true}) {
    for (const Pending &output : pending) {
      if (output.hasHardLinks != hasHardLinks)
        continue;
      bool isNew = !fs::exists(output.place);
      if (!hasHardLinks && fs::is_regular_file(output.place) &&
          exchange(output)) {
        exchanged.push_back(&output);
        continue;
      }
      if (std::error_code problem =
              hasHardLinks ? overwrite(output.file.path, output.place)
                           : fs::rename(output.file.path, output.place)) {
        for (const Pending *done : exchanged)
          exchange(*done);
        for (const Pending *done : created)
          unlink(done->place.c_str());
        return failToWrite(output.place, problem.message());
      }
      if (isNew)
        created.push_back(&output);
    }
  }
  return Error::success();
}
