//===- Generalize.cpp - Upstream's tensor ops as linalg.generic -----------===//

#include "Invariance.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_GENERALIZEPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

using Element = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// Replaces an op by one that computes each element from its position.
static LogicalResult replaceByGeneric(Operation *op,
                                      ArrayRef<OpFoldResult> sizes,
                                      PatternRewriter &rewriter,
                                      Element compute) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  Value empty = tensor::EmptyOp::create(rewriter, op->getLoc(), sizes,
                                        type.getElementType());
  auto generic = linalg::GenericOp::create(
      rewriter, op->getLoc(), empty.getType(), ValueRange(), empty,
      rewriter.getMultiDimIdentityMap(type.getRank()),
      SmallVector<utils::IteratorType>(type.getRank(),
                                       utils::IteratorType::parallel),
      [&](OpBuilder &nested, Location loc, ValueRange) {
        ImplicitLocOpBuilder body(loc, nested);
        SmallVector<Value> position;
        for (int64_t axis : llvm::seq(type.getRank()))
          position.push_back(linalg::IndexOp::create(body, axis));
        linalg::YieldOp::create(body, compute(body, position));
      });
  rewriter.replaceOpWithNewOp<tensor::CastOp>(op, type, generic.getResult(0));
  return success();
}

static Value compare(ImplicitLocOpBuilder &builder,
                     arith::CmpIPredicate predicate, Value a, Value b) {
  return builder.createOrFold<arith::CmpIOp>(predicate, a, b);
}

static Value readOrZero(ImplicitLocOpBuilder &builder, Value tensor,
                        ValueRange position) {
  auto read = tensor::ExtractOp::create(builder, tensor, position);
  read->setAttr(QntDialect::lenientAttrName, builder.getUnitAttr());
  return read;
}

static Value inlineBody(ImplicitLocOpBuilder &builder, Region &region,
                        ValueRange position) {
  IRMapping mapping;
  mapping.map(region.getArguments(), position);
  for (Operation &op : region.front().without_terminator())
    builder.clone(op, mapping);
  return mapping.lookupOrDefault(region.front().getTerminator()->getOperand(0));
}

namespace {
/// Evenly spaced elements of each axis.
struct Window {
  Window(ImplicitLocOpBuilder &builder, ArrayRef<OpFoldResult> offsets,
         ArrayRef<OpFoldResult> sizes, ArrayRef<OpFoldResult> steps = {})
      : offsets(getValueOrCreateConstantIndexOp(builder, builder.getLoc(),
                                                offsets)),
        sizes(
            getValueOrCreateConstantIndexOp(builder, builder.getLoc(), sizes)),
        steps(
            getValueOrCreateConstantIndexOp(builder, builder.getLoc(), steps)) {
    this->steps.resize(offsets.size(),
                       arith::ConstantIndexOp::create(builder, 1));
  }

  /// Whether a position is in the window, and where in it.
  std::pair<Value, SmallVector<Value>> find(ImplicitLocOpBuilder &builder,
                                            ValueRange position) const {
    Value isInside = arith::ConstantIntOp::create(builder, 1, 1);
    SmallVector<Value> within;
    for (auto [at, offset, size, step] :
         llvm::zip(position, offsets, sizes, steps)) {
      Value distance = builder.createOrFold<arith::SubIOp>(at, offset);
      within.push_back(builder.createOrFold<arith::DivSIOp>(distance, step));
      Value again = builder.createOrFold<arith::MulIOp>(within.back(), step);
      for (Value holds :
           {compare(builder, arith::CmpIPredicate::ult, within.back(), size),
            compare(builder, arith::CmpIPredicate::eq, again, distance)})
        isInside = builder.createOrFold<arith::AndIOp>(isInside, holds);
    }
    return {isInside, within};
  }

  void requireWithin(ImplicitLocOpBuilder &builder, Value tensor) const {
    ArithBuilder arith(builder, builder.getLoc());
    Value zero = arith::ConstantIndexOp::create(builder, 0);
    for (auto [axis, offset, size, step] :
         llvm::enumerate(offsets, sizes, steps)) {
      Value extent = builder.createOrFold<tensor::DimOp>(tensor, axis);
      Value last = arith.sub(arith.add(offset, arith.mul(size, step)), step);
      Value fits = arith._and(
          compare(builder, arith::CmpIPredicate::ult, offset, extent),
          compare(builder, arith::CmpIPredicate::ult, last, extent));
      cf::AssertOp::create(
          builder,
          arith::OrIOp::create(
              builder, fits,
              compare(builder, arith::CmpIPredicate::eq, size, zero)),
          "what is inserted must lie within axis " + std::to_string(axis));
    }
  }

  SmallVector<Value> offsets, sizes, steps;
};
} // namespace

static LogicalResult insert(Operation *op, Value destination,
                            const Window &window, PatternRewriter &rewriter,
                            Element getInserted) {
  ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
  window.requireWithin(builder, destination);
  return replaceByGeneric(
      op, tensor::getMixedSizes(rewriter, op->getLoc(), destination), rewriter,
      [&](ImplicitLocOpBuilder &body, ValueRange position) {
        auto [isInside, within] = window.find(body, position);
        Value inserted = getInserted(body, within);
        return arith::SelectOp::create(body, isInside, inserted,
                                       readOrZero(body, destination, position));
      });
}

static LogicalResult generalizeInsertSlice(tensor::InsertSliceOp op,
                                           PatternRewriter &rewriter) {
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  Window window(builder, op.getMixedOffsets(), op.getMixedSizes(),
                op.getMixedStrides());
  return insert(op, op.getDest(), window, rewriter,
                [&](ImplicitLocOpBuilder &body, ValueRange within) {
                  SmallVector<Value> kept;
                  for (auto [axis, at] : llvm::enumerate(within))
                    if (!op.getDroppedDims()[axis])
                      kept.push_back(at);
                  return readOrZero(body, op.getSource(), kept);
                });
}

static LogicalResult generalizeInsert(tensor::InsertOp op,
                                      PatternRewriter &rewriter) {
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  SmallVector<OpFoldResult> ones(op.getIndices().size(),
                                 rewriter.getIndexAttr(1));
  return insert(
      op, op.getDest(),
      Window(builder, getAsOpFoldResult(op.getIndices()), ones), rewriter,
      [&](ImplicitLocOpBuilder &, ValueRange) { return op.getScalar(); });
}

static LogicalResult generalizePad(tensor::PadOp op,
                                   PatternRewriter &rewriter) {
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  Window window(builder, op.getMixedLowPad(),
                tensor::getMixedSizes(rewriter, op.getLoc(), op.getSource()));
  SmallVector<OpFoldResult> sizes;
  for (auto [low, size, high] :
       llvm::zip(window.offsets, window.sizes,
                 getValueOrCreateConstantIndexOp(builder, op.getLoc(),
                                                 op.getMixedHighPad())))
    sizes.push_back(getAsOpFoldResult(builder.createOrFold<arith::AddIOp>(
        builder.createOrFold<arith::AddIOp>(low, size), high)));
  return replaceByGeneric(
      op, sizes, rewriter,
      [&](ImplicitLocOpBuilder &body, ValueRange position) {
        auto [isInside, within] = window.find(body, position);
        Value inner = readOrZero(body, op.getSource(), within);
        return arith::SelectOp::create(
            body, isInside, inner, inlineBody(body, op.getRegion(), position));
      });
}

static SmallVector<OpFoldResult> getSizes(Operation *op, ValueRange dynamic) {
  return getMixedValues(getLogicalShape(op->getResult(0).getType()), dynamic,
                        op->getContext());
}

static LogicalResult generalizeGenerate(tensor::GenerateOp op,
                                        PatternRewriter &rewriter) {
  return replaceByGeneric(op, getSizes(op, op.getDynamicExtents()), rewriter,
                          [&](ImplicitLocOpBuilder &body, ValueRange position) {
                            return inlineBody(body, op.getBody(), position);
                          });
}

static LogicalResult generalizeSplat(tensor::SplatOp op,
                                     PatternRewriter &rewriter) {
  return replaceByGeneric(
      op, getSizes(op, op.getDynamicSizes()), rewriter,
      [&](ImplicitLocOpBuilder &, ValueRange) { return op.getInput(); });
}

static LogicalResult generalizeFromElements(tensor::FromElementsOp op,
                                            PatternRewriter &rewriter) {
  if (op.getElements().empty())
    return failure();
  return replaceByGeneric(
      op, getSizes(op, {}), rewriter,
      [&](ImplicitLocOpBuilder &body, ValueRange position) {
        ArithBuilder arith(body, op.getLoc());
        Value index = arith::ConstantIndexOp::create(body, 0),
              chosen = op.getElements()[0];
        for (auto [at, extent] : llvm::zip(position, op.getType().getShape()))
          index = arith.add(
              arith.mul(index, arith::ConstantIndexOp::create(body, extent)),
              at);
        for (auto [number, element] :
             llvm::drop_begin(llvm::enumerate(op.getElements())))
          chosen = arith.select(
              compare(body, arith::CmpIPredicate::eq, index,
                      arith::ConstantIndexOp::create(body, int64_t(number))),
              element, chosen);
        return chosen;
      });
}

static LogicalResult decomposeSoftmax(linalg::SoftmaxOp op,
                                      PatternRewriter &rewriter) {
  if (op->getNumResults() == 0)
    return failure();
  FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
  if (succeeded(results))
    rewriter.replaceOp(op, *results);
  return results;
}

/// Whether the host would need a tensor's data, or a library, to compute it.
static bool belongsInKernel(Value scalar, int depth = 8) {
  Operation *op = scalar.getDefiningOp();
  if (!op || !scalar.getType().isIntOrIndexOrFloat() || depth == 0)
    return false;
  if (isa<tensor::ExtractOp>(op) ||
      isa_and_present<math::MathDialect>(op->getDialect()))
    return true;
  return isa_and_present<arith::ArithDialect>(op->getDialect()) &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return belongsInKernel(operand, depth - 1);
         });
}

/// Skips a cast that keeps every value.
static Value skipIndexCast(Value value) {
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  return cast && (cast.getType().isIndex() || cast.getType().isInteger(64))
             ? cast.getIn()
             : value;
}

static bool isAtLeastExtent(Value bound, TypedValue<RankedTensorType> tensor,
                            int64_t axis) {
  int64_t extent = tensor.getType().getDimSize(axis);
  if (std::optional<int64_t> constant = getConstantIntValue(bound))
    return extent != dynamicExtent && *constant >= extent;
  auto dim = skipIndexCast(bound).getDefiningOp<tensor::DimOp>();
  return dim && dim.getSource() == tensor && dim.getConstantIndex() == axis;
}

/// Whether it says that an index of the read is in range, which kernels check
/// anyway. Without such assertions, a lookup can become a `qnt.select`.
static bool isImplied(cf::AssertOp assertion, tensor::ExtractOp read) {
  using Predicate = arith::CmpIPredicate;
  auto test = assertion.getArg().getDefiningOp<arith::CmpIOp>();
  if (!test || read->hasAttr(QntDialect::lenientAttrName))
    return false;
  Predicate predicate = test.getPredicate();
  return llvm::any_of(llvm::enumerate(read.getIndices()), [&](auto index) {
    if (skipIndexCast(index.value()) != skipIndexCast(test.getLhs()))
      return false;
    if (predicate == Predicate::sge)
      return getConstantIntValue(test.getRhs()) == 0;
    return (predicate == Predicate::slt || predicate == Predicate::ult) &&
           isAtLeastExtent(test.getRhs(), read.getTensor(), index.index());
  });
}

static LogicalResult tidyBody(linalg::GenericOp op, PatternRewriter &rewriter) {
  Block *body = op.getBody();
  for (auto assertion : body->getOps<cf::AssertOp>()) {
    if (llvm::none_of(body->getOps<tensor::ExtractOp>(),
                      [&](auto read) { return isImplied(assertion, read); }))
      continue;
    rewriter.eraseOp(assertion);
    rewriter.modifyOpInPlace(op, [] {});
    return success();
  }
  SmallVector<std::pair<Value, Value>> scalars;
  for (OpOperand *input : op.getDpsInputOperands())
    if (BlockArgument argument = op.getMatchingBlockArgument(input);
        !argument.use_empty())
      scalars.emplace_back(input->get(), argument);
  for (Operation &inner : *body)
    for (Value operand : inner.getOperands())
      if (operand.getParentBlock() != body)
        scalars.emplace_back(operand, operand);
  for (auto [scalar, used] : scalars) {
    if (!belongsInKernel(scalar))
      continue;
    rewriter.setInsertionPointToStart(body);
    Value copy = rewriter.clone(*scalar.getDefiningOp())->getResult(0);
    rewriter.replaceUsesWithIf(used, copy, [&](OpOperand &use) {
      return use.getOwner()->getBlock() == body;
    });
    rewriter.modifyOpInPlace(op, [] {});
    return success();
  }
  return failure();
}

/// Only work at the top level of a function can be done once, at load.
static void hoistWorkOnWeights(Operation *root) {
  InvarianceAnalysis invariance(root);
  root->walk([&](Operation *op) {
    if (!isa_and_present<QntDialect>(op->getDialect()) &&
        !isa<arith::ConstantOp>(op))
      return;
    if (op->getNumResults() == 0 ||
        invariance.getStage(op->getResult(0)) == Stage::Call)
      return;
    auto isOutside = [&](Value operand) {
      return !op->getParentOp()->isAncestor(
          operand.getParentBlock()->getParentOp());
    };
    while (isa<RegionBranchOpInterface>(op->getParentOp()) &&
           llvm::all_of(op->getOperands(), isOutside))
      op->moveBefore(op->getParentOp());
  });
}

namespace {
struct GeneralizePass : qnt::impl::GeneralizePassBase<GeneralizePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(generalizeInsertSlice)
        .add(generalizeInsert)
        .add(generalizePad);
    patterns.add(generalizeGenerate)
        .add(generalizeSplat)
        .add(generalizeFromElements);
    patterns.add(decomposeSoftmax).add(tidyBody);
    linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
    math::populateExpansionPatterns(patterns, {"fpowi"});
    // Nothing is folded, since the interpreter runs this pass too. Stopping
    // early would leave the IR valid.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns),
                                GreedyRewriteConfig().enableFolding(false));
    hoistWorkOnWeights(getOperation());
  }
};
} // namespace
