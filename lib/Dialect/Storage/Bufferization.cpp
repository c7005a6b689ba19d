//===- Bufferization.cpp - How upstream bufferizes the storage ops --------===//

#include "Dialect/Host/HostCode.h"
#include "Dialect/Host/HostOps.h"
#include "StorageOps.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace mlir::qnt;

/// Replaces each tensor by its buffer.
static LogicalResult takeBuffers(RewriterBase &rewriter,
                                 MutableArrayRef<Value> operands,
                                 const BufferizationOptions &options,
                                 BufferizationState &state) {
  for (Value &operand : operands) {
    if (!isa<TensorType>(operand.getType()))
      continue;
    FailureOr<Value> buffer = getBuffer(rewriter, operand, options, state);
    if (failed(buffer))
      return failure();
    operand = *buffer;
  }
  return success();
}

namespace {

template <typename OpTy>
struct StorageModel
    : DstBufferizableOpInterfaceExternalModel<StorageModel<OpTy>, OpTy> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState &) const {
    return isa<StorageInsertOp>(op) || !cast<OpTy>(op).isDpsInit(&operand);
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    SmallVector<Value> operands(op->getOperands());
    if (failed(takeBuffers(rewriter, operands, options, state)))
      return failure();
    auto onBuffers =
        cast<OpTy>(cloneWithoutRegions(rewriter, op, {}, operands));
    for (auto [from, to] : llvm::zip(op->getRegions(), onBuffers->getRegions()))
      rewriter.inlineRegionBefore(from, to, to.end());
    replaceOpWithBufferizedValues(rewriter, op, onBuffers.getOutputs());
    return success();
  }
};

// MLIR's models replace methods by shadowing them.
// NOLINTBEGIN(bugprone-derived-method-*, bugprone-crtp-*)

/// What the ops have in common that read their tensors, and alias none.
template <typename Model, typename OpTy>
struct ReadingModel : BufferizableOpInterface::ExternalModel<Model, OpTy> {
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }
};

struct ViewModel : ReadingModel<ViewModel, ViewOp> {
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *op, OpOperand &,
                                      const AnalysisState &) const {
    return {{op->getResult(0), BufferRelation::Unknown}};
  }
  FailureOr<BufferLikeType> getBufferType(Operation *, Value value,
                                          const BufferizationOptions &,
                                          const BufferizationState &,
                                          SmallVector<Value> &) const {
    return cast<BufferLikeType>(getMemRefTypeWithStaticIdentityLayout(
        cast<TensorType>(value.getType())));
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    auto view = cast<ViewOp>(op);
    FailureOr<Value> source =
        getBuffer(rewriter, view.getSource(), options, state);
    if (failed(source))
      return failure();
    ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
    Type pointer = builder.getType<LLVM::LLVMPointerType>();
    Value address = HostAddressOp::create(builder, pointer, *source);
    if (!matchPattern(view.getOffset(), m_Zero())) {
      unsigned bytes =
          getInfo(getStorageParts(view.getType())[0].element).bytes;
      address = LLVM::GEPOp::create(
          builder, pointer, builder.getIntegerType(8 * bytes), address,
          ValueRange(
              castIndex(builder, view.getOffset(), builder.getI64Type())));
    }
    replaceOpWithNewBufferizedOp<HostBufferOp>(
        rewriter, op, getMemRefTypeWithStaticIdentityLayout(view.getType()),
        address, view.getSizes());
    return success();
  }
};

struct ClaimModel : ReadingModel<ClaimModel, ClaimOp> {
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return true;
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    FailureOr<Value> buffer =
        getBuffer(rewriter, op->getOperand(0), options, state);
    if (succeeded(buffer))
      rewriter.replaceOp(op, *buffer);
    return buffer;
  }
};

struct AssignModel : ReadingModel<AssignModel, AssignOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    SmallVector<Value> operands(op->getOperands());
    if (failed(takeBuffers(rewriter, operands, options, state)))
      return failure();
    rewriter.replaceOpWithNewOp<AssignOp>(op, TypeRange(), operands);
    return success();
  }
};

// NOLINTEND(bugprone-derived-method-*, bugprone-crtp-*)

} // namespace

void qnt::registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QntDialect *) {
    ViewOp::attachInterface<ViewModel>(*context);
    ClaimOp::attachInterface<ClaimModel>(*context);
    AssignOp::attachInterface<AssignModel>(*context);
    forEachStorageOpType([&](auto op) {
      using OpTy = decltype(op);
      OpTy::template attachInterface<StorageModel<OpTy>>(*context);
    });
  });
}
