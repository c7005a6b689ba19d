//===- Movement.cpp - The shapes of layout ops ----------------------------===//

#include "qnt/Format/Movement.h"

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

/// The more static of two extents that must be equal.
static int64_t merge(int64_t a, int64_t b) {
  return a == dynamicExtent ? b : a;
}

static Expected<Shape> inferReshape(ArrayRef<int64_t> source,
                                    ArrayRef<int64_t> result) {
  if (llvm::is_contained(source, dynamicExtent) ||
      llvm::is_contained(result, dynamicExtent) ||
      countElements(source) == countElements(result))
    return Shape(result);
  return makeError("expected a result with as many elements as shape {0}, but "
                   "got {1}",
                   formatShape(source), formatShape(result));
}

static Expected<Shape> inferExpand(ArrayRef<int64_t> source,
                                   ArrayRef<int64_t> result) {
  Shape shape(result);
  bool fits = source.size() <= result.size();
  for (auto [from, to] :
       llvm::zip(llvm::reverse(source), llvm::reverse(shape))) {
    fits &= from == 1 || mayBeEqual(from, to);
    to = from == 1 ? to : merge(to, from);
  }
  if (fits)
    return shape;
  return makeError("can't broadcast shape {0} to {1}; expected each extent to "
                   "be 1 or the result's, counted from the end",
                   formatShape(source), formatShape(result));
}

static Expected<Shape> inferSlice(const Movement &movement) {
  ArrayRef<int64_t> source = movement.sources.front();
  if (movement.stretches.size() != source.size())
    return makeError("expected {0} offsets, sizes and steps, but got {1}",
                     source.size(), movement.stretches.size());
  Shape shape;
  for (auto [axis, stretch] : llvm::enumerate(movement.stretches)) {
    if (stretch.step == 0)
      return makeError("axis {0} has a step of 0; use qnt.expand to repeat",
                       axis);
    if (Error error = checkStretch(stretch, int64_t(axis), source[axis]))
      return error;
    shape.push_back(stretch.size);
  }
  return shape;
}

static Expected<Shape> inferGather(const Movement &movement) {
  ArrayRef<int64_t> source = movement.sources.front();
  Shape shape = movement.indices;
  bool fits = shape.size() == source.size();
  for (auto [axis, from, to] :
       llvm::zip(llvm::seq<int64_t>(source.size()), source, shape)) {
    if (axis == movement.getAxis() || from == 1)
      continue;
    fits &= to == 1 || mayBeEqual(from, to);
    to = to == 1 ? from : merge(to, from);
  }
  if (fits)
    return shape;
  return makeError("expected indices of the source's rank, whose other extents "
                   "are those of {0} or 1, but got {1}",
                   formatShape(source), formatShape(movement.indices));
}

static Expected<Shape> inferConcat(const Movement &movement) {
  int64_t axis = movement.getAxis(), total = 0;
  Shape shape = movement.sources.front();
  shape[axis] = dynamicExtent;
  for (const Shape &source : movement.sources) {
    if (!mayBeEqual(source, shape))
      return makeError("expected every source to have shape {0}, but got {1}",
                       formatShape(shape), formatShape(source));
    for (auto [to, from] : llvm::zip(shape, source))
      to = merge(to, from);
    if (total == dynamicExtent || source[axis] == dynamicExtent)
      total = dynamicExtent;
    else if (llvm::AddOverflow(total, source[axis], total))
      return makeError("expected a result of under 2^63 elements");
    shape[axis] = dynamicExtent;
  }
  shape[axis] = total;
  return shape;
}

static Expected<Shape> inferFromOperands(const Movement &movement) {
  if (movement.sources.empty())
    return makeError("expected one source or more");
  if (Error error = checkAxes(movement))
    return error;
  Shape shape = movement.sources.front();
  switch (movement.kind) {
  case MoveKind::Reshape:
    return inferReshape(shape, movement.result);
  case MoveKind::Expand:
    return inferExpand(shape, movement.result);
  case MoveKind::Permute:
    for (auto [extent, axis] : llvm::zip(shape, movement.axes))
      extent = movement.sources.front()[axis];
    return shape;
  case MoveKind::Flip:
    return shape;
  case MoveKind::Slice:
    return inferSlice(movement);
  case MoveKind::Select:
    shape.insert(shape.erase(shape.begin() + movement.getAxis()),
                 movement.indices.begin(), movement.indices.end());
    return shape;
  case MoveKind::Gather:
    return inferGather(movement);
  case MoveKind::Concat:
    return inferConcat(movement);
  }
  llvm_unreachable("unknown layout op");
}

Error qnt::inferResultShape(Movement &movement) {
  Expected<Shape> shape = inferFromOperands(movement);
  if (!shape)
    return makeError("{0} [V11]", toString(shape.takeError()));
  if (!mayBeEqual(*shape, movement.result))
    return makeError("expected a result of shape {0}, but got {1} [V11]",
                     formatShape(*shape), formatShape(movement.result));
  for (auto [extent, inferred] : llvm::zip(movement.result, *shape))
    extent = merge(extent, inferred);
  return Error::success();
}
