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
      op,
      lhs,
      &rhs,
      axes.depthIsLast,
      rows,
      right[axes.getRowAxis(type.getRank())],
      depth,
      hasIntegerLhs,
      getSegmentLength(hasIntegerLhs ? getBlockExtent(*lhs, 0) : wholeAxis,
                       getBlockExtent(rhs, !axes.depthIsLast), depth)};
}

StringRef MatmulProblem::findWhyUntuned(const Machine &machine) const {
  if (const auto *gpu = std::get_if<GpuTarget>(&machine);
      gpu && !rhs->isTernary())
    if (StringRef reason = planMma(*gpu).reason; !reason.empty())
      return reason;
  return findWhyNoPanels(*rhs, depthIsLast);
}

std::optional<PanelLayout>
MatmulProblem::chooseLayout(Stage stage, const Machine &machine) const {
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

namespace {
struct CpuTiling {
  int64_t rows, columns, tablesFrom = 0, stagedFrom = 0;
};
} // namespace

// In each of these, half of the registers hold sums. More rows share the work
// of unpacking weights, and more columns share each activation.

static CpuTiling tileDots(const CpuTarget &cpu, const MatmulProblem &problem,
                          PanelForm form) {
  int64_t sums = cpu.vectorRegisters / 2;
  // Base 3 costs so much to unpack that rows count for more.
  if (form == PanelForm::Base3 && cpu.lanes >= 8 &&
      !isAtMost(problem.rows, sums / 2))
    return {sums, cpu.lanes};
  int64_t columns = std::max(PanelLayout::rows, 2 * cpu.lanes);
  return {sums * cpu.lanes / columns, columns};
}

static CpuTiling tileFloats(const CpuTarget &cpu, const MatmulProblem &problem,
                            PanelForm form) {
  // Four vectors hide the latency of adding. Lookups are bound by reading their
  // tables, which only columns share. With registers to spare, rows share the
  // indices.
  if (problem.rhs->isTernary())
    return {cpu.lanes > 8 ? 4 : 1, 4 * cpu.lanes};
  // Weights that pass through memory as `f16` serve two tiles of registers, and
  // cost little more than staged ones.
  int64_t sums = cpu.vectorRegisters / 2;
  if (form == PanelForm::Bytes && cpu.convertsFromMemory &&
      problem.rhs->getValueInfo().bits == 8)
    return {isAtMost(problem.rows, 12) ? 12 : sums, PanelLayout::rows, 0,
            3 * sums};
  // Up to one tile of rows, decoding in registers overlaps with multiplying,
  // unless it is a table's many shuffles.
  int64_t vectors = 2;
  if (isAtMost(problem.rows, sums / 4))
    vectors = 4;
  else if (!isAtMost(problem.rows, sums / 2) && isAtMost(problem.rows, sums) &&
           cpu.lanes >= 8 && getValueTable(*problem.rhs).empty())
    vectors = 1;
  return {sums / vectors, vectors * cpu.lanes, 0, sums / vectors + 1};
}

static KernelAttr chooseFor(const CpuTarget &cpu, MLIRContext *context,
                            const MatmulProblem &problem,
                            std::optional<PanelLayout> layout) {
  PanelForm form = layout ? layout->form : PanelForm::Words;
  CpuTiling tiling =
      (problem.hasIntegerLhs ? tileDots : tileFloats)(cpu, problem, form);
  // Only many columns repay building tables, and a dot product into words beats
  // them. A tile of rows must be full enough to beat the row kernel.
  if (layout && suitsTables(problem.lhs, *problem.rhs, form, problem.segment) &&
      !isAtMost(problem.columns, 255) &&
      !(problem.hasIntegerLhs && cpu.dotsIntoWords))
    tiling.tablesFrom = problem.hasIntegerLhs ? 15 : cpu.lanes > 8 ? 12 : 4;
  // With so many sums in registers, decoding there again costs less than
  // staging.
  if (cpu.lanes > 8)
    tiling.stagedFrom = 0;
  for (int64_t *threshold : {&tiling.tablesFrom, &tiling.stagedFrom})
    if (isAtMost(problem.rows, *threshold - 1))
      *threshold = 0;
  if (isAtMost(problem.rows, tiling.rows))
    tiling.rows = std::max<int64_t>(problem.rows, 1);
  return KernelAttr::get(context, tiling.rows, tiling.columns,
                         tiling.tablesFrom, tiling.stagedFrom);
}

KernelAttr MatmulProblem::chooseKernel(std::optional<PanelLayout> layout,
                                       const Machine &machine) const {
  if (auto given = op->getAttrOfType<KernelAttr>(QntDialect::kernelAttrName))
    return given;
  if (const auto *gpu = std::get_if<GpuTarget>(&machine))
    return chooseGpuKernel(*gpu, layout.has_value());
  return chooseFor(std::get<CpuTarget>(machine), op->getContext(), *this,
                   layout);
}
