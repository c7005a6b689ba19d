//===- CheckProgram.cpp - Refusing what the pipelines can't compile -------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Conversion/Passes.h"
#include "qnt/Dialect/IR/Constants.h"
#include "qnt/Dialect/IR/Evaluate.h"
#include "qnt/Dialect/IR/InternalOps.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_CHECKPROGRAMPASS
#include "qnt/Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static LogicalResult checkSignature(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc(), "can't compile @")
           << function.getName() << "; expected a body of one block";
  for (Type type : llvm::concat<const Type>(function.getArgumentTypes(),
                                            function.getResultTypes()))
    if (!isPassable(type))
      return emitError(function.getLoc(), "can't pass ")
             << type << " to or from @" << function.getName()
             << "; expected !qnt.tensor, or a ranked tensor or scalar of "
                "floats or of 8- to 64-bit integers";
  return success();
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
  return llvm::any_of(op->getOperandTypes(), isMinifloat) ||
         llvm::any_of(op->getResultTypes(), isMinifloat);
}

static LogicalResult checkOp(Operation *op) {
  if (isa<ConstantOp>(op) ||
      (isa<arith::ConstantOp>(op) && isPassable(op->getResult(0).getType())))
    return checkData(op);
  if (isa<func::CallOp>(op))
    return op->emitOpError("can't be inlined, and so can't be compiled; call "
                           "only functions that are in this module and don't "
                           "recurse");
  if (isa<func::ReturnOp, tensor::DimOp>(op) ||
      (isa<tensor::CastOp>(op) && isPassable(op->getResult(0).getType())) ||
      (isScalarArith(op) && !computesOnMinifloats(op)) ||
      (isa_and_present<QntDialect>(op->getDialect()) &&
       !isa<StorageOpInterface, HostBufferOp, HostAddressOp, HostRequireOp,
            HostCallOp, HostQueryOp>(op)))
    return success();
  return op->emitOpError("can't be compiled; expected qnt ops, calls, "
                         "tensor.dim, tensor.cast, constants and scalar arith");
}

static LogicalResult checkTopLevel(Operation &op) {
  auto function = dyn_cast<func::FuncOp>(op);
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
