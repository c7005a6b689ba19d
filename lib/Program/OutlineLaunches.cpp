//===- OutlineLaunches.cpp - Launches into kernels ------------------------===//

#include "OutlineLaunches.h"

#include "Kernel/GPU/GpuSchedule.h"
#include "Runtime/Internal.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/Utils/GPUUtils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qnt;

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

void Outliner::addDevice() {
  OpBuilder builder(module.getContext());
  device = gpu::GPUModuleOp::create(
      builder, module.getLoc(), "qnt_kernels",
      ArrayRef<Attribute>(target.getAttribute(module.getContext())));
  SymbolTable(module).insert(device);
  module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                  builder.getUnitAttr());
  kernels.emplace(device);
}

void Outliner::outline(gpu::LaunchOp launch, StringRef stem) {
  if (!kernels)
    addDevice();
  for (Value value : captureValues(launch.getBody()))
    if (value.getType().isInteger(4) || value.getType().isInteger(6))
      passAsByte(value, launch);
  SmallVector<Value> operands;
  OpBuilder builder(launch);
  gpu::GPUFuncOp kernel =
      outlineKernelFunc(launch, ("qnt_kernel_" + stem).str(), operands);
  // Otherwise ptxas saves registers by having fewer loads in flight.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  launch->hasAttr(residentAttrName)
                      ? launch->getAttr(residentAttrName)
                      : builder.getI32IntegerAttr(1));
  if (Attribute cluster = launch->getAttr(clusterAttrName))
    kernel->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(), cluster);
  auto call = gpu::LaunchFuncOp::create(
      builder, launch.getLoc(), insert(passSlotByValue(kernel, operands)),
      launch.getGridSizeOperandValues(), launch.getBlockSizeOperandValues(),
      launch.getDynamicSharedMemorySize(), operands);
  if (launch->hasAttr(dependentLaunchAttrName))
    call->setAttr(dependentLaunchAttrName, builder.getUnitAttr());
  launch.erase();
}

void Outliner::outlineAll(Operation *container, StringRef stem) {
  SmallVector<gpu::LaunchOp> launches;
  container->walk([&](gpu::LaunchOp launch) { launches.push_back(launch); });
  for (gpu::LaunchOp launch : launches)
    outline(launch, stem);
}

SymbolRefAttr Outliner::insert(Operation *kernel) {
  return SymbolRefAttr::get(device.getNameAttr(),
                            FlatSymbolRefAttr::get(kernels->insert(kernel)));
}

gpu::GPUFuncOp Outliner::lookUp(gpu::LaunchFuncOp launch) {
  return device.lookupSymbol<gpu::GPUFuncOp>(launch.getKernelName());
}

void Outliner::eraseUnused() {
  if (!device)
    return;
  DenseSet<StringAttr> used;
  module.walk(
      [&](gpu::LaunchFuncOp launch) { used.insert(launch.getKernelName()); });
  for (auto kernel :
       llvm::make_early_inc_range(device.getOps<gpu::GPUFuncOp>()))
    if (!used.contains(kernel.getNameAttr()))
      kernel.erase();
}
