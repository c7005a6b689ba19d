//===- Movement.cpp - The shapes of layout ops ----------------------------===//

#include "Movement.h"

#include "ShapeRules.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::qnt;

Error qnt::checkStretch(Stretch stretch, int64_t axis, int64_t extent) {
  auto [offset, size, step] = stretch;
  auto isWithin = [&](int64_t index) {
    return index >= 0 && (extent == dynamicExtent || index < extent);
  };
  bool fits = size >= 0 || size == dynamicExtent;
  if (size > 0 && offset != dynamicExtent)
    fits = isWithin(offset) &&
           (step == dynamicExtent ||
            isWithin(llvm::checkedMulAdd(size - 1, step, offset).value_or(-1)));
  if (fits)
    return Error::success();
  return makeError("offset, size and step {0} leave axis {1} of extent {2}; "
                   "expected a size of 0 or more, and 0 <= index < extent",
                   formatShape({offset, size, step}), axis,
                   extent == dynamicExtent ? "?" : std::to_string(extent));
}

Stretch Movement::getStretch(int64_t axis) const {
  if (kind == MoveKind::Slice)
    return stretches[axis];
  int64_t extent = result[axis];
  if (!llvm::is_contained(axes, axis))
    return {0, extent, 1};
  return {extent == dynamicExtent ? extent : extent - 1, extent, -1};
}

static Error checkAxes(const Movement &movement) {
  int64_t rank = movement.sources.front().size();
  for (int64_t axis : movement.axes) {
    if (axis < 0 || axis >= rank)
      return makeError("axis {0} doesn't exist; expected 0 <= axis < {1}", axis,
                       rank);
    if (llvm::count(movement.axes, axis) > 1)
      return makeError("names axis {0} twice; name it once", axis);
  }
  if (movement.kind == MoveKind::Permute &&
      int64_t(movement.axes.size()) != rank)
    return makeError("expected all {0} axes in some order, but got {1}", rank,
                     movement.axes.size());
  return Error::success();
}

/// The extents that the op is given, once they suit its source.
static Expected<Shape> checkSizes(const Movement &movement) {
  ArrayRef<int64_t> source = movement.sources.front(), result = movement.result;
  if (movement.kind == MoveKind::Reshape &&
      !llvm::is_contained(source, dynamicExtent) &&
      !llvm::is_contained(result, dynamicExtent) &&
      countElements(source) != countElements(result))
    return makeError(
        "expected a result with as many elements as shape {0}, but "
        "got {1}",
        formatShape(source), formatShape(result));
  if (movement.kind != MoveKind::Slice)
    return movement.result;
  if (movement.stretches.size() != source.size())
    return makeError("expected {0} offsets, sizes and steps, but got {1}",
                     source.size(), movement.stretches.size());
  Shape sizes;
  for (auto [axis, stretch] : llvm::enumerate(movement.stretches)) {
    if (stretch.step == 0)
      return makeError("axis {0} has a step of 0; use qnt.expand to repeat",
                       axis);
    if (Error error = checkStretch(stretch, int64_t(axis), source[axis]))
      return error;
    sizes.push_back(stretch.size);
  }
  return sizes;
}

static bool haveFittingRanks(const Movement &movement) {
  size_t rank = movement.sources.front().size();
  return llvm::all_of(
             movement.sources,
             [&](const Shape &other) { return other.size() == rank; }) &&
         (movement.kind != MoveKind::Expand ||
          rank <= movement.result.size()) &&
         (movement.kind != MoveKind::Gather || rank == movement.indices.size());
}

static Error describeMismatch(const Movement &movement) {
  Shape source = movement.sources.front();
  if (movement.kind == MoveKind::Expand)
    return makeError(
        "can't broadcast shape {0} to {1}; expected each extent to "
        "be 1 or the result's, counted from the end",
        formatShape(source), formatShape(movement.result));
  if (movement.kind == MoveKind::Gather)
    return makeError(
        "expected indices of the source's rank, whose other extents "
        "are those of {0} or 1, but got {1}",
        formatShape(source), formatShape(movement.indices));
  // Of `concat`, name the first source that differs from those before it.
  const Shape *other = movement.sources.begin();
  for (source[movement.getAxis()] = dynamicExtent; mayBeEqual(*other, source);
       source[movement.getAxis()] = dynamicExtent, ++other)
    for (auto [known, extent] : llvm::zip(source, *other))
      known = StaticAlgebra().unify(extent, known, "");
  return makeError("expected every source to have shape {0}, but got {1}",
                   formatShape(source), formatShape(*other));
}

static Expected<Shape> inferFromOperands(const Movement &movement) {
  if (movement.sources.empty())
    return makeError("expected one source or more");
  if (Error error = checkAxes(movement))
    return error;
  if (!haveFittingRanks(movement))
    return describeMismatch(movement);
  Expected<Shape> sizes = checkSizes(movement);
  if (!sizes)
    return sizes;
  StaticAlgebra algebra;
  Shape shape = getMovedShape<Shape>(movement, movement.sources,
                                     movement.indices, *sizes, algebra);
  if (!algebra.fits)
    return describeMismatch(movement);
  if (algebra.overflows)
    return makeError("expected a result of under 2^63 elements");
  return shape;
}

Error qnt::inferResultShape(Movement &movement) {
  Expected<Shape> shape = inferFromOperands(movement);
  if (!shape)
    return makeError("{0} [V11]", toString(shape.takeError()));
  if (!mayBeEqual(*shape, movement.result))
    return makeError("expected a result of shape {0}, but got {1} [V11]",
                     formatShape(*shape), formatShape(movement.result));
  for (auto [extent, inferred] : llvm::zip(movement.result, *shape))
    extent = StaticAlgebra().unify(inferred, extent, "");
  return Error::success();
}
