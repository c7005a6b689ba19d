//===- Update.cpp - Writing into part of a tensor -------------------------===//

#include "Format/Rules.h"
#include "Indexing.h"
#include "Ops.h"
#include "llvm/ADT/Sequence.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

static int64_t findElement(ArrayRef<int64_t> shape,
                           ArrayRef<int64_t> position) {
  int64_t index = 0;
  for (auto [at, extent] : llvm::zip_equal(position, shape))
    index = index * extent + at;
  return index;
}

/// The planes of the rows, but for those that the target keeps.
static Expected<SmallVector<HostTensor, 2>>
getNewPlanes(const HostValue &target, const HostTensor &rows, Recipe recipe) {
  if (!target.scheme)
    return SmallVector<HostTensor, 2>{rows};
  const Scheme &scheme = *target.scheme;
  GivenParameters kept;
  if (scheme.hasGlobal())
    kept.global = target.parts.back();
  if (scheme.level == LevelKind::Tensor)
    kept.scales = target.parts[1];
  if (scheme.level == LevelKind::Tensor && scheme.hasZeros())
    kept.zeros = target.parts[2];
  Expected<HostValue> quantized = quantize(rows, scheme, recipe, kept);
  if (!quantized)
    return quantized.takeError();
  quantized->parts.pop_back_n(bool(kept.scales) + bool(kept.zeros) +
                              bool(kept.global));
  return quantized->parts;
}

Expected<HostValue> reference::update(const HostValue &target,
                                      const HostTensor &rows,
                                      const HostTensor &starts, int64_t axis,
                                      bool isLenient, Recipe recipe) {
  if (Error error =
          checkUpdate(target.shape, rows.getShape(), starts.getShape(), axis))
    return error;
  int64_t last = target.shape[axis] - rows.getShape()[axis];
  auto fits = [&](int64_t start) { return start >= 0 && start <= last; };
  for (int64_t entry : llvm::seq(starts.size()))
    if (!isLenient && !fits(starts.getInteger(entry)))
      return makeError("rows from {0} on don't fit; expected 0 <= start <= {1}",
                       starts.getInteger(entry), last);
  auto planes = getNewPlanes(target, rows, recipe);
  if (!planes)
    return planes.takeError();
  HostValue result = target;
  for (size_t plane : llvm::seq(planes->size())) {
    HostTensor &from = (*planes)[plane], &to = result.parts[plane];
    if (Error error = to.clone().moveInto(to))
      return error;
    forEachPosition(from.getShape(), [&](ArrayRef<int64_t> at, int64_t index) {
      int64_t start = starts.getInteger(starts.getShape().empty() ? 0 : at[0]);
      if (!fits(start))
        return;
      Shape position(at);
      position[axis] += start;
      to.setBits(findElement(to.getShape(), position), from.getBits(index));
    });
  }
  return result;
}

Expected<HostTensor> reference::scatter(const HostTensor &source,
                                        const HostTensor &target,
                                        const HostTensor &indices,
                                        ArrayRef<int64_t> axes) {
  // The source is a slice for each position, with or without its axes of 1.
  Shape slice(target.getShape()), expected(indices.getShape().drop_back());
  bool keepsAxes = source.getShape().size() == expected.size() + slice.size();
  for (auto [axis, extent] : llvm::enumerate(slice)) {
    bool isScattered = llvm::is_contained(axes, int64_t(axis));
    extent = isScattered ? 1 : extent;
    if (keepsAxes || !isScattered)
      expected.push_back(extent);
  }
  if (source.getShape() != ArrayRef(expected))
    return makeError("expected a source of shape {0}, but got {1}",
                     formatShape(expected), formatShape(source.getShape()));
  Expected<HostTensor> result = target.clone();
  int64_t next = 0;
  for (int64_t first = 0; result && first < indices.size();
       first += int64_t(axes.size())) {
    Shape origin(slice.size(), 0);
    for (auto [entry, axis] : llvm::enumerate(axes)) {
      origin[axis] = indices.getInteger(first + int64_t(entry));
      if (origin[axis] < 0 || origin[axis] >= target.getShape()[axis])
        return makeError("index {0} is out of range; expected 0 <= index < {1}",
                         origin[axis], target.getShape()[axis]);
    }
    int64_t start = findElement(target.getShape(), origin);
    forEachPosition(slice, [&](ArrayRef<int64_t> at, int64_t) {
      result->setBits(start + findElement(target.getShape(), at),
                      source.getBits(next++));
    });
  }
  return result;
}
