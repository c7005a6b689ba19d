//===- Raise.cpp - Upstream's ops as qnt ops ------------------------------===//

#include "Raise.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "qnt/Dialect/IR/Layout.h"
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

/// Whether the body is `sum + a * b`, in floats that only widen.
static bool multipliesAndAdds(Block &body) {
  auto isFrom = [&](Value value, unsigned argument) {
    auto widening = value.getDefiningOp<arith::ExtFOp>();
    return (widening ? widening.getIn() : value) == body.getArgument(argument);
  };
  auto add = body.getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  Value sum = body.getArgument(2);
  if (!add || !llvm::is_contained(add.getOperands(), sum))
    return false;
  auto mul = add.getOperand(add.getLhs() == sum).getDefiningOp<arith::MulFOp>();
  return mul && ((isFrom(mul.getLhs(), 0) && isFrom(mul.getRhs(), 1)) ||
                 (isFrom(mul.getLhs(), 1) && isFrom(mul.getRhs(), 0)));
}

/// Whether the right side is transposed, if the op is a matmul at all.
static std::optional<bool> matchMatmul(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() || op.getNumDpsInputs() != 2 ||
      op.getNumDpsInits() != 1 || op.getNumReductionLoops() != 1 ||
      !isMemoryEffectFree(op) || !multipliesAndAdds(*op.getBlock()))
    return std::nullopt;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  ArrayRef<AffineExpr> lhs = maps[0].getResults(), rhs = maps[1].getResults(),
                       out = maps[2].getResults();
  if (!llvm::all_of(
          maps, [](AffineMap map) { return map.isProjectedPermutation(); }) ||
      out.size() + 1 != op.getNumLoops() || lhs.size() != out.size() ||
      rhs.size() < 2 || rhs.size() > out.size() ||
      lhs.drop_back() != out.drop_back() ||
      llvm::is_contained(out, lhs.back()) ||
      rhs.drop_back(2) != out.drop_back(2).take_back(rhs.size() - 2))
    return std::nullopt;
  if (rhs.take_back(2) == ArrayRef{lhs.back(), out.back()})
    return false;
  if (rhs.take_back(2) == ArrayRef{out.back(), lhs.back()})
    return true;
  return std::nullopt;
}

static bool isZero(Value tensor) {
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    tensor = fill.value();
  return matchPattern(tensor, m_AnyZeroFloat());
}

static LogicalResult raiseOp(linalg::LinalgOp op, const Raiser &raiser) {
  std::optional<bool> transposeRhs = matchMatmul(op);
  auto isFloat = [](Type type) {
    return isa<Float32Type, Float16Type, BFloat16Type>(
        getElementTypeOrSelf(type));
  };
  if (!transposeRhs || !raiser.takes(op.getDpsInputs()) ||
      !llvm::all_of(op->getOperandTypes(), isFloat))
    return failure();
  ImplicitLocOpBuilder builder(op.getLoc(), raiser.rewriter);
  Value outs = op.getDpsInits()[0];
  auto type = cast<RankedTensorType>(outs.getType());
  auto multiply = [&](Type result) -> Value {
    return MatmulOp::create(builder, result, op->getOperand(0),
                            op->getOperand(1),
                            *transposeRhs ? builder.getUnitAttr() : UnitAttr(),
                            nullptr, nullptr, nullptr);
  };
  if (isZero(outs))
    return raiser.replaceAndCast(multiply(type));

  // `outs` is a term of the sum, so it is added before the result narrows.
  Type f32 = builder.getF32Type();
  auto addOuts = [&](OpBuilder &body, Location loc, ValueRange terms) {
    Value sum = terms[1];
    if (sum.getType() != f32)
      sum = arith::ExtFOp::create(body, loc, f32, sum);
    sum = arith::AddFOp::create(body, loc, terms[0], sum);
    if (type.getElementType() != f32)
      sum = arith::TruncFOp::create(body, loc, type.getElementType(), sum);
    linalg::YieldOp::create(body, loc, sum);
  };
  Value product = multiply(type.clone(f32));
  return raiser.replaceAndCast(
      linalg::GenericOp::create(
          builder, type, product, outs,
          SmallVector<AffineMap>(
              2, builder.getMultiDimIdentityMap(type.getRank())),
          SmallVector<utils::IteratorType>(type.getRank(),
                                           utils::IteratorType::parallel),
          addOuts)
          .getResult(0));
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
