//===- PerfMap.cpp - Names of compiled functions, for perf ----------------===//

#include "PerfMap.h"

#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"

using namespace llvm;

static Error listFunctions(jitlink::LinkGraph &graph) {
  std::string path = formatv("/tmp/perf-{0}.map", sys::Process::getProcessId());
  std::error_code code;
  raw_fd_ostream map(path, code, sys::fs::OF_Append);
  if (code)
    return createFileError(path, code);
  for (jitlink::Symbol *symbol : graph.defined_symbols())
    if (symbol->isCallable() && symbol->hasName())
      map << formatv("{0:x-} {1:x-} {2}\n", symbol->getAddress().getValue(),
                     symbol->getSize(), *symbol->getName());
  map.close();
  code = map.error();
  map.clear_error();
  return code ? createFileError(path, code) : Error::success();
}

namespace {
struct PerfMap : orc::ObjectLinkingLayer::Plugin {
  void modifyPassConfig(orc::MaterializationResponsibility &,
                        jitlink::LinkGraph &,
                        jitlink::PassConfiguration &passes) override {
    // Calls go by a section's symbol, so those of local functions look dead.
    passes.PrePrunePasses.emplace_back(jitlink::markAllSymbolsLive);
    passes.PostFixupPasses.emplace_back(listFunctions);
  }
  Error notifyFailed(orc::MaterializationResponsibility &) override {
    return Error::success();
  }
  Error notifyRemovingResources(orc::JITDylib &, orc::ResourceKey) override {
    return Error::success();
  }
  void notifyTransferringResources(orc::JITDylib &, orc::ResourceKey,
                                   orc::ResourceKey) override {}
};
} // namespace

Error mlir::qnt::keepPerfMap(orc::LLJIT &jit) {
  auto *linker = dyn_cast<orc::ObjectLinkingLayer>(&jit.getObjLinkingLayer());
  if (!linker)
    return createStringError(
        "this machine's JIT can't name functions; unset QNT_PERF_MAP");
  linker->addPlugin(std::make_shared<PerfMap>());
  return Error::success();
}
