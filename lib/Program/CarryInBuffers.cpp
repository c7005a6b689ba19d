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

/// How a tensor crosses the edge of a region, before its dynamic extents.
enum class Form : uint8_t { Planes, Addresses };

static Values flatten(StorageBuilder &builder, ValueRange values, Form form) {
  Values flat;
  for (Value value : values) {
    if (isTensor(value) && form == Form::Addresses)
      llvm::append_range(flat, claimBuffers(builder, value));
    else
      llvm::append_range(flat, builder.getParts(value));
    llvm::append_range(flat, getSizes(builder, value));
  }
  return flat;
}

/// Replaces `values` by what they were flattened into.
static void unflatten(ImplicitLocOpBuilder &builder, ValueRange values,
                      ValueRange flat, Form form) {
  auto take = [&](size_t count) {
    return std::exchange(flat, flat.drop_front(count)).take_front(count);
  };
  for (Value value : values) {
    Type type = value.getType();
    ValueRange parts = take(isTensor(value) ? getStorageParts(type).size() : 1);
    ValueRange sizes = take(llvm::count(getLogicalShape(type), dynamicExtent));
    Value whole = parts[0];
    if (isTensor(value) && form == Form::Addresses)
      whole = readBuffers(builder, type, parts, sizes, /*isOwned=*/true);
    else if (auto quantized = dyn_cast<QuantizedTensorType>(type))
      whole = AssembleOp::create(builder, quantized, parts, sizes);
    value.replaceAllUsesWith(whole);
  }
}

static void lowerIf(scf::IfOp op) {
  StorageBuilder builder(op);
  for (scf::YieldOp yield : {op.thenYield(), op.elseYield()}) {
    builder.setInsertionPoint(yield);
    yield->setOperands(flatten(builder, yield.getOperands(), Form::Planes));
  }
  Operation *twin = withResults(builder, op, op.thenYield().getOperandTypes());
  unflatten(builder, op.getResults(), twin->getResults(), Form::Planes);
  op.erase();
}

static void lowerSelect(arith::SelectOp op) {
  StorageBuilder builder(op);
  Values chosen = flatten(builder, op.getTrueValue(), Form::Planes);
  for (auto [value, other] :
       llvm::zip(chosen, flatten(builder, op.getFalseValue(), Form::Planes)))
    value = arith::SelectOp::create(builder, op.getCondition(), value, other);
  unflatten(builder, op.getResult(), chosen, Form::Planes);
  op.erase();
}

namespace {
/// A tensor that a loop keeps in buffers.
struct Carried {
  Value read(ImplicitLocOpBuilder &builder) const {
    return readBuffers(builder, type, addresses,
                       getDynamic(getLogicalShape(type), extents),
                       /*isOwned=*/true);
  }

  /// Among the values that the loop carries.
  unsigned index;
  Type type;
  Extents extents;
  SmallVector<Value> addresses;
};
} // namespace

/// Removes the tensors from the last operands of `loop`, from the last
/// arguments of `entry` and from `yield`.
static SmallVector<Carried, 0> carry(StorageBuilder &builder, Operation *loop,
                                     Block &entry, Operation *yield) {
  unsigned count = yield->getNumOperands();
  unsigned firstOperand = loop->getNumOperands() - count;
  unsigned firstArgument = entry.getNumArguments() - count;
  SmallVector<Carried, 0> all;
  for (unsigned index : llvm::seq(count)) {
    Value initial = loop->getOperand(firstOperand + index);
    if (!isTensor(initial))
      continue;
    builder.setInsertionPoint(loop);
    Carried carried{index, initial.getType(), getExtents(builder, initial),
                    claimBuffers(builder, initial)};
    builder.setInsertionPointToStart(&entry);
    entry.getArgument(firstArgument + index)
        .replaceAllUsesWith(carried.read(builder));
    all.push_back(carried);
  }
  builder.setInsertionPoint(yield);
  Assignment assignment(builder);
  for (const Carried &carried : all) {
    Value next = yield->getOperand(carried.index);
    for (auto [axis, extent, expected] :
         llvm::enumerate(getExtents(builder, next), carried.extents))
      requireEqual(builder,
                   builder.describe("extent " + Twine(axis) +
                                    " of a tensor that the loop carries"),
                   extent, expected);
    assignment.add(next, carried.addresses, carried.extents);
  }
  assignment.emit();
  for (const Carried &carried : llvm::reverse(all)) {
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
    results.insert(results.begin() + carried.index, carried.read(builder));
  builder.replace(results);
}

static void lowerWhile(scf::WhileOp op) {
  StorageBuilder builder(op);
  carry(builder, op, *op.getBeforeBody(), op.getYieldOp());
  scf::ConditionOp condition = op.getConditionOp();
  builder.setInsertionPoint(condition);
  condition.getArgsMutable().assign(
      flatten(builder, condition.getArgs(), Form::Addresses));
  SmallVector<Type> types(condition.getArgs().getTypes());

  Block &after = *op.getAfterBody();
  unsigned count = after.getNumArguments();
  after.addArguments(types, SmallVector<Location>(types.size(), op.getLoc()));
  builder.setInsertionPointToStart(&after);
  unflatten(builder, after.getArguments().take_front(count),
            after.getArguments().drop_front(count), Form::Addresses);
  after.eraseArguments(0, count);
  Operation *twin = withResults(builder, op, types);
  unflatten(builder, op.getResults(), twin->getResults(), Form::Addresses);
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
      // Upstream bufferizes branches over plain tensors.
      if (isa<scf::IfOp, arith::SelectOp>(op) &&
          llvm::none_of(op->getResultTypes(),
                        llvm::IsaPred<QuantizedTensorType>))
        return;
      TypeSwitch<Operation *>(op)
          .Case(lowerIf)
          .Case(lowerFor)
          .Case(lowerWhile)
          .Case(lowerSelect);
    });
  }
};
} // namespace
