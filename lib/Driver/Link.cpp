//===- Link.cpp - From an object to a shared library ----------------------===//

#include "qnt/Driver/Compiler.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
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
  SmallString<128> objectPath, libraryPath;
  std::error_code problem =
      sys::fs::createTemporaryFile("qnt", "o", objectPath);
  llvm::FileRemover removeObject(objectPath);
  if (!problem)
    problem = sys::fs::createTemporaryFile("qnt", "so", libraryPath);
  llvm::FileRemover removeLibrary(libraryPath);
  if (problem)
    return makeError("can't create a temporary file: {0}", problem.message());
  if (Error error = llvm::writeToOutput(objectPath, [&](raw_ostream &os) {
        os << object;
        return Error::success();
      }))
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
