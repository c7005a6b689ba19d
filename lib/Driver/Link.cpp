//===- Link.cpp - From an object to a shared library ----------------------===//

#include "Checkpoint/OutputFiles.h"
#include "qnt/Driver/Compiler.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using namespace mlir::qnt;
namespace sys = llvm::sys;

Expected<std::string> qnt::linkSharedLibrary(StringRef object,
                                             StringRef runtimeArchive) {
  std::string name = sys::Process::GetEnv("CC").value_or("cc");
  llvm::ErrorOr<std::string> linker = sys::findProgramByName(name);
  if (!linker)
    return makeError("can't find '{0}' to link with; install a C compiler, "
                     "name one in CC, or use --emit=obj",
                     name);
  SmallString<128> stem;
  sys::path::system_temp_directory(/*ErasedOnReboot=*/true, stem);
  sys::path::append(stem, "qnt");
  Expected<TemporaryFile> input = TemporaryFile::createBeside(stem);
  if (!input)
    return input.takeError();
  Expected<TemporaryFile> output = TemporaryFile::createBeside(stem);
  if (!output)
    return output.takeError();
  StringRef objectPath = input->path, libraryPath = output->path;
  OutputFiles files;
  if (Error error = files.add(objectPath, object))
    return error;
  if (Error error = files.commit())
    return error;

  // The library has its own copy of the runtime, and always calls that one.
  StringRef arguments[] = {*linker,        "-shared",
                           "-o",           libraryPath,
                           objectPath,     "-Wl,-Bsymbolic,--whole-archive",
                           runtimeArchive, "-Wl,--no-whole-archive",
                           "-pthread",     "-ldl",
                           "-lm"};
  if (sys::ExecuteAndWait(*linker, arguments) != 0)
    return makeError("'{0}' failed to link the object with {1}", *linker,
                     runtimeArchive);
  auto library = llvm::MemoryBuffer::getFile(libraryPath);
  if (!library)
    return llvm::createFileError(libraryPath, library.getError());
  return (*library)->getBuffer().str();
}
