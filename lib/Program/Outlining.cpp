//===- Outlining.cpp - What the CPU's and the GPU's passes share ----------===//

#include "Outlining.h"

#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qnt;

LogicalResult qnt::replaceStorageOps(ModuleOp module, Generator generate) {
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
    if ((isa<StorageMoveOp>(op) || !llvm::all_of(op.getOutputs(), isEmpty)) &&
        failed(generate(op)))
      return failure();
    op.erase();
  }
  return success();
}

std::string qnt::getKernelName(Operation *op) {
  if (auto move = dyn_cast<StorageMoveOp>(op))
    return stringifyEnum(move.getKind()).str();
  if (auto map = dyn_cast<StorageMapOp>(op))
    return map.getReductions() ? "reduce" : "elementwise";
  std::string name = op->getName().getStringRef().rsplit('.').second.str();
  if (auto matmul = dyn_cast<StorageMatmulOp>(op); matmul && matmul.getPlan())
    for (KernelAttr kernel : matmul.getPlanAttr().getKernels())
      name += "_" + StringRef(kernel.getFamily()).str();
  return name;
}

static bool isConstant(Value value) {
  Operation *producer = value.getDefiningOp();
  return producer && producer->hasTrait<OpTrait::ConstantLike>();
}

SetVector<Value> qnt::captureValues(Region &region) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(region, captured);
  OpBuilder builder = OpBuilder::atBlockBegin(&region.front());
  captured.remove_if([&](Value value) {
    if (!isConstant(value))
      return false;
    replaceAllUsesInRegionWith(
        value, builder.clone(*value.getDefiningOp())->getResult(0), region);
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

/// A function of the op's `variables`, which holds all else that its code
/// depends on: its constants, and then the op.
static func::FuncOp makeModel(Operation *op, ValueRange variables) {
  OpBuilder builder(op->getContext());
  auto model = func::FuncOp::create(op->getLoc(), "model",
                                    builder.getFunctionType(variables, {}));
  builder.setInsertionPointToStart(model.addEntryBlock());
  auto argument = model.args_begin();
  SmallVector<Value> operands;
  for (Value operand : op->getOperands())
    operands.push_back(
        isConstant(operand)
            ? Value(builder.clone(*operand.getDefiningOp())->getResult(0))
            : *argument++);
  builder.clone(*op)->setOperands(operands);
  return model;
}

LogicalResult CodeCache::emit(Operation *op, Generator generate) {
  if (!op->getParentOfType<func::FuncOp>())
    return op->emitOpError("expected to be in a function");
  SmallVector<Value> variables(op->getOperands());
  llvm::erase_if(variables, isConstant);
  func::FuncOp model = makeModel(op, variables);
  OwningOpRef<func::FuncOp> &code = codeOfModel[models.insert(model)];
  if (!code) {
    code = model.clone();
    // Kernels may add tables to the module that they are in.
    code->setName("qnt.model");
    op->getParentOfType<ModuleOp>().push_back(*code);
    Operation *copy = &code->front().back();
    LogicalResult generated = generate(copy);
    (*code)->remove();
    if (failed(generated))
      return failure();
    copy->erase();
  }

  ImplicitLocOpBuilder builder(op->getLoc(), op);
  IRMapping mapping;
  mapping.map(code->getArguments(), variables);
  for (Operation &step : code->front()) {
    if (auto slot = dyn_cast<LLVM::AllocaOp>(step))
      mapping.map(slot.getResult(),
                  allocateOnStack(builder, slot.getElemType()));
    else
      builder.clone(step, mapping)->walk([&](Operation *inner) {
        inner->setLoc(op->getLoc());
      });
  }
  return success();
}
