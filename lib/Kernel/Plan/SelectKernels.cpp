//===- SelectKernels.cpp - Choosing kernels with their weight layouts -----===//

#include "Dialect/Host/Extents.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Qnt/Transforms/Invariance.h"
#include "Dialect/Storage/StorageOps.h"
#include "Kernel/Passes.h"
#include "Planner.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_SELECTKERNELSPASS
#include "Kernel/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// Whether quantized rows only move until they are read as floats of `element`,
/// which the first reader sets.
static bool areReadAsFloats(Value rows, Type &element) {
  return llvm::all_of(rows.getUsers(), [&](Operation *user) {
    if (auto layout = LayoutOperands::of(user))
      return layout->sources.size() == 1 &&
             areReadAsFloats(user->getResult(0), element);
    if (!isa<DequantizeOp>(user))
      return isa<DimOp>(user);
    Type wanted = getElementTypeOrSelf(user->getResult(0));
    element = element ? element : wanted;
    return element == wanted;
  });
}

static Type withFloats(Value quantized, Type element) {
  return RankedTensorType::get(getLogicalShape(quantized.getType()), element);
}

/// Erases the op that gives `rows`, of which `areReadAsFloats` holds.
static void replaceByFloats(Value rows, Value floats) {
  while (!rows.use_empty()) {
    Operation *user = *rows.user_begin();
    ImplicitLocOpBuilder builder(user->getLoc(), user);
    Value result = user->getResult(0);
    if (auto layout = LayoutOperands::of(user)) {
      layout->sources = {floats};
      replaceByFloats(
          result,
          layout->create(builder, user->getLoc(),
                         withFloats(result, getElementTypeOrSelf(floats))));
    } else if (auto dim = dyn_cast<DimOp>(user)) {
      IRRewriter(user).replaceOp(user,
                                 getExtents(builder, floats)[dim.getAxis()]);
    } else {
      IRRewriter(user).replaceOp(
          user, builder.createOrFold<tensor::CastOp>(result.getType(), floats));
    }
  }
  rows.getDefiningOp()->erase();
}

/// Lets an embedding that is tied to a matmul's weights read their panels, so
/// that the table is held once.
static void lookUpInPanels(SelectOp op, Value panels) {
  auto type = cast<QuantizedTensorType>(panels.getType());
  Type element;
  // Panels spread a NaN of `e4m3` over its block.
  if (op.getAxis() != 0 || type.getRank() != 2 ||
      !type.getLayoutAttr().getKIsLast() ||
      type.getScheme().value == ValueKind::E4M3 ||
      !areReadAsFloats(op, element) || !element)
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  replaceByFloats(op, LookupOp::create(builder, withFloats(op, element), panels,
                                       op.getIndices()));
}

namespace {
struct SelectKernelsPass : qnt::impl::SelectKernelsPassBase<SelectKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> machine =
        getMachine(overrideTarget(getOperation(), cpu, triple, chip),
                   getOperation()->getLoc());
    if (failed(machine))
      return signalPassFailure();
    InvarianceAnalysis invariance(getOperation());
    llvm::MapVector<std::pair<Value, Attribute>, Value> repacked;
    getOperation()->walk([&](MatmulOpInterface op) {
      FailureOr<MatmulChoice> choice = chooseMatmul(
          op, invariance.getStage(op.getRhs()) != Stage::Call, *machine);
      if (failed(choice))
        return signalPassFailure();
      op->setAttr(QntDialect::planAttrName, choice->plan);
      const std::optional<PanelLayout> &layout = choice->problem.layout;
      if (!layout || getLayoutAttr(op.getRhs().getType()))
        return;
      auto attribute = LayoutAttr::get(&getContext(), *layout);
      Value &weights = repacked[{op.getRhs(), attribute}];
      if (!weights)
        weights = repack(op.getRhs(), *choice->problem.rhs, attribute);
      op.getRhsMutable().set(weights);
    });
    for (auto [key, panels] : repacked)
      for (Operation *user : llvm::to_vector(key.first.getUsers()))
        if (auto select = dyn_cast<SelectOp>(user))
          lookUpInPanels(select, panels);
  }

  Value repack(Value weights, const Scheme &scheme, LayoutAttr layout) {
    OpBuilder builder(&getContext());
    builder.setInsertionPointAfterValue(weights);
    if (getSchemeAttr(weights.getType()).getValue() != scheme)
      weights = FlattenScalesOp::create(builder, weights.getLoc(), weights);
    auto type = cast<QuantizedTensorType>(weights.getType());
    return RepackOp::create(
        builder, weights.getLoc(),
        QuantizedTensorType::get(&getContext(), type.getShape(),
                                 type.getExpressedType(), type.getSchemeAttr(),
                                 layout),
        weights);
  }
};
} // namespace
