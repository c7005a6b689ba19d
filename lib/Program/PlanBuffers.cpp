//===- PlanBuffers.cpp - Outputs, the workspace, and their sizes ----------===//

#include "Buffers.h"
#include "Dialect/Host/Hoisting.h"
#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "Passes.h"
#include "SizeFunctions.h"
#include "Workspace.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "qnt/Runtime/Runtime.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_PLANBUFFERSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

class Planner {
public:
  Planner(func::FuncOp function, qnt_memory memory)
      : function(function), body(function.front()), memory(memory),
        builder(function.getLoc(), function.getContext()),
        pointer(builder.getType<LLVM::LLVMPointerType>()) {}

  LogicalResult run(SymbolTable &symbols);

private:
  LogicalResult hoistOutOfRegions(Operation *op);
  void lowerToCall(memref::CopyOp copy);
  void hoist(function_ref<bool(Operation *)> mayMove);
  void forwardToOutput(memref::CopyOp copy);

  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(builder, value);
  }

  func::FuncOp function;
  Block &body;
  qnt_memory memory;
  ImplicitLocOpBuilder builder;
  Type pointer;
  /// Ops before this one depend only on arguments, and touch no buffer.
  Operation *firstLate = nullptr;
};

} // namespace

/// A buffer in a loop or a branch is placed once, before it.
LogicalResult Planner::hoistOutOfRegions(Operation *op) {
  if (op->getBlock() == &body)
    return success();
  for (Value operand : op->getOperands()) {
    Operation *producer = operand.getDefiningOp();
    if (operand.getParentBlock() != &body &&
        (!producer || producer->getNumRegions() != 0 ||
         !isMemoryEffectFree(producer) || failed(hoistOutOfRegions(producer))))
      return failure();
  }
  hoistBefore(op, body.findAncestorOpInBlock(*op));
  return success();
}

void Planner::hoist(function_ref<bool(Operation *)> mayMove) {
  DenseSet<Operation *> late;
  Operation *terminator = body.getTerminator();
  firstLate = terminator;
  for (Operation &op : llvm::make_early_inc_range(body.without_terminator())) {
    bool needsLate = llvm::any_of(op.getOperands(), [&](Value operand) {
      return late.contains(operand.getDefiningOp());
    });
    bool isPlain = op.getNumRegions() == 0 && isMemoryEffectFree(&op);
    if (needsLate || !(isPlain || mayMove(&op))) {
      late.insert(&op);
      if (firstLate == terminator)
        firstLate = &op;
    } else if (firstLate != terminator) {
      op.moveBefore(firstLate);
    }
  }
}

static Value skipCasts(Value buffer) {
  while (auto cast = buffer.getDefiningOp<memref::CastOp>())
    buffer = cast.getSource();
  return buffer;
}

/// The allocation that a buffer is all of, whatever its shape.
static memref::AllocOp findWholeAllocation(Value buffer) {
  auto view = skipCasts(buffer).getDefiningOp<HostBufferOp>();
  if (!view)
    return skipCasts(buffer).getDefiningOp<memref::AllocOp>();
  auto address = view.getAddress().getDefiningOp<HostAddressOp>();
  auto alloc =
      address ? skipCasts(address.getBuffer()).getDefiningOp<memref::AllocOp>()
              : nullptr;
  auto countStatic = [](MemRefType type) {
    Shape shape(type.getShape());
    llvm::erase(shape, dynamicExtent);
    return countElements(shape);
  };
  bool isWhole = alloc &&
                 countStatic(alloc.getType()) == countStatic(view.getType()) &&
                 llvm::equal(alloc.getDynamicSizes(), view.getSizes());
  return isWhole ? alloc : nullptr;
}

/// A result that has a buffer of its own is computed in the caller's instead.
void Planner::forwardToOutput(memref::CopyOp copy) {
  auto output = skipCasts(copy.getTarget()).getDefiningOp<HostBufferOp>();
  memref::AllocOp alloc = findWholeAllocation(copy.getSource());
  if (!output || !alloc || !output->isBeforeInBlock(alloc) ||
      output.getAddress().getDefiningOp<HostAddressOp>())
    return;
  builder.setInsertionPoint(alloc);
  alloc.replaceAllUsesWith(HostBufferOp::create(builder, alloc.getType(),
                                                output.getAddress(),
                                                alloc.getDynamicSizes())
                               .getResult());
  alloc.erase();
  copy.erase();
}

void Planner::lowerToCall(memref::CopyOp copy) {
  auto output = skipCasts(copy.getTarget()).getDefiningOp<HostBufferOp>();
  if (!output)
    return;
  builder.setInsertionPoint(copy);
  Value source = HostAddressOp::create(builder, pointer, copy.getSource());
  Value bytes = countBytes(builder, output.getType(), output.getSizes());
  HostCopyOp::create(builder, constant(memory), output.getAddress(), source,
                     bytes);
  copy.erase();
}

/// Each layer of a model repeats the checks of the first.
static void eraseRepeatedChecks(Block &body) {
  DenseSet<Value> checked;
  for (auto check : llvm::make_early_inc_range(body.getOps<HostRequireOp>()))
    if (!checked.insert(check.getCondition()).second)
      check.erase();
}

LogicalResult Planner::run(SymbolTable &symbols) {
  eraseRepeatedChecks(body);
  if (failed(expandAssignments(function)))
    return failure();
  function.walk([](memref::DeallocOp free) { free.erase(); });
  if (function
          .walk([&](memref::AllocOp alloc) -> WalkResult {
            if (succeeded(hoistOutOfRegions(alloc)))
              return success();
            return emitError(alloc.getLoc(),
                             "this size changes within a loop; expected "
                             "extents that are known before it");
          })
          .wasInterrupted())
    return failure();
  hoist(llvm::IsaPred<HostRequireOp, LLVM::AllocaOp>);
  auto isEarly = [](Operation *op) {
    return affectsOnlyContext(op) || isa<HostRequireOp, LLVM::AllocaOp>(op);
  };
  hoist(isEarly);
  for (auto copy : llvm::make_early_inc_range(body.getOps<memref::CopyOp>()))
    forwardToOutput(copy);
  hoist(isEarly);
  FailureOr<Value> bytes = placeInWorkspace(function, firstLate);
  function.walk([&](memref::CopyOp copy) { lowerToCall(copy); });
  if (failed(bytes) ||
      failed(addSizeFunction(function, "workspace", *bytes, symbols)))
    return failure();

  Operation *terminator = body.getTerminator();
  if (terminator->getNumOperands() != 0 &&
      failed(addSizeFunction(function, "extents", terminator->getOperands(),
                             symbols)))
    return failure();
  terminator->setOperands({});
  function.setFunctionType(
      builder.getFunctionType(body.getArgumentTypes(), {}));
  return success();
}

namespace {
struct PlanBuffersPass : qnt::impl::PlanBuffersPassBase<PlanBuffersPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function : getEntryFunctions(getOperation()))
      if (function.getBody().hasOneBlock() &&
          failed(Planner(function, getMemory(function)).run(symbols)))
        return signalPassFailure();
  }
};
} // namespace
