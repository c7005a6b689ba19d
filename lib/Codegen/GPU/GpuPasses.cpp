//===- GpuPasses.cpp - Storage ops into launches, and those into kernels --===//

#include "../Generate.h"
#include "MmaMatmul.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/GPU/Utils/GPUUtils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/RegionUtils.h"
#include "qnt/Codegen/Codec/Matmul.h"
#include "qnt/Codegen/Passes.h"
#include "qnt/Runtime/Internal.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_GENERATEGPUKERNELSPASS
#define GEN_PASS_DEF_OUTLINEGPUKERNELSPASS
#include "qnt/Codegen/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static FailureOr<GpuTarget> getTarget(ModuleOp module, StringRef chip) {
  Expected<GpuTarget> target = GpuTarget::create(chip);
  if (!target)
    return emitError(module.getLoc(), toString(target.takeError()));
  return std::move(*target);
}

/// Kernels and layouts may have been written by hand, or chosen for another
/// machine.
static LogicalResult check(StorageMatmulOp op, const GpuTarget &gpu) {
  if (op.getQuantizeLhs())
    return op.emitOpError(
        "can't quantize on the GPU; run --qnt-to-storage with "
        "fuse-activations=false");
  LayoutAttr layout = op.getRhsLayoutAttr();
  for (KernelAttr kernel = op.getKernelAttr(); kernel;
       kernel = kernel.getThen()) {
    StringRef reason;
    if (layout && layout.getForm() != PanelForm::Words)
      reason = "its weights are in a CPU's layout";
    else if (kernel.getFamily() != KernelFamily::Vector)
      reason = findWhyUnsuited(op, kernel, gpu);
    else if (!op.getRhsSchemeAttr().getValue().isTernary() ||
             kernel != op.getKernelAttr())
      reason =
          "the vector family must come first, and takes only ternary weights";
    if (!reason.empty())
      return op.emitOpError("can't use its kernel, because ")
             << reason << "; run --qnt-select-kernels with chip";
  }
  return success();
}

/// Each kernel of the chain takes the calls with some number of rows.
static void emitTunedKernels(GpuSchedule &schedule, StorageMatmulOp op) {
  Emitter &e = schedule.e;
  Expr rows = Product(e, op).rows;
  int64_t before = 0;
  for (KernelAttr kernel = op.getKernelAttr(); kernel;
       kernel = kernel.getThen()) {
    Expr applies = rows > std::exchange(before, kernel.getUpTo());
    if (kernel.getThen())
      applies = applies & (rows <= kernel.getUpTo());
    if (applies.getConstant() == 0)
      continue;
    if (kernel.getFamily() == KernelFamily::Vector)
      emitGpuMatmul(schedule, Matmul(e, op), applies);
    else if (kernel.getFamily() == KernelFamily::Batch)
      emitBatchKernel(schedule, MmaMatmul(schedule, op, kernel), applies);
    else if (schedule.gpu.hasWarpgroups)
      emitWarpgroupKernel(schedule, MmaMatmul(schedule, op, kernel), applies);
    else
      emitPrefillKernel(schedule, MmaMatmul(schedule, op, kernel), applies);
  }
}

/// PTX has no parameters of 4 or 6 bits.
static void passAsByte(Value value, gpu::LaunchOp launch) {
  ImplicitLocOpBuilder builder(launch.getLoc(), launch);
  Value byte = arith::ExtUIOp::create(builder, builder.getI8Type(), value);
  builder.setInsertionPointToStart(&launch.getBody().front());
  replaceAllUsesInRegionWith(
      value, arith::TruncIOp::create(builder, value.getType(), byte),
      launch.getBody());
}

/// Lets a kernel take a slot of the host's frame by value. It becomes an
/// `llvm.func` here, since lowering a `gpu.func` drops what says so.
static Operation *passSlotByValue(gpu::GPUFuncOp kernel, ValueRange operands) {
  auto found = llvm::find_if(operands, [](Value operand) {
    return operand.getDefiningOp<LLVM::AllocaOp>();
  });
  if (found == operands.end())
    return kernel;
  ImplicitLocOpBuilder builder(kernel.getLoc(), kernel.getContext());
  LLVMTypeConverter converter(kernel.getContext());
  Block &body = kernel.front();
  builder.setInsertionPointToStart(&body);
  for (BlockArgument argument : body.getArguments()) {
    Type type = argument.getType();
    argument.setType(converter.convertType(type));
    if (type == argument.getType())
      continue;
    auto cast = UnrealizedConversionCastOp::create(builder, type, argument);
    argument.replaceAllUsesExcept(cast.getResult(0), cast);
  }
  body.back().erase();
  builder.setInsertionPointToEnd(&body);
  LLVM::ReturnOp::create(builder, ValueRange());
  builder.clearInsertionPoint();
  auto function = LLVM::LLVMFuncOp::create(
      builder, kernel.getName(),
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                  llvm::to_vector(body.getArgumentTypes())));
  function.getBody().takeBody(kernel.getBody());
  using NVVM::NVVMDialect;
  for (NamedAttribute attribute : kernel->getDialectAttrs())
    function->setAttr(attribute.getName(), attribute.getValue());
  function->setAttr(NVVMDialect::getKernelFuncAttrName(),
                    builder.getUnitAttr());
  function->setAttr(NVVMDialect::getMaxntidAttrName(),
                    kernel.getKnownBlockSizeAttr());
  function.setArgAttrs(
      found - operands.begin(),
      {{LLVM::LLVMDialect::getByValAttrName(),
        (*found).getDefiningOp<LLVM::AllocaOp>().getElemTypeAttr()},
       {LLVM::LLVMDialect::getAlignAttrName(),
        builder.getI64IntegerAttr(qnt_rt_cuda_map_bytes)},
       {NVVMDialect::getGridConstantAttrName(), builder.getUnitAttr()}});
  kernel.erase();
  return function;
}

static void outline(gpu::LaunchOp launch, gpu::GPUModuleOp device,
                    KernelSet &kernels) {
  for (Value value : captureValues(launch.getBody()))
    if (value.getType().isInteger(4) || value.getType().isInteger(6))
      passAsByte(value, launch);
  SmallVector<Value> operands;
  OpBuilder builder(launch);
  gpu::GPUFuncOp kernel = outlineKernelFunc(launch, "qnt_kernel", operands);
  // Otherwise ptxas saves registers by having fewer loads in flight.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  launch->hasAttr(residentAttrName)
                      ? launch->getAttr(residentAttrName)
                      : builder.getI32IntegerAttr(1));
  if (Attribute cluster = launch->getAttr(clusterAttrName))
    kernel->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(), cluster);
  StringAttr name = kernels.insert(passSlotByValue(kernel, operands));
  auto call = gpu::LaunchFuncOp::create(
      builder, launch.getLoc(),
      SymbolRefAttr::get(device.getNameAttr(), FlatSymbolRefAttr::get(name)),
      launch.getGridSizeOperandValues(), launch.getBlockSizeOperandValues(),
      launch.getDynamicSharedMemorySize(), operands);
  if (launch->hasAttr(overlapsAttrName))
    call->setAttr(overlapsAttrName, builder.getUnitAttr());
  launch.erase();
}

namespace {

struct GenerateGpuKernelsPass
    : qnt::impl::GenerateGpuKernelsPassBase<GenerateGpuKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<GpuTarget> target = getTarget(getOperation(), chip);
    if (failed(target) || getOperation()
                              .walk([&](StorageMatmulOp op) -> WalkResult {
                                return check(op, *target);
                              })
                              .wasInterrupted())
      return signalPassFailure();
    auto generate = [&](Operation *op) {
      Emitter e(op, *target);
      GpuSchedule schedule(e, *target);
      auto matmul = dyn_cast<StorageMatmulOp>(op);
      if (!matmul)
        return generateCodecOp(op, schedule);
      if (!matmul.getKernelAttr())
        return emitGpuMatmul(schedule, DecodedMatmul(e, matmul));
      emitTunedKernels(schedule, matmul);
    };
    if (failed(replaceStorageOps(getOperation(), generate)))
      signalPassFailure();
  }
};

struct OutlineGpuKernelsPass
    : qnt::impl::OutlineGpuKernelsPassBase<OutlineGpuKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<GpuTarget> target = getTarget(module, chip);
    if (failed(target))
      return signalPassFailure();
    SmallVector<gpu::LaunchOp> launches;
    module.walk([&](gpu::LaunchOp launch) { launches.push_back(launch); });
    if (launches.empty())
      return;

    OpBuilder builder(&getContext());
    auto device = gpu::GPUModuleOp::create(
        builder, module.getLoc(), "qnt_kernels",
        ArrayRef<Attribute>(target->getAttribute(&getContext())));
    SymbolTable(module).insert(device);
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    builder.getUnitAttr());
    KernelSet kernels(device);
    for (gpu::LaunchOp launch : launches)
      outline(launch, device, kernels);
  }
};

} // namespace
