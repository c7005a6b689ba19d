//===- Main.cpp - quant-opt: every upstream pass, and ours ----------------===//

#include "Checkpoint/OutputFiles.h"
#include "common/Tool.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "qnt/Driver/Compiler.h"
#include "qnt/Pipelines/Pipelines.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Upstream's driver makes a pass manager once it has parsed a chunk of the
/// input, and drops it before the next. This lives as long as one does.
struct NotParsing : PassInstrumentation {
  NotParsing() { ToolProcess::setParsing(false); }
  ~NotParsing() override { ToolProcess::setParsing(true); }
};
} // namespace

/// The output may be the input, which is replaced only on success.
static LogicalResult run(StringRef input, StringRef output,
                         DialectRegistry &registry) {
  const MlirOptMainConfig flags = MlirOptMainConfig::createFromCLOptions();
  MlirOptMainConfig config = flags;
  bool hasParsed = false;
  config.setPassPipelineSetupFn([&](PassManager &pm) {
    hasParsed = true;
    pm.addInstrumentation(std::make_unique<NotParsing>());
    return flags.setupPassPipeline(pm);
  });
  std::unique_ptr<llvm::MemoryBuffer> source;
  if (flags.shouldShowDialects() || flags.shouldListPasses())
    return MlirOptMain(llvm::outs(), std::move(source), registry, config);
  if (failed(printIfError(readSource(input).moveInto(source))))
    return failure();

  OutputFiles files;
  LogicalResult result = failure();
  Error error = files.add(output, [&](raw_ostream &os) {
    ToolProcess::setParsing(true);
    result = MlirOptMain(os,
                         llvm::MemoryBuffer::getMemBuffer(
                             *source, /*RequiresNullTerminator=*/false),
                         registry, config);
    ToolProcess::setParsing(false);
    if (!hasParsed)
      noteFrontEnd(source->getBuffer());
    return Error::success();
  });
  if (failed(printIfError(std::move(error))) || failed(result))
    return failure();
  return printIfError(files.commit());
}

int main(int argc, char **argv) {
  ToolProcess process(argc, argv);
  registerAllPasses();
  registerPassesAndPipelines();
  DialectRegistry registry;
  registerDialects(registry);
  registerKernelFolding(registry);
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "quant-mlir's optimizer driver\n", registry);
  return asMainReturnCode(run(input, output, registry));
}
