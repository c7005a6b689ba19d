//===- CpuTarget.cpp - What a CPU can do ----------------------------------===//

#include "CpuTarget.h"

#include "Runtime/CpuFeatures.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::qnt;

void qnt::initializeBackends() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
  });
}

static std::string getHostFeatures() {
  SmallVector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  llvm::sort(features);
  return llvm::join(features, ",");
}

/// Hypervisors hide system features, which generated code never uses.
static bool affectsKernels(StringRef feature) {
  return llvm::any_of(
      ArrayRef<StringRef>{"avx", "sse", "ssse", "fma", "f16c", "bmi", "gfni",
                          "lzcnt", "movbe", "popcnt", "xop", "tbm", "sve",
                          "amx-int8", "amx-bf16"},
      [&](StringRef prefix) { return feature.starts_with(prefix); });
}

/// LLVM gives the same sizes for every x86 CPU.
static std::pair<int64_t, int64_t> getCaches(StringRef cpu) {
  using Kibibytes = std::pair<int64_t, int64_t>;
  auto [l1, l2] =
      llvm::StringSwitch<Kibibytes>(cpu)
          .Cases({"haswell", "broadwell", "skylake"}, {32, 256})
          .Cases({"x86-64-v4", "znver4", "skylake-avx512", "cascadelake"},
                 {32, 1024})
          .Cases({"znver5", "icelake-server", "tigerlake", "alderlake"},
                 {48, 1024})
          .Cases({"sapphirerapids", "emeraldrapids", "graniterapids"},
                 {48, 2048})
          .StartsWith("neoverse", {64, 1024})
          .Default({32, 512});
  return {l1 << 10, l2 << 10};
}

/// Where the host's tiles are refused, its code takes the other kernels.
static bool mayUseAmx(bool isOfHost) {
  return llvm::sys::Process::GetEnv("QNT_AMX") != "0" &&
         (!isOfHost || qnt_rt::requestTiles());
}

Expected<CpuTarget> CpuTarget::create(StringRef cpu, StringRef tripleName) {
  initializeBackends();
  llvm::Triple host(llvm::sys::getProcessTriple());
  llvm::Triple triple = tripleName.empty()
                            ? host
                            : llvm::Triple(llvm::Triple::normalize(tripleName));
  CpuTarget target;
  target.triple = triple.str();
  target.isX86 = triple.getArch() == llvm::Triple::x86_64;
  std::string ignored;
  const llvm::Target *backend =
      llvm::TargetRegistry::lookupTarget(triple, ignored);
  if (!backend || (!target.isX86 && triple.getArch() != llvm::Triple::aarch64))
    return makeError("unknown triple '{0}'; expected one for x86_64 or "
                     "aarch64, such as aarch64-linux-gnu",
                     tripleName);

  SmallVector<StringRef> added(llvm::split(cpu, '+'));
  cpu = added.front();
  added.erase(added.begin());
  bool emulatesAmx = llvm::is_contained(added, "emulated-amx");
  llvm::erase(added, "emulated-amx");
  StringRef baseline = target.isX86 ? "x86-64" : "generic";
  target.name = cpu == "native" || cpu == "generic" ? baseline : cpu;
  if (cpu == "native" && triple.getArch() == host.getArch()) {
    if (StringRef detected = llvm::sys::getHostCPUName(); detected != "generic")
      target.name = detected;
    target.features = getHostFeatures();
  }
  std::unique_ptr<llvm::MCSubtargetInfo> info(
      backend->createMCSubtargetInfo(triple, baseline, ""));
  auto addFeature = [&](const Twine &feature) {
    target.features += ((target.features.empty() ? "" : ",") + feature).str();
  };
  if (target.isX86 &&
      !mayUseAmx(cpu == "native" &&
                 StringRef(target.features).contains("+amx-tile")))
    addFeature("-amx-tile");
  for (StringRef feature : added) {
    if (llvm::none_of(info->getAllProcessorFeatures(),
                      [&](const llvm::SubtargetFeatureKV &known) {
                        return known.Key == feature;
                      }))
      return makeError(
          "unknown feature '{0}' for {1}; expected one of LLVM's, such as {2}",
          feature, triple.getArchName(), target.isX86 ? "amx-int8" : "i8mm");
    addFeature("+" + feature);
  }
  bool isKnown = info->isCPUStringValid(target.name);
  if (isKnown)
    info.reset(
        backend->createMCSubtargetInfo(triple, target.name, target.features));
  llvm::StringSet<> enabled;
  for (const llvm::SubtargetFeatureKV &feature :
       info->getEnabledProcessorFeatures())
    enabled.insert(feature.Key);
  auto has = [&](StringRef feature) { return enabled.contains(feature); };
  if (!isKnown || (target.isX86 && !has("64bit")))
    return makeError("unknown CPU '{0}' for {1}; expected native or one of "
                     "LLVM's names, such as {2}",
                     cpu, triple.getArchName(),
                     target.isX86 ? "x86-64, x86-64-v3, x86-64-v4 or znver3"
                                  : "generic, cortex-a76 or neoverse-v2");

  target.lanes = has("avx512bw") ? 16 : has("avx2") ? 8 : 4;
  target.vectorRegisters = target.lanes == 16 || !target.isX86 ? 32 : 16;
  target.dotsIntoWords =
      has("dotprod") || has(target.lanes == 16 ? "avx512vnni" : "avxvnni");
  target.convertsFromMemory = target.lanes == 8;
  target.shiftsBytes = !target.isX86;
  target.hasI8mm = has("i8mm");
  target.hasSsse3 = has("ssse3");
  target.shufflesBytes = !target.isX86 || target.hasSsse3;
  target.convertsToBf16 = has("avx512bf16") || has("bf16");
  // Only AMD has SSE4a. Intel's `vdpbf16ps` is no faster than two FMAs.
  bool hasFastPairs = has("avx512bf16") && has("sse4a");
  target.matrixKind = emulatesAmx ? MatrixKind::EmulatedAmx
                      : has("amx-int8") && has("amx-bf16") ? MatrixKind::Amx
                      : has("bf16")                        ? MatrixKind::Bfmmla
                      : hasFastPairs                       ? MatrixKind::Dpbf16
                                                           : MatrixKind::None;
  // Hypervisors give such CPUs older names.
  std::tie(target.l1Cache, target.l2Cache) =
      getCaches(target.matrixKind == MatrixKind::Amx ? "sapphirerapids"
                                                     : StringRef(target.name));
  for (auto [bit, feature] : llvm::enumerate(qnt_rt::cpuFeatures))
    target.neededFeatures |= uint64_t(has(feature.name)) << bit;
  target.hasByteLanes = true;
  target.hasFma = !target.isX86 || has("fma");
  target.prefetchDistance = 4096;
  target.convertsF16 = !target.isX86 || has("f16c");
  llvm::StringMap<bool> onHost = llvm::sys::getHostCPUFeatures();
  for (const llvm::SubtargetFeatureKV &feature :
       info->getEnabledProcessorFeatures())
    if (onHost.contains(feature.Key) && !onHost[feature.Key] &&
        affectsKernels(feature.Key))
      target.missingOnHost.push_back(feature.Key);
  return target;
}

Error CpuTarget::checkRunsOnHost() const {
  if (missingOnHost.empty())
    return Error::success();
  return makeError("code for CPU '{0}' can't run here, because this CPU lacks "
                   "{1}; use --cpu=native",
                   name, llvm::join(missingOnHost, ", "));
}

std::unique_ptr<llvm::TargetMachine> CpuTarget::createMachine() const {
  llvm::Triple parsed(triple);
  std::string ignored;
  llvm::TargetOptions options;
  options.UseInitArray = true;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(parsed, ignored)
          ->createTargetMachine(parsed, name, features, options,
                                llvm::Reloc::PIC_));
}

void CpuTarget::attachTo(LLVM::LLVMFuncOp function) const {
  function.setNoUnwind(true);
  function.setTargetCpu(name);
  if (!features.empty())
    function.setTargetFeaturesAttr(
        LLVM::TargetFeaturesAttr::get(function.getContext(), features));
}
