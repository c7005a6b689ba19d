//===- PlanBuffers.cpp - Outputs, the workspace, and their sizes ----------===//

#include "HostCode.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "qnt/Codegen/Passes.h"
#include "qnt/Dialect/IR/Hoisting.h"
#include "qnt/Dialect/IR/InternalOps.h"
#include "qnt/Runtime/Runtime.h"

#include <set>

namespace mlir::qnt {
#define GEN_PASS_DEF_PLANBUFFERSPASS
#include "qnt/Codegen/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// Part of the workspace, and the buffers that take it in turn.
using Slot = SmallVector<memref::AllocOp>;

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
  Operation *findLastUse(Value value);
  SmallVector<Slot> assignSlots();
  FailureOr<Value> placeInWorkspace();
  LogicalResult addSizeFunction(StringRef kind, ValueRange sizes,
                                SymbolTable &symbols);

  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(builder, value);
  }
  Value countBytes(MemRefType type, ValueRange dynamicSizes);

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

Value Planner::countBytes(MemRefType type, ValueRange dynamicSizes) {
  int64_t known = llvm::divideCeil(
      getLLVMType(type.getElementType()).getIntOrFloatBitWidth(), 8);
  for (int64_t extent : type.getShape())
    known *= extent == dynamicExtent ? 1 : extent;
  Value bytes = constant(known);
  for (Value size : dynamicSizes)
    bytes = builder.createOrFold<arith::MulIOp>(bytes, size);
  return bytes;
}

static Value skipCasts(Value buffer) {
  while (auto cast = buffer.getDefiningOp<memref::CastOp>())
    buffer = cast.getSource();
  return buffer;
}

/// A result that has a buffer of its own is computed in the caller's instead.
void Planner::forwardToOutput(memref::CopyOp copy) {
  auto output = skipCasts(copy.getTarget()).getDefiningOp<HostBufferOp>();
  auto alloc = skipCasts(copy.getSource()).getDefiningOp<memref::AllocOp>();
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
  Value bytes = countBytes(output.getType(), output.getSizes());
  HostCallOp::create(
      builder, Type(), "qnt_rt_copy",
      ValueRange{constant(memory), output.getAddress(), source, bytes});
  copy.erase();
}

/// The last op of the body that uses a buffer, or an address derived from it.
/// A store into a closure stands for its task, since no buffer is made between.
Operation *Planner::findLastUse(Value value) {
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
        extend(findLastUse(result));
  }
  return last;
}

SmallVector<Slot> Planner::assignSlots() {
  SmallVector<Slot> slots;
  std::set<size_t> vacant;
  DenseMap<Operation *, SmallVector<size_t>> vacatedBy;
  for (Operation &op : body) {
    if (auto alloc = dyn_cast<memref::AllocOp>(op)) {
      size_t index = vacant.empty() ? slots.size() : *vacant.begin();
      if (!vacant.erase(index))
        slots.emplace_back();
      slots[index].push_back(alloc);
      vacatedBy[findLastUse(alloc)].push_back(index);
    }
    for (size_t index : vacatedBy.lookup(&op))
      vacant.insert(index);
  }
  return slots;
}

FailureOr<Value> Planner::placeInWorkspace() {
  constexpr int64_t alignment = 256;
  SmallVector<Slot> slots = assignSlots();
  builder.setInsertionPoint(firstLate);
  SmallVector<Value> offsets = {constant(0)};
  for (Slot &slot : slots) {
    Value size = constant(0);
    for (memref::AllocOp alloc : slot) {
      for (Value extent : alloc.getDynamicSizes())
        if (Operation *op = extent.getDefiningOp();
            op && !op->isBeforeInBlock(firstLate))
          return emitError(alloc.getLoc(), "this size depends on a tensor's "
                                           "data; expected only on extents");
      // In a branch that isn't taken, it may be negative.
      size = builder.createOrFold<arith::MaxSIOp>(
          size, countBytes(alloc.getType(), alloc.getDynamicSizes()));
    }
    size = builder.createOrFold<arith::AddIOp>(size, constant(alignment - 1));
    size = builder.createOrFold<arith::AndIOp>(size, constant(-alignment));
    offsets.push_back(
        builder.createOrFold<arith::AddIOp>(offsets.back(), size));
  }
  if (slots.empty())
    return offsets.back();

  Value workspace =
      HostCallOp::create(builder, pointer, "qnt_rt_workspace",
                         ValueRange{constant(memory), offsets.back()})
          .getResult();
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

/// Adds a function from the sizing arguments to `sizes`, with the checks that
/// need only those.
LogicalResult Planner::addSizeFunction(StringRef kind, ValueRange sizes,
                                       SymbolTable &symbols) {
  std::string name = (function.getName() + "_" + kind).str();
  if (Operation *clash = symbols.lookup(name))
    return emitError(clash->getLoc(), "the name @")
           << name << " is needed for the " << kind << " of @"
           << function.getName() << "; rename this one";
  SmallVector<Value> arguments;
  for (auto [index, argument] : llvm::enumerate(body.getArguments()))
    if (function.getArgAttr(index, QntDialect::sizingAttrName))
      arguments.push_back(argument);
  SmallVector<Type> types(ValueRange(arguments).getTypes());
  types.push_back(pointer);
  auto query = func::FuncOp::create(function.getLoc(), name,
                                    builder.getFunctionType(types, {}));
  query->setAttr(QntDialect::entryAttrName, builder.getStringAttr(kind));
  symbols.insert(query, std::next(function->getIterator()));

  builder.setInsertionPointToStart(query.addEntryBlock());
  IRMapping mapping;
  mapping.map(arguments, query.getArguments());
  auto isKnown = [&](Value value) { return mapping.contains(value); };
  for (Operation &op : body.without_terminator())
    if (op.getNumRegions() == 0 && llvm::all_of(op.getOperands(), isKnown) &&
        (isMemoryEffectFree(&op) || isa<HostRequireOp>(op)))
      builder.clone(op, mapping);
  Type i64 = builder.getI64Type();
  for (auto [index, size] : llvm::enumerate(sizes)) {
    if (!isKnown(size))
      return emitError(function.getLoc(), "the ")
             << kind << " of @" << function.getName()
             << " must follow from extents and index arguments alone";
    Value slot =
        LLVM::GEPOp::create(builder, pointer, i64, query.getArguments().back(),
                            ArrayRef<LLVM::GEPArg>{int32_t(index)});
    LLVM::StoreOp::create(builder,
                          castIndex(builder, mapping.lookup(size), i64), slot);
  }
  func::ReturnOp::create(builder);
  return success();
}

LogicalResult Planner::run(SymbolTable &symbols) {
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
    // These belong to kernels or come after them, and must stay there.
    auto call = dyn_cast<HostCallOp>(op);
    return call ? !llvm::is_contained({"qnt_rt_parallel", "qnt_rt_cuda_map",
                                       "qnt_rt_copy", "qnt_rt_read",
                                       "qnt_rt_raise_fault"},
                                      call.getCallee())
                : isa<HostRequireOp, LLVM::AllocaOp>(op);
  };
  hoist(isEarly);
  for (auto copy : llvm::make_early_inc_range(body.getOps<memref::CopyOp>()))
    forwardToOutput(copy);
  hoist(isEarly);
  FailureOr<Value> bytes = placeInWorkspace();
  function.walk([&](memref::CopyOp copy) { lowerToCall(copy); });
  if (failed(bytes) || failed(addSizeFunction("workspace", *bytes, symbols)))
    return failure();

  Operation *terminator = body.getTerminator();
  if (terminator->getNumOperands() != 0 &&
      failed(addSizeFunction("extents", terminator->getOperands(), symbols)))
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
          failed(
              Planner(function, onDevice ? QNT_CUDA : QNT_HOST).run(symbols)))
        return signalPassFailure();
  }
};
} // namespace
