//===- Move.cpp - Kernels of the layout ops -------------------------------===//

#include "Kernel/Ops/Kernels.h"
#include "Mapping.h"
#include "Shift.h"
#include "Transpose.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// A plain tensor with one entry for each cell of a logical shape: elements,
/// units of codes, scales or zeros.
struct Array {
  Pointer data;
  Shape cell;
};

/// Changes entries on their way. `origin` is the first one's position.
using Conversion = function_ref<Expr(Expr entries, ArrayRef<Expr> origin)>;

class Mover {
public:
  Mover(StorageMoveOp op, Schedule &schedule)
      : schedule(schedule), e(schedule.e), mapping(e, op),
        kind(mapping.movement.kind), isBad(mapping.checkIndices(schedule)),
        outputs(op.getOutputs()) {}

  void movePlain();
  void moveCodes(const Scheme &scheme);
  void moveParameters(const Scheme &scheme);

private:
  using Source = Mapping::Source;

  /// After a bad index, nothing is read or written.
  void unlessBad(function_ref<void()> body) {
    isBad ? e.when(equal(isBad.load(), 0), body) : body();
  }
  /// The position of each lane of a run of cells. Missing lanes repeat the
  /// last.
  Exprs spread(const Run &run, ArrayRef<int64_t> cell) const;
  bool tryTransposing(const Source &source, const Array &from, const Array &to);
  std::optional<int64_t> getStride(const Source &source, const Grid &from,
                                   const Grid &to, int64_t &lanes) const;
  /// Cells of a reshape that are `inOrder` keep their row-major numbers.
  void moveArray(const Source &source, const Array &from, const Array &to,
                 bool inOrder, Conversion convert = nullptr);
  void moveUnits(const Source &source, const CodeView &to);
  Expr gatherCodes(ArrayRef<CodeView> views, const Run &run) const;
  void shiftCodes(const CodeView &from, const CodeView &to);

  Schedule &schedule;
  Emitter &e;
  Mapping mapping;
  MoveKind kind;
  Pointer isBad;
  ValueRange outputs;
};

} // namespace

static Exprs getOrigin(Exprs cells, ArrayRef<int64_t> cell) {
  for (auto [at, extent] : llvm::zip_equal(cells, cell))
    at = at * (extent == wholeAxis ? 0 : extent);
  return cells;
}

Exprs Mover::spread(const Run &run, ArrayRef<int64_t> cell) const {
  Exprs cells = run.position;
  cells.back() =
      run.getColumn() + min(e.iota(run.lanes).to(e.i64), run.count - 1);
  return getOrigin(cells, cell);
}

bool Mover::tryTransposing(const Source &source, const Array &from,
                           const Array &to) {
  ArrayRef<int64_t> axes = mapping.movement.axes;
  int64_t bits = to.data.getElementType().getIntOrFloatBitWidth();
  if (kind != MoveKind::Permute || axes.empty() ||
      axes.back() + 1 == int64_t(axes.size()) || bits > 32)
    return false;
  Grid before(source.extents, from.cell), after(source.share, to.cell);
  for (auto [cell, axis] : llvm::zip_equal(after.cell, axes))
    if (cell != before.cell[axis])
      return false;
  // Tiles would be mostly empty.
  for (Expr count : {before.counts.back(), after.counts.back()})
    if (count.getConstant().value_or(INT64_MAX) < 4)
      return false;
  permuteFields(
      schedule, {from.data, before.counts, before.counts.back() * (bits / 8)},
      {to.data, after.counts, after.counts.back() * (bits / 8)}, axes, bits);
  return true;
}

/// How far apart in `from` the entries of a run are, if that is 1, 0 or -1. The
/// run may have to be shorter for it.
std::optional<int64_t> Mover::getStride(const Source &source, const Grid &from,
                                        const Grid &to, int64_t &lanes) const {
  std::optional<Walk> walk = mapping.getLastWalk(source);
  int64_t width = to.cell.back(), sourceWidth = from.cell.back();
  if (from.size().getConstant() == 1 || (walk && walk->step == 0))
    return 0;
  if (!walk || width == wholeAxis || walk->span % width != 0)
    return std::nullopt;
  if (sourceWidth != wholeAxis &&
      (sourceWidth % width != 0 || sourceWidth / width != std::abs(walk->step)))
    return std::nullopt;
  int64_t shorter = std::gcd(lanes, walk->span / width);
  if (shorter < std::min<int64_t>(lanes, 4))
    return std::nullopt;
  lanes = shorter;
  return sourceWidth == wholeAxis ? 0 : walk->step > 0 ? 1 : -1;
}

void Mover::moveArray(const Source &source, const Array &from, const Array &to,
                      bool inOrder, Conversion convert) {
  Grid before(source.extents, from.cell), share(source.share, to.cell);
  Grid after(mapping.extents, to.cell);
  inOrder &= kind == MoveKind::Reshape;
  Shape cell(share.counts.size(), 1);
  int64_t &lanes = cell.back() =
      schedule.chooseRunLanes(share.counts.back(), 1);
  std::optional<int64_t> stride =
      inOrder ? 1 : getStride(source, before, share, lanes);
  // A line may not follow the one before it in the source, so short lines
  // prefetch the same column of a later one.
  auto getLookahead = [&](const Run &run) {
    int64_t distance = e.target.prefetchDistance * 8 /
                       from.data.getElementType().getIntOrFloatBitWidth();
    if (inOrder || distance == 0 || cell.size() < 2)
      return e.index(distance);
    auto findStart = [&](Exprs cells) {
      cells.back() = e.index(0);
      return before.find(mapping.map(source, getOrigin(cells, share.cell)));
    };
    Expr length = max(share.counts.back(), 1);
    size_t axis = cell.size() - 2;
    Exprs later = run.position;
    later[axis] = min(later[axis] + ceilDiv(e.index(distance), length),
                      share.counts[axis] - 1);
    return select(length > 8 * distance, e.index(distance),
                  findStart(later) - findStart(run.position));
  };
  auto load = [&](const Run &run, ArrayRef<Expr> origin) {
    auto locate = [&] {
      return from.data + (inOrder ? after.find(origin)
                                  : before.find(mapping.map(source, origin)));
    };
    auto gather = [&] {
      return from.data
          .gather(before.find(mapping.map(source, spread(run, share.cell))))
          .splat(lanes);
    };
    auto reverse = [&] {
      Pointer first = locate().prefetching(-16 * lanes) + (1 - lanes);
      return first.load(lanes).slice(lanes - 1, lanes, -1);
    };
    if (stride == -1)
      return e.choose(run.count >= lanes, reverse, gather);
    if (stride == 1)
      return locate().prefetching(getLookahead(run)).load(lanes, run.count);
    return stride ? locate().load().splat(lanes) : gather();
  };
  // A `*` block has a scale even if it has no element.
  Expr isEmpty = equal(product(e, source.share), 0);
  schedule.forEachRun(share.counts, cell, [&](const Run &run) {
    e.when(~isEmpty, [&] {
      unlessBad([&] {
        Exprs origin = getOrigin(run.position, share.cell);
        Expr entries = load(run, origin);
        (to.data.streaming() + after.find(mapping.place(source, origin)))
            .store(convert ? convert(entries, origin) : entries, run.count);
      });
    });
  });
}

void Mover::movePlain() {
  Array to{getPointer(e, outputs[0]), Shape(mapping.extents.size(), 1)};
  for (const Source &source : mapping.sources) {
    Array from{getPointer(e, source.storage[0]),
               Shape(source.extents.size(), 1)};
    if (!tryTransposing(source, from, to))
      moveArray(source, from, to, /*inOrder=*/true);
  }
}

void Mover::moveUnits(const Source &source, const CodeView &codes) {
  const Scheme &scheme = codes.scheme;
  Array from{getPointer(e, source.storage[0]),
             source.scheme->getUnitExtents(source.extents.size())};
  Array to{codes.data, codes.unitExtents};
  int64_t perUnit = scheme.getValuesPerUnit(),
          bits = scheme.getValueInfo().bits;
  size_t axis = source.share.size() + scheme.packedAxis;
  bool hasPadding = source.share[axis].getConstant().value_or(1) % perUnit != 0;
  bool hasSpareBits =
      scheme.store == StoreKind::PackedU32 && perUnit * bits < 32;
  auto clear = [&](Expr units, ArrayRef<Expr> origin) {
    Type unit = units.getElementType();
    if (!hasPadding)
      return hasSpareBits ? units & llvm::maxUIntN(perUnit * bits) : units;
    int64_t step = axis + 1 == origin.size() ? perUnit : 0;
    Expr left = min(source.share[axis] - origin[axis], units.lanes() * perUnit);
    Expr kept =
        max(min(left.to(e.i32) - e.iota(units.lanes()) * step, perUnit), 1);
    return units & (-1 >> (32 - kept * bits)).to(unit);
  };
  if (!tryTransposing(source, from, to))
    return moveArray(source, from, to, /*inOrder=*/true, clear);
  if (!hasPadding && !hasSpareBits)
    return;
  // Tiles move words as they are, so padding is cleared afterwards.
  Exprs counts = codes.units.counts;
  Expr skipped = hasSpareBits ? e.index(0) : max(counts[axis] - 1, 0);
  counts[axis] = counts[axis] - skipped;
  schedule.forEachPlainRun(counts, 1, [&](const Run &run) {
    Exprs cells = run.position;
    cells[axis] = cells[axis] + skipped;
    Exprs origin = getOrigin(cells, codes.unitExtents);
    Pointer first = to.data + codes.units.find(origin);
    first.store(clear(first.load(run.lanes, run.count), origin), run.count);
  });
}

Expr Mover::gatherCodes(ArrayRef<CodeView> views, const Run &run) const {
  Exprs position = spread(run, Shape(run.position.size(), 1));
  if (kind != MoveKind::Concat)
    return views[0]
        .gather(mapping.map(mapping.sources[0], position))
        .splat(run.lanes);
  size_t axis = mapping.movement.getAxis();
  Expr first = run.position[axis];
  Expr end = first + (axis + 1 == position.size() ? run.lanes : 1);
  Expr codes = e.constant(e.i32, 0, run.lanes);
  for (size_t index : llvm::seq(views.size())) {
    const Source &source = mapping.sources[index];
    Expr extent = source.extents[axis];
    auto merge = [&] {
      Exprs inside = position;
      inside[axis] = min(max(position[axis] - source.start, 0), extent - 1);
      return select(position[axis] >= source.start, views[index].gather(inside),
                    codes);
    };
    codes = e.choose(max(first, source.start) < min(end, source.start + extent),
                     merge, [&] { return codes; });
  }
  return codes;
}

/// A unit is gathered if it spans the end of a line, on either side.
void Mover::shiftCodes(const CodeView &from, const CodeView &to) {
  const Source &source = mapping.sources.front();
  int64_t width = to.getUnitWidth();
  Expr sourceLength = source.extents.back(), length = mapping.extents.back();
  Shape cell = to.unitExtents;
  cell.back() *= 4096;
  auto shiftStrip = [&](const Run &strip) {
    Expr count = min(strip.count, strip.lanes), end = strip.getColumn() + count;
    auto shiftToLineEnd = [&](Expr, const Exprs &column) {
      Exprs position = strip.position;
      position.back() = min(column[0], end - 1);
      Exprs origin = mapping.map(source, position);
      Expr units =
          min(sourceLength - origin.back(), max(end - column[0], 0)) / width;
      shiftUnits(from.data + from.units.find(origin), origin.back() % width,
                 to.data + to.units.find(position), units, to.scheme);
      position.back() = column[0] + units * width;
      e.when(position.back() < end, [&] {
        to.store({position, schedule.chooseRunLanes(e.index(width), width),
                  min(length - position.back(), width), width},
                 [&](const Run &run) { return gatherCodes(from, run); });
      });
      return Exprs{position.back() + width};
    };
    Expr lines = kind == MoveKind::Reshape
                     ? ceilDiv(count, max(sourceLength, width)) + 1
                     : e.index(1);
    e.loop(0, lines, 1, strip.getColumn(), shiftToLineEnd);
  };
  schedule.forEachRun(mapping.extents, cell, [&](const Run &strip) {
    unlessBad([&] { shiftStrip(strip); });
  });
}

void Mover::moveCodes(const Scheme &scheme) {
  CodeView to(e, outputs[0], scheme, mapping.extents);
  SmallVector<Scheme, 1> schemes;
  SmallVector<CodeView, 1> views;
  for (const Source &source : mapping.sources) {
    schemes.push_back(*source.scheme);
    views.emplace_back(e, source.storage[0], *source.scheme, source.extents);
  }
  const Source &first = mapping.sources.front();
  MovePath path =
      chooseMovePath(mapping.movement, schemes, scheme, e.target.lanes).path;
  if (path == MovePath::Units) {
    for (const Source &source : mapping.sources)
      moveUnits(source, to);
    return;
  }
  if (path == MovePath::Shifts)
    return shiftCodes(views[0], to);
  if (path == MovePath::Tiles) {
    auto asFields = [&](const CodeView &codes) {
      return FieldArray{codes.data, codes.units.extents,
                        codes.units.counts.back() *
                            getInfo(scheme.getUnitKind()).bytes};
    };
    return permuteFields(schedule, asFields(views[0]), asFields(to),
                         mapping.movement.axes, scheme.getValueInfo().bits);
  }

  std::optional<Walk> walk = mapping.getLastWalk(first);
  auto getCodes = [&](const Run &run) {
    if (path == MovePath::Codes || !walk)
      return gatherCodes(views, run);
    return views[0].load({mapping.map(first, run.position), run.lanes,
                          run.count, std::gcd(run.alignment, walk->alignment)},
                         e.i32);
  };
  Shape cell = to.unitExtents;
  cell.back() =
      schedule.chooseRunLanes(mapping.extents.back(), to.getUnitWidth());
  schedule.forEachRun(mapping.extents, cell, [&](const Run &run) {
    unlessBad([&] { to.store(run, getCodes); });
  });
}

void Mover::moveParameters(const Scheme &scheme) {
  ParameterView to(e, outputs.drop_front(), scheme, mapping.extents);
  Shape cell = scheme.getBlockExtents(mapping.extents.size());
  Expr emptyBlocks =
      select(equal(product(e, mapping.extents), 0), to.blocks.size(), 0);
  for (Pointer data : {to.scales, to.zeros})
    if (data && emptyBlocks.getConstant() != 0)
      schedule.forEachPlainRun(emptyBlocks, 1, [&](const Run &run) {
        (data + run.getColumn())
            .store(e.constant(data.getElementType(), 0, run.lanes), run.count);
      });

  for (const Source &source : mapping.sources) {
    const Scheme &before = *source.scheme;
    ParameterView from(e, source.storage.drop_front(), before, source.extents);
    Shape sourceCell = before.getBlockExtents(source.extents.size());
    auto move = [&](Pointer input, Pointer output, ElementKind inputKind,
                    ElementKind outputKind, bool foldsGlobal) {
      bool isCopy = inputKind == outputKind && !foldsGlobal;
      if (isCopy && tryTransposing(source, {input, sourceCell}, {output, cell}))
        return;
      auto convert = [&](Expr numbers, ArrayRef<Expr>) {
        if (foldsGlobal)
          return castFloat(from.decode(numbers).scale, outputKind);
        return isCopy ? numbers : convertFloat(numbers, inputKind, outputKind);
      };
      moveArray(source, {input, sourceCell}, {output, cell}, /*inOrder=*/false,
                convert);
    };
    move(from.scales, to.scales, getElementKind(before.scale),
         getElementKind(scheme.scale), from.global && !to.global);
    if (to.zeros)
      move(from.zeros, to.zeros, before.getZerosKind(), scheme.getZerosKind(),
           false);
  }

  if (std::optional<ElementKind> outputKind = scheme.getGlobalKind()) {
    const Source &source = mapping.sources.front();
    std::optional<ElementKind> inputKind = source.scheme->getGlobalKind();
    Pointer input = getPointer(e, source.storage.back());
    schedule.once([&] {
      Expr global = inputKind ? input.load() : e.constant(e.f32, 1);
      if (inputKind != outputKind)
        global = convertFloat(global, inputKind.value_or(ElementKind::F32),
                              *outputKind);
      unlessBad([&] { to.global.store(global); });
    });
  }
}

void qnt::generate(StorageMoveOp op, Schedule &schedule) {
  Mover mover(op, schedule);
  SchemeAttr scheme = getSchemeAttr(op.getResultType());
  if (!scheme)
    return mover.movePlain();
  mover.moveCodes(scheme.getValue());
  mover.moveParameters(scheme.getValue());
}
