//===- Explain.cpp - Remarks on the choice of kernels ---------------------===//

#include "Invariance.h"
#include "KernelChoice.h"
#include "qnt/Dialect/IR/Elementwise.h"
#include "qnt/Dialect/IR/Fusion.h"
#include "qnt/Dialect/IR/Layout.h"
#include "qnt/Dialect/Transforms/Passes.h"
#include "qnt/Format/Plans.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_EXPLAINPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static void explainEpilogue(MatmulOpInterface op, InFlightDiagnostic &remark) {
  for (Operation *user : op->getUsers())
    if (auto elementwise = expectedToOptional(ElementwiseOp::of(user));
        elementwise && elementwise->matmul == op)
      remark << "; epilogue fused";
  if (std::string reason = findWhyNotFused(op); !reason.empty())
    remark.attachNote() << "the linalg op that follows is a kernel of its own: "
                        << reason;
}

static constexpr StringLiteral makeInvariant =
    "make them constant, or mark their arguments {qnt.weight}";

static void explainTuned(const MatmulProblem &problem,
                         std::optional<PanelLayout> layout, Stage weights,
                         const Machine &machine) {
  KernelAttr kernel = problem.chooseKernel(layout, machine);
  bool onGpu = std::holds_alternative<GpuTarget>(machine);
  bool isTernary = problem.rhs->isTernary();

  InFlightDiagnostic remark = emitRemark(problem.op->getLoc());
  for (KernelAttr next = kernel; next; next = next.getThen()) {
    bool isPrefill = next.getFamily() == KernelFamily::Prefill;
    remark << (next.getFamily() == KernelFamily::Batch ? "tensor-core batch"
               : isPrefill                             ? "tensor-core prefill"
               : problem.hasIntegerLhs                 ? "int8 dot"
               : onGpu || !isTernary                   ? "f32 FMA"
                                                       : "f32 lookup")
           << " kernel with " << next.getRows() << "x" << next.getColumns()
           << " tiles";
    if (onGpu && !isPrefill)
      remark << " and " << next.getWarps() << " warps along K";
    if (next.getThen())
      remark << " up to " << next.getUpTo() << " rows, then the ";
  }
  for (auto [name, rows] : {std::pair("table", kernel.getTablesFrom()),
                            std::pair("staged", kernel.getStagedFrom())})
    if (rows)
      remark << ", the " << name << " kernel from " << rows << " rows";
  remark << "; weights "
         << (!layout                     ? "in their store"
             : weights == Stage::Compile ? "repacked at compile time"
                                         : "repacked at load");
  explainEpilogue(problem.op, remark);

  if (!layout)
    remark.attachNote() << "the weights may change from call to call, so each "
                           "call rearranges them; "
                        << makeInvariant;
  if (layout && layout->form == PanelForm::Base3)
    remark.attachNote() << "weights stay in base 3; store packed_u32 is a "
                           "quarter larger, and faster";
  if (const auto *gpu = std::get_if<GpuTarget>(&machine); gpu && layout) {
    MmaPlan plan = problem.planMma(*gpu);
    if (!plan.reason.empty())
      remark.attachNote() << plan.reason;
    else if (!plan.suitsPrefill())
      remark.attachNote()
          << "the prefill kernel needs scales that change only every "
          << plan.getStageDepth() << " elements of K";
    if (plan.reason.empty())
      return;
  }
  if (problem.lhs && !problem.hasIntegerLhs)
    remark.attachNote() << "the left side is dequantized, because its codes "
                           "and the weights' aren't both small integers in "
                           "long blocks";
  if (problem.segment == wholeAxis || !isTernary)
    return;
  Diagnostic &note = remark.attachNote()
                     << "a scale changes every " << problem.segment
                     << " elements of K, and sums are scaled that often";
  if (problem.segment % 16 != 0)
    note << "; blocks of a multiple of 16 would avoid reading words twice";
}

static void explainDecoding(MatmulOpInterface op, StringRef whyUntuned) {
  SumPlan plan(getSchemeOrNull(getSchemeAttr(op.getLhs().getType())),
               getSchemeOrNull(getSchemeAttr(op.getRhs().getType())),
               op.getTransposeRhs(),
               getLogicalShape(op.getLhs().getType()).back());
  InFlightDiagnostic remark = emitRemark(op.getLoc());
  remark << "decoding kernel with vectors along "
         << (op.getTransposeRhs() ? "K" : "N") << ", summing "
         << (plan.sumsIntegers ? "integers exactly" : "f32")
         << "; weights in their store";
  explainEpilogue(op, remark);
  if (whyUntuned.empty())
    remark.attachNote() << "tuned kernels need weights that stay the same from "
                           "call to call; "
                        << makeInvariant;
  else
    remark.attachNote() << whyUntuned;
  if (!plan.sumsIntegers && isa<QuantizedTensorType>(op.getLhs().getType()))
    remark.attachNote() << "both sides are dequantized, because "
                        << plan.reason;
}

static void explain(MatmulOpInterface op, Stage weights,
                    const Machine &machine) {
  std::optional<MatmulProblem> problem = MatmulProblem::of(op);
  if (!problem)
    return explainDecoding(op, "only quantized weights have tuned kernels");
  std::optional<PanelLayout> layout = problem->chooseLayout(weights, machine);
  if (layout || problem->rhs->isTernary())
    return explainTuned(*problem, layout, weights, machine);
  explainDecoding(op, problem->findWhyUntuned(machine));
}

static bool isFused(QuantizeOp op, const InvarianceAnalysis &invariance,
                    const Machine &machine) {
  if (!op->hasOneUse() || op->use_begin()->getOperandNumber() != 0)
    return false;
  auto user = dyn_cast<MatmulOpInterface>(*op->user_begin());
  std::optional<MatmulProblem> problem =
      user ? MatmulProblem::of(user) : std::nullopt;
  if (!problem || !problem->hasIntegerLhs)
    return false;
  std::optional<PanelLayout> layout =
      problem->chooseLayout(invariance.getStage(user.getRhs()), machine);
  return (problem->rhs->isTernary() || layout) &&
         (std::holds_alternative<CpuTarget>(machine) ||
          quantizesOnGpu(user, problem->chooseKernel(layout, machine)));
}

static int64_t getLanes(const Machine &machine) {
  return std::visit([](const Target &target) { return target.lanes; }, machine);
}

static void explain(QuantizeOp op, const Machine &machine) {
  const Scheme &scheme = op.getType().getScheme();
  StringRef reason =
      op.getScales()
          ? ""
          : findWhyTwoPasses(scheme, op.getType().getRank(), getLanes(machine),
                             op.getRecipe().calibration);
  bool findsGlobal = scheme.hasGlobal() && !op.getGlobal();
  int passes = 1 + !reason.empty() + findsGlobal;
  InFlightDiagnostic remark = emitRemark(op.getLoc())
                              << "streaming kernel that reads the source "
                              << passes << (passes == 1 ? " time" : " times");
  if (!reason.empty())
    remark.attachNote() << "calibrating is a pass of its own, because "
                        << reason;
  if (findsGlobal)
    remark.attachNote() << "finding the global scale is a pass of its own; "
                           "global(...) would give it";
}

static void explain(Operation *op, const LayoutOperands &operands,
                    const Machine &machine) {
  Type type = op->getResult(0).getType();
  InFlightDiagnostic remark = emitRemark(op->getLoc());
  SchemeAttr attribute = getSchemeAttr(type);
  if (!attribute) {
    remark << "moves plain elements";
    return;
  }
  const Scheme &scheme = attribute.getValue();
  Movement movement = cantFail(operands.getMovement(type));
  SmallVector<Scheme, 1> sources = operands.getSchemes();
  auto [path, reason] =
      chooseMovePath(movement, sources, scheme, getLanes(machine));
  constexpr StringLiteral descriptions[] = {
      "moves whole units of codes", "transposes tiles of codes in registers",
      "unpacks and packs runs of codes", "gathers each code on its own",
      "shifts codes from unit to unit"};
  remark << descriptions[int(path)] << ", into level " << formatLevel(scheme);
  if (!reason.empty())
    remark.attachNote() << "whole units can't move, because " << reason;
  Scheme coarsest = inferScheme(movement, sources);
  if (getScalesShape(coarsest, movement.result) !=
          getScalesShape(scheme, movement.result) &&
      countElements(getScalesShape(scheme, movement.result)) != 1)
    remark.attachNote() << "level " << formatLevel(coarsest)
                        << " is exact too, with fewer scales to write";
}

namespace {
struct ExplainPass : qnt::impl::ExplainPassBase<ExplainPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> machine = getMachine(getOperation(), cpu, triple, chip);
    if (failed(machine))
      return signalPassFailure();
    InvarianceAnalysis invariance(getOperation());
    getOperation()->walk([&](Operation *op) {
      if (std::optional<LayoutOperands> operands = LayoutOperands::of(op))
        return explain(op, *operands, *machine);
      TypeSwitch<Operation *>(op)
          .Case([&](MatmulOpInterface matmul) {
            explain(matmul, invariance.getStage(matmul.getRhs()), *machine);
          })
          .Case([&](QuantizeOp quantize) {
            if (isFused(quantize, invariance, *machine))
              emitRemark(op->getLoc(), "fused into the matmul that uses it");
            else
              explain(quantize, *machine);
          })
          .Case<CalibrateOp, DequantizeOp, PackOp, UnpackOp, FillOp, CastOp,
                ArgmaxOp, ArgminOp>([](Operation *other) {
            emitRemark(other->getLoc(),
                       "streaming kernel, which is the only one for this op");
          });
    });
    markAllAnalysesPreserved();
  }
};
} // namespace
