//===- MmaPlan.cpp - How tensor cores multiply two formats ----------------===//

#include "MmaPlan.h"

using namespace mlir;
using namespace mlir::qnt;

static std::optional<ElementKind> findByteOperand(const Scheme &lhs,
                                                  const Scheme &rhs) {
  if (lhs.store != StoreKind::Native || lhs.mode != ModeKind::Symmetric ||
      rhs.mode != ModeKind::Symmetric)
    return std::nullopt;
  if (lhs.isSymmetricInteger() && rhs.isSymmetricInteger())
    return ElementKind::I8;
  if (lhs.value == ValueKind::E4M3 && rhs.value == ValueKind::E4M3)
    return ElementKind::F8E4M3FN;
  return std::nullopt;
}

MmaPlan::MmaPlan(const MatmulProblem &problem, const GpuTarget &gpu)
    : operand(problem.lhsElement), sizeK(problem.sizeK), isPlain(!problem.rhs),
      kIsLast(problem.kIsLast) {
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
  } else {
    planPanels(problem, gpu);
  }
}

void MmaPlan::planPanels(const MatmulProblem &problem, const GpuTarget &gpu) {
  const Scheme *lhs = problem.lhs, &rhs = *problem.rhs;
  if (lhs)
    operand = findByteOperand(*lhs, rhs).value_or(ElementKind::F32);
  segment = getSegmentLength(lhs ? getBlockExtent(*lhs, 0) : wholeAxis,
                             getBlockExtent(rhs, !kIsLast), sizeK);
  // Longer sums of bytes could overflow `i32`.
  constexpr int64_t longest = (1 << 17) - 1;
  if (operand == ElementKind::F32)
    reason = "tensor cores need activations of f16 or bf16, or native int8 or "
             "e4m3 ones with symmetric weights of the same kind";
  else if (operand == ElementKind::F8E4M3FN && !gpu.multipliesFp8)
    reason = "this chip doesn't multiply FP8";
  else if (operand == ElementKind::I8 && segment == wholeAxis &&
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
  canBeUnscaled = rhs.mode != ModeKind::Lookup || rhs.table.size() == 16;
  parameterBytes =
      getInfo(getElementKind(rhs.scale)).bytes * (1 + rhs.hasZeros());
  span = std::max(kPerWord, 16 / getOperandBytes());
  if (!dividesSegment(getKPerStep()))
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
  int64_t folded = countFoldedSteps(rows);
  int64_t forTail = divides(steps * folded * getKPerStep()) ? 0
                    : divides(span)                         ? 2
                                                            : 8;
  if (folded > 1)
    return 28 + forTail + columns +
           steps * (folded * span * columns * weightBits / 256 + span / 2 +
                    2 * countGroups(columns * parameterBytes, 32));
  // FP8 is widened on both sides, and `f32` split.
  bool isConverted =
      operand == ElementKind::F8E4M3FN || operand == ElementKind::F32;
  int64_t forAddressesAndDecoding = forTail + (isConverted ? 52 : 40);
  int64_t rowGroups = countGroups(rows, 8), sums = rowGroups * columns / 4;
  int64_t loaded =
      steps * span *
      (columns * weightBits / 256.0 + rowGroups * getOperandBytes() / 4.0);
  if (segment == wholeAxis)
    return forAddressesAndDecoding + sums + loaded;
  int64_t blocks = std::min(steps, countGroups(steps * getKPerStep(), segment));
  int64_t parameters = countGroups(columns * parameterBytes, 32) +
                       (isHalf() ? 0 : 2 * rowGroups);
  return forAddressesAndDecoding + sums + loaded + blocks * parameters +
         columns / 8 + 4 * rowGroups;
}

StringRef qnt::findPrefillObstacle(const MatmulProblem &problem,
                                   const GpuTarget &gpu) {
  MmaPlan plan(problem, gpu);
  // The batch kernel has given this reason.
  if (!plan.reason.empty())
    return otherFormats;
  return plan.suitsPrefill()
             ? ""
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
