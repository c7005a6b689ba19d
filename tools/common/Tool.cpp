//===- Tool.cpp - What the command-line tools share -----------------------===//

#include "Tool.h"

#include "mlir/Parser/Parser.h"
#include "qnt/Pipelines/Pipelines.h"
#include "llvm/Support/WithColor.h"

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

Session::Session()
    : context(MLIRContext::Threading::DISABLED), handler(sources, &context) {
  DialectRegistry registry;
  registerDialects(registry);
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
}

OwningOpRef<ModuleOp> Session::parseFile(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/true, llvm::Align(64));
  if (!buffer) {
    emitError(UnknownLoc::get(&context), "can't read '")
        << path << "': " << buffer.getError().message();
    return nullptr;
  }
  sources.AddNewSourceBuffer(std::move(*buffer), SMLoc());
  return parseSourceFile<ModuleOp>(sources, &context);
}

OwningOpRef<ModuleOp> Session::parseText(StringRef text) {
  return parseSourceString<ModuleOp>(text, &context);
}
