//===- Tool.h - What the command-line tools share -------------------------===//

#ifndef QNT_TOOLS_COMMON_TOOL_H
#define QNT_TOOLS_COMMON_TOOL_H

#include "Process.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "qnt/Format/Support.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::qnt {

/// The base of a tool's struct of `llvm::cl` options.
struct ToolFlags {
  ToolFlags();
  void parse(int argc, char **argv, StringRef overview);

  /// What `--help` shows.
  llvm::cl::OptionCategory category{"Tool options"};
};

/// Prints `error`, if it is one.
LogicalResult printIfError(Error error);

/// MLIR's text or bytecode from a file, or from the standard input for `-`.
Expected<std::unique_ptr<llvm::MemoryBuffer>> readSource(StringRef path);

/// For text that didn't parse: says how to lower any front end's dialect in it.
void noteFrontEnd(StringRef text);

/// A context whose diagnostics go to the standard error, with their source.
class Session {
public:
  Session();

  /// These give null after a diagnostic.
  OwningOpRef<ModuleOp> parseFile(StringRef path);
  OwningOpRef<ModuleOp> parseText(StringRef text);
  /// What follows the argument's `%` in the text. Empty if that only numbers
  /// it.
  StringRef findSourceName(BlockArgument argument) const;

  MLIRContext context;

private:
  /// Shared, so that the resources of bytecode stay in the mapped file.
  std::shared_ptr<llvm::SourceMgr> sources =
      std::make_shared<llvm::SourceMgr>();
  SourceMgrDiagnosticHandler handler;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_COMMON_TOOL_H
