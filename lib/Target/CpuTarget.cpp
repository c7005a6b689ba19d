//===- CpuTarget.cpp - A CPU and its vector primitives --------------------===//

#include "qnt/Target/CpuTarget.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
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
                          "lzcnt", "movbe", "popcnt", "xop", "tbm", "sve"},
      [&](StringRef prefix) { return feature.starts_with(prefix); });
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

  StringRef baseline = target.isX86 ? "x86-64" : "generic";
  target.name = cpu == "native" || cpu == "generic" ? baseline : cpu;
  if (cpu == "native" && triple.getArch() == host.getArch()) {
    if (StringRef detected = llvm::sys::getHostCPUName(); detected != "generic")
      target.name = detected;
    target.features = getHostFeatures();
  }
  std::unique_ptr<llvm::MCSubtargetInfo> info(
      backend->createMCSubtargetInfo(triple, baseline, ""));
  bool isKnown = info->isCPUStringValid(target.name);
  if (isKnown)
    info.reset(
        backend->createMCSubtargetInfo(triple, target.name, target.features));
  auto has = [&](StringRef feature) {
    return target.isX86 && info->checkFeatures(("+" + feature).str());
  };
  if (!isKnown || (target.isX86 && !has("64bit")))
    return makeError("unknown CPU '{0}' for {1}; expected native or one of "
                     "LLVM's names, such as {2}",
                     cpu, triple.getArchName(),
                     target.isX86 ? "x86-64, x86-64-v3, x86-64-v4 or znver3"
                                  : "generic, cortex-a76 or neoverse-v2");

  target.lanes = has("avx512bw") ? 16 : has("avx2") ? 8 : 4;
  target.vectorRegisters = target.lanes == 16 || !target.isX86 ? 32 : 16;
  target.dotsIntoWords = has(target.lanes == 16 ? "avx512vnni" : "avxvnni");
  target.hasSsse3 = has("ssse3");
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

Expr CpuTarget::lookup(Expr table, Expr indices) const {
  int64_t count = indices.lanes(), entries = table.lanes();
  if (lanes < 8 || !table.getElementType().isF32())
    return Target::lookup(table, indices);
  if (count < lanes)
    return lookup(table,
                  indices.shuffle(lanes, [&](int64_t i) { return i % count; }))
        .slice(0, count);
  if (count > lanes) {
    Exprs parts;
    for (int64_t start = 0; start < count; start += lanes) {
      auto pick = [&](int64_t i) { return std::min(start + i, count - 1); };
      parts.push_back(lookup(table, indices.shuffle(lanes, pick)));
    }
    return concat(parts).slice(0, count);
  }
  if (entries > lanes) {
    int64_t half = entries / 2;
    Expr low = lookup(table.slice(0, half), indices);
    Expr high = lookup(table.slice(half, half), indices);
    return select((indices << (31 - llvm::Log2_64(half))) < 0, high, low);
  }
  table = table.shuffle(lanes, [&](int64_t i) { return i % entries; });
  return table.getEmitter().intrinsic(
      lanes == 16 ? "llvm.x86.avx512.permvar.sf.512" : "llvm.x86.avx2.permps",
      table.get().getType(), {table, indices});
}

Expr CpuTarget::callX86(std::array<StringRef, 3> names, Type element,
                        ArrayRef<Expr> operands) const {
  Expr first = operands.front();
  int64_t bits = first.lanes() * first.getElementType().getIntOrFloatBitWidth();
  return first.getEmitter().intrinsic(
      "llvm.x86." + names[llvm::Log2_64(bits / 128)],
      VectorType::get(bits / element.getIntOrFloatBitWidth(), element),
      operands);
}

Expr CpuTarget::multiplyBytePairs(Expr unsignedBytes, Expr signedBytes) const {
  return callX86(
      {"ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"},
      signedBytes.getEmitter().i16, {unsignedBytes, signedBytes});
}

Expr CpuTarget::multiplyWordPairs(Expr a, Expr b) const {
  return callX86({"sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"},
                 a.getEmitter().i32, {a, b});
}

Expr CpuTarget::roundEven(Expr values) const {
  Emitter &e = values.getEmitter();
  if (!isX86 || values.lanes() % lanes != 0)
    return Target::roundEven(values);
  return e.intrinsic("llvm.lrint", VectorType::get(values.lanes(), e.i32),
                     values);
}

bool CpuTarget::packsToBytes(Expr words) const {
  return isX86 && words.lanes() == 4 * lanes &&
         words.getElementType().isInteger(32);
}

Expr CpuTarget::narrowToBytes(Expr words, bool isSigned) const {
  Emitter &e = words.getEmitter();
  if (!packsToBytes(words))
    return Target::narrowToBytes(words, isSigned);
  Exprs halves;
  for (int64_t start : {int64_t(0), 2 * lanes})
    halves.push_back(callX86(
        {"sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"}, e.i16,
        {words.slice(start, lanes), words.slice(start + lanes, lanes)}));
  Expr bytes = isSigned ? callX86({"sse2.packsswb.128", "avx2.packsswb",
                                   "avx512.packsswb.512"},
                                  e.i8, halves)
                        : callX86({"sse2.packuswb.128", "avx2.packuswb",
                                   "avx512.packuswb.512"},
                                  e.i8, halves);
  // The packs work within 128 bits, which leaves groups of four transposed.
  int64_t parts = lanes / 4;
  return bytes.bitcast(e.i32)
      .shuffle(lanes, [&](int64_t i) { return i % parts * 4 + i / parts; })
      .bitcast(e.i8);
}

Expr CpuTarget::joinPairs(Expr values, int64_t weight) const {
  Emitter &e = values.getEmitter();
  Type element = values.getElementType();
  int64_t bits = values.lanes() * element.getIntOrFloatBitWidth();
  if (!hasSsse3 || bits < 128 || bits > 32 * lanes ||
      !llvm::isPowerOf2_64(bits))
    return Target::joinPairs(values, weight);
  Expr weights = e.integers(element, values.lanes(),
                            [&](int64_t i) { return i % 2 ? weight : 1; });
  return element == e.i8 ? multiplyBytePairs(values, weights)
                         : multiplyWordPairs(values, weights);
}

Expr CpuTarget::dot(Expr sums, Expr unsignedBytes, Expr signedBytes) const {
  Emitter &e = sums.getEmitter();
  Type type = sums.get().getType();
  if (!hasSsse3) {
    Expr u = unsignedBytes.bitcast(e.i16), s = signedBytes.bitcast(e.i16);
    Expr low = (u & 0xFF) * (s << 8).shiftRightSigned(8);
    return sums + (low + (u >> 8) * s.shiftRightSigned(8));
  }
  Expr u = unsignedBytes.bitcast(e.i8), s = signedBytes.bitcast(e.i8);
  if (dotsIntoWords)
    return e.intrinsic("llvm.x86.avx512.vpdpbusd." + Twine(32 * lanes), type,
                       {sums, u, s});
  return sums + multiplyBytePairs(u, s);
}

Expr CpuTarget::startDot(Emitter &e) const {
  return dotsIntoWords ? e.constant(e.i32, 0, lanes)
                       : e.constant(e.i16, 0, 2 * lanes);
}

Expr CpuTarget::finishDot(Expr sums) const {
  if (dotsIntoWords)
    return sums;
  Emitter &e = sums.getEmitter();
  Expr words = sums.bitcast(e.i32);
  if (!isX86)
    return (words << 16).shiftRightSigned(16) + words.shiftRightSigned(16);
  return multiplyWordPairs(sums, e.constant(e.i16, 1, sums.lanes()));
}

Expr CpuTarget::pin(Expr vector) const {
  Emitter &e = vector.getEmitter();
  StringRef constraints = !isX86 ? "=w,0" : lanes == 16 ? "=v,0" : "=x,0";
  return e.wrap(LLVM::InlineAsmOp::create(
                    e, vector.get().getType(), vector.get(), "", constraints,
                    /*has_side_effects=*/false, /*is_align_stack=*/false,
                    LLVM::tailcallkind::TailCallKind::None, {}, {})
                    .getRes());
}
