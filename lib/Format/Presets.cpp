//===- Presets.cpp - Named schemes and their recipes ----------------------===//

#include "Format/Rules.h"
#include "Format/Search.h"
#include "qnt/Format/Scheme.h"

using namespace mlir;
using namespace mlir::qnt;

static Scheme makeScheme(ValueKind value, Shape block, ScaleKind scale,
                         StoreKind store) {
  Scheme scheme;
  scheme.value = value;
  scheme.level = block.empty() ? LevelKind::Tensor : LevelKind::Block;
  scheme.block = std::move(block);
  scheme.scale = scale;
  scheme.store = store;
  return scheme;
}

static Scheme makeNvfp4() {
  Scheme scheme = makeScheme(ValueKind::E2M1, {16}, ScaleKind::UE4M3,
                             StoreKind::PackedNative);
  scheme.level = LevelKind::BlockTensor;
  return scheme;
}

static Scheme makeNf4() {
  Scheme scheme =
      makeScheme(ValueKind::U4, {64}, ScaleKind::F32, StoreKind::PackedU32);
  scheme.mode = ModeKind::Lookup;
  // The NormalFloat quantiles of QLoRA, as bitsandbytes stores them.
  scheme.table = {-1.0F,
                  -0.6961928009986877F,
                  -0.5250730514526367F,
                  -0.39491748809814453F,
                  -0.28444138169288635F,
                  -0.18477343022823334F,
                  -0.09105003625154495F,
                  0.0F,
                  0.07958029955625534F,
                  0.16093020141124725F,
                  0.24611230194568634F,
                  0.33791524171829224F,
                  0.44070982933044434F,
                  0.5626170039176941F,
                  0.7229568362236023F,
                  1.0F};
  return scheme;
}

static Scheme withOffsets(Scheme scheme) {
  scheme.mode = ModeKind::Offset;
  return scheme;
}

static Scheme withTable(Scheme scheme, ArrayRef<float> table) {
  scheme.mode = ModeKind::Lookup;
  scheme.table.assign(table);
  return scheme;
}

/// GGUF's types have scales of `f16`, for a block or for 256 values.
static Scheme makeGguf(ValueKind value, int64_t block,
                       ScaleKind scale = ScaleKind::F16) {
  unsigned bits = getInfo(value).bits;
  Scheme scheme = makeScheme(value, {block}, scale,
                             bits == 8        ? StoreKind::Native
                             : 32 % bits == 0 ? StoreKind::PackedU32
                                              : StoreKind::PackedBits);
  if (getIntegerInfo(scale)) {
    scheme.level = LevelKind::SuperBlock;
    scheme.superBlock = {256};
    scheme.globalScale = ScaleKind::F16;
  }
  return scheme;
}

ArrayRef<Preset> qnt::getPresets() {
  using V = ValueKind;
  using S = ScaleKind;
  using St = StoreKind;
  constexpr float nonLinear[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};
  static const Preset presets[] = {
      {"bitnet", makeScheme(V::Q2S, {}, S::F32, St::PackedU32)},
      {"int8", makeScheme(V::Q8S, {wholeAxis}, S::F32, St::Native)},
      {"int4", makeScheme(V::Q4F, {32}, S::F16, St::PackedU32)},
      {"fp8", makeScheme(V::E4M3, {}, S::F32, St::Native)},
      {"nvfp4", makeNvfp4()},
      {"mxfp4", makeScheme(V::E2M1, {32}, S::UE8M0, St::PackedNative)},
      {"mxfp6", makeScheme(V::E2M3, {32}, S::UE8M0, St::PackedU32)},
      {"mxfp8", makeScheme(V::E4M3, {32}, S::UE8M0, St::Native)},
      {"nf4", makeNf4()},
      {"q4_0", makeGguf(V::Q4F, 32)},
      {"q4_1", withOffsets(makeGguf(V::U4, 32))},
      {"q5_0", makeGguf(V::Q5F, 32)},
      {"q5_1", withOffsets(makeGguf(V::U5, 32))},
      // ggml's kernels negate codes, and so can't take -128.
      {"q8_0", makeGguf(V::Q8S, 32)},
      {"q2_k", withOffsets(makeGguf(V::U2, 16, S::U4))},
      {"q3_k", makeGguf(V::Q3F, 16, S::Q6F)},
      {"q4_k", withOffsets(makeGguf(V::U4, 32, S::U6))},
      {"q5_k", withOffsets(makeGguf(V::U5, 32, S::U6))},
      {"q6_k", makeGguf(V::Q6F, 16, S::Q8F)},
      {"iq4_nl", withTable(makeGguf(V::U4, 32), nonLinear)},
      {"iq4_xs", withTable(makeGguf(V::U4, 32, S::Q6F), nonLinear)},
      {"q1_0", withTable(makeGguf(V::U1, 128), {-1, 1})},
      {"q2_0", makeGguf(V::Q2F, 64)}};
  return presets;
}

std::optional<Scheme> qnt::lookupPreset(StringRef name) {
  for (const Preset &preset : getPresets())
    if (preset.name == name)
      return preset.scheme;
  return std::nullopt;
}

Calibration qnt::getDefaultCalibration(const Scheme &scheme) {
  // `min_max` would turn almost all Gaussian weights into zeros.
  return scheme.isTernary() ? Calibration::Ternary : Calibration::MinMax;
}

Recipe qnt::getDefaultRecipe(const Scheme &scheme) {
  Recipe recipe;
  recipe.calibration = getDefaultCalibration(scheme);
  // Longer blocks take long to search, and floats of 8 bits gain little.
  const ValueInfo &value = scheme.getValueInfo();
  if (!scheme.isTernary() && (value.bits < 8 || !value.isFloat()) &&
      scheme.getBlockSize().value_or(INT64_MAX) <= longestStagedBlock &&
      !errorToBool(checkCalibration(scheme, Calibration::Search)))
    recipe.calibration = Calibration::Search;
  if (scheme == makeNvfp4())
    recipe.scaleRounding = ScaleRounding::Nearest;
  return recipe;
}
