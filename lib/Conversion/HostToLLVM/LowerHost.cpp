//===- LowerHost.cpp - Host ops into calls that return a status -----------===//

#include "Conversion/Passes.h"
#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "qnt/Runtime/Runtime.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_LOWERHOSTPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// Lowers one function, which gets a block that returns a status.
class HostLowering {
public:
  HostLowering(FunctionOpInterface function, ModuleData &data)
      : function(function), data(data),
        builder(function.getLoc(), function.getContext()),
        status(builder.getI32Type()) {}

  /// With `setsModes`, the function runs in the default floating-point modes.
  LogicalResult run(bool setsModes);

private:
  LogicalResult lower(Operation *op);
  FailureOr<Value> call(StringRef callee, ValueRange arguments);
  LogicalResult lowerCall(Operation *op, StringRef callee);
  LogicalResult lowerRequire(HostRequireOp op);
  Value getOk() {
    return arith::ConstantIntOp::create(builder, status, QNT_OK);
  }

  FunctionOpInterface function;
  ModuleData &data;
  ImplicitLocOpBuilder builder;
  Type status;
  Block *exit = nullptr;
};

} // namespace

FailureOr<Value> HostLowering::call(StringRef callee, ValueRange arguments) {
  SmallVector<Value> operands = {function.getArgument(0)};
  for (Value argument : arguments)
    operands.push_back(
        castIndex(builder, argument, getLLVMType(argument.getType())));
  FailureOr<LLVM::LLVMFuncOp> declaration = data.declare(
      builder.getLoc(), callee, status, ValueRange(operands).getTypes());
  if (failed(declaration))
    return failure();
  return LLVM::CallOp::create(builder, *declaration, operands).getResult();
}

LogicalResult HostLowering::lowerCall(Operation *op, StringRef callee) {
  SmallVector<Value> arguments(op->getOperands());
  // After its two counts, this takes any number of fields as one array.
  if (isa<HostCheckOverlapOp>(op)) {
    Value spans =
        storeOnStack(builder, ArrayRef(arguments).drop_front(2)).first;
    arguments = {arguments[0], arguments[1], spans};
  }
  Value result = op->getNumResults() ? op->getResult(0) : Value();
  if (result)
    arguments.push_back(
        allocateOnStack(builder, getLLVMType(result.getType())));
  FailureOr<Value> outcome = call(callee, arguments);
  if (failed(outcome))
    return failure();
  Value isOk = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                     *outcome, getOk());
  Block *before = op->getBlock(), *rest = before->splitBlock(op);
  builder.setInsertionPointToEnd(before);
  cf::CondBranchOp::create(builder, isOk, rest, ValueRange(), exit, *outcome);
  if (result) {
    builder.setInsertionPoint(op);
    Value loaded = LLVM::LoadOp::create(builder, getLLVMType(result.getType()),
                                        arguments.back());
    result.replaceAllUsesWith(castIndex(builder, loaded, result.getType()));
  }
  op->erase();
  return success();
}

LogicalResult HostLowering::lowerRequire(HostRequireOp op) {
  Block *before = op->getBlock(), *rest = before->splitBlock(op);
  Block *report = builder.createBlock(exit);
  Value claim = LLVM::AddressOfOp::create(
      builder, data.getString(op.getLoc(), op.getClaim()));
  FailureOr<Value> outcome =
      call("qnt_rt_fail_extent", {claim, op.getActual(), op.getExpected()});
  if (failed(outcome))
    return failure();
  cf::BranchOp::create(builder, exit, *outcome);
  builder.setInsertionPointToEnd(before);
  cf::CondBranchOp::create(builder, op.getCondition(), rest, report);
  op.erase();
  return success();
}

LogicalResult HostLowering::lower(Operation *op) {
  if (op->getParentOp() != function)
    return op->emitOpError("is inside a region, and so can't return an error; "
                           "run --convert-scf-to-cf first");
  builder.setInsertionPoint(op);
  builder.setLoc(op->getLoc());
  if (auto require = dyn_cast<HostRequireOp>(op))
    return lowerRequire(require);
  if (auto runtimeCall = dyn_cast<RuntimeCallInterface>(op))
    return lowerCall(op, runtimeCall.getCallee());
  cf::BranchOp::create(builder, exit, getOk());
  op->erase();
  return success();
}

/// Forwards each buffer's address to its users, which leaves no memref.
static LogicalResult removeBuffers(FunctionOpInterface function) {
  SmallVector<Operation *> views;
  function.walk([&](Operation *op) {
    if (auto address = dyn_cast<HostAddressOp>(op))
      if (auto buffer = address.getBuffer().getDefiningOp<HostBufferOp>())
        address.replaceAllUsesWith(buffer.getAddress());
    if (isa<HostAddressOp, HostBufferOp>(op))
      views.push_back(op);
  });
  for (Operation *op : llvm::reverse(views)) {
    if (!op->use_empty())
      return op->emitOpError("is still in use; run --qnt-plan-buffers and "
                             "--canonicalize first");
    op->erase();
  }
  return success();
}

LogicalResult HostLowering::run(bool setsModes) {
  if (failed(removeBuffers(function)))
    return failure();
  if (setsModes) {
    builder.setInsertionPointToStart(&function.front());
    HostSetFloatModesOp::create(builder);
  }
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    if (isa<HostRequireOp, RuntimeCallInterface, func::ReturnOp>(op))
      ops.push_back(op);
  });
  Region &body = function.getFunctionBody();
  exit = builder.createBlock(&body, body.end(), status, function.getLoc());
  if (setsModes && failed(call("qnt_rt_restore_float_modes", {})))
    return failure();
  if (auto entry = dyn_cast<func::FuncOp>(*function)) {
    func::ReturnOp::create(builder, exit->getArgument(0));
    entry.setFunctionType(
        builder.getFunctionType(entry.getArgumentTypes(), status));
    entry.removeArgAttrsAttr();
  } else {
    LLVM::ReturnOp::create(builder, exit->getArgument(0));
  }
  // From the end, so that each split moves only a few ops.
  return success(llvm::all_of(
      llvm::reverse(ops), [&](Operation *op) { return succeeded(lower(op)); }));
}

static LogicalResult lowerCallExtent(HostCallExtentOp op, ModuleData &data) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Type i64 = builder.getI64Type();
  SmallVector<Value> sizes = llvm::map_to_vector(
      op.getSizes(), [&](Value size) { return castIndex(builder, size, i64); });
  FailureOr<LLVM::LLVMFuncOp> callee = data.declare(
      op.getLoc(), op.getCallee(), i64, ValueRange(sizes).getTypes());
  if (failed(callee))
    return failure();
  IRRewriter(op).replaceOp(
      op, castIndex(builder,
                    LLVM::CallOp::create(builder, *callee, sizes).getResult(),
                    op.getType()));
  return success();
}

/// Whether the caller's flushing of subnormals could change a scalar. Kernels
/// are safe already, since the runtime sets the modes around them.
static bool computesFloats(FunctionOpInterface function) {
  return function
      .walk([](Operation *op) {
        bool onlyMoves = isa<arith::BitcastOp, arith::SelectOp, LLVM::StoreOp,
                             LLVM::BitcastOp, BranchOpInterface>(op);
        bool takesFloats = llvm::any_of(op->getOperandTypes(), [](Type type) {
          return isa<FloatType>(getElementTypeOrSelf(type));
        });
        return takesFloats && !onlyMoves ? WalkResult::interrupt()
                                         : WalkResult::advance();
      })
      .wasInterrupted();
}

/// On x86, LLVM joins values of `bf16` by way of a library's conversion.
static void passAsBits(BlockArgument argument) {
  Block *block = argument.getOwner();
  Type real = argument.getType();
  auto builder = ImplicitLocOpBuilder::atBlockBegin(argument.getLoc(), block);
  Type bits = builder.getI16Type();
  argument.setType(bits);
  auto value = arith::BitcastOp::create(builder, real, argument);
  argument.replaceAllUsesExcept(value, value);
  for (BlockOperand &edge : block->getUses()) {
    builder.setInsertionPoint(edge.getOwner());
    OpOperand &passed =
        cast<BranchOpInterface>(edge.getOwner())
            .getSuccessorOperands(edge.getOperandNumber())
            .getMutableForwardedOperands()[argument.getArgNumber()];
    passed.set(arith::BitcastOp::create(builder, bits, passed.get()));
  }
}

namespace {
struct LowerHostPass : qnt::impl::LowerHostPassBase<LowerHostPass> {
  void runOnOperation() override {
    ModuleData data(getOperation());
    if (failed(data.replaceConstants(
            [](ImplicitLocOpBuilder &builder, LLVM::GlobalOp bytes) -> Value {
              return LLVM::AddressOfOp::create(builder, bytes);
            })))
      return signalPassFailure();
    if (getOperation()
            .walk([&](HostCallExtentOp op) -> WalkResult {
              return lowerCallExtent(op, data);
            })
            .wasInterrupted())
      return signalPassFailure();
    auto functions = llvm::to_vector_of<FunctionOpInterface>(
        getEntryFunctions(getOperation()));
    for (auto function : getOperation().getOps<LLVM::LLVMFuncOp>())
      if (function->removeAttr(partAttrName) && !function.isExternal() &&
          function.getNumArguments() > 0)
        functions.push_back(function);
    bool needsModes = llvm::any_of(functions, computesFloats);
    for (FunctionOpInterface function : functions)
      if (failed(HostLowering(function, data)
                     .run(needsModes && isa<func::FuncOp>(*function))))
        return signalPassFailure();
    for (FunctionOpInterface function : functions)
      for (Block &block : llvm::drop_begin(function.getFunctionBody()))
        for (BlockArgument argument : block.getArguments())
          if (argument.getType().isBF16())
            passAsBits(argument);
  }
};
} // namespace
