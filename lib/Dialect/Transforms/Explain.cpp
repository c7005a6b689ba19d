//===- Explain.cpp - Remarks on the choice of kernels ---------------------===//

#include "Invariance.h"
#include "KernelChoice.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_EXPLAINPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static void explain(TernaryMatmulOp op, Stage weights, const Machine &machine) {
  bool inPanels = weights != Stage::Call || op.getRhsType().getLayoutAttr();
  KernelAttr kernel = chooseKernel(op, inPanels, machine);
  MatmulProblem problem(op);
  bool onGpu = std::holds_alternative<GpuTarget>(machine);

  InFlightDiagnostic remark = emitRemark(op.getLoc());
  remark << (problem.hasIntegerLhs ? "int8 dot"
             : onGpu               ? "f32 FMA"
                                   : "f32 lookup")
         << " kernel with " << kernel.getRows() << "x" << kernel.getColumns()
         << " tiles";
  if (onGpu)
    remark << " and " << kernel.getWarps() << " warps along K";
  if (kernel.getSpreadRows())
    remark << ", the spread kernel from " << kernel.getSpreadRows() << " rows";
  if (kernel.getTablesFrom())
    remark << ", the table kernel from " << kernel.getTablesFrom() << " rows";
  remark << "; weights "
         << (!inPanels                   ? "in their store"
             : weights == Stage::Compile ? "repacked at compile time"
                                         : "repacked at load");

  if (!inPanels)
    remark.attachNote() << "the weights may change from call to call, so each "
                           "call rearranges them; make them constant, or mark "
                           "their arguments {qnt.weight}";
  if (problem.segment == wholeAxis)
    return;
  Diagnostic &note = remark.attachNote()
                     << "a scale changes every " << problem.segment
                     << " elements of K, and sums are scaled that often";
  if (problem.segment % PanelLayout::wordDepth != 0)
    note << "; blocks of a multiple of " << PanelLayout::wordDepth
         << " would avoid reading words twice";
}

namespace {
struct ExplainPass : qnt::impl::ExplainPassBase<ExplainPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> machine = getMachine(getOperation(), cpu, triple, chip);
    if (failed(machine))
      return signalPassFailure();
    InvarianceAnalysis invariance(getOperation());
    getOperation()->walk([&](TernaryMatmulOp op) {
      explain(op, invariance.getStage(op.getRhs()), *machine);
    });
    markAllAnalysesPreserved();
  }
};
} // namespace
