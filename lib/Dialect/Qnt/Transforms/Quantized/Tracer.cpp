//===- Tracer.cpp - Finding the codes behind a tensor ---------------------===//

#include "Tracer.h"

#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Storage/Elementwise.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

using Action = CodeFormula::Action;

static constexpr StringLiteral
    tooWide = "its integers may take more than 256 values",
    hasNoBlocks = "each element has a scale or a zero point of its own";

/// Whether a block has more than one element, or the tensor has no more.
static bool isShared(ArrayRef<int64_t> block, ArrayRef<int64_t> shape) {
  return countElements(shape) == 1 ||
         llvm::any_of(llvm::zip(block, shape), [](auto axis) {
           return std::get<0>(axis) != 1 && std::get<1>(axis) != 1;
         });
}

static bool isConversion(Operation *op) {
  return isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op) &&
         !getElementTypeOrSelf(op->getOperand(0)).isInteger(1);
}

namespace {
/// Reads a formula off the elementwise ops that make `root`.
struct Parser {
  bool parseFloat(Term term);
  bool parseInteger(Term term, bool isUnsigned);
  /// For a tensor that another kind of op makes of codes.
  bool parseTraced(Term tensor);
  void addShift(Term by, bool isAdded);
  /// Which operand of a binary op is the same throughout blocks.
  std::optional<unsigned> findParameter(Term term) const;
  bool refuse(StringRef reason) const {
    tracer.obstacle = reason;
    return false;
  }

  CodeTracer &tracer;
  ImplicitLocOpBuilder &builder;
  Value root;
  CodeFormula formula = {};
};
} // namespace

std::optional<unsigned> Parser::findParameter(Term term) const {
  for (unsigned index : {1, 0})
    if ((index == 1 || term.getOp()->hasTrait<OpTrait::IsCommutative>()) &&
        isShared(term.getOperand(index).findBlock(),
                 getLogicalShape(root.getType())))
      return index;
  return std::nullopt;
}

bool Parser::parseTraced(Term tensor) {
  Value quantized =
      isa<TensorType>(tensor.value.getType()) && tensor.value != root
          ? tracer.trace(tensor.value)
          : Value();
  if (!quantized)
    return false;
  ValueRange planes = DisassembleOp::create(builder, quantized).getResults();
  auto getPlane = [&](size_t index) {
    return findInPlane(planes[index], quantized.getType(), tensor.map);
  };
  ModeKind mode = getSchemeAttr(quantized.getType()).getValue().mode;
  formula.codes = {planes[0], tensor.map};
  if (mode == ModeKind::ZeroPoint)
    formula.zeros.push_back({getPlane(2), false, false});
  if (isa<FloatType>(tensor.getElementType()))
    formula.steps.push_back({Action::Multiply, getPlane(1)});
  if (mode == ModeKind::Offset)
    formula.steps.push_back({Action::Add, getPlane(2)});
  return true;
}

bool Parser::parseInteger(Term term, bool isUnsigned) {
  RangeFinder &ranges = tracer.ranges;
  Type type = term.getElementType();
  if (!type.isSignlessInteger())
    return false;
  unsigned width = type.getIntOrFloatBitWidth();
  isUnsigned &= ranges.find(term.value).least < 0;
  Term opened = term.open();
  Operation *op = opened.getOp();
  if (!isUnsigned && isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(op))
    return parseInteger(opened.getOperand(0), isa<arith::ExtUIOp>(op));
  if (!isUnsigned && width > 8) {
    std::optional<unsigned> zero =
        isa_and_present<arith::AddIOp, arith::SubIOp>(op)
            ? findParameter(opened)
            : std::nullopt;
    if (zero) {
      bool isAdded = isa<arith::AddIOp>(op);
      Interval second = ranges.find(op->getOperand(1));
      // A sum that wraps around is no zero point.
      if ((ranges.find(op->getOperand(0)) + (isAdded ? second : -second))
              .fits(width) &&
          parseInteger(opened.getOperand(1 - *zero), false)) {
        formula.zeros.push_back({opened.getOperand(*zero), false, isAdded});
        return true;
      }
    }
    if (isa_and_present<qnt::ReshapeOp, PermuteOp, tensor::CollapseShapeOp,
                        tensor::ExpandShapeOp, tensor::CastOp, tensor::PadOp>(
            op) &&
        parseTraced(opened))
      return true;
  }
  Interval range = ranges.find(term.value, isUnsigned);
  if (range.greatest - range.least > UINT8_MAX || !range.fits(32))
    return refuse(tooWide);
  formula.codes = term;
  formula.isUnsigned = isUnsigned;
  return true;
}

/// Before any scale, a whole number is a zero point.
void Parser::addShift(Term by, bool isAdded) {
  Term opened = by.open();
  double number = findConstant(by.settle().value).value_or(NAN);
  bool isUnsigned = isa_and_present<arith::UIToFPOp>(opened.getOp());
  if (formula.steps.empty() && std::abs(number) <= UINT8_MAX &&
      number == std::trunc(number))
    formula.constantZero += int64_t(isAdded ? -number : number);
  else if (formula.steps.empty() && isConversion(opened.getOp()) &&
           tracer.ranges.find(opened.getOperand(0).value, isUnsigned).fits(9))
    formula.zeros.push_back({opened.getOperand(0), isUnsigned, isAdded});
  else
    formula.steps.push_back({isAdded ? Action::Add : Action::Subtract, by});
}

bool Parser::parseFloat(Term term) {
  term = term.open();
  Operation *op = term.getOp();
  Type type = term.getElementType();
  if (!op || type.getIntOrFloatBitWidth() < 16)
    return false;
  if (isConversion(op))
    return parseInteger(term.getOperand(0), isa<arith::UIToFPOp>(op));
  if (isa<arith::ExtFOp>(op))
    return parseFloat(term.getOperand(0));
  if (isa<arith::MulFOp, arith::DivFOp, arith::AddFOp, arith::SubFOp>(op)) {
    std::optional<unsigned> index = findParameter(term);
    if (!index)
      return isConversion(term.getOperand(0).open().getOp()) &&
             refuse(hasNoBlocks);
    if (!parseFloat(term.getOperand(1 - *index)))
      return false;
    Term by = term.getOperand(*index);
    if (isa<arith::AddFOp, arith::SubFOp>(op))
      addShift(by, isa<arith::AddFOp>(op));
    else
      formula.steps.push_back(
          {isa<arith::MulFOp>(op) ? Action::Multiply : Action::Divide, by});
  } else if (!(isa<arith::TruncFOp>(op) ? parseFloat(term.getOperand(0))
                                        : parseTraced(term))) {
    return false;
  }
  // A matmul may leave out only a rounding into its own operands' type.
  return type.getIntOrFloatBitWidth() > 16 ||
         type == getElementTypeOrSelf(root) || formula.steps.empty() ||
         refuse("its values are rounded to 16 bits, and then widened again");
}

Value CodeTracer::traceMove(ImplicitLocOpBuilder &builder, Operation *op) {
  Value source = trace(op->getOperand(0));
  if (!source)
    return {};
  Value result = op->getResult(0);
  LayoutOperands move = LayoutOperands::of(op).value_or(
      LayoutOperands(MoveKind::Reshape, source));
  if (!isa<qnt::ReshapeOp, PermuteOp>(op))
    move.sizes = tensor::getMixedSizes(builder, op->getLoc(), result);
  move.sources = {source};
  std::optional<Type> type = expectedToOptional(move.inferType());
  if (!type || errorToBool(move.check(*type)) ||
      getLogicalShape(*type) != getLogicalShape(result.getType()) ||
      !isShared(getSchemeAttr(*type).getValue().getBlockExtents(
                    getLogicalShape(*type).size()),
                getLogicalShape(*type))) {
    obstacle = "a reshape cuts through its blocks";
    return {};
  }
  return move.create(builder, op->getLoc(), *type);
}

/// Zeros around the values are the zero point around the codes.
Value CodeTracer::tracePad(ImplicitLocOpBuilder &builder, tensor::PadOp op) {
  Value padding = op.getConstantPaddingValue(), source = trace(op.getSource());
  if (!source)
    return {};
  auto type = cast<QuantizedTensorType>(source.getType());
  const Scheme &scheme = type.getScheme();
  SmallVector<Value> planes =
      DisassembleOp::create(builder, source).getResults();
  Interval zero =
      scheme.mode == ModeKind::ZeroPoint ? ranges.find(planes[2]) : Interval();
  if (!padding || (findConstant(padding) != 0 && !isZeroInteger(padding)) ||
      scheme.level != LevelKind::Tensor || scheme.mode == ModeKind::Offset ||
      scheme.value != ValueKind::Q8F || !zero.fits(8)) {
    obstacle = "no one code stands for its padding";
    return {};
  }
  Type i8 = builder.getI8Type();
  Value code =
      zero.isSingle()
          ? Value(arith::ConstantIntOp::create(builder, i8, zero.least))
          : arith::TruncIOp::create(
                builder, i8,
                tensor::ExtractOp::create(builder, planes[2], ValueRange()));
  planes[0] =
      tensor::PadOp::create(builder, op.getType().clone(i8), planes[0],
                            op.getMixedLowPad(), op.getMixedHighPad(), code);
  ArrayRef<int64_t> shape = op.getType().getShape();
  return AssembleOp::create(
      builder, QuantizedTensorType::get(shape, type.getExpressedType(), scheme),
      planes, getDynamic(shape, getExtents(builder, planes[0])));
}

Value CodeTracer::traceAnew(ImplicitLocOpBuilder &builder, Value tensor) {
  Operation *op = tensor.getDefiningOp();
  Type element = getElementTypeOrSelf(tensor);
  if (!isa<RankedTensorType>(tensor.getType()) || element.isF64() ||
      !element.isIntOrFloat())
    return {};
  if (isa_and_present<qnt::ReshapeOp, PermuteOp, tensor::CollapseShapeOp,
                      tensor::ExpandShapeOp, tensor::CastOp>(op))
    if (Value moved = traceMove(builder, op); moved || !element.isInteger())
      return moved;
  if (auto pad = dyn_cast_if_present<tensor::PadOp>(op))
    if (Value padded = tracePad(builder, pad); padded || !element.isInteger())
      return padded;
  Parser parser{*this, builder, tensor};
  if (!(element.isInteger() ? parser.parseInteger(Term::of(tensor), false)
                            : parser.parseFloat(Term::of(tensor))))
    return {};
  if (!isShared(parser.formula.findBlock(),
                getLogicalShape(tensor.getType()))) {
    obstacle = hasNoBlocks;
    return {};
  }
  Value quantized = parser.formula.assemble(builder, tensor, ranges);
  obstacle = quantized ? "" : "its zero points may take more than 16 bits";
  return quantized;
}

Value CodeTracer::trace(Value tensor) {
  if (!known.contains(tensor)) {
    ImplicitLocOpBuilder builder(tensor.getLoc(), tensor.getContext(),
                                 &listener);
    builder.setInsertionPointAfterValue(tensor);
    obstacle = "";
    Value quantized = traceAnew(builder, tensor);
    known[tensor] = {quantized, quantized ? "" : obstacle};
  }
  obstacle = known[tensor].second;
  return known[tensor].first;
}
