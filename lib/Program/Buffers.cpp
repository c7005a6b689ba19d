//===- Buffers.cpp - Between tensors and raw addresses --------------------===//

#include "Buffers.h"
#include "Dialect/Storage/StorageOps.h"

#include "Dialect/Storage/StorageOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qnt;

static SmallVector<Type> getTensorTypes(Type type) {
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  return quantized ? quantized.getStorageTypes() : SmallVector<Type>{type};
}

static SmallVector<Value> getTensors(ImplicitLocOpBuilder &builder,
                                     Value value) {
  if (isa<QuantizedTensorType>(value.getType()))
    return DisassembleOp::create(builder, value).getResults();
  return {value};
}

static MemRefType getBufferType(Type tensor) {
  return MemRefType::get(getLogicalShape(tensor), getElementTypeOrSelf(tensor));
}

static Value toBuffer(ImplicitLocOpBuilder &builder, Value address,
                      Type tensorType, ValueRange extents) {
  return HostBufferOp::create(builder, getBufferType(tensorType), address,
                              getDynamic(getLogicalShape(tensorType), extents));
}

static Value toAddress(ImplicitLocOpBuilder &builder, Value buffer) {
  return HostAddressOp::create(
      builder, builder.getType<LLVM::LLVMPointerType>(), buffer);
}

Value qnt::readBuffers(ImplicitLocOpBuilder &builder, Type type,
                       ValueRange addresses, ValueRange sizes, bool isOwned) {
  Extents extents = getExtents(builder, getLogicalShape(type), sizes);
  SmallVector<Value> tensors;
  for (auto [part, tensorType, address] :
       llvm::zip(getStorageParts(type), getTensorTypes(type), addresses)) {
    Value buffer = toBuffer(builder, address, tensorType,
                            getExtents(builder, part, extents));
    tensors.push_back(bufferization::ToTensorOp::create(
        builder, tensorType, buffer, /*restrict=*/true, /*writable=*/isOwned));
  }
  if (auto quantized = dyn_cast<QuantizedTensorType>(type))
    return AssembleOp::create(builder, quantized, tensors, sizes);
  return tensors[0];
}

void qnt::writeBuffers(ImplicitLocOpBuilder &builder, Value value,
                       function_ref<Value(size_t, ValueRange)> getAddress) {
  Extents logical = getExtents(builder, value);
  for (auto [index, part, tensor] : llvm::enumerate(
           getStorageParts(value.getType()), getTensors(builder, value))) {
    Extents extents = getExtents(builder, part, logical);
    Value buffer = toBuffer(builder, getAddress(index, extents),
                            tensor.getType(), extents);
    bufferization::MaterializeInDestinationOp::create(builder, tensor, buffer)
        .setWritable(true);
  }
}

SmallVector<Value> qnt::claimBuffers(ImplicitLocOpBuilder &builder,
                                     Value value) {
  return llvm::map_to_vector(getTensors(builder, value), [&](Value tensor) {
    return toAddress(
        builder,
        ClaimOp::create(builder, getBufferType(tensor.getType()), tensor));
  });
}

void Assignment::add(Value value, ValueRange addresses, ValueRange extents) {
  for (auto [part, tensor, address] :
       llvm::zip_equal(getStorageParts(value.getType()),
                       getTensors(builder, value), addresses)) {
    sources.push_back(tensor);
    targets.push_back(toBuffer(builder, address, tensor.getType(),
                               getExtents(builder, part, extents)));
  }
}

void Assignment::emit() const {
  if (!sources.empty())
    AssignOp::create(builder, sources, targets);
}

Operation *qnt::withResults(ImplicitLocOpBuilder &builder, Operation *op,
                            TypeRange types) {
  OperationState state(op->getLoc(), op->getName(), op->getOperands(), types,
                       op->getAttrs());
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  builder.setInsertionPoint(op);
  return static_cast<OpBuilder &>(builder).create(state);
}
