//===- Views.cpp - Runs of a tensor's elements and scales -----------------===//

#include "Views.h"

#include "Dialect/Storage/StorageOps.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

Expr Run::fillTail(Expr values, Operand filler) const {
  Emitter &e = values.getEmitter();
  return e.choose(
      count >= lanes, [&] { return values; },
      [&] { return select(e.firstLanes(lanes, count), values, filler); });
}

Run Run::getPart(int64_t index) const {
  if (countParts() == 1)
    return *this;
  int64_t length = lanes / countParts();
  Run part{position, length, count - index * length,
           std::gcd(alignment, length)};
  part.position.back() = getColumn() + index * length;
  if (alignment % 5 == 0)
    part.columnModFive = index * length % 5;
  return part;
}

void Run::forEachPart(function_ref<void(const Run &)> body) const {
  body(getPart(0));
  for (int64_t index = 1; index < countParts(); ++index) {
    Run part = getPart(index);
    count.getEmitter().when(part.count > 0, [&] { body(part); });
  }
}

Run qnt::makeRun(Exprs position, int64_t lanes, Expr end, int64_t alignment) {
  std::optional<int64_t> known = end.getConstant();
  bool isFull =
      lanes == 1 || (known && *known % lanes == 0 && alignment % lanes == 0);
  Expr count = isFull ? end.getEmitter().index(lanes) : end - position.back();
  return {std::move(position), lanes, count, alignment};
}

Expr qnt::product(Emitter &e, ArrayRef<Expr> factors) {
  Expr result = e.index(1);
  for (Expr factor : factors)
    result = result * factor;
  return result;
}

Expr qnt::linearize(Emitter &e, ArrayRef<Expr> position,
                    ArrayRef<Expr> extents) {
  Expr index = e.index(0);
  for (auto [at, extent] : llvm::zip_equal(position, extents))
    index = index * extent + at;
  return index;
}

Exprs qnt::delinearize(Expr index, ArrayRef<Expr> extents) {
  Exprs position(extents.size());
  for (size_t axis = extents.size(); axis-- > 1;) {
    // An empty tensor has no index, but its extents may still reach a division.
    Expr extent = max(extents[axis], 1);
    position[axis] = index % extent;
    index = index / extent;
  }
  if (!extents.empty())
    position[0] = extents[0].getConstant() == 1 ? index * 0 : index;
  return position;
}

Expr qnt::countStored(const StorageExtent &extent, Expr logical) {
  if (extent.divisor == wholeAxis)
    return logical.getEmitter().index(extent.count(1));
  return ceilDiv(ceilDiv(logical, extent.divisor) * extent.numerator,
                 extent.denominator);
}

Grid::Grid(ArrayRef<Expr> extents, ArrayRef<int64_t> cellExtents)
    : extents(extents), cell(cellExtents) {
  for (auto [extent, size] : llvm::zip_equal(extents, cell)) {
    std::optional<int64_t> known = extent.getConstant();
    if (known && *known > 0 && *known <= size && size > 1)
      size = wholeAxis;
    counts.push_back(size == wholeAxis ? extent.getEmitter().index(1)
                                       : ceilDiv(extent, size));
  }
}

Expr Grid::size() const { return product(counts[0].getEmitter(), counts); }

Expr Grid::find(ArrayRef<Expr> position) const {
  Emitter &e = counts[0].getEmitter();
  Exprs cells;
  for (auto [at, size] : llvm::zip_equal(position, cell))
    cells.push_back(size == wholeAxis ? e.index(0) : at / size);
  return linearize(e, cells, counts);
}

Exprs Grid::getOrigin(Expr index) const {
  Exprs origin = delinearize(index, counts);
  for (auto [at, size] : llvm::zip_equal(origin, cell))
    at = at * (size == wholeAxis ? 0 : size);
  return origin;
}

Exprs qnt::getExtents(Emitter &e, ValueRange extents) {
  if (extents.empty())
    return {e.index(1)};
  return llvm::map_to_vector<4>(
      extents, [&](Value extent) { return e.index(e.wrap(extent)); });
}

ElementKind qnt::getKind(Type type) {
  std::optional<ElementKind> kind = getElementKind(type);
  assert(kind && "expected a supported element type");
  return *kind;
}

Pointer qnt::getPointer(Emitter &e, Value buffer) {
  Value address = e.createOrFold<HostAddressOp>(
      LLVM::LLVMPointerType::get(e.getContext()), buffer);
  return {e.wrap(address), getMemoryType(e, getKind(buffer.getType()))};
}

FloatView::FloatView(Emitter &e, Value buffer, ArrayRef<Expr> extents)
    : data(getPointer(e, buffer)), kind(getKind(buffer.getType())),
      extents(extents) {}

Pointer FloatView::locate(ArrayRef<Expr> position) const {
  return data + linearize(position[0].getEmitter(), position, extents);
}

Expr FloatView::load(const Run &run) const {
  return decodeFloat(locate(run.position).load(run.lanes, run.count), kind);
}

void FloatView::store(const Run &run, Expr values) const {
  locate(run.position).store(castFloat(values, kind), run.count);
}

ParameterView::ParameterView(Emitter &e, ValueRange buffers,
                             const Scheme &scheme, ArrayRef<Expr> extents)
    : ParameterView(scheme, extents) {
  scales = getPointer(e, getPlane(scheme, buffers, Plane::Scales));
  if (scheme.hasZeros() && !scheme.hasIntegerOffsets())
    zeros = getPointer(e, getPlane(scheme, buffers, Plane::Zeros));
  if (scheme.hasGlobal())
    global = getPointer(e, getPlane(scheme, buffers, Plane::Global));
}

Expr ParameterView::loadGlobal() const {
  return global ? decodeFloat(global.load(), getElementKind(scheme.globalScale))
                : Expr();
}

Parameters ParameterView::decode(Expr scale, Expr zero) const {
  scale = decodeFloat(scale, getElementKind(scheme.scale));
  if (global)
    scale = scale * loadGlobal();
  return {scale, zero ? decodeZero(zero, scheme) : zero};
}

Parameters ParameterView::loadBlocks(Expr first, int64_t lanes,
                                     Expr count) const {
  Expr scale = (scales + first).load(lanes, count);
  return decode(scale, zeros ? (zeros + first).load(lanes, count) : Expr());
}

Parameters ParameterView::load(const Run &run) const {
  Emitter &e = run.count.getEmitter();
  int64_t width = blocks.cell.back(), lanes = run.lanes;
  Expr first = blocks.find(run.position);
  bool isAligned = run.alignment % lanes == 0;
  if (width == wholeAxis || lanes == 1 || (isAligned && width % lanes == 0))
    return loadBlocks(first);

  if (lanes % width == 0 && run.alignment % width == 0) {
    Parameters each =
        loadBlocks(first, lanes / width, ceilDiv(run.count, width));
    auto repeat = [&](Expr values) {
      return values
                 ? values.shuffle(lanes, [&](int64_t i) { return i / width; })
                 : values;
    };
    return {repeat(each.scale), repeat(each.zero)};
  }

  Expr skipped = run.getColumn() % width;
  int64_t touched = width >= lanes ? 2 : (lanes + width - 2) / width + 1;
  if (touched > 3) {
    Expr offsets = (e.iota(lanes) + skipped.to(e.i32)) / width;
    Expr exists = e.firstLanes(lanes, run.count);
    Expr scale = (scales + first).gather(offsets, exists);
    return decode(scale,
                  zeros ? (zeros + first).gather(offsets, exists) : Expr());
  }
  Expr last = (skipped + run.count - 1) / width;
  Parameters result = loadBlocks(first + min(last, touched - 1));
  for (int64_t block = touched - 1; block-- > 0;) {
    Parameters earlier = loadBlocks(first + min(last, block));
    Expr isEarlier = e.firstLanes(lanes, (block + 1) * width - skipped);
    result.scale = select(isEarlier, earlier.scale, result.scale);
    if (zeros)
      result.zero = select(isEarlier, earlier.zero, result.zero);
  }
  return result;
}

Expr QuantizedView::load(const Run &run) const {
  Expr loaded = codes.load(run, run.count.getEmitter().i32);
  return values.decode(loaded, parameters.load(run));
}

SourceView::SourceView(Emitter &e, ValueRange buffers, const Scheme *scheme,
                       ArrayRef<Expr> extents) {
  if (scheme)
    quantized.emplace(e, buffers, *scheme, extents);
  else
    floats.emplace(e, buffers.front(), extents);
}
