//===- RaiseQuantized.cpp - Products of codes as qnt.matmul ---------------===//

#include "Dialect/Qnt/Transforms/Contraction.h"
#include "Dialect/Qnt/Transforms/Invariance.h"
#include "Dialect/Storage/Elementwise.h"
#include "Format/Panels.h"
#include "Tracer.h"
#include "ZeroPoints.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/Iterators.h"
#include "qnt/Dialect/Transforms/Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_RAISEQUANTIZEDPASS
#include "qnt/Dialect/Transforms/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// The multiplication of a body that is `sum + a * b`, whatever makes a and b.
static Operation *findProduct(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() || op.getNumDpsInits() != 1 ||
      op.getNumReductionLoops() == 0 || !isMemoryEffectFree(op))
    return nullptr;
  Value sum = op.getBlock()->getArguments().back();
  Operation *add =
      op.getBlock()->getTerminator()->getOperand(0).getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::AddIOp>(add) || !sum.hasOneUse() ||
      *sum.user_begin() != add || sum.getType().isIndex())
    return nullptr;
  Operation *product =
      add->getOperand(add->getOperand(0) == sum).getDefiningOp();
  return isa_and_present<arith::MulFOp, arith::MulIOp>(product) &&
                 product->getBlock() == op.getBlock()
             ? product
             : nullptr;
}

/// Whether integers are only moved and added until they are rounded to floats.
static bool endsAsFloats(Value integers, int depth = 16) {
  auto goesOn = [&](Value next) { return endsAsFloats(next, depth - 1); };
  return depth > 0 &&
         llvm::all_of(getElementUses(integers), [&](OpOperand *use) {
           Operation *user = use->getOwner();
           if (auto op = dyn_cast<linalg::LinalgOp>(user))
             return op.getNumReductionLoops() == 0 &&
                    goesOn(op.getMatchingBlockArgument(use));
           if (isa<linalg::YieldOp>(user))
             return user->getParentOp()->getNumResults() != 0 &&
                    goesOn(user->getParentOp()->getResult(
                        use->getOperandNumber()));
           return isa<arith::SIToFPOp>(user) ||
                  (isa<arith::AddIOp, arith::SubIOp, arith::ExtSIOp,
                       arith::TruncIOp, linalg::TransposeOp, qnt::ReshapeOp,
                       PermuteOp, tensor::CollapseShapeOp,
                       tensor::ExpandShapeOp, tensor::CastOp>(user) &&
                   ConstantIntRanges::getStorageBitwidth(
                       user->getResult(0).getType()) >= 32 &&
                   goesOn(user->getResult(0)));
         });
}

namespace {

/// One operand of a body's multiplication, as a tensor.
struct Factor {
  Contraction::Side side;
  /// A scalar that is subtracted from all its integers, in a tensor of rank 0.
  Value shift;
  bool isInvariant = true;
};

/// Only the last step of raising an op changes the program. The ops before it
/// are made on trial, and those that stay unused are erased at the end.
class Raiser : public OpBuilder::Listener {
public:
  explicit Raiser(Operation *root) : invariance(root), tracer(*this) {}

  /// Gives why the op is left, if it has codes.
  StringRef raise(linalg::LinalgOp op, Operation *product);
  void finish(Operation *root);

private:
  std::optional<Factor> findFactor(ImplicitLocOpBuilder &builder,
                                   linalg::LinalgOp op, Value scalar);
  Value multiply(CodeProduct product, ArrayRef<Factor> factors, bool isExact);

  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    unneeded.insert(op);
  }

  InvarianceAnalysis invariance;
  CodeTracer tracer;
  /// Unless something uses them.
  DenseSet<Operation *> unneeded;
};

} // namespace

std::optional<Factor> Raiser::findFactor(ImplicitLocOpBuilder &builder,
                                         linalg::LinalgOp op, Value scalar) {
  Factor factor;
  AffineMap loops = builder.getMultiDimIdentityMap(op.getNumLoops());
  Shape everywhere(op.getNumLoops(), wholeAxis);
  if (auto shifted = scalar.getDefiningOp<arith::SubIOp>();
      shifted && Term{shifted.getRhs(), loops}.findBlock() == everywhere) {
    TermBuilder body(builder, {}, {}, everywhere);
    if (tracer.ranges.find(shifted.getRhs()).getMagnitude() != 0)
      factor.shift = body.finish(body.read({shifted.getRhs(), loops}));
    scalar = shifted.getLhs();
  }
  if (auto widening = scalar.getDefiningOp<arith::ExtFOp>())
    scalar = widening.getIn();

  SetVector<Value> used;
  used.insert(scalar);
  for (size_t next = 0; next < used.size(); ++next)
    if (Operation *inner = used[next].getDefiningOp();
        inner && inner->getBlock() == op.getBlock())
      used.insert_range(inner->getOperands());
  // The operand with the most axes gives the factor its shape.
  OpOperand *largest = nullptr;
  int64_t tensors = 0;
  for (OpOperand *input : op.getDpsInputOperands()) {
    if (!used.contains(op.getMatchingBlockArgument(input)) ||
        op.getRank(input) == 0)
      continue;
    ++tensors;
    if (!largest || op.getRank(input) > op.getRank(largest))
      largest = input;
  }
  if (!largest)
    return std::nullopt;
  factor.side = Contraction::skipCopies(
      {largest->get(), op.getMatchingIndexingMap(largest)});
  auto [tensor, map] = factor.side;
  factor.isInvariant = invariance.getStage(tensor) != Stage::Call;
  if (isa<BlockArgument>(scalar))
    return factor;

  bool isWindow = !map.isProjectedPermutation(/*allowZeroInResults=*/true);
  if (isWindow && (tensors > 1 || op.hasIndexSemantics()))
    return std::nullopt;
  for (auto [loop, block] : llvm::enumerate(Term{scalar, loops}.findBlock()))
    if (block != wholeAxis && !map.isFunctionOfDim(loop))
      return std::nullopt;
  TermBuilder body(builder, tensor);
  body.substitute(op.getMatchingBlockArgument(largest), Term::of(tensor));
  AffineMap toLoops =
      isWindow ? AffineMap::get(
                     map.getNumResults(), 0,
                     SmallVector<AffineExpr>(op.getNumLoops(),
                                             builder.getAffineConstantExpr(0)),
                     builder.getContext())
               : inverseAndBroadcastProjectedPermutation(map);
  factor.side.value = body.finish(body.read({scalar, toLoops}));
  return factor;
}

Value Raiser::multiply(CodeProduct product, ArrayRef<Factor> factors,
                       bool isExact) {
  product.rhs = tracer.trace(product.rhs);
  if (!product.rhs)
    return {};
  Value lhs = tracer.trace(product.lhs);
  if (isa<FloatType>(product.type.getElementType())) {
    // Other activations stay floats, which kernels take faster.
    const Scheme *scheme =
        lhs ? &getSchemeAttr(lhs.getType()).getValue() : nullptr;
    if (scheme && getElementTypeOrSelf(product.lhs).isF32() &&
        (scheme->hasZeros()
             ? scheme->mode == ModeKind::ZeroPoint && isUniformAlong(lhs, 0) &&
                   factors[1].isInvariant
             : isUniformAlong(lhs, 0) ||
                   getBlockExtent(*scheme, 0) % shortestSegment == 0))
      product.lhs = lhs;
    return product.multiplyFloats();
  }
  if (!lhs)
    return {};
  product.lhs = lhs;
  // The sums of one side's codes must be exact in `f32`.
  constexpr int64_t longest = 1 << 17;
  int64_t sizeK = getLogicalShape(lhs.getType()).back();
  if (!isUniformAlong(lhs, 0) ||
      !isUniformAlong(product.rhs, !product.transposes))
    tracer.obstacle = "a zero point changes along K";
  else if (isExact && (sizeK == dynamicExtent || sizeK > longest))
    tracer.obstacle = "its sums stay integers, and K may be over 131,072";
  else
    return product.multiplyIntegers({factors[0].shift, factors[1].shift},
                                    isExact);
  return {};
}

/// The op's twin, whose body only multiplies two operands and adds.
static linalg::LinalgOp makePlain(ImplicitLocOpBuilder &builder,
                                  linalg::LinalgOp op,
                                  ArrayRef<Factor> factors) {
  return linalg::GenericOp::create(
      builder, op->getResultTypes(),
      ValueRange{factors[0].side.value, factors[1].side.value},
      op.getDpsInits(),
      ArrayRef{factors[0].side.map, factors[1].side.map,
               op.getIndexingMapsArray().back()},
      op.getIteratorTypesArray(),
      [](OpBuilder &body, Location loc, ValueRange scalars) {
        ArithBuilder math(body, loc);
        auto widen = [&](Value side) {
          return convertScalarToDtype(body, loc, side, scalars[2].getType(),
                                      /*isUnsignedCast=*/false);
        };
        Value first = widen(scalars[0]);
        linalg::YieldOp::create(
            body, loc,
            math.add(scalars[2], math.mul(first, widen(scalars[1]))));
      });
}

StringRef Raiser::raise(linalg::LinalgOp op, Operation *product) {
  ImplicitLocOpBuilder builder(op.getLoc(), op, this);
  bool isInteger = isa<arith::MulIOp>(product);
  SmallVector<Factor, 2> factors;
  for (Value scalar : product->getOperands())
    if (std::optional<Factor> factor = findFactor(builder, op, scalar))
      factors.push_back(*factor);
  if (factors.size() != 2)
    return isInteger ? "a factor has no one operand's shape" : "";
  // Weights and filters go to the right.
  auto rankAsRhs = [&](const Factor &factor) {
    return 2 * factor.side.map.isProjectedPermutation(true) +
           factor.isInvariant;
  };
  if (rankAsRhs(factors[0]) > rankAsRhs(factors[1]))
    std::swap(factors[0], factors[1]);
  if (!tracer.trace(factors[1].side.value))
    return tracer.obstacle;

  linalg::LinalgOp plain = makePlain(builder, op, factors);
  std::optional<Contraction> contraction;
  if (std::optional<Convolution> convolution = Convolution::ofAnyType(plain))
    contraction = convolution->emitUnfolded(builder);
  else
    contraction = Contraction::ofAnyType(plain);
  if (!contraction)
    return "it is no matmul, and no convolution with output channels";
  bool isExact = isInteger && !endsAsFloats(op->getResult(0));
  Value result =
      contraction->emit(builder, [&](Value lhs, Value rhs, bool transposes,
                                     RankedTensorType type) {
        return multiply({builder, tracer.ranges, lhs, rhs, transposes, type},
                        factors, isExact);
      });
  if (!result)
    return tracer.obstacle;
  op->replaceAllUsesWith(ValueRange(result));
  unneeded.insert(op);
  return "";
}

void Raiser::finish(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (!unneeded.contains(op) || !isOpTriviallyDead(op))
      return;
    op->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        unneeded.insert(operand.getDefiningOp());
    });
    op->erase();
  });
}

namespace {
struct RaiseQuantizedPass
    : qnt::impl::RaiseQuantizedPassBase<RaiseQuantizedPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<linalg::LinalgOp> ops;
    getOperation()->walk([&](linalg::LinalgOp op) {
      if (findProduct(op))
        ops.push_back(op);
    });
    Raiser raiser(getOperation());
    for (linalg::LinalgOp op : ops)
      if (StringRef reason = raiser.raise(op, findProduct(op));
          report && !reason.empty())
        emitRemark(op.getLoc(), "left this product of codes, because ")
            << reason;
    raiser.finish(getOperation());
  }
};
} // namespace
