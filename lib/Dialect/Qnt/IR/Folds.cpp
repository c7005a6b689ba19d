//===- Folds.cpp - Folds and canonical forms of the public ops ------------===//

#include "Layout.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::qnt;

/// Only the last of several changes of store counts. The op stays even when it
/// changes nothing, if its source might have padding to clear.
template <typename OpTy>
static OpFoldResult foldChangeOfStore(OpTy op) {
  Value source = op.getSource();
  Operation *producer = source.getDefiningOp();
  if (source.getType() == op.getType() &&
      (!op.getType().getScheme().isPacked() ||
       isa_and_present<QuantizeOp, PackOp, FillOp>(producer) ||
       LayoutOperands::of(producer)))
    return source;
  if (!isa_and_present<PackOp, UnpackOp>(producer) ||
      getLogicalShape(producer->getOperand(0).getType()) !=
          getLogicalShape(source.getType()))
    return {};
  op.getSourceMutable().set(producer->getOperand(0));
  return op.getResult();
}

OpFoldResult PackOp::fold(FoldAdaptor) { return foldChangeOfStore(*this); }
OpFoldResult UnpackOp::fold(FoldAdaptor) { return foldChangeOfStore(*this); }

/// Quantizing straight into the packed store saves a pass over memory.
static LogicalResult fuseIntoQuantize(PackOp op, PatternRewriter &rewriter) {
  auto quantize = op.getSource().getDefiningOp<QuantizeOp>();
  if (!quantize || !quantize->hasOneUse())
    return rewriter.notifyMatchFailure(op, "the unpacked codes are needed");
  if (quantize.getType().getShape() != op.getType().getShape())
    return rewriter.notifyMatchFailure(op, "the op checks an extent");
  rewriter.modifyOpInPlace(quantize,
                           [&] { quantize.getResult().setType(op.getType()); });
  rewriter.replaceOp(op, quantize);
  return success();
}

void PackOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                         MLIRContext *) {
  patterns.add(fuseIntoQuantize);
}

/// Whether the shapes of an `assemble` need no check at run time.
static bool isCheckedStatically(AssembleOp op) {
  return op.getSizes().empty() && llvm::equal(op.getStorage().getTypes(),
                                              op.getType().getStorageTypes());
}

LogicalResult DisassembleOp::fold(FoldAdaptor,
                                  SmallVectorImpl<OpFoldResult> &results) {
  auto assemble = getSource().getDefiningOp<AssembleOp>();
  if (!assemble || !isCheckedStatically(assemble) ||
      !llvm::equal(assemble.getStorage().getTypes(), getResultTypes()))
    return failure();
  llvm::append_range(results, assemble.getStorage());
  return success();
}

OpFoldResult DimOp::fold(FoldAdaptor) {
  int64_t extent = getSource().getType().getShape()[getAxis()];
  if (extent == dynamicExtent)
    return {};
  return IntegerAttr::get(getType(), extent);
}

static LogicalResult readBeforeCast(tensor::ExtractOp op,
                                    PatternRewriter &rewriter) {
  auto cast = op.getTensor().getDefiningOp<tensor::CastOp>();
  if (!op->hasAttr(QntDialect::lenientAttrName) || !cast ||
      !isa<RankedTensorType>(cast.getSource().getType()))
    return failure();
  rewriter.modifyOpInPlace(
      op, [&] { op.getTensorMutable().set(cast.getSource()); });
  return success();
}

void QntDialect::getCanonicalizationPatterns(
    RewritePatternSet &patterns) const {
  // It must come before upstream's, which would drop the attribute.
  patterns.add(readBeforeCast, /*benefit=*/2);
}
