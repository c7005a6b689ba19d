//===- OutlineTasks.cpp - Parallel loops into tasks of the pool -----------===//

#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "Outlining.h"
#include "Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qnt;

/// Whether the loop counts tasks from 0, and yields nothing.
static bool isTaskLoop(scf::ParallelOp loop) {
  return loop.getNumLoops() == 1 && loop.getNumResults() == 0 &&
         matchPattern(loop.getLowerBound()[0], m_Zero()) &&
         matchPattern(loop.getStep()[0], m_One());
}

/// Makes `void kernel(closure, task)` from the loop's body.
static LLVM::LLVMFuncOp outline(scf::ParallelOp loop, ArrayRef<Value> captured,
                                Type closureType, StringRef name) {
  ImplicitLocOpBuilder builder(loop.getLoc(), loop.getContext());
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  auto kernel = LLVM::LLVMFuncOp::create(
      builder, ("qnt.kernel." + name).str(),
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                  {pointer, builder.getI64Type()}),
      LLVM::Linkage::Internal);
  Block *body = kernel.addEntryBlock(builder);
  builder.setInsertionPointToStart(body);
  for (auto [index, value] : llvm::enumerate(captured)) {
    Value field = LLVM::LoadOp::create(
        builder, getLLVMType(value.getType()),
        locateField(builder, closureType, body->getArgument(0), index));
    replaceAllUsesInRegionWith(
        value, castIndex(builder, field, value.getType()), loop.getRegion());
  }
  loop.getInductionVars()[0].replaceAllUsesWith(
      castIndex(builder, body->getArgument(1), builder.getIndexType()));
  loop.getBody()->getTerminator()->erase();
  body->getOperations().splice(body->end(), loop.getBody()->getOperations());
  LLVM::ReturnOp::create(builder, ValueRange());
  return kernel;
}

/// Makes `void fill(closure, values...)`. One call at each launch compiles far
/// faster than a store for each value.
static LLVM::LLVMFuncOp makeFiller(Location loc,
                                   LLVM::LLVMStructType closureType) {
  ImplicitLocOpBuilder builder(loc, loc.getContext());
  SmallVector<Type> types = {builder.getType<LLVM::LLVMPointerType>()};
  llvm::append_range(types, closureType.getBody());
  auto filler = LLVM::LLVMFuncOp::create(
      builder, "qnt.fill",
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(), types),
      LLVM::Linkage::Internal);
  filler.setNoInline(true);
  Block *body = filler.addEntryBlock(builder);
  builder.setInsertionPointToStart(body);
  for (auto [index, value] : llvm::enumerate(body->getArguments().drop_front()))
    LLVM::StoreOp::create(
        builder, value,
        locateField(builder, closureType, body->getArgument(0), index));
  LLVM::ReturnOp::create(builder, ValueRange());
  return filler;
}

static LogicalResult replaceLoop(scf::ParallelOp loop, StringRef stem,
                                 KernelSet &kernels) {
  SetVector<Value> captured = captureValues(loop.getRegion());
  if (!llvm::all_of(captured, [](Value value) {
        return LLVM::isCompatibleType(getLLVMType(value.getType()));
      }))
    return loop.emitOpError("uses a value that can't be passed to a thread; "
                            "expected only scalars and pointers");
  ImplicitLocOpBuilder builder(loop.getLoc(), loop);
  SmallVector<Value> arguments =
      llvm::map_to_vector(captured, [&](Value value) {
        return castIndex(builder, value, getLLVMType(value.getType()));
      });
  auto closureType = LLVM::LLVMStructType::getLiteral(
      loop.getContext(), llvm::to_vector(ValueRange(arguments).getTypes()));
  Value closure = allocateOnStack(builder, closureType);
  arguments.insert(arguments.begin(), closure);
  LLVM::CallOp::create(builder, TypeRange(),
                       kernels.insert(makeFiller(loop.getLoc(), closureType)),
                       arguments);
  StringAttr name =
      kernels.insert(outline(loop, captured.getArrayRef(), closureType, stem));
  Value body = LLVM::AddressOfOp::create(builder, closure.getType(), name);
  HostParallelOp::create(builder, body, closure, loop.getUpperBound()[0]);
  loop.erase();
  return success();
}

LogicalResult qnt::outlineTaskLoops(Operation *function, StringRef name,
                                    KernelSet &kernels) {
  WalkResult walked = function->walk([&](scf::ParallelOp loop) -> WalkResult {
    return isTaskLoop(loop) ? replaceLoop(loop, name, kernels) : success();
  });
  return failure(walked.wasInterrupted());
}
