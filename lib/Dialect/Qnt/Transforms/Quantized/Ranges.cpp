//===- Ranges.cpp - The values that integers may take ---------------------===//

#include "Ranges.h"

#include "Dialect/Qnt/IR/Constants.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr unsigned widestBound = 48;

bool Interval::fits(unsigned bits) const {
  bits = std::min(bits, widestBound - 1);
  return llvm::isIntN(bits, least) && llvm::isIntN(bits, greatest);
}

static unsigned getWidth(Value integers) {
  return ConstantIntRanges::getStorageBitwidth(integers.getType());
}

static std::optional<ConstantIntRanges> scan(ElementsAttr elements,
                                             unsigned width) {
  std::optional<HostTensor> data = expectedToOptional(readElements(elements));
  if (!data || data->size() == 0 || width < 8)
    return std::nullopt;
  int64_t least = INT64_MAX, greatest = INT64_MIN;
  uint64_t leastBits = UINT64_MAX, greatestBits = 0;
  for (int64_t index : llvm::seq(data->size())) {
    uint64_t bits = data->getBits(index);
    int64_t number = llvm::SignExtend64(bits, width);
    least = std::min(least, number);
    greatest = std::max(greatest, number);
    leastBits = std::min(leastBits, bits);
    greatestBits = std::max(greatestBits, bits);
  }
  return ConstantIntRanges(APInt(width, leastBits), APInt(width, greatestBits),
                           APInt(width, least, /*isSigned=*/true),
                           APInt(width, greatest, /*isSigned=*/true));
}

/// The values of which each element is a copy. Empty if it may be computed.
static SmallVector<Value> findSources(Value integers) {
  if (auto argument = dyn_cast<BlockArgument>(integers)) {
    auto op = dyn_cast<linalg::LinalgOp>(argument.getOwner()->getParentOp());
    OpOperand *operand = op ? op.getMatchingOpOperand(argument) : nullptr;
    return operand && op.isDpsInput(operand)
               ? SmallVector<Value>{operand->get()}
               : SmallVector<Value>();
  }
  Operation *op = integers.getDefiningOp();
  unsigned number = cast<OpResult>(integers).getResultNumber();
  auto getYielded = [&](Region &region) {
    return region.front().getTerminator()->getOperand(number);
  };
  if (auto map = dyn_cast<linalg::LinalgOp>(op);
      map && map.getNumReductionLoops() == 0 &&
      map.getIndexingMapMatchingResult(cast<OpResult>(integers))
          .isPermutation())
    return {getYielded(op->getRegion(0))};
  if (isa<scf::IfOp>(op))
    return {getYielded(op->getRegion(0)), getYielded(op->getRegion(1))};
  if (isa<tensor::PadOp>(op))
    return {op->getOperand(0), getYielded(op->getRegion(0))};
  if (isa<DisassembleOp>(op)) {
    Operation *source = op->getOperand(0).getDefiningOp();
    while (isa_and_present<qnt::ReshapeOp, PermuteOp>(source))
      source = source->getOperand(0).getDefiningOp();
    if (auto assemble = dyn_cast_if_present<AssembleOp>(source);
        assemble && !assemble.getType().getScheme().isPacked())
      return {assemble.getStorage()[number]};
  }
  if (std::optional<LayoutOperands> layout = LayoutOperands::of(op))
    return SmallVector<Value>(ArrayRef<Value>(layout->sources));
  if (!isa<tensor::ExtractOp, tensor::CastOp, tensor::CollapseShapeOp,
           tensor::ExpandShapeOp, tensor::ExtractSliceOp, tensor::InsertSliceOp,
           tensor::ConcatOp>(op) ||
      op->hasAttr(QntDialect::lenientAttrName))
    return {};
  return llvm::filter_to_vector(op->getOperands(), [](Value operand) {
    return isa<TensorType>(operand.getType()) &&
           !operand.getDefiningOp<tensor::EmptyOp>();
  });
}

std::optional<ConstantIntRanges> RangeFinder::infer(Value integers) {
  if (APInt number; matchPattern(integers, m_ConstantInt(&number)))
    return ConstantIntRanges::constant(number);
  if (ElementsAttr elements; matchPattern(integers, m_Constant(&elements)))
    return scan(elements, getWidth(integers));
  std::optional<ConstantIntRanges> range;
  for (Value source : findSources(integers))
    range = range ? range->rangeUnion(get(source)) : get(source);
  auto op = integers.getDefiningOp<InferIntRangeInterface>();
  if (!op || range || !isa<arith::ArithDialect>(op->getDialect()) ||
      !llvm::all_of(op->getOperands(), getWidth))
    return range;
  op.inferResultRanges(
      llvm::map_to_vector(op->getOperands(),
                          [&](Value operand) { return get(operand); }),
      [&](Value result, const ConstantIntRanges &inferred) {
        if (result == integers)
          range = inferred;
      });
  return range;
}

ConstantIntRanges RangeFinder::get(Value integers) {
  if (auto found = known.find(integers); found != known.end())
    return found->second;
  ConstantIntRanges range =
      infer(integers).value_or(ConstantIntRanges::maxRange(getWidth(integers)));
  known.try_emplace(integers, range);
  return range;
}

Interval RangeFinder::find(Value integers, bool isUnsigned) {
  ConstantIntRanges range = get(integers);
  auto saturate = [&](const APInt &bound) {
    return (isUnsigned ? bound.zext(bound.getBitWidth() + 64)
                       : bound.sext(bound.getBitWidth() + 64))
        .truncSSat(widestBound)
        .getSExtValue();
  };
  return {saturate(isUnsigned ? range.umin() : range.smin()),
          saturate(isUnsigned ? range.umax() : range.smax())};
}
