//===- Plugin.cpp - The dialect and its passes, for a stock mlir-opt ------===//

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "qnt/Pipelines/Pipelines.h"

#include <mutex>

using namespace mlir;

/// The library may be loaded as either kind of plugin, or as both.
static void registerPasses() {
  static std::once_flag once;
  std::call_once(once, qnt::registerPassesAndPipelines);
}

extern "C" LLVM_ATTRIBUTE_WEAK DialectPluginLibraryInfo
mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "qnt", QNT_VERSION,
          [](DialectRegistry *registry) {
            qnt::registerQntDialect(*registry);
            registerPasses();
          }};
}

extern "C" LLVM_ATTRIBUTE_WEAK PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "qnt", QNT_VERSION, registerPasses};
}
