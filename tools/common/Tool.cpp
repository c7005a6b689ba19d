//===- Tool.cpp - What the command-line tools share -----------------------===//

#include "Tool.h"

#include "Format/Limits.h"
#include "Interpreter/FrontEnds.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "qnt/Driver/Compiler.h"
#include "qnt/Pipelines/Pipelines.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/WithColor.h"

#include <sys/mman.h>

using namespace mlir;
using namespace mlir::qnt;

ToolFlags::ToolFlags() {
  // The shared LLVM library takes this name for ThinLTO.
  if (llvm::cl::Option *taken =
          llvm::cl::getRegisteredOptions().lookup("threads"))
    taken->removeArgument();
}

void ToolFlags::parse(int argc, char **argv, StringRef overview) {
  llvm::cl::HideUnrelatedOptions(category);
  llvm::cl::ParseCommandLineOptions(argc, argv, overview);
}

LogicalResult qnt::printIfError(Error error) {
  if (!error)
    return success();
  llvm::WithColor::error() << toString(std::move(error)) << '\n';
  return failure();
}

/// Gives back the pages of float weights once they are folded, before LLVM
/// makes its copies of the result.
static void releaseAfterFolding(MLIRContext &context, StringRef mapped) {
  context.registerActionHandler([mapped](function_ref<void()> run,
                                         const tracing::Action &action) {
    run();
    const auto *execution = dyn_cast<PassExecutionAction>(&action);
    if (execution && execution->getPass().getArgument() == "qnt-fold-constants")
      madvise(const_cast<char *>(mapped.begin()), mapped.size(), MADV_DONTNEED);
  });
}

Session::Session()
    : context(MLIRContext::Threading::DISABLED), handler(*sources, &context) {
  DialectRegistry registry;
  registerDialects(registry);
  registerKernelFolding(registry);
  context.appendDialectRegistry(registry);
  // The op could hold megabytes of weights.
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([](Diagnostic &diagnostic) {
    if (!isa<UnknownLoc>(diagnostic.getLocation()) ||
        diagnostic.getSeverity() != DiagnosticSeverity::Error)
      return failure();
    llvm::WithColor::error() << diagnostic << '\n';
    return success();
  });
  context.getDiagEngine().registerHandler(noteOrigin);
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> qnt::readSource(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/true, llvm::Align(64));
  if (!buffer)
    return makeError("can't read '{0}': {1}", path,
                     buffer.getError().message());
  return prepareSource(std::move(*buffer));
}

void qnt::noteFrontEnd(StringRef text) {
  if (std::string advice = explainUnparsed(text); !advice.empty())
    llvm::WithColor::note() << advice << '\n';
}

OwningOpRef<ModuleOp> Session::parseFile(StringRef path) {
  std::unique_ptr<llvm::MemoryBuffer> buffer;
  if (failed(printIfError(readSource(path).moveInto(buffer))))
    return nullptr;
  if (buffer->getBufferKind() == llvm::MemoryBuffer::MemoryBuffer_MMap)
    releaseAfterFolding(context, buffer->getBuffer());
  sources->AddNewSourceBuffer(std::move(buffer), SMLoc());
  ToolProcess::setParsing(true);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  ToolProcess::setParsing(false);
  if (!module)
    noteFrontEnd(sources->getMemoryBuffer(1)->getBuffer());
  return module;
}

OwningOpRef<ModuleOp> Session::parseText(StringRef text) {
  return parseSourceString<ModuleOp>(text, &context);
}

StringRef Session::findSourceName(BlockArgument argument) const {
  auto place = dyn_cast<FileLineColLoc>(argument.getLoc());
  const llvm::MemoryBuffer *text = sources->getMemoryBuffer(1);
  if (!place || place.getFilename() != text->getBufferIdentifier())
    return "";
  SMLoc start =
      sources->FindLocForLineAndColumn(1, place.getLine(), place.getColumn());
  StringRef name = start.isValid()
                       ? StringRef(start.getPointer(),
                                   text->getBufferEnd() - start.getPointer())
                       : "";
  if (!name.consume_front("%"))
    return "";
  name = name.take_while(
      [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; });
  return llvm::is_contained({"", "arg"}, name.rtrim("0123456789")) ? "" : name;
}
