//===- Search.h - The scale with the least weighted error -----------------===//

#ifndef QNT_LIB_KERNEL_CODEC_SEARCH_H
#define QNT_LIB_KERNEL_CODEC_SEARCH_H

#include "SuperBlocks.h"

namespace mlir::qnt {

/// The elements of some blocks, with a block in each lane. No sum then crosses
/// lanes, and so every target has the same order.
struct SearchedBlocks {
  /// An element over the largest magnitude, and its weight. Those past the end
  /// of a short block repeat one of its elements, and weigh nothing.
  struct Element {
    Expr value, weight;
  };

  Expr length;
  std::function<Element(Expr index)> read;
  /// The first element of that magnitude, which is NaN if any isn't finite.
  Expr extreme;
};

/// The two steps of `search`, as docs/numerics.md has them.
class Searcher {
public:
  /// Must be made outside the kernel.
  Searcher(Emitter &e, const Scheme &scheme);

  /// The best scale, and any offset, that least squares give for a grid. Coarse
  /// scales get that of `min_max`.
  Parameters fit(const SearchedBlocks &blocks) const;
  /// The best of a coarse or an integer scale and its neighbors.
  StoredParameters settle(const SearchedBlocks &blocks, StoredParameters start,
                          Parameters factors) const;

private:
  using Element = SearchedBlocks::Element;

  /// The nearest value that a code stands for.
  Expr round(Expr numbers) const;
  /// The sums of `count` terms of each element.
  Exprs sum(const SearchedBlocks &blocks, size_t count,
            function_ref<Exprs(Element)> getTerms) const;
  /// The candidate with the greatest gain, which each has as its last part.
  Exprs findBest(Exprs fallback, function_ref<Exprs(Expr end)> tryEnd) const;
  Parameters fitScale(const SearchedBlocks &blocks) const;
  Parameters fitRange(const SearchedBlocks &blocks) const;

  Emitter &e;
  const Scheme &scheme;
  ValueCodec values;
  SmallVector<float> ends;
  FloatTable endTable, stepTable;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_SEARCH_H
