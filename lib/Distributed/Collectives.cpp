//===- Collectives.cpp - From the shard dialect to mpi --------------------===//

#include "Dialect/Host/Extents.h"
#include "Dialect/Storage/StorageOps.h"
#include "Passes.h"
#include "mlir/Conversion/ShardToMPI/ShardToMPI.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/DLTI/DLTI.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MPI/IR/MPI.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Shard/Transforms/Simplifications.h"
#include "mlir/Dialect/Shard/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_EXPANDCOLLECTIVESPASS
#define GEN_PASS_DEF_COLLECTIVESTOMPIPASS
#include "Distributed/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// Each rank puts its share among zeros, and all are summed. Float zeros are
/// negative, since x + -0 is x even where x is a zero of either sign.
static LogicalResult expandAllGather(shard::AllGatherOp op,
                                     PatternRewriter &rewriter) {
  auto share = dyn_cast<RankedTensorType>(op.getInput().getType());
  auto whole = cast<ShapedType>(op.getType());
  int64_t axis = op.getGatherAxis().getSExtValue();
  if (!share || share.isDynamicDim(axis) || whole.isDynamicDim(axis) ||
      share.getDimSize(axis) == 0)
    return failure();
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  Type element = share.getElementType();
  Type wide =
      element.isF16() || element.isBF16() ? builder.getF32Type() : element;
  Shape shape(share.getShape());
  shape.insert(shape.begin() + axis, whole.getDimSize(axis) / shape[axis]);
  Extents sizes =
      getDynamic(share.getShape(), getExtents(builder, op.getInput()));
  Value empty = tensor::EmptyOp::create(builder, shape, wide, sizes);
  Value rank = shard::ProcessLinearIndexOp::create(
      builder, builder.getIndexType(), op.getGrid());
  AffineMap all = builder.getMultiDimIdentityMap(shape.size());
  Value placed =
      linalg::GenericOp::create(
          builder, empty.getType(), op.getInput(), empty,
          ArrayRef{all.dropResult(axis), all},
          SmallVector(shape.size(), utils::IteratorType::parallel),
          [&](OpBuilder &nested, Location loc, ValueRange values) {
            ImplicitLocOpBuilder body(loc, nested);
            Value mine = values[0];
            if (wide != element)
              mine = arith::ExtFOp::create(body, wide, mine);
            Value isMine = arith::CmpIOp::create(
                body, arith::CmpIPredicate::eq,
                linalg::IndexOp::create(body, axis), rank);
            Value zero = arith::ConstantOp::create(
                body, isa<FloatType>(wide) ? body.getFloatAttr(wide, -0.0)
                                           : body.getZeroAttr(wide));
            linalg::YieldOp::create(
                body, Value(arith::SelectOp::create(body, isMine, mine, zero)));
          })
          .getResult(0);
  Value result =
      shard::AllReduceOp::create(builder, placed, op.getGrid(),
                                 op.getGridAxes(), shard::ReductionKind::Sum);
  result = ReshapeOp::create(builder, whole.clone(wide), result, sizes);
  if (wide != element)
    result = CastOp::create(builder, whole, result);
  rewriter.replaceOp(op, result);
  return success();
}

/// MPI has no floats of 16 bits, and sums lose less in `f32`.
static LogicalResult widenAllReduce(shard::AllReduceOp op,
                                    PatternRewriter &rewriter) {
  auto type = dyn_cast<RankedTensorType>(op.getInput().getType());
  if (!type || type != op.getType() ||
      !isa<Float16Type, BFloat16Type>(type.getElementType()))
    return failure();
  Value wide = CastOp::create(rewriter, op.getLoc(),
                              type.clone(rewriter.getF32Type()), op.getInput());
  rewriter.replaceOpWithNewOp<CastOp>(
      op, type,
      shard::AllReduceOp::create(rewriter, op.getLoc(), wide, op.getGrid(),
                                 op.getGridAxes(), op.getReduction()));
  return success();
}

/// Its numbers are those of `ncclDataType_t` and `ncclRedOp_t`.
static void callNccl(ImplicitLocOpBuilder &builder, shard::AllReduceOp op,
                     Value from, Value to, Value count) {
  using Kind = shard::ReductionKind;
  Type element = getElementTypeOrSelf(op.getType());
  int64_t type = element.isF32()         ? 7
                 : element.isF64()       ? 8
                 : element.isInteger(32) ? 2
                                         : 4;
  static constexpr std::array kinds = {Kind::Sum, Kind::Product, Kind::Max,
                                       Kind::Min};
  HostNcclAllReduceOp::create(
      builder, from, to, count, arith::ConstantIndexOp::create(builder, type),
      arith::ConstantIndexOp::create(
          builder, llvm::find(kinds, op.getReduction()) - kinds.begin()));
}

/// Upstream's lowering leaks a communicator in each call, and misreads dynamic
/// extents.
static LogicalResult lowerAllReduce(shard::AllReduceOp op) {
  using Kind = shard::ReductionKind;
  using Mpi = mpi::MPI_ReductionOpEnum;
  auto type = dyn_cast<RankedTensorType>(op.getInput().getType());
  std::optional<Mpi> how;
  for (auto [kind, equal] : {std::pair(Kind::Sum, Mpi::MPI_SUM),
                             {Kind::Max, Mpi::MPI_MAX},
                             {Kind::Min, Mpi::MPI_MIN},
                             {Kind::Product, Mpi::MPI_PROD}})
    how = op.getReduction() == kind ? equal : how;
  if (!type || type != op.getType() || !how || op.getGridAxes().size() != 1 ||
      !type.getElementType().isSignlessIntOrFloat() ||
      !llvm::is_contained({32U, 64U}, type.getElementTypeBitWidth()))
    return op.emitOpError("can't be compiled; expected a sum, max, min or "
                          "product of 32- or 64-bit elements over the grid");
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Extents extents = getExtents(builder, op.getInput());
  Value count = multiply(builder, extents);
  require(builder,
          "MPI counts in 32 bits, so an all_reduce's size must be under",
          arith::CmpIPredicate::ult, count,
          arith::ConstantIndexOp::create(builder, INT32_MAX));
  auto buffer = MemRefType::get(type.getShape(), type.getElementType());
  Value from = bufferization::ToBufferOp::create(builder, buffer, op.getInput(),
                                                 /*read_only=*/true);
  Value to = memref::AllocOp::create(builder, buffer,
                                     getDynamic(type.getShape(), extents));
  auto locate = [&](Value memory) -> Value {
    return HostAddressOp::create(
        builder, builder.getType<LLVM::LLVMPointerType>(), memory);
  };
  auto flatten = [&](Value address) -> Value {
    return HostBufferOp::create(builder, buffer.clone({dynamicExtent}), address,
                                count);
  };
  from = locate(from);
  if (TargetAttr::lookUp(op).isGpu()) {
    callNccl(builder, op, from, locate(to), count);
  } else {
    Value world =
        mpi::CommWorldOp::create(builder, builder.getType<mpi::CommType>());
    from = flatten(from);
    mpi::AllReduceOp::create(builder, Type(), from, flatten(locate(to)), *how,
                             world);
  }
  op.replaceAllUsesWith(
      bufferization::ToTensorOp::create(builder, type, to, /*restrict=*/true)
          .getResult());
  op.erase();
  return success();
}

void qnt::nameMpi(ModuleOp module, StringRef implementation) {
  Builder builder(module);
  module->setAttr("mpi.dlti",
                  MapAttr::get(module.getContext(),
                               {DataLayoutEntryAttr::get(
                                   builder.getStringAttr("MPI:Implementation"),
                                   builder.getStringAttr(implementation))}));
}

static void requireRanks(func::FuncOp function, int64_t ranks) {
  auto builder =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  Value world =
      mpi::CommWorldOp::create(builder, builder.getType<mpi::CommType>());
  Value size =
      mpi::CommSizeOp::create(builder, Type(), builder.getI32Type(), world)
          .getSize();
  requireEqual(
      builder, "the number of MPI ranks",
      arith::IndexCastOp::create(builder, builder.getIndexType(), size),
      arith::ConstantIndexOp::create(builder, ranks));
}

namespace {

struct ExpandCollectivesPass
    : qnt::impl::ExpandCollectivesPassBase<ExpandCollectivesPass> {
  using Base::Base;

  void runOnOperation() override {
    auto grids = getOperation().getOps<shard::GridOp>();
    if (grids.empty())
      return markAllAnalysesPreserved();
    shard::GridOp grid = *grids.begin();
    if (!llvm::hasSingleElement(grids) || grid.getRank() != 1 ||
        grid.getShape()[0] == dynamicExtent) {
      emitError(grid.getLoc(), "can't compile this grid; expected one grid of "
                               "one static axis");
      return signalPassFailure();
    }
    // Upstream assumes MPICH too, but reports an error first.
    if (failed(dlti::query(getOperation(), {"MPI:Implementation"})))
      nameMpi(getOperation(), "MPICH");
    RewritePatternSet patterns(&getContext());
    SymbolTableCollection symbols;
    shard::populateAllOpLoweringPatterns(patterns, symbols);
    shard::populateFoldingPatterns(patterns, symbols);
    patterns.add(expandAllGather).add(widenAllReduce);
    (void)applyPatternsGreedily(getOperation(), std::move(patterns));
  }
};

struct CollectivesToMpiPass
    : qnt::impl::CollectivesToMpiPassBase<CollectivesToMpiPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<shard::GridOp> grids(module.getOps<shard::GridOp>());
    if (grids.size() != 1 || grids[0].getRank() != 1)
      return markAllAnalysesPreserved();
    OpPassManager upstream(ModuleOp::getOperationName());
    upstream.addPass(createConvertShardToMPIPass());
    if (module
            .walk([](shard::AllReduceOp op) -> WalkResult {
              return lowerAllReduce(op);
            })
            .wasInterrupted() ||
        failed(runPipeline(upstream, module)))
      return signalPassFailure();
    for (auto function : module.getOps<func::FuncOp>())
      if (!function.isExternal())
        requireRanks(function, grids[0].getShape()[0]);
    if (SymbolTable::symbolKnownUseEmpty(grids[0], module))
      grids[0].erase();
  }
};

} // namespace
