//===- SelectKernels.cpp - Choosing kernels with their weight layouts -----===//

#include "Invariance.h"
#include "KernelChoice.h"
#include "qnt/Dialect/IR/InternalOps.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_SELECTKERNELSPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {
struct SelectKernelsPass : qnt::impl::SelectKernelsPassBase<SelectKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> machine = getMachine(getOperation(), cpu, triple, chip);
    if (failed(machine))
      return signalPassFailure();
    InvarianceAnalysis invariance(getOperation());
    DenseMap<std::pair<Value, Attribute>, Value> repacked;
    getOperation()->walk([&](MatmulOpInterface op) {
      std::optional<MatmulProblem> problem = MatmulProblem::of(op);
      if (!problem)
        return;
      std::optional<PanelLayout> layout =
          problem->chooseLayout(invariance.getStage(op.getRhs()), *machine);
      if (layout && !getLayoutAttr(op.getRhs().getType())) {
        auto attribute = LayoutAttr::get(&getContext(), *layout);
        Value &weights = repacked[{op.getRhs(), attribute}];
        if (!weights)
          weights = repack(op.getRhs(), attribute);
        op.getRhsMutable().set(weights);
      }
      if (layout || problem->rhs->isTernary())
        op->setAttr(QntDialect::kernelAttrName,
                    problem->chooseKernel(layout, *machine));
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
