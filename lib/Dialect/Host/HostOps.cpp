//===- HostOps.cpp - Ops of the code that calls kernels -------------------===//

#include "HostOps.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qnt;

#include "Dialect/Host/HostInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "Dialect/Host/HostOps.cpp.inc"

void QntDialect::registerHostOps() {
  addOperations<
#define GET_OP_LIST
#include "Dialect/Host/HostOps.cpp.inc"
      >();
}

bool qnt::affectsOnlyContext(Operation *op) {
  if (!isa<RuntimeCallInterface>(op))
    return false;
  auto effects = getEffectsRecursively(op);
  return effects && llvm::all_of(*effects, [](const auto &effect) {
           return isa<ContextResource>(effect.getResource());
         });
}

qnt_memory qnt::getMemory(Operation *op) {
  return TargetAttr::lookUp(op).isGpu() ? QNT_CUDA : QNT_HOST;
}

LogicalResult HostBufferOp::verify() {
  if (getType().getLayout().isIdentity() &&
      getSizes().size() == getType().getNumDynamicDims())
    return success();
  return emitOpError("expected a row-major memref and its dynamic extents");
}

static LogicalResult foldDimOfBuffer(memref::DimOp op,
                                     PatternRewriter &rewriter) {
  auto buffer = op.getSource().getDefiningOp<HostBufferOp>();
  std::optional<int64_t> axis = op.getConstantIndex();
  if (!buffer || !axis || *axis < 0 || *axis >= buffer.getType().getRank() ||
      !buffer.getType().isDynamicDim(*axis))
    return failure();
  rewriter.replaceOp(
      op, buffer.getSizes()[buffer.getType().getDynamicDimIndex(*axis)]);
  return success();
}

void HostBufferOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                               MLIRContext *) {
  patterns.add(foldDimOfBuffer);
}

OpFoldResult HostAddressOp::fold(FoldAdaptor) {
  if (auto buffer = getBuffer().getDefiningOp<HostBufferOp>())
    return buffer.getAddress();
  return succeeded(memref::foldMemRefCast(*this)) ? getResult() : Value();
}

LogicalResult HostRequireOp::canonicalize(HostRequireOp op,
                                          PatternRewriter &rewriter) {
  if (!matchPattern(op.getCondition(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}
