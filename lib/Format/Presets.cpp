//===- Presets.cpp - Named schemes and their recipes ----------------------===//

#include "Format/Rules.h"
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

ArrayRef<Preset> qnt::getPresets() {
  using V = ValueKind;
  using S = ScaleKind;
  using St = StoreKind;
  static const Preset presets[] = {
      {"bitnet", makeScheme(V::Q2S, {}, S::F32, St::PackedU32)},
      {"int8", makeScheme(V::Q8S, {wholeAxis}, S::F32, St::Native)},
      {"int4", makeScheme(V::Q4F, {32}, S::F16, St::PackedU32)},
      {"fp8", makeScheme(V::E4M3, {}, S::F32, St::Native)},
      {"nvfp4", makeNvfp4()},
      {"mxfp4", makeScheme(V::E2M1, {32}, S::UE8M0, St::PackedNative)},
      {"mxfp6", makeScheme(V::E2M3, {32}, S::UE8M0, St::PackedU32)},
      {"mxfp8", makeScheme(V::E4M3, {32}, S::UE8M0, St::Native)},
      {"nf4", makeNf4()}};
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
  // `min_max` wastes half a step at each end, which matters with few codes.
  if (llvm::is_contained({ValueKind::Q3F, ValueKind::Q4F, ValueKind::Q5F},
                         scheme.value) &&
      !scheme.block.empty() && !llvm::is_contained(scheme.block, wholeAxis) &&
      !errorToBool(checkCalibration(scheme, Calibration::SignedMax)))
    recipe.calibration = Calibration::SignedMax;
  if (scheme == makeNvfp4())
    recipe.scaleRounding = ScaleRounding::Nearest;
  return recipe;
}
