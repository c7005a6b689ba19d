//===- Elementwise.cpp - The linalg ops that kernels can compute ----------===//

#include "Elementwise.h"

#include "Dialect/Host/Divisions.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qnt;

static bool isArithmetic(Type type) {
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type, IndexType>(
             type) ||
         (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= 64);
}

/// Narrower floats can only be moved, or taken for their bits.
static bool isScalarType(Type type) {
  return isArithmetic(type) || (isa<FloatType>(type) && getElementKind(type));
}

static bool isComputable(Operation &op) {
  SmallVector<Type> types(op.getOperandTypes());
  llvm::append_range(types, op.getResultTypes());
  if (isa<arith::BitcastOp, arith::SelectOp, arith::ConstantOp>(op))
    return llvm::all_of(types, isScalarType);
  if (!llvm::all_of(types, isArithmetic))
    return false;
  if (auto truncation = dyn_cast<arith::TruncFOp>(op))
    return !truncation.getRoundingmode();
  if (isa_and_present<arith::ArithDialect>(op.getDialect()))
    return op.getNumResults() == 1 &&
           !isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(
               op);
  if (isa<math::AbsFOp, math::AbsIOp, math::CopySignOp, math::FmaOp,
          math::RsqrtOp, math::SqrtOp>(op))
    return true;
  return llvm::none_of(types, llvm::IsaPred<Float64Type>) &&
         isa<math::AtanOp, math::CeilOp, math::CosOp, math::CoshOp, math::ErfOp,
             math::ExpOp, math::Exp2Op, math::ExpM1Op, math::FloorOp,
             math::LogOp, math::Log1pOp, math::Log2Op, math::PowFOp,
             math::RoundOp, math::RoundEvenOp, math::SinOp, math::SinhOp,
             math::TanOp, math::TanhOp, math::TruncOp>(op);
}

static Error refuse(Operation &inner) {
  return makeError("kernels can't compute this {0}; docs/programs.md lists the "
                   "ops and types that they can",
                   inner.getName());
}

Error qnt::checkComputable(Operation *op) {
  auto generic = cast<linalg::GenericOp>(op);
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>))
    return makeError("expected tensors, not memrefs");
  if (op->getNumResults() == 0)
    return makeError("nothing uses a result of it, so no kernel would run its "
                     "body; use one, or remove the op");
  for (Operation &inner : generic.getBody()->without_terminator()) {
    auto read = dyn_cast<tensor::ExtractOp>(inner);
    if (read ? !isScalarType(read.getType()) ||
                   !isPassable(read.getTensor().getType())
             : !isa<cf::AssertOp, linalg::IndexOp>(inner) &&
                   !isComputable(inner))
      return refuse(inner);
  }
  for (Type type : op->getOperandTypes())
    if (!isScalarType(getElementTypeOrSelf(type)) || !isPassable(type))
      return makeError("expected floats or signless integers, but got {0}",
                       type);
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  if (Error error = checkDivisors(maps))
    return error;
  AffineMap output = maps.back();
  bool coversParallelLoops = llvm::all_of(
      llvm::enumerate(generic.getIteratorTypesArray()), [&](auto loop) {
        return output.isFunctionOfDim(loop.index()) ==
               (loop.value() == utils::IteratorType::parallel);
      });
  if (!output.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      !coversParallelLoops ||
      !llvm::all_equal(ArrayRef(maps).take_back(generic.getNumResults())))
    return makeError("expected all results to be indexed by just the parallel "
                     "loops, in one order");
  return Error::success();
}

SmallVector<OpOperand *> qnt::getElementUses(Value tensor) {
  SmallVector<OpOperand *> uses;
  for (OpOperand &use : tensor.getUses()) {
    auto dim = dyn_cast<tensor::DimOp>(use.getOwner());
    if (!(dim && dim.getConstantIndex()) && !isa<DimOp>(use.getOwner()))
      uses.push_back(&use);
  }
  return uses;
}

std::optional<double> qnt::findConstant(Value value) {
  if (APFloat number(0.0); matchPattern(value, m_ConstantFloat(&number)))
    return number.convertToDouble();
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto op = dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp());
    OpOperand *operand = op ? op.getMatchingOpOperand(argument) : nullptr;
    return operand && op.isDpsInput(operand) ? findConstant(operand->get())
                                             : std::nullopt;
  }
  Operation *op = value.getDefiningOp();
  if (isa<ReshapeOp, ExpandOp, tensor::CastOp, arith::ExtFOp>(op) ||
      (isa<linalg::FillOp>(op) &&
       op->getOperand(0).getType() == getElementTypeOrSelf(value)))
    return findConstant(op->getOperand(0));
  if (isa<arith::TruncFOp>(op) && value.getType().isF32())
    if (std::optional<double> wide = findConstant(op->getOperand(0)))
      return float(*wide);
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || generic.getNumReductionLoops() != 0 || hasChecks(generic))
    return std::nullopt;
  return findConstant(generic.getBody()->getTerminator()->getOperand(
      cast<OpResult>(value).getResultNumber()));
}

bool qnt::hasChecks(linalg::GenericOp op) {
  return llvm::any_of(*op.getBody(),
                      [](Operation &inner) {
                        return isa<cf::AssertOp>(inner) ||
                               (isa<tensor::ExtractOp>(inner) &&
                                inner.getNumOperands() > 1 &&
                                !inner.hasAttr(QntDialect::lenientAttrName));
                      }) ||
         llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) {
           return !staysInside(op, operand);
         });
}

bool qnt::staysInside(linalg::GenericOp op, OpOperand &operand) {
  AffineMap map = op.getMatchingIndexingMap(&operand);
  SmallVector<std::optional<int64_t>> first(op.getNumLoops(), 0), last;
  for (int64_t extent : op.getStaticLoopRanges())
    last.push_back(extent > 0 ? std::optional(extent - 1) : std::nullopt);
  return llvm::all_of(llvm::zip(map.getResults(), op.getShape(&operand)),
                      [&](auto axis) {
                        auto [place, extent] = axis;
                        if (isa<AffineDimExpr>(place))
                          return true;
                        // Kernels divide without a sign, so only sums and
                        // products count.
                        bool divides = false;
                        place.walk([&](AffineExpr part) {
                          divides |= isa<AffineBinaryOpExpr>(part) &&
                                     part.getKind() != AffineExprKind::Add &&
                                     part.getKind() != AffineExprKind::Mul;
                        });
                        auto findBound = [&, place = place](bool isUpper) {
                          return getBoundForAffineExpr(place, map.getNumDims(),
                                                       0, first, last, isUpper);
                        };
                        return !divides && findBound(false).value_or(-1) >= 0 &&
                               findBound(true).value_or(INT64_MAX) < extent;
                      });
}

Error qnt::checkElementwise(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || !generic.hasPureTensorSemantics() ||
      generic.getNumResults() != 1 || generic.getNumReductionLoops() != 0 ||
      !generic.getIndexingMapsArray().back().isPermutation())
    return makeError("expected an elementwise op with one tensor result");
  if (Error error = checkComputable(op))
    return error;
  return hasChecks(generic) ? makeError("it checks an index or an assertion")
                            : Error::success();
}

bool qnt::readsInOrder(linalg::GenericOp op, OpOperand &operand) {
  // Upstream may index an axis of 1 by its loop or by 0.
  return op.getShape(&operand).size() == op.getNumLoops() &&
         llvm::all_of(
             llvm::zip(op.getMatchingIndexingMap(&operand).getResults(),
                       op.getIndexingMapsArray().back().getResults(),
                       op.getShape(&operand),
                       getLogicalShape(op->getResult(0).getType())),
             [](auto axis) {
               auto [from, to, extent, resultExtent] = axis;
               return from == to || (extent == 1 && resultExtent == 1);
             });
}

/// The first column of a slice that is half of a pair.
static std::optional<int64_t> findParity(Value half) {
  auto slice = half.getDefiningOp<SliceOp>();
  if (!slice || !slice->hasAttr(pairedAttrName))
    return std::nullopt;
  Shape offsets(slice.getStaticOffsets().size(), 0), steps(offsets.size(), 1);
  if (offsets.empty())
    return std::nullopt;
  int64_t parity = offsets.back() = slice.getStaticOffsets().back();
  steps.back() = 2;
  bool isHalf = slice.getStaticOffsets() == ArrayRef(offsets) &&
                slice.getStaticSteps() == ArrayRef(steps) &&
                getLogicalShape(slice.getSource().getType()).back() ==
                    countElements({2, slice.getStaticSizes().back()});
  return isHalf ? std::optional(parity) : std::nullopt;
}

/// Whether only `op` uses the elements, and reads them in order.
static bool feedsOnly(Value product, linalg::GenericOp op) {
  return product.getParentBlock() == op->getBlock() &&
         llvm::all_of(getElementUses(product), [&](OpOperand *use) {
           return use->getOwner() == op && readsInOrder(op, *use);
         });
}

/// Only kernels on panels write an even number of columns at a time.
static std::optional<Epilogue> findPair(linalg::GenericOp op, Value even) {
  Value product = even.getDefiningOp()->getOperand(0);
  auto matmul = product.getDefiningOp<MatmulOpInterface>();
  SmallVector<OpOperand *> uses = getElementUses(product);
  if (!matmul || !getLayoutAttr(matmul.getRhs().getType()) ||
      uses.size() != 2 || matmul->getBlock() != op->getBlock())
    return std::nullopt;
  for (Value odd : op->getOperands())
    if (findParity(odd) == 1 && odd.getDefiningOp()->getOperand(0) == product &&
        feedsOnly(even, op) && feedsOnly(odd, op))
      return Epilogue{op, matmul, {even, odd}};
  return std::nullopt;
}

Expected<Epilogue> Epilogue::of(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  auto isProduct = [](Value operand) {
    return operand.getDefiningOp<MatmulOpInterface>() || findParity(operand);
  };
  if (!generic || llvm::none_of(op->getOperands(), isProduct))
    return makeError("expected an op on a product");
  if (Error error = checkElementwise(op))
    return error;
  for (OpOperand &operand : op->getOpOperands()) {
    Value product = operand.get();
    if (!generic.payloadUsesValueFromOperand(&operand))
      continue;
    if (auto matmul = product.getDefiningOp<MatmulOpInterface>();
        matmul && feedsOnly(product, generic))
      return Epilogue{generic, matmul, {product}};
    if (findParity(product) == 0)
      if (std::optional<Epilogue> pair = findPair(generic, product))
        return *pair;
  }
  return makeError("it reads the product in another order");
}

std::string qnt::findWhyNotFused(MatmulOpInterface op) {
  SmallVector<OpOperand *> uses = getElementUses(op.getResult());
  for (OpOperand *use : uses) {
    if (!isa<linalg::GenericOp>(use->getOwner()))
      continue;
    Expected<Epilogue> user = Epilogue::of(use->getOwner());
    if (user && user->matmul == op)
      return "";
    std::string reason =
        user ? "it is fused into another matmul" : toString(user.takeError());
    return uses.size() > 1 ? "the product has another use" : reason;
  }
  return "";
}
