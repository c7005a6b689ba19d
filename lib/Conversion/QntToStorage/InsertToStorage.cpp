//===- InsertToStorage.cpp - Writing into part of a tensor ----------------===//

#include "BodyBuilder.h"
#include "Format/ShapeRules.h"
#include "Kernel/Ops/Kernels.h"
#include "Lowerings.h"

using namespace mlir;
using namespace mlir::qnt;

/// Writes the body's `element` at `position` of the planes, where `isWritten`.
static Values insert(BodyBuilder &body, Value element, const Position &position,
                     Value isWritten, ValueRange planes, ValueRange extents,
                     Value step, ValueRange parameters = {},
                     function_ref<void(StorageInsertOp)> configure = nullptr) {
  body.yield(
      {element, body.getValue(linearize(body, position, extents)), isWritten});
  return body.outer.emit<StorageInsertOp>(
      {parameters, step, body.inputs, extents}, planes, body.extents,
      [&](StorageInsertOp op) {
        body.moveInto(op);
        if (configure)
          configure(op);
      });
}

/// In the body. With no `isBad`, no check can have failed.
static Value isGood(BodyBuilder &body, Value isBad = {}) {
  if (!isBad)
    return arith::ConstantIntOp::create(body.inner, 1, 1);
  Value flag = body.load(isBad, {});
  return arith::CmpIOp::create(body.inner, arith::CmpIPredicate::eq, flag,
                               arith::ConstantIntOp::create(body.inner, 0, 32));
}

static Value toIndex(ImplicitLocOpBuilder &builder, Value integer) {
  Type index = builder.getIndexType();
  return integer.getType() == index
             ? integer
             : arith::IndexCastOp::create(builder, index, integer);
}

void qnt::lowerInsertSlice(tensor::InsertSliceOp op) {
  StorageBuilder builder(op);
  Extents target = getExtents(builder, op.getDest()),
          source = getExtents(builder, op.getSource());
  Values offsets = builder.getValues(op.getMixedOffsets()),
         steps = builder.getValues(op.getMixedStrides());
  BodyBuilder body(builder, source);
  Position loops = body.getLoops(), position;
  Value step = builder.getIndex(1);
  size_t kept = 0;
  for (auto [axis, size] :
       llvm::enumerate(builder.getValues(op.getMixedSizes()))) {
    std::string subject = builder.describe("axis " + Twine(axis));
    require(builder, subject + ": the step must not be",
            arith::CmpIPredicate::ne, steps[axis], builder.getIndex(0));
    requireWithin(builder, subject, offsets[axis], size, steps[axis],
                  target[axis]);
    position.push_back(body.getSymbol(offsets[axis]));
    if (op.getDroppedDims()[axis]) {
      step = builder.createOrFold<arith::MulIOp>(step, target[axis]);
      continue;
    }
    requireEqual(builder, subject + ": the source's extent", source[kept],
                 size);
    position.back() =
        position.back() + loops[kept++] * body.getSymbol(steps[axis]);
    step = steps[axis];
  }
  Value element = body.read(op.getSource(), loops);
  builder.replace(
      insert(body, element, position, isGood(body), op.getDest(), target, step),
      target);
}

void qnt::lowerScatter(tensor::ScatterOp op) {
  StorageBuilder builder(op);
  ArrayRef<int64_t> axes = op.getScatterDims();
  Extents target = getExtents(builder, op.getDest()), limits;
  Extents extents = getExtents(builder, op.getIndices());
  extents.pop_back();
  size_t batchRank = extents.size();
  bool keepsAxes =
      op.getSource().getType().getRank() == int64_t(batchRank + target.size());
  // The loops are the indices' axes and then the target's, so that the last one
  // is always along a line.
  Position source(builder.getMultiDimIdentityMap(batchRank).getResults());
  Position entry = source, position;
  for (auto [axis, extent] : llvm::enumerate(target)) {
    bool isScattered = llvm::is_contained(axes, int64_t(axis));
    position.push_back(builder.getAffineDimExpr(extents.size()));
    extents.push_back(isScattered ? builder.getIndex(1) : extent);
    if (isScattered)
      limits.push_back(extent);
    if (keepsAxes || !isScattered)
      source.push_back(position.back());
  }
  for (auto [axis, extent, loop] :
       llvm::enumerate(getExtents(builder, op.getSource()), source))
    requireEqual(builder,
                 builder.describe("extent " + Twine(axis) + " of the source"),
                 extent, extents[cast<AffineDimExpr>(loop).getPosition()]);

  Value isBad = checkIndices(builder, op.getIndices(), limits, QNT_RT_INDEX);
  BodyBuilder body(builder, extents);
  entry.emplace_back();
  for (auto [index, axis] : llvm::enumerate(axes)) {
    entry.back() = builder.getAffineConstantExpr(int64_t(index));
    position[axis] =
        body.getSymbol(toIndex(body.inner, body.load(op.getIndices(), entry)));
  }
  Value element = body.read(op.getSource(), source);
  builder.replace(insert(body, element, position, isGood(body, isBad),
                         op.getDest(), target, builder.getIndex(1)),
                  target);
}

namespace {
class UpdateLowering {
public:
  explicit UpdateLowering(UpdateOp op);
  void run(bool hasKernels);

private:
  /// One kernel for all `planes`, which quantizes if it has a `scheme`.
  Values emitKernel(Value source, ValueRange planes, ValueRange extents,
                    SchemeAttr scheme = {}, ValueRange kept = {});
  /// Calls `body` for each start, and carries tensors through the calls.
  Values forEachStart(ValueRange carried,
                      function_ref<Values(Value, Value, ValueRange)> body);
  Values emitSlices(ValueRange sources, ValueRange planes);

  UpdateOp op;
  StorageBuilder builder;
  size_t axis;
  Extents target, rows, starts;
  /// What a start must be under.
  Value limit, isBad;
};
} // namespace

UpdateLowering::UpdateLowering(UpdateOp op)
    : op(op), builder(op), axis(op.getAxis()),
      target(getExtents(builder, op.getTarget())),
      rows(getExtents(builder, op.getRows())),
      starts(getExtents(builder, op.getStarts())) {
  ValueAlgebra algebra{builder, builder.describe("")};
  checkUpdateShapes(target, rows, starts, axis, algebra);
  require(builder, builder.describe("the number of rows must be at most"),
          arith::CmpIPredicate::sle, rows[axis], target[axis]);
  limit = builder.createOrFold<arith::SubIOp>(
      algebra.add(target[axis], builder.getIndex(1)), rows[axis]);
}

Values UpdateLowering::emitKernel(Value source, ValueRange planes,
                                  ValueRange extents, SchemeAttr scheme,
                                  ValueRange kept) {
  Extents loops(extents);
  loops[axis] = rows[axis];
  BodyBuilder body(builder, loops);
  Position position = body.getLoops();
  Value element = body.read(source, position);
  if (scheme && !element.getType().isF32())
    element = arith::ExtFOp::create(body.inner, builder.getF32Type(), element);
  Value start = toIndex(
      body.inner,
      body.load(op.getStarts(),
                Position(ArrayRef(position).take_front(starts.size()))));
  position[axis] = position[axis] + body.getSymbol(start);
  Value isWritten =
      isBad ? isGood(body, isBad)
            : arith::CmpIOp::create(body.inner, arith::CmpIPredicate::ult,
                                    start, body.import(limit));
  return insert(body, element, position, isWritten, planes, extents,
                builder.getIndex(1), kept, [&](StorageInsertOp kernel) {
                  kernel.setSchemeAttr(scheme);
                  kernel.setRecipe(op.getRecipe());
                });
}

Values UpdateLowering::forEachStart(
    ValueRange carried, function_ref<Values(Value, Value, ValueRange)> body) {
  auto visit = [&](ValueRange entry, ValueRange sofar) {
    Value start = tensor::ExtractOp::create(builder, op.getStarts(), entry);
    return body(entry.empty() ? Value() : entry[0], toIndex(builder, start),
                sofar);
  };
  if (starts.empty())
    return visit({}, carried);
  Value zero = builder.getIndex(0), one = builder.getIndex(1);
  return scf::ForOp::create(
             builder, zero, starts[0], one, carried,
             [&](OpBuilder &, Location, Value entry, ValueRange sofar) {
               scf::YieldOp::create(builder, visit(entry, sofar));
             })
      .getResults();
}

Values UpdateLowering::emitSlices(ValueRange sources, ValueRange planes) {
  if (!op.getLenient())
    forEachStart({}, [&](Value, Value start, ValueRange) {
      require(builder,
              builder.describe("rows don't fit: a start must be 0 or more and "
                               "under"),
              arith::CmpIPredicate::ult, start, limit);
      return Values();
    });
  auto write = [&](Value entry, Value start, ValueRange before) {
    Values after;
    for (auto [source, plane] : llvm::zip(sources, before)) {
      auto sizes = tensor::getMixedSizes(builder, op.getLoc(), source);
      SmallVector<OpFoldResult> offsets(sizes.size(), builder.getIndexAttr(0)),
          steps(sizes.size(), builder.getIndexAttr(1));
      Value part = source;
      if (entry) {
        offsets[0] = entry;
        sizes[0] = builder.getIndexAttr(1);
        part = tensor::ExtractSliceOp::create(builder, part, offsets, sizes,
                                              steps);
      }
      offsets[axis] = start;
      after.push_back(tensor::InsertSliceOp::create(builder, part, plane,
                                                    offsets, sizes, steps));
    }
    return after;
  };
  if (!op.getLenient())
    return forEachStart(planes, write);
  return forEachStart(planes, [&](Value entry, Value start, ValueRange before) {
    Value fits =
        arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, start, limit);
    return Values(scf::IfOp::create(
                      builder, fits,
                      [&](OpBuilder &, Location) {
                        scf::YieldOp::create(builder,
                                             write(entry, start, before));
                      },
                      [&](OpBuilder &, Location) {
                        scf::YieldOp::create(builder, before);
                      })
                      .getResults());
  });
}

void UpdateLowering::run(bool hasKernels) {
  if (hasKernels && !op.getLenient())
    isBad = checkIndices(builder, op.getStarts(), limit, QNT_RT_START);
  Values planes = builder.getParts(op.getTarget()), sources = {op.getRows()};
  auto type = dyn_cast<QuantizedTensorType>(op.getType());
  // The planes of rank 0 come last, and stay as they are.
  auto *firstKept = llvm::find_if(planes, [](Value plane) {
    return getLogicalShape(plane.getType()).empty();
  });
  Values kept(firstKept, planes.end());
  planes.erase(firstKept, planes.end());

  QuantizeOp quantize;
  bool isOneKernel =
      type && hasKernels && quantizesOnInsertion(type, axis, op.getRecipe());
  if (type && !isOneKernel) {
    quantize = QuantizeOp::create(
        builder,
        QuantizedTensorType::get(op.getRows().getType().getShape(),
                                 type.getExpressedType(), type.getScheme()),
        op.getRows());
    quantize.setRecipe(op.getRecipe());
    if (type.getScheme().hasGlobal()) {
      quantize.getGlobalMutable().assign(kept);
    } else if (!kept.empty()) {
      quantize.getScalesMutable().assign(kept[0]);
      quantize.getZerosMutable().assign(ArrayRef(kept).drop_front());
    }
    sources = builder.getParts(quantize);
  }
  if (!hasKernels)
    planes = emitSlices(sources, planes);
  else if (isOneKernel)
    planes =
        emitKernel(op.getRows(), planes, target, type.getSchemeAttr(), kept);
  else
    for (auto [source, plane] : llvm::zip(sources, planes))
      plane = emitKernel(source, plane, getExtents(builder, plane))[0];
  llvm::append_range(planes, kept);
  builder.replace(planes, target);
  if (quantize)
    lowerQuantize(quantize);
}

void qnt::lowerUpdate(UpdateOp op, bool hasKernels) {
  UpdateLowering(op).run(hasKernels);
}
