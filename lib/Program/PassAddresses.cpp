//===- PassAddresses.cpp - Memrefs in host code as addresses --------------===//

#include "Buffers.h"
#include "Dialect/Host/HostOps.h"
#include "Dialect/Host/Scalars.h"
#include "Dialect/Storage/StorageBuilder.h"
#include "Passes.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_PASSADDRESSESPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static Value getAddress(ImplicitLocOpBuilder &builder, Value buffer) {
  return HostAddressOp::create(
      builder, builder.getType<LLVM::LLVMPointerType>(), buffer);
}

/// Each memref becomes its address and its dynamic extents.
static Values flatten(ImplicitLocOpBuilder &builder, ValueRange values) {
  Values flat;
  for (Value value : values) {
    flat.push_back(isa<MemRefType>(value.getType()) ? getAddress(builder, value)
                                                    : value);
    if (auto type = dyn_cast<MemRefType>(value.getType()))
      llvm::append_range(
          flat, getDynamic(type.getShape(), getExtents(builder, value)));
  }
  return flat;
}

static void replace(StorageBuilder &builder, TypeRange types, ValueRange flat) {
  Values results;
  for (Type type : types) {
    auto buffer = dyn_cast<MemRefType>(type);
    size_t sizes = buffer ? buffer.getNumDynamicDims() : 0;
    results.push_back(buffer ? HostBufferOp::create(builder, buffer, flat[0],
                                                    flat.slice(1, sizes))
                             : flat[0]);
    flat = flat.drop_front(1 + sizes);
  }
  builder.replace(results);
}

static void lowerIf(scf::IfOp op) {
  StorageBuilder builder(op);
  for (scf::YieldOp yield : {op.thenYield(), op.elseYield()}) {
    builder.setInsertionPoint(yield);
    yield->setOperands(flatten(builder, yield.getOperands()));
  }
  Operation *twin = withResults(builder, op, op.thenYield().getOperandTypes());
  replace(builder, op.getResultTypes(), twin->getResults());
}

static void lowerSelect(arith::SelectOp op) {
  StorageBuilder builder(op);
  Values chosen = flatten(builder, op.getTrueValue());
  for (auto [value, other] :
       llvm::zip(chosen, flatten(builder, op.getFalseValue())))
    value = arith::SelectOp::create(builder, op.getCondition(), value, other);
  replace(builder, op->getResultTypes(), chosen);
}

/// The buffer may be on a device.
static void lowerLoad(memref::LoadOp op) {
  StorageBuilder builder(op);
  Value offset = builder.getIndex(0);
  for (auto [at, extent] :
       llvm::zip(op.getIndices(), getExtents(builder, op.getMemRef())))
    offset = builder.createOrFold<arith::AddIOp>(
        builder.createOrFold<arith::MulIOp>(offset, extent), at);
  Value bytes =
      builder.getIndex(getInfo(getStorageParts(op.getType())[0].element).bytes);
  Value bits = HostReadOp::create(
      builder, builder.getI64Type(), builder.getIndex(getMemory(op)),
      getAddress(builder, op.getMemRef()), offset, bytes);
  builder.replace(op.getType().isIndex()
                      ? arith::IndexCastOp::create(builder, op.getType(), bits)
                      : fromPassed(builder, bits, op.getType()));
}

namespace {
struct PassAddressesPass : qnt::impl::PassAddressesPassBase<PassAddressesPass> {
  void runOnOperation() override {
    auto isRowMajor = [](Type type) {
      return isBuffer(type) && getBufferLayout(type).empty();
    };
    getOperation()->walk([&](Operation *op) {
      if (auto load = dyn_cast<memref::LoadOp>(op);
          load && isRowMajor(load.getMemRefType()))
        return lowerLoad(load);
      auto buffers = llvm::filter_to_vector(op->getResultTypes(),
                                            llvm::IsaPred<BaseMemRefType>);
      if (!buffers.empty() && llvm::all_of(buffers, isRowMajor))
        TypeSwitch<Operation *>(op).Case(lowerIf).Case(lowerSelect);
    });
  }
};
} // namespace
