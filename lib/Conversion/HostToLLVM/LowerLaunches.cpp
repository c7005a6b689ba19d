//===- LowerLaunches.cpp - Embedding PTX, and launching it ----------------===//
//
// Upstream's lowering loads modules in a global constructor, and has no way to
// return an error or to take the caller's stream. This one builds a
// `qnt_rt_cuda_image`, which the runtime loads on first use.
//
//===----------------------------------------------------------------------===//

#include "Conversion/Passes.h"
#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "Kernel/GPU/GpuSchedule.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_LOWERLAUNCHESPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

class ImageBuilder {
public:
  ImageBuilder(ModuleOp module, ModuleData &data);

  /// The device's handle for a kernel, or its copy of a constant.
  Value find(ImplicitLocOpBuilder &at, LLVM::GlobalOp global, bool isKernel);
  /// Makes `function` load the image, if there is anything to load.
  void preload(func::FuncOp function);
  LogicalResult finish(StringRef ptx);

private:
  Value pack(Type type, ValueRange fields);
  Value constant(int64_t value) {
    return LLVM::ConstantOp::create(builder, i64, value);
  }
  LogicalResult addDestructor();

  ModuleOp module;
  ModuleData &data;
  ImplicitLocOpBuilder builder;
  Type pointer, i64;
  LLVM::GlobalOp image;
  /// Each global's size, or -1 if it is a kernel's name.
  llvm::MapVector<LLVM::GlobalOp, int64_t> symbols;
};

} // namespace

ImageBuilder::ImageBuilder(ModuleOp module, ModuleData &data)
    : module(module), data(data), builder(module.getLoc(), module.getContext()),
      pointer(builder.getType<LLVM::LLVMPointerType>()),
      i64(builder.getI64Type()) {
  image = data.insert(LLVM::GlobalOp::create(
      builder,
      LLVM::LLVMStructType::getLiteral(module.getContext(),
                                       {pointer, pointer, i64, pointer}),
      /*isConstant=*/false, LLVM::Linkage::Internal, "qnt.image", Attribute()));
}

Value ImageBuilder::find(ImplicitLocOpBuilder &at, LLVM::GlobalOp global,
                         bool isKernel) {
  int64_t bytes = cast<LLVM::LLVMArrayType>(global.getType()).getNumElements();
  auto *entry = symbols.try_emplace(global, isKernel ? -1 : bytes).first;
  Value address = LLVM::AddressOfOp::create(at, image);
  Value index = LLVM::ConstantOp::create(at, i64, entry - symbols.begin());
  return HostCudaFindOp::create(at, pointer, address, index);
}

void ImageBuilder::preload(func::FuncOp function) {
  auto at =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  if (!symbols.empty())
    find(at, symbols.front().first, /*isKernel=*/false);
}

Value ImageBuilder::pack(Type type, ValueRange fields) {
  Value aggregate = LLVM::ZeroOp::create(builder, type);
  for (auto [index, field] : llvm::enumerate(fields))
    aggregate = LLVM::InsertValueOp::create(builder, aggregate, field,
                                            ArrayRef(int64_t(index)));
  return aggregate;
}

LogicalResult ImageBuilder::addDestructor() {
  Type none = builder.getType<LLVM::LLVMVoidType>();
  FailureOr<LLVM::LLVMFuncOp> unload =
      data.declare(module.getLoc(), "qnt_rt_cuda_unload", none, pointer);
  if (failed(unload))
    return failure();
  builder.clearInsertionPoint();
  auto destructor = data.insert(LLVM::LLVMFuncOp::create(
      builder, "qnt.unload", LLVM::LLVMFunctionType::get(none, {}),
      LLVM::Linkage::Internal));
  builder.setInsertionPointToStart(destructor.addEntryBlock(builder));
  LLVM::CallOp::create(builder, *unload,
                       LLVM::AddressOfOp::create(builder, image).getResult());
  LLVM::ReturnOp::create(builder, ValueRange());
  builder.setInsertionPointToEnd(module.getBody());
  LLVM::GlobalDtorsOp::create(
      builder, builder.getArrayAttr(SymbolRefAttr::get(destructor)),
      builder.getI32ArrayAttr(65535),
      builder.getArrayAttr(builder.getAttr<LLVM::ZeroAttr>()));
  return success();
}

LogicalResult ImageBuilder::finish(StringRef ptx) {
  Type symbolType =
      LLVM::LLVMStructType::getLiteral(module.getContext(), {pointer, i64});
  auto table = data.insert(LLVM::GlobalOp::create(
      builder, LLVM::LLVMArrayType::get(symbolType, symbols.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, "qnt.symbols", Attribute()));
  builder.createBlock(&table.getInitializerRegion());
  SmallVector<Value> entries;
  for (auto [global, bytes] : symbols)
    entries.push_back(
        pack(symbolType,
             {LLVM::AddressOfOp::create(builder, global), constant(bytes)}));
  LLVM::ReturnOp::create(builder, pack(table.getType(), entries));

  LLVM::GlobalOp text = data.getString(module.getLoc(), ptx);
  builder.createBlock(&image.getInitializerRegion());
  LLVM::ReturnOp::create(
      builder, pack(image.getType(), {LLVM::AddressOfOp::create(builder, text),
                                      LLVM::AddressOfOp::create(builder, table),
                                      constant(symbols.size())}));
  return addDestructor();
}

static void lowerLaunch(gpu::LaunchFuncOp launch, ModuleData &data,
                        ImageBuilder &image) {
  ImplicitLocOpBuilder builder(launch.getLoc(), launch);
  Value kernel = image.find(
      builder, data.getString(launch.getLoc(), launch.getKernelName()),
      /*isKernel=*/true);
  auto [values, type] = storeOnStack(builder, launch.getKernelOperands());
  SmallVector<Value> addresses;
  // A slot of the host's frame is passed by value.
  for (auto [index, operand] : llvm::enumerate(launch.getKernelOperands()))
    addresses.push_back(operand.getDefiningOp<LLVM::AllocaOp>()
                            ? operand
                            : locateField(builder, type, values, index));
  Value arguments = storeOnStack(builder, addresses).first;
  Value overlaps = LLVM::ConstantOp::create(
      builder, builder.getI64Type(), launch->hasAttr(dependentLaunchAttrName));
  Value shared = launch.getDynamicSharedMemorySize();
  shared =
      shared
          ? Value(LLVM::ZExtOp::create(builder, builder.getI64Type(), shared))
          : LLVM::ConstantOp::create(builder, builder.getI64Type(), 0);
  HostCudaLaunchOp::create(builder, kernel, launch.getGridSizeX(),
                           launch.getBlockSizeX(), shared, overlaps, arguments);
  launch.erase();
}

/// Removes the module's `gpu.binary`, and returns its PTX.
static FailureOr<StringRef> takePtx(ModuleOp module) {
  auto binaries = module.getOps<gpu::BinaryOp>();
  if (binaries.empty() && module.getOps<gpu::GPUModuleOp>().empty())
    return StringRef();
  gpu::ObjectAttr object;
  if (llvm::hasSingleElement(binaries))
    object = cast<gpu::ObjectAttr>((*binaries.begin()).getObjects()[0]);
  if (!object || object.getFormat() != gpu::CompilationTarget::Assembly ||
      !module.getOps<gpu::GPUModuleOp>().empty())
    return emitError(module.getLoc(),
                     "expected one gpu.binary of PTX; run "
                     "--gpu-module-to-binary=format=isa first");
  (*binaries.begin()).erase();
  module->removeAttr(gpu::GPUDialect::getContainerModuleAttrName());
  return object.getObject().getValue().rtrim('\0');
}

namespace {
struct LowerLaunchesPass : qnt::impl::LowerLaunchesPassBase<LowerLaunchesPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<StringRef> ptx = takePtx(module);
    if (failed(ptx))
      return signalPassFailure();
    ModuleData data(module);
    ImageBuilder image(module, data);
    if (failed(data.replaceConstants(
            [&](ImplicitLocOpBuilder &builder, LLVM::GlobalOp bytes) {
              return image.find(builder, bytes, /*isKernel=*/false);
            })))
      return signalPassFailure();
    SmallVector<func::FuncOp> functions = getEntryFunctions(module);
    for (func::FuncOp function : functions)
      function.walk(
          [&](gpu::LaunchFuncOp launch) { lowerLaunch(launch, data, image); });
    // A caller asks for the workspace before capturing a graph, which is too
    // late for loading.
    for (func::FuncOp function : functions)
      if (function->getAttr(QntDialect::entryAttrName) ==
          StringAttr::get(&getContext(), "workspace"))
        image.preload(function);
    if (failed(image.finish(*ptx)))
      signalPassFailure();
  }
};
} // namespace
