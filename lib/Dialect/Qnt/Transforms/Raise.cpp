//===- Raise.cpp - Upstream's ops as qnt ops ------------------------------===//

#include "Raise.h"

#include "Contraction.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Experts.h"
#include "Weights.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_RAISEPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// What the patterns share: the op, and which sources they take.
struct Raiser {
  bool takes(ValueRange sources) const {
    return llvm::all_of(sources.getTypes(), isPassable) &&
           op->getNumResults() == 1 && isPassable(getType()) &&
           (everything || llvm::any_of(sources, [](Value source) {
              return source.getDefiningOp<DequantizeOp>();
            }));
  }
  Type getType() const { return op->getResult(0).getType(); }

  LogicalResult replace(const LayoutOperands &operands) const {
    if (!takes(operands.sources) || errorToBool(operands.check(getType())))
      return failure();
    rewriter.replaceOp(op, operands.create(rewriter, op->getLoc(), getType()));
    return success();
  }

  Value reshape(Value source, ArrayRef<OpFoldResult> sizes) const {
    return qnt::ReshapeOp::create(rewriter, op->getLoc(), source, sizes);
  }
  /// For a replacement whose type may be more or less static.
  LogicalResult replaceAndCast(Value result) const {
    rewriter.replaceOp(op, rewriter.createOrFold<tensor::CastOp>(
                               op->getLoc(), getType(), result));
    return success();
  }

  Operation *op;
  PatternRewriter &rewriter;
  bool everything;
};

} // namespace

static LogicalResult raiseOp(tensor::ExtractSliceOp op, const Raiser &raiser) {
  LayoutOperands slice(MoveKind::Slice, op.getSource(), {}, {},
                       op.getMixedSizes(), op.getMixedOffsets(),
                       op.getMixedStrides());
  if (op.getDroppedDims().none())
    return raiser.replace(slice);
  if (!raiser.takes(op.getSource()) ||
      errorToBool(slice.inferType().takeError()))
    return failure();
  SmallVector<OpFoldResult> kept;
  for (auto [axis, size] : llvm::enumerate(slice.sizes))
    if (!op.getDroppedDims()[axis])
      kept.push_back(size);
  return raiser.replaceAndCast(
      raiser.reshape(slice.create(raiser.rewriter, op.getLoc()), kept));
}

static LogicalResult raiseOp(tensor::ExpandShapeOp op, const Raiser &raiser) {
  if (!raiser.takes(op.getSrc()))
    return failure();
  return raiser.replaceAndCast(
      raiser.reshape(op.getSrc(), op.getMixedOutputShape()));
}

static LogicalResult raiseOp(tensor::CollapseShapeOp op, const Raiser &raiser) {
  if (!raiser.takes(op.getSrc()))
    return failure();
  ImplicitLocOpBuilder builder(op.getLoc(), raiser.rewriter);
  SmallVector<OpFoldResult> sizes;
  for (const ReassociationIndices &group : op.getReassociationIndices()) {
    Value size = arith::ConstantIndexOp::create(builder, 1);
    for (int64_t axis : group)
      size = builder.createOrFold<arith::MulIOp>(
          size, builder.createOrFold<tensor::DimOp>(op.getSrc(), axis));
    sizes.push_back(getAsOpFoldResult(size));
  }
  return raiser.replaceAndCast(raiser.reshape(op.getSrc(), sizes));
}

static LogicalResult raiseOp(tensor::ConcatOp op, const Raiser &raiser) {
  return raiser.replace(
      {MoveKind::Concat, op.getInputs(), {}, int64_t(op.getDim())});
}

static bool hasIndices(Value tensor) {
  Type element = getElementTypeOrSelf(tensor);
  return element.isSignlessInteger(32) || element.isSignlessInteger(64);
}

/// Only the form that takes whole slices of the first axis.
static LogicalResult raiseOp(tensor::GatherOp op, const Raiser &raiser) {
  if (!raiser.takes(op.getSource()) ||
      op.getGatherDims() != ArrayRef<int64_t>{0} ||
      !hasIndices(op.getIndices()))
    return failure();
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(raiser.rewriter, op.getLoc(), op.getIndices());
  // The last axis of the indices, of 1, stays unless the result drops it.
  bool dropsAxis = op.getType().getRank() + 2 ==
                   op.getSource().getType().getRank() + int64_t(sizes.size());
  Value indices = op.getIndices();
  if (dropsAxis)
    indices = raiser.reshape(indices, ArrayRef(sizes).drop_back());
  return raiser.replaceAndCast(SelectOp::create(raiser.rewriter, op.getLoc(),
                                                op.getSource(), indices, 0));
}

static LogicalResult raiseOp(linalg::TransposeOp op, const Raiser &raiser) {
  return raiser.replace(
      {MoveKind::Permute, op.getInput(), {}, op.getPermutation()});
}

/// An embedding lookup: `table[index_cast(input), linalg.index last]`.
static LogicalResult raiseOp(linalg::GenericOp op, const Raiser &raiser) {
  if (op.getNumResults() != 1)
    return failure();
  auto extract = op.getBody()
                     ->getTerminator()
                     ->getOperand(0)
                     .getDefiningOp<tensor::ExtractOp>();
  if (!extract || extract.getIndices().size() != 2 ||
      !op.hasPureTensorSemantics() || op.getNumDpsInputs() != 1 ||
      !hasIndices(op.getInputs()[0]) || !isMemoryEffectFree(op) ||
      op.getNumReductionLoops() != 0 ||
      op.getRegion().isAncestor(extract.getTensor().getParentRegion()))
    return failure();
  auto row = extract.getIndices()[0].getDefiningOp<arith::IndexCastOp>();
  auto column = extract.getIndices()[1].getDefiningOp<linalg::IndexOp>();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  unsigned last = op.getNumLoops() - 1;
  int64_t width = extract.getTensor().getType().getDimSize(1);
  if (!row || row.getIn() != op.getBody()->getArgument(0) || !column ||
      column.getDim() != last || !maps[1].isIdentity() ||
      maps[0] != maps[1].getMajorSubMap(last) || width == dynamicExtent ||
      width != getLogicalShape(raiser.getType()).back())
    return failure();
  return raiser.replace(
      {MoveKind::Select, extract.getTensor(), op.getInputs()[0], 0});
}

/// Whether it only weighs a few tensors and adds them, as after a layer of
/// experts. That streams, where a matmul would transpose them and fill no tile.
static bool isWeightedSum(const Contraction &sum) {
  constexpr int64_t mostTerms = 16;
  auto weighs = [&](Contraction::Side weights, Contraction::Side terms) {
    linalg::LinalgOp op = sum.op;
    unsigned last = terms.map.getNumResults() - 1;
    return !terms.value.getDefiningOp<DequantizeOp>() &&
           !findWeight(terms.value) && !isGathered(terms.value) &&
           weights.map.getNumResults() == last &&
           !op.getShape(op.getDpsInitOperand(0)).empty() &&
           terms.map.getResult(last) ==
               op.getIndexingMapsArray().back().getResults().back() &&
           weights.map == terms.map.dropResult(last);
  };
  return isa<linalg::GenericOp>(sum.op) && sum.getSizeK() > 0 &&
         sum.getSizeK() <= mostTerms &&
         (weighs(sum.lhs, sum.rhs) || weighs(sum.rhs, sum.lhs));
}

static LogicalResult raiseOp(linalg::LinalgOp op, const Raiser &raiser) {
  if (std::optional<Convolution> convolution = Convolution::of(op);
      convolution && raiser.takes(op.getDpsInputs())) {
    convolution->unfold(raiser.rewriter).replace(raiser.rewriter);
    return success();
  }
  std::optional<Contraction> contraction = Contraction::of(op);
  if (!contraction || isWeightedSum(*contraction) ||
      !raiser.takes({contraction->lhs.value, contraction->rhs.value}))
    return failure();
  auto isWeight = [](Value side) {
    return side.getDefiningOp<DequantizeOp>() || findWeight(side);
  };
  if (isWeight(contraction->lhs.value) && !isWeight(contraction->rhs.value))
    std::swap(contraction->lhs, contraction->rhs);
  contraction->replace(raiser.rewriter);
  return success();
}

namespace {
template <typename OpTy, typename Base = OpRewritePattern<OpTy>>
struct Raising : Base {
  Raising(MLIRContext *context, bool everything)
      : Base(context), everything(everything) {}

  LogicalResult matchAndRewrite(OpTy op,
                                PatternRewriter &rewriter) const override {
    return raiseOp(op, {op, rewriter, everything});
  }

  bool everything;
};
} // namespace

void qnt::populateTensorRaisingPatterns(RewritePatternSet &patterns,
                                        bool everything) {
  patterns.add<Raising<tensor::ExtractSliceOp>, Raising<tensor::ExpandShapeOp>,
               Raising<tensor::CollapseShapeOp>, Raising<tensor::ConcatOp>,
               Raising<tensor::GatherOp>>(patterns.getContext(), everything);
}

void qnt::populateLinalgRaisingPatterns(RewritePatternSet &patterns,
                                        bool everything) {
  patterns.add<
      Raising<linalg::TransposeOp>, Raising<linalg::GenericOp>,
      Raising<linalg::LinalgOp, OpInterfaceRewritePattern<linalg::LinalgOp>>>(
      patterns.getContext(), everything);
}

namespace {
struct RaisePass : qnt::impl::RaisePassBase<RaisePass> {
  using Base::Base;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateTensorRaisingPatterns(patterns, /*everything=*/true);
    if (linalgOps)
      populateLinalgRaisingPatterns(patterns, /*everything=*/true);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
