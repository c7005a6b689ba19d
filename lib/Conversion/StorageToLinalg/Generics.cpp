//===- Generics.cpp - The codec, one element at a time, on tensors --------===//

#include "Generics.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qnt;

static Expr toMemoryType(Expr element) {
  Emitter &e = element.getEmitter();
  Type type = element.getElementType(),
       memory = getMemoryType(e, getKind(type));
  if (type == memory || type.isIndex())
    return element.to(memory);
  return element.bitcast(e.getIntegerType(type.getIntOrFloatBitWidth()))
      .toUnsigned(memory);
}

static Value fromMemoryType(Expr bits, Type type) {
  if (bits.getElementType() == type || !isa<FloatType>(type))
    return bits.to(type).get();
  return bits.to(bits.getEmitter().getIntegerType(type.getIntOrFloatBitWidth()))
      .bitcast(type)
      .get();
}

/// `arith` knows no signed or unsigned integers.
static Type getSignless(Type element) {
  return element.isInteger() ? IntegerType::get(element.getContext(),
                                                element.getIntOrFloatBitWidth())
                             : element;
}

static Value withElement(Emitter &e, Value tensor, Type element) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getElementType() == element)
    return tensor;
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointAfterValue(tensor);
  return tensor::BitcastOp::create(e, type.clone(element), tensor);
}

Expr qnt::readElement(Emitter &e, Value tensor, ArrayRef<Expr> position) {
  SmallVector<Value> indices;
  for (Expr at : position.take_front(getLogicalShape(tensor.getType()).size()))
    indices.push_back(at.to(e.getIndexType()).get());
  tensor = withElement(e, tensor, getSignless(getElementTypeOrSelf(tensor)));
  return toMemoryType(e.wrap(tensor::ExtractOp::create(e, tensor, indices)));
}

Exprs qnt::getShape(Emitter &e, Value tensor) {
  Exprs shape;
  for (int64_t axis :
       llvm::seq<int64_t>(getLogicalShape(tensor.getType()).size()))
    shape.push_back(
        e.index(e.wrap(e.createOrFold<tensor::DimOp>(tensor, axis))));
  return shape;
}

Generic Generic::like(Emitter &e, ValueRange like) {
  return {e, getShape(e, like.front()),
          llvm::map_to_vector(
              like, [](Value tensor) { return getElementTypeOrSelf(tensor); })};
}

static Value createEmpty(Emitter &e, ArrayRef<Expr> shape, Type element) {
  auto sizes = llvm::map_to_vector(shape, [&](Expr extent) -> OpFoldResult {
    // A negative extent fails its check before the size is used.
    if (int64_t known = extent.getConstant().value_or(0); extent.getConstant())
      return e.getIndexAttr(std::max<int64_t>(known, 0));
    return extent.to(e.getIndexType()).get();
  });
  return tensor::EmptyOp::create(e, sizes, element);
}

Tensors Generic::emit(Body body, ArrayRef<Expr> initial) const {
  size_t rank = shape.size(), loops = rank + reductions.size();
  AffineMap identity = e.getMultiDimIdentityMap(loops);
  Tensors operands, outputs;
  SmallVector<AffineMap> maps;
  for (auto [tensor, map] : inputs) {
    operands.push_back(tensor);
    maps.push_back(map);
  }
  // A loop needs an operand to give its extent.
  for (auto [index, extent] : llvm::enumerate(reductions)) {
    if (llvm::any_of(maps, [&, loop = rank + index](AffineMap map) {
          return map.isFunctionOfDim(loop);
        }))
      continue;
    operands.push_back(createEmpty(e, extent, e.i8));
    maps.push_back(identity.getSubMap(rank + index));
  }
  for (auto [index, element] : llvm::enumerate(elements)) {
    outputs.push_back(createEmpty(e, shape, getSignless(element)));
    if (!initial.empty())
      outputs.back() =
          linalg::FillOp::create(
              e, fromMemoryType(initial[index], getSignless(element)),
              outputs.back())
              .getResult(0);
    maps.push_back(AffineMap::get(
        loops, 0, identity.getResults().take_front(rank), e.getContext()));
  }
  SmallVector<utils::IteratorType> kinds(rank, utils::IteratorType::parallel);
  kinds.resize(loops, utils::IteratorType::reduction);
  auto generic = linalg::GenericOp::create(
      e, ValueRange(outputs).getTypes(), operands, outputs, maps, kinds,
      [](OpBuilder &, Location, ValueRange) {});
  {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToStart(generic.getBody());
    auto take = [&](ValueRange arguments) {
      return llvm::map_to_vector<4>(
          arguments, [&](Value v) { return toMemoryType(e.wrap(v)); });
    };
    Exprs position;
    for (size_t loop : llvm::seq(loops))
      position.push_back(e.index(e.wrap(linalg::IndexOp::create(e, loop))));
    if (rank == 0)
      position.insert(position.begin(), e.index(0));
    Block::BlockArgListType arguments = generic.getBody()->getArguments();
    Exprs given = take(arguments.take_front(inputs.size()));
    Exprs sofar =
        initial.empty() ? Exprs() : take(arguments.take_back(outputs.size()));
    Tensors results;
    for (auto [result, element] :
         llvm::zip_equal(body(position, given, sofar), elements))
      results.push_back(fromMemoryType(result, getSignless(element)));
    linalg::YieldOp::create(e, results);
  }
  Tensors results;
  for (auto [result, element] :
       llvm::zip(readThroughOperands(e, generic, readsParts), elements))
    results.push_back(withElement(e, result, element));
  return results;
}

Value Generic::emit(function_ref<Expr(const Exprs &)> body) const {
  return emit([&](const Exprs &position, const Exprs &, const Exprs &) {
    return Exprs{body(position)};
  })[0];
}

TensorReader::TensorReader(Emitter &e, ValueRange storage, const Scheme *scheme,
                           Exprs extents)
    : e(e), storage(storage), scheme(scheme), extents(std::move(extents)) {
  if (scheme)
    values.emplace(e, *scheme);
}

static Exprs divide(ArrayRef<Expr> position, ArrayRef<int64_t> cell) {
  Exprs result;
  for (auto [at, size] : llvm::zip_equal(position, cell))
    result.push_back(size == wholeAxis ? at * 0 : at / size);
  return result;
}

Expr TensorReader::readCode(ArrayRef<Expr> position) const {
  if (scheme->crossesWords())
    return extractFromStream(position.end()[scheme->packedAxis], *scheme,
                             [&](Expr word) {
                               Exprs at(position);
                               at.end()[scheme->packedAxis] = word;
                               return readElement(e, storage[0], at);
                             });
  Expr unit = readElement(
      e, storage[0], divide(position, scheme->getUnitExtents(position.size())));
  Expr slot = position.end()[scheme->packedAxis] % scheme->getValuesPerUnit();
  return extractCodes(unit, slot.to(e.i32), *scheme);
}

Expr TensorReader::readPart(size_t part, ArrayRef<Expr> position) const {
  return readElement(
      e, storage[part],
      divide(position, scheme->getBlockExtents(position.size())));
}

Parameters TensorReader::readParameters(ArrayRef<Expr> position) const {
  Parameters result{
      decodeFloat(readPart(1, position), getElementKind(scheme->scale)), {}};
  if (std::optional<ElementKind> kind = scheme->getGlobalKind())
    result.scale =
        result.scale * decodeFloat(readElement(e, storage.back(), {}), *kind);
  if (scheme->hasZeros())
    result.zero = decodeZero(readPart(2, position), *scheme);
  return result;
}

Expr TensorReader::read(ArrayRef<Expr> position) const {
  if (!values)
    return decodeFloat(readElement(e, storage[0], position),
                       getKind(storage[0].getType()));
  Expr code = readCode(position);
  return values->decode(code, readParameters(position));
}

Value qnt::packCodes(Emitter &e, Value codes, const Scheme &scheme,
                     ArrayRef<Expr> extents,
                     function_ref<Expr(const Exprs &)> getCode,
                     bool readsParts) {
  Generic units = Generic::like(e, codes);
  units.readsParts = readsParts;
  Type unit = units.elements[0];
  if (!scheme.isPacked())
    return units.emit(
        [&](const Exprs &position) { return getCode(position).to(unit); });
  int64_t width = scheme.getValuesPerUnit(), bits = scheme.getValueInfo().bits;
  size_t axis = extents.size() + scheme.packedAxis;
  if (scheme.crossesWords()) {
    units.reductions = {e.index(32 / bits + 2)};
    auto addPart = [&](Exprs position, const Exprs &, const Exprs &sofar) {
      Expr step = position.pop_back_val(), first = position[axis] * 32;
      Expr at = first / bits + step, up = (at * bits - first).to(e.i32);
      position[axis] = min(at, extents[axis] - 1);
      Expr code = getCode(position).to(unit) & llvm::maxUIntN(bits);
      Expr part = select(up < 0, code >> ((0 - up) & 31), code << (up & 31));
      return Exprs{sofar[0] |
                   select((at < extents[axis]) & (up < 32), part, 0)};
    };
    return units.emit(addPart, e.constant(unit, 0))[0];
  }
  units.reductions = {e.index(width)};
  if (extents[axis].getConstant().value_or(1) % width == 0 &&
      extents[axis].getConstant() && scheme.store != StoreKind::PackedBase3) {
    auto placeCode = [&](Exprs position, const Exprs &, const Exprs &sofar) {
      Expr slot = position.pop_back_val();
      position[axis] = position[axis] * width + slot;
      Expr code = getCode(position).to(unit) & llvm::maxUIntN(bits);
      return Exprs{sofar[0] | code << (slot * bits).to(unit)};
    };
    return units.emit(placeCode, e.constant(unit, 0))[0];
  }
  // The last slot comes first, so that each step shifts the others up.
  auto addCode = [&](Exprs position, const Exprs &, const Exprs &sofar) {
    Expr step = position.pop_back_val();
    Expr at = position[axis] * width + (width - 1 - step);
    position[axis] = min(at, extents[axis] - 1);
    Expr code = select(at < extents[axis], getCode(position).to(unit), 0);
    return Exprs{scheme.store == StoreKind::PackedBase3
                     ? sofar[0] * 3 + code + 1
                     : sofar[0] << bits | (code & llvm::maxUIntN(bits))};
  };
  return units.emit(addCode, e.constant(unit, 0))[0];
}
