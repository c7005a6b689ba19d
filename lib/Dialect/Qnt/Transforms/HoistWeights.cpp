//===- HoistWeights.cpp - Splitting off the work done once at load --------===//

#include "Dialect/Qnt/IR/Donation.h"
#include "Invariance.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Dialect/Transforms/Passes.h"
#include "llvm/Support/xxhash.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_HOISTWEIGHTSPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// Splits one function, whose body is a single block.
class Splitter {
public:
  explicit Splitter(func::FuncOp function)
      : function(function), invariance(function), builder(function) {
    builder.setInsertionPointAfter(function);
    for (Value argument : function.getArguments())
      noteIfCrossing(argument);
    for (Operation &op : function.front())
      for (Value result : op.getResults())
        noteIfCrossing(result);
  }

  void emitPrepack();
  void emitPrepacked();

private:
  Stage getStage(Operation *op) const {
    if (auto assertion = dyn_cast<cf::AssertOp>(op))
      return std::max(invariance.getStage(assertion.getArg()), Stage::Load);
    return op->getNumResults() ? invariance.getStage(op->getResult(0))
                               : Stage::Call;
  }

  void noteIfCrossing(Value value) {
    if (invariance.getStage(value) == Stage::Load &&
        llvm::any_of(value.getUsers(), [&](Operation *user) {
          return getStage(function.front().findAncestorOpInBlock(*user)) ==
                 Stage::Call;
        }))
      crossing.push_back(value);
  }

  SmallVector<Value> getArguments(Stage stage);
  uint64_t getFingerprint(Value value);
  SmallVector<DictionaryAttr> describeCrossing();
  func::FuncOp emit(StringRef suffix, StringRef access, Stage stage,
                    ValueRange arguments, ValueRange results);

  func::FuncOp function;
  InvarianceAnalysis invariance;
  OpBuilder builder;
  /// Known at load, and needed in each call.
  SmallVector<Value> crossing;
  DenseMap<Value, uint64_t> fingerprints;
};

} // namespace

SmallVector<Value> Splitter::getArguments(Stage stage) {
  return SmallVector<Value>(
      llvm::make_filter_range(function.getArguments(), [&](Value argument) {
        return invariance.getStage(argument) == stage;
      }));
}

uint64_t Splitter::getFingerprint(Value value) {
  if (auto known = fingerprints.find(value); known != fingerprints.end())
    return known->second;
  std::string text;
  llvm::raw_string_ostream recipe(text);
  // Prepacked weights may come from a file, and another version's ops may
  // differ.
  recipe << QNT_VERSION << value.getType();
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    unsigned index = argument.getArgNumber();
    if (auto name = function.getArgAttrOfType<StringAttr>(
            index, QntDialect::weightAttrName))
      recipe << name;
    else
      recipe << '@' << function.getName() << '#' << index;
  } else {
    Operation *op = value.getDefiningOp();
    recipe << cast<OpResult>(value).getResultNumber();
    DenseMap<Value, unsigned> locals;
    op->walk<WalkOrder::PreOrder>([&](Operation *inner) {
      recipe << inner->getName() << inner->getAttrDictionary();
      for (Value operand : inner->getOperands())
        recipe << ','
               << (locals.contains(operand) ? locals[operand]
                                            : getFingerprint(operand));
      SmallVector<Value> made(inner->getResults());
      for (Region &region : inner->getRegions())
        llvm::append_range(made, region.getArguments());
      for (Value local : made) {
        locals.try_emplace(local, locals.size());
        recipe << local.getType();
      }
    });
  }
  uint64_t fingerprint = llvm::xxh3_64bits(text);
  fingerprints[value] = fingerprint;
  return fingerprint;
}

SmallVector<DictionaryAttr> Splitter::describeCrossing() {
  return llvm::map_to_vector(crossing, [&](Value value) {
    return builder.getDictionaryAttr(builder.getNamedAttr(
        QntDialect::prepackedAttrName,
        builder.getI64IntegerAttr(int64_t(getFingerprint(value)))));
  });
}

/// Adds a function with the ops of `stage`, and the constants that they need.
func::FuncOp Splitter::emit(StringRef suffix, StringRef access, Stage stage,
                            ValueRange arguments, ValueRange results) {
  auto part = func::FuncOp::create(
      builder, function.getLoc(), (function.getName() + suffix).str(),
      builder.getFunctionType(arguments.getTypes(), results.getTypes()));
  part->setAttr(QntDialect::prepackedAttrName, builder.getStringAttr(access));
  OpBuilder body = OpBuilder::atBlockBegin(part.addEntryBlock());
  IRMapping mapping;
  mapping.map(arguments, part.getArguments());
  for (Operation &op : function.front().without_terminator())
    if (getStage(&op) == stage || getStage(&op) == Stage::Compile)
      body.clone(op, mapping);
  func::ReturnOp::create(
      body, function.front().getTerminator()->getLoc(),
      llvm::map_to_vector(results, [&](Value v) { return mapping.lookup(v); }));
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(part.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
  return part;
}

void Splitter::emitPrepack() {
  func::FuncOp prepack = emit("_prepack", "writes", Stage::Load,
                              getArguments(Stage::Load), crossing);
  prepack.setAllResultAttrs(describeCrossing());
  for (auto [index, weight] : llvm::enumerate(getArguments(Stage::Load)))
    prepack.setArgAttr(
        index, QntDialect::weightAttrName,
        function.getArgAttr(cast<BlockArgument>(weight).getArgNumber(),
                            QntDialect::weightAttrName));
}

void Splitter::emitPrepacked() {
  SmallVector<Value> arguments = crossing;
  llvm::append_range(arguments, getArguments(Stage::Call));
  func::FuncOp prepacked =
      emit("_prepacked", "reads", Stage::Call, arguments,
           function.front().getTerminator()->getOperands());
  SmallVector<DictionaryAttr> attributes = describeCrossing();
  attributes.resize(arguments.size());
  for (auto [result, donor] : llvm::enumerate(findDonors(function)))
    if (donor)
      attributes[llvm::find(arguments, function.getArgument(*donor)) -
                 arguments.begin()] =
          builder.getDictionaryAttr(builder.getNamedAttr(
              QntDialect::donateAttrName, builder.getI64IntegerAttr(result)));
  prepacked.setAllArgAttrs(attributes);
}

/// A name must stand for one weight, or a function would get another's.
static LogicalResult checkNames(func::FuncOp function,
                                DenseMap<StringAttr, Value> &named) {
  for (BlockArgument argument : function.getArguments()) {
    auto name = function.getArgAttrOfType<StringAttr>(
        argument.getArgNumber(), QntDialect::weightAttrName);
    if (!name)
      continue;
    Value &first = named[name];
    if (first && (first.getType() != argument.getType() ||
                  first.getParentBlock() == argument.getOwner())) {
      InFlightDiagnostic error =
          emitError(argument.getLoc(), "weight ")
          << name << " names two different arguments; give each its own name";
      error.attachNote(first.getLoc()) << "the other one";
      return error;
    }
    first = argument;
  }
  return success();
}

static bool hasWeights(func::FuncOp function) {
  return function.isPublic() && function.getBody().hasOneBlock() &&
         llvm::any_of(llvm::seq(function.getNumArguments()), [&](unsigned i) {
           return function.getArgAttr(i, QntDialect::weightAttrName);
         });
}

namespace {
struct HoistWeightsPass : qnt::impl::HoistWeightsPassBase<HoistWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseMap<StringAttr, Value> named;
    SmallVector<func::FuncOp> functions(llvm::make_filter_range(
        getOperation().getOps<func::FuncOp>(), hasWeights));
    for (func::FuncOp function : functions) {
      if (failed(checkNames(function, named)))
        return signalPassFailure();
      for (StringRef suffix : {"_prepack", "_prepacked"}) {
        std::string name = (function.getName() + suffix).str();
        if (Operation *clash = symbols.lookup(name)) {
          emitError(clash->getLoc(), "the name @")
              << name << " is needed for the weights of @" << function.getName()
              << "; rename this one";
          return signalPassFailure();
        }
      }
      Splitter splitter(function);
      splitter.emitPrepack();
      splitter.emitPrepacked();
    }
    if (!keepOriginal)
      for (func::FuncOp function : functions)
        if (SymbolTable::symbolKnownUseEmpty(function, getOperation()))
          function.erase();
  }
};
} // namespace
