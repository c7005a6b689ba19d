//===- Plans.cpp - Choices that kernels make and remarks explain ----------===//

#include "qnt/Format/Plans.h"

#include "qnt/Format/Storage.h"

using namespace mlir;
using namespace mlir::qnt;

bool qnt::formsGroups(int64_t width, int64_t lanes, Calibration calibration) {
  return !takesMean(calibration) && lanes > 1 && width > 1 && width <= 256 &&
         (width % lanes == 0 || lanes % width == 0);
}

StringRef qnt::findWhyTwoPasses(const Scheme &scheme, int64_t rank,
                                int64_t lanes, Calibration calibration) {
  if (scheme.level == LevelKind::Tensor)
    return "one scale covers the whole tensor";
  if (scheme.block.size() > 1)
    return "blocks span several lines";
  if (scheme.packedAxis != -1)
    return "units span several lines";
  int64_t width = scheme.block.back();
  if (width == 1)
    return "blocks are single elements";
  if (rank == 1 && width > 4096)
    return "the blocks are few and large, so threads share them";
  if (width != wholeAxis && width % scheme.getValuesPerUnit() != 0 &&
      !formsGroups(width, lanes, calibration))
    return "units span several blocks";
  return "";
}

static constexpr int64_t shortestSegment = 16;

SumPlan::SumPlan(const Scheme *lhs, const Scheme *rhs, bool transposeRhs,
                 int64_t depth) {
  if (!lhs || !rhs || !lhs->isSymmetricInteger() ||
      !rhs->isSymmetricInteger()) {
    reason = "not both sides are symmetric integers";
    return;
  }
  int64_t length = getSegmentLength(getBlockExtent(*lhs, 0),
                                    getBlockExtent(*rhs, !transposeRhs), depth);
  sumsIntegers = length >= shortestSegment;
  if (sumsIntegers)
    segment = length;
  else
    reason = "a scale changes within every 16 elements of K";
}

bool qnt::multipliesCodes(const Scheme *lhs, const Scheme &rhs) {
  return lhs && lhs->isSymmetricInteger() && WeightBytes::of(rhs) &&
         (rhs.isTernary() || getBlockExtent(*lhs, 0) >= shortestSegment);
}

bool qnt::suitsTables(const Scheme *lhs, const Scheme &rhs, PanelForm form,
                      int64_t segment) {
  if (!rhs.isTernary() || form != PanelForm::Words)
    return false;
  // Sums are scaled between steps of 32, and integer ones must fit in 16 bits.
  double largest = multipliesCodes(lhs, rhs) ? -lhs->getValueInfo().min : 0;
  return segment == wholeAxis || (segment % 32 == 0 && segment >= 64 &&
                                  double(segment) * largest <= INT16_MAX);
}

bool qnt::quantizesInEachBlock(const Scheme &lhs, Calibration calibration,
                               ArrayRef<int64_t> lhsShape, int64_t columns) {
  int64_t depth = lhsShape.back();
  return lhs.isSymmetricInteger() && lhs.level == LevelKind::Block &&
         getBlockExtent(lhs, 0) == wholeAxis && lhs.block.size() == 1 &&
         !takesMean(calibration) &&
         llvm::all_of(lhsShape.drop_back(), [](int64_t n) { return n == 1; }) &&
         depth > 0 && depth <= 16384 && columns > 0 &&
         columns <= (56 << 20) / depth;
}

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

MmaPlan::MmaPlan(const Scheme *lhs, ElementKind element, const Scheme &rhs,
                 bool depthIsLast, int64_t depth, bool multipliesFp8)
    : operand(lhs ? findByteOperand(*lhs, rhs).value_or(ElementKind::F32)
                  : element),
      depth(depth) {
  // Longer sums of bytes could overflow `i32`.
  constexpr int64_t longest = (1 << 17) - 1;
  if (operand == ElementKind::F32)
    reason = "tensor cores need activations of f16 or bf16, or native int8 or "
             "e4m3 ones with symmetric weights of the same kind";
  else if (operand == ElementKind::F8E4M3FN && !multipliesFp8)
    reason = "this chip doesn't multiply FP8";
  else if (depth < 1 || depth > longest)
    reason = "tensor cores need a static K of 1 to 131071";
  if (!reason.empty())
    return;
  segment = getSegmentLength(lhs ? getBlockExtent(*lhs, 0) : wholeAxis,
                             getBlockExtent(rhs, !depthIsLast), depth);
  auto divides = [&](int64_t length) {
    return segment == wholeAxis || segment % length == 0;
  };
  // Activations come in loads of 16 bytes, or else of 8.
  int64_t wordDepth = PanelLayout(rhs, depthIsLast).wordDepth;
  weightBits = 32 / wordDepth;
  canBeUnscaled = rhs.mode != ModeKind::Lookup || rhs.table.size() == 16;
  parameterBytes =
      getInfo(getElementKind(rhs.scale)).bytes * (1 + rhs.hasZeros());
  span = std::max(wordDepth, 16 / getOperandBytes());
  if (!divides(getStepDepth()))
    span = std::max(wordDepth, 8 / getOperandBytes());
  if (!divides(isHalf() ? 16 : getStepDepth()))
    reason = "a scale changes within a step of the tensor cores along K";
}

int64_t MmaPlan::countFoldedSteps(int64_t rows) const {
  int64_t step = getStepDepth();
  if (!isHalf() || !canBeUnscaled || segment == wholeAxis ||
      (segment % step != 0 && (step % segment != 0 || segment % span != 0)))
    return 1;
  auto places = int64_t(llvm::PowerOf2Ceil(rows)) * countGroups(step, segment);
  return std::max<int64_t>(8 / places, 1);
}

int64_t MmaPlan::countRegisters(int64_t rows, int64_t columns,
                                int64_t steps) const {
  int64_t folded = countFoldedSteps(rows);
  int64_t forTail = depth % (steps * folded * getStepDepth()) == 0 ? 0
                    : depth % span == 0                            ? 2
                                                                   : 8;
  if (folded > 1)
    return 28 + forTail + columns +
           steps * (folded * span * columns * weightBits / 256 + span / 2 +
                    2 * countGroups(columns * parameterBytes, 32));
  // FP8 is widened on both sides.
  int64_t forAddressesAndDecoding =
      forTail + (operand == ElementKind::F8E4M3FN ? 52 : 40);
  int64_t eights = countGroups(rows, 8), sums = eights * columns / 4;
  int64_t loaded =
      steps * span *
      (columns * weightBits / 256.0 + eights * getOperandBytes() / 4.0);
  if (segment == wholeAxis)
    return forAddressesAndDecoding + sums + loaded;
  int64_t blocks =
      std::min(steps, countGroups(steps * getStepDepth(), segment));
  int64_t parameters =
      countGroups(columns * parameterBytes, 32) + (isHalf() ? 0 : 2 * eights);
  return forAddressesAndDecoding + sums + loaded + blocks * parameters +
         columns / 8 + 4 * eights;
}
