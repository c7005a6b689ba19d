//===- ShapeRules.h - The shapes of results, for any kind of extent -------===//

#ifndef QNT_LIB_FORMAT_SHAPERULES_H
#define QNT_LIB_FORMAT_SHAPERULES_H

#include "Movement.h"
#include "Panels.h"
#include "llvm/ADT/Twine.h"

namespace mlir::qnt {

// Each rule is written once, over an *algebra* of extents. The verifier's works
// on numbers that may be unknown, and lowering's on values of run time. An
// algebra has these, where `subject` names the first extent in an error:
//
//   Extent unify(Extent actual, Extent expected, subject)   equal extents
//   Extent expand(Extent from, Extent to, subject)          `from` may be 1
//   Extent broadcast(Extent a, Extent b, subject)           either may be 1
//   Extent add(Extent a, Extent b)

/// Also gives both sides the better known of their two K.
template <typename Extents, typename Algebra>
Extents getMatmulShape(Extents &lhs, Extents &rhs, MatrixAxes axes,
                       Algebra &algebra) {
  auto &rhsK = rhs[axes.getKAxis(int64_t(rhs.size()))];
  lhs.back() = rhsK = algebra.unify(lhs.back(), rhsK, "K of the left side");
  Extents result = lhs.size() >= rhs.size() ? lhs : rhs;
  for (int back = 3; back <= int(std::min(lhs.size(), rhs.size())); ++back)
    result.end()[-back] = algebra.broadcast(lhs.end()[-back], rhs.end()[-back],
                                            "a batch extent that isn't 1");
  result.end()[-2] = lhs.end()[-2];
  result.back() = rhs[axes.getNAxis(int64_t(rhs.size()))];
  return result;
}

/// The same for a `routed_matmul` of valid ranks.
template <typename Extents, typename Algebra>
Extents getRoutedShape(Extents &lhs, Extents &rhs, Extents experts,
                       MatrixAxes axes, Algebra &algebra) {
  auto &rhsK = rhs[axes.getKAxis(3)];
  lhs.back() = rhsK = algebra.unify(lhs.back(), rhsK, "K of the left side");
  for (size_t axis = 0; axis + 1 < lhs.size(); ++axis)
    lhs[axis] = experts[axis] =
        algebra.unify(lhs[axis], experts[axis],
                      "extent " + llvm::Twine(axis) + " of the left side");
  experts.push_back(rhs[axes.getNAxis(3)]);
  return experts;
}

/// Checks the rows and the starts of an `update`, whose ranks are valid.
template <typename Extents, typename Algebra>
void checkUpdateShapes(const Extents &target, const Extents &rows,
                       const Extents &starts, size_t axis, Algebra &algebra) {
  for (auto [index, extent, expected] : llvm::enumerate(rows, target))
    if (index != axis)
      algebra.unify(extent, expected,
                    "extent " + llvm::Twine(index) + " of the rows");
  if (!starts.empty())
    algebra.unify(starts[0], target[0], "the number of starts");
}

/// The shapes of the operands of `attention`. One that is absent is empty.
template <typename Extents>
struct AttentionShapes {
  /// Gives the result's, for valid ranks. The keys get the better known of each
  /// extent.
  template <typename Algebra>
  Extents inferResult(Algebra &algebra) {
    keys[0] = algebra.unify(keys[0], queries[0], "B of the keys");
    keys[3] = algebra.unify(keys[3], queries[3], "D of the keys");
    for (auto [axis, name] : llvm::enumerate(StringRef("BGS")))
      keys[axis] = algebra.unify(values[axis], keys[axis],
                                 llvm::Twine(name) + " of the values");
    if (!lengths.empty())
      algebra.unify(lengths[0], keys[0], "the number of lengths");
    if (!sinks.empty())
      algebra.unify(sinks[0], queries[1], "the number of sinks");
    Extents scores = {keys[0], queries[1], queries[2], keys[2]};
    for (auto [axis, extent] : llvm::enumerate(mask))
      algebra.expand(extent, scores[4 - mask.size() + axis],
                     "extent " + llvm::Twine(axis) + " of the mask");
    return {keys[0], queries[1], queries[2], values[3]};
  }

  Extents queries, keys, values, lengths, mask, sinks;
};

/// The result of a layout op whose ranks and axes are valid. `sizes` are the
/// extents that `reshape`, `expand` and `slice` are given.
template <typename Extents, typename Algebra>
Extents getMovedShape(const Movement &movement, ArrayRef<Extents> sources,
                      const Extents &indices, const Extents &sizes,
                      Algebra &algebra) {
  const Extents &source = sources.front();
  Extents result = source;
  auto describe = [](size_t axis, StringRef of) {
    return ("extent " + llvm::Twine(axis) + " of " + of).str();
  };
  switch (movement.kind) {
  case MoveKind::Reshape:
  case MoveKind::Slice:
    return sizes;
  case MoveKind::Expand:
    result = sizes;
    for (auto [axis, from] : llvm::enumerate(source)) {
      auto &to = result[result.size() - source.size() + axis];
      to = algebra.expand(from, to, describe(axis, "the source"));
    }
    return result;
  case MoveKind::Permute:
    for (auto [extent, axis] : llvm::zip(result, movement.axes))
      extent = source[axis];
    return result;
  case MoveKind::Flip:
    return result;
  case MoveKind::Select:
    result.insert(result.erase(result.begin() + movement.getAxis()),
                  indices.begin(), indices.end());
    return result;
  case MoveKind::Gather:
    // Only an extent that is 1 in its type broadcasts.
    for (auto [axis, extent, given] : llvm::enumerate(result, indices)) {
      if (int64_t(axis) == movement.getAxis() || movement.sources[0][axis] == 1)
        extent = given;
      else if (movement.indices[axis] != 1)
        extent = algebra.unify(given, extent, describe(axis, "the indices"));
    }
    return result;
  case MoveKind::Concat:
    for (const Extents &other : sources.drop_front())
      for (auto [axis, total, extent] : llvm::enumerate(result, other))
        total = int64_t(axis) == movement.getAxis()
                    ? algebra.add(total, extent)
                    : algebra.unify(extent, total, describe(axis, "a source"));
    return result;
  }
  llvm_unreachable("unknown layout op");
}

/// The algebra of extents as types give them.
struct StaticAlgebra {
  int64_t unify(int64_t actual, int64_t expected, const llvm::Twine &) {
    fits &= mayBeEqual(actual, expected);
    return expected == dynamicExtent ? actual : expected;
  }
  int64_t expand(int64_t from, int64_t to, const llvm::Twine &subject) {
    return from == 1 ? to : unify(from, to, subject);
  }
  int64_t broadcast(int64_t a, int64_t b, const llvm::Twine &subject) {
    return b == 1 ? a : expand(a, b, subject);
  }
  int64_t add(int64_t a, int64_t b) {
    int64_t sum = dynamicExtent;
    overflows |= a != dynamicExtent && b != dynamicExtent &&
                 llvm::AddOverflow(a, b, sum);
    return sum;
  }

  bool fits = true, overflows = false;
};

} // namespace mlir::qnt

#endif // QNT_LIB_FORMAT_SHAPERULES_H
