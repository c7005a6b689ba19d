//===- Microkernels.cpp - What the inner loops share ----------------------===//

#include "Microkernels.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

void Tile::skipWords(Expr count) {
  if (areStaged) {
    count = count * (layout->kPerWord / 4);
  } else if (layout->field.isSplit()) {
    firstWord = firstWord + count;
    return;
  }
  for (Pointer &first : weights)
    first = first + count * P::width;
}

void Tile::prefetch(Expr word, int64_t lanes) const {
  constexpr int64_t wordsAhead = 32;
  Expr own = firstWord + word;
  if (layout->field.isSplit())
    own = own * layout->field.usedBits / layout->field.bits;
  Expr later = own + wordsAhead;
  for (size_t vector = 0; vector < weights.size(); vector += P::width / lanes)
    (weights[vector] + later * P::width).prefetch();
}

Exprs Tile::loadWords(Expr word, int64_t lanes) const {
  prefetch(word, lanes);
  return llvm::map_to_vector<4>(weights, [&](const Pointer &first) {
    return qnt::loadWords(*layout, first, firstWord + word, lanes);
  });
}

Exprs Tile::loadSlice(Expr word, int64_t slice, int64_t lanes) const {
  return llvm::map_to_vector<4>(weights, [&](const Pointer &first) {
    return (first + (word * (layout->kPerWord / 4) + slice) * P::width)
        .load(lanes);
  });
}

Exprs Tile::forEachWord(Expr begin, Expr end, int64_t unroll,
                        Exprs accumulators,
                        function_ref<void(Expr, Exprs &)> addWord) const {
  Emitter &e = begin.getEmitter();
  auto addWords = [&](Expr first, Expr last, int64_t count) {
    accumulators =
        e.loop(first, last, count, accumulators, [&](Expr word, Exprs sofar) {
          for (int64_t step : llvm::seq(count))
            addWord(word + step, sofar);
          return sofar;
        });
  };
  // Words that share stored ones then have constant shifts, and share loads.
  if (layout->field.isSplit() && !areStaged)
    unroll = std::max(unroll, layout->getWordsPerStep());
  if (std::optional<int64_t> count = (end - begin).getConstant())
    unroll = std::clamp<int64_t>(*count, 1, unroll);
  Expr rest = begin + (end - begin) / unroll * unroll;
  addWords(begin, rest, unroll);
  if (unroll > 1)
    addWords(rest, end, 1);
  return accumulators;
}
