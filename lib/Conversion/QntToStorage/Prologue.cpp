//===- Prologue.cpp - Computing a matmul's left side in its kernel --------===//

#include "Prologue.h"

using namespace mlir;
using namespace mlir::qnt;

/// Whether the op sums `f32` terms along its last loop, from zero.
static bool sumsLines(linalg::GenericOp op) {
  auto add = op.getBody()
                 ->getTerminator()
                 ->getOperand(0)
                 .getDefiningOp<arith::AddFOp>();
  Value sum = op.getRegionOutputArgs()[0];
  return op.getNumReductionLoops() == 1 &&
         op.getIteratorTypesArray().back() == utils::IteratorType::reduction &&
         add && add->hasOneUse() && add.getType().isF32() && sum.hasOneUse() &&
         *sum.user_begin() == add && findConstant(op.getOutputs()[0]) == 0;
}

class Prologue::Step : public BodyBuilder {
public:
  Step(Prologue &prologue, StorageBuilder &builder, const Extents &extents,
       const Step *sibling = nullptr)
      : BodyBuilder(builder, extents), prologue(prologue) {
    if (sibling)
      symbols = sibling->symbols;
  }

  /// Adds the step to the prologue, after those whose sums it takes.
  static void finish(std::unique_ptr<Step> step, Value result) {
    std::vector<std::unique_ptr<Step>> &all = step->prologue.steps;
    step->yield(result);
    if (!all.empty())
      step->getGiven(all.size() - 1, step->outer.getF32Type());
    all.push_back(std::move(step));
  }

private:
  bool shouldInline(Operation *op, Access access) const override {
    return prologue.group.contains(op) || BodyBuilder::shouldInline(op, access);
  }
  Value reduce(linalg::GenericOp op, const Position &position) override;

  Prologue &prologue;
};

Value Prologue::Step::reduce(linalg::GenericOp op, const Position &position) {
  unsigned last = extents.size() - 1;
  if (getConstantIntValue(extents[last]) != op.getStaticLoopRanges().back() ||
      llvm::any_of(position,
                   [&](AffineExpr at) { return at.isFunctionOfDim(last); }))
    return {};
  std::pair<Operation *, Position> key(op, position);
  auto findStep = [&] {
    return size_t(llvm::find(prologue.sums, key) - prologue.sums.begin());
  };
  if (findStep() == prologue.sums.size()) {
    auto step = std::make_unique<Step>(prologue, outer, extents, this);
    Position loops = findLoops(op, position);
    loops.back() = getLoops().back();
    StorageBuilder checker(op);
    // Adding -0 changes nothing, so this leaves the term.
    Value nothing =
        arith::ConstantOp::create(step->inner, outer.getF32FloatAttr(-0.0F));
    Value term = step->compute(op, loops, getLoopExtents(checker, op),
                               {Access::Coverage::Repeated, false}, nothing)[0];
    finish(std::move(step), term);
    prologue.sums.push_back(key);
  }
  return getGiven(findStep(), outer.getF32Type());
}

void Prologue::findGroup(Value floats) {
  // Two norms' worth, as front ends spell them out.
  constexpr size_t mostOps = 16;
  auto isInGroup = [&](OpOperand *use) {
    auto user = dyn_cast<linalg::GenericOp>(use->getOwner());
    return group.contains(use->getOwner()) &&
           (!user || user.getMatchingIndexingMap(use).isProjectedPermutation(
                         /*allowZeroInResults=*/true));
  };
  SmallVector<Value> pending = {floats};
  while (!pending.empty() && group.size() < mostOps) {
    Value tensor = pending.pop_back_val();
    Operation *op = tensor.getDefiningOp();
    if (!op || op->getBlock() != floats.getParentBlock() ||
        op->getNumResults() != 1 ||
        (tensor != floats && !llvm::all_of(getElementUses(tensor), isInGroup)))
      continue;
    auto generic = dyn_cast<linalg::GenericOp>(op);
    bool joins =
        generic ? !hasChecks(generic) && (generic.getNumReductionLoops() == 0 ||
                                          sumsLines(generic))
                : isa<ReshapeOp>(op);
    if (joins && group.insert(op).second)
      llvm::append_range(pending, op->getOperands());
  }
  if (llvm::none_of(group, [](Operation *op) {
        auto generic = dyn_cast<linalg::GenericOp>(op);
        return generic && generic.getNumReductionLoops() != 0;
      }))
    group.clear();
}

Prologue::Prologue(StorageBuilder &builder, Value floats,
                   const Extents &extents) {
  if (getElementUses(floats).size() != 1 ||
      floats.getParentBlock() != builder.getBlock())
    return;
  findGroup(floats);
  auto step = std::make_unique<Step>(*this, builder, extents);
  // A matmul may have no columns, and so never compute its rows or check them.
  Access access{Access::Coverage::AtMostOnce};
  // Views cost nothing, so only what is behind them counts.
  Value source = floats;
  while (source.getDefiningOp() && isView(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  if (!step->canEnter(floats, access) || !step->canEnter(source, access))
    return;
  Value element = step->read(floats, step->getLoops(), access);
  Step::finish(std::move(step), element);
}

Prologue::~Prologue() = default;

Values Prologue::getInputs() const {
  Values inputs;
  for (const std::unique_ptr<Step> &step : steps)
    llvm::append_range(inputs, step->inputs);
  return inputs;
}

void Prologue::moveInto(StorageMatmulOp op) {
  Builder builder(op);
  SmallVector<Attribute> maps;
  for (auto [step, region] : llvm::zip_equal(steps, op.getPrologue())) {
    maps.push_back(builder.getAffineMapArrayAttr(step->maps));
    region.takeBody(step->region);
  }
  if (!isEmpty())
    op.setPrologueMapsAttr(builder.getArrayAttr(maps));
}
