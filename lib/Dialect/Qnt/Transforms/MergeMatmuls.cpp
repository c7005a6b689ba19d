//===- MergeMatmuls.cpp - One matmul for those that share a left side -----===//
//
// A kernel that streams weights loses microseconds at its start and its end,
// and quantizes its activations each time. So Q, K and V become one product:
//
//   [q0 q1 ... | k0 k1 ... | v0 v1 ...]
//
// Gate and up alternate, so that each tile of the product has both:
//
//   [g0 u0 g1 u1 ...]
//
//===----------------------------------------------------------------------===//

#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Storage/Elementwise.h"
#include "Folding.h"
#include "Format/Panels.h"
#include "Invariance.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_MERGEMATMULSPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {
struct Group {
  /// The names of the weights, as far as they have any.
  SmallVector<StringRef> getNames() const;
  /// Equal for groups that would make the same weights.
  std::string getKey() const {
    return llvm::join(getNames(), StringRef("\0", 1)) + (isPair ? "2" : "1");
  }

  SmallVector<MatmulOpInterface, 3> matmuls;
  /// Whether one elementwise op takes both products.
  bool isPair = false;
};
} // namespace

static StringAttr findName(BlockArgument argument) {
  auto function =
      dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  return function ? function.getArgAttrOfType<StringAttr>(
                        argument.getArgNumber(), QntDialect::weightAttrName)
                  : nullptr;
}

SmallVector<StringRef> Group::getNames() const {
  SmallVector<StringRef> names;
  for (MatmulOpInterface op : matmuls) {
    Value origin = op.getRhs();
    while (origin.getDefiningOp() && origin.getDefiningOp()->getNumOperands())
      origin = origin.getDefiningOp()->getOperand(0);
    if (auto argument = dyn_cast<BlockArgument>(origin);
        argument && findName(argument))
      names.push_back(findName(argument));
  }
  return names;
}

static bool mayMerge(MatmulOpInterface op, Stage stage) {
  Value weights = op.getRhs();
  auto type = dyn_cast<QuantizedTensorType>(weights.getType());
  return type && (type.getRank() == 2 || op.getExperts()) &&
         !type.getLayoutAttr() &&
         countElements(type.getShape()).value_or(0) > 0 &&
         weights.hasOneUse() && isa<TensorType>(op.getResult().getType()) &&
         op->getDiscardableAttrDictionary().empty() &&
         isa<func::FuncOp>(weights.getParentBlock()->getParentOp()) &&
         (stage == Stage::Load || weights.getDefiningOp<ConstantOp>());
}

/// The elementwise op that alone uses the product, in order.
static Operation *findEpilogue(MatmulOpInterface op) {
  SmallVector<OpOperand *> uses = getElementUses(op.getResult());
  auto user =
      uses.empty() ? nullptr : dyn_cast<linalg::GenericOp>(uses[0]->getOwner());
  bool fuses = user && user->getBlock() == op->getBlock() &&
               !errorToBool(checkElementwise(user)) &&
               llvm::all_of(uses, [&](OpOperand *use) {
                 return use->getOwner() == user && readsInOrder(user, *use);
               });
  return fuses ? user.getOperation() : nullptr;
}

static SmallVector<Group> findGroups(ModuleOp module) {
  InvarianceAnalysis invariance(module);
  using Key = std::tuple<Value, Value, Block *, Attribute, Attribute, Type,
                         Type, int64_t, int64_t, Stage>;
  llvm::MapVector<Key, Group> sharing;
  module.walk([&](MatmulOpInterface op) {
    Stage stage = invariance.getStage(op.getRhs());
    if (!mayMerge(op, stage))
      return;
    auto type = cast<QuantizedTensorType>(op.getRhs().getType());
    ArrayRef<int64_t> shape = type.getShape();
    sharing[{op.getLhs(), op.getExperts(), op->getBlock(),
             op->getPropertiesAsAttribute(), type.getSchemeAttr(),
             type.getExpressedType(), getElementTypeOrSelf(op.getResult()),
             shape.take_back(2)[op.getTransposeRhs()],
             op.getExperts() ? shape[0] : 1, stage}]
        .matmuls.push_back(op);
  });
  SmallVector<Group> groups;
  for (auto &[key, all] : sharing) {
    SmallVector<MatmulOpInterface, 3> &matmuls = all.matmuls;
    all.isPair = matmuls.size() == 2 && findEpilogue(matmuls[0]) &&
                 findEpilogue(matmuls[0]) == findEpilogue(matmuls[1]) &&
                 matmuls[0].getRhs().getType() == matmuls[1].getRhs().getType();
    if (matmuls.size() > 1)
      groups.push_back(all);
  }
  return groups;
}

/// Moves what makes a value before `anchor`, in its block.
static void defineBefore(Value value, Operation *anchor) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getBlock() != anchor->getBlock() ||
      op->isBeforeInBlock(anchor))
    return;
  op->walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      defineBefore(operand, anchor);
  });
  op->moveBefore(anchor);
}

namespace {
/// Builds the joined weights, which are taken back unless they are kept.
class WeightJoiner {
public:
  explicit WeightJoiner(Operation *anchor) : builder(anchor) {}
  ~WeightJoiner() {
    for (Operation *op : llvm::reverse(made))
      op->erase();
  }

  /// Null if no scheme holds them that is as small and as fast as their own.
  Value join(const Group &group);
  LogicalResult keep(bool areConstants);

private:
  Value move(MoveKind kind, ValueRange sources, ArrayRef<int64_t> axes,
             ArrayRef<int64_t> shape);

  OpBuilder builder;
  SmallVector<Operation *> made;
};
} // namespace

Value WeightJoiner::move(MoveKind kind, ValueRange sources,
                         ArrayRef<int64_t> axes, ArrayRef<int64_t> shape) {
  if (llvm::is_contained(sources, Value()))
    return {};
  LayoutOperands operands(kind, sources, {}, axes,
                          getAsIndexOpFoldResult(builder.getContext(), shape));
  std::optional<Type> type = expectedToOptional(operands.inferType());
  if (!type || errorToBool(operands.check(*type)))
    return {};
  Value result = operands.create(builder, sources[0].getLoc(), *type);
  made.push_back(result.getDefiningOp());
  return result;
}

Value WeightJoiner::join(const Group &group) {
  MatmulOpInterface first = group.matmuls[0];
  auto type = cast<QuantizedTensorType>(first.getRhs().getType());
  int64_t axis = MatrixAxes{first.getTransposeRhs()}.getNAxis(type.getRank());
  Shape spaced(type.getShape()), doubled(spaced);
  spaced.insert(spaced.begin() + axis + 1, 1);
  doubled[axis] *= 2;
  SmallVector<Value> parts;
  for (MatmulOpInterface op : group.matmuls)
    parts.push_back(group.isPair
                        ? move(MoveKind::Reshape, op.getRhs(), {}, spaced)
                        : op.getRhs());
  Value joined = move(MoveKind::Concat, parts, axis + group.isPair, {});
  if (group.isPair)
    joined = move(MoveKind::Reshape, joined, {}, doubled);
  if (!joined)
    return {};
  // Panels hold a scale for each column anyway.
  const Scheme &before = type.getScheme();
  Scheme after = getSchemeAttr(joined.getType()).getValue();
  bool hasPanels = findWhyNoPanels(after, first.getTransposeRhs()).empty();
  int64_t kAxis = MatrixAxes{first.getTransposeRhs()}.getKAxis(type.getRank());
  auto getKPerBlock = [&](const Scheme &scheme) {
    return std::min(scheme.getBlockExtents(type.getRank())[kAxis],
                    type.getShape()[kAxis]);
  };
  return hasPanels && after.scale == before.scale &&
                 after.hasGlobal() == before.hasGlobal() &&
                 getKPerBlock(after) == getKPerBlock(before)
             ? joined
             : Value();
}

LogicalResult WeightJoiner::keep(bool areConstants) {
  SmallVector<Operation *> ops = std::exchange(made, {});
  return success(!areConstants || llvm::all_of(ops, [](Operation *op) {
    return succeeded(foldToConstants(op));
  }));
}

static LogicalResult merge(const Group &group) {
  MatmulOpInterface first = group.matmuls[0];
  Operation *anchor =
      first.getRhs().getParentBlock()->findAncestorOpInBlock(*first);
  for (MatmulOpInterface op : group.matmuls)
    defineBefore(op.getRhs(), anchor);
  bool areConstants = bool(first.getRhs().getDefiningOp<ConstantOp>());
  WeightJoiner joiner(anchor);
  Value weights = joiner.join(group);
  if (!weights)
    return success();

  ImplicitLocOpBuilder builder(first.getLoc(), first);
  auto countColumns = [&](Value rhs) {
    return getLogicalShape(rhs.getType())
        .take_back(2)[!first.getTransposeRhs()];
  };
  auto type = cast<RankedTensorType>(first.getResult().getType());
  Shape shape(type.getShape());
  shape.back() = countColumns(weights);
  Operation *merged = builder.clone(*first);
  merged->setOperand(1, weights);
  Value product = merged->getResult(0);
  product.setType(type.clone(shape));
  auto sizes = tensor::getMixedSizes(builder, builder.getLoc(), product);
  SmallVector<OpFoldResult> offsets(sizes.size(), builder.getIndexAttr(0)),
      steps(sizes.size(), builder.getIndexAttr(1));
  steps.back() = builder.getIndexAttr(group.isPair ? 2 : 1);
  int64_t offset = 0;
  for (MatmulOpInterface op : group.matmuls) {
    offsets.back() = builder.getIndexAttr(offset);
    sizes.back() = builder.getIndexAttr(countColumns(op.getRhs()));
    offset += group.isPair ? 1 : countColumns(op.getRhs());
    auto part = SliceOp::create(builder, product, offsets, sizes, steps);
    if (group.isPair)
      part->setAttr(pairedAttrName, builder.getUnitAttr());
    op.getResult().replaceAllUsesWith(
        builder.createOrFold<tensor::CastOp>(op.getResult().getType(), part));
  }
  for (MatmulOpInterface op : group.matmuls)
    op->erase();
  return joiner.keep(areConstants);
}

namespace {
struct MergeMatmulsPass : qnt::impl::MergeMatmulsPassBase<MergeMatmulsPass> {
  void runOnOperation() override {
    // Functions share the weights that they name, so all must join them alike.
    llvm::StringMap<int> arguments, merges;
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (BlockArgument argument : function.getArguments())
        if (StringAttr name = findName(argument))
          ++arguments[name];
    SmallVector<Group> groups = findGroups(getOperation());
    for (const Group &group : groups)
      ++merges[group.getKey()];
    for (const Group &group : groups)
      if (llvm::all_of(group.getNames(),
                       [&](StringRef name) {
                         return arguments[name] == merges[group.getKey()];
                       }) &&
          failed(merge(group)))
        return signalPassFailure();
  }
};
} // namespace
