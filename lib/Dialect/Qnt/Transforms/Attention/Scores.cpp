//===- Scores.cpp - Two matmuls around a softmax --------------------------===//
//
// The search goes back from the second matmul, a scalar at a time, so it
// doesn't matter how the steps are grouped into generics. Reshapes may regroup
// the rows, but each row stays whole and in its place.
//
//===----------------------------------------------------------------------===//

#include "Scores.h"
#include "SameExtent.h"

using namespace mlir;
using namespace mlir::qnt;

/// The op around a scalar, or null.
static linalg::GenericOp getOwner(Value scalar) {
  return dyn_cast<linalg::GenericOp>(scalar.getParentBlock()->getParentOp());
}

/// The nearest op of this type that a value comes of, on this side of any
/// matmul.
template <typename OpTy>
static Operation *findBehind(Value start) {
  constexpr size_t mostValues = 256;
  SetVector<Value> values;
  values.insert(start);
  for (size_t next = 0; next < std::min(values.size(), mostValues); ++next) {
    Value value = values[next];
    Operation *op = value.getDefiningOp();
    if (isa_and_present<OpTy>(op))
      return op;
    if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op))
      values.insert(generic.getBody()->getTerminator()->getOperand(
          cast<OpResult>(value).getResultNumber()));
    else if (op && !isa<MatmulOpInterface, tensor::DimOp>(op))
      values.insert_range(op->getOperands());
    else if (!op && getOwner(value))
      values.insert(getOwner(value)
                        .getMatchingOpOperand(cast<BlockArgument>(value))
                        ->get());
  }
  return nullptr;
}

bool Scores::resembleAttention(MatmulOp weighing) {
  // A gate has an exponential too, but its right side is a matrix of weights.
  Operation *power = getLogicalShape(weighing.getRhs().getType()).size() > 2
                         ? findBehind<math::ExpOp>(weighing.getLhs())
                         : nullptr;
  return power && findBehind<MatmulOp>(power->getOperand(0));
}

namespace {

/// What a value has an element for.
enum class Span : uint8_t {
  /// Each score.
  Scores,
  /// Each score, but it is the same along a row.
  Repeated,
  Rows
};

class Matcher {
public:
  Expected<Scores> match(MatmulOp weighing);

private:
  /// Goes back through copies, reshapes and conversions of floats, to a scalar
  /// that is computed or a tensor that is made otherwise.
  Value follow(Value value, Span &span);
  Value follow(Value value) {
    Span span = Span::Scores;
    return follow(value, span);
  }
  /// The scores that `Combiners` reduce along rows to give `value`, from a
  /// start that `isNeutral`.
  template <typename... Combiners>
  Value findReduced(Value value, Span span,
                    function_ref<bool(double)> isNeutral);
  Value findPowers(Value shares);
  Value findScores(Value powers);
  /// Goes back from the softmax's operand to the matmul.
  Error peel(Value value);
  Expected<Value> peelMask(Operation *op);

  Scores scores{};
  /// The ops that the attention replaces.
  SmallPtrSet<Operation *, 16> visited;
};

} // namespace

/// The loops of an operand's axes, but for those of extent 1. Nothing if it
/// takes only part of an axis.
static std::optional<SmallVector<AffineExpr>> getOrder(linalg::GenericOp op,
                                                       OpOperand &operand) {
  SmallVector<AffineExpr> order;
  for (auto [place, extent] :
       llvm::zip(op.getMatchingIndexingMap(&operand).getResults(),
                 op.getShape(&operand))) {
    if (extent != 1 && !isa<AffineDimExpr>(place))
      return std::nullopt;
    if (extent != 1)
      order.push_back(place);
  }
  return order;
}

static bool isWideFloat(Value value) {
  return isa<Float32Type, Float16Type, BFloat16Type>(
      getElementTypeOrSelf(value));
}

static bool hasLongRows(Value tensor) {
  ArrayRef<int64_t> shape = getLogicalShape(tensor.getType());
  return !shape.empty() && shape.back() != 1;
}

static bool keepsRows(Operation *op) {
  Value source = op->getOperand(0), result = op->getResult(0);
  auto getLast = [](Value tensor) {
    return getLogicalShape(tensor.getType()).size() - 1;
  };
  return hasLongRows(source) && hasLongRows(result) &&
         haveSameExtent(source, getLast(source), result, getLast(result));
}

/// The tensor that a body's argument is an element of, if it is read in order.
static Value skipArgument(BlockArgument argument, Span &span) {
  linalg::GenericOp op = getOwner(argument);
  if (!op)
    return {};
  OpOperand *operand = op.getMatchingOpOperand(argument);
  auto own = getOrder(op, *operand),
       all = getOrder(op, *op.getDpsInitOperand(0));
  if (!own || !all || !op.isDpsInput(operand))
    return {};
  if (span == Span::Repeated && !all->empty() &&
      ArrayRef(*own) == ArrayRef(*all).drop_back()) {
    span = Span::Rows;
    return operand->get();
  }
  return own == all && (span == Span::Rows || hasLongRows(operand->get()))
             ? operand->get()
             : Value();
}

Value Matcher::follow(Value value, Span &span) {
  while (true) {
    Operation *op = value.getDefiningOp();
    Value next;
    if (!op) {
      next = skipArgument(cast<BlockArgument>(value), span);
    } else if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
      if (!errorToBool(checkElementwise(op)))
        next = generic.getBody()->getTerminator()->getOperand(0);
    } else if (isa<arith::ExtFOp, arith::TruncFOp, CastOp, tensor::CastOp>(
                   op)) {
      if (isWideFloat(value) && isWideFloat(op->getOperand(0)))
        next = op->getOperand(0);
    } else if (isa<ReshapeOp>(op) && (span == Span::Rows || keepsRows(op))) {
      next = op->getOperand(0);
    }
    if (!next)
      return value;
    if (op)
      visited.insert(op);
    value = next;
  }
}

template <typename... Combiners>
Value Matcher::findReduced(Value value, Span span,
                           function_ref<bool(double)> isNeutral) {
  value = follow(value, span);
  // JAX takes the greater of a row's maximum and -inf.
  if (Operation *op = value.getDefiningOp(); isa_and_present<Combiners...>(op))
    for (unsigned side : {0, 1})
      if (std::optional<double> other = findConstant(op->getOperand(side));
          other && !std::isnan(*other) && isNeutral(*other))
        return findReduced<Combiners...>(op->getOperand(1 - side), span,
                                         isNeutral);
  auto op = value.getDefiningOp<linalg::GenericOp>();
  if (!op || span != Span::Rows || op.getNumReductionLoops() != 1 ||
      op.getNumResults() != 1 || op.getNumDpsInputs() != 1 || hasChecks(op))
    return {};
  Block *body = op.getBody();
  Operation *combiner = body->getTerminator()->getOperand(0).getDefiningOp();
  std::optional<double> start = findConstant(op.getOutputs()[0]);
  auto from = getOrder(op, *op.getDpsInputOperand(0)),
       to = getOrder(op, *op.getDpsInitOperand(0));
  if (!isa_and_present<Combiners...>(combiner) || !start ||
      !isNeutral(*start) ||
      (std::isnan(*start) && !isa<arith::MaxNumFOp>(combiner)) ||
      !llvm::is_contained(combiner->getOperands(), body->getArgument(1)) ||
      !from || !to || !hasLongRows(op.getInputs()[0]) ||
      ArrayRef(*from).drop_back() != ArrayRef(*to))
    return {};
  Value term =
      combiner->getOperand(combiner->getOperand(0) == body->getArgument(1));
  if (auto widening = term.getDefiningOp<arith::ExtFOp>())
    term = widening.getIn();
  visited.insert(op);
  return term == body->getArgument(0) ? follow(op.getInputs()[0]) : Value();
}

/// From powers over their sum, to the powers.
Value Matcher::findPowers(Value shares) {
  auto isZero = [](double start) { return start == 0; };
  Operation *op = follow(shares).getDefiningOp();
  if (auto division = dyn_cast_if_present<arith::DivFOp>(op)) {
    Value powers = follow(division.getLhs());
    return findReduced<arith::AddFOp>(division.getRhs(), Span::Repeated,
                                      isZero) == powers
               ? powers
               : Value();
  }
  for (unsigned side = 0; isa_and_present<arith::MulFOp>(op) && side < 2;
       ++side) {
    Span span = Span::Repeated;
    auto inverse =
        follow(op->getOperand(side), span).getDefiningOp<arith::DivFOp>();
    if (!inverse || findConstant(inverse.getLhs()) != 1)
      continue;
    Value powers = follow(op->getOperand(1 - side));
    if (findReduced<arith::AddFOp>(inverse.getRhs(), span, isZero) == powers)
      return powers;
  }
  return {};
}

/// From exp(scores - their maximum), to the scores.
Value Matcher::findScores(Value powers) {
  auto power = powers.getDefiningOp<math::ExpOp>();
  auto difference =
      power ? follow(power.getOperand()).getDefiningOp<arith::SubFOp>()
            : nullptr;
  if (!difference)
    return {};
  scores.exponentials = getOwner(powers);
  Value all = follow(difference.getLhs());
  // The least `f16`, or the NaN that upstream starts `maxnumf` from.
  auto isLowest = [](double start) { return !(start > -65504); };
  return findReduced<arith::MaximumFOp, arith::MaxNumFOp>(
             difference.getRhs(), Span::Repeated, isLowest) == all
             ? all
             : Value();
}

Expected<Value> Matcher::peelMask(Operation *op) {
  if (scores.softcap)
    return makeError("the mask comes before the softcap; apply it after");
  linalg::GenericOp owner = getOwner(op->getResult(0));
  if (isa<arith::AddFOp>(op)) {
    if (scores.scale != 1)
      return makeError("the scores are scaled after a mask is added; scale "
                       "them first");
    unsigned side = findBehind<MatmulOp>(op->getOperand(0)) ? 0 : 1;
    scores.masks.push_back({{owner, op->getOperand(1 - side)}, std::nullopt});
    return op->getOperand(side);
  }
  std::optional<double> ifTrue = findConstant(op->getOperand(1));
  std::optional<double> fill =
      ifTrue ? ifTrue : findConstant(op->getOperand(2));
  // Scores of 16 bits can't be lower.
  if (!fill || !(*fill * scores.scale <= -65504))
    return makeError("hidden scores could still count; make them a constant of "
                     "-65504 or less, such as -inf");
  scores.masks.push_back({{owner, op->getOperand(0)}, fill, bool(ifTrue)});
  return op->getOperand(ifTrue ? 2 : 1);
}

Error Matcher::peel(Value value) {
  while (true) {
    Operation *op = follow(value).getDefiningOp();
    if (auto matmul = dyn_cast_if_present<MatmulOp>(op)) {
      scores.scoring = matmul;
      scores.scale *= scores.softcap.value_or(1);
      visited.insert(op);
      return Error::success();
    }
    if (!op || !getOwner(op->getResult(0)))
      return makeError("the softmax's rows aren't those of a matmul");
    auto getFactor = [&](unsigned side) {
      return isa<arith::MulFOp, arith::DivFOp>(op)
                 ? findConstant(op->getOperand(side))
                 : std::nullopt;
    };
    if (std::optional<double> right = getFactor(1)) {
      scores.scale *= isa<arith::MulFOp>(op) ? *right : 1 / *right;
      value = op->getOperand(0);
    } else if (auto left = getFactor(0); left && isa<arith::MulFOp>(op)) {
      scores.scale *= *left;
      value = op->getOperand(1);
    } else if (isa<math::TanhOp>(op) && !scores.softcap &&
               std::isnormal(float(scores.scale)) && scores.scale > 0) {
      scores.softcap = std::exchange(scores.scale, 1);
      value = op->getOperand(0);
    } else if (isa<arith::AddFOp, arith::SelectOp>(op)) {
      if (Error error = peelMask(op).moveInto(value))
        return error;
    } else {
      return makeError("the scores go through {0}; expected only a constant "
                       "scale, a softcap and masks",
                       op->getName());
    }
  }
}

Expected<Scores> Matcher::match(MatmulOp weighing) {
  Value powers = findPowers(weighing.getLhs());
  Value all = powers ? findScores(powers) : Value();
  if (!all)
    return makeError("the left side is no softmax along the last axis, with "
                     "each row's maximum taken off first");
  if (Error error = peel(all))
    return error;
  for (Operation *op : visited) {
    if (!isa<TensorType>(op->getResult(0).getType()))
      continue;
    for (OpOperand *use : getElementUses(op->getResult(0))) {
      auto generic = dyn_cast<linalg::GenericOp>(use->getOwner());
      if (!visited.contains(use->getOwner()) &&
          use != &weighing.getLhsMutable() &&
          (!generic || generic.payloadUsesValueFromOperand(use)))
        return makeError("{0} uses the scores or their softmax too, and no "
                         "kernel holds them all",
                         use->getOwner()->getName());
    }
  }
  return scores;
}

Expected<Scores> Scores::of(MatmulOp weighing) {
  return Matcher().match(weighing);
}
