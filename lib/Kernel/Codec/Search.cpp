//===- Search.cpp - The scale with the least weighted error ---------------===//

#include "Search.h"

#include "Format/Search.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

/// Long enough to lie in memory, where a scalar can index it.
template <typename List>
static FloatTable makeTable(Emitter &e, const List &entries) {
  SmallVector<float> padded(entries.begin(), entries.end());
  padded.resize(std::max<size_t>(padded.size(), 32));
  return {e, padded};
}

Searcher::Searcher(Emitter &e, const Scheme &scheme)
    : e(e), scheme(scheme), values(e, scheme), ends(listSearchEnds(scheme)),
      endTable(makeTable(e, ends)),
      stepTable(makeTable(e, listScaleSteps(scheme))) {}

Expr Searcher::round(Expr numbers) const {
  auto [least, greatest] = getValueRange(scheme);
  numbers = min(max(numbers, least), greatest);
  // The last bit of this number is worth 1.
  constexpr double magic = 0x1.8p23;
  if (scheme.mode != ModeKind::Lookup && !scheme.getValueInfo().isFloat())
    return numbers + magic - magic;
  Expr one = e.constant(e.f32, 1);
  return values.decodeUnscaled(
      values.encode(numbers, {one, {}, one}, Rounding::NearestEven)
          .toUnsigned(e.i32));
}

Exprs Searcher::sum(const SearchedBlocks &blocks, size_t count,
                    function_ref<Exprs(Element)> getTerms) const {
  return e.loop(0, blocks.length, 1,
                Exprs(count, e.constant(e.f32, 0, blocks.extreme.lanes())),
                [&](Expr index, Exprs sums) {
                  for (auto [total, term] :
                       llvm::zip_equal(sums, getTerms(blocks.read(index))))
                    total = total + term;
                  return sums;
                });
}

/// Replaces the parts of `best` in some lanes.
static Exprs takeWhere(Expr isBetter, const Exprs &candidate, Exprs best) {
  for (auto [kept, part] : llvm::zip_equal(best, candidate))
    kept = select(isBetter, part, kept);
  return best;
}

/// A candidate's first part is its scale.
Exprs Searcher::findBest(Exprs fallback,
                         function_ref<Exprs(Expr end)> tryEnd) const {
  bool mayBeNegative =
      isSigned(scheme.scale) && scheme.mode != ModeKind::Offset;
  fallback.push_back(e.constant(e.f32, 0, fallback[0].lanes()));
  return e.loop(0, ends.size(), 1, fallback,
                [&](Expr index, const Exprs &best) {
                  Exprs candidate = tryEnd(endTable.lookup(index.to(e.i32)));
                  Expr gain = candidate.back();
                  Expr isBetter = (gain > best.back()) & (gain <= FLT_MAX);
                  return takeWhere(
                      mayBeNegative ? isBetter : isBetter & (candidate[0] > 0),
                      candidate, best);
                });
}

static Expr saturate(Expr numbers) {
  return min(FLT_MAX, max(-FLT_MAX, numbers));
}

Parameters Searcher::fitScale(const SearchedBlocks &blocks) const {
  Expr sign = e.constant(e.f32, 1, blocks.extreme.lanes());
  if (isSigned(scheme.scale))
    sign = select(blocks.extreme < 0, -1, sign);
  Exprs best = findBest({sign / ends[0]}, [&](Expr end) {
    Expr inverse = sign * end;
    Exprs sums = sum(blocks, 2, [&](Element element) {
      Expr code = round(element.value * inverse),
           weighted = element.weight * code;
      return Exprs{weighted * element.value, weighted * code};
    });
    Expr scale = sums[0] / sums[1];
    return Exprs{scale, scale * sums[0]};
  });
  return {saturate(best[0] * abs(blocks.extreme)), {}};
}

Parameters Searcher::fitRange(const SearchedBlocks &blocks) const {
  int64_t lanes = blocks.extreme.lanes();
  Exprs limits =
      e.loop(0, blocks.length, 1,
             {e.constant(e.f32, 1, lanes), e.constant(e.f32, -1, lanes)},
             [&](Expr index, const Exprs &sofar) {
               Expr value = blocks.read(index).value;
               return Exprs{min(sofar[0], value), max(sofar[1], value)};
             });
  Expr low = limits[0], range = limits[1] - low;
  float least = getValueRange(scheme).first;
  Exprs totals = sum(blocks, 2, [&](Element element) {
    return Exprs{element.weight, element.weight * (element.value - low)};
  });
  Expr total = totals[0], mean = totals[1] / total;
  auto tryEnd = [&](Expr end) {
    Expr inverse = end / range;
    Exprs sums = sum(blocks, 3, [&](Element element) {
      Expr above = element.value - low;
      Expr code = least == 0 ? round(above * inverse)
                             : round(above * inverse + least) - least;
      Expr weighted = element.weight * code;
      return Exprs{weighted, weighted * above, weighted * code};
    });
    Expr meanCode = sums[0] / total, covariance = sums[1] - sums[0] * mean;
    Expr scale = covariance / (sums[2] - sums[0] * meanCode);
    return Exprs{scale, mean - scale * meanCode, scale * covariance};
  };
  Exprs best = findBest({range / ends[0], e.constant(e.f32, 0, lanes)}, tryEnd);
  Expr size = abs(blocks.extreme);
  return {saturate(best[0] * size),
          saturate((low + best[1] - best[0] * least) * size)};
}

Parameters Searcher::fit(const SearchedBlocks &blocks) const {
  Expr size = abs(blocks.extreme);
  Parameters fitted =
      hasCoarseScales(scheme)
          ? Parameters{saturate(size / scheme.getHalfRange()), {}}
      : scheme.mode == ModeKind::Offset ? fitRange(blocks)
                                        : fitScale(blocks);
  return {select(size > 0, fitted.scale, size),
          fitted.zero ? select(size > 0, fitted.zero, size) : Expr()};
}

StoredParameters Searcher::settle(const SearchedBlocks &blocks,
                                  StoredParameters start,
                                  Parameters factors) const {
  if (!getIntegerInfo(scheme.scale) && !hasCoarseScales(scheme))
    return start;
  auto [least, greatest] = getStoredScaleRange(scheme);
  auto steps = int64_t(listScaleSteps(scheme).size());
  int64_t offsetSteps = start.offset ? steps : 1;
  Expr size = abs(blocks.extreme);
  Exprs first = {start.scale.toUnsigned(e.i32)};
  if (start.offset)
    first.push_back(start.offset);
  auto tryStep = [&, least = least, greatest = greatest](Expr index,
                                                         const Exprs &best) {
    Exprs candidate = first;
    for (auto [part, step] :
         llvm::zip(candidate, Exprs{index / offsetSteps, index % offsetSteps}))
      part = min(max(part + stepTable.lookup(step.to(e.i32)).to(e.i32), least),
                 greatest);
    Parameters block = multiplyOut(
        scheme, {candidate[0], start.offset ? candidate[1] : Expr()}, factors);
    Expr scale = block.scale / size, inverse = 1 / scale;
    Expr offset = block.zero ? block.zero / size : Expr();
    candidate.append(sum(blocks, 1, [&](Element element) {
      Expr shifted = offset ? element.value - offset : element.value;
      Expr miss = shifted - round(shifted * inverse) * scale;
      return Exprs{element.weight * miss * miss};
    }));
    return takeWhere((candidate.back() < best.back()) & (size > 0), candidate,
                     best);
  };
  Exprs initial = first;
  initial.push_back(e.constant(e.f32, INFINITY, size.lanes()));
  Exprs best = e.loop(0, steps * offsetSteps, 1, initial, tryStep);
  return {best[0].to(start.scale.getElementType()),
          start.offset ? best[1] : Expr()};
}
