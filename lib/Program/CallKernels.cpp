//===- CallKernels.cpp - Storage ops as calls on a host's memrefs ---------===//
//
// Kernels use raw pointers, which a host's passes can't follow. So each is in a
// function of its own, whose call keeps its buffers alive.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Host/Extents.h"
#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "Outlining.h"
#include "Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_CALLKERNELSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static MemRefType getDenseType(Type shaped) {
  return MemRefType::get(getLogicalShape(shaped), getElementTypeOrSelf(shaped));
}

static Value allocate(ImplicitLocOpBuilder &builder, MemRefType type,
                      ValueRange sizes) {
  return memref::AllocOp::create(builder, type, sizes,
                                 builder.getI64IntegerAttr(64));
}

static Value isRowMajor(ImplicitLocOpBuilder &builder,
                        memref::ExtractStridedMetadataOp layout) {
  Value result = arith::ConstantIntOp::create(builder, 1, 1),
        one = arith::ConstantIndexOp::create(builder, 1), expected = one;
  for (auto [size, stride] :
       llvm::reverse(llvm::zip(layout.getSizes(), layout.getStrides()))) {
    Value isUnused =
        arith::CmpIOp::create(builder, arith::CmpIPredicate::sle, size, one);
    Value fits = arith::OrIOp::create(
        builder, isUnused,
        arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, stride,
                              expected));
    result = arith::AndIOp::create(builder, result, fits);
    expected = arith::MulIOp::create(builder, expected, size);
  }
  return result;
}

/// Copies the elements into row-major order, unless `isSkipped`. `memref.copy`
/// would need a library for that.
static Value copyDensely(ImplicitLocOpBuilder &builder, Value address,
                         memref::ExtractStridedMetadataOp layout,
                         Value isSkipped) {
  Type element = builder.getIntegerType(
      8 *
      getInfo(getStorageParts(layout.getSource().getType())[0].element).bytes);
  Value zero = arith::ConstantIndexOp::create(builder, 0),
        one = arith::ConstantIndexOp::create(builder, 1);
  Extents sizes = layout.getSizes();
  sizes[0] = arith::SelectOp::create(builder, isSkipped, zero, sizes[0]);
  Value copy = HostAddressOp::create(
      builder, address.getType(),
      allocate(builder, MemRefType::get(dynamicExtent, element),
               multiply(builder, sizes)));
  scf::buildLoopNest(builder, builder.getLoc(), Extents(sizes.size(), zero),
                     sizes, Extents(sizes.size(), one),
                     [&](OpBuilder &nested, Location loc, ValueRange position) {
                       ImplicitLocOpBuilder body(loc, nested);
                       ArithBuilder math(body, loc);
                       Value from = zero, to = zero;
                       for (auto [at, size, stride] :
                            llvm::zip(position, sizes, layout.getStrides())) {
                         from = math.add(from, math.mul(at, stride));
                         to = math.add(math.mul(to, size), at);
                       }
                       auto locate = [&](Value base, Value offset) {
                         return LLVM::GEPOp::create(
                             body, base.getType(), element, base,
                             castIndex(body, offset, body.getI64Type()));
                       };
                       Value bits = LLVM::LoadOp::create(body, element,
                                                         locate(address, from));
                       LLVM::StoreOp::create(body, bits, locate(copy, to));
                     });
  return copy;
}

/// The elements of any strided memref, in a row-major one.
static Value makeDense(ImplicitLocOpBuilder &builder, Value strided) {
  MemRefType type = getDenseType(strided.getType());
  Extents extents = getExtents(builder, strided);
  Value address = HostAddressOp::create(
      builder, builder.getType<LLVM::LLVMPointerType>(), strided);
  auto layout = memref::ExtractStridedMetadataOp::create(builder, strided);
  Value isDense = isRowMajor(builder, layout);
  if (getMemory(layout) == QNT_CUDA)
    cf::AssertOp::create(builder, isDense,
                         "a GPU kernel's operand must be row-major");
  else if (type.getRank() > 0)
    address =
        arith::SelectOp::create(builder, isDense, address,
                                copyDensely(builder, address, layout, isDense));
  return HostBufferOp::create(builder, type, address,
                              getDynamic(type.getShape(), extents));
}

/// The buffer that a kernel gets for a tensor.
static Value getBuffer(ImplicitLocOpBuilder &builder, OpOperand &operand) {
  Value tensor = operand.get();
  MemRefType type = getDenseType(tensor.getType());
  if (cast<StorageOpInterface>(operand.getOwner()).isDpsInit(&operand))
    return allocate(builder, type,
                    getDynamic(type.getShape(), getExtents(builder, tensor)));
  // Asking for any one layout would make the host copy each that it can't
  // prove.
  BaseMemRefType wanted =
      matchPattern(tensor, m_Constant())
          ? type
          : bufferization::getMemRefTypeWithFullyDynamicLayout(
                cast<TensorType>(tensor.getType()));
  return bufferization::ToBufferOp::create(builder, wanted, tensor,
                                           /*read_only=*/true);
}

static void replaceByCall(StorageOpInterface op, KernelSet &kernels) {
  ImplicitLocOpBuilder builder(op.getLoc(), op),
      body(op.getLoc(), op.getContext());
  bool isOnDevice = getMemory(op) == QNT_CUDA;
  // It is built inside the module, whose target it needs.
  auto function = func::FuncOp::create(builder, "qnt." + getKernelName(op),
                                       builder.getFunctionType({}, {}));
  function.setPrivate();
  Block *entry = function.addEntryBlock();
  body.setInsertionPointToStart(entry);
  SmallVector<Value> arguments, operands, results;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    bool isTensor = isa<TensorType>(value.getType()),
         isConstant = matchPattern(value, m_Constant());
    if (isConstant && !isTensor) {
      operands.push_back(body.clone(*value.getDefiningOp())->getResult(0));
      continue;
    }
    arguments.push_back(isTensor ? getBuffer(builder, operand) : value);
    Value argument =
        entry->addArgument(arguments.back().getType(), op.getLoc());
    if (op.isDpsInit(&operand)) {
      results.push_back(arguments.back());
    } else if (isTensor && !isConstant) {
      argument = makeDense(body, argument);
    } else if (isTensor && isOnDevice) {
      Value copy = allocate(body, getDenseType(argument.getType()), {});
      memref::CopyOp::create(body, std::exchange(argument, copy), copy);
    }
    operands.push_back(argument);
  }
  Operation *inner = cloneWithoutRegions(body, op, {}, operands);
  for (auto [from, to] : llvm::zip(op->getRegions(), inner->getRegions()))
    to.takeBody(from);
  func::ReturnOp::create(body);
  function.setType(builder.getFunctionType(entry->getArgumentTypes(), {}));
  function->remove();
  func::CallOp::create(builder, kernels.insert(function), TypeRange(),
                       arguments);
  for (auto [result, old] : llvm::zip(results, op->getResults()))
    old.replaceAllUsesWith(bufferization::ToTensorOp::create(
        builder, old.getType(), result, /*restrict=*/true, /*writable=*/true));
  SetVector<Operation *> outputs;
  for (Value output : op.getOutputs())
    outputs.insert(output.getDefiningOp<bufferization::AllocTensorOp>());
  op.erase();
  for (Operation *output : outputs)
    if (auto tensor = dyn_cast_if_present<bufferization::AllocTensorOp>(output))
      IRRewriter(tensor).replaceOpWithNewOp<tensor::EmptyOp>(
          tensor, tensor.getType(), tensor.getDynamicSizes());
}

namespace {
struct CallKernelsPass : qnt::impl::CallKernelsPassBase<CallKernelsPass> {
  void runOnOperation() override {
    SmallVector<StorageOpInterface> ops;
    getOperation().walk([&](StorageOpInterface op) {
      if (op->getNumResults() > 0)
        ops.push_back(op);
    });
    KernelSet kernels(getOperation());
    for (StorageOpInterface op : ops)
      replaceByCall(op, kernels);
  }
};
} // namespace
