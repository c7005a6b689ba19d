//===- Explain.cpp - Remarks on the choice of kernels ---------------------===//

#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Qnt/Transforms/Invariance.h"
#include "Dialect/Qnt/Transforms/Recognition.h"
#include "Dialect/Storage/Elementwise.h"
#include "ExplainState.h"
#include "Kernel/Ops/BlockTraversal.h"
#include "Kernel/Ops/Matmul/Product.h"
#include "Kernel/Passes.h"
#include "Planner.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_EXPLAINPASS
#include "Kernel/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static void explainEpilogue(MatmulOpInterface op, InFlightDiagnostic &remark) {
  for (Operation *user : op->getUsers())
    if (auto epilogue = expectedToOptional(Epilogue::of(user));
        epilogue && epilogue->matmul == op)
      remark << "; epilogue fused";
  if (std::string reason = findWhyNotFused(op); !reason.empty())
    remark.attachNote() << "the linalg op that follows is a kernel of its own: "
                        << reason;
}

/// How the formats slow the kernels that were chosen.
static void explainFormats(const MatmulProblem &problem,
                           InFlightDiagnostic &remark) {
  SumPlan sums(problem.lhs, problem.rhs, problem.kIsLast, problem.sizeK);
  if (!problem.readsPanels() && problem.lhs && !sums.sumsIntegers)
    remark.attachNote() << "both sides are dequantized, because "
                        << sums.reason;
  if (problem.getForm() == PanelForm::Base3)
    remark.attachNote() << "weights stay in base 3; store packed_u32 is a "
                           "quarter larger, and faster";
  int64_t segment = problem.getSegment();
  if (problem.isTernary() && segment != wholeAxis && segment % 16 != 0)
    remark.attachNote() << "a scale changes every " << segment
                        << " elements of K; blocks of a multiple of 16 would "
                           "avoid reading words twice";
}

static LogicalResult explain(MatmulOpInterface op, Stage weights,
                             const Machine &machine) {
  FailureOr<MatmulChoice> choice =
      chooseMatmul(op, weights != Stage::Call, machine);
  if (failed(choice))
    return failure();
  const MatmulProblem &problem = choice->problem;
  InFlightDiagnostic remark = emitRemark(op.getLoc());
  remark << describePlan(choice->plan, machine) << "; weights "
         << (!problem.rhs                ? "in plain floats"
             : !problem.layout           ? "in their store"
             : weights == Stage::Compile ? "repacked at compile time"
                                         : "repacked at load");
  explainEpilogue(op, remark);
  if (problem.rhs && !choice->whyNoLayout.empty())
    remark.attachNote() << "the weights aren't repacked, because "
                        << choice->whyNoLayout;
  else if (problem.rhs && !problem.layout)
    remark.attachNote()
        << "only weights that stay the same from call to call are "
           "repacked; make them constant, or mark their arguments {qnt.weight}";
  for (const std::string &obstacle : findObstacles(problem, machine))
    remark.attachNote() << obstacle;
  explainFormats(problem, remark);
  return success();
}

static bool isFused(QuantizeOp op, const InvarianceAnalysis &invariance,
                    const Machine &machine) {
  if (!op->hasOneUse() || op->use_begin()->getOperandNumber() != 0)
    return false;
  auto user = dyn_cast<MatmulOpInterface>(*op->user_begin());
  if (!user)
    return false;
  FailureOr<MatmulChoice> choice = chooseMatmul(
      user, invariance.getStage(user.getRhs()) != Stage::Call, machine);
  return succeeded(choice) && choice->plan.getQuantizesLhs();
}

static void explain(QuantizeOp op, const Machine &machine) {
  const Scheme &scheme = op.getType().getScheme();
  bool searches = op.getRecipe().calibration == Calibration::Search;
  StringRef reason = op.getScales() ? ""
                     : searches     ? "it tries many scales for each block"
                     : scheme.hasSuperBlocks()
                         ? "the scales depend on their super-blocks'"
                         : findWhyTwoPasses(scheme, op.getType().getRank(),
                                            getTarget(machine).lanes,
                                            op.getRecipe().calibration);
  bool findsGlobal = scheme.hasGlobal() && !op.getGlobal();
  int passes = 1 + !reason.empty() + findsGlobal +
               (searches && !op.getScales() && scheme.hasSuperBlocks());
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
  if (isView(op)) {
    remark << "a view of its source, which copies nothing";
    return;
  }
  SchemeAttr attribute = getSchemeAttr(type);
  if (!attribute) {
    remark << "moves plain elements";
    return;
  }
  const Scheme &scheme = attribute.getValue();
  Movement movement = cantFail(operands.getMovement(type));
  SmallVector<Scheme, 1> sources = operands.getSchemes();
  auto [path, reason] =
      chooseMovePath(movement, sources, scheme, getTarget(machine).lanes);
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

static void explain(AttentionOp op, const Machine &machine) {
  InFlightDiagnostic remark = emitRemark(op.getLoc());
  if (std::holds_alternative<GpuTarget>(machine))
    remark << "attention kernel with a warp for each query";
  else
    remark << "attention kernel that splits the keys among threads for few "
              "queries, and works in tiles for many";
  if (op.getMask() && !op.getLengths() && !op.getCausal())
    remark.attachNote() << "the whole mask is read; lengths(...) or causal = "
                           "true would hide keys at no cost";
}

namespace {
struct ExplainPass : qnt::impl::ExplainPassBase<ExplainPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager recognition;
    buildRecognitionPipeline(recognition);
    recognition.getDependentDialects(registry);
    Base::getDependentDialects(registry);
  }

  /// Tries it on a copy, for its remarks.
  void explainRecognition() {
    OwningOpRef<Operation *> copy = getOperation()->clone();
    PassManager passes(copy.get()->getName());
    buildRecognitionPipeline(passes, /*report=*/true);
    if (failed(passes.run(*copy)))
      signalPassFailure();
  }

  void runOnOperation() override {
    FailureOr<Machine> machine =
        getMachine(overrideTarget(getOperation(), cpu, triple, chip),
                   getOperation()->getLoc());
    if (failed(machine))
      return signalPassFailure();
    explainRecognition();
    InvarianceAnalysis invariance(getOperation());
    getOperation()->walk([&](Operation *op) {
      if (std::optional<LayoutOperands> operands = LayoutOperands::of(op))
        return explain(op, *operands, *machine);
      TypeSwitch<Operation *>(op)
          .Case([&](MatmulOpInterface matmul) {
            if (failed(explain(matmul, invariance.getStage(matmul.getRhs()),
                               *machine)))
              signalPassFailure();
          })
          .Case([&](QuantizeOp quantize) {
            if (isFused(quantize, invariance, *machine))
              emitRemark(op->getLoc(), "fused into the matmul that uses it");
            else
              explain(quantize, *machine);
          })
          .Case([&](AttentionOp attention) { explain(attention, *machine); })
          .Case([](UpdateOp update) {
            explainInPlace(update.getTargetMutable());
          })
          .Case<tensor::InsertSliceOp, tensor::InsertOp, tensor::ScatterOp>(
              [](auto insert) { explainInPlace(insert.getDestMutable()); })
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
