//===- HostCode.cpp - Pieces of the code that calls kernels ---------------===//

#include "HostCode.h"

#include "Dialect/Qnt/IR/Constants.h"
#include "HostOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qnt;

SmallVector<func::FuncOp> qnt::getEntryFunctions(ModuleOp module) {
  return SmallVector<func::FuncOp>(llvm::make_filter_range(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return function->hasAttr(QntDialect::entryAttrName) &&
               !function.isExternal() && function.getNumArguments() > 0;
      }));
}

Type qnt::getLLVMType(Type type) {
  return type.isIndex() ? IntegerType::get(type.getContext(), 64) : type;
}

Value qnt::castIndex(ImplicitLocOpBuilder &builder, Value value, Type type) {
  if (value.getType() == type)
    return value;
  return builder.createOrFold<arith::IndexCastOp>(type, value);
}

Value qnt::allocateOnStack(ImplicitLocOpBuilder &builder, Type type) {
  OpBuilder::InsertionGuard guard(builder);
  Region *body = builder.getBlock()->getParent();
  while (!isa<FunctionOpInterface>(body->getParentOp()))
    body = body->getParentRegion();
  builder.setInsertionPointToStart(&body->front());
  Value one = LLVM::ConstantOp::create(builder, builder.getI64Type(), 1);
  return LLVM::AllocaOp::create(
      builder, builder.getType<LLVM::LLVMPointerType>(), type, one);
}

Value qnt::locateField(ImplicitLocOpBuilder &builder, Type structType,
                       Value address, size_t field) {
  return LLVM::GEPOp::create(builder, address.getType(), structType, address,
                             ArrayRef<LLVM::GEPArg>{0, int32_t(field)});
}

std::pair<Value, Type> qnt::storeOnStack(ImplicitLocOpBuilder &builder,
                                         ValueRange values) {
  SmallVector<Type> fields =
      llvm::map_to_vector(values.getTypes(), getLLVMType);
  Type type = LLVM::LLVMStructType::getLiteral(builder.getContext(), fields);
  Value address = allocateOnStack(builder, type);
  for (auto [index, value] : llvm::enumerate(values)) {
    Value field = locateField(builder, type, address, index);
    LLVM::StoreOp::create(builder, castIndex(builder, value, fields[index]),
                          field);
  }
  return {address, type};
}

static LLVM::GlobalOp createBytes(Location loc, StringRef name, StringRef bytes,
                                  unsigned alignment) {
  OpBuilder builder(loc.getContext());
  return LLVM::GlobalOp::create(
      builder, loc, LLVM::LLVMArrayType::get(builder.getI8Type(), bytes.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, name,
      builder.getStringAttr(bytes), alignment);
}

LLVM::GlobalOp ModuleData::getString(Location loc, StringRef text) {
  LLVM::GlobalOp &global = strings[text];
  if (!global)
    global =
        insert(createBytes(loc, "qnt.text." + std::to_string(strings.size()),
                           text.str() + '\0', 1));
  return global;
}

FailureOr<LLVM::LLVMFuncOp> ModuleData::declare(Location loc, StringRef name,
                                                Type result,
                                                TypeRange arguments) {
  auto type = LLVM::LLVMFunctionType::get(result, llvm::to_vector(arguments));
  Operation *existing = symbols.lookup(name);
  OpBuilder builder(loc.getContext());
  if (!existing)
    return insert(LLVM::LLVMFuncOp::create(builder, loc, name, type));
  auto function = dyn_cast<LLVM::LLVMFuncOp>(existing);
  if (function && function.getFunctionType() == type)
    return function;
  return emitError(existing->getLoc(), "the name @")
         << name << " belongs to the runtime; rename this one";
}

LogicalResult ModuleData::replaceConstants(
    function_ref<Value(ImplicitLocOpBuilder &, LLVM::GlobalOp)> locate) {
  DenseMap<Operation *, LLVM::GlobalOp> replaced;
  WalkResult walked = symbols.getOp()->walk([&](memref::GetGlobalOp use) {
    auto global = symbols.lookup<memref::GlobalOp>(use.getName());
    ElementsAttr elements = global.getConstantInitValue();
    if (!elements)
      return WalkResult::advance();
    LLVM::GlobalOp &bytes = replaced[global];
    if (!bytes) {
      Expected<HostTensor> tensor = readElements(elements);
      if (!tensor)
        return WalkResult(use.emitOpError(toString(tensor.takeError())));
      ArrayRef<char> data = tensor->getBytes();
      bytes = insert(createBytes(
          global.getLoc(), "qnt.data." + std::to_string(replaced.size()),
          StringRef(data.data(), data.size()), /*alignment=*/64));
    }
    ImplicitLocOpBuilder builder(use.getLoc(), use);
    use.replaceAllUsesWith(HostBufferOp::create(builder, use.getType(),
                                                locate(builder, bytes),
                                                ValueRange())
                               .getResult());
    use.erase();
    return WalkResult::advance();
  });
  if (walked.wasInterrupted())
    return failure();
  for (auto global : llvm::make_early_inc_range(
           symbols.getOp()->getRegion(0).getOps<memref::GlobalOp>()))
    if (global.getConstantInitValue())
      symbols.erase(global);
  return success();
}
