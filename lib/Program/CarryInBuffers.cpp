//===- CarryInBuffers.cpp - Tensors that cross control flow ---------------===//

#include "Buffers.h"
#include "Dialect/Host/Scalars.h"
#include "Dialect/Storage/StorageBuilder.h"
#include "Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Runtime/Runtime.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_CARRYINBUFFERSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static bool isTensor(Value value) {
  return isa<RankedTensorType, QuantizedTensorType>(value.getType());
}

static Extents getSizes(ImplicitLocOpBuilder &builder, Value tensor) {
  return getDynamic(getLogicalShape(tensor.getType()),
                    getExtents(builder, tensor));
}

/// Each tensor becomes its addresses and its dynamic extents.
static Values flatten(ImplicitLocOpBuilder &builder, ValueRange values) {
  Values flat;
  for (Value value : values) {
    llvm::append_range(flat, isTensor(value) ? getAddresses(builder, value)
                                             : SmallVector<Value>{value});
    llvm::append_range(flat, getSizes(builder, value));
  }
  return flat;
}

/// Replaces `values` by what they were flattened into.
static void unflatten(ImplicitLocOpBuilder &builder, ValueRange values,
                      ValueRange flat) {
  auto take = [&](size_t count) {
    return std::exchange(flat, flat.drop_front(count)).take_front(count);
  };
  for (Value value : values) {
    Type type = value.getType();
    ValueRange addresses =
        take(isTensor(value) ? getStorageParts(type).size() : 1);
    ValueRange sizes = take(llvm::count(getLogicalShape(type), dynamicExtent));
    value.replaceAllUsesWith(isTensor(value)
                                 ? readBuffers(builder, type, addresses, sizes)
                                 : addresses[0]);
  }
}

/// A twin with other results, which takes the op's regions. The builder is left
/// after it.
static Operation *withResults(ImplicitLocOpBuilder &builder, Operation *op,
                              TypeRange types) {
  OperationState state(op->getLoc(), op->getName(), op->getOperands(), types,
                       op->getAttrs());
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  builder.setInsertionPoint(op);
  return static_cast<OpBuilder &>(builder).create(state);
}

static void lowerIf(scf::IfOp op) {
  StorageBuilder builder(op);
  for (scf::YieldOp yield : {op.thenYield(), op.elseYield()}) {
    builder.setInsertionPoint(yield);
    yield->setOperands(flatten(builder, yield.getOperands()));
  }
  Operation *twin = withResults(builder, op, op.thenYield().getOperandTypes());
  unflatten(builder, op.getResults(), twin->getResults());
  op.erase();
}

static void lowerSelect(arith::SelectOp op) {
  StorageBuilder builder(op);
  Values chosen = flatten(builder, op.getTrueValue());
  for (auto [value, other] :
       llvm::zip(chosen, flatten(builder, op.getFalseValue())))
    value = arith::SelectOp::create(builder, op.getCondition(), value, other);
  unflatten(builder, op.getResult(), chosen);
  op.erase();
}

namespace {
/// A tensor that a loop keeps in buffers.
struct Carried {
  Value read(ImplicitLocOpBuilder &builder, ValueRange from) const {
    return readBuffers(builder, type, from,
                       getDynamic(getLogicalShape(type), extents));
  }

  /// Among the values that the loop carries.
  unsigned index;
  Type type;
  Extents extents;
  SmallVector<Value> addresses, spares;
};
} // namespace

static void write(ImplicitLocOpBuilder &builder, Value tensor,
                  ValueRange addresses) {
  writeBuffers(builder, tensor,
               [&](size_t part, ValueRange) { return addresses[part]; });
}

/// Removes the tensors from the last operands of `loop`, from the last
/// arguments of `entry` and from `yield`.
static SmallVector<Carried, 0> carry(StorageBuilder &builder, Operation *loop,
                                     Block &entry, Operation *yield) {
  unsigned count = yield->getNumOperands();
  unsigned firstOperand = loop->getNumOperands() - count;
  unsigned firstArgument = entry.getNumArguments() - count;
  // One tensor's next value may lie in another's buffer.
  bool needsSpares = llvm::count_if(yield->getOperands(), isTensor) > 1;
  SmallVector<Carried, 0> all;
  for (unsigned index : llvm::seq(count)) {
    Value initial = loop->getOperand(firstOperand + index);
    if (!isTensor(initial))
      continue;
    builder.setInsertionPoint(loop);
    Carried carried{
        index, initial.getType(), getExtents(builder, initial), {}, {}};
    carried.addresses = allocateBuffers(builder, carried.type, carried.extents);
    carried.spares =
        needsSpares ? allocateBuffers(builder, carried.type, carried.extents)
                    : carried.addresses;
    write(builder, initial, carried.addresses);
    builder.setInsertionPointToStart(&entry);
    entry.getArgument(firstArgument + index)
        .replaceAllUsesWith(carried.read(builder, carried.addresses));
    all.push_back(carried);
  }
  builder.setInsertionPoint(yield);
  for (const Carried &carried : all) {
    Value next = yield->getOperand(carried.index);
    for (auto [axis, extent, expected] :
         llvm::enumerate(getExtents(builder, next), carried.extents))
      requireEqual(builder,
                   builder.describe("extent " + Twine(axis) +
                                    " of a tensor that the loop carries"),
                   extent, expected);
    write(builder, next, carried.spares);
  }
  for (const Carried &carried : llvm::reverse(all)) {
    if (needsSpares)
      write(builder, carried.read(builder, carried.spares), carried.addresses);
    loop->eraseOperand(firstOperand + carried.index);
    yield->eraseOperand(carried.index);
    entry.eraseArgument(firstArgument + carried.index);
  }
  return all;
}

static void lowerFor(scf::ForOp op) {
  StorageBuilder builder(op);
  Operation *yield = op.getBody()->getTerminator();
  SmallVector<Carried, 0> all = carry(builder, op, *op.getBody(), yield);
  Values results =
      withResults(builder, op, yield->getOperandTypes())->getResults();
  for (const Carried &carried : all)
    results.insert(results.begin() + carried.index,
                   carried.read(builder, carried.addresses));
  builder.replace(results);
}

static void lowerWhile(scf::WhileOp op) {
  StorageBuilder builder(op);
  carry(builder, op, *op.getBeforeBody(), op.getYieldOp());
  scf::ConditionOp condition = op.getConditionOp();
  builder.setInsertionPoint(condition);
  condition.getArgsMutable().assign(flatten(builder, condition.getArgs()));
  SmallVector<Type> types(condition.getArgs().getTypes());

  Block &after = *op.getAfterBody();
  unsigned count = after.getNumArguments();
  after.addArguments(types, SmallVector<Location>(types.size(), op.getLoc()));
  builder.setInsertionPointToStart(&after);
  unflatten(builder, after.getArguments().take_front(count),
            after.getArguments().drop_front(count));
  after.eraseArguments(0, count);
  Operation *twin = withResults(builder, op, types);
  unflatten(builder, op.getResults(), twin->getResults());
  op.erase();
}

namespace {
struct CarryInBuffersPass
    : qnt::impl::CarryInBuffersPassBase<CarryInBuffersPass> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](Operation *op) {
      if (op->getParentOfType<linalg::LinalgOp>())
        return;
      Values tensors(op->getOperands());
      llvm::append_range(tensors, op->getResults());
      llvm::erase_if(tensors, std::not_fn(isTensor));
      if (tensors.empty() ||
          !llvm::all_of(ValueRange(tensors).getTypes(), isPassable))
        return;
      TypeSwitch<Operation *>(op)
          .Case(lowerIf)
          .Case(lowerFor)
          .Case(lowerWhile)
          .Case([](arith::SelectOp select) {
            if (!isTensor(select.getCondition()))
              lowerSelect(select);
          });
    });
  }
};
} // namespace
