//===- Layout.cpp - Ops that move or search elements ----------------------===//

#include "Indexing.h"
#include "llvm/ADT/Sequence.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

namespace {
/// An element of a source.
struct Origin {
  size_t source;
  Shape position;
};
} // namespace

static Origin findOrigin(const Movement &movement, const HostTensor *indices,
                         ArrayRef<int64_t> position) {
  ArrayRef<int64_t> shape = movement.sources.front();
  Origin origin{0, Shape(position)};
  Shape &at = origin.position;
  switch (movement.kind) {
  case MoveKind::Reshape: {
    int64_t index = linearize(position, movement.result);
    at.resize(shape.size());
    for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
      at[axis] = index % shape[axis];
    return origin;
  }
  case MoveKind::Expand:
    at.assign(position.take_back(shape.size()));
    break;
  case MoveKind::Permute:
    for (auto [axis, index] : llvm::zip(movement.axes, position))
      at[axis] = index;
    return origin;
  case MoveKind::Flip:
    for (int64_t axis : movement.axes)
      at[axis] = shape[axis] - 1 - at[axis];
    return origin;
  case MoveKind::Slice:
    for (auto [index, stretch] : llvm::zip(at, movement.stretches))
      index = stretch.offset + index * stretch.step;
    return origin;
  case MoveKind::Select: {
    size_t axis = movement.getAxis(), rank = movement.indices.size();
    at.insert(at.erase(at.begin() + axis, at.begin() + axis + rank),
              indices->getInteger(
                  linearize(position.slice(axis, rank), movement.indices)));
    return origin;
  }
  case MoveKind::Gather:
    at[movement.getAxis()] =
        indices->getInteger(linearize(position, movement.indices));
    break;
  case MoveKind::Concat:
    for (int64_t axis = movement.getAxis();
         at[axis] >= movement.sources[origin.source][axis]; ++origin.source)
      at[axis] -= movement.sources[origin.source][axis];
    return origin;
  }
  for (auto [index, extent] : llvm::zip(at, shape))
    index = extent == 1 ? 0 : index;
  return origin;
}

Error reference::checkIndices(const HostTensor &indices, int64_t extent) {
  for (int64_t i : llvm::seq(indices.size()))
    if (int64_t index = indices.getInteger(i); index < 0 || index >= extent)
      return makeError("index {0} is out of range; expected 0 <= index < {1}",
                       index, extent);
  return Error::success();
}

/// Bits of the same type are kept, even those of a NaN.
static void copyNumber(const HostTensor &from, int64_t source, HostTensor &to,
                       int64_t index) {
  to.setBits(index, from.getElement() == to.getElement()
                        ? from.getBits(source)
                        : castFloat(getFloat(from, source), to.getElement()));
}

/// Each block takes the numbers of its first element. An empty one keeps zeros.
static void moveParameters(const Movement &movement,
                           ArrayRef<HostValue> sources,
                           const HostTensor *indices, HostValue &result) {
  const Scheme &scheme = *result.scheme;
  const HostValue &first = sources.front();
  if (scheme.hasGlobal() && first.scheme->hasGlobal())
    copyNumber(first.parts.back(), 0, result.parts.back(), 0);
  else if (scheme.hasGlobal())
    result.parts.back().setBits(0,
                                castFloat(1, result.parts.back().getElement()));
  if (llvm::is_contained(result.shape, 0))
    return;

  Grid blocks(result.shape, scheme.getBlockExtents(result.shape.size()));
  forEachPosition(blocks.counts, [&](ArrayRef<int64_t> block, int64_t index) {
    Shape position;
    for (auto [at, extent] : llvm::zip(block, blocks.cell))
      position.push_back(at * extent);
    Origin origin = findOrigin(movement, indices, position);
    const HostValue &from = sources[origin.source];
    int64_t source =
        Grid(from.shape, from.scheme->getBlockExtents(from.shape.size()))
            .find(origin.position);
    if (from.scheme->hasGlobal() && !scheme.hasGlobal())
      result.parts[1].setBits(
          index, castFloat(float(getFloat(from.parts[1], source)) *
                               float(getFloat(from.parts.back(), 0)),
                           ElementKind::F32));
    else
      copyNumber(from.parts[1], source, result.parts[1], index);
    if (scheme.hasZeros())
      copyNumber(from.parts[2], source, result.parts[2], index);
  });
}

static Expected<HostValue> movePlain(const Movement &movement,
                                     ArrayRef<HostValue> sources,
                                     const HostTensor *indices) {
  Expected<HostTensor> result = HostTensor::create(
      {movement.result, sources.front().parts[0].getElement()});
  if (!result)
    return result.takeError();
  forEachPosition(movement.result, [&](ArrayRef<int64_t> position, int64_t i) {
    Origin origin = findOrigin(movement, indices, position);
    const HostValue &from = sources[origin.source];
    copyNumber(from.parts[0], linearize(origin.position, from.shape), *result,
               i);
  });
  return HostValue::plain(*result);
}

/// The planes after the codes, for `movesPlanes`.
static Error moveLines(const Movement &movement, ArrayRef<HostValue> sources,
                       const HostTensor *indices, HostValue &result) {
  for (size_t plane : llvm::seq<size_t>(1, result.parts.size())) {
    Movement own = movement;
    own.result.assign(result.parts[plane].getShape());
    SmallVector<HostValue, 1> planes;
    for (auto [shape, source] : llvm::zip(own.sources, sources))
      shape = planes.emplace_back(HostValue::plain(source.parts[plane])).shape;
    Expected<HostValue> moved = movePlain(own, planes, indices);
    if (!moved)
      return moved.takeError();
    result.parts[plane] = moved->parts[0];
  }
  return Error::success();
}

Expected<HostValue> reference::move(const Movement &movement,
                                    ArrayRef<HostValue> given,
                                    const HostTensor *indices,
                                    const std::optional<Scheme> &scheme) {
  if (indices)
    if (Error error =
            checkIndices(*indices, given.front().shape[movement.getAxis()]))
      return error;
  if (!scheme)
    return movePlain(movement, given, indices);

  SmallVector<HostValue, 1> sources(given);
  for (HostValue &source : sources)
    if (!scheme->hasSuperBlocks())
      if (Error error = flatten(source).moveInto(source))
        return error;
  ArrayRef<int64_t> shape = movement.result;
  Expected<CodeAccess> codes = CodeAccess::create(*scheme, shape);
  if (!codes)
    return codes.takeError();
  std::vector<CodeAccess> from;
  for (const HostValue &source : sources)
    from.emplace_back(source.parts[0], *source.scheme, source.shape);
  forEachPosition(shape, [&](ArrayRef<int64_t> position, int64_t) {
    Origin origin = findOrigin(movement, indices, position);
    codes->set(position, from[origin.source].get(origin.position));
  });

  HostValue result{Shape(shape), scheme, {codes->codes}};
  SmallVector<StoragePart, 4> parts = getStorageParts(*scheme, shape.size());
  for (const StoragePart &part : llvm::drop_begin(parts)) {
    Expected<HostTensor> tensor = HostTensor::create(part.getSpec(shape));
    if (!tensor)
      return tensor.takeError();
    result.parts.push_back(*tensor);
  }
  if (!scheme->hasSuperBlocks())
    moveParameters(movement, sources, indices, result);
  else if (Error error = moveLines(movement, sources, indices, result))
    return error;
  return result;
}

Expected<HostTensor> reference::argExtreme(const HostValue &source,
                                           int64_t axis, bool findsLeast,
                                           ElementKind element) {
  Shape shape = source.shape;
  int64_t length = std::exchange(shape[axis], 1);
  if (length == 0 || (element == ElementKind::I32 && length > INT32_MAX))
    return makeError("extent {0} of the source must be at least 1 and fit in "
                     "the result's type, but is {1}",
                     axis, length);
  Expected<HostTensor> values = toF32(source);
  if (!values)
    return values;
  Expected<HostTensor> result = HostTensor::create({shape, element});
  if (!result)
    return result;
  forEachPosition(shape, [&](ArrayRef<int64_t> line, int64_t index) {
    Shape position(line);
    double best = 0;
    for (int64_t at = 0; at < length && !std::isnan(best); ++at) {
      position[axis] = at;
      double value = getFloat(*values, linearize(position, source.shape));
      if (at == 0 || std::isnan(value) ||
          (findsLeast ? value < best : value > best)) {
        best = value;
        result->setBits(index, at);
      }
    }
  });
  return result;
}
