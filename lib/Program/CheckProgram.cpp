//===- CheckProgram.cpp - Refusing what the pipelines can't compile -------===//

#include "Dialect/Qnt/IR/Constants.h"
#include "Dialect/Storage/Elementwise.h"
#include "Dialect/Storage/StorageOps.h"
#include "Format/Limits.h"
#include "Interpreter/Evaluate.h"
#include "Interpreter/FrontEnds.h"
#include "Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_CHECKPROGRAMPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static LogicalResult checkSize(Value value) {
  auto quantized = dyn_cast<QuantizedTensorType>(value.getType());
  auto plain = dyn_cast<ShapedType>(value.getType());
  if (!quantized && !(plain && plain.hasRank()))
    return success();
  ArrayRef<int64_t> shape = quantized ? quantized.getShape() : plain.getShape();
  if (shape.size() <= mostAxes && hasSafeSize(shape))
    return success();
  return emitError(value.getLoc(), "can't compile a tensor of shape ")
         << formatShape(shape) << "; expected at most " << mostAxes
         << " axes, whose extents multiply to less than 2^53";
}

static LogicalResult checkSizes(ValueRange values) {
  return success(llvm::all_of(
      values, [](Value value) { return succeeded(checkSize(value)); }));
}

static LogicalResult checkSignature(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc(), "can't compile @")
           << function.getName() << "; expected a body of one block";
  SmallVector<Type> types(function.getArgumentTypes());
  llvm::erase_if(types, isBuffer);
  llvm::append_range(types, function.getResultTypes());
  for (Type type : types)
    if (!isPassable(type))
      return emitError(function.getLoc(), "can't pass ")
             << type << " to or from @" << function.getName()
             << "; expected !qnt.tensor, or a ranked tensor or scalar of "
                "floats or of 8- to 64-bit integers, or as an argument a "
                "strided memref of those";
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (isBuffer(type) &&
        function.getArgAttr(index, QntDialect::weightAttrName))
      return emitError(function.getLoc(), "argument ")
             << index
             << " is a memref, which is written into and so can't be a weight; "
                "pass a tensor";
  return checkSizes(function.getArguments());
}

static LogicalResult checkData(Operation *op) {
  for (NamedAttribute attribute : op->getAttrDictionary())
    if (auto elements = dyn_cast<ElementsAttr>(attribute.getValue()))
      if (failed(report(readElements(elements).takeError(),
                        [&] { return op->emitOpError(); })))
        return failure();
  return success();
}

/// LLVM computes with no float narrower than 16 bits.
static bool computesOnMinifloats(Operation *op) {
  auto isMinifloat = [](Type type) {
    return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 16;
  };
  return !isa<arith::BitcastOp>(op) &&
         (llvm::any_of(op->getOperandTypes(), isMinifloat) ||
          llvm::any_of(op->getResultTypes(), isMinifloat));
}

static LogicalResult checkCall(func::CallOp op) {
  if (!SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op,
                                                          op.getCalleeAttr())
           .isExternal())
    return op.emitOpError("can't be inlined, and so can't be compiled; call "
                          "only functions that don't recurse");
  auto isTensor = [](Type type) {
    return isPassable(type) && !type.isIntOrIndexOrFloat();
  };
  if (llvm::all_of(op.getOperandTypes(), isPassable) &&
      llvm::all_of(op.getResultTypes(), isTensor))
    return success();
  return op.emitOpError("can't call a C function of these types; pass it "
                        "tensors and scalars, and have it give tensors");
}

static LogicalResult checkOp(Operation *op) {
  if (failed(checkSizes(op->getResults())))
    return failure();
  if (isa<ConstantOp>(op) ||
      (isa<arith::ConstantOp>(op) && isPassable(op->getResult(0).getType())))
    return checkData(op);
  if (isa<linalg::GenericOp>(op))
    return report(checkComputable(op),
                  [&] { return op->emitOpError("can't be compiled: "); });
  if (auto call = dyn_cast<func::CallOp>(op))
    return checkCall(call);
  bool hasPlainTypes = llvm::all_of(op->getOperandTypes(), isPassable) &&
                       llvm::all_of(op->getResultTypes(), isPassable);
  if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op) && hasPlainTypes)
    return success(llvm::all_of(op->getRegions(), [](Region &region) {
      return llvm::all_of(region.getOps(), [](Operation &inner) {
        return succeeded(checkOp(&inner));
      });
    }));
  if (isa<func::ReturnOp, tensor::DimOp, scf::YieldOp, scf::ConditionOp,
          cf::AssertOp, shard::AllReduceOp, shard::ProcessLinearIndexOp>(op) ||
      isBufferOp(op) || isScatter(op) ||
      (isa<tensor::CastOp, tensor::EmptyOp, tensor::ExtractOp,
           tensor::BitcastOp, tensor::InsertSliceOp>(op) &&
       hasPlainTypes) ||
      (isa<arith::SelectOp>(op) && op->getOperand(0).getType().isInteger() &&
       hasPlainTypes) ||
      (isScalarArith(op) && !computesOnMinifloats(op)) ||
      (isa_and_present<QntDialect>(op->getDialect()) &&
       !isa<StorageOpInterface, StorageYieldOp, StorageIndexOp, StorageReadOp,
            StorageCheckOp, ViewOp, ClaimOp, AssignOp, HostBufferOp,
            HostAddressOp, HostRequireOp, HostCallExtentOp,
            RuntimeCallInterface>(op)))
    return success();
  return op->emitOpError("can't be compiled; ")
         << explainUnsupported(op->getName().getDialectNamespace());
}

static LogicalResult checkTopLevel(Operation &op) {
  auto function = dyn_cast<func::FuncOp>(op);
  if (isa<shard::GridOp>(op))
    return success();
  if (!function)
    return op.emitOpError("can't be compiled; expected only func.func here");
  if (function.isExternal())
    return success();
  if (failed(checkSignature(function)))
    return failure();
  return success(llvm::all_of(function.front(), [](Operation &inner) {
    return succeeded(checkOp(&inner));
  }));
}

namespace {
struct CheckProgramPass : qnt::impl::CheckProgramPassBase<CheckProgramPass> {
  void runOnOperation() override {
    for (Operation &op : getOperation().getOps())
      if (failed(checkTopLevel(op)))
        signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
