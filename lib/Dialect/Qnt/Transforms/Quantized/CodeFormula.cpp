//===- CodeFormula.cpp - Codes, zero points and scales in arithmetic ------===//

#include "CodeFormula.h"

#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

using Action = CodeFormula::Action;

Term qnt::findInPlane(Value plane, Type quantized, AffineMap map) {
  const Scheme &scheme = getSchemeAttr(quantized).getValue();
  SmallVector<AffineExpr> places;
  if (scheme.level != LevelKind::Tensor)
    for (auto [place, block] : llvm::zip(
             map.getResults(), scheme.getBlockExtents(map.getNumResults())))
      places.push_back(block == wholeAxis ? place * 0 : place.floorDiv(block));
  return {plane, AffineMap::get(map.getNumDims(), 0, places, map.getContext())};
}

Shape CodeFormula::findBlock() const {
  Shape block(codes.map.getNumDims(), wholeAxis);
  for (const Zero &zero : zeros)
    block = intersectBlocks(block, zero.term.findBlock());
  for (const Step &step : steps)
    block = intersectBlocks(block, step.by.findBlock());
  return block;
}

/// Of the types that kernels decode fastest.
static std::optional<ValueKind> findNarrowest(Interval codes) {
  for (ValueKind value :
       {ValueKind::Q2S, ValueKind::Q2F, ValueKind::Q4F, ValueKind::Q8F})
    if (double(codes.least) >= getInfo(value).min &&
        double(codes.greatest) <= getInfo(value).max)
      return value;
  return std::nullopt;
}

/// What to subtract from the codes: their zero point if there is only one and
/// that will do, and else as little as makes them narrow signed numbers.
static int64_t chooseShift(Interval codes, Interval zeros) {
  if (zeros.isSingle() && findNarrowest(codes + -zeros.least))
    return zeros.least;
  int64_t span = codes.greatest - codes.least;
  unsigned bits = span < 4 ? 2 : span < 16 ? 4 : 8;
  return codes.fits(bits) ? 0 : codes.least - llvm::minIntN(bits);
}

static ScaleKind chooseScaleKind(ArrayRef<CodeFormula::Step> steps) {
  if (steps.size() != 1 || steps[0].action != Action::Multiply)
    return ScaleKind::F32;
  Term scale = steps[0].by.open();
  Type type =
      (isa_and_present<arith::ExtFOp>(scale.getOp()) ? scale.getOperand(0)
                                                     : scale)
          .getElementType();
  return type.isF16()    ? ScaleKind::F16
         : type.isBF16() ? ScaleKind::BF16
                         : ScaleKind::F32;
}

static bool isOffset(const CodeFormula::Step &step) {
  return step.action == Action::Add || step.action == Action::Subtract;
}

static Value apply(TermBuilder &body, const CodeFormula::Step &step,
                   Value number) {
  Value by = body.read(step.by, number.getType());
  switch (step.action) {
  case Action::Multiply:
    return body.createOrFold<arith::MulFOp>(number, by);
  case Action::Divide:
    return body.createOrFold<arith::DivFOp>(number, by);
  case Action::Add:
    return body.createOrFold<arith::AddFOp>(number, by);
  case Action::Subtract:
    return body.createOrFold<arith::SubFOp>(number, by);
  }
  llvm_unreachable("unknown action");
}

static Value computeScale(TermBuilder &body, const CodeFormula &formula,
                          Type type) {
  Value scale = arith::ConstantOp::create(body, body.getF32FloatAttr(1));
  for (const CodeFormula::Step &step : formula.steps)
    if (!isOffset(step))
      scale = apply(body, step, scale);
  return type.isF32() ? scale : body.createOrFold<arith::TruncFOp>(type, scale);
}

/// The zero point of shifted codes, or if `type` is a float their offset.
static Value computeZero(TermBuilder &body, const CodeFormula &formula,
                         int64_t shift, Type type) {
  Type i16 = body.getI16Type();
  Value zero = body.getNumber(i16, formula.constantZero - shift);
  for (auto [term, isUnsigned, isAdded] : formula.zeros) {
    Value part = body.read(term, i16, isUnsigned);
    zero = isAdded ? body.createOrFold<arith::SubIOp>(zero, part)
                   : body.createOrFold<arith::AddIOp>(zero, part);
  }
  if (type == i16)
    return zero;
  Value offset = body.createOrFold<arith::NegFOp>(
      body.createOrFold<arith::SIToFPOp>(type, zero));
  for (const CodeFormula::Step &step : formula.steps)
    offset = apply(body, step, offset);
  return offset;
}

Value CodeFormula::assemble(ImplicitLocOpBuilder &builder, Value root,
                            RangeFinder &ranges) const {
  Interval range = ranges.find(codes.value, isUnsigned),
           zero = Interval() + constantZero;
  for (const Zero &part : zeros) {
    Interval own = ranges.find(part.term.value, part.isUnsigned);
    zero = zero + (part.isAdded ? -own : own);
  }
  int64_t shift = chooseShift(range, zero);
  std::optional<ValueKind> value = findNarrowest(range + -shift);
  if (!value || !(zero + -shift).fits(16))
    return {};
  // Zero points that are all the same needn't keep blocks small.
  CodeFormula formula = *this;
  if (zero.isSingle()) {
    formula.zeros.clear();
    formula.constantZero = zero.least;
  }

  Scheme scheme;
  scheme.value = *value;
  scheme.store =
      *value == ValueKind::Q8F ? StoreKind::Native : StoreKind::Widened;
  Shape block = formula.findBlock();
  if (llvm::any_of(block, [](int64_t extent) { return extent != wholeAxis; })) {
    scheme.level = LevelKind::Block;
    scheme.block = block;
  }
  scheme.scale = chooseScaleKind(steps);
  scheme.mode = llvm::any_of(steps, isOffset)            ? ModeKind::Offset
                : zero.isSingle() && zero.least == shift ? ModeKind::Symmetric
                                                         : ModeKind::ZeroPoint;
  Type element = getElementTypeOrSelf(root);
  auto type = QuantizedTensorType::get(
      getLogicalShape(root.getType()),
      isa<FloatType>(element) ? element : builder.getF32Type(),
      scheme.normalize());

  TermBuilder bytes(builder, root);
  Type i8 = builder.getI8Type();
  SmallVector<Value> planes = {bytes.finish(bytes.createOrFold<arith::SubIOp>(
      bytes.read(codes, i8, isUnsigned), bytes.getNumber(i8, shift)))};
  Extents extents = getExtents(builder, root);
  SmallVector<StoragePart, 4> parts = type.getStorageParts();
  for (const StoragePart &part : llvm::drop_begin(parts)) {
    Type plane =
        getTensorType(builder.getContext(), part.getSpec(type.getShape()));
    TermBuilder body(builder, getLogicalShape(plane),
                     getExtents(builder, part, extents), block);
    Type stored = getElementTypeOrSelf(plane);
    planes.push_back(body.finish(
        planes.size() == 1 ? computeScale(body, formula, stored)
                           : computeZero(body, formula, shift, stored)));
  }
  return AssembleOp::create(builder, type, planes,
                            getDynamic(type.getShape(), extents));
}
