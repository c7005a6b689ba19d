//===- Operands.cpp - Reads of a body as operands with indexing maps ------===//
//
// Hosts tile, fuse and vectorize by indexing maps, and only well by those that
// permute loops. So a loop is split wherever a read divides it. Decoding 4-bit
// codes in blocks of 32, with `codes[n, k / 8]` and `scales[n, k / 32]`,
// becomes
//
//   loops (n, block, word, slot)    codes[n, block, word]    scales[n, block]
//
// on tensors whose shapes are expanded to match. The product that reads those
// values splits its loops alike, or a host would write them all to memory.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Host/HostCode.h"
#include "Generics.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"

#include <set>

using namespace mlir;
using namespace mlir::qnt;

/// An integer as a function of the loops. Null if it is none that we know.
static AffineExpr findPlace(Value number) {
  if (std::optional<int64_t> known = getConstantIntValue(number))
    return getAffineConstantExpr(*known, number.getContext());
  Operation *op = number.getDefiningOp();
  if (auto index = dyn_cast_if_present<linalg::IndexOp>(op))
    return op->getParentOfType<linalg::GenericOp>()
                       .getStaticLoopRanges()[index.getDim()] == 1
               ? getAffineConstantExpr(0, number.getContext())
               : getAffineDimExpr(index.getDim(), number.getContext());
  if (!isa_and_present<arith::IndexCastOp, arith::AddIOp, arith::MulIOp,
                       arith::DivUIOp, arith::RemUIOp>(op) ||
      !(number.getType().isIndex() || number.getType().isInteger(64)))
    return nullptr;
  AffineExpr first = findPlace(op->getOperand(0));
  if (!first || isa<arith::IndexCastOp>(op))
    return first;
  AffineExpr second = findPlace(op->getOperand(1));
  if (second && isa<arith::AddIOp>(op))
    return first + second;
  if (getConstantIntValue(op->getOperand(1)).value_or(0) <= 0)
    return nullptr;
  return isa<arith::MulIOp>(op)    ? first * second
         : isa<arith::DivUIOp>(op) ? first.floorDiv(second)
                                   : first % second;
}

namespace {
/// The digits of a loop's counter whose places are `unit` or more.
struct Digits {
  unsigned loop;
  int64_t unit;
};
/// The digits that index an axis, the highest first. With none its index is 0.
using Axis = SmallVector<Digits, 2>;

struct Access {
  Value tensor;
  SmallVector<Axis, 4> axes;
  /// What it gives in the old body.
  Value element;
};

class LoopSplitter {
public:
  LoopSplitter(linalg::GenericOp op, bool readsParts)
      : op(op), readsParts(readsParts), extents(op.getStaticLoopRanges()),
        units(extents.size(), {1}) {}

  /// False if the read must stay a gather.
  bool add(tensor::ExtractOp read);
  /// Splits the loops as those that made `input`. False if that changes none.
  bool follow(OpOperand &input);
  Tensors rebuild(ImplicitLocOpBuilder &builder);

private:
  bool canSplit(unsigned loop, int64_t unit) const {
    return extents[loop] > 0 && extents[loop] % unit == 0 &&
           llvm::all_of(units[loop], [&](int64_t other) {
             return other % unit == 0 || unit % other == 0;
           });
  }
  /// Adds the digits of a place, and gives how many values they take.
  std::optional<int64_t> parse(AffineExpr place, Axis &axis) const;
  /// The new loops of some digits, each with its extent.
  SmallVector<std::pair<unsigned, int64_t>> getLoops(Digits digits) const;
  std::pair<Value, AffineMap>
  expand(ImplicitLocOpBuilder &builder, const Access &access,
         SmallVector<ReassociationIndices> &groups) const;
  /// A counter, or with a `modulus` its remainder.
  Value count(ImplicitLocOpBuilder &body, unsigned loop,
              int64_t modulus = INT64_MAX) const;
  void copyBody(ImplicitLocOpBuilder &body, IRMapping &mapping);

  linalg::GenericOp op;
  bool readsParts;
  Shape extents;
  /// Where each loop is split. Each divides the next.
  SmallVector<std::set<int64_t>> units;
  SmallVector<Access> reads;
};
} // namespace

std::optional<int64_t> LoopSplitter::parse(AffineExpr place, Axis &axis) const {
  if (auto dim = dyn_cast<AffineDimExpr>(place)) {
    axis.push_back({dim.getPosition(), 1});
    return extents[dim.getPosition()];
  }
  auto both = dyn_cast<AffineBinaryOpExpr>(place);
  if (!both)
    return place == 0 ? std::optional(1) : std::nullopt;
  auto dim = dyn_cast<AffineDimExpr>(both.getLHS());
  auto unit = dyn_cast<AffineConstantExpr>(both.getRHS());
  if (place.getKind() == AffineExprKind::FloorDiv && dim && unit) {
    int64_t extent = extents[dim.getPosition()], size = unit.getValue();
    if (extent > 0 && extent <= size)
      return 1;
    axis.push_back({dim.getPosition(), size});
    return canSplit(dim.getPosition(), size) ? std::optional(extent / size)
                                             : std::nullopt;
  }
  // Dividing `high * count + low` by a multiple of `count` drops `low`.
  if (auto sum = dyn_cast<AffineBinaryOpExpr>(both.getLHS());
      place.getKind() == AffineExprKind::FloorDiv && unit && sum &&
      sum.getKind() == AffineExprKind::Add) {
    auto low = dyn_cast<AffineDimExpr>(sum.getRHS());
    int64_t count = low ? extents[low.getPosition()] : 0;
    if (count <= 0 || unit.getValue() % count != 0 ||
        !sum.getLHS().isMultipleOf(count))
      return std::nullopt;
    return parse(sum.getLHS().floorDiv(count).floorDiv(unit.getValue() / count),
                 axis);
  }
  // What is left is `high * count + low`, where `low` takes `count` values.
  auto scaled = dyn_cast<AffineBinaryOpExpr>(both.getLHS());
  if (place.getKind() != AffineExprKind::Add || !scaled ||
      scaled.getKind() != AffineExprKind::Mul)
    return std::nullopt;
  std::optional<int64_t> high = parse(scaled.getLHS(), axis),
                         low = parse(both.getRHS(), axis);
  return high > 0 && low > 0 && scaled.getRHS() == *low
             ? std::optional(*high * *low)
             : std::nullopt;
}

bool LoopSplitter::add(tensor::ExtractOp read) {
  Access access{read.getTensor(), {}, read};
  llvm::SmallDenseSet<unsigned> loops;
  for (auto [index, extent] :
       llvm::zip(read.getIndices(), read.getTensor().getType().getShape())) {
    AffineExpr place = findPlace(index);
    Axis &axis = access.axes.emplace_back();
    std::optional<int64_t> count = place ? parse(place, axis) : std::nullopt;
    if (!count || count != extent || (readsParts && extent == dynamicExtent) ||
        !llvm::all_of(axis, [&](Digits digits) {
          return loops.insert(digits.loop).second;
        }))
      return false;
  }
  for (const Axis &axis : access.axes)
    for (Digits digits : axis)
      units[digits.loop].insert(digits.unit);
  reads.push_back(access);
  return true;
}

bool LoopSplitter::follow(OpOperand &input) {
  auto collapse = input.get().getDefiningOp<tensor::CollapseShapeOp>();
  if (!collapse || !collapse.getSrc().getDefiningOp<linalg::GenericOp>())
    return false;
  bool hasChanged = false;
  AffineMap map = op.getMatchingIndexingMap(&input);
  for (auto [axis, group] :
       llvm::enumerate(collapse.getReassociationIndices())) {
    if (collapse.getType().getDimSize(axis) <= 0)
      continue;
    int64_t unit = 1;
    for (int64_t inner : llvm::reverse(llvm::drop_begin(group))) {
      unit *= collapse.getSrcType().getDimSize(inner);
      if (unsigned loop = map.getDimPosition(axis); canSplit(loop, unit))
        hasChanged |= units[loop].insert(unit).second;
    }
  }
  return hasChanged;
}

SmallVector<std::pair<unsigned, int64_t>>
LoopSplitter::getLoops(Digits digits) const {
  unsigned number = 0;
  for (const std::set<int64_t> &earlier :
       ArrayRef(units).take_front(digits.loop))
    number += earlier.size();
  SmallVector<std::pair<unsigned, int64_t>> loops;
  int64_t above = extents[digits.loop];
  for (int64_t unit : llvm::reverse(units[digits.loop]))
    if (unit >= digits.unit)
      loops.emplace_back(number++, std::exchange(above, unit) / unit);
  return loops;
}

std::pair<Value, AffineMap>
LoopSplitter::expand(ImplicitLocOpBuilder &builder, const Access &access,
                     SmallVector<ReassociationIndices> &groups) const {
  Shape shape;
  SmallVector<AffineExpr> places;
  for (const Axis &axis : access.axes) {
    auto first = int64_t(shape.size());
    for (Digits digits : axis)
      for (auto [loop, extent] : getLoops(digits)) {
        places.push_back(builder.getAffineDimExpr(loop));
        shape.push_back(extent);
      }
    if (axis.empty()) {
      places.push_back(builder.getAffineConstantExpr(0));
      shape.push_back(1);
    }
    groups.emplace_back(
        llvm::to_vector(llvm::seq<int64_t>(first, shape.size())));
  }
  unsigned loops = 0;
  for (const std::set<int64_t> &own : units)
    loops += own.size();
  Value tensor = access.tensor;
  if (shape.size() != groups.size())
    tensor = tensor::ExpandShapeOp::create(
        builder, cast<ShapedType>(tensor.getType()).clone(shape), tensor,
        groups);
  return {tensor, AffineMap::get(loops, 0, places, builder.getContext())};
}

Value LoopSplitter::count(ImplicitLocOpBuilder &body, unsigned loop,
                          int64_t modulus) const {
  Value total = arith::ConstantIndexOp::create(body, 0);
  for (auto [own, unit] :
       llvm::zip(getLoops({loop, 1}), llvm::reverse(units[loop]))) {
    if (unit >= modulus)
      continue;
    Value digit = linalg::IndexOp::create(body, own.first);
    total = body.createOrFold<arith::AddIOp>(
        body.createOrFold<arith::MulIOp>(
            digit, arith::ConstantIndexOp::create(body, unit)),
        total);
  }
  return total;
}

void LoopSplitter::copyBody(ImplicitLocOpBuilder &body, IRMapping &mapping) {
  for (Operation &inner : *op.getBody()) {
    if (auto index = dyn_cast<linalg::IndexOp>(inner)) {
      mapping.map(index.getResult(), count(body, index.getDim()));
      continue;
    }
    if (auto rest = dyn_cast<arith::RemUIOp>(inner)) {
      auto dim = dyn_cast_if_present<AffineDimExpr>(findPlace(rest.getLhs()));
      int64_t modulus = getConstantIntValue(rest.getRhs()).value_or(0);
      if (dim && units[dim.getPosition()].count(modulus)) {
        mapping.map(rest.getResult(),
                    castIndex(body, count(body, dim.getPosition(), modulus),
                              rest.getType()));
        continue;
      }
    }
    if (inner.getNumResults() == 0 || !mapping.contains(inner.getResult(0)))
      body.clone(inner, mapping);
  }
}

Tensors LoopSplitter::rebuild(ImplicitLocOpBuilder &builder) {
  SmallVector<Access> accesses = reads;
  for (OpOperand &operand : op->getOpOperands()) {
    Access access{operand.get(), {}, op.getMatchingBlockArgument(&operand)};
    for (AffineExpr place : op.getMatchingIndexingMap(&operand).getResults())
      parse(place, access.axes.emplace_back());
    // An operand that only gives a loop its extent may be needed no more.
    auto givesExtent = [&](const Access &read) {
      return llvm::any_of(read.axes, [&](const Axis &axis) {
        return llvm::any_of(axis, [&](Digits digits) {
          return digits.loop == access.axes[0][0].loop && digits.unit == 1;
        });
      });
    };
    if (op.isDpsInit(&operand) || !access.element.use_empty() ||
        !operand.get().getDefiningOp<tensor::EmptyOp>() ||
        access.axes.size() != 1 || llvm::none_of(reads, givesExtent))
      accesses.push_back(access);
  }
  Tensors operands;
  SmallVector<AffineMap> maps;
  SmallVector<ReassociationIndices> groups;
  for (const Access &access : accesses) {
    groups.clear();
    auto [tensor, map] = expand(builder, access, groups);
    operands.push_back(tensor);
    maps.push_back(map);
  }
  SmallVector<utils::IteratorType> kinds;
  for (auto [kind, own] : llvm::zip(op.getIteratorTypesArray(), units))
    kinds.append(own.size(), kind);
  ValueRange outputs = ValueRange(operands).take_back(op.getNumResults());
  Tensors results =
      linalg::GenericOp::create(
          builder, outputs.getTypes(),
          ValueRange(operands).drop_back(outputs.size()), outputs, maps, kinds,
          [&](OpBuilder &nested, Location loc, ValueRange elements) {
            ImplicitLocOpBuilder body(loc, nested);
            IRMapping mapping;
            for (auto [access, element] : llvm::zip(accesses, elements))
              mapping.map(access.element, element);
            copyBody(body, mapping);
          })
          .getResults();
  for (auto [result, type] : llvm::zip(results, op.getResultTypes()))
    if (result.getType() != type)
      result = tensor::CollapseShapeOp::create(builder, type, result, groups);
  return results;
}

Tensors qnt::readThroughOperands(ImplicitLocOpBuilder &builder,
                                 linalg::GenericOp op, bool readsParts) {
  LoopSplitter splitter(op, readsParts);
  bool hasChanged = false;
  for (auto read : op.getBody()->getOps<tensor::ExtractOp>())
    hasChanged |= splitter.add(read);
  if (op.getNumReductionLoops() != 0)
    for (OpOperand *input : op.getDpsInputOperands())
      hasChanged |= splitter.follow(*input);
  if (!hasChanged)
    return op.getResults();
  Tensors results = splitter.rebuild(builder);
  op.erase();
  return results;
}
