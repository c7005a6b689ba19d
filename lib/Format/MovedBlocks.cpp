//===- MovedBlocks.cpp - Which blocks survive a layout op -----------------===//
//
// A *cut* is a position on an axis of the result where two neighbors come from
// different blocks of the sources. A block extent loses nothing if every cut is
// a multiple of it, so the coarsest is the cuts' greatest common divisor. That
// is 0 for an axis without cuts.
//
//===----------------------------------------------------------------------===//

#include "Movement.h"
#include "qnt/Format/Storage.h"
#include "llvm/ADT/Sequence.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

/// The cuts of each of a source's own axes.
static Shape getCuts(const Scheme &scheme, ArrayRef<int64_t> shape) {
  Shape cuts = scheme.getBlockExtents(int64_t(shape.size()));
  for (auto [cut, extent] : llvm::zip(cuts, shape))
    if (int64_t count = countGroups(extent, cut); count == 0 || count == 1)
      cut = 0;
  return cuts;
}

static int64_t cutStretch(Stretch stretch, int64_t block, bool isAligned) {
  auto [offset, size, step] = stretch;
  if (block == 0)
    return 0;
  if (step == dynamicExtent || (offset == dynamicExtent && !isAligned))
    return 1;
  int64_t stride = std::abs(step), skipped = 0;
  if (offset != dynamicExtent)
    skipped = step > 0 ? offset % block : block - 1 - offset % block;
  if (stride >= block || skipped < 0 || skipped >= block)
    return 1;
  auto getCut = [&](int64_t number) {
    return llvm::divideCeilSigned(number * block - skipped, stride);
  };
  int64_t reach = 0;
  if (size == dynamicExtent || llvm::MulOverflow(size - 1, stride, reach) ||
      llvm::AddOverflow(reach, skipped, reach))
    return block % stride == 0 ? std::gcd(getCut(1), block / stride) : 1;
  int64_t count = reach / block;
  if (count < 2)
    return count == 0 ? 0 : getCut(1);
  // Gaps between cuts differ by at most 1, so unequal ones share no divisor.
  int64_t gap = getCut(2) - getCut(1);
  return getCut(count) - getCut(1) == (count - 1) * gap
             ? std::gcd(getCut(1), gap)
             : 1;
}

namespace {
/// A product of extents, of which some may be unknown.
struct Product {
  void multiply(int64_t extent, int64_t knownFactor = 1) {
    isKnown &= extent != dynamicExtent;
    if (llvm::MulOverflow(
            factor, extent == dynamicExtent ? knownFactor : extent, factor))
      *this = {1, false};
  }

  int64_t factor = 1;
  bool isKnown = true;
};

/// An axis in row-major order.
struct Axis {
  Product stride;
  int64_t extent;
  /// Whether every axis before it has one element.
  bool isOutermost;
};
} // namespace

/// `factors` divide the dynamic extents.
static Axis getAxis(ArrayRef<int64_t> shape, size_t axis,
                    ArrayRef<int64_t> factors) {
  Axis result{
      {}, shape[axis], size_t(llvm::count(shape.take_front(axis), 1)) == axis};
  for (size_t inner : llvm::seq(axis + 1, shape.size()))
    result.stride.multiply(shape[inner], factors[inner]);
  return result;
}

/// The cuts that the blocks along one axis of a source make in one of a
/// reshape's result. In row-major order, blocks start every `length` elements,
/// and start afresh every `period`.
static int64_t cutReshaped(Axis from, int64_t block, Axis to, bool isAligned) {
  int64_t stride = to.stride.factor;
  Product period = from.stride, length = from.stride, line = to.stride;
  period.multiply(from.extent, isAligned ? block : 1);
  length.multiply(block);
  line.multiply(to.extent);
  if (period.isKnown && stride % period.factor == 0)
    return 0;
  if (!to.stride.isKnown)
    return 1;
  if (!period.isKnown || !line.isKnown) {
    int64_t starts = from.isOutermost ? length.factor
                                      : std::gcd(length.factor, period.factor);
    if (line.isKnown)
      starts = std::gcd(starts, line.factor);
    else if (!to.isOutermost && !isAligned)
      return 1;
    if (starts % stride != 0)
      return 1;
    return line.isKnown && starts == line.factor ? 0 : starts / stride;
  }

  // Some line of the result starts at each multiple of `phase` in a period.
  int64_t phase = std::gcd(line.factor, period.factor);
  if (phase % stride != 0)
    return 1;
  int64_t cuts = phase < line.factor ? phase / stride : 0;
  int64_t shift = length.factor % phase;
  int64_t later = countGroups(from.extent, block) - 1;
  if (shift % stride == 0)
    return std::gcd(std::gcd(cuts, shift / stride),
                    later * shift >= phase ? phase / stride : 0);
  bool areAllInLastStep = cuts == 0 && later <= stride / (phase - shift);
  return areAllInLastStep ? to.extent - 1 : 1;
}

static Shape cutReshape(const Movement &movement, ArrayRef<int64_t> cuts) {
  ArrayRef<int64_t> source = movement.sources.front(), result = movement.result;
  Shape factors(source.size(), 1), ones(result.size(), 1),
      all(result.size(), 0);
  for (auto [factor, cut] : llvm::zip(factors, cuts))
    factor = movement.isAligned ? std::max<int64_t>(cut, 1) : 1;
  for (auto [from, block] : llvm::enumerate(cuts))
    for (auto [to, cut] : llvm::enumerate(all))
      if (block != 0)
        cut = std::gcd(cut, cutReshaped(getAxis(source, from, factors), block,
                                        getAxis(result, to, ones),
                                        movement.isAligned));
  return all;
}

static Shape cutConcat(const Movement &movement, ArrayRef<Scheme> schemes) {
  int64_t axis = movement.getAxis();
  Shape all(movement.result.size(), 0);
  // The next source starts at `known` plus a multiple of `unknown`.
  int64_t known = 0, unknown = 0;
  for (auto [shape, scheme] : llvm::zip_equal(movement.sources, schemes)) {
    if (shape[axis] == 0)
      continue;
    Shape cuts = getCuts(scheme, shape);
    for (auto [merged, cut] : llvm::zip(all, cuts))
      merged = std::gcd(merged, cut);
    all[axis] = std::gcd(all[axis], std::gcd(known, unknown));
    if (shape[axis] != dynamicExtent)
      known += shape[axis];
    else
      unknown =
          std::gcd(unknown, movement.isAligned && cuts[axis] ? cuts[axis] : 1);
  }
  return all;
}

static Shape cutResult(const Movement &movement, ArrayRef<Scheme> schemes) {
  Shape cuts = getCuts(schemes.front(), movement.sources.front());
  Shape moved = cuts;
  switch (movement.kind) {
  case MoveKind::Reshape:
    return cutReshape(movement, cuts);
  case MoveKind::Expand:
    moved.insert(moved.begin(), movement.result.size() - cuts.size(), 0);
    return moved;
  case MoveKind::Permute:
    for (auto [cut, axis] : llvm::zip(moved, movement.axes))
      cut = cuts[axis];
    return moved;
  case MoveKind::Flip:
  case MoveKind::Slice:
    for (auto [axis, cut] : llvm::enumerate(moved)) {
      Stretch stretch = movement.getStretch(int64_t(axis));
      stretch.size = movement.result[axis];
      cut = cutStretch(stretch, cut, movement.isAligned);
    }
    return moved;
  case MoveKind::Select:
    moved.insert(moved.erase(moved.begin() + movement.getAxis()),
                 movement.indices.size(), cuts[movement.getAxis()] != 0);
    return moved;
  case MoveKind::Gather:
    for (auto [cut, extent] : llvm::zip(moved, movement.indices))
      if (cuts[movement.getAxis()] != 0 && extent != 1)
        cut = 1;
    return moved;
  case MoveKind::Concat:
    return cutConcat(movement, schemes);
  }
  llvm_unreachable("unknown layout op");
}

static Shape findCuts(const Movement &movement, ArrayRef<Scheme> schemes) {
  Shape cuts(movement.result.size(), 0);
  auto isEmpty = [](const Shape &shape) {
    return llvm::is_contained(shape, 0);
  };
  if (isEmpty(movement.result) || llvm::all_of(movement.sources, isEmpty))
    return cuts;
  cuts = cutResult(movement, schemes);
  for (auto [cut, extent] : llvm::zip(cuts, movement.result))
    if (extent != dynamicExtent && cut >= extent)
      cut = 0;
  return cuts;
}

std::string Alignment::describe() const {
  if (of == Of::Offset)
    return llvm::formatv("the offset of axis {0}{1}", axis,
                         bias ? ", plus 1," : "");
  return llvm::formatv("extent {0} of {1}", axis,
                       of == Of::ResultExtent
                           ? "the result"
                           : "source " + std::to_string(source));
}

SmallVector<Alignment> qnt::getAlignments(const Movement &movement,
                                          ArrayRef<Scheme> sources,
                                          const Scheme &result) {
  using Of = Alignment::Of;
  SmallVector<Alignment> alignments;
  if (!movement.isAligned)
    return alignments;
  for (auto [index, shape, scheme] :
       llvm::enumerate(movement.sources, sources)) {
    for (auto [number, block] : llvm::enumerate(getCuts(scheme, shape))) {
      auto axis = int64_t(number);
      bool isOnAxis = llvm::is_contained(movement.axes, axis);
      if (block <= 1)
        continue;
      if (movement.kind == MoveKind::Slice) {
        Stretch stretch = movement.stretches[axis];
        if (stretch.offset == dynamicExtent && stretch.step != dynamicExtent)
          alignments.push_back({Of::Offset, 0, axis, block, stretch.step < 0});
      } else if (shape[axis] == dynamicExtent &&
                 (movement.kind == MoveKind::Concat
                      ? isOnAxis && index + 1 < sources.size()
                      : isOnAxis || movement.kind == MoveKind::Reshape)) {
        alignments.push_back({Of::SourceExtent, index, axis, block});
      }
    }
  }
  if (movement.kind == MoveKind::Reshape)
    for (auto [axis, block] : llvm::enumerate(getCuts(result, movement.result)))
      if (block > 1 && movement.result[axis] == dynamicExtent)
        alignments.push_back({Of::ResultExtent, 0, int64_t(axis), block});
  return alignments;
}

static bool holds(ScaleKind wide, ScaleKind narrow) {
  const FloatFormat &a = getFloatFormat(getElementKind(wide));
  const FloatFormat &b = getFloatFormat(getElementKind(narrow));
  return a.exponentBits >= b.exponentBits && a.mantissaBits >= b.mantissaBits;
}

static void setLevel(Scheme &scheme, ArrayRef<int64_t> cuts,
                     ArrayRef<int64_t> shape) {
  bool isUniform = llvm::all_of(cuts, [](int64_t cut) { return cut == 0; });
  if (!scheme.hasGlobal() || shape.empty())
    scheme.level = isUniform ? LevelKind::Tensor : LevelKind::Block;
  scheme.block.clear();
  for (auto [cut, extent] : llvm::zip(cuts, shape))
    scheme.block.push_back(cut != 0 ? cut : extent == 1 ? 1 : wholeAxis);
  scheme = scheme.normalize();
}

static bool keepsLines(const Movement &movement) {
  ArrayRef<int64_t> source = movement.sources.front();
  if (source.empty() || movement.result.empty() || source.back() <= 0 ||
      movement.result.back() != source.back() ||
      llvm::any_of(movement.sources, [&](const Shape &shape) {
        return shape.back() != source.back();
      }))
    return false;
  int64_t last = int64_t(source.size()) - 1;
  switch (movement.kind) {
  case MoveKind::Reshape:
  case MoveKind::Expand:
    return true;
  case MoveKind::Permute:
    return movement.axes.back() == last;
  case MoveKind::Slice:
    return movement.stretches.back().offset == 0 &&
           movement.stretches.back().step == 1;
  case MoveKind::Gather:
    return movement.getAxis() != last && movement.indices.back() == 1;
  default:
    return !llvm::is_contained(movement.axes, last);
  }
}

bool qnt::movesPlanes(const Movement &movement, ArrayRef<Scheme> sources,
                      const Scheme &result) {
  return (result.hasSuperBlocks() ||
          (result.crossesWords() && result.level == LevelKind::Block)) &&
         result.block.size() == 1 && result.superBlock.size() <= 1 &&
         result.packedAxis == -1 && keepsLines(movement) &&
         llvm::all_of(sources,
                      [&](const Scheme &source) { return source == result; });
}

static SmallVector<Scheme, 1> flatten(ArrayRef<Scheme> schemes) {
  SmallVector<Scheme, 1> flat;
  for (const Scheme &scheme : schemes)
    flat.push_back(scheme.flatten());
  return flat;
}

Scheme qnt::inferScheme(const Movement &movement, ArrayRef<Scheme> given) {
  if (given.front().hasSuperBlocks() &&
      movesPlanes(movement, given, given.front()))
    return given.front();
  SmallVector<Scheme, 1> sources = flatten(given);
  Scheme scheme = sources.front();
  auto rank = int64_t(movement.result.size());
  bool keepsGlobal = sources.size() == 1 && rank > 0;
  for (const Scheme &source : sources)
    if (source.scale != scheme.scale || (source.hasGlobal() && !keepsGlobal))
      scheme.scale = ScaleKind::F32;
  if (!keepsGlobal)
    scheme.level = LevelKind::Block;

  // Units stay whole if the same elements stay packed together.
  int64_t packed = int64_t(movement.sources.front().size()) + scheme.packedAxis;
  if (movement.kind == MoveKind::Permute && rank > 0)
    scheme.packedAxis = llvm::find(movement.axes, packed) - movement.axes.end();
  if (movement.kind == MoveKind::Select && packed < movement.getAxis())
    scheme.packedAxis = packed - rank;
  if (scheme.packedAxis < -rank)
    scheme.packedAxis = -1;
  if (rank == 0)
    scheme.store = scheme.getValueInfo().bits == 8 ? StoreKind::Native
                                                   : StoreKind::Widened;
  setLevel(scheme, findCuts(movement, sources), movement.result);
  return scheme;
}

static Error checkNumbers(const Scheme &from, const Scheme &to, bool isJoined) {
  const ValueInfo &narrow = from.getValueInfo(), &wide = to.getValueInfo();
  if (from.value != to.value &&
      (narrow.isFloat() || wide.isFloat() || wide.min > narrow.min ||
       wide.max < narrow.max))
    return makeError("moves codes as they are, and {0} doesn't hold those of "
                     "{1}; use value = {1}",
                     stringifyEnum(to.value), stringifyEnum(from.value));
  if (from.mode != to.mode || from.table != to.table)
    return makeError("moves codes as they are, but the modes differ; use the "
                     "source's mode {0} throughout",
                     stringifyEnum(from.mode));
  if (from.hasGlobal() && (!to.hasGlobal() || isJoined)) {
    if (to.scale == ScaleKind::F32)
      return Error::success();
    return makeError("must fold a global scale into the block scales, which "
                     "only f32 holds exactly; use scale = f32 at level block");
  }
  for (auto [source, result] :
       {std::pair(from.scale, to.scale),
        from.hasGlobal() ? std::pair(from.globalScale, to.globalScale)
                         : std::pair(to.scale, to.scale)})
    if (!holds(result, source))
      return makeError("would round scales of type {0} to {1}; use {0} or f32",
                       stringifyEnum(source), stringifyEnum(result));
  return Error::success();
}

Error qnt::checkExact(const Movement &movement, ArrayRef<Scheme> given,
                      const Scheme &result) {
  if (movesPlanes(movement, given, result))
    return Error::success();
  if (result.hasSuperBlocks())
    return makeError("keeps super-blocks only where they lie within lines of "
                     "the last axis, and those move whole; use level {0} with "
                     "scale = f32 [V12]",
                     formatLevel(inferScheme(movement, flatten(given))));
  SmallVector<Scheme, 1> sources = flatten(given);
  Shape cuts = findCuts(movement, sources);
  Shape blocks = result.getBlockExtents(int64_t(cuts.size()));
  if (!llvm::all_of_zip(cuts, blocks, [](int64_t cut, int64_t block) {
        return cut % block == 0;
      })) {
    Movement promised = movement;
    promised.isAligned = true;
    bool mayAlign = findCuts(promised, sources) != cuts;
    return makeError("would lose bits, since level {0} gives one scale to "
                     "values that had different ones; the coarsest level that "
                     "is exact is {1}{2} [V12]",
                     formatLevel(result),
                     formatLevel(inferScheme(movement, sources)),
                     mayAlign ? ", unless the op says `aligned`" : "");
  }
  for (const Scheme &source : sources)
    if (Error error = checkNumbers(source, result, sources.size() > 1))
      return makeError("{0} [V12]", toString(std::move(error)));
  return Error::success();
}
