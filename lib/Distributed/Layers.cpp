//===- Layers.cpp - Cutting whole layers across ranks ---------------------===//
//
// A cut through the columns of Q's weights is one through its heads, and so
// through attention, the caches, K and V, up to the rows of the output
// projection. It is followed from op to op, in both directions, until it has
// closed. Each rank then runs the same ops on smaller tensors, and only the sum
// at the end crosses ranks.
//
//===----------------------------------------------------------------------===//

#include "Layers.h"

#include "Dialect/Qnt/IR/Donation.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Qnt/Transforms/Weights.h"
#include "Format/ShapeRules.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qnt;

/// The axis that is cut of each operand and then of each result.
using Link = SmallVector<int64_t, 4>;
static constexpr int64_t uncut = -1;

static ArrayRef<int64_t> getShape(Value value) {
  return isa<RankedTensorType, QuantizedTensorType>(value.getType())
             ? getLogicalShape(value.getType())
             : ArrayRef<int64_t>();
}

static SmallVector<Value> getValues(Operation *op) {
  return llvm::to_vector(
      llvm::concat<Value>(op->getOperands(), op->getResults()));
}

static SmallVector<Link> getLinks(linalg::LinalgOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  llvm::append_range(
      maps, llvm::to_vector(ArrayRef(maps).take_back(op->getNumResults())));
  DenseSet<uint64_t> counted;
  op->walk([&](linalg::IndexOp index) { counted.insert(index.getDim()); });
  SmallVector<Link> links;
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    bool suits = kind == utils::IteratorType::parallel && !counted.count(loop);
    Link link;
    for (AffineMap map : maps) {
      std::optional<unsigned> axis =
          map.getResultPosition(getAffineDimExpr(loop, op.getContext()));
      suits &= !(axis ? map.dropResult(*axis) : map).isFunctionOfDim(loop);
      link.push_back(axis ? *axis : uncut);
    }
    if (suits)
      links.push_back(link);
  }
  return links;
}

static SmallVector<Link> getLinks(MatmulOpInterface op) {
  MatrixAxes axes{op.getTransposeRhs()};
  auto left = int64_t(getShape(op.getLhs()).size()),
       right = int64_t(getShape(op.getRhs()).size());
  Link columns(op->getNumOperands() + 1, uncut), sums = columns;
  columns[1] = axes.getNAxis(right);
  columns.back() = int64_t(getShape(op.getResult()).size()) - 1;
  sums[0] = left - 1;
  sums[1] = axes.getKAxis(right);
  if (!isa<TensorType>(op.getResult().getType()))
    return {};
  return {columns, sums};
}

static SmallVector<Link> getLinks(AttentionOp op) {
  Link heads;
  for (Value value : getValues(op)) {
    auto rank = int64_t(getShape(value).size());
    int64_t axis = value == op.getSinks() ? 0 : rank - 3;
    heads.push_back(
        value == op.getLengths() || axis < 0 ||
                (value == op.getMask() && getShape(value)[axis] == 1)
            ? uncut
            : axis);
  }
  return {heads};
}

/// Shares of an axis are shares of its outermost factor. So two axes match if
/// as many elements lie before them, or from them on.
static SmallVector<Link> getReshapeLinks(Operation *op) {
  ArrayRef<int64_t> from = getShape(op->getOperand(0)),
                    to = getShape(op->getResult(0));
  auto areEqual = [](ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
    return countElements(a) && countElements(a) == countElements(b);
  };
  SmallVector<Link> links;
  for (size_t a : llvm::seq(from.size()))
    for (size_t b : llvm::seq(to.size()))
      if (from[a] > 1 && to[b] > 1 &&
          (areEqual(from.take_front(a), to.take_front(b)) ||
           areEqual(from.drop_front(a), to.drop_front(b)))) {
        Link &link = links.emplace_back(op->getNumOperands() + 1, uncut);
        link.front() = int64_t(a);
        link.back() = int64_t(b);
      }
  return links;
}

/// For ops that leave an axis as it is, counted from the last.
static SmallVector<Link> getAlignedLinks(Operation *op) {
  std::optional<LayoutOperands> layout = LayoutOperands::of(op);
  auto permute = dyn_cast<PermuteOp>(op);
  auto update = dyn_cast<UpdateOp>(op);
  ArrayRef<int64_t> result = getShape(op->getResult(0));
  SmallVector<Link> links;
  for (auto [axis, extent] : llvm::enumerate(result)) {
    auto back = int64_t(result.size() - axis);
    bool suits = !update || (axis != 0 && axis != update.getAxis());
    Link link;
    for (Value value : getValues(op)) {
      ArrayRef<int64_t> shape = getShape(value);
      int64_t own = int64_t(shape.size()) - back;
      if (permute && value == permute.getSource())
        own = permute.getAxes()[axis];
      bool isIndex = (layout && value == layout->indices) ||
                     (update && value == update.getStarts());
      bool isCut =
          own >= 0 && !isIndex && (!isa<ExpandOp>(op) || shape[own] != 1);
      suits &= !isCut || shape[own] == extent;
      link.push_back(isCut ? own : uncut);
    }
    if (isa<SelectOp, FlipOp>(op))
      suits &= link[0] > *llvm::max_element(layout->axes);
    if (suits)
      links.push_back(link);
  }
  return links;
}

/// The ways in which an op can be cut.
static SmallVector<Link> getLinks(Operation *op) {
  if (auto loops = dyn_cast<linalg::LinalgOp>(op))
    return getLinks(loops);
  if (auto matmul = dyn_cast<MatmulOpInterface>(op))
    return getLinks(matmul);
  if (auto attention = dyn_cast<AttentionOp>(op))
    return getLinks(attention);
  if (isa<ReshapeOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op))
    return getReshapeLinks(op);
  auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
  SplatElementsAttr splat;
  bool isAligned =
      isa<PermuteOp, SliceOp, ConcatOp, ExpandOp, SelectOp, FlipOp, UpdateOp,
          CastOp, DequantizeOp, FillOp, tensor::EmptyOp, tensor::CastOp,
          tensor::ConcatOp>(op) ||
      (isa<QuantizeOp>(op) && op->getNumOperands() == 1) ||
      (slice && slice.getDroppedDims().none()) ||
      (isa<arith::ConstantOp>(op) && matchPattern(op, m_Constant(&splat))) ||
      op->hasTrait<OpTrait::Elementwise>();
  return isAligned && op->getNumResults() == 1 ? getAlignedLinks(op)
                                               : SmallVector<Link>();
}

namespace {
/// All that one cut goes through.
class Seam {
public:
  explicit Seam(func::FuncOp function)
      : function(function), donors(findDonors(function)) {}

  /// Whether the cut closes, and every op on its way can take it.
  bool follow(Value weights, int64_t axis);
  LogicalResult check(int64_t ranks) const;
  void apply(shard::GridOp grid);

  llvm::MapVector<Value, int64_t> axes;
  llvm::MapVector<Operation *, Link> ops;

private:
  bool add(Value value, int64_t axis) {
    return getShape(value)[axis] != dynamicExtent &&
           !getLayoutAttr(value.getType()) &&
           axes.try_emplace(value, axis).first->second == axis;
  }
  /// `place` counts operands and then results.
  bool pass(Operation *op, unsigned place, int64_t axis);
  bool passArgument(BlockArgument argument, int64_t axis);

  func::FuncOp function;
  SmallVector<std::optional<unsigned>> donors;
};
} // namespace

bool Seam::pass(Operation *op, unsigned place, int64_t axis) {
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return dim.getConstantIndex().value_or(axis) != axis;
  if (auto dim = dyn_cast<DimOp>(op))
    return int64_t(dim.getAxis()) != axis;
  if (isa<func::ReturnOp>(op))
    return donors[place] && add(function.getArgument(*donors[place]), axis);
  for (const Link &link : getLinks(op))
    if (link[place] == axis)
      return ops.try_emplace(op, link).first->second == link &&
             llvm::all_of(llvm::zip(getValues(op), link), [&](auto pair) {
               auto [value, own] = pair;
               return own == uncut || add(value, own);
             });
  return false;
}

/// Weights and state stay on their rank.
bool Seam::passArgument(BlockArgument argument, int64_t axis) {
  const auto *result = llvm::find(donors, argument.getArgNumber());
  return isWeight(argument) ||
         (argument.getOwner() == &function.front() && result != donors.end() &&
          add(function.front().getTerminator()->getOperand(result -
                                                           donors.begin()),
              axis));
}

bool Seam::follow(Value weights, int64_t first) {
  if (!add(weights, first))
    return false;
  for (size_t next = 0; next < axes.size(); ++next) {
    auto [value, axis] = axes.begin()[next];
    if (Operation *op = value.getDefiningOp()) {
      if (!pass(op,
                op->getNumOperands() + cast<OpResult>(value).getResultNumber(),
                axis))
        return false;
    } else if (!passArgument(cast<BlockArgument>(value), axis)) {
      return false;
    }
    for (OpOperand &use : value.getUses())
      if (!pass(use.getOwner(), use.getOperandNumber(), axis))
        return false;
  }
  // An op may take one tensor twice, and want only one of them cut.
  for (const auto &[op, link] : ops)
    for (auto [value, axis] : llvm::zip(getValues(op), link))
      if (axis == uncut && axes.contains(value))
        return false;
  return true;
}

LogicalResult Seam::check(int64_t ranks) const {
  // An error is about the axis with the fewest grains, such as the heads.
  auto countGrains = [](std::pair<Value, int64_t> cut) {
    return getShape(cut.first)[cut.second] /
           getGrain(cut.first.getType(), cut.second);
  };
  SmallVector<std::pair<Value, int64_t>> cuts = {*llvm::min_element(
      axes, [&](auto a, auto b) { return countGrains(a) < countGrains(b); })};
  llvm::append_range(cuts, axes);
  for (auto [value, axis] : cuts)
    if (failed(checkBoundaries(
            value.getDefiningOp() ? value.getDefiningOp() : *value.user_begin(),
            "extent " + std::to_string(axis) + " of " +
                formatShape(getShape(value)),
            getShape(value)[axis], getGrain(value.getType(), axis), ranks)))
      return failure();
  return success();
}

static void shrink(Value value, int64_t axis, int64_t ranks) {
  Shape shape(getShape(value));
  shape[axis] /= ranks;
  if (auto type = dyn_cast<QuantizedTensorType>(value.getType()))
    value.setType(QuantizedTensorType::get(shape, type.getExpressedType(),
                                           type.getScheme()));
  else
    value.setType(cast<ShapedType>(value.getType()).clone(shape));
  Operation *op = value.getDefiningOp();
  if (auto constant = dyn_cast_if_present<arith::ConstantOp>(op))
    constant.setValueAttr(cast<SplatElementsAttr>(constant.getValue())
                              .resizeSplat(cast<ShapedType>(value.getType())));
  for (StringRef name : {"static_sizes", "static_output_shape"})
    if (auto sizes =
            op ? op->getAttrOfType<DenseI64ArrayAttr>(name) : nullptr) {
      Shape own(sizes.asArrayRef());
      own[axis] = shape[axis];
      op->setAttr(name, DenseI64ArrayAttr::get(op->getContext(), own));
    }
}

/// The ranks' parts are added in `f32`, and only then rounded.
static void addOverRanks(Operation *matmul, shard::GridOp grid) {
  ImplicitLocOpBuilder builder(matmul->getLoc(), matmul->getNextNode());
  Value part = matmul->getResult(0);
  auto type = cast<RankedTensorType>(part.getType());
  part.setType(type.clone(builder.getF32Type()));
  auto sum = shard::AllReduceOp::create(builder, part, grid.getSymName(),
                                        ArrayRef<shard::GridAxis>{0},
                                        shard::ReductionKind::Sum);
  part.replaceAllUsesExcept(
      type == part.getType() ? Value(sum) : CastOp::create(builder, type, sum),
      sum);
}

void Seam::apply(shard::GridOp grid) {
  Builder builder(function);
  for (auto [value, axis] : axes) {
    shrink(value, axis, grid.getShape()[0]);
    if (auto argument = dyn_cast<BlockArgument>(value))
      function.setArgAttr(argument.getArgNumber(), QntDialect::shareAttrName,
                          builder.getI64IntegerAttr(axis));
  }
  for (const auto &[op, link] : ops)
    if (isa<MatmulOpInterface>(op) && link.back() == uncut)
      addOverRanks(op, grid);
  function.setFunctionType(builder.getFunctionType(
      function.front().getArgumentTypes(),
      function.front().getTerminator()->getOperandTypes()));
}

FailureOr<DenseSet<Operation *>> qnt::cutLayers(func::FuncOp function,
                                                shard::GridOp grid) {
  SmallVector<MatmulOpInterface> matmuls;
  function.walk([&](MatmulOpInterface op) { matmuls.push_back(op); });
  DenseSet<Operation *> done;
  DenseSet<Value> cut;
  for (MatmulOpInterface op : matmuls) {
    Seam seam(function);
    if (done.contains(op) ||
        !seam.follow(op.getRhs(), MatrixAxes{op.getTransposeRhs()}.getNAxis(
                                      int64_t(getShape(op.getRhs()).size()))) ||
        llvm::any_of(seam.axes.keys(),
                     [&](Value value) { return cut.contains(value); }) ||
        llvm::any_of(seam.ops.keys(),
                     [&](Operation *inner) { return done.contains(inner); }))
      continue;
    if (failed(seam.check(grid.getShape()[0])))
      return failure();
    seam.apply(grid);
    done.insert_range(seam.ops.keys());
    cut.insert_range(seam.axes.keys());
  }
  return done;
}
