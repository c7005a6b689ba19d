//===- FoldedSteps.cpp - Several steps of few rows in one operand ---------===//
//
// The eight places for rows hold *cells*: one row's activations for a stretch
// of K that has one scale. Every step of a fold is multiplied by all eight, and
// only the places of its own cells are kept. So a fold takes one load of
// activations, and each thread needs only the scales of its two places.
//
//===----------------------------------------------------------------------===//

#include "WarpSums.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// As a thread has loaded it.
struct Fold {
  /// For each step.
  SmallVector<Exprs, 8> words;
  /// For each term.
  Exprs activations;
  /// For the thread's first place, and for its second if that has others.
  SmallVector<Exprs, 2> parameters;
};

class FoldingWarp : public WarpSums {
public:
  FoldingWarp(const MmaMatmul &matmul, const WarpColumns &columns, Expr batch,
              Expr firstRow)
      : matmul(matmul), columns(columns), e(matmul.e),
        rows(llvm::PowerOf2Ceil(matmul.kernel.getRows())),
        steps(matmul.plan.countFoldedSteps(rows)),
        kPerStep(matmul.plan.getKPerStep()), kPerFold(steps * kPerStep),
        kPerCell(std::min(kPerStep, matmul.plan.segment)),
        line(matmul.getLine(batch, firstRow + columns.row % rows)) {}

  Exprs getEmpty() const override {
    return Exprs(4 * columns.tiles, e.constant(e.f32, 0));
  }
  Exprs add(Expr index, int64_t folds, bool isAligned,
            Exprs totals) const override;
  Exprs finish(Exprs totals) const override;

private:
  /// Where a place's cell starts in its fold.
  Expr findCell(Expr place) const { return place / rows * kPerCell; }
  Fold load(Expr index, int64_t length, int64_t offset, bool isAligned) const;
  void addFold(const Fold &fold, MutableArrayRef<Expr> totals) const;

  const MmaMatmul &matmul;
  const WarpColumns &columns;
  Emitter &e;
  int64_t rows, steps, kPerStep, kPerFold, kPerCell;
  Exprs line;
};

} // namespace

Fold FoldingWarp::load(Expr index, int64_t length, int64_t offset,
                       bool isAligned) const {
  Fold fold;
  Expr own = findCell(columns.row) / kPerStep * kPerStep +
             columns.span * matmul.plan.span;
  for (int64_t term : llvm::seq(matmul.plan.lhsTerms))
    fold.activations.push_back(matmul.loadActivations(
        line, {index, length, offset, own, kPerFold}, isAligned, term));
  bool areAlike = rows > 1 || matmul.plan.segment % (2 * kPerCell) == 0;
  for (int64_t second : llvm::seq(areAlike ? 1 : 2))
    fold.parameters.push_back(columns.loadParameters(
        {index, length, offset, findCell(columns.span * 2 + second),
         kPerFold}));
  for (int64_t step : llvm::seq(steps))
    fold.words.push_back(columns.loadWords(
        columns.locate(index, length, offset + step * kPerStep)));
  return fold;
}

void FoldingWarp::addFold(const Fold &fold,
                          MutableArrayRef<Expr> totals) const {
  Expr isInCell = equal(columns.span * matmul.plan.span / kPerCell,
                        findCell(columns.row) % kPerStep / kPerCell);
  SmallVector<Exprs, 3> terms;
  for (Expr words : fold.activations)
    terms.push_back(matmul.arrange(
        kPerCell < kPerStep ? select(isInCell, words, 0) : words));
  auto multiply = [&](ArrayRef<Expr> weights) {
    Exprs accumulators(4, e.constant(e.f32, 0));
    for (size_t product : llvm::seq(weights.size() / 4))
      for (ArrayRef<Expr> activations : terms)
        matmul.gpu.mmaSync(matmul.plan.operand, weights.slice(4 * product, 4),
                           activations.slice(2 * product, 2), accumulators);
    return accumulators;
  };
  SmallVector<SmallVector<Parameters>, 2> prepared;
  for (const Exprs &stored : fold.parameters)
    prepared.push_back(columns.prepare(stored));
  auto getParameters = [&](int64_t total) {
    return prepared[total % prepared.size()][total / 2];
  };

  int64_t placesPerStep = 8 / steps;
  for (int64_t step : llvm::seq(steps)) {
    int64_t first = step * placesPerStep;
    Expr isOwn = equal(columns.span / countGroups(placesPerStep, 2),
                       first / std::max<int64_t>(placesPerStep, 2));
    for (int64_t tile : llvm::seq(columns.tiles)) {
      Exprs accumulators = multiply(columns.decode(fold.words[step], {}, tile));
      for (int64_t i : llvm::seq(4 * tile, 4 * tile + 4))
        if (placesPerStep > 1 || i % 2 == step % 2)
          totals[i] = select(
              isOwn,
              fma(accumulators[i % 4], getParameters(i).scale, totals[i]),
              totals[i]);
    }
  }
  if (!matmul.hasZeros())
    return;
  // Zeros are multiplied by the sums of the activations.
  Exprs plainSums =
      multiply(Exprs(2 * terms[0].size(), matmul.fragments->getOnes()));
  for (int64_t i : llvm::seq<int64_t>(totals.size()))
    totals[i] = fma(plainSums[i % 2], getParameters(i).zero, totals[i]);
}

Exprs FoldingWarp::add(Expr index, int64_t folds, bool isAligned,
                       Exprs totals) const {
  SmallVector<Fold, 0> loaded;
  for (int64_t fold : llvm::seq(folds))
    loaded.push_back(load(index, folds * kPerFold, fold * kPerFold, isAligned));
  matmul.gpu.finishLoads(e);
  for (const Fold &fold : loaded)
    addFold(fold, totals);
  return totals;
}

/// Leaves each row's sum in its first place.
Exprs FoldingWarp::finish(Exprs totals) const {
  for (size_t i = 0; i < totals.size(); i += rows == 1 ? 2 : 1) {
    if (rows == 1)
      totals[i] = totals[i] + totals[i + 1];
    for (int64_t mask = countGroups(rows, 2); mask < 4; mask *= 2)
      totals[i] = totals[i] + matmul.gpu.shuffleXor(totals[i], mask);
  }
  return totals;
}

std::unique_ptr<WarpSums> qnt::createFoldedSums(const MmaMatmul &matmul,
                                                const WarpColumns &columns,
                                                Expr batch, Expr firstRow) {
  return std::make_unique<FoldingWarp>(matmul, columns, batch, firstRow);
}
