//===- Producers.cpp - How a body reads through other ops -----------------===//

#include "BodyBuilder.h"
#include "Dialect/Qnt/Transforms/Generalize.h"
#include "Dialect/Qnt/Transforms/Weights.h"
#include "Lowerings.h"

using namespace mlir;
using namespace mlir::qnt;

using Coverage = Access::Coverage;

/// Stretches of a line that are a multiple of this long are read as vectors.
static constexpr int64_t shortestStretch = 8;

/// Whether the op widens a tensor that has other uses, and so is in memory.
static bool onlyWidens(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && isWidening(op) &&
         generic.getBody()->getOperations().size() == 2 &&
         getElementUses(op->getOperand(0)).size() > 1;
}

bool BodyBuilder::shouldInline(Operation *op, Access access) const {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  // Widening again costs less than reading the wide floats, as a norm of 16-bit
  // floats would twice.
  return access.coverage != Coverage::Repeated &&
         op->getBlock() == outer.getBlock() &&
         (getElementUses(op->getResult(0)).size() == 1 || onlyWidens(op)) &&
         (!generic ||
          (generic.getNumReductionLoops() == 0 &&
           (access.coverage == Coverage::EachOnce || !hasChecks(generic))));
}

/// The last axis whose extent may be more than 1, or -1.
static int64_t findLineAxis(Value tensor) {
  ArrayRef<int64_t> shape = getLogicalShape(tensor.getType());
  auto axis = int64_t(shape.size()) - 1;
  while (axis >= 0 && shape[axis] == 1)
    --axis;
  return axis;
}

/// Whether each line of the result is made of long stretches of the source's.
static bool keepsLines(ReshapeOp op) {
  int64_t from = findLineAxis(op.getSource()), to = findLineAxis(op);
  if (from < 0 || to < 0)
    return true;
  ArrayRef<int64_t> source = getLogicalShape(op.getSource().getType()),
                    result = getLogicalShape(op.getType());
  if (source[from] == dynamicExtent || result[to] == dynamicExtent)
    return llvm::count(source, 1) + 1 == int64_t(source.size()) &&
           llvm::count(result, 1) + 1 == int64_t(result.size());
  return source[from] == result[to] ||
         std::gcd(source[from], result[to]) % shortestStretch == 0;
}

/// A kernel of its own is faster than a gather, so a body reads through only
/// those layout ops that keep lines together.
bool BodyBuilder::canEnter(Value tensor, Access access) const {
  Operation *op = tensor.getDefiningOp();
  if (!op || llvm::is_contained(getLogicalShape(tensor.getType()), 0))
    return false;
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](linalg::GenericOp generic) {
        return generic.getNumResults() == 1 && shouldInline(op, access) &&
               !errorToBool(checkComputable(op)) &&
               errorToBool(Epilogue::of(op).takeError()) &&
               inlinedSize + estimateSize(op) <= largestBody;
      })
      .Case([&](ConcatOp concat) {
        constexpr size_t mostSources = 4;
        return shouldInline(op, access) &&
               concat.getSources().size() <= mostSources &&
               llvm::all_of(concat.getSources(), [](Value source) {
                 int64_t width = getLogicalShape(source.getType()).back();
                 return width > 0 && width % shortestStretch == 0;
               });
      })
      .Case([&](PermuteOp permute) {
        // The attention's own kernel writes this one.
        if (findTransposedAttention(permute))
          return false;
        int64_t axis = findLineAxis(tensor);
        return axis < 0 ||
               permute.getAxes()[axis] == findLineAxis(permute.getSource());
      })
      .Case([](SliceOp slice) {
        return !slice.getStaticSteps().empty() &&
               slice.getStaticSteps().back() == 1;
      })
      .Case([](ExpandOp expand) {
        return ShapedType::isStaticShape(
            getLogicalShape(expand.getSource().getType()));
      })
      // A reshape alone is a view, which costs nothing.
      .Case([&](ReshapeOp reshape) {
        if (getElementUses(tensor).size() > 1)
          access = access.limitedTo(Coverage::Repeated);
        return keepsLines(reshape) && canEnter(reshape.getSource(), access);
      })
      .Default(false);
}

Value BodyBuilder::readGeneric(linalg::GenericOp op, const Position &position,
                               Access access) {
  inlinedSize += estimateSize(op);
  if (op.getNumReductionLoops() != 0) {
    Value sum = reduce(op, position);
    return sum ? sum : load(op.getResult(0), position, access);
  }
  StorageBuilder checker(op);
  return compute(op, findLoops(op, position), getLoopExtents(checker, op),
                 access)[0];
}

Value BodyBuilder::readJoined(ConcatOp op, const Position &position,
                              Access access) {
  checkLayoutOp(op);
  size_t axis = op.getAxis();
  AffineExpr start = outer.getAffineConstantExpr(0);
  Value element;
  for (Value source : op.getSources()) {
    AffineExpr end = start + getSymbol(getExtents(outer, source)[axis]);
    Value isPast = compare(arith::CmpIPredicate::uge, position[axis], start);
    Access part = access.limitedTo(Coverage::AtMostOnce);
    part.spansLoops = false;
    part.exists =
        conjoin(conjoin(access.exists, isPast),
                compare(arith::CmpIPredicate::ult, position[axis], end));
    Position within = position;
    within[axis] = position[axis] - start;
    Value own = read(source, within, part);
    element =
        element ? arith::SelectOp::create(inner, isPast, own, element) : own;
    start = end;
  }
  return element;
}

/// The position in a reshape's source. Axes are matched in the smallest groups
/// of equal size, from both ends, so that only a group's own axes mix:
///
///   [?, 8, 64] from [?, 512]:  (t, h, d) is (t, 64 h + d)
static Position findInSource(BodyBuilder &body, Position position, Extents to,
                             const Extents &from) {
  Position source(from.size(), body.outer.getAffineConstantExpr(0));
  auto getAxes = [](const Extents &extents) {
    return llvm::filter_to_vector(llvm::seq(extents.size()), [&](size_t axis) {
      return !isConstantIntValue(extents[axis], 1);
    });
  };
  auto mapGroup = [&](ArrayRef<size_t> toAxes, ArrayRef<size_t> fromAxes) {
    Position part;
    Extents extents;
    for (size_t axis : toAxes) {
      part.push_back(position[axis]);
      extents.push_back(to[axis]);
    }
    AffineExpr index = linearize(body, part, extents);
    for (size_t axis : llvm::reverse(fromAxes)) {
      AffineExpr extent = body.getSymbol(from[axis]);
      source[axis] = axis == fromAxes.front() ? index : index % extent;
      index = index.floorDiv(extent);
    }
  };
  auto allTo = getAxes(to), allFrom = getAxes(from);
  std::array<ArrayRef<size_t>, 2> left = {allTo, allFrom};
  for (bool fromBack : {true, false}) {
    std::array<size_t, 2> counts = {0, 0};
    std::array<int64_t, 2> sizes = {1, 1};
    while (true) {
      size_t side = sizes[1] < sizes[0];
      if (counts[side] == left[side].size())
        break;
      size_t next = counts[side]++;
      size_t axis = left[side][fromBack ? left[side].size() - 1 - next : next];
      std::optional<int64_t> extent =
          getConstantIntValue((side ? from : to)[axis]);
      if (!extent || llvm::MulOverflow(sizes[side], *extent, sizes[side]))
        break;
      if (sizes[0] != sizes[1])
        continue;
      auto take = [&](size_t which) {
        ArrayRef<size_t> all = left[which];
        size_t count = std::exchange(counts[which], 0);
        left[which] = fromBack ? all.drop_back(count) : all.drop_front(count);
        return fromBack ? all.take_back(count) : all.take_front(count);
      };
      ArrayRef<size_t> toAxes = take(0);
      mapGroup(toAxes, take(1));
      sizes = {1, 1};
    }
  }
  mapGroup(left[0], left[1]);
  return source;
}

Value BodyBuilder::readMoved(Operation *op, const Position &position,
                             Access access) {
  Extents result = checkLayoutOp(op);
  Value source = op->getOperand(0);
  ArrayRef<int64_t> shape = getLogicalShape(source.getType());
  Position at(ArrayRef(position).take_back(shape.size()));
  if (auto permute = dyn_cast<PermuteOp>(op)) {
    for (auto [axis, place] : llvm::zip(permute.getAxes(), position))
      at[axis] = place;
  } else if (isa<SliceOp>(op)) {
    std::optional<LayoutOperands> slice = LayoutOperands::of(op);
    assert(slice && "expected a layout op");
    for (auto [place, offset, step] :
         llvm::zip(at, outer.getValues(slice->offsets),
                   outer.getValues(slice->steps)))
      place = place * getSymbol(step) + getSymbol(offset);
    access = access.limitedTo(Coverage::AtMostOnce);
    access.spansLoops = false;
  } else if (isa<ExpandOp>(op)) {
    for (auto [place, extent] : llvm::zip(at, shape))
      place = extent == 1 ? outer.getAffineConstantExpr(0) : place;
    access = access.limitedTo(Coverage::Repeated);
  } else {
    at = findInSource(*this, position, result, getExtents(outer, source));
  }
  return read(source, at, access);
}
