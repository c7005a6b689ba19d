//===- OutputFiles.cpp - Files that appear whole or not at all ------------===//

#include "qnt/Checkpoint/OutputFiles.h"

#include "llvm/ADT/SmallString.h"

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

OutputFiles::~OutputFiles() {
  for (auto &[file, path] : pending)
    consumeError(file.discard());
}

bool OutputFiles::isStream(StringRef path) {
  return path == "-" || (fs::exists(path) && !fs::is_regular_file(path));
}

Expected<fs::TempFile> OutputFiles::createTemporary(StringRef path) {
  SmallString<128> model(path);
  llvm::replace(model, '%', '_');
  Expected<fs::TempFile> file = fs::TempFile::create(model + ".%%%%%%.tmp");
  if (!file)
    return failToWrite(path, toString(file.takeError()));
  return file;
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
  if (isStream(path)) {
    std::error_code problem;
    llvm::raw_fd_ostream os(path, problem);
    return problem ? failToWrite(path, problem.message())
                   : write(os, path, fill);
  }
  // Renaming over a link would replace the link rather than its file.
  SmallString<128> place;
  if (fs::real_path(path, place))
    place = path;
  if (llvm::is_contained(llvm::make_second_range(pending), place))
    return failToWrite(path,
                       "it is named twice; give each output its own file");
  Expected<fs::TempFile> file = createTemporary(place);
  if (!file)
    return file.takeError();
  llvm::raw_fd_ostream os(file->FD, /*shouldClose=*/false);
  pending.emplace_back(std::move(*file), place);
  return write(os, path, fill);
}

Error OutputFiles::commit() {
  while (!pending.empty()) {
    auto [file, path] = std::move(pending.back());
    pending.pop_back();
    if (Error error = file.keep(path))
      return failToWrite(path, toString(std::move(error)));
  }
  return Error::success();
}
