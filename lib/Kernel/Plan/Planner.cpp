//===- Planner.cpp - One plan for each matmul -----------------------------===//

#include "Planner.h"

#include "Kernel/CPU/Families.h"
#include "Kernel/GPU/Families.h"

using namespace mlir;
using namespace mlir::qnt;

/// The kernel layout for weights that stay the same, or why they get none.
static std::variant<PanelLayout, StringRef>
chooseLayout(MatmulProblem problem, const Machine &machine) {
  if (!problem.rhs)
    return "plain floats are read where they are";
  if (StringRef reason = findWhyNoPanels(*problem.rhs, problem.kIsLast);
      !reason.empty())
    return reason;
  return std::visit(
      [&](const auto &target) -> std::variant<PanelLayout, StringRef> {
        problem.layout.emplace(*problem.rhs, problem.kIsLast,
                               choosePanelForm(problem, target));
        if (chooseFamily(getFamilies(target), problem, target, 1).first)
          return *problem.layout;
        return getFamilies(target).front()->findObstacle(problem, target);
      },
      machine);
}

template <typename Target>
static bool quantizesLhs(ArrayRef<KernelAttr> kernels,
                         const MatmulProblem &problem, const Target &target) {
  return problem.isLhsQuantizedHere &&
         llvm::all_of(kernels, [&](KernelAttr kernel) {
           const auto *family =
               findFamily(getFamilies(target), kernel.getFamily());
           return family->quantizesLhs && family->quantizesLhs(problem);
         });
}

PlanAttr qnt::planMatmul(MLIRContext *context, const MatmulProblem &problem,
                         const Machine &machine) {
  return std::visit(
      [&](const auto &target) {
        if (!chooseFamily(getFamilies(target), problem, target, 1).first)
          return PlanAttr();
        SmallVector<KernelAttr> kernels =
            chooseKernels(context, problem, target);
        return PlanAttr::get(context, kernels,
                             quantizesLhs(kernels, problem, target));
      },
      machine);
}

template <typename Target>
static Error check(PlanAttr plan, const MatmulProblem &problem,
                   const Target &target) {
  bool hasFallback = false;
  for (KernelAttr kernel : plan.getKernels()) {
    const auto *family = findFamily(getFamilies(target), kernel.getFamily());
    StringRef reason = family ? family->findObstacle(problem, target)
                              : "the target has no such family";
    if (reason.empty() && family->checkTiling)
      reason = family->checkTiling(problem, target, kernel);
    if (reason.empty() && !hasFallback && family->needsFallback(problem))
      reason = "it needs a kernel before it, for the calls that it leaves";
    if (!reason.empty())
      return makeError("can't use the {0} kernel: {1}", kernel.getFamily(),
                       reason);
    hasFallback = true;
  }
  if (problem.isLhsQuantizedHere && plan.getQuantizesLhs() &&
      !quantizesLhs(plan.getKernels(), problem, target))
    return makeError("these kernels can't quantize the left side");
  return Error::success();
}

Error qnt::checkPlan(PlanAttr plan, const MatmulProblem &problem,
                     const Machine &machine) {
  return std::visit(
      [&](const auto &target) { return check(plan, problem, target); },
      machine);
}

FailureOr<MatmulChoice> qnt::chooseMatmul(MatmulOpInterface op,
                                          bool areWeightsInvariant,
                                          const Machine &machine) {
  MatmulChoice choice{MatmulProblem(op),
                      op->getAttrOfType<PlanAttr>(QntDialect::planAttrName),
                      {}};
  if (!choice.problem.layout) {
    std::variant<PanelLayout, StringRef> layout =
        chooseLayout(choice.problem, machine);
    if (const auto *reason = std::get_if<StringRef>(&layout))
      choice.whyNoLayout = *reason;
    else if (areWeightsInvariant)
      choice.problem.layout = std::get<PanelLayout>(layout);
  }
  if (!choice.problem.layout)
    choice.problem.rhs =
        getSchemeOrNull(flatten(getSchemeAttr(op.getRhs().getType())));
  if (!choice.plan)
    choice.plan = planMatmul(op->getContext(), choice.problem, machine);
  else if (Error error = checkPlan(choice.plan, choice.problem, machine))
    return op->emitOpError(toString(std::move(error)))
           << "; remove its qnt.plan to get another";
  if (!choice.plan)
    return op->emitOpError("has weights in another machine's kernel layout; "
                           "run --qnt-select-kernels once, for this machine");
  return choice;
}

std::string qnt::describePlan(PlanAttr plan, const Machine &machine) {
  std::string text;
  llvm::raw_string_ostream os(text);
  for (KernelAttr kernel : plan.getKernels()) {
    std::visit(
        [&](const auto &target) {
          os << findFamily(getFamilies(target), kernel.getFamily())
                    ->description;
        },
        machine);
    os << " kernel";
    if (kernel.getRows())
      os << " with " << kernel.getRows() << "x" << kernel.getColumns()
         << " tiles";
    if (kernel.getWarps() > 1)
      os << " and " << kernel.getWarps() << " warps";
    if (kernel.getUpTo())
      os << " up to " << kernel.getUpTo() << " rows, then the ";
  }
  return text;
}

SmallVector<std::string> qnt::findObstacles(const MatmulProblem &problem,
                                            const Machine &machine) {
  SmallVector<std::string> notes;
  std::visit(
      [&](const auto &target) {
        for (const auto *family : getFamilies(target))
          if (StringRef reason = family->findObstacle(problem, target);
              !reason.empty() && reason != otherFormats)
            notes.push_back(
                ("no " + family->description + " kernel: " + reason).str());
      },
      machine);
  return notes;
}
