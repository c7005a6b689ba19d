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
                   ArrayRef<StringRef> pieces) {
  for (StringRef piece : pieces)
    os << piece;
  os.flush();
  std::error_code problem = os.error();
  os.clear_error();
  return problem ? failToWrite(path, problem.message()) : Error::success();
}

OutputFiles::~OutputFiles() {
  for (auto &[file, path] : pending)
    consumeError(file.discard());
}

bool OutputFiles::isStream(StringRef path) {
  return path == "-" || (fs::exists(path) && !fs::is_regular_file(path));
}

Error OutputFiles::add(StringRef path, ArrayRef<StringRef> pieces) {
  if (isStream(path)) {
    std::error_code problem;
    llvm::raw_fd_ostream os(path, problem);
    return problem ? failToWrite(path, problem.message())
                   : write(os, path, pieces);
  }
  // Renaming over a link would replace the link rather than its file.
  SmallString<128> place;
  if (fs::real_path(path, place))
    place = path;
  if (llvm::is_contained(llvm::make_second_range(pending), place))
    return failToWrite(path,
                       "it is named twice; give each output its own file");
  SmallString<128> model(place);
  llvm::replace(model, '%', '_');
  Expected<fs::TempFile> file = fs::TempFile::create(model + ".%%%%%%.tmp");
  if (!file)
    return failToWrite(path, toString(file.takeError()));
  llvm::raw_fd_ostream os(file->FD, /*shouldClose=*/false);
  pending.emplace_back(std::move(*file), place);
  return write(os, path, pieces);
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
