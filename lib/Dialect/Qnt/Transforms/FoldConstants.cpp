//===- FoldConstants.cpp - Quantizing and repacking at compile time -------===//

#include "Dialect/Qnt/IR/Constants.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Storage/StorageOps.h"
#include "Folding.h"
#include "Interpreter/Evaluate.h"
#include "Invariance.h"
#include "Materialize.h"
#include "Reference/Loss.h"
#include "Weights.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_FOLDCONSTANTSPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static bool isConstant(Value value) {
  return isa_and_present<ConstantOp, arith::ConstantOp>(value.getDefiningOp());
}

static int64_t countBytes(Type type) {
  int64_t total = 0;
  for (const StoragePart &part : getStorageParts(type)) {
    Shape factors = part.getSpec(getLogicalShape(type)).shape;
    factors.push_back(getInfo(part.element).bytes);
    total +=
        std::min(countElements(factors).value_or(INT64_MAX), INT64_MAX / 64);
  }
  return total;
}

/// What a constant takes in the IR, where a splat is one element.
static int64_t countStoredBytes(Value constant) {
  auto splat = dyn_cast_if_present<ElementsAttr>(
      constant.getDefiningOp()->getAttr("value"));
  return splat && splat.isSplat() ? 0 : countBytes(constant.getType());
}

static bool wouldGrow(Operation *op) {
  constexpr int64_t negligible = 64 << 10;
  // A kernel layout is worth its padding and its scales. The last two copy
  // nothing.
  if (isa<RepackOp, FlattenScalesOp, AssembleOp, DisassembleOp>(op))
    return false;
  int64_t before = 0, after = 0;
  // Many parts of a constant that stays could add up to more than it.
  for (Value operand : op->getOperands())
    if (!LayoutOperands::of(op) || llvm::all_equal(operand.getUsers()))
      before += countStoredBytes(operand);
  for (Type type : op->getResultTypes())
    after += countBytes(type);
  return after > std::max(before, negligible);
}

/// A constant has a static shape, so a dynamic result is left to run time.
static bool isFoldable(Operation *op) {
  auto isStatic = [](Type type) {
    return !llvm::is_contained(getLogicalShape(type), dynamicExtent);
  };
  return (isa<CalibrateOp, QuantizeOp, PackOp, AssembleOp, DisassembleOp,
              CastOp, RepackOp, FlattenScalesOp>(op) ||
          LayoutOperands::of(op)) &&
         llvm::all_of(op->getOperands(), isConstant) &&
         llvm::all_of(op->getResultTypes(), isStatic) && !wouldGrow(op);
}

static LogicalResult checkLoss(QuantizeOp op, const HostTensor &source,
                               const HostValue &result, bool allowLoss) {
  auto name = op->getAttrOfType<StringAttr>(QntDialect::checkLossAttrName);
  // Whoever gives the scales chooses what saturates and what is lost.
  return reportLoss(
      op.getLoc(), name ? name.str() : describeWeight(op.getSource()),
      op.getScales()
          ? reference::checkFinite(source, allowLoss)
          : reference::checkLoss(source, result, op.getRecipe(), allowLoss));
}

LogicalResult qnt::foldToConstants(Operation *op, bool allowLoss) {
  SetVector<Operation *> producers;
  HostValues operands;
  for (Value operand : op->getOperands()) {
    producers.insert(operand.getDefiningOp());
    FailureOr<HostValues> value = evaluate(operand.getDefiningOp(), {});
    if (failed(value))
      return failure();
    operands.push_back(value->front());
  }
  FailureOr<HostValues> results = evaluateQuickly(op, operands);
  if (failed(results))
    return failure();

  if (auto quantize = dyn_cast<QuantizeOp>(op);
      quantize && failed(checkLoss(quantize, operands[0].parts[0],
                                   results->front(), allowLoss)))
    return failure();

  OpBuilder builder(op);
  for (auto [result, value] : llvm::zip(op->getResults(), *results)) {
    Value constant =
        materialize(builder, result.getLoc(), result.getType(), value);
    result.replaceAllUsesWith(constant);
    // Codes that were assembled rather than computed may be bad.
    if (isa<AssembleOp>(op) &&
        failed(constant.getDefiningOp<ConstantOp>().verify()))
      return failure();
  }
  op->erase();
  for (Operation *producer : producers)
    if (producer->use_empty())
      producer->erase();
  return success();
}

namespace {
struct FoldConstantsPass : qnt::impl::FoldConstantsPassBase<FoldConstantsPass> {
  using Base::Base;

  void runOnOperation() override {
    InvarianceAnalysis invariance(getOperation());
    // Decided first, since folding replaces values.
    DenseMap<Operation *, SmallVector<unsigned, 3>> knownPlanes;
    DenseSet<Operation *> knownSums;
    auto isKnown = [&](Value value) {
      return invariance.getStage(value) == Stage::Compile;
    };
    getOperation()->walk([&](Operation *op) {
      if (auto assemble = dyn_cast<AssembleOp>(op)) {
        for (auto [index, plane] : llvm::enumerate(assemble.getStorage()))
          if (isKnown(plane))
            knownPlanes[op].push_back(index);
      } else if (op->hasAttr(foldsAttrName) && isKnown(op->getResult(0))) {
        knownSums.insert(op);
      }
    });
    bool hasChains = !knownPlanes.empty() || !knownSums.empty();
    WalkResult result = getOperation()->walk([&](Operation *op) {
      if (isa<AssembleOp>(op))
        for (unsigned index : knownPlanes.lookup(op))
          foldChain(op->getOperand(index));
      if (knownSums.erase(op))
        foldChain(op->getResult(0));
      knownPlanes.erase(op);
      return isFoldable(op) ? WalkResult(foldToConstants(op, allowLoss))
                            : WalkResult::advance();
    });
    if (hasChains)
      getOperation()->walk<WalkOrder::PostOrder, ReverseIterator>(
          [](Operation *op) {
            if (isOpTriviallyDead(op))
              op->erase();
          });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
