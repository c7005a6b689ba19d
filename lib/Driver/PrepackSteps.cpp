//===- PrepackSteps.cpp - Prepacking a few weights at a time --------------===//

#include "PrepackSteps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/Pass.h"
#include "qnt/Dialect/IR/Ops.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;

bool qnt::isPrepack(func::FuncOp function) {
  auto access =
      function->getAttrOfType<StringAttr>(QntDialect::prepackedAttrName);
  return access && access == "writes";
}

static std::string nameStep(StringRef function, unsigned step) {
  return step ? (function + ".step" + Twine(step)).str() : function.str();
}

/// A dynamic shape counts as empty.
static double countBytes(Type type) {
  ArrayRef<int64_t> shape = getLogicalShape(type);
  double bytes = 0;
  if (!ShapedType::isDynamicShape(shape))
    for (const StoragePart &part : getStorageParts(type))
      bytes += double(part.getSpec(shape).countBytes());
  return bytes;
}

namespace {
/// Weights that meet in an op, as Q, K and V do, take one step together.
class Steps {
public:
  explicit Steps(func::FuncOp prepack);

  /// Adds a copy of the function with only this step's work.
  void emit(unsigned step);

  SmallVector<unsigned> ofWeight;

private:
  void joinSources(Operation *op);
  /// What depends on no weight is in every step.
  template <typename Key>
  bool isElsewhere(Key key, unsigned step) const {
    auto found = sources.find(key);
    return found != sources.end() && ofWeight[found->second] != step;
  }

  func::FuncOp prepack;
  llvm::IntEqClasses groups;
  /// One of the weights that a value or an op depends on.
  DenseMap<PointerUnion<Operation *, Value>, unsigned> sources;
};
} // namespace

void Steps::joinSources(Operation *op) {
  op->walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      if (auto found = sources.find(operand); found != sources.end()) {
        unsigned weight = found->second;
        groups.join(sources.try_emplace(op, weight).first->second, weight);
      }
  });
  if (sources.contains(op))
    for (Value result : op->getResults())
      sources.insert({result, sources.lookup(op)});
}

Steps::Steps(func::FuncOp prepack)
    : prepack(prepack), groups(prepack.getNumArguments()) {
  for (BlockArgument weight : prepack.getArguments())
    sources[weight] = weight.getArgNumber();
  for (Operation &op : prepack.front().without_terminator())
    joinSources(&op);
  groups.compress();

  SmallVector<double> sizes(groups.getNumClasses());
  for (auto [weight, type] : llvm::enumerate(prepack.getArgumentTypes()))
    sizes[groups[weight]] += countBytes(type);
  constexpr double mostSteps = 32, leastBytes = 4 << 20;
  double limit = std::max(llvm::sum_of(sizes) / mostSteps, leastBytes),
         filled = 0;
  SmallVector<unsigned> ofGroup;
  unsigned step = 0;
  for (double size : sizes) {
    if (filled >= limit) {
      filled = 0;
      ++step;
    }
    filled += size;
    ofGroup.push_back(step);
  }
  for (unsigned weight : llvm::seq(prepack.getNumArguments()))
    ofWeight.push_back(ofGroup[groups[weight]]);
}

void Steps::emit(unsigned step) {
  OpBuilder builder(prepack);
  IRMapping mapping;
  auto copy = cast<func::FuncOp>(builder.clone(*prepack, mapping));
  constexpr StringLiteral suffix = "_prepack";
  copy.setName(nameStep(prepack.getName().drop_back(suffix.size()), step) +
               suffix.str());
  BitVector results, arguments;
  for (Value result : prepack.front().getTerminator()->getOperands())
    results.push_back(isElsewhere(result, step));
  for (Value weight : prepack.getArguments())
    arguments.push_back(isElsewhere(weight, step));
  copy.front().getTerminator()->eraseOperands(results);
  for (Operation &op : llvm::reverse(prepack.front().without_terminator()))
    if (Operation *own = mapping.lookup(&op);
        isElsewhere(&op, step) || isOpTriviallyDead(own))
      own->erase();
  (void)copy.eraseResults(results);
  (void)copy.eraseArguments(arguments);
}

namespace {
struct CutPrepack : PassWrapper<CutPrepack, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CutPrepack)

  explicit CutPrepack(std::string &plan) : plan(&plan) {}

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!isPrepack(function) || function.getNumArguments() == 0)
        continue;
      Steps steps(function);
      llvm::raw_string_ostream text(*plan);
      llvm::interleave(steps.ofWeight, text, " ");
      for (unsigned step : llvm::seq(*llvm::max_element(steps.ofWeight) + 1))
        steps.emit(step);
      return function.erase();
    }
  }

  std::string *plan;
};
} // namespace

void qnt::prepackInSteps(PipelineOptions &options, std::string &plan) {
  options.afterHoisting = [earlier = options.afterHoisting,
                           &plan](OpPassManager &pm) {
    if (earlier)
      earlier(pm);
    pm.addPass(std::make_unique<CutPrepack>(plan));
  };
}

std::vector<Signature> qnt::getPrepackSteps(const Signature &whole,
                                            StringRef plan) {
  std::vector<Signature> steps;
  for (auto [argument, isWeight] : llvm::enumerate(whole.isWeight)) {
    if (!isWeight)
      continue;
    unsigned step = 0;
    plan = plan.ltrim();
    plan.consumeInteger(10, step);
    while (steps.size() <= step) {
      Signature &next = steps.emplace_back(whole);
      next.name = nameStep(whole.name, steps.size() - 1);
      llvm::fill(next.isWeight, false);
    }
    steps[step].isWeight[argument] = true;
  }
  return steps;
}
