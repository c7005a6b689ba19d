//===- Main.cpp - quant-lsp-server: MLIR's language server, with qnt ------===//

#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "qnt/Pipelines/Pipelines.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry registry;
  qnt::registerDialects(registry);
  return failed(MlirLspServerMain(argc, argv, registry));
}
