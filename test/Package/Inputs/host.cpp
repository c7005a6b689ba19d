//===- host.cpp - A compiler that takes quant-mlir into its own pipeline --===//

#include "mlir/Parser/Parser.h"
#include "mlir/Transforms/Passes.h"
#include "qnt/Dialect/Transforms/Passes.h"
#include "qnt/Pipelines/Pipelines.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry registry;
  qnt::registerDialects(registry);
  MLIRContext context(registry);
  OwningOpRef<ModuleOp> module =
      argc == 2 ? parseSourceFile<ModuleOp>(argv[1], &context) : nullptr;
  PassManager passes(&context);
  passes.addPass(qnt::createQuantizeWeightsPass());
  qnt::buildToLinalgPipeline(passes);
  passes.addPass(createCanonicalizerPass());
  if (!module || failed(passes.run(*module)))
    return 1;
  module->print(llvm::outs());
  return 0;
}
