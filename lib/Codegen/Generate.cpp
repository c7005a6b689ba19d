//===- Generate.cpp - What the CPU's and the GPU's passes share -----------===//

#include "Generate.h"

#include "mlir/Transforms/RegionUtils.h"
#include "qnt/Dialect/IR/InternalOps.h"

using namespace mlir;
using namespace mlir::qnt;

LogicalResult qnt::replaceStorageOps(ModuleOp module,
                                     function_ref<void(Operation *)> generate) {
  SmallVector<StorageOpInterface> ops;
  module.walk([&](StorageOpInterface op) { ops.push_back(op); });
  for (StorageOpInterface op : ops) {
    auto isRowMajorBuffer = [](Value value) {
      auto type = dyn_cast<MemRefType>(value.getType());
      return value.getType().isIntOrIndexOrFloat() ||
             (type && type.getLayout().isIdentity() && getElementKind(type));
    };
    if (!llvm::all_of(op->getOperands(), isRowMajorBuffer))
      return op.emitOpError("expected row-major memrefs; run "
                            "--one-shot-bufferize first");
    auto isEmpty = [](Value output) {
      return llvm::is_contained(cast<MemRefType>(output.getType()).getShape(),
                                0);
    };
    // Indices are checked even if they select nothing.
    if (isa<StorageMoveOp>(op) || !llvm::all_of(op.getOutputs(), isEmpty))
      generate(op);
    op.erase();
  }
  return success();
}

SetVector<Value> qnt::captureValues(Region &region) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(region, captured);
  OpBuilder builder = OpBuilder::atBlockBegin(&region.front());
  captured.remove_if([&](Value value) {
    Operation *producer = value.getDefiningOp();
    if (!producer || !producer->hasTrait<OpTrait::ConstantLike>())
      return false;
    replaceAllUsesInRegionWith(value, builder.clone(*producer)->getResult(0),
                               region);
    return true;
  });
  return captured;
}

static DictionaryAttr getAttrsButName(Operation *op) {
  NamedAttrList attrs(op->getAttrDictionary());
  attrs.erase(SymbolTable::getSymbolAttrName());
  return attrs.getDictionary(op->getContext());
}

StringAttr KernelSet::insert(Operation *kernel) {
  llvm::hash_code hash(0);
  kernel->getRegion(0).walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, op->getName(), op->hashProperties());
  });
  // DenseMap reserves the greatest keys.
  SmallVector<Operation *, 1> &similar = byHash[uint64_t(size_t(hash)) >> 1];
  for (Operation *other : similar) {
    if (getAttrsButName(kernel) == getAttrsButName(other) &&
        OperationEquivalence::isRegionEquivalentTo(
            &kernel->getRegion(0), &other->getRegion(0),
            OperationEquivalence::IgnoreLocations)) {
      kernel->erase();
      return SymbolTable::getSymbolName(other);
    }
  }
  similar.push_back(kernel);
  return symbols.insert(kernel);
}
