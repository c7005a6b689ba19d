//===- MergeLaunches.cpp - Independent small kernels in one launch --------===//

#include "MergeLaunches.h"

#include "Dialect/Host/HostOps.h"
#include "Kernel/GPU/GpuSchedule.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::qnt;

/// The allocation, constant or parameter that a buffer lies in. Null if it may
/// be in any.
static Value findRoot(Value buffer) {
  while (Operation *op = buffer.getDefiningOp()) {
    if (isa<memref::AllocOp, memref::GetGlobalOp>(op))
      return buffer;
    if (!isa<memref::CastOp, HostBufferOp, HostAddressOp, LLVM::GEPOp>(op))
      return {};
    buffer = op->getOperand(0);
  }
  return isa<func::FuncOp>(buffer.getParentBlock()->getParentOp()) ? buffer
                                                                   : Value();
}

static bool mayOverlap(ArrayRef<Value> first, ArrayRef<Value> second) {
  return llvm::any_of(first, [&](Value a) {
    return llvm::any_of(second, [&](Value b) { return !a || !b || a == b; });
  });
}

/// The launch before `op`, if nothing between them touches a buffer.
static gpu::LaunchFuncOp findPreviousLaunch(Operation *op) {
  do
    op = op->getPrevNode();
  while (op &&
         (isMemoryEffectFree(op) || isa<memref::AllocOp, HostRequireOp>(op)));
  return dyn_cast_if_present<gpu::LaunchFuncOp>(op);
}

/// A kernel whose first blocks run `first`, and whose others run `second`. Its
/// last argument is the number of the former.
static gpu::GPUFuncOp joinKernels(gpu::GPUFuncOp first, gpu::GPUFuncOp second) {
  ImplicitLocOpBuilder builder(first.getLoc(), first.getContext());
  SmallVector<Type> types(first.getArgumentTypes());
  llvm::append_range(types, second.getArgumentTypes());
  types.push_back(builder.getIndexType());
  auto kernel = gpu::GPUFuncOp::create(builder, "qnt_kernel_merged",
                                       builder.getFunctionType(types, {}));
  kernel->setDialectAttrs(first->getDialectAttrs());
  kernel.setKnownBlockSizeAttr(first.getKnownBlockSizeAttr());
  builder.setInsertionPointToStart(&kernel.front());
  Value split = kernel.getArguments().back(),
        block = gpu::BlockIdOp::create(builder, gpu::Dimension::x),
        later = arith::SubIOp::create(builder, block, split);
  auto branch = scf::IfOp::create(
      builder,
      arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, block, split),
      /*withElseRegion=*/true);
  gpu::ReturnOp::create(builder);
  ValueRange arguments = kernel.getArguments();
  for (auto [part, side, own] :
       {std::tuple(first, branch.thenBlock(), block),
        std::tuple(second, branch.elseBlock(), later)}) {
    IRMapping mapping;
    mapping.map(part.getArguments(), arguments);
    arguments = arguments.drop_front(part.getNumArguments());
    for (Operation &op : part.front().without_terminator()) {
      // Local memory has a fixed place only if it is in the entry block.
      bool isFixed =
          isa<LLVM::AllocaOp>(op) || op.hasTrait<OpTrait::ConstantLike>();
      builder.setInsertionPoint(isFixed ? branch : side->getTerminator());
      if (auto id = dyn_cast<gpu::BlockIdOp>(op);
          id && id.getDimension() == gpu::Dimension::x)
        mapping.map(id.getResult(), own);
      else
        builder.clone(op, mapping);
    }
  }
  return kernel;
}

gpu::LaunchFuncOp LaunchMerger::merge(gpu::LaunchFuncOp first,
                                      gpu::LaunchFuncOp second) {
  SymbolRefAttr &name = merged[{first.getKernel(), second.getKernel()}];
  if (!name)
    name = outliner.insert(
        joinKernels(outliner.lookUp(first), outliner.lookUp(second)));
  ImplicitLocOpBuilder builder(first.getLoc(), second);
  SmallVector<Value> operands(first.getKernelOperands());
  llvm::append_range(operands, second.getKernelOperands());
  operands.push_back(first.getGridSizeX());
  gpu::KernelDim3 grid = first.getGridSizeOperandValues();
  grid.x = builder.createOrFold<arith::AddIOp>(grid.x, second.getGridSizeX());
  auto launch = gpu::LaunchFuncOp::create(builder, name, grid,
                                          first.getBlockSizeOperandValues(),
                                          Value(), operands);
  if (first->hasAttr(dependentLaunchAttrName))
    launch->setAttr(dependentLaunchAttrName, builder.getUnitAttr());
  first.erase();
  second.erase();
  return launch;
}

void LaunchMerger::add(Operation *op) {
  // Longer kernels would take long to compile, and be alike less often.
  constexpr size_t mostOutputs = 6;
  // These are one launch, of the same size of block and with no shared memory.
  auto map = dyn_cast<StorageMapOp>(op);
  gpu::LaunchFuncOp launch =
      isa<StorageInsertOp>(op) || (map && !map.getReductions())
          ? findPreviousLaunch(op)
          : nullptr;
  gpu::LaunchFuncOp before = std::exchange(open, launch);
  if (!launch)
    return;
  SmallVector<Value> inputs, outputs;
  for (OpOperand &operand : op->getOpOperands())
    if (isa<MemRefType>(operand.get().getType()))
      (cast<StorageOpInterface>(op).isDpsInit(&operand) ? outputs : inputs)
          .push_back(findRoot(operand.get()));
  if (before && before == findPreviousLaunch(launch) &&
      written.size() + outputs.size() <= mostOutputs &&
      !mayOverlap(written, inputs) && !mayOverlap(written, outputs) &&
      !mayOverlap(read, outputs)) {
    open = merge(before, launch);
    inputs.append(read);
    outputs.append(written);
  }
  read = std::move(inputs);
  written = std::move(outputs);
}
