//===- Process.h - A tool's signal handlers -------------------------------===//

#ifndef QNT_TOOLS_COMMON_PROCESS_H
#define QNT_TOOLS_COMMON_PROCESS_H

#include "llvm/Support/InitLLVM.h"

namespace mlir::qnt {

/// What each tool's `main` starts with. An interrupt or a lack of memory then
/// removes unfinished outputs, and ignored signals stay ignored.
class ToolProcess {
public:
  ToolProcess(int &argc, char **&argv);

  /// Some malformed text crashes upstream's parsers and verifiers. While this
  /// is on, a crash is reported as an error in the input.
  static void setParsing(bool isParsing);

private:
  std::optional<llvm::InitLLVM> llvm;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_COMMON_PROCESS_H
