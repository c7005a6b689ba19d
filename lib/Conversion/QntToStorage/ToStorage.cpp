//===- ToStorage.cpp - Splitting quantized tensors into their storage -----===//

#include "Conversion/Passes.h"
#include "Dialect/Host/HostOps.h"
#include "Interpreter/Evaluate.h"
#include "Kernel/Ops/Matmul/Problem.h"
#include "Lowerings.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_TOSTORAGEPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

/// The extents that an op's only operand and its result share.
static Extents getSharedExtents(StorageBuilder &builder, Operation *op) {
  return builder.refine(getExtents(builder, op->getOperand(0)),
                        getLogicalShape(op->getResult(0).getType()),
                        "the source");
}

static void lowerDequantize(DequantizeOp op) {
  StorageBuilder builder(op);
  Extents extents = getSharedExtents(builder, op);
  Values storage = builder.getParts(op.getSource());
  Value output = builder.allocate(extents, op.getType().getElementType());
  builder.replace(builder.emit<StorageDecodeOp>(
                      {storage}, output, extents,
                      [&](StorageDecodeOp decode) {
                        decode.setSchemeAttr(
                            op.getSource().getType().getSchemeAttr());
                      }),
                  extents);
}

static void lowerCast(CastOp op) {
  StorageBuilder builder(op);
  Extents extents = getSharedExtents(builder, op);
  Value output = builder.allocate(extents, op.getType().getElementType());
  builder.replace(builder.emit<StorageCastOp>({op.getSource()}, output, extents,
                                              [](StorageCastOp) {}),
                  extents);
}

template <typename OpTy>
static void lowerChangeOfStore(OpTy op) {
  StorageBuilder builder(op);
  Extents extents = getSharedExtents(builder, op);
  Values storage = builder.getParts(op.getSource());
  Value codes = builder.allocate(op.getType().getStorageParts()[0], extents);
  storage[0] = builder.emit<StorageChangeStoreOp>(
      {storage[0]}, codes, extents, [&](StorageChangeStoreOp change) {
        change.setSchemeAttr(op.getSource().getType().getSchemeAttr());
        change.setResultSchemeAttr(op.getType().getSchemeAttr());
      })[0];
  builder.replace(storage, extents);
}

static void lowerRepack(RepackOp op) {
  StorageBuilder builder(op);
  Extents extents = getSharedExtents(builder, op);
  Values storage = builder.getParts(op.getSource());
  Values outputs = builder.allocateParts(op.getType(), extents);
  builder.replace(builder.emit<StorageRepackOp>(
                      {storage}, outputs, extents,
                      [&](StorageRepackOp repack) {
                        repack.setSchemeAttr(op.getType().getSchemeAttr());
                        repack.setLayoutAttr(op.getType().getLayoutAttr());
                      }),
                  extents);
}

static void lowerConstant(ConstantOp op) {
  StorageBuilder builder(op);
  Values storage;
  for (ElementsAttr part : op.getStorage())
    storage.push_back(arith::ConstantOp::create(builder, part));
  builder.replace(storage, getExtents(builder, op.getType().getShape(), {}));
}

static void checkAssemble(AssembleOp op) {
  StorageBuilder builder(op);
  Extents extents = builder.checkSizes(op.getSizes());
  for (auto [part, tensor] :
       llvm::zip(op.getType().getStorageParts(), op.getStorage()))
    builder.check(tensor, part, extents);
}

static void checkDisassemble(DisassembleOp op) {
  StorageBuilder builder(op);
  Extents extents = getExtents(builder, op.getSource());
  for (auto [part, type] : llvm::zip(op.getSource().getType().getStorageParts(),
                                     op.getResultTypes()))
    builder.refine(getExtents(builder, part, extents), getLogicalShape(type),
                   "the " + part.name);
}

/// Upstream trusts a cast, but kernels would then read past a buffer's end.
static void checkCast(tensor::CastOp op) {
  StorageBuilder builder(op);
  if (op.getSource().getType().hasRank() && op.getType().hasRank())
    getSharedExtents(builder, op);
}

/// Erases an op that kernels have taken in, whose extents are still asked for.
static bool dropAllButExtents(Operation *op) {
  StorageBuilder builder(op);
  Value result = op->getResult(0);
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    replaceDims(result, getExtents(builder, generic.getOutputs()[0]));
  else if (LayoutOperands::of(op))
    replaceDims(result, checkLayoutOp(op));
  else if (auto matmul = dyn_cast<MatmulOpInterface>(op))
    resolveDims(matmul);
  if (!op->use_empty())
    return false;
  op->erase();
  return true;
}

/// Forwards the operands of an `assemble` to the ops that take it apart.
static void cancel(AssembleOp assemble) {
  for (Operation *user : llvm::make_early_inc_range(assemble->getUsers())) {
    StorageBuilder builder(user);
    if (auto dim = dyn_cast<DimOp>(user)) {
      builder.replace(getExtents(builder, assemble.getType().getShape(),
                                 assemble.getSizes())[dim.getAxis()]);
    } else if (isa<DisassembleOp>(user)) {
      Values storage;
      for (auto [type, part] :
           llvm::zip(user->getResultTypes(), assemble.getStorage()))
        storage.push_back(builder.castTo(type, part));
      builder.replace(storage);
    }
  }
  if (assemble->use_empty())
    assemble.erase();
}

/// Each layer of a decoder checks the same positions, and on a GPU each check
/// is a launch.
static void shareChecks(Operation *root) {
  IRRewriter rewriter(root->getContext());
  DominanceInfo dominance(root);
  eliminateCommonSubExpressions(rewriter, dominance, root);
  DenseMap<Value, SmallVector<StorageCheckIndicesOp, 2>> made;
  root->walk([&](StorageCheckIndicesOp op) {
    for (StorageCheckIndicesOp earlier : made[op.getIndices()])
      if (earlier.getSubject() == op.getSubject() &&
          llvm::equal(earlier.getLimits(), op.getLimits()) &&
          dominance.properlyDominates(earlier, op))
        return rewriter.replaceOp(op, earlier);
    made[op.getIndices()].push_back(op);
  });
}

namespace {
struct ToStoragePass : qnt::impl::ToStoragePassBase<ToStoragePass> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk(decomposeForStorage);
    SmallVector<MatmulOpInterface> matmuls;
    getOperation()->walk([&](MatmulOpInterface op) { matmuls.push_back(op); });
    llvm::for_each(llvm::reverse(matmuls), resolveDims);

    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (op->getParentOfType<StorageOpInterface>())
        return;
      if (isa_and_present<QntDialect>(op->getDialect()) ||
          isa<tensor::CastOp, linalg::GenericOp, tensor::InsertSliceOp>(op) ||
          isBufferOp(op) || isScatter(op))
        ops.push_back(op);
    });
    // Users go first, so that they can still see and fuse their producers.
    for (Operation *op : llvm::reverse(ops))
      lower(op);

    SmallVector<AssembleOp> assembles;
    getOperation()->walk([&](AssembleOp op) { assembles.push_back(op); });
    llvm::for_each(assembles, cancel);
    if (allElementwise)
      shareChecks(getOperation());
  }

  void lower(Operation *op) {
    if (isOpTriviallyDead(op) && !isa<memref::SubViewOp>(op))
      return op->erase();
    if (op->getNumResults() == 1 &&
        isa<TensorType>(op->getResult(0).getType()) && !op->use_empty() &&
        getElementUses(op->getResult(0)).empty() && dropAllButExtents(op))
      return;
    TypeSwitch<Operation *>(op)
        .Case(lowerCalibrate)
        .Case(lowerQuantize)
        .Case(lowerFlattenScales)
        .Case(lowerDequantize)
        .Case(lowerChangeOfStore<PackOp>)
        .Case(lowerChangeOfStore<UnpackOp>)
        .Case(lowerRepack)
        .Case(lowerConstant)
        .Case(checkAssemble)
        .Case(checkDisassemble)
        .Case(checkCast)
        .Case(lowerFill)
        .Case(lowerCast)
        .Case(checkSubview)
        .Case(checkBufferCast)
        .Case([&](memref::AllocOp alloc) {
          StorageBuilder(alloc).checkSizes(alloc.getDynamicSizes());
        })
        .Case([](bufferization::ToTensorOp read) { read.setRestrict(true); })
        .Case<ArgmaxOp, ArgminOp>(
            [](auto search) { lowerArgExtreme(search, search.getAxis()); })
        .Case(lowerLookup)
        .Case([&](UpdateOp update) { lowerUpdate(update, allElementwise); })
        .Case([&](AttentionOp attention) {
          lowerAttention(attention, allElementwise);
        })
        .Case([&](MatmulOpInterface matmul) {
          lowerMatmul(matmul, getFusion(matmul));
        })
        .Default([&](Operation *) { lowerOther(op); });
  }

  LhsFusion getFusion(MatmulOpInterface matmul) const {
    if (!fuseActivations)
      return LhsFusion::None;
    bool fits = getMemory(matmul) == QNT_HOST ||
                isHeldByBlock(MatmulProblem(matmul).sizeK);
    return allElementwise && fits ? LhsFusion::Prologue : LhsFusion::Quantize;
  }

  void lowerOther(Operation *op) {
    if (auto permute = dyn_cast<PermuteOp>(op);
        allElementwise && permute && findTransposedAttention(permute))
      return;
    if (std::optional<LayoutOperands> layout = LayoutOperands::of(op))
      return lowerLayoutOp(op, *layout, allElementwise);
    if (std::optional<Epilogue> epilogue = expectedToOptional(Epilogue::of(op));
        fuseEpilogues && epilogue)
      return lowerMatmul(epilogue->matmul, getFusion(epilogue->matmul),
                         &*epilogue);
    // Other ops are the host's, unless it asks.
    if (!allElementwise)
      return;
    if (auto insert = dyn_cast<tensor::InsertSliceOp>(op);
        insert && llvm::all_of(op->getOperandTypes(), isPassable))
      lowerInsertSlice(insert);
    else if (isScatter(op))
      lowerScatter(cast<tensor::ScatterOp>(op));
    else if (auto generic = dyn_cast<linalg::GenericOp>(op);
             generic && !errorToBool(checkComputable(op)))
      lowerGeneric(generic);
  }
};
} // namespace
