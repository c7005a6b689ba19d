//===- WarpSums.cpp - A warp's products for few rows ----------------------===//

#include "WarpSums.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;
using Scaling = MmaMatmul::Scaling;

namespace {

/// One step along K, as a thread has loaded it.
struct Step {
  Exprs words;
  /// For each term, and for each eight rows.
  Exprs activations;
  /// Only where they change: the weights' parameters, and the scales of this
  /// thread's two rows of each eight.
  Exprs parameters, lhsScales;
};

class StepSums : public WarpSums {
public:
  StepSums(const MmaMatmul &matmul, const WarpColumns &columns, Expr batch,
           Expr firstRow);

  Exprs getEmpty() const override;
  Exprs add(Expr index, int64_t steps, bool isAligned,
            Exprs totals) const override;

private:
  Step load(const KPosition &at, bool isAligned, bool hasParameters) const;
  Exprs loadActivations(const KPosition &at, bool isAligned) const;
  void addSteps(ArrayRef<Step> steps, MutableArrayRef<Expr> totals) const;

  const MmaMatmul &matmul;
  const WarpColumns &columns;
  Emitter &e;
  int64_t rowGroups;
  /// The rows whose activations this thread loads, and whose sums it holds.
  SmallVector<Exprs> loadedLines, summedLines;
};

} // namespace

StepSums::StepSums(const MmaMatmul &matmul, const WarpColumns &columns,
                   Expr batch, Expr firstRow)
    : matmul(matmul), columns(columns), e(matmul.e),
      rowGroups(llvm::divideCeilSigned(matmul.kernel.getRows(), 8)) {
  for (int64_t eight : llvm::seq(rowGroups)) {
    Expr first = firstRow + 8 * eight;
    loadedLines.push_back(matmul.getLine(batch, first + columns.row));
    for (int64_t second : {0, 1})
      summedLines.push_back(
          matmul.getLine(batch, first + columns.span * 2 + second));
  }
}

Step StepSums::load(const KPosition &at, bool isAligned,
                    bool hasParameters) const {
  Step step{columns.loadWords(at, isAligned), {}, {}, {}};
  if (hasParameters) {
    step.parameters = columns.loadParameters(at);
    for (const Exprs &line :
         ArrayRef(summedLines)
             .take_front(matmul.hasLhsBlocks() ? summedLines.size() : 0))
      step.lhsScales.push_back(matmul.loadLhsScale(line, at));
  }
  if (!matmul.areShared)
    step.activations = loadActivations(at, isAligned);
  return step;
}

Exprs StepSums::loadActivations(const KPosition &at, bool isAligned) const {
  Exprs words;
  for (int64_t term : llvm::seq(matmul.plan.lhsTerms))
    for (const Exprs &line : loadedLines)
      words.push_back(matmul.loadActivations(line, at, isAligned, term));
  return words;
}

/// The steps have the parameters of the first.
void StepSums::addSteps(ArrayRef<Step> steps,
                        MutableArrayRef<Expr> totals) const {
  bool scalesSums = matmul.scaling == Scaling::ToPartialSums;
  SmallVector<Parameters> prepared = columns.prepare(steps[0].parameters);
  SmallVector<Exprs> arranged(steps[0].activations.size());
  for (const Step &step : steps)
    for (auto [words, loaded] : llvm::zip(arranged, step.activations))
      words.append(matmul.arrange(loaded));
  auto multiply = [&](ArrayRef<Expr> weights,
                      MutableArrayRef<Expr> accumulators, int64_t term = 0) {
    for (size_t product : llvm::seq(weights.size() / 4))
      for (auto [index, words] : llvm::enumerate(ArrayRef(arranged).take_front(
               rowGroups * matmul.plan.countPartners(term))))
        matmul.gpu.mmaSync(matmul.plan.operand, weights.slice(4 * product, 4),
                           ArrayRef(words).slice(2 * product, 2),
                           accumulators.slice(index % rowGroups * 4, 4));
  };
  Expr nothing = e.constant(matmul.getAccumulatorType(), 0);
  // Zeros are multiplied by the sums of the activations.
  Exprs plainSums(4 * rowGroups, nothing);
  if (scalesSums && matmul.hasZeros())
    multiply(Exprs(2 * arranged[0].size(), matmul.fragments->getOnes()),
             plainSums);

  for (int64_t tile : llvm::seq(columns.tiles)) {
    Exprs accumulators(4 * rowGroups, nothing);
    MutableArrayRef<Expr> own =
        totals.slice(tile * accumulators.size(), accumulators.size());
    for (int64_t term : llvm::seq(matmul.countWeightTerms())) {
      Exprs weights;
      for (const Step &step : steps)
        weights.append(columns.decode(step.words, prepared, tile, term));
      multiply(weights, scalesSums ? accumulators : own, term);
    }
    for (size_t i = 0; scalesSums && i < accumulators.size(); ++i) {
      auto [scale, zero, unused] = prepared[2 * tile + i / 2 % 2];
      if (matmul.hasLhsBlocks())
        scale = scale * steps[0].lhsScales[i / 4 * 2 + i % 2];
      own[i] = fma(accumulators[i].to(e.f32), scale, own[i]);
      if (zero)
        own[i] = fma(plainSums[i / 4 * 4 + i % 2], zero, own[i]);
    }
  }
}

Exprs StepSums::getEmpty() const {
  Type type = matmul.getTotalType();
  return Exprs(4 * rowGroups * columns.tiles, e.constant(type, 0));
}

Exprs StepSums::add(Expr index, int64_t steps, bool isAligned,
                    Exprs totals) const {
  const MmaPlan &plan = matmul.plan;
  int64_t kPerStep = plan.getKPerStep(), length = steps * kPerStep;
  int64_t sharing = plan.segment == wholeAxis ? steps
                    : plan.segment % kPerStep == 0
                        ? std::gcd(steps, plan.segment / kPerStep)
                        : 1;
  SmallVector<Step, 0> loaded;
  for (int64_t step : llvm::seq(steps))
    loaded.push_back(
        load(columns.locate(index, length, step * kPerStep), isAligned,
             matmul.scaling != Scaling::ToResults && step % sharing == 0));
  matmul.gpu.finishLoads(e);
  for (int64_t step = 0; matmul.areShared && step < steps; ++step)
    loaded[step].activations = loadActivations(
        columns.locate(index, length, step * kPerStep), isAligned);
  for (int64_t first = 0; first < steps; first += sharing)
    addSteps(ArrayRef(loaded).slice(first, sharing), totals);
  return totals;
}

std::unique_ptr<WarpSums> WarpSums::create(const MmaMatmul &matmul,
                                           const WarpColumns &columns,
                                           Expr batch, Expr firstRow) {
  if (matmul.plan.kind == MmaKind::Scaled)
    return createScaledSums(matmul, columns, batch, firstRow);
  if (matmul.plan.countFoldedSteps(matmul.kernel.getRows()) > 1)
    return createFoldedSums(matmul, columns, batch, firstRow);
  return std::make_unique<StepSums>(matmul, columns, batch, firstRow);
}
