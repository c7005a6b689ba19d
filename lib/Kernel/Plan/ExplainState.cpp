//===- ExplainState.cpp - Why an update copies ----------------------------===//
//
// Bufferization decides, long after the ops that a user wrote are gone. This
// applies its rules to those ops.
//
//===----------------------------------------------------------------------===//

#include "ExplainState.h"
#include "Dialect/Qnt/IR/Donation.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Storage/Elementwise.h"

using namespace mlir;
using namespace mlir::qnt;

static bool sharesBuffer(Operation *op) {
  return isa<tensor::CastOp, tensor::BitcastOp, tensor::ExpandShapeOp,
             tensor::CollapseShapeOp, tensor::ExtractSliceOp>(op) ||
         isView(op);
}

/// An op that reads the tensor, or a view of it, once `write` has run.
static Operation *findLaterReader(Value tensor, OpOperand &write) {
  Operation *writer = write.getOwner();
  for (OpOperand *use : getElementUses(tensor)) {
    Operation *user = use->getOwner();
    if (use == &write)
      continue;
    if (sharesBuffer(user)) {
      if (Operation *reader = findLaterReader(user->getResult(0), write))
        return reader;
      continue;
    }
    // The two sides of a branch have no block in common below it.
    Block *block = writer->getBlock();
    while (!block->findAncestorOpInBlock(*user))
      block = block->getParentOp()->getBlock();
    Operation *reading = block->findAncestorOpInBlock(*user),
              *writing = block->findAncestorOpInBlock(*writer);
    if (reading == writing ? !isa<scf::IfOp>(reading)
                           : writing->isBeforeInBlock(reading))
      return user;
  }
  return nullptr;
}

/// Appends the reason to the remark, if there is one.
static bool explainCopy(OpOperand &target, InFlightDiagnostic &remark) {
  Value tensor = target.get();
  while (tensor.getDefiningOp() && sharesBuffer(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  if (Operation *reader = findLaterReader(tensor, target)) {
    remark << "copies its target, whose old value is still needed";
    remark.attachNote(reader->getLoc()) << "it is read here";
    return true;
  }
  if (auto loop = target.getOwner()->getParentOfType<LoopLikeOpInterface>();
      loop && loop.isDefinedOutsideOfLoop(tensor)) {
    remark << "copies its target, which each trip of the loop needs as it was; "
              "carry it through the loop";
    return true;
  }
  if (isa_and_present<arith::ConstantOp, ConstantOp>(tensor.getDefiningOp())) {
    remark << "copies its target, which is a constant";
    return true;
  }
  auto argument = dyn_cast<BlockArgument>(tensor);
  if (!argument)
    return false;
  Operation *owner = argument.getOwner()->getParentOp();
  if (auto loop = dyn_cast<LoopLikeOpInterface>(owner)) {
    OpOperand *initial = loop.getTiedLoopInit(argument);
    if (!initial || !explainCopy(*initial, remark))
      return false;
    remark << "; it does so once, before the loop";
    return true;
  }
  if (isDonated(argument))
    return false;
  remark << "copies its target, which is the caller's; mark argument "
         << argument.getArgNumber() << " {qnt.donate = RESULT}";
  return true;
}

void qnt::explainInPlace(OpOperand &target) {
  InFlightDiagnostic remark = emitRemark(target.getOwner()->getLoc());
  if (!explainCopy(target, remark))
    remark << "writes in place";
}
