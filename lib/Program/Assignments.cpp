//===- Assignments.cpp - Copies between buffers that may be the same ------===//

#include "Buffers.h"
#include "Dialect/Host/HostOps.h"
#include "Dialect/Storage/StorageOps.h"
#include "Workspace.h"

using namespace mlir;
using namespace mlir::qnt;

using Roots = llvm::SmallSetVector<Value, 2>;

/// Adds the allocations and the arguments that a buffer or an address may lie
/// in.
static void findRoots(Value value, Roots &roots) {
  Operation *op = value.getDefiningOp();
  auto loop =
      dyn_cast<scf::WhileOp>(op ? op : value.getParentBlock()->getParentOp());
  if (loop && (op || value.getParentRegion() == &loop.getAfter())) {
    unsigned index = op ? cast<OpResult>(value).getResultNumber()
                        : cast<BlockArgument>(value).getArgNumber();
    findRoots(loop.getConditionOp().getArgs()[index], roots);
  } else if (auto branch = dyn_cast_if_present<scf::IfOp>(op)) {
    for (scf::YieldOp yield : {branch.thenYield(), branch.elseYield()})
      findRoots(yield.getOperand(cast<OpResult>(value).getResultNumber()),
                roots);
  } else if (isa_and_present<arith::SelectOp>(op)) {
    for (Value side : op->getOperands().drop_front())
      findRoots(side, roots);
  } else if (isa_and_present<HostBufferOp, HostAddressOp, memref::CastOp,
                             LLVM::GEPOp>(op)) {
    findRoots(op->getOperand(0), roots);
  } else {
    roots.insert(value);
  }
}

static Roots findRoots(Value value) {
  Roots roots;
  findRoots(value, roots);
  return roots;
}

static LogicalResult expand(AssignOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto getAddress = [&](Value buffer) {
    return builder.createOrFold<HostAddressOp>(
        builder.getType<LLVM::LLVMPointerType>(), buffer);
  };
  auto copy = [&](Value from, Value to, HostBufferOp like) {
    HostCopyOp::create(builder,
                       arith::ConstantIndexOp::create(builder, getMemory(op)),
                       getAddress(to), getAddress(from),
                       countBytes(builder, like.getType(), like.getSizes()));
  };
  DenseMap<Value, unsigned> writers;
  for (Value target : op.getTargets())
    for (Value root : findRoots(target))
      ++writers[root];
  SmallVector<std::pair<Value, HostBufferOp>> copies;
  for (auto [source, buffer] : llvm::zip(op.getSources(), op.getTargets())) {
    auto target = buffer.getDefiningOp<HostBufferOp>();
    if (!target || isa<TensorType>(source.getType()))
      return op.emitOpError("expected buffers; run --one-shot-bufferize first");
    Roots from = findRoots(source), to = findRoots(buffer);
    // What lies in its target and has its size is that target.
    if (from.size() == 1 && from == to)
      continue;
    copies.emplace_back(source, target);
    if (llvm::none_of(from, [&](Value root) {
          return writers.lookup(root) > unsigned(to.contains(root));
        }))
      continue;
    // Another copy may overwrite this source.
    copies.back().first =
        memref::AllocOp::create(builder, target.getType(), target.getSizes());
    copy(source, copies.back().first, target);
  }
  for (auto [source, target] : copies)
    copy(source, target, target);
  op.erase();
  return success();
}

LogicalResult qnt::expandAssignments(func::FuncOp function) {
  return failure(
      function.walk([](AssignOp op) { return WalkResult(expand(op)); })
          .wasInterrupted());
}
