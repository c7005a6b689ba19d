//===- Mapping.cpp - Where a layout op's elements come from ---------------===//

#include "Mapping.h"

#include "Kernel/Ops/Kernels.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qnt;

Mapping::Mapping(Emitter &e, StorageMoveOp op)
    : movement{op.getKind(), {}, {}}, e(e) {
  ValueRange numbers = op.getSourceExtents(), inputs = op.getSources();
  auto take = [](ValueRange &values, size_t count) {
    return std::exchange(values, values.drop_front(count)).take_front(count);
  };
  for (Type type : op.getSourceTypes().getAsValueRange<TypeAttr>()) {
    ValueRange shape = take(numbers, getLogicalShape(type).size());
    movement.sources.push_back(getKnownShape(shape));
    sources.push_back({take(inputs, getStorageParts(type).size()),
                       getSchemeOrNull(getSchemeAttr(type)),
                       getExtents(e, shape),
                       {},
                       {}});
  }
  if (Value given = op.getIndices()) {
    if (isa<TensorType>(given.getType()))
      indexTensor = given;
    else
      indices = getPointer(e, given);
    movement.indices = getKnownShape(op.getIndexExtents());
    indexExtents = getExtents(e, op.getIndexExtents());
  }
  movement.result = getKnownShape(op.getExtents());
  movement.axes.assign(op.getAxes());
  movement.isAligned = op.getAligned();
  extents = getExtents(e, op.getExtents());
  if (!op.getOffsets().empty()) {
    offsets = getExtents(e, op.getOffsets());
    steps = getExtents(e, op.getSteps());
  }
  for (auto [offset, size, step] : llvm::zip(offsets, movement.result, steps))
    movement.stretches.push_back({offset.getConstant().value_or(dynamicExtent),
                                  size,
                                  step.getConstant().value_or(dynamicExtent)});

  Expr start = e.index(0);
  for (Source &source : sources) {
    source.share = extents;
    source.start = start;
    if (movement.kind != MoveKind::Concat)
      continue;
    source.share[movement.getAxis()] = source.extents[movement.getAxis()];
    start = start + source.extents[movement.getAxis()];
  }
}

static Exprs broadcast(ArrayRef<Expr> position, ArrayRef<Expr> extents) {
  Exprs result(position);
  for (auto [at, extent] : llvm::zip_equal(result, extents))
    at = extent.getConstant() == 1 ? extent - 1
                                   : select(equal(extent, 1), 0, at);
  return result;
}

Expr Mapping::loadIndices(ArrayRef<Expr> position) const {
  if (indexTensor) {
    SmallVector<Value> at;
    for (Expr index :
         position.empty() ? Exprs() : broadcast(position, indexExtents))
      at.push_back(index.to(e.getIndexType()).get());
    at.truncate(movement.indices.size());
    return e.index(e.wrap(tensor::ExtractOp::create(e, indexTensor, at)));
  }
  Expr offset =
      position.empty()
          ? e.index(0)
          : linearize(e, broadcast(position, indexExtents), indexExtents);
  return indices.gather(offset).to(e.i64);
}

Exprs Mapping::map(const Source &source, ArrayRef<Expr> position) const {
  if (movement.sources.front().empty())
    return {e.index(0)};
  Exprs at(position.take_front(movement.result.size()));
  switch (movement.kind) {
  case MoveKind::Reshape:
    return delinearize(linearize(e, position, extents), source.extents);
  case MoveKind::Expand:
    return broadcast(position.take_back(source.extents.size()), source.extents);
  case MoveKind::Permute:
    for (auto [axis, index] : llvm::zip(movement.axes, position))
      at[axis] = index;
    return at;
  case MoveKind::Flip:
    for (int64_t axis : movement.axes)
      at[axis] = extents[axis] - 1 - at[axis];
    return at;
  case MoveKind::Slice:
    for (auto [index, offset, step] : llvm::zip_equal(at, offsets, steps))
      index = offset + index * step;
    return at;
  case MoveKind::Select: {
    size_t axis = movement.getAxis(), rank = movement.indices.size();
    Expr index = loadIndices(ArrayRef(at).slice(axis, rank));
    at.insert(at.erase(at.begin() + axis, at.begin() + axis + rank), index);
    return at;
  }
  case MoveKind::Gather:
    at[movement.getAxis()] = loadIndices(position);
    return broadcast(at, source.extents);
  case MoveKind::Concat:
    return at;
  }
  llvm_unreachable("unknown layout op");
}

Exprs Mapping::place(const Source &source, Exprs position) const {
  if (movement.kind == MoveKind::Concat)
    position[movement.getAxis()] = position[movement.getAxis()] + source.start;
  return position;
}

std::optional<Walk> Mapping::getLastWalk(const Source &source) const {
  if (movement.result.empty())
    return std::nullopt;
  std::optional<Walk> walk =
      getWalk(movement, int64_t(movement.result.size()) - 1, source.scheme);
  if (walk && walk->step != 0 &&
      walk->axis + 1 != int64_t(source.extents.size()))
    return std::nullopt;
  return walk;
}

Pointer Mapping::checkIndices(Schedule &schedule) const {
  if (!indices)
    return {};
  Pointer isBad = schedule.allocate(e.i32, 1);
  qnt::checkIndices(schedule, indices, product(e, indexExtents),
                    sources.front().extents[movement.getAxis()], QNT_RT_INDEX,
                    isBad);
  return isBad;
}
