//===- Family.h - A row of a target's table of matmul kernels -------------===//

#ifndef QNT_LIB_KERNEL_OPS_MATMUL_FAMILY_H
#define QNT_LIB_KERNEL_OPS_MATMUL_FAMILY_H

#include "Problem.h"

#include <cmath>

namespace mlir::qnt {

/// The parameters of a `#qnt.kernel`, and what they are expected to cost.
struct Tiling {
  KernelAttr toAttr(MLIRContext *context, StringRef family,
                    int64_t upTo) const {
    return KernelAttr::get(context, family, rows, columns, warps, steps, upTo);
  }

  int64_t rows = 0, columns = 0, warps = 1, steps = 1;
  /// In a unit that all families of a target share.
  double cost = INFINITY;
  /// Whether it is faster than a tiling for a few more rows would be.
  bool isForJustTheseRows = false;
};

/// The obstacle that a user can do nothing about, and so isn't told of.
inline constexpr StringRef otherFormats = "it is for other formats";

/// What the planner needs of a family of kernels. Each target adds `emit`.
template <typename Target>
struct Family {
  /// In a `#qnt.kernel`, and in remarks.
  StringLiteral name, description;
  /// Why the family doesn't apply, or nothing if it does.
  StringRef (*findObstacle)(const MatmulProblem &, const Target &);
  /// The best tiling for a call with so many rows.
  Tiling (*estimate)(const MatmulProblem &, const Target &, int64_t rows);
  /// Why a tiling that was written by hand can't be generated. May be null.
  StringRef (*checkTiling)(const MatmulProblem &, const Target &,
                           KernelAttr) = nullptr;
  /// Whether it can quantize the left side itself. Null if it never can.
  bool (*quantizesLhs)(const MatmulProblem &) = nullptr;
  /// Whether it leaves some rows or calls to the kernel before it in the plan.
  /// Null if it never does.
  bool (*mayLeaveRows)(const MatmulProblem &) = nullptr;

  bool needsFallback(const MatmulProblem &problem) const {
    return mayLeaveRows && mayLeaveRows(problem);
  }
};

/// The family of a table that costs least, the first on a tie. It is null if
/// none applies.
template <typename Row, typename Target>
std::pair<const Row *, Tiling>
chooseFamily(ArrayRef<const Row *> table, const MatmulProblem &problem,
             const Target &target, int64_t rows) {
  std::pair<const Row *, Tiling> best{nullptr, {}};
  for (const Row *family : table) {
    if (!family->findObstacle(problem, target).empty())
      continue;
    Tiling tiling = family->estimate(problem, target, rows);
    if (tiling.cost < best.second.cost)
      best = {family, tiling};
  }
  return best;
}

/// Null if the table has no such row.
template <typename Row>
const Row *findFamily(ArrayRef<const Row *> table, StringRef name) {
  const auto *found =
      llvm::find_if(table, [&](const Row *row) { return row->name == name; });
  return found == table.end() ? nullptr : *found;
}

inline bool isWithin(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MATMUL_FAMILY_H
