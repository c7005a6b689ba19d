//===- Main.cpp - quant-opt: every upstream pass, and ours ----------------===//

#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "qnt/Pipelines/Pipelines.h"

using namespace mlir;

int main(int argc, char **argv) {
  registerAllPasses();
  qnt::registerPassesAndPipelines();
  DialectRegistry registry;
  qnt::registerDialects(registry);
  return asMainReturnCode(
      MlirOptMain(argc, argv, "quant-mlir's optimizer driver\n", registry));
}
