//===- Process.cpp - A tool's signal handlers -----------------------------===//

#include "Process.h"

#include "Checkpoint/OutputFiles.h"
#include "llvm/Support/Signals.h"

#include <csignal>

using namespace mlir;
using namespace mlir::qnt;

static std::atomic<bool> isParsingNow;

[[noreturn]] static void exitWithoutMemory(void *, const char *, bool) {
  llvm::errs() << "error: out of memory; use a smaller input, or allow more\n";
  // This removes files that are half written.
  llvm::sys::RunInterruptHandlers();
  std::_Exit(1);
}

/// LLVM's handler has removed unfinished files by now.
static void exitIfParsing(void *) {
  if (!isParsingNow)
    return;
  llvm::errs() << "error: the input is malformed in a way that MLIR's parser "
                  "can't go on from; correct any error above, or else check "
                  "the attributes of its upstream ops\n";
  std::_Exit(1);
}

ToolProcess::ToolProcess(int &argc, char **&argv) {
  // A limit on the size of files is then an error like a full disk.
  SmallVector<int> ignored = {SIGXFSZ};
  for (int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    struct sigaction action{};
    if (!sigaction(number, nullptr, &action) && action.sa_handler == SIG_IGN)
      ignored.push_back(number);
  }
  // LLVM handles `SIGPIPE` only if it has a function for it from the start, and
  // calls the handlers of a crash in this order.
  llvm::sys::SetOneShotPipeSignalFunction(
      llvm::sys::DefaultOneShotPipeSignalHandler);
  llvm::sys::AddSignalHandler(exitIfParsing, nullptr);
  llvm.emplace(argc, argv);
  for (int number : ignored)
    std::signal(number, SIG_IGN);
  llvm::install_bad_alloc_error_handler(exitWithoutMemory);
  TemporaryFile::areRemovedOnSignal = true;
}

void ToolProcess::setParsing(bool isParsing) { isParsingNow = isParsing; }
