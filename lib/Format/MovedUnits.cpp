//===- MovedUnits.cpp - Which units survive a layout op -------------------===//

#include "Movement.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

static std::optional<Walk> walkReshape(ArrayRef<int64_t> source,
                                       ArrayRef<int64_t> result, int64_t axis) {
  if (axis + 1 != int64_t(result.size()) || source.empty() ||
      source.back() == dynamicExtent || result.back() == dynamicExtent)
    return std::nullopt;
  int64_t shared = source.back() == result.back()
                       ? 0
                       : std::gcd(source.back(), result.back());
  return Walk{int64_t(source.size()) - 1, 1, shared, shared};
}

static std::optional<Walk> walkStretch(const Movement &movement, int64_t axis,
                                       const Scheme *source) {
  auto [offset, size, step] = movement.getStretch(axis);
  if (step == dynamicExtent)
    return std::nullopt;
  if (offset != dynamicExtent)
    return Walk{axis, step, std::max<int64_t>(offset, 0)};
  if (source && step > 0)
    for (const Alignment &promise : getAlignments(movement, *source, *source))
      if (promise.axis == axis)
        return Walk{axis, step, promise.multiple};
  return Walk{axis, step, 1};
}

std::optional<Walk> qnt::getWalk(const Movement &movement, int64_t axis,
                                 const Scheme *source) {
  ArrayRef<int64_t> shape = movement.sources.front();
  int64_t added = int64_t(movement.result.size()) - int64_t(shape.size());
  switch (movement.kind) {
  case MoveKind::Reshape:
    return walkReshape(shape, movement.result, axis);
  case MoveKind::Expand:
    if (axis < added || shape[axis - added] == 1)
      return Walk{0, 0};
    if (shape[axis - added] == dynamicExtent)
      return std::nullopt;
    return Walk{axis - added, 1};
  case MoveKind::Permute:
    return Walk{movement.axes[axis], 1};
  case MoveKind::Flip:
  case MoveKind::Slice:
    return walkStretch(movement, axis, source);
  case MoveKind::Select:
    if (axis < movement.getAxis())
      return Walk{axis, 1};
    if (axis > movement.getAxis() + added)
      return Walk{axis - added, 1};
    return std::nullopt;
  case MoveKind::Gather:
    if (axis == movement.getAxis() || movement.indices[axis] != 1)
      return std::nullopt;
    return Walk{axis, 1};
  case MoveKind::Concat:
    return Walk{axis, 1};
  }
  llvm_unreachable("unknown layout op");
}

/// Whether each source of a `concat` starts at a unit of the result.
static bool startAtUnits(const Movement &movement, const Scheme &result) {
  if (movement.kind != MoveKind::Concat)
    return true;
  int64_t axis = movement.getAxis();
  int64_t unit = result.getUnitExtents(int64_t(movement.result.size()))[axis];
  return llvm::all_of(
      llvm::drop_end(movement.sources), [&](const Shape &shape) {
        return unit == 1 ||
               (shape[axis] != dynamicExtent && shape[axis] % unit == 0);
      });
}

static bool haveSameFields(const Scheme &a, const Scheme &b) {
  return a.store == b.store && a.getValueInfo().bits == b.getValueInfo().bits;
}

/// Empty if whole units move.
static std::string findWhyUnitsBreak(const Movement &movement,
                                     const Scheme &source,
                                     const Scheme &result) {
  if (!haveSameFields(source, result))
    return "the store changes";
  if (!result.isPacked())
    return "";
  int64_t axis = int64_t(movement.result.size()) + result.packedAxis;
  int64_t unit = result.getValuesPerUnit();
  std::optional<Walk> walk = getWalk(movement, axis, &source);
  if (!walk || walk->step != 1)
    return "the packed axis isn't known to be taken in order";
  if (walk->axis !=
      int64_t(movement.sources.front().size()) + source.packedAxis)
    return "the result packs other elements together than the source does";
  if (walk->alignment % unit != 0 || !startAtUnits(movement, result))
    return llvm::formatv("lines aren't known to start at multiples of {0}",
                         unit);
  int64_t extent = movement.result[axis];
  if (result.crossesWords())
    return "codes cross words";
  if (result.store == StoreKind::PackedBase3 &&
      (extent == dynamicExtent || extent % unit != 0))
    return "the last base-3 byte of a line may need new padding";
  return "";
}

/// Whether lines may be long enough to make up for the units at their ends,
/// which are gathered.
static bool hasLongLines(ArrayRef<int64_t> shape) {
  return shape.back() == dynamicExtent || shape.back() >= 64;
}

MoveChoice qnt::chooseMovePath(const Movement &movement,
                               ArrayRef<Scheme> sources, const Scheme &result,
                               int64_t lanes) {
  if (movesPlanes(movement, sources, result))
    return {MovePath::Units};
  std::string reason;
  for (const Scheme &source : sources)
    if (reason.empty())
      reason = findWhyUnitsBreak(movement, source, result);
  if (reason.empty())
    return {MovePath::Units};
  const Scheme &source = sources.front();
  int64_t last = int64_t(movement.result.size()) - 1;
  if (last < 0 || movement.sources.front().empty())
    return {MovePath::Codes, reason};
  bool keepsFields = llvm::all_of(sources, [&](const Scheme &each) {
    return haveSameFields(each, result) && !result.crossesWords() &&
           each.packedAxis == -1 && result.packedAxis == -1;
  });
  if (movement.kind == MoveKind::Permute && keepsFields &&
      movement.axes.back() != last && result.store != StoreKind::PackedBase3)
    return {MovePath::Tiles, reason};
  std::optional<Walk> walk = getWalk(movement, last, &source);
  bool isConsecutive =
      walk && walk->step == 1 && walk->span == 0 &&
      walk->axis + 1 == int64_t(movement.sources.front().size());
  if (movement.kind == MoveKind::Concat)
    return {MovePath::Codes, reason};
  if (keepsFields && lanes > 1 && hasLongLines(movement.result) &&
      (isConsecutive || (movement.kind == MoveKind::Reshape &&
                         hasLongLines(movement.sources.front()))))
    return {MovePath::Shifts, reason};
  return {isConsecutive ? MovePath::Runs : MovePath::Codes, reason};
}
