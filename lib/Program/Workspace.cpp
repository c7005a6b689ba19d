//===- Workspace.cpp - Temporary buffers in one allocation ----------------===//

#include "Workspace.h"

#include "Dialect/Host/HostCode.h"
#include "Dialect/Host/HostOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include <set>

using namespace mlir;
using namespace mlir::qnt;

/// Part of the workspace, and the buffers that take it in turn.
using Slot = SmallVector<memref::AllocOp>;

Value qnt::countBytes(ImplicitLocOpBuilder &builder, MemRefType type,
                      ValueRange dynamicSizes) {
  int64_t known = llvm::divideCeil(
      getLLVMType(type.getElementType()).getIntOrFloatBitWidth(), 8);
  for (int64_t extent : type.getShape())
    known *= extent == dynamicExtent ? 1 : extent;
  Value bytes = arith::ConstantIndexOp::create(builder, known);
  for (Value size : dynamicSizes)
    bytes = builder.createOrFold<arith::MulIOp>(bytes, size);
  return bytes;
}

/// The last op of the body that uses a buffer, or an address derived from it.
/// Filling a closure stands for its task, since no buffer is made between.
static Operation *findLastUse(Block &body, Value value) {
  Operation *last = value.getDefiningOp();
  auto extend = [&](Operation *op) {
    if (last->isBeforeInBlock(op))
      last = op;
  };
  for (Operation *user : value.getUsers()) {
    // An address may leave a region as a result.
    Operation *outer = body.findAncestorOpInBlock(*user);
    extend(outer);
    for (Value result : outer->getResults())
      if (isa<MemRefType, LLVM::LLVMPointerType>(result.getType()))
        extend(findLastUse(body, result));
  }
  return last;
}

static SmallVector<Slot> assignSlots(Block &body) {
  SmallVector<Slot> slots;
  std::set<size_t> vacant;
  DenseMap<Operation *, SmallVector<size_t>> vacatedBy;
  for (Operation &op : body) {
    if (auto alloc = dyn_cast<memref::AllocOp>(op)) {
      size_t index = vacant.empty() ? slots.size() : *vacant.begin();
      if (!vacant.erase(index))
        slots.emplace_back();
      slots[index].push_back(alloc);
      vacatedBy[findLastUse(body, alloc)].push_back(index);
    }
    for (size_t index : vacatedBy.lookup(&op))
      vacant.insert(index);
  }
  return slots;
}

FailureOr<Value> qnt::placeInWorkspace(func::FuncOp function,
                                       Operation *firstLate) {
  constexpr int64_t alignment = 256;
  SmallVector<Slot> slots = assignSlots(function.front());
  ImplicitLocOpBuilder builder(function.getLoc(), firstLate);
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(builder, value);
  };
  SmallVector<Value> offsets = {constant(0)};
  for (Slot &slot : slots) {
    Value size = constant(0);
    SmallVector<memref::AllocOp> distinct;
    for (memref::AllocOp alloc : slot) {
      // Layers repeat their sizes.
      constexpr size_t mostCompared = 32;
      if (llvm::any_of(ArrayRef(distinct).take_back(mostCompared),
                       [&](memref::AllocOp other) {
                         return other.getType() == alloc.getType() &&
                                llvm::equal(other.getDynamicSizes(),
                                            alloc.getDynamicSizes());
                       }))
        continue;
      distinct.push_back(alloc);
      for (Value extent : alloc.getDynamicSizes())
        if (Operation *op = extent.getDefiningOp();
            op && !op->isBeforeInBlock(firstLate))
          return emitError(alloc.getLoc(), "this size depends on a tensor's "
                                           "data; expected only on extents");
      // In a branch that isn't taken, it may be negative.
      size = builder.createOrFold<arith::MaxSIOp>(
          size, countBytes(builder, alloc.getType(), alloc.getDynamicSizes()));
    }
    size = builder.createOrFold<arith::AddIOp>(size, constant(alignment - 1));
    size = builder.createOrFold<arith::AndIOp>(size, constant(-alignment));
    offsets.push_back(
        builder.createOrFold<arith::AddIOp>(offsets.back(), size));
  }
  if (slots.empty())
    return offsets.back();

  Value workspace = HostWorkspaceOp::create(
      builder, pointer, constant(getMemory(function)), offsets.back());
  for (auto [slot, offset] : llvm::zip(slots, offsets)) {
    for (memref::AllocOp alloc : slot) {
      builder.setInsertionPoint(alloc);
      Value address = LLVM::GEPOp::create(
          builder, pointer, builder.getI8Type(), workspace,
          ValueRange(castIndex(builder, offset, builder.getI64Type())));
      alloc.replaceAllUsesWith(HostBufferOp::create(builder, alloc.getType(),
                                                    address,
                                                    alloc.getDynamicSizes())
                                   .getResult());
      alloc.erase();
    }
  }
  return offsets.back();
}
