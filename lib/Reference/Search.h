//===- Search.h - The scale with the least weighted error -----------------===//

#ifndef QNT_LIB_REFERENCE_SEARCH_H
#define QNT_LIB_REFERENCE_SEARCH_H

#include "Format/Search.h"
#include "Indexing.h"

namespace mlir::qnt::reference {

/// The two steps of `search`, for one block. All arithmetic is in `f32`, and
/// sums go in the order of the elements.
class BlockSearch {
public:
  BlockSearch(const HostTensor &source,
              const std::optional<HostTensor> &importance, const Grid &blocks,
              int64_t block, const Scheme &scheme);

  /// The best scale, and any offset, that least squares give for a grid.
  BlockParameters fit() const;
  /// The best of a coarse or an integer scale and its neighbors.
  StoredParameters settle(StoredParameters start,
                          BlockParameters factors) const;

private:
  /// The nearest value that a code stands for.
  float round(float number) const;
  BlockParameters fitScale() const;
  BlockParameters fitRange() const;

  const Scheme &scheme;
  /// The elements over the largest magnitude, and their weights.
  std::vector<float> values, weights;
  /// The first element of that magnitude, which is NaN if any isn't finite.
  float extreme = 0;
};

} // namespace mlir::qnt::reference

#endif // QNT_LIB_REFERENCE_SEARCH_H
