//===- LowerCalls.cpp - Calls of a user's own kernels ---------------------===//

#include "Buffers.h"
#include "Dialect/Host/HostCode.h"
#include "Dialect/Host/Scalars.h"
#include "Dialect/Qnt/IR/Donation.h"
#include "Dialect/Storage/StorageBuilder.h"
#include "Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_LOWERCALLSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {
class CallBuilder : StorageBuilder {
public:
  CallBuilder(func::CallOp op, ModuleData &data)
      : StorageBuilder(op), op(op), data(data),
        pointer(getType<LLVM::LLVMPointerType>()) {}

  LogicalResult lower(ArrayRef<std::optional<unsigned>> donors);

private:
  void passScalar(Value scalar);
  void passSizes(ValueRange sizes);
  void passInput(Value tensor, bool isDonated);
  void passOutput(Type type);

  /// The buffers of a tensor, and its dynamic extents.
  struct Passed {
    Values addresses, sizes;
  };

  func::CallOp op;
  ModuleData &data;
  Type pointer;
  Values arguments;
  /// What the outputs' extents may depend on.
  Values sizing;
  int64_t outputExtents = 0;
  Passed last;
};
} // namespace

void CallBuilder::passScalar(Value scalar) {
  Type type = scalar.getType();
  if (type.isIndex()) {
    sizing.push_back(scalar);
    return passSizes(scalar);
  }
  // C's callers widen what is narrower than an `int`.
  Value bits = toPassed(*this, scalar);
  if (bits.getType().getIntOrFloatBitWidth() < 32)
    bits = type.isInteger() && !type.isInteger(1) && !type.isUnsignedInteger()
               ? createOrFold<arith::ExtSIOp>(getI32Type(), bits)
               : createOrFold<arith::ExtUIOp>(getI32Type(), bits);
  arguments.push_back(bits);
}

void CallBuilder::passSizes(ValueRange sizes) {
  for (Value size : sizes)
    arguments.push_back(castIndex(*this, size, getI64Type()));
}

void CallBuilder::passInput(Value tensor, bool isDonated) {
  last = {
      {},
      getDynamic(getLogicalShape(tensor.getType()), getExtents(*this, tensor))};
  if (isDonated)
    last.addresses = claimBuffers(*this, tensor);
  else
    for (Value plane : getParts(tensor))
      last.addresses.push_back(HostAddressOp::create(
          *this, pointer,
          bufferization::ToBufferOp::create(
              *this,
              MemRefType::get(getLogicalShape(plane.getType()),
                              getElementTypeOrSelf(plane)),
              plane, /*read_only=*/true)));
  arguments.append(last.addresses);
  passSizes(last.sizes);
  sizing.append(last.sizes);
}

void CallBuilder::passOutput(Type type) {
  last = {};
  std::string name = (op.getCallee() + "_extent").str();
  for (int64_t extent : getLogicalShape(type)) {
    if (extent != dynamicExtent)
      continue;
    Values operands = {getIndex(outputExtents++)};
    operands.append(sizing);
    last.sizes.push_back(
        HostCallExtentOp::create(*this, getIndexType(), name, operands));
    requireNotNegative(*this, "what " + name + " gives", last.sizes.back());
  }
  Extents logical = getExtents(*this, getLogicalShape(type), last.sizes);
  for (const StoragePart &part : getStorageParts(type)) {
    Shape shape = part.getSpec(getLogicalShape(type)).shape;
    Value buffer = memref::AllocOp::create(
        *this,
        MemRefType::get(shape, getElementType(getContext(), part.element)),
        getDynamic(shape, getExtents(*this, part, logical)));
    last.addresses.push_back(HostAddressOp::create(*this, pointer, buffer));
  }
  arguments.append(last.addresses);
  passSizes(last.sizes);
}

LogicalResult CallBuilder::lower(ArrayRef<std::optional<unsigned>> donors) {
  arguments.push_back(
      HostStreamOp::create(*this, pointer, getIndex(getMemory(op))));
  SmallVector<Passed> inputs, outputs;
  for (auto [index, input] : llvm::enumerate(op.getOperands())) {
    if (input.getType().isIntOrIndexOrFloat())
      passScalar(input);
    else
      passInput(input, llvm::is_contained(donors, unsigned(index)));
    inputs.push_back(last);
  }
  for (auto [type, donor] : llvm::zip(op.getResultTypes(), donors)) {
    if (!donor)
      passOutput(type);
    outputs.push_back(donor ? inputs[*donor] : last);
  }
  FailureOr<LLVM::LLVMFuncOp> callee = data.declare(
      getLoc(), op.getCallee(), getI32Type(), ValueRange(arguments).getTypes());
  if (failed(callee))
    return failure();
  Value status = LLVM::CallOp::create(*this, *callee, arguments).getResult();
  requireEqual(*this, describe("the status of @" + op.getCallee()),
               castIndex(*this, status, getIndexType()), getIndex(0));
  Values results;
  for (auto [type, output] : llvm::zip(op.getResultTypes(), outputs))
    results.push_back(readBuffers(*this, type, output.addresses, output.sizes,
                                  /*isOwned=*/true));
  replace(results);
  return success();
}

namespace {
struct LowerCallsPass : qnt::impl::LowerCallsPassBase<LowerCallsPass> {
  void runOnOperation() override {
    llvm::StringMap<SmallVector<std::optional<unsigned>>> donors;
    for (auto function :
         llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>())) {
      if (!function.isExternal())
        continue;
      donors[function.getName()] = findDonors(function);
      function.erase();
    }
    ModuleData data(getOperation());
    getOperation().walk([&](func::CallOp op) {
      if (donors.contains(op.getCallee()) &&
          failed(CallBuilder(op, data).lower(donors[op.getCallee()])))
        signalPassFailure();
    });
  }
};
} // namespace
