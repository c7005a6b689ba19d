//===- QuantizeMatmuls.cpp - Quantizing the operands of float matmuls -----===//

#include "Contraction.h"
#include "Dialect/Qnt/IR/Constants.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Qnt/IR/SchemeOptions.h"
#include "Embeddings.h"
#include "Experts.h"
#include "Folding.h"
#include "Format/Mixes.h"
#include "Format/Panels.h"
#include "Format/Rules.h"
#include "Materialize.h"
#include "Reference/Loss.h"
#include "Reference/Numbers.h"
#include "Runtime/FloatModes.h"
#include "Weights.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Threading.h"
#include "qnt/Dialect/Transforms/Passes.h"
#include "llvm/Support/Regex.h"

#include <cmath>
#include <numeric>

namespace mlir::qnt {
#define GEN_PASS_DEF_QUANTIZEWEIGHTSPASS
#define GEN_PASS_DEF_QUANTIZEACTIVATIONSPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// Whether only layout ops and casts lead from constants to a value.
static bool isEvaluable(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_present<arith::ConstantOp, PermuteOp, ReshapeOp, CastOp,
                         tensor::CastOp>(op) &&
         llvm::all_of(op->getOperands(), isEvaluable);
}

static FailureOr<HostValue> evaluateChain(Value value) {
  HostValues operands;
  for (Value operand : value.getDefiningOp()->getOperands()) {
    FailureOr<HostValue> known = evaluateChain(operand);
    if (failed(known))
      return failure();
    operands.push_back(*known);
  }
  FailureOr<HostValues> results =
      evaluateQuickly(value.getDefiningOp(), operands);
  return failed(results) ? FailureOr<HostValue>() : results->front();
}

/// The root mean square of the errors, over that of the values.
static FailureOr<double> measureError(QuantizeOp op, const HostTensor &exact,
                                      const HostValue &quantized) {
  OpBuilder builder(op.getContext());
  OwningOpRef<DequantizeOp> dequantize = DequantizeOp::create(
      builder, op.getLoc(),
      RankedTensorType::get(quantized.shape, builder.getF32Type()), op);
  FailureOr<HostValues> again = evaluateQuickly(*dequantize, quantized);
  if (failed(again))
    return failure();
  // Fixed chunks keep the sums independent of the number of threads.
  constexpr int64_t chunk = 1 << 20;
  SmallVector<double> errors(countGroups(exact.size(), chunk)), values(errors);
  parallelFor(op.getContext(), 0, errors.size(), [&](int64_t number) {
    double squaredErrors = 0, squares = 0;
    for (int64_t index : llvm::seq(
             number * chunk, std::min((number + 1) * chunk, exact.size()))) {
      double value = reference::getFloat(exact, index);
      double error =
          reference::getFloat(again->front().parts[0], index) - value;
      squaredErrors += error * error;
      squares += value * value;
    }
    errors[number] = squaredErrors;
    values[number] = squares;
  });
  double total = llvm::sum_of(values);
  return total == 0 ? 0 : std::sqrt(llvm::sum_of(errors) / total);
}

static QuantizedTensorType getQuantizedType(Value floats, SchemeAttr scheme) {
  auto type = cast<RankedTensorType>(floats.getType());
  return QuantizedTensorType::get(type.getShape(), type.getElementType(),
                                  scheme.getValue());
}

static QuantizeOp quantize(OpBuilder &builder, Location loc, Value floats,
                           SchemeAttr scheme, Recipe recipe) {
  auto op = QuantizeOp::create(builder, loc, getQuantizedType(floats, scheme),
                               floats);
  op.setRecipe(recipe);
  return op;
}

static Expected<Recipe> readRecipe(const Scheme &scheme,
                                   const QuantizeWeightsPassOptions &options) {
  return parseRecipe(scheme, options.calibration, options.rounding,
                     options.scaleRounding);
}

static Expected<Mix> readMix(const QuantizeWeightsPassOptions &options,
                             Operation *root) {
  SetVector<Value> found;
  root->walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (isa<RankedTensorType>(operand.getType()))
        if (Value weight = findWeight(operand))
          found.insert(weight);
  });
  std::vector<NamedShape> weights;
  for (Value weight : found)
    if (ArrayRef<int64_t> shape = getLogicalShape(weight.getType());
        shape.size() > 1)
      weights.push_back({getWeightName(weight), Shape(shape)});
  auto parse = [&](StringRef text) -> Expected<Scheme> {
    Expected<SchemeAttr> scheme = parseScheme(text, root->getContext());
    if (!scheme)
      return scheme.takeError();
    if (Error error = readRecipe(scheme->getValue(), options).takeError())
      return error;
    return scheme->getValue();
  };
  return Mix::create(options.scheme, options.rules, parse, weights);
}

namespace {

class WeightQuantizer {
public:
  WeightQuantizer(const QuantizeWeightsPassOptions &options, const Mix &mix,
                  MLIRContext *context)
      : options(options), mix(mix), skip(options.skip), rewriter(context) {}

  LogicalResult run(Operation *root);

private:
  bool wouldGrow(Value weight, int64_t sizeK) const;
  bool accepts(Operation *op, Value weight, int64_t sizeK);
  MatmulOpInterface findMatmul(Operation *op);
  FailureOr<Value> quantizeRows(Operation *user, Value rows, bool kIsLast,
                                std::string &outcome);
  /// Each tensor is quantized once, whoever uses it.
  FailureOr<Value> getQuantized(Operation *user, Value floats, bool kIsLast);
  LogicalResult quantizeTable(Operation *lookup, Value table);
  LogicalResult quantizeWeights(MatmulOpInterface op);
  LogicalResult checkRequest(Operation *root) const;
  void remark(Location loc, const Twine &text) const {
    if (options.report)
      emitRemark(loc, text);
  }

  const QuantizeWeightsPassOptions &options;
  const Mix &mix;
  llvm::Regex skip;
  IRRewriter rewriter;
  DenseMap<std::pair<Value, int>, Value> done;
  DenseSet<Operation *> routers;
  int64_t changed = 0, tables = 0, left = 0;
  bool hasSkipped = false;
};

} // namespace

/// `sizeK` may be dynamic.
bool WeightQuantizer::wouldGrow(Value weight, int64_t sizeK) const {
  auto type = cast<ShapedType>(weight.getType());
  Scheme scheme = mix.choose(getWeightName(weight), sizeK);
  if (!type.hasStaticShape() || sizeK <= 0 || errorToBool(checkRank(scheme, 2)))
    return false;
  int64_t size = type.getNumElements();
  return getStorageBytes(scheme, {size / sizeK, sizeK}) >
         size * type.getElementTypeBitWidth() / 8;
}

bool WeightQuantizer::accepts(Operation *op, Value weight, int64_t sizeK) {
  ArrayRef<int64_t> shape =
      weight ? getLogicalShape(weight.getType()) : ArrayRef<int64_t>();
  bool isSkipped =
      weight && !options.skip.empty() && skip.match(getWeightName(weight));
  hasSkipped |= isSkipped;
  std::string reason;
  if (!weight)
    reason = "a matmul: neither side is a constant or a {qnt.weight} argument";
  else if (isSkipped)
    reason = describeWeight(weight) + ": the name matches skip";
  else if (routers.contains(op))
    reason = describeWeight(weight) + ": it chooses experts";
  else if (!ShapedType::isDynamicShape(shape) &&
           countElements(shape) < options.minSize)
    reason = describeWeight(weight) + ": it is under min-size";
  else if (wouldGrow(weight, sizeK))
    reason = describeWeight(weight) + ": it would grow";
  else
    return true;
  remark(op->getLoc(), "left " + reason);
  ++left;
  return false;
}

/// One with float weights on its right side that are to be quantized.
MatmulOpInterface WeightQuantizer::findMatmul(Operation *op) {
  if (auto matmul = dyn_cast<MatmulOpInterface>(op)) {
    auto type = dyn_cast<TensorType>(matmul.getRhs().getType());
    return type && accepts(op, findWeight(matmul.getRhs()),
                           type.getShape()
                               .end()[matmul.getTransposeRhs() ? -1 : -2])
               ? matmul
               : nullptr;
  }
  if (auto convolution = Convolution::of(cast<linalg::LinalgOp>(op)))
    return accepts(op, findWeight(convolution->getFilter()),
                   convolution->getSizeK())
               ? convolution->unfold(rewriter).replace(rewriter)
               : nullptr;
  std::optional<Contraction> contraction =
      Contraction::of(cast<linalg::LinalgOp>(op), /*narrowWeights=*/true);
  if (!contraction)
    return nullptr;
  if (!findWeight(contraction->rhs.value))
    std::swap(contraction->lhs, contraction->rhs);
  if (!accepts(op, findWeight(contraction->rhs.value), contraction->getSizeK()))
    return nullptr;
  return contraction->replace(rewriter);
}

FailureOr<Value> WeightQuantizer::quantizeRows(Operation *user, Value rows,
                                               bool kIsLast,
                                               std::string &outcome) {
  Location loc = findWeight(rows).getLoc();
  std::string name = describeWeight(findWeight(rows));
  rewriter.setInsertionPointAfterValue(rows);
  auto rank = int64_t(getLogicalShape(rows.getType()).size());
  auto scheme = SchemeAttr::get(
      rows.getContext(),
      mix.choose(getWeightName(findWeight(rows)),
                 getLogicalShape(rows.getType())[rank - (kIsLast ? 1 : 2)]));
  Recipe recipe;
  auto emit = [&] { return emitError(user->getLoc()); };
  if (failed(report(checkRank(scheme.getValue(), rank), emit)) ||
      failed(report(readRecipe(scheme.getValue(), options).moveInto(recipe),
                    emit)))
    return failure();
  if (!kIsLast) {
    Shape axes = llvm::to_vector(llvm::seq(rank));
    std::swap(axes[rank - 1], axes[rank - 2]);
    rows = PermuteOp::create(rewriter, loc, rows, axes);
  }
  outcome = "at load";
  QuantizeOp later = quantize(rewriter, loc, rows, scheme, recipe);
  if (!isEvaluable(rows) ||
      ShapedType::isDynamicShape(getLogicalShape(rows.getType()))) {
    if (!options.allowLoss)
      later->setAttr(QntDialect::checkLossAttrName,
                     rewriter.getStringAttr(name));
    return later.getResult();
  }

  FailureOr<HostValue> floats = evaluateChain(rows);
  if (failed(floats))
    return failure();
  FailureOr<HostValues> results = evaluateQuickly(later, *floats);
  if (failed(results))
    return failure();
  const HostValue &quantized = results->front();
  FailureOr<double> error =
      options.report ? measureError(later, floats->parts[0], quantized) : 0.0;
  if (failed(error) ||
      failed(reportLoss(user->getLoc(), name,
                        reference::checkLoss(floats->parts[0], quantized,
                                             recipe, options.allowLoss))))
    return failure();
  outcome = llvm::formatv("with a relative error of {0:P2}", *error);
  Value constant = materialize(rewriter, loc, later.getType(), quantized);
  rewriter.eraseOp(later);
  if (!kIsLast)
    rewriter.eraseOp(rows.getDefiningOp());
  return constant;
}

FailureOr<Value> WeightQuantizer::getQuantized(Operation *user, Value floats,
                                               bool kIsLast) {
  Value &weights = done[{floats, kIsLast}];
  if (!weights) {
    std::string outcome;
    FailureOr<Value> quantized = quantizeRows(user, floats, kIsLast, outcome);
    if (failed(quantized))
      return failure();
    weights = *quantized;
    remark(user->getLoc(),
           "quantized " + describeWeight(findWeight(floats)) + " " + outcome);
  }
  return weights;
}

LogicalResult WeightQuantizer::quantizeWeights(MatmulOpInterface op) {
  FailureOr<Value> weights =
      getQuantized(op, op.getRhs(), op.getTransposeRhs());
  if (failed(weights))
    return failure();
  op.getRhsMutable().set(*weights);
  op.setTransposeRhs(true);
  ++changed;
  return success();
}

LogicalResult WeightQuantizer::quantizeTable(Operation *lookup, Value table) {
  Value weight = findWeight(table);
  if (!weight || !accepts(lookup, weight, getLogicalShape(table.getType())[1]))
    return success();
  if (!done.contains({table, true}) && areRowsBroadcast(lookup)) {
    remark(lookup->getLoc(),
           "left " + describeWeight(weight) +
               ": its rows are broadcast, as those of a table "
               "of positions are");
    ++left;
    return success();
  }
  SelectOp select = raiseLookup(lookup, table);
  if (!select)
    return success();
  FailureOr<Value> quantized = getQuantized(select, table, /*kIsLast=*/true);
  if (failed(quantized))
    return failure();
  rewriter.setInsertionPoint(select);
  Value rows = SelectOp::create(rewriter, select.getLoc(), *quantized,
                                select.getIndices(), 0);
  rewriter.replaceOpWithNewOp<DequantizeOp>(select, select.getType(), rows);
  ++tables;
  return success();
}

LogicalResult WeightQuantizer::checkRequest(Operation *root) const {
  // What is missing from one function may be in another.
  if (root->getBlock() && !llvm::hasSingleElement(*root->getBlock()))
    return success();
  if (!options.skip.empty() && !hasSkipped)
    return emitError(root->getLoc(), "skip=")
           << options.skip
           << " matches the name of no weight; the remarks show the names";
  if (changed + tables == 0)
    return emitError(root->getLoc(),
                     "nothing was quantized; expected a float matmul by a "
                     "constant or a {qnt.weight} argument that skip and "
                     "min-size leave, and that the scheme makes smaller");
  return success();
}

LogicalResult WeightQuantizer::run(Operation *root) {
  if (std::string reason; !options.skip.empty() && !skip.isValid(reason))
    return emitError(root->getLoc(), "skip is no regular expression: ")
           << reason;
  routeMatmuls(root, rewriter);
  routers = findRouters(root);
  SmallVector<Operation *> candidates;
  root->walk([&](Operation *op) {
    if (isa<MatmulOpInterface, linalg::LinalgOp>(op))
      candidates.push_back(op);
  });
  for (Operation *candidate : candidates)
    if (MatmulOpInterface op = findMatmul(candidate);
        op && failed(quantizeWeights(op)))
      return failure();
  candidates.clear();
  root->walk([&](Operation *op) {
    if (findTable(op))
      candidates.push_back(op);
  });
  for (Operation *lookup : candidates)
    if (failed(quantizeTable(lookup, findTable(lookup))))
      return failure();
  // Float weights that nothing uses any more would still be written out.
  root->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa<arith::ConstantOp, linalg::LinalgOp, tensor::EmptyOp, tensor::DimOp,
            tensor::CollapseShapeOp, tensor::ExpandShapeOp, PermuteOp,
            ReshapeOp, CastOp, arith::ExtFOp>(op) &&
        isOpTriviallyDead(op))
      op->erase();
  });
  remark(root->getLoc(),
         llvm::formatv(
             "quantized the weights of {0} matmuls{1}, and left {2}", changed,
             tables ? " and " + std::to_string(tables) + " lookups" : "",
             left));
  return checkRequest(root);
}

/// Null if integer activations wouldn't be multiplied as such.
static SchemeAttr chooseActivations(MatmulOpInterface op,
                                    const Scheme &weights) {
  Scheme scheme;
  scheme.value = ValueKind::Q8S;
  scheme.level = LevelKind::Block;
  scheme.store = StoreKind::Native;
  int64_t block = getBlockExtent(weights, !op.getTransposeRhs());
  if (weights.hasSuperBlocks() && op.getTransposeRhs())
    block = weights.superBlock.back();
  scheme.block = {block == wholeAxis ? block : std::lcm(block, 32)};
  return multipliesCodes(&scheme, weights)
             ? SchemeAttr::get(op.getContext(), scheme)
             : nullptr;
}

namespace {

struct QuantizeWeightsPass
    : qnt::impl::QuantizeWeightsPassBase<QuantizeWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    auto emit = [&] { return emitError(getOperation()->getLoc()); };
    qnt_rt::DefaultFloatModes modes;
    QuantizeWeightsPassOptions options{scheme,       llvm::to_vector(rules),
                                       minSize,      skip,
                                       report,       allowLoss,
                                       calibration,  rounding,
                                       scaleRounding};
    Mix mix;
    if (failed(qnt::report(readMix(options, getOperation()).moveInto(mix),
                           emit)) ||
        failed(
            WeightQuantizer(options, mix, &getContext()).run(getOperation())))
      signalPassFailure();
  }
};

struct QuantizeActivationsPass
    : qnt::impl::QuantizeActivationsPassBase<QuantizeActivationsPass> {
  using Base::Base;

  void runOnOperation() override {
    auto emit = [&] { return emitError(getOperation()->getLoc()); };
    SchemeAttr given;
    if (!scheme.empty() &&
        failed(
            report(parseScheme(scheme, &getContext()).moveInto(given), emit)))
      return signalPassFailure();
    DenseMap<std::pair<Value, Attribute>, Value> done;
    WalkResult result =
        getOperation()->walk([&](MatmulOpInterface op) -> WalkResult {
          Value floats = op.getLhs();
          SchemeAttr weights = getSchemeAttr(op.getRhs().getType());
          if (!weights || !isa<TensorType>(floats.getType()))
            return success();
          SchemeAttr chosen =
              given ? given : chooseActivations(op, weights.getValue());
          if (!chosen) {
            emitRemark(op.getLoc(), "left these activations, because the "
                                    "weights aren't small integers");
            return success();
          }
          Recipe recipe;
          auto emitHere = [&] { return emitError(op.getLoc()); };
          if (failed(
                  report(parseRecipe(chosen.getValue(), calibration, rounding,
                                     scaleRounding, /*areWeights=*/false)
                             .moveInto(recipe),
                         emit)) ||
              failed(report(
                  checkRank(chosen.getValue(),
                            int64_t(getLogicalShape(floats.getType()).size())),
                  emitHere)))
            return failure();
          Value &quantized = done[{floats, chosen}];
          OpBuilder builder(&getContext());
          builder.setInsertionPointAfterValue(floats);
          if (!quantized)
            quantized = quantize(builder, op.getLoc(), floats, chosen, recipe);
          op->setOperand(0, quantized);
          return success();
        });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
