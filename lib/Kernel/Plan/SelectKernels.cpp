//===- SelectKernels.cpp - Choosing kernels with their weight layouts -----===//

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
    DenseMap<std::pair<Value, Attribute>, Value> repacked;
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
