//===- KernelChoice.cpp - The cost model of matmul kernels ----------------===//

#include "KernelChoice.h"

#include "qnt/Format/Plans.h"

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

std::optional<MatmulProblem> MatmulProblem::of(MatmulOpInterface op) {
  auto type = dyn_cast<QuantizedTensorType>(op.getRhs().getType());
  if (!type)
    return std::nullopt;
  ArrayRef<int64_t> left = getLogicalShape(op.getLhs().getType());
  ArrayRef<int64_t> right = type.getShape();
  const Scheme *lhs = getSchemeOrNull(getSchemeAttr(op.getLhs().getType()));
  const Scheme &rhs = type.getScheme();
  MatrixAxes axes{op.getTransposeRhs()};
  int64_t rows = right.size() > 2
                     ? left[left.size() - 2]
                     : countElements(left.drop_back()).value_or(dynamicExtent);
  int64_t depth = left.back() != dynamicExtent
                      ? left.back()
                      : right[axes.getDepthAxis(type.getRank())];
  bool hasIntegerLhs = multipliesCodes(lhs, rhs);
  return MatmulProblem{
      op, lhs, &rhs, axes.depthIsLast, rows, right[axes.getRowAxis(type.getRank())],
      depth, hasIntegerLhs,
      getSegmentLength(hasIntegerLhs ? getBlockExtent(*lhs, 0) : wholeAxis,
                       getBlockExtent(rhs, !axes.depthIsLast), depth)};
}

StringRef MatmulProblem::findWhyUntuned(const Machine &machine) const {
  if (std::holds_alternative<GpuTarget>(machine) && !rhs->isTernary())
    return "on a GPU only symmetric q2s weights have tuned kernels";
  return findWhyNoPanels(*rhs, depthIsLast);
}

std::optional<PanelLayout> MatmulProblem::chooseLayout(Stage stage, const Machine &machine) const {
  if (LayoutAttr given = getLayoutAttr(op->getOperand(1).getType()))
    return given.getValue(*rhs);
  if (stage == Stage::Call || !findWhyUntuned(machine).empty())
    return std::nullopt;
  PanelForm form = PanelForm::Words;
  if (const auto *cpu = std::get_if<CpuTarget>(&machine)) {
    if (rhs->store == StoreKind::PackedBase3)
      form = PanelForm::Base3;
    else if (cpu->convertsF16 &&
             findWhyNoPanels(*rhs, depthIsLast, PanelForm::Bytes).empty())
      form = PanelForm::Bytes;
  }
  return PanelLayout(*rhs, depthIsLast, form);
}

static bool isAtMost(int64_t extent, int64_t limit) {
  return extent != dynamicExtent && extent <= limit;
}

static KernelAttr chooseFor(const CpuTarget &cpu, MLIRContext *context,
                            const MatmulProblem &problem,
                            std::optional<PanelLayout> layout) {
  // Half of the registers hold sums. More rows share the work of unpacking the
  // weights, and more columns share each activation.
  int64_t sums = cpu.vectorRegisters / 2;
  int64_t columns = std::max(PanelLayout::rows, 2 * cpu.lanes);
  int64_t rows = sums * cpu.lanes / columns;
  int64_t tablesFrom = 0, spreadRows = 0, stagedFrom = 0;
  if (!problem.hasIntegerLhs) {
    // Four vectors hide the latency of adding. Lookups are bound by reading
    // their tables, which only columns share.
    columns = 4 * cpu.lanes;
    rows = problem.rhs->isTernary() ? 1 : sums / 4;
    // Rows that one tile can't hold would decode the weights again.
    if (!problem.rhs->isTernary() && !isAtMost(problem.rows, rows))
      stagedFrom = rows + 1;
  }
  if (isAtMost(problem.rows, rows))
    rows = std::max<int64_t>(problem.rows, 1);

  // The other two kernels do work for each row that only many columns repay.
  // A dot product into words, with its broadcast built in, beats both.
  if (layout &&
      suitsSumsInMemory(problem.lhs, *problem.rhs, layout->form, problem.segment) &&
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
                         spreadRows, stagedFrom);
}

static KernelAttr chooseFor(const GpuTarget &gpu, MLIRContext *context,
                            const MatmulProblem &problem,
                            std::optional<PanelLayout>) {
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
                         /*tables_from=*/0, /*spread_rows=*/0, /*staged_from=*/0);
}

KernelAttr MatmulProblem::chooseKernel(std::optional<PanelLayout> layout,
                                       const Machine &machine) const {
  if (auto given = op->getAttrOfType<KernelAttr>(QntDialect::kernelAttrName))
    return given;
  return std::visit(
      [&](const auto &target) {
        return chooseFor(target, op->getContext(), *this, layout);
      },
      machine);
}
