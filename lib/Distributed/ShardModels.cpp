//===- ShardModels.cpp - Our ops on one rank's share of a tensor ----------===//

#include "Dialect/Host/Extents.h"
#include "Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/Interfaces/ShardingInterface.h"
#include "mlir/IR/IRMapping.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;
using shard::ReductionKind;

namespace {

/// Emits what each rank does for one op.
class Partitioner {
public:
  Partitioner(Operation *op, ArrayRef<Value> shares, StringRef grid,
              IRMapping &mapping, OpBuilder &builder)
      : op(op), shares(shares), grid(grid), mapping(mapping),
        builder(op->getLoc(), builder) {}

  LogicalResult run();

private:
  /// The axis that an operand is cut along. A `!qnt.tensor` can't be annotated,
  /// so its share's shape tells.
  std::optional<int64_t> findCut(unsigned operand) const;
  int64_t countRanks(unsigned operand) const;
  Operation *cloneWithShape(ArrayRef<int64_t> shape);
  Value allReduce(Value tensor, ReductionKind kind);
  Value map(ValueRange tensors, Type element,
            function_ref<Value(ValueRange)> compute);
  Value reduce(ArrayRef<int64_t> axes, Type element, ReductionKind kind,
               function_ref<Value(Value)> term);
  FailureOr<Value> summarize(QuantizeOp quantize, int64_t cut);
  LogicalResult partition(QuantizeOp quantize, int64_t cut);
  Value takeShare(Value lhs, int64_t sizeK);
  void partition(MatmulOpInterface matmul, int64_t cut);

  Operation *op;
  ArrayRef<Value> shares;
  StringRef grid;
  IRMapping &mapping;
  ImplicitLocOpBuilder builder;
};

} // namespace

static Type withShape(Type type, ArrayRef<int64_t> shape) {
  if (auto quantized = dyn_cast<QuantizedTensorType>(type))
    return QuantizedTensorType::get(shape, quantized.getExpressedType(),
                                    quantized.getScheme());
  return cast<ShapedType>(type).clone(shape);
}

std::optional<int64_t> Partitioner::findCut(unsigned operand) const {
  ArrayRef<int64_t> whole = getLogicalShape(op->getOperand(operand).getType());
  const int64_t *cut =
      llvm::mismatch(whole, getLogicalShape(shares[operand].getType())).first;
  return cut == whole.end() ? std::nullopt : std::optional(cut - whole.begin());
}

int64_t Partitioner::countRanks(unsigned operand) const {
  int64_t cut = findCut(operand).value_or(0);
  return getLogicalShape(op->getOperand(operand).getType())[cut] /
         getLogicalShape(shares[operand].getType())[cut];
}

Operation *Partitioner::cloneWithShape(ArrayRef<int64_t> shape) {
  Operation *local = builder.clone(*op, mapping);
  local->setOperands(shares);
  local->getResult(0).setType(withShape(op->getResult(0).getType(), shape));
  return local;
}

Value Partitioner::allReduce(Value tensor, ReductionKind kind) {
  return shard::AllReduceOp::create(builder, tensor, grid, {0}, kind);
}

Value Partitioner::map(ValueRange tensors, Type element,
                       function_ref<Value(ValueRange)> compute) {
  Value empty = tensor::EmptyOp::create(
      builder, getLogicalShape(tensors[0].getType()), element);
  return linalg::MapOp::create(
             builder, tensors, empty,
             [&](OpBuilder &body, Location, ValueRange values) {
               OpBuilder::InsertionGuard guard(builder);
               builder.setInsertionPointToEnd(body.getBlock());
               linalg::YieldOp::create(builder, compute(values));
             })
      ->getResult(0);
}

/// Over `axes` of the first operand, on all ranks. The axes stay, with
/// extent 1.
Value Partitioner::reduce(ArrayRef<int64_t> axes, Type element,
                          ReductionKind kind, function_ref<Value(Value)> term) {
  Shape kept, dropped;
  for (auto [axis, extent] :
       llvm::enumerate(getLogicalShape(shares[0].getType()))) {
    bool stays = !llvm::is_contained(axes, axis);
    kept.push_back(stays ? extent : 1);
    if (stays)
      dropped.push_back(extent);
  }
  bool isSum = kind == ReductionKind::Sum;
  Value start = arith::ConstantOp::create(
      builder, builder.getFloatAttr(element, isSum ? 0.0 : -HUGE_VAL));
  Value empty = tensor::EmptyOp::create(builder, dropped, element);
  Value local =
      linalg::ReduceOp::create(
          builder, shares[0],
          linalg::FillOp::create(builder, start, empty).getResults(), axes,
          [&](OpBuilder &body, Location, ValueRange values) {
            OpBuilder::InsertionGuard guard(builder);
            builder.setInsertionPointToEnd(body.getBlock());
            Value next = values[0];
            if (next.getType() != element)
              next = arith::ExtFOp::create(builder, element, next);
            next = term(next);
            linalg::YieldOp::create(
                builder,
                isSum ? Value(arith::AddFOp::create(builder, next, values[1]))
                      : arith::MaximumFOp::create(builder, next, values[1]));
          })
          .getResult(0);
  return ReshapeOp::create(builder, RankedTensorType::get(kept, element),
                           allReduce(local, kind), ValueRange());
}

/// A small tensor whose blocks calibrate as those of the whole source do: it
/// holds their extremes, or their mean magnitudes.
FailureOr<Value> Partitioner::summarize(QuantizeOp quantize, int64_t cut) {
  ArrayRef<int64_t> shape = quantize.getType().getShape();
  Shape block = quantize.getType().getScheme().getBlockExtents(shape.size());
  Shape axes;
  int64_t count = 1;
  for (auto [axis, extent] : llvm::enumerate(block)) {
    if (extent == wholeAxis) {
      axes.push_back(int64_t(axis));
      count *= shape[axis];
    }
  }
  Type f32 = builder.getF32Type(), f64 = builder.getF64Type();
  auto constant = [&](Type type, double value) -> Value {
    return arith::ConstantOp::create(builder,
                                     builder.getFloatAttr(type, value));
  };
  auto negate = [&](ValueRange x) -> Value {
    return arith::NegFOp::create(builder, x[0]);
  };
  auto magnitude = [&](Value x) -> Value {
    return math::AbsFOp::create(builder, x);
  };
  auto findGreatest = [&](function_ref<Value(Value)> term) {
    // MPI doesn't order NaNs, and infinity calibrates as they do.
    return reduce(axes, f32, ReductionKind::Max, [&](Value x) {
      return arith::MinNumFOp::create(builder, term(x),
                                      constant(f32, HUGE_VAL));
    });
  };
  Calibration calibration = quantize.getRecipe().calibration;
  if (calibration == Calibration::SignedMax ||
      calibration == Calibration::Search)
    return op->emitOpError("shares ")
           << stringifyEnum(calibration)
           << " scales across ranks; calibrate with min_max, cut "
              "the other axis, or quantize before splitting";
  if (!takesMean(calibration)) {
    Value least = map(findGreatest(negate), f32, negate);
    Value greatest = findGreatest([](Value x) { return x; });
    return ConcatOp::create(builder, ValueRange{least, greatest}, cut)
        .getResult();
  }
  if (llvm::count(block, 1) + axes.size() != block.size())
    return op->emitOpError("shares ")
           << stringifyEnum(calibration)
           << " scales across ranks, which needs block extents of 1 or *; cut "
              "the other axis, or quantize before splitting";
  Value sums = reduce(axes, f64, ReductionKind::Sum, magnitude);
  Value means = map(sums, f32, [&](ValueRange sum) {
    return arith::TruncFOp::create(
        builder, f32,
        arith::DivFOp::create(builder, sum[0], constant(f64, double(count))));
  });
  if (calibration == Calibration::AbsMean)
    return means;
  auto choose = [&](Value a, Value b, Value ifEqual, Value otherwise) -> Value {
    return arith::SelectOp::create(
        builder,
        arith::CmpFOp::create(builder, arith::CmpFPredicate::OEQ, a, b),
        ifEqual, otherwise);
  };
  Value largest = findGreatest(magnitude);
  Value negatedLeast = findGreatest([&](Value x) {
    return choose(x, constant(f32, 0), constant(f32, -HUGE_VAL),
                  negate(magnitude(x)));
  });
  return map({largest, negatedLeast, means}, f32, [&](ValueRange x) {
    return choose(x[0], negate(x[1]), x[0], x[2]);
  });
}

LogicalResult Partitioner::partition(QuantizeOp quantize, int64_t cut) {
  auto local =
      cast<QuantizeOp>(cloneWithShape(getLogicalShape(shares[0].getType())));
  const Scheme &scheme = local.getType().getScheme();
  bool sharesBlocks =
      scheme.getBlockExtents(local.getType().getRank())[cut] == wholeAxis;
  bool sharesGlobal = scheme.hasGlobal() && !local.getGlobal();
  if (!local.getScales() &&
      scheme.getSuperBlockExtents(local.getType().getRank())[cut] == wholeAxis)
    return op->emitOpError("shares super-blocks across ranks; cut the other "
                           "axis, or quantize before splitting");
  if (local.getScales() || !(sharesBlocks || sharesGlobal))
    return success();

  builder.setInsertionPoint(local);
  FailureOr<Value> source =
      sharesBlocks ? summarize(quantize, cut) : FailureOr<Value>(shares[0]);
  if (failed(source))
    return failure();
  ValueRange found =
      CalibrateOp::create(
          builder, ArrayRef(local.getType().getStorageTypes()).drop_front(),
          *source, local.getGlobal(), local.getType().getSchemeAttr(),
          local.getCalibrationAttr(), local.getScaleRoundingAttr())
          .getResults();
  if (!sharesBlocks) {
    // A global scale only grows with the data.
    Value wide = CastOp::create(
        builder, RankedTensorType::get({}, builder.getF32Type()), found.back());
    Value global = CastOp::create(builder, found.back().getType(),
                                  allReduce(wide, ReductionKind::Max));
    local.getGlobalMutable().assign(global);
    return success();
  }
  local.removeCalibrationAttr();
  local.getScalesMutable().assign(found[0]);
  if (scheme.hasZeros())
    local.getZerosMutable().assign(found[1]);
  if (scheme.hasGlobal())
    local.getGlobalMutable().assign(found.back());
  return success();
}

/// This rank's `sizeK` columns of quantized activations.
Value Partitioner::takeShare(Value lhs, int64_t sizeK) {
  Shape shape(getLogicalShape(lhs.getType()));
  shape.back() = sizeK;
  Value rank = shard::ProcessLinearIndexOp::create(
      builder, builder.getIndexType(), grid);
  Value offset = arith::MulIOp::create(
      builder, rank, arith::ConstantIndexOp::create(builder, sizeK));
  Shape offsets(shape.size(), 0);
  offsets.back() = dynamicExtent;
  return SliceOp::create(builder, withShape(lhs.getType(), shape), lhs, offset,
                         getDynamic(shape, getExtents(builder, lhs)),
                         ValueRange(), offsets, shape, Shape(shape.size(), 1),
                         /*aligned=*/true);
}

void Partitioner::partition(MatmulOpInterface matmul, int64_t cut) {
  ArrayRef<int64_t> weights = getLogicalShape(shares[1].getType());
  auto type = cast<RankedTensorType>(matmul.getResult().getType());
  Shape shape(type.getShape());
  if ((cut + 1 == int64_t(weights.size())) != matmul.getTransposeRhs()) {
    shape.back() = weights[cut];
    cloneWithShape(shape);
    return;
  }
  Value lhs = findCut(0) ? shares[0] : takeShare(shares[0], weights[cut]);
  Operation *local = cloneWithShape(shape);
  local->setOperand(0, lhs);
  // The result narrows last.
  local->getResult(0).setType(type.clone(builder.getF32Type()));
  Value sum = allReduce(local->getResult(0), ReductionKind::Sum);
  mapping.map(matmul.getResult(),
              sum.getType() == type ? sum : CastOp::create(builder, type, sum));
}

LogicalResult Partitioner::run() {
  auto matmul = dyn_cast<MatmulOpInterface>(op);
  std::optional<int64_t> cut = findCut(matmul ? 1 : 0);
  Shape shape(getLogicalShape(op->getResult(0).getType()));
  if (matmul && (cut ? !isa<RankedTensorType>(matmul.getResult().getType())
                     : findCut(0).has_value()))
    return op->emitOpError("can't be partitioned so; expected a cut of its "
                           "right side, and a float result");
  if (!cut) {
    cloneWithShape(shape);
    return success();
  }
  if (matmul) {
    partition(matmul, *cut);
    return success();
  }
  if (auto quantize = dyn_cast<QuantizeOp>(op))
    return partition(quantize, *cut);
  if (auto permute = dyn_cast<PermuteOp>(op))
    cut = llvm::find(permute.getAxes(), *cut) - permute.getAxes().begin();
  shape[*cut] /= countRanks(0);
  cloneWithShape(shape);
  return success();
}

namespace {
template <typename OpTy>
struct ShardingModel
    : shard::ShardingInterface::ExternalModel<ShardingModel<OpTy>, OpTy> {
  LogicalResult partition(Operation *op, ArrayRef<Value> shares,
                          ArrayRef<shard::Sharding> operands,
                          ArrayRef<shard::Sharding> results, IRMapping &mapping,
                          SymbolTableCollection &, OpBuilder &builder) const {
    StringRef grid;
    for (const shard::Sharding &sharding :
         llvm::concat<const shard::Sharding>(operands, results))
      grid = sharding ? sharding.getGrid() : grid;
    return Partitioner(op, shares, grid, mapping, builder).run();
  }
};
} // namespace

template <typename... Ops>
static void attachModels(MLIRContext *context) {
  (Ops::template attachInterface<ShardingModel<Ops>>(*context), ...);
}

void qnt::registerShardingModels(DialectRegistry &registry) {
  registry.addExtension(
      +[](MLIRContext *context, QntDialect *, shard::ShardDialect *) {
        context->loadDialect<linalg::LinalgDialect, math::MathDialect>();
        attachModels<QuantizeOp, AssembleOp, PackOp, UnpackOp, CastOp,
                     PermuteOp, MatmulOp, TernaryMatmulOp>(context);
      });
}
