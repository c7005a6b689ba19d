//===- KernelChoice.cpp - The cost model of matmul kernels ----------------===//

#include "KernelChoice.h"

using namespace mlir;
using namespace mlir::qnt;

FailureOr<Machine> qnt::getMachine(Operation *op, StringRef cpu,
                                   StringRef triple, StringRef chip) {
  auto unwrap = [&](auto target) -> FailureOr<Machine> {
    if (!target)
      return emitError(op->getLoc(), toString(target.takeError()));
    return Machine(std::move(*target));
  };
  return chip.empty() ? unwrap(CpuTarget::create(cpu, triple))
                      : unwrap(GpuTarget::create(chip));
}

MatmulProblem::MatmulProblem(TernaryMatmulOp op) {
  ArrayRef<int64_t> lhs = getLogicalShape(op.getLhs().getType());
  QuantizedTensorType rhs = op.getRhsType();
  PanelLayout layout{op.getTransposeRhs()};
  int64_t depthAxis = layout.getDepthAxis(rhs.getRank());
  rows = rhs.getRank() > 2
             ? lhs[lhs.size() - 2]
             : countElements(lhs.drop_back()).value_or(dynamicExtent);
  columns = rhs.getShape()[layout.getRowAxis(rhs.getRank())];
  depth = lhs.back() != dynamicExtent ? lhs.back() : rhs.getShape()[depthAxis];

  auto quantized = dyn_cast<QuantizedTensorType>(op.getLhs().getType());
  hasIntegerLhs = quantized && quantized.getScheme().isSymmetricInteger();
  segment = getSegmentLength(
      hasIntegerLhs ? quantized.getScheme().getBlockExtents(lhs.size()).back()
                    : wholeAxis,
      rhs.getScheme().getBlockExtents(rhs.getRank())[depthAxis], depth);
}

static bool isAtMost(int64_t extent, int64_t limit) {
  return extent != dynamicExtent && extent <= limit;
}

static KernelAttr chooseFor(const CpuTarget &cpu, MLIRContext *context,
                            const MatmulProblem &problem, bool inPanels) {
  // Half of the registers hold sums. More rows share the work of unpacking the
  // weights, and more columns share each activation.
  int64_t sums = cpu.vectorRegisters / 2;
  int64_t fewestColumns = std::max(PanelLayout::rows, 2 * cpu.lanes);
  int64_t rows = sums * cpu.lanes / fewestColumns;
  if (isAtMost(problem.rows, rows))
    rows = std::max<int64_t>(problem.rows, 1);
  int64_t columns = fewestColumns;
  // Lookups are bound by reading their tables, which only columns share.
  if (!problem.hasIntegerLhs) {
    rows = 1;
    columns = 4 * cpu.lanes;
  }

  // The other two kernels do work for each row that only many columns repay.
  // A dot product into words, with its broadcast built in, beats both.
  int64_t tablesFrom = 0, spreadRows = 0;
  if (inPanels && problem.segment == wholeAxis &&
      !isAtMost(problem.columns, 255) &&
      !(problem.hasIntegerLhs && cpu.dotsIntoWords)) {
    // A tile of the table kernel must be this full to beat the other kernels.
    tablesFrom = problem.hasIntegerLhs ? 26 : cpu.lanes > 8 ? 14 : 4;
    if (isAtMost(problem.rows, tablesFrom - 1))
      tablesFrom = 0;
    if (problem.hasIntegerLhs && !isAtMost(problem.rows, rows) &&
        cpu.lanes <= 8)
      spreadRows = isAtMost(problem.rows, 10) ? problem.rows : 8;
  }
  return KernelAttr::get(context, rows, columns, /*warps=*/1, tablesFrom,
                         spreadRows);
}

static KernelAttr chooseFor(const GpuTarget &gpu, MLIRContext *context,
                            const MatmulProblem &problem, bool) {
  int64_t rows =
      isAtMost(problem.rows, 4) ? std::max<int64_t>(problem.rows, 1) : 4;
  // A warp reads 128 of K in a step. Eight warps keep enough loads in flight,
  // unless there are so many blocks that each had better take more steps.
  int64_t steps = countGroups(problem.depth, 128), warps = 8;
  if (isAtMost(steps, 39) &&
      (steps < warps ||
       !isAtMost(problem.columns, 3 * gpu.multiprocessors * PanelLayout::rows)))
    warps = steps % 5 == 0 ? 5 : 4;
  return KernelAttr::get(context, rows, PanelLayout::rows, warps,
                         /*tables_from=*/0, /*spread_rows=*/0);
}

KernelAttr qnt::chooseKernel(TernaryMatmulOp op, bool weightsInPanels,
                             const Machine &machine) {
  if (auto given = op->getAttrOfType<KernelAttr>(QntDialect::kernelAttrName))
    return given;
  return std::visit(
      [&](const auto &target) {
        return chooseFor(target, op.getContext(), MatmulProblem(op),
                         weightsInPanels);
      },
      machine);
}
