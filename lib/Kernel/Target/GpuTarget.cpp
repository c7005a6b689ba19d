//===- GpuTarget.cpp - An NVIDIA GPU and its primitives -------------------===//

#include "GpuTarget.h"

#include "CpuTarget.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
struct Chip {
  StringLiteral name;
  int capability, ptxVersion, multiprocessors, sharedKiB;
};
} // namespace

/// Each has the oldest PTX version that serves, so that old drivers load it.
static constexpr Chip chips[] = {
    {"sm_75", 75, 70, 72, 64},     {"sm_80", 80, 74, 108, 163},
    {"sm_86", 86, 74, 84, 99},     {"sm_89", 89, 81, 128, 99},
    {"sm_90", 90, 78, 132, 227},   {"sm_90a", 90, 80, 132, 227},
    {"sm_100", 100, 86, 148, 227}, {"sm_100a", 100, 86, 148, 227},
    {"sm_120", 120, 87, 170, 99},  {"sm_120a", 120, 87, 170, 99}};

Expected<GpuTarget> GpuTarget::create(StringRef name) {
  const Chip *chip =
      llvm::find_if(chips, [&](const Chip &c) { return c.name == name; });
  if (chip == std::end(chips))
    return makeError(
        "unknown chip '{0}'; expected one of {1}", name,
        llvm::join(llvm::map_range(
                       chips, [](const Chip &c) { return StringRef(c.name); }),
                   ", "));
  initializeBackends();
  GpuTarget target;
  target.chip = chip->name;
  target.capability = chip->capability;
  target.ptxVersion = chip->ptxVersion;
  target.multiprocessors = chip->multiprocessors;
  target.hasDependentLaunch = chip->capability >= 90;
  target.sharedBytes = chip->sharedKiB * int64_t(1024);
  target.hasTensorCores = chip->capability >= 80;
  target.multipliesFp8 = chip->capability >= 89;
  target.hasWarpgroups = chip->name == "sm_90a";
  target.convertsFp4 = chip->capability >= 100 && chip->name.ends_with("a");
  target.scalesBlocks = chip->name == "sm_120a";
  target.needsAlignedVectors = true;
  target.convertsF16 = true;
  target.hasFma = true;
  target.dividesSlowly = true;
  target.prefersTablesInMemory = true;
  return target;
}

Expected<GpuTarget> GpuTarget::forCapability(int capability) {
  for (const Chip &chip : llvm::reverse(chips))
    if (chip.name.ends_with("a") ? chip.capability == capability
                                 : chip.capability <= capability)
      return create(chip.name);
  return makeError("the GPU is an sm_{0}; expected {1} or newer", capability,
                   chips[0].name);
}

Attribute GpuTarget::getAttribute(MLIRContext *context) const {
  return NVVM::NVVMTargetAttr::get(context, /*optLevel=*/2,
                                   "nvptx64-nvidia-cuda", chip,
                                   "+ptx" + std::to_string(ptxVersion));
}

/// The generic form is unsafe here: ptxas 13.0 turns a narrow store of a
/// float's low bits into a conversion.
Expr GpuTarget::roundEven(Expr values) const {
  Emitter &e = values.getEmitter();
  Exprs results;
  for (int64_t i : llvm::seq(values.lanes()))
    results.push_back(e.intrinsic("llvm.nvvm.f2i.rn", e.i32, values.lane(i)));
  return concat(results);
}

Expr GpuTarget::encodeFloat(Expr values, ElementKind kind) const {
  Emitter &e = values.getEmitter();
  bool isFp8 = kind == ElementKind::F8E4M3FN || kind == ElementKind::F8E5M2;
  if (values.lanes() % 2 != 0 ||
      !(isFp8 ? capability >= 90
              : kind == ElementKind::F4E2M1FN && convertsFp4))
    return {};
  StringRef name = kind == ElementKind::F8E5M2 ? "llvm.nvvm.ff.to.e5m2x2.rn"
                   : kind == ElementKind::F8E4M3FN
                       ? "llvm.nvvm.ff.to.e4m3x2.rn"
                       : "llvm.nvvm.ff.to.e2m1x2.rn.satfinite";
  Exprs pairs;
  for (int64_t i = 0; i < values.lanes(); i += 2) {
    Expr pair = e.intrinsic(name, e.i16, {values.lane(i + 1), values.lane(i)});
    pairs.push_back(isFp8 ? pair : (pair | pair << 4) & 0x0F0F);
  }
  return concat(pairs).bitcast(e.i8);
}

Expr GpuTarget::roundToBf16(Expr values) const {
  if (capability < 80)
    return {};
  Emitter &e = values.getEmitter();
  Exprs results;
  for (int64_t i : llvm::seq(values.lanes()))
    results.push_back(
        packPair(ElementKind::BF16, e.constant(e.f32, 0), values.lane(i)));
  return concat(results).bitcast(e.f32);
}

Expr GpuTarget::powerOfTwo(Expr x) const {
  Emitter &e = x.getEmitter();
  return assemble(e, "ex2.approx.ftz.f32 $0, $1;", e.f32, x,
                  /*isPure=*/true)[0];
}

Expr GpuTarget::findGreatest(Expr value) const {
  Emitter &e = value.getEmitter();
  return assemble(e, "redux.sync.max.s32 $0, $1, -1;", e.i32, value)[0];
}

void GpuTarget::finishLoads(Emitter &e) const {
  NVVM::SyncWarpOp::create(e, e.constant(e.i32, -1).get());
}

Expr GpuTarget::dot(Expr sum, Expr unsignedBytes, Expr signedBytes) const {
  Emitter &e = sum.getEmitter();
  return e.wrap(NVVM::DotAccumulate4WayOp::create(
      e, e.i32, unsignedBytes.bitcast(e.i8).get(),
      NVVM::DotAccumulateType::UNSIGNED, signedBytes.bitcast(e.i8).get(),
      NVVM::DotAccumulateType::SIGNED, sum.get()));
}

static Expr shuffle(NVVM::ShflKind kind, Expr value, Expr partner) {
  Emitter &e = value.getEmitter();
  Expr words = value.bitcast(e.i32), everyLane = e.constant(e.i32, -1);
  Expr lastLane = e.constant(e.i32, GpuTarget::warpSize - 1);
  Exprs results;
  for (int64_t i : llvm::seq(words.lanes()))
    results.push_back(e.wrap(
        NVVM::ShflOp::create(e, e.i32, everyLane.get(), words.lane(i).get(),
                             partner.get(), lastLane.get(), kind, UnitAttr())));
  return concat(results).bitcast(value.getElementType());
}

Expr GpuTarget::shuffleXor(Expr value, int64_t mask) const {
  Emitter &e = value.getEmitter();
  return shuffle(NVVM::ShflKind::bfly, value, e.constant(e.i32, mask));
}

Expr GpuTarget::permuteBytes(Expr low, Expr high, int64_t selector) const {
  return permuteBytes(
      low, high, low.getEmitter().constant(low.getElementType(), selector));
}

Expr GpuTarget::permuteBytes(Expr low, Expr high, Expr selector) const {
  Emitter &e = low.getEmitter();
  return e.intrinsic("llvm.nvvm.prmt", e.i32, {low, high, selector});
}

Expr GpuTarget::maskAndSet(Expr word, int64_t mask, Expr bits) const {
  Emitter &e = word.getEmitter();
  return assemble(e, "lop3.b32 $0, $1, $2, $3, 0xEA;", e.i32,
                  {word, e.constant(e.i32, mask), bits}, /*isPure=*/true)[0];
}

Expr GpuTarget::shuffleIndex(Expr value, Expr lane) const {
  return shuffle(NVVM::ShflKind::idx, value, lane);
}

Expr GpuTarget::shareInWarp(Expr number) const {
  Emitter &e = number.getEmitter();
  return shuffleIndex(number.to(e.i32), e.constant(e.i32, 0));
}

Exprs GpuTarget::transposeInQuad(ArrayRef<Expr> own, Expr thread) const {
  Exprs words(own);
  for (int64_t mask : {1, 2}) {
    Expr isLower = equal(thread & mask, 0);
    for (int64_t low : {0L, 3 - mask}) {
      Expr &first = words[low], &second = words[low + mask];
      Expr other = shuffleXor(select(isLower, second, first), mask);
      std::tie(first, second) = std::pair(select(isLower, first, other),
                                          select(isLower, other, second));
    }
  }
  return words;
}

void GpuTarget::launchDependents(Emitter &e) const {
  NVVM::GriddepcontrolOp::create(e, NVVM::GridDepActionKind::launch_dependents);
}

void GpuTarget::waitForPreviousKernel(Emitter &e) const {
  NVVM::GriddepcontrolOp::create(e, NVVM::GridDepActionKind::wait);
}

/// The intrinsic would raise the PTX version for no reason.
void GpuTarget::prefetch(Pointer data) const {
  Expr address = data.getAddress();
  assemble(address.getEmitter(), "prefetch.L2 [$0];", {}, address);
}

void GpuTarget::prefetch(Pointer data, Expr bytes, Expr lane) const {
  constexpr int64_t lineBytes = 128;
  Emitter &e = lane.getEmitter();
  if (capability < 90 || ptxVersion < 80)
    return e.loop(lane * lineBytes, bytes, warpSize * lineBytes,
                  [&](Expr at) { prefetch(data.as(e.i8) + at); });
  e.when(equal(lane, 0) & (bytes > 0), [&] {
    assemble(e, "cp.async.bulk.prefetch.L2.global [$0], $1;", {},
             {data.getAddress(), bytes.to(e.i32)});
  });
}

void GpuTarget::prefetchToL1(Pointer data) const {
  Expr address = data.getAddress();
  assemble(address.getEmitter(), "prefetch.L1 [$0];", {}, address);
}

Expr GpuTarget::peek(Pointer data) const {
  Emitter &e = data.getAddress().getEmitter();
  Type type = data.getElementType();
  return e.wrap(LLVM::LoadOp::create(e, type, data.getAddress().get(),
                                     type.getIntOrFloatBitWidth() / 8,
                                     /*isVolatile=*/true));
}
