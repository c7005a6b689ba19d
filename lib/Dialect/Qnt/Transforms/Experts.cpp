//===- Experts.cpp - Gathered weights as qnt.routed_matmul ----------------===//
//
// Front ends spell a layer of experts as `bmm(x, w[indices])`, with reshapes
// and transposes between the gather and the product.
//
//===----------------------------------------------------------------------===//

#include "Experts.h"

#include "Contraction.h"
#include "Dialect/Host/Extents.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Whole matrices of `stack`, in the order of the indices.
struct Gathered {
  /// A `qnt.select`, or a `linalg.generic` that extracts.
  Operation *op;
  Value stack;
  bool isTransposed = false;
  /// Whether the last two axes are still one matrix's.
  bool keepsMatrices = true;
  /// If a transpose has put several matrices side by side, as `einsum` does:
  /// the columns of them all.
  int64_t width = 0;
};
} // namespace

static ArrayRef<int64_t> getMatrixShape(Value tensor) {
  return getLogicalShape(tensor.getType()).take_back(2);
}

static tensor::ExtractOp findRead(linalg::GenericOp op) {
  return op.getBody()
      ->getTerminator()
      ->getOperand(0)
      .getDefiningOp<tensor::ExtractOp>();
}

/// Matches `stack[f(leading loops), last but one loop, last loop]`.
static Value findStack(linalg::GenericOp op) {
  unsigned loops = op.getNumLoops();
  if (op.getNumResults() != 1 || loops < 3 || op.getNumReductionLoops() != 0 ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      op.payloadUsesValueFromOperand(op.getDpsInitOperand(0)))
    return {};
  tensor::ExtractOp read = findRead(op);
  if (!read || read.getIndices().size() != 3 ||
      op.getRegion().isAncestor(read.getTensor().getParentRegion()) ||
      getMatrixShape(read.getTensor()) != getMatrixShape(op.getResult(0)))
    return {};
  for (unsigned back : {1, 2}) {
    auto index = read.getIndices()[3 - back].getDefiningOp<linalg::IndexOp>();
    auto isOtherUse = [&](linalg::IndexOp other) {
      return other.getDim() == loops - back &&
             (other != index || !other->hasOneUse());
    };
    bool isUsedElsewhere = op.walk([&](linalg::IndexOp other) {
                               return isOtherUse(other)
                                          ? WalkResult::interrupt()
                                          : WalkResult::advance();
                             }).wasInterrupted();
    if (!index || index.getDim() != loops - back || isUsedElsewhere ||
        llvm::any_of(
            llvm::drop_end(op.getIndexingMapsArray()),
            [&](AffineMap map) { return map.isFunctionOfDim(loops - back); }))
      return {};
  }
  return read.getTensor();
}

/// If an op only moves the last axis forward, how many axes it passes.
static size_t countPassedAxes(Operation *op) {
  ArrayRef<int64_t> axes;
  if (auto permute = dyn_cast<PermuteOp>(op))
    axes = permute.getAxes();
  if (auto transpose = dyn_cast<linalg::TransposeOp>(op))
    axes = transpose.getPermutation();
  if (axes.empty())
    return 0;
  const int64_t *last = llvm::max_element(axes);
  Shape others(axes);
  others.erase(others.begin() + (last - axes.begin()));
  return llvm::is_sorted(others) ? axes.end() - last - 1 : 0;
}

static std::optional<Gathered> findGathered(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (!op || !isPassable(tensor.getType()))
    return std::nullopt;
  Value stack;
  if (auto select = dyn_cast<SelectOp>(op); select && select.getAxis() == 0)
    stack = select.getSource();
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    stack = findStack(generic);
  if (stack)
    return getLogicalShape(stack.getType()).size() == 3 &&
                   countElements(getMatrixShape(stack)) > 0
               ? std::optional(Gathered{op, stack})
               : std::nullopt;

  size_t passed = countPassedAxes(op);
  bool swaps = passed > 0;
  if (!swaps && !isa<ReshapeOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
                     tensor::CastOp>(op))
    return std::nullopt;
  std::optional<Gathered> found = findGathered(op->getOperand(0));
  if (!found || (swaps && !found->keepsMatrices))
    return std::nullopt;
  found->isTransposed ^= swaps;
  if (passed > 1)
    found->width =
        countElements(getLogicalShape(tensor.getType()).take_back(passed))
            .value_or(dynamicExtent);
  Shape matrix(getMatrixShape(found->stack));
  if (found->isTransposed)
    std::swap(matrix[0], matrix[1]);
  found->keepsMatrices =
      !found->width && getMatrixShape(tensor) == ArrayRef(matrix);
  return found;
}

bool qnt::isGathered(Value tensor) { return findGathered(tensor).has_value(); }

/// The gather without its last two loops, giving the index in place of what it
/// read there.
static Value computeIndices(ImplicitLocOpBuilder &builder,
                            linalg::GenericOp op) {
  unsigned loops = op.getNumLoops() - 2;
  SmallVector<AffineMap> maps;
  for (AffineMap map : llvm::drop_end(op.getIndexingMapsArray()))
    maps.push_back(AffineMap::get(loops, 0, map.getResults(), op.getContext()));
  maps.push_back(builder.getMultiDimIdentityMap(loops));
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, op.getLoc(), op.getOutputs()[0]);
  Value empty = tensor::EmptyOp::create(builder, ArrayRef(sizes).drop_back(2),
                                        builder.getI64Type());
  tensor::ExtractOp read = findRead(op);
  auto copyBody = [&](OpBuilder &body, Location loc, ValueRange arguments) {
    IRMapping mapping;
    mapping.map(op.getBody()->getArguments(), arguments);
    for (Operation &inner : op.getBody()->without_terminator())
      if (auto index = dyn_cast<linalg::IndexOp>(inner);
          &inner != read && (!index || index.getDim() < loops))
        body.clone(inner, mapping);
    Value index = arith::IndexCastOp::create(
        body, loc, body.getI64Type(),
        mapping.lookupOrDefault(read.getIndices()[0]));
    linalg::YieldOp::create(body, loc, index);
  };
  return linalg::GenericOp::create(
             builder, empty.getType(), op.getInputs(), empty, maps,
             SmallVector(loops, utils::IteratorType::parallel), copyBody)
      .getResult(0);
}

/// Erases the ops from a gather on, as far as nothing else uses them.
static void eraseChain(RewriterBase &rewriter, Value tensor,
                       Operation *gather) {
  for (Operation *op = nullptr; op != gather && tensor.use_empty();) {
    op = tensor.getDefiningOp();
    tensor = op->getOperand(0);
    rewriter.eraseOp(op);
  }
}

LogicalResult qnt::routeMatmul(MatmulOpInterface op, RewriterBase &rewriter) {
  std::optional<Gathered> found = findGathered(op.getRhs());
  auto type = dyn_cast<RankedTensorType>(op.getResult().getType());
  if (!found || !type || op.getExperts())
    return failure();
  bool kIsLast = op.getTransposeRhs() != found->isTransposed;
  ArrayRef<int64_t> left = getLogicalShape(op.getLhs().getType()),
                    right = getLogicalShape(op.getRhs().getType()),
                    matrix = getMatrixShape(found->stack);
  int64_t columns = matrix[!kIsLast], sizeK = matrix[kIsLast];
  // A row may meet several matrices that a reshape has joined into one.
  int64_t joined = right.take_back(2)[!op.getTransposeRhs()] / columns;
  Shape wide = {joined * columns, sizeK};
  if (found->width)
    wide = {sizeK, found->width};
  bool isJoined = op.getTransposeRhs() == !found->width && joined > 0 &&
                  left.end()[-2] == 1 && right.take_back(2) == ArrayRef(wide);
  // Or it may be broadcast along the last axis of the batch.
  bool isShared = left.size() > 2 && left.size() == right.size() &&
                  left.take_back(3).drop_back() == ArrayRef<int64_t>{1, 1};
  ArrayRef<int64_t> batch = left.drop_back(2 + isShared);
  if ((!found->keepsMatrices && !isJoined) || left.size() != right.size() ||
      batch != right.drop_back(2 + isShared) ||
      isa<QuantizedTensorType>(op.getLhs().getType()))
    return failure();

  rewriter.setInsertionPoint(op);
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  auto select = dyn_cast<SelectOp>(found->op);
  Value indices =
      select ? Value(select.getIndices())
             : computeIndices(builder, cast<linalg::GenericOp>(found->op));
  auto reshape = [&](Value tensor, ValueRange sizes) -> Value {
    return ReshapeOp::create(builder, tensor, getAsOpFoldResult(sizes));
  };
  Extents lhs = getExtents(builder, op.getLhs()), result = lhs;
  Value one = arith::ConstantIndexOp::create(builder, 1), rows = lhs.end()[-2];
  Value tokens = multiply(builder, ArrayRef(lhs).take_front(batch.size()));
  Value choices = arith::ConstantIndexOp::create(builder, joined);
  if (isShared) {
    result.end()[-3] = getExtents(builder, op.getRhs()).end()[-3];
    choices = multiply(builder, {choices, result.end()[-3]});
  }
  result.back() = arith::ConstantIndexOp::create(builder, joined * columns);
  indices = reshape(indices, {tokens, choices});
  Value x;
  if (left.end()[-2] == 1) {
    x = reshape(op.getLhs(), {tokens, lhs.back()});
  } else {
    x = reshape(op.getLhs(), {tokens, rows, lhs.back()});
    indices = ExpandOp::create(builder, reshape(indices, {tokens, one}),
                               getAsOpFoldResult(ValueRange{tokens, rows}));
  }
  Shape shape(getLogicalShape(indices.getType()));
  shape.push_back(columns);
  auto routed = RoutedMatmulOp::create(builder, type.clone(shape),
                                       ValueRange{x, found->stack, indices});
  routed.setTransposeRhs(kIsLast);
  Value weights = op.getRhs();
  rewriter.replaceOp(
      op, builder.createOrFold<tensor::CastOp>(type, reshape(routed, result)));
  eraseChain(rewriter, weights, found->op);
  return success();
}

void qnt::routeMatmuls(Operation *root, RewriterBase &rewriter) {
  SmallVector<Operation *> products;
  root->walk([&](Operation *op) {
    auto loops = dyn_cast<linalg::LinalgOp>(op);
    if (isa<MatmulOpInterface>(op) || (loops && isFloatMultiplyAdd(loops)))
      products.push_back(op);
  });
  for (Operation *op : products) {
    if (auto loops = dyn_cast<linalg::LinalgOp>(op)) {
      std::optional<Contraction> contraction = Contraction::of(loops);
      if (contraction && isGathered(contraction->lhs.value))
        std::swap(contraction->lhs, contraction->rhs);
      if (!contraction || !isGathered(contraction->rhs.value))
        continue;
      op = contraction->replace(rewriter);
    }
    // A matmul of another form stays as it is.
    (void)routeMatmul(cast<MatmulOpInterface>(op), rewriter);
  }
}

DenseSet<Operation *> qnt::findRouters(Operation *root) {
  DenseSet<Operation *> routers;
  SetVector<Value> sources;
  root->walk([&](RoutedMatmulOp op) { sources.insert(op.getExperts()); });
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (auto argument = dyn_cast<BlockArgument>(sources[next]))
      op = argument.getOwner()->getParentOp();
    auto loops = dyn_cast<linalg::LinalgOp>(op);
    if (isa<MatmulOpInterface>(op) || (loops && isFloatMultiplyAdd(loops))) {
      routers.insert(op);
    } else if (!isa<tensor::DimOp, DimOp, FunctionOpInterface>(op)) {
      sources.insert_range(op->getOperands());
      getUsedValuesDefinedAbove(op->getRegions(), sources);
    }
  }
  return routers;
}
