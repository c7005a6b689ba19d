//===- Move.cpp - Layout ops and searches as linalg ops -------------------===//

#include "Dialect/Host/Extents.h"
#include "Generics.h"
#include "Kernel/Ops/Kernels.h"
#include "Kernel/Ops/Move/Mapping.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qnt;

/// Gives an element of a source, at a position in it.
using Read = function_ref<Expr(const TensorReader &, const Exprs &)>;
/// Gives an element of the result.
using Moved = std::function<Expr(const Exprs &)>;

void qnt::requireInRange(Emitter &e, Value indices, Expr extent,
                         StringRef subject) {
  Tensors ends = Generic{e, {}, {e.i64, e.i64}, getShape(e, indices)}.emit(
      [&](const Exprs &at, const Exprs &, const Exprs &sofar) {
        Expr index =
            readElement(e, indices, ArrayRef(at).drop_front()).to(e.i64);
        return Exprs{min(sofar[0], index), max(sofar[1], index)};
      },
      {e.index(0), e.index(-1)});
  Expr least = readElement(e, ends[0], {});
  Expr worst = select(least < 0, least, readElement(e, ends[1], {}));
  HostRequireOp::create(
      e, ((least >= 0) & (worst < extent)).get(),
      (subject + " is out of range: it must be 0 or more and under").str(),
      worst.to(e.getIndexType()).get(), extent.to(e.getIndexType()).get());
}

static Moved move(Emitter &e, const Mapping &mapping,
                  ArrayRef<TensorReader> sources, Type element, Read read) {
  if (mapping.movement.kind != MoveKind::Concat)
    return [&mapping, sources, read](const Exprs &position) {
      return read(sources[0], mapping.map(mapping.sources[0], position));
    };
  // Any source may be empty, so none can be read in vain.
  Tensors parts;
  for (const TensorReader &source : sources)
    parts.push_back(Generic{e, source.extents, {element}}.emit(
        [&](const Exprs &position) { return read(source, position); }));
  Value joined = tensor::ConcatOp::create(e, mapping.movement.getAxis(), parts);
  return [&e, joined](const Exprs &position) {
    return readElement(e, joined, position);
  };
}

/// Each block takes its parameter from its first element.
static Value moveParameter(Emitter &e, const Mapping &mapping,
                           const Scheme &scheme, Value output,
                           const Moved &moved) {
  Generic blocks = Generic::like(e, output);
  blocks.readsParts = true;
  auto first = [&](Exprs position) {
    position.resize(mapping.extents.size(), e.index(0));
    for (auto [at, size] :
         llvm::zip(position, scheme.getBlockExtents(position.size())))
      at = at * (size == wholeAxis ? 0 : size);
    return moved(position);
  };
  // A `*` block has a scale of 0 if it has no element.
  Expr count = min(product(e, mapping.extents), 1);
  if (count.getConstant() == 1)
    return blocks.emit(first);
  blocks.reductions = {count};
  return blocks.emit(
      [&](Exprs position, const Exprs &, const Exprs &) {
        position.pop_back();
        return Exprs{first(position)};
      },
      e.constant(getMemoryType(e, getKind(output.getType())), 0))[0];
}

/// Upstream's own op for a move of plain elements, if it has one.
static Value moveByUpstream(Emitter &e, StorageMoveOp op) {
  Value source = op.getSources()[0];
  auto from = cast<RankedTensorType>(source.getType()),
       to = cast<RankedTensorType>(op.getOutputs()[0].getType());
  SmallVector<OpFoldResult> sizes = getMixedValues(
      to.getShape(), getDynamic(to.getShape(), op.getExtents()), e);
  if (getSchemeAttr(op.getResultType()) || from.getRank() == 0 ||
      to.getRank() == 0 || llvm::is_contained(to.getShape(), 0))
    return {};
  if (op.getKind() == MoveKind::Slice &&
      llvm::all_of(op.getSteps(),
                   [](Value step) { return getConstantIntValue(step) > 0; }))
    // As values, offsets that their check refuses still verify.
    return tensor::ExtractSliceOp::create(
        e, to, source, llvm::to_vector_of<OpFoldResult>(op.getOffsets()), sizes,
        getAsOpFoldResult(op.getSteps()));
  if (op.getKind() != MoveKind::Reshape ||
      from.hasStaticShape() != to.hasStaticShape())
    return {};
  auto getAxes = [](RankedTensorType type) {
    return SmallVector<ReassociationIndices>{
        llvm::to_vector<2>(llvm::seq(type.getRank()))};
  };
  if (from.getRank() > 1)
    source = tensor::CollapseShapeOp::create(e, source, getAxes(from));
  return to.getRank() > 1
             ? tensor::ExpandShapeOp::create(e, to, source, getAxes(to), sizes)
             : source;
}

Tensors qnt::lowerToGenerics(Emitter &e, StorageMoveOp op) {
  if (Value moved = moveByUpstream(e, op))
    return {moved};
  Mapping mapping(e, op);
  if (mapping.indexTensor)
    requireInRange(e, mapping.indexTensor,
                   mapping.sources[0].extents[mapping.movement.getAxis()],
                   "an index");
  std::vector<TensorReader> sources;
  for (const Mapping::Source &source : mapping.sources)
    sources.emplace_back(e, source.storage, source.scheme, source.extents);
  OperandRange outputs = op.getOutputs();
  const Scheme *scheme = getSchemeOrNull(getSchemeAttr(op.getResultType()));
  if (!scheme) {
    auto read = [&](const TensorReader &source, const Exprs &at) {
      return readElement(e, source.storage[0], at);
    };
    Generic result = Generic::like(e, outputs);
    result.readsParts = mapping.movement.kind == MoveKind::Slice ||
                        mapping.movement.kind == MoveKind::Reshape ||
                        mapping.movement.kind == MoveKind::Expand;
    return {result.emit(
        move(e, mapping, sources, getElementTypeOrSelf(outputs[0]), read))};
  }

  auto readCode = [](const TensorReader &source, const Exprs &at) {
    return source.readCode(at);
  };
  Tensors results = {packCodes(e, outputs[0], *scheme, mapping.extents,
                               move(e, mapping, sources, e.i32, readCode),
                               /*readsParts=*/true)};
  auto convert = [](Expr bits, Value from, Value to) {
    ElementKind before = getKind(from.getType()), after = getKind(to.getType());
    return before == after ? bits : convertFloat(bits, before, after);
  };
  for (size_t part = 1; part < 2U + scheme->hasZeros(); ++part) {
    auto read = [&](const TensorReader &source, const Exprs &at) {
      if (part == 1 && source.scheme->hasGlobal() && !scheme->hasGlobal())
        return castFloat(source.readParameters(at).scale,
                         getElementKind(scheme->scale));
      return convert(source.readPart(part, at), source.storage[part],
                     outputs[part]);
    };
    results.push_back(moveParameter(
        e, mapping, *scheme, outputs[part],
        move(e, mapping, sources, getElementTypeOrSelf(outputs[part]), read)));
  }
  if (scheme->hasGlobal())
    results.push_back(Generic::like(e, outputs.back()).emit([&](const Exprs &) {
      Value global = sources[0].storage.back();
      return sources[0].scheme->hasGlobal()
                 ? convert(readElement(e, global, {}), global, outputs.back())
                 : castFloat(e.constant(e.f32, 1),
                             getKind(outputs.back().getType()));
    }));
  return results;
}

Tensors qnt::lowerToGenerics(Emitter &e, StorageArgExtremeOp op) {
  TensorReader source(e, op.getSource(), getSchemeOrNull(op.getSchemeAttr()),
                      getExtents(e, op.getExtents()));
  Generic search = Generic::like(e, op.getOutputs());
  Type index = search.elements[0];
  search.elements.push_back(e.i32);
  search.reductions = {source.extents[op.getAxis()]};
  return {search.emit(
      [&](Exprs position, const Exprs &, const Exprs &best) {
        Expr at = position.pop_back_val();
        position[op.getAxis()] = at;
        Expr key = getOrderKeys(source.read(position), op.getLeast());
        return Exprs{select(key > best[1], at.to(index), best[0]),
                     max(key, best[1])};
      },
      {e.constant(index, 0), e.constant(e.i32, INT32_MIN)})[0]};
}

Tensors qnt::lowerToGenerics(Emitter &e, StorageCheckIndicesOp op) {
  requireInRange(e, op.getIndices(), e.index(e.wrap(op.getLimits()[0])),
                 op.getSubject() == QNT_RT_LENGTH ? "a length" : "an index");
  return {Generic::like(e, op.getOutputs()).emit([&](const Exprs &) {
    return e.constant(e.i32, 0);
  })};
}
