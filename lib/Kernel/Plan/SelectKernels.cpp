//===- SelectKernels.cpp - Choosing kernels with their weight layouts -----===//

#include "Dialect/Host/Extents.h"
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

/// Lets an embedding that is tied to a matmul's weights read their panels, so
/// that the table is held once.
static void lookUpInPanels(SelectOp op, Value panels) {
  auto type = cast<QuantizedTensorType>(panels.getType());
  // Panels spread a NaN of `e4m3` over its block.
  if (op.getAxis() != 0 || type.getRank() != 2 || !type.getLayoutAttr().getKIsLast() ||
      type.getScheme().value == ValueKind::E4M3 || op->use_empty() ||
      !llvm::all_of(op->getUsers(), llvm::IsaPred<DequantizeOp, DimOp>))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  for (Operation *user : llvm::make_early_inc_range(op->getUsers())) {
    Value result;
    if (auto dim = dyn_cast<DimOp>(user)) {
      Extents extents = getExtents(builder, op.getIndices());
      extents.push_back(getExtents(builder, panels).back());
      result = extents[dim.getAxis()];
    } else {
      result = LookupOp::create(builder, user->getResult(0).getType(), panels,
                                op.getIndices());
    }
    IRRewriter(user).replaceOp(user, result);
  }
  op.erase();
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
        weights = repack(op.getRhs(), attribute);
      op.getRhsMutable().set(weights);
    });
    for (auto [key, panels] : repacked)
      for (Operation *user : llvm::to_vector(key.first.getUsers()))
        if (auto select = dyn_cast<SelectOp>(user))
          lookUpInPanels(select, panels);
  }

  Value repack(Value weights, LayoutAttr layout) {
    auto type = cast<QuantizedTensorType>(weights.getType());
    OpBuilder builder(&getContext());
    builder.setInsertionPointAfterValue(weights);
    return RepackOp::create(
        builder, weights.getLoc(),
        QuantizedTensorType::get(&getContext(), type.getShape(),
                                 type.getExpressedType(), type.getSchemeAttr(),
                                 layout),
        weights);
  }
};
} // namespace
