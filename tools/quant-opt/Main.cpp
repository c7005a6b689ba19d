//===- Main.cpp - quant-opt: every upstream pass, and ours ----------------===//

#include "common/Tool.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "qnt/Format/Limits.h"
#include "qnt/Pipelines/Pipelines.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;

int main(int argc, char **argv) {
  registerAllPasses();
  qnt::registerPassesAndPipelines();
  DialectRegistry registry;
  qnt::registerDialects(registry);
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "quant-mlir's optimizer driver\n", registry);
  // A pipe can be read only once.
  if (llvm::sys::fs::is_regular_file(input))
    if (auto file = llvm::MemoryBuffer::getFile(input);
        file &&
        failed(qnt::printIfError(qnt::checkNesting((*file)->getBuffer()))))
      return 1;
  return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
}
