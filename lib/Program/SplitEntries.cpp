//===- SplitEntries.cpp - Long host code into short functions -------------===//
//
// A value that another part uses is stored in the frame where it is made, and
// loaded at each use. So nothing stays live for long, which is what makes
// LLVM's analyses and its register allocator quadratic.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "qnt/Runtime/Runtime.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_SPLITENTRIESPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

class Splitter {
public:
  Splitter(func::FuncOp entry, int64_t partSize, ModuleData &data)
      : entry(entry), partSize(partSize), data(data),
        builder(entry.getLoc(), entry.getContext()),
        pointer(builder.getType<LLVM::LLVMPointerType>()) {}

  void run();

private:
  void split(Block &block);
  void extract(Block::iterator begin, Block::iterator end);
  void connect(FunctionOpInterface function, bool repeatedOps);
  Value import(Value value, FunctionOpInterface function, IRMapping &imported);
  Value locate(Value value, FunctionOpInterface function);

  func::FuncOp entry;
  int64_t partSize;
  ModuleData &data;
  ImplicitLocOpBuilder builder;
  Type pointer;
  SmallVector<LLVM::LLVMFuncOp> parts;
  LLVM::AllocaOp frame;
  /// Each value's place in the frame.
  DenseMap<Value, int32_t> slots;
  /// Each function's copies of stack slots.
  DenseMap<std::pair<Operation *, Value>, Value> ownStack;
};

} // namespace

static bool fitsInSlot(Type type) {
  type = getLLVMType(type);
  return isa<LLVM::LLVMPointerType>(type) ||
         (type.isIntOrFloat() && type.getIntOrFloatBitWidth() <= 64 &&
          LLVM::isCompatibleType(type));
}

/// Whether a part that needs the op's result does it again.
static bool isRepeated(Operation *op) {
  if (op->hasTrait<OpTrait::ConstantLike>() || isa<LLVM::AllocaOp>(op))
    return true;
  if (auto field = dyn_cast<LLVM::GEPOp>(op))
    return field.getDynamicIndices().empty();
  return op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
         !llvm::all_of(op->getResultTypes(), fitsInSlot);
}

static bool canCross(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto slot = dyn_cast_if_present<LLVM::AllocaOp>(op))
    return matchPattern(slot.getArraySize(), m_One());
  return fitsInSlot(value.getType()) || (op && isRepeated(op));
}

static bool canSplit(func::FuncOp entry) {
  WalkResult walked = entry.walk([](Operation *op) -> WalkResult {
    return success(op->getNumSuccessors() == 0 &&
                   llvm::all_of(op->getOperands(), canCross));
  });
  return !walked.wasInterrupted() &&
         isa<LLVM::LLVMPointerType>(entry.getArgument(0).getType());
}

static int64_t measure(Operation &op) {
  int64_t size = 0;
  op.walk([&](Operation *inner) { size += !isRepeated(inner); });
  return size;
}

static FunctionOpInterface getFunction(Value value) {
  return value.getParentRegion()->getParentOfType<FunctionOpInterface>();
}

void Splitter::extract(Block::iterator begin, Block::iterator end) {
  if (!frame) {
    builder.setInsertionPointToStart(&entry.front());
    frame = allocateOnStack(builder, builder.getI64Type())
                .getDefiningOp<LLVM::AllocaOp>();
  }
  Block *block = begin->getBlock();
  Type status = builder.getI32Type();
  builder.clearInsertionPoint();
  auto part = data.insert(LLVM::LLVMFuncOp::create(
      builder, "qnt.part",
      LLVM::LLVMFunctionType::get(status, {pointer, pointer}),
      LLVM::Linkage::Internal));
  part.setNoInline(true);
  part->setAttr(partAttrName, builder.getUnitAttr());
  parts.push_back(part);
  Block *body = part.addEntryBlock(builder);
  body->getOperations().splice(body->end(), block->getOperations(), begin, end);
  builder.setInsertionPointToEnd(body);
  LLVM::ReturnOp::create(
      builder,
      arith::ConstantIntOp::create(builder, status, QNT_OK).getResult());
  builder.setInsertionPoint(block, end);
  HostCallPartOp::create(builder, part.getName(), frame.getResult());
}

/// Each part has its own stack, so no cut may come between a slot's users.
/// Gives the last op of `block` that shares a slot with one of the keys.
static DenseMap<Operation *, Operation *> findStackSpans(Block &block) {
  DenseMap<Value, Operation *> firstUsers;
  DenseMap<Operation *, Operation *> spans;
  for (Operation &op : block)
    op.walk([&](Operation *inner) {
      for (Value operand : inner->getOperands()) {
        while (auto field = operand.getDefiningOp<LLVM::GEPOp>())
          operand = field.getBase();
        if (operand.getDefiningOp<LLVM::AllocaOp>() && !isRepeated(inner))
          spans[firstUsers.try_emplace(operand, &op).first->second] = &op;
      }
    });
  return spans;
}

void Splitter::split(Block &block) {
  if (!block.mightHaveTerminator())
    return;
  SmallVector<Block::iterator> cuts = {block.begin()};
  int64_t total = 0, size = 0;
  DenseMap<Operation *, Operation *> spans = findStackSpans(block);
  SmallPtrSet<Operation *, 4> awaited;
  for (Operation &op : block.without_terminator()) {
    if (size >= partSize && awaited.empty()) {
      cuts.push_back(op.getIterator());
      size = 0;
    }
    int64_t more = measure(op);
    size += more;
    total += more;
    if (Operation *last = spans.lookup(&op))
      awaited.insert(last);
    awaited.erase(&op);
  }
  if (total / 2 < partSize)
    return;
  // The frame stays in the entry.
  if (frame && frame->getBlock() == &block)
    cuts.front() = std::next(frame->getIterator());
  cuts.push_back(block.getTerminator()->getIterator());
  for (auto [begin, end] : llvm::zip(cuts, llvm::drop_begin(cuts)))
    extract(begin, end);
}

/// The address of the value's slot. The first call adds the store into it.
Value Splitter::locate(Value value, FunctionOpInterface function) {
  auto [slot, isNew] = slots.try_emplace(value, slots.size());
  int32_t index = slot->second;
  if (isNew) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfterValue(value);
    if (value.getParentBlock() == &entry.front() && isa<BlockArgument>(value))
      builder.setInsertionPointAfter(frame);
    Value stored = castIndex(builder, value, getLLVMType(value.getType()));
    LLVM::StoreOp::create(builder, stored, locate(value, getFunction(value)));
  }
  Value base = function == entry ? Value(frame) : function.getArgument(1);
  return LLVM::GEPOp::create(builder, pointer, builder.getI64Type(), base,
                             ArrayRef<LLVM::GEPArg>{index});
}

/// The value for a use at the builder's place in `function`.
Value Splitter::import(Value value, FunctionOpInterface function,
                       IRMapping &imported) {
  if (Value known = imported.lookupOrNull(value))
    return known;
  if (getFunction(value) == function)
    return value;
  if (value == entry.getArgument(0) || value == frame)
    return function.getArgument(value == frame);
  Operation *op = value.getDefiningOp();
  if (!op || !isRepeated(op)) {
    Value loaded = LLVM::LoadOp::create(builder, getLLVMType(value.getType()),
                                        locate(value, function));
    imported.map(value, castIndex(builder, loaded, value.getType()));
    return imported.lookup(value);
  }
  if (auto slot = dyn_cast<LLVM::AllocaOp>(op)) {
    Value &own = ownStack[{function, value}];
    if (!own)
      own = allocateOnStack(builder, slot.getElemType());
    return own;
  }
  for (Value operand : op->getOperands())
    imported.map(operand, import(operand, function, imported));
  builder.clone(*op, imported);
  return imported.lookup(value);
}

void Splitter::connect(FunctionOpInterface function, bool repeatedOps) {
  SmallVector<Operation *> ops;
  function.getFunctionBody().walk([&](Operation *op) {
    if (isRepeated(op) == repeatedOps)
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    builder.setInsertionPoint(op);
    IRMapping imported;
    for (OpOperand &operand : op->getOpOperands())
      operand.set(import(operand.get(), function, imported));
  }
}

void Splitter::run() {
  SmallVector<Block *> blocks;
  entry.walk([&](Block *block) { blocks.push_back(block); });
  for (Block *block : blocks)
    split(*block);
  if (parts.empty())
    return;
  // Ops that are repeated keep their operands until all copies are made.
  for (bool repeatedOps : {false, true}) {
    connect(entry, repeatedOps);
    for (LLVM::LLVMFuncOp part : parts)
      connect(part, repeatedOps);
  }
  frame.setElemType(
      LLVM::LLVMArrayType::get(builder.getI64Type(), slots.size()));
}

namespace {
struct SplitEntriesPass : qnt::impl::SplitEntriesPassBase<SplitEntriesPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleData data(getOperation());
    for (func::FuncOp entry : getEntryFunctions(getOperation()))
      if (canSplit(entry))
        Splitter(entry, std::max<int64_t>(partSize, 1), data).run();
  }
};
} // namespace
