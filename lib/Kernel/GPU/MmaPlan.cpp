//===- MmaPlan.cpp - How tensor cores multiply two formats ----------------===//

#include "MmaPlan.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qnt;

/// Whether a stage has several scales of the weights, all powers of two.
static bool hasExponentsInStage(const MatmulProblem &problem) {
  const Scheme &rhs = *problem.rhs;
  return rhs.value == ValueKind::E2M1 && rhs.scale == ScaleKind::UE8M0 &&
         getBlockExtent(rhs, !problem.kIsLast) == 32 &&
         !isAtMost(problem.sizeK, MmaPlan::stageBytes);
}

/// Only `wgmma` multiplies FP8 faster than 16 bits, so only there are narrower
/// weights turned into it.
static std::optional<ElementKind> findByteOperand(const MatmulProblem &problem,
                                                  const GpuTarget &gpu,
                                                  bool usesWarpgroups) {
  const Scheme &lhs = *problem.lhs, &rhs = *problem.rhs;
  if (lhs.store != StoreKind::Native || lhs.mode != ModeKind::Symmetric ||
      rhs.mode != ModeKind::Symmetric)
    return std::nullopt;
  auto isMultiple = [](int64_t block, int64_t length) {
    return block == wholeAxis || block % length == 0;
  };
  int64_t lhsBlock = getBlockExtent(lhs, 0),
          rhsBlock = getBlockExtent(rhs, !problem.kIsLast),
          segment = getSegmentLength(lhsBlock, rhsBlock, problem.sizeK);
  // A step of bytes takes a word or more from each of four threads.
  int64_t step = std::max<int64_t>(32, 128 / Field(rhs).bits);
  if (lhs.isSymmetricInteger() &&
      (rhs.isTernary() ||
       (rhs.isSymmetricInteger() && isMultiple(segment, step))))
    return ElementKind::I8;
  if (lhs.value != ValueKind::E4M3 || !gpu.multipliesFp8)
    return std::nullopt;
  bool widens = usesWarpgroups && rhs.getValueInfo().bits <= 4 &&
                !Field(rhs).isSplit() && isMultiple(segment, step);
  return widens || (rhs.value == ValueKind::E4M3 && isMultiple(segment, 32))
             ? std::optional(ElementKind::F8E4M3FN)
             : std::nullopt;
}

/// The most significant bits that a scheme's values have, with or without their
/// scales.
static int64_t countSignificantBits(const Scheme &scheme, bool isScaled) {
  if (scheme.mode != ModeKind::Symmetric)
    return FLT_MANT_DIG;
  const ValueInfo &value = scheme.getValueInfo();
  int64_t own = value.floatKind
                    ? getFloatFormat(*value.floatKind).mantissaBits + 1
                    : llvm::Log2_64_Ceil(uint64_t(value.max) + 1);
  int64_t scale = getFloatFormat(getElementKind(scheme.scale)).mantissaBits;
  return own + (isScaled && scale ? scale + 1 : 0);
}

MmaPlan::MmaPlan(const MatmulProblem &problem, const GpuTarget &gpu,
                 MmaKind kind)
    : kind(kind), operand(problem.lhsElement), sizeK(problem.sizeK),
      isPlain(!problem.rhs), kIsLast(problem.kIsLast) {
  if (!gpu.hasTensorCores) {
    reason = "tensor cores need sm_80 or newer";
  } else if (isPlain) {
    if (problem.lhs || problem.rhsElement != operand)
      reason =
          "tensor cores need a plain right side to have the left side's type";
    span = 16 / getOperandBytes();
    weightBits = 8 * getOperandBytes();
    canBeUnscaled = true;
  } else if (!problem.layout || problem.getForm() != PanelForm::Words) {
    reason = otherFormats;
  } else if (kind == MmaKind::Scaled) {
    planScaled(problem);
  } else {
    planPanels(problem, gpu);
  }
}

void MmaPlan::planSplit(const MatmulProblem &problem) {
  // Two terms a side lose 2^-15 of a product, which is half the bound here.
  constexpr int64_t shortestForTwo = 1024, bitsPerTerm = 8;
  const Scheme *lhs = problem.lhs, rhs = problem.rhs->flatten();
  operand = ElementKind::BF16;
  isSplit = true;
  mostTerms = sizeK != dynamicExtent && sizeK >= shortestForTwo ? 2 : 3;
  scalesLhs = lhs && lhs->mode == ModeKind::Symmetric &&
              getBlockExtent(*lhs, 0) == wholeAxis;
  // An infinity must be in the last term, which meets only a weight's first.
  bool isExact = lhs && lhs->value != ValueKind::E5M2 &&
                 (scalesLhs || !lhs->hasGlobal()) &&
                 countSignificantBits(*lhs, !scalesLhs) <= bitsPerTerm;
  lhsTerms = isExact ? 1 : mostTerms;
  // Weights of a byte would be scaled in `f32`, with any global scale.
  isExact = countSignificantBits(rhs, /*isScaled=*/true) <= bitsPerTerm &&
            (rhs.scale == ScaleKind::UE8M0 || rhs.scale == ScaleKind::UE4M3) &&
            (!rhs.hasGlobal() || rhs.getValueInfo().bits < 8);
  scaledWeightTerms = isExact ? 1 : mostTerms;
  if (rhs.value == ValueKind::E5M2)
    reason = "weights of e5m2 need activations of f16 or bf16";
}

void MmaPlan::planScaled(const MatmulProblem &problem) {
  const Scheme *lhs = problem.lhs, &rhs = *problem.rhs;
  bool isFp4 = rhs.value == ValueKind::E2M1;
  operand = isFp4 ? ElementKind::F4E2M1FN : ElementKind::F8E4M3FN;
  weightBits = isFp4 ? 4 : 8;
  span = 2 * getKPerWord();
  segment = getBlockExtent(rhs, !kIsLast);
  scalesLhs = true;
  bool isMx = (isFp4 || rhs.value == ValueKind::E4M3) && segment == 32 &&
              rhs.scale == ScaleKind::UE8M0,
       isNv = isFp4 && segment == 16 && rhs.scale == ScaleKind::UE4M3;
  if (!(isMx || isNv) || !lhs || lhs->value != rhs.value ||
      lhs->scale != rhs.scale || getBlockExtent(*lhs, 0) != segment ||
      lhs->hasZeros() || rhs.hasZeros() || lhs->packedAxis != -1 ||
      lhs->getValuesPerUnit() * weightBits !=
          8 * getInfo(lhs->getUnitKind()).bytes ||
      sizeK <= segment || !divides(getKPerStep()))
    reason = otherFormats;
}

void MmaPlan::planPanels(const MatmulProblem &problem, const GpuTarget &gpu) {
  const Scheme *lhs = problem.lhs, rhs = problem.rhs->flatten();
  hasSuperBlocks = problem.rhs->hasSuperBlocks();
  hasZeros = rhs.hasZeros();
  scalesLhs = lhs != nullptr;
  if (lhs)
    operand = findByteOperand(problem, gpu, kind == MmaKind::Warpgroup)
                  .value_or(ElementKind::F32);
  if (operand == ElementKind::F32)
    planSplit(problem);
  widensToFp8 =
      operand == ElementKind::F8E4M3FN && rhs.value != ValueKind::E4M3;
  foldsExponents = widensToFp8 && hasExponentsInStage(problem);
  int64_t block = foldsExponents ? stageBytes : getBlockExtent(rhs, !kIsLast);
  segment = getSegmentLength(scalesLhs ? getBlockExtent(*lhs, 0) : wholeAxis,
                             block, sizeK);
  // Longer sums of bytes could overflow `i32`.
  constexpr int64_t longest = (1 << 17) - 1;
  if (operand == ElementKind::I8 && segment == wholeAxis &&
      !isAtMost(sizeK, longest))
    reason =
        "sums of bytes need scales along K, or a static K of at most 131071";
  if (!reason.empty())
    return;

  auto dividesSegment = [&](int64_t length) {
    return segment == wholeAxis || segment % length == 0;
  };
  // Activations come in loads of 16 bytes, or else of 8.
  int64_t kPerWord = problem.layout->kPerWord;
  weightBits = 32 / kPerWord;
  canBeUnscaled =
      rhs.mode != ModeKind::Lookup || (rhs.table.size() == 16 && !isSplit);
  parameterBytes =
      getInfo(getElementKind(rhs.scale)).bytes * (1 + rhs.hasZeros());
  span = std::max(kPerWord, 16 / getOperandBytes());
  // Where fields are split, a step is a whole step of the panels.
  if (!dividesSegment(getKPerStep()) &&
      !(isHalf() && problem.layout->field.isSplit()))
    span = std::max(kPerWord, 8 / getOperandBytes());
  if (!dividesSegment(isHalf() ? 16 : getKPerStep()))
    reason = "a scale changes within a step of the tensor cores along K";
}

int64_t MmaPlan::countFoldedSteps(int64_t rows) const {
  int64_t step = getKPerStep();
  if (!isHalf() || !canBeUnscaled || segment == wholeAxis ||
      (segment % step != 0 && (step % segment != 0 || segment % span != 0)))
    return 1;
  auto places = int64_t(llvm::PowerOf2Ceil(rows)) * countGroups(step, segment);
  return std::max<int64_t>(8 / places, 1);
}

/// The constants are what `ptxas -v` reports beyond the loads and the sums.
int64_t MmaPlan::countRegisters(int64_t rows, int64_t columns,
                                int64_t steps) const {
  if (kind == MmaKind::Scaled)
    return 64 + countGroups(rows, 8) * (columns / 4 + 8);
  int64_t folded = countFoldedSteps(rows);
  int64_t forTail = divides(steps * folded * getKPerStep()) ? 0
                    : divides(span)                         ? 2
                                                            : 8;
  if (folded > 1)
    return 28 + forTail + columns +
           steps * (folded * span * columns * weightBits / 256 +
                    lhsTerms * span / 2 +
                    2 * countGroups(columns * parameterBytes, 32));
  // FP8 is widened on both sides, and `f32` split.
  bool isConverted =
      operand == ElementKind::F8E4M3FN || operand == ElementKind::F32;
  int64_t forAddressesAndDecoding = forTail + (isConverted ? 52 : 40);
  int64_t rowGroups = countGroups(rows, 8), sums = rowGroups * columns / 4;
  int64_t loaded = steps * span *
                   (columns * weightBits / 256.0 +
                    lhsTerms * rowGroups * getOperandBytes() / 4.0);
  if (segment == wholeAxis)
    return forAddressesAndDecoding + sums + loaded;
  int64_t blocks = std::min(steps, countGroups(steps * getKPerStep(), segment));
  int64_t parameters = countGroups(columns * parameterBytes, 32) +
                       (isHalf() ? 0 : 2 * rowGroups);
  return forAddressesAndDecoding + sums + loaded + blocks * parameters +
         columns / 8 + (isSplit && hasZeros ? 8 : 4) * rowGroups;
}

StringRef qnt::findPrefillObstacle(const MmaPlan &plan) {
  // The batch kernel has given this reason.
  if (!plan.reason.empty())
    return otherFormats;
  return plan.suitsPrefill() ? ""
         : plan.kind == MmaKind::Warpgroup
             ? "scales must change only every 32 elements of K"
             : "scales must change only every 128 elements of K";
}

StringRef qnt::checkPrefillTiling(const MatmulProblem &, const GpuTarget &gpu,
                                  KernelAttr kernel) {
  int64_t rows = kernel.getRows(), columns = kernel.getColumns();
  if (kernel.getWarps() != 8 || (columns != 128 && columns != 256) ||
      rows % 16 != 0 || !isWithin(rows * columns, 1, 256 * 128))
    return "expected 8 warps, and 128 columns by up to 256 rows or 256 by up "
           "to 128, in multiples of 16";
  return MmaPlan::countSharedBytes(rows, columns, 1) > gpu.sharedBytes
             ? "its sums don't fit in shared memory"
             : "";
}
