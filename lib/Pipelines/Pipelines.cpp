//===- Pipelines.cpp - From qnt to the LLVM dialect -----------------------===//

#include "qnt/Pipelines/Pipelines.h"

#include "Conversion/Passes.h"
#include "Dialect/Qnt/Interfaces/Models.h"
#include "Dialect/Qnt/Transforms/Recognition.h"
#include "Dialect/Storage/StorageOps.h"
#include "Dialect/TMTensor/TMTensorOps.h"
#include "Distributed/Passes.h"
#include "Kernel/Ops/KernelInterface.h"
#include "Kernel/Passes.h"
#include "Program/Passes.h"
#include "Weights/Passes.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/GPU/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Dialect/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qnt;

static void addCleanup(OpPassManager &pm) {
  pm.addPass(createCanonicalizePass());
  pm.addPass(createCSEPass());
}

/// The inliner folds, so the checks that a fold would drop are made before it.
static void addInliner(OpPassManager &pm) {
  pm.addPass(createImportTMTensorPass());
  pm.addPass(createRaiseReshapesPass());
  pm.addPass(createGuardLoopsPass());
  pm.addPass(createInlinerPass({}, [](OpPassManager &callee) {
    callee.addPass(createCanonicalizePass());
  }));
}

/// Leaves `qnt` ops, and one `linalg.generic` for each chain of elementwise
/// ops.
static void addRewrites(OpPassManager &pm) {
  buildRecognitionPipeline(pm);
  pm.addPass(createFuseElementwisePass());
  // Fusion moves reshapes about.
  pm.addPass(createRaisePass());
  addGenerics(pm);
}

/// `qnt-to-linalg`, within functions.
static void addPortableLowering(OpPassManager &pm, bool keepHostOps) {
  pm.addPass(
      createToStoragePass({/*fuseActivations=*/false, /*allElementwise=*/false,
                           /*fuseEpilogues=*/false}));
  addCleanup(pm);
  pm.addPass(createStorageToLinalgPass({keepHostOps}));
  addCleanup(pm);
}

void qnt::buildToLinalgPipeline(OpPassManager &pm, bool allowLoss) {
  pm.addPass(createSplitTypesPass());
  pm.addPass(createCanonicalizePass());
  pm.addPass(createFoldConstantsPass({allowLoss}));
  pm.addPass(createCheckLossPass({allowLoss}));
  addPortableLowering(pm, /*keepHostOps=*/false);
}

void qnt::buildToKernelsPipeline(OpPassManager &pm,
                                 const KernelsOptions &options) {
  pm.addPass(createSetTargetPass({options.cpu, options.triple, options.chip}));
  pm.addPass(createResolveDimsPass());
  pm.addPass(createRewritePass());
  pm.addPass(createFoldConstantsPass({options.allowLoss}));
  pm.addPass(createSelectKernelsPass());
  pm.addPass(createFoldConstantsPass({options.allowLoss}));
  pm.addPass(createCheckLossPass({options.allowLoss}));
  pm.addPass(createHoistWeightsPass());
  pm.addPass(createSplitTypesPass());
  pm.addPass(
      createToStoragePass({/*fuseActivations=*/true, /*allElementwise=*/false,
                           /*fuseEpilogues=*/false}));
  addCleanup(pm);
  pm.addPass(
      createStorageToLinalgPass({/*keepHostOps=*/false, /*keepKernels=*/true}));
  pm.addPass(createCallKernelsPass());
  pm.addPass(createGenerateKernelsPass());
  addCleanup(pm);
  pm.addPass(createDetachRuntimePass({options.processors}));
  addCleanup(pm);
}

/// From quantized tensors to kernels, and to host code with planned buffers.
static void addFrontEnd(OpPassManager &pm, const PipelineOptions &options) {
  addInliner(pm);
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createExpandMinifloatsPass());
  pm.addPass(createExpandCollectivesPass());
  addCleanup(pm);
  addRewrites(pm);
  pm.addPass(createCheckProgramPass());
  if (!options.isPortable) {
    pm.addPass(createFoldConstantsPass({options.allowLoss}));
    pm.addPass(createMergeMatmulsPass());
    pm.addPass(createSelectKernelsPass());
  }
  pm.addPass(createFoldConstantsPass({options.allowLoss}));
  pm.addPass(createCheckLossPass({options.allowLoss}));
  pm.addPass(createHoistWeightsPass({options.keepOriginal}));
  if (options.afterHoisting)
    options.afterHoisting(pm);
  pm.addPass(createGuardArithmeticPass());
  pm.addPass(createApplyCallingConventionPass());
  pm.addPass(createLowerCallsPass());
  pm.addPass(createCarryInBuffersPass());
  pm.addPass(createToHostOpsPass());
  if (options.isPortable) {
    addPortableLowering(pm, /*keepHostOps=*/true);
    pm.addPass(createRaisePass({/*linalgOps=*/false}));
    addGenerics(pm);
    pm.addPass(createCarryInBuffersPass());
    pm.addPass(createToHostOpsPass());
  }
  pm.addPass(
      createToStoragePass({/*fuseActivations=*/true, /*allElementwise=*/true,
                           /*fuseEpilogues=*/true}));
  pm.addPass(createCollectivesToMpiPass());
  addCleanup(pm);
  pm.addPass(bufferization::createOneShotBufferizePass());
  addCleanup(pm);
  pm.addPass(createPassAddressesPass());
  addCleanup(pm);
  if (options.marksKernels)
    pm.addPass(createMarkKernelsPass());
  pm.addPass(createHoistExtentsPass());
  pm.addPass(createExpandHostFloatsPass());
  pm.addPass(createCSEPass());
  addCleanup(pm);
  pm.addPass(createGenerateKernelsPass());
  pm.addPass(createPlanBuffersPass());
  if (options.marksKernels)
    pm.addPass(createMarkKernelsPass());
  addCleanup(pm);
}

static void addHostBackEnd(OpPassManager &pm) {
  pm.addPass(createSplitEntriesPass());
  pm.addPass(createSCFToControlFlowPass());
  pm.addPass(createLowerHostPass());
  pm.addPass(arith::createArithExpandOpsPass());
  pm.addPass(createConvertVectorToLLVMPass());
  pm.addPass(createArithToLLVMConversionPass());
  pm.addPass(createConvertFuncToLLVMPass());
  pm.addPass(createConvertControlFlowToLLVMPass());
  pm.addPass(createUBToLLVMConversionPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
  pm.addPass(createAttachCpuPass());
}

void qnt::buildToLLVMPipeline(OpPassManager &pm,
                              const PipelineOptions &options) {
  pm.addPass(createSetTargetPass({options.cpu, options.triple, ""}));
  addFrontEnd(pm, options);
  pm.addPass(createLowerMpiPass());
  addHostBackEnd(pm);
}

void qnt::buildToNVVMPipeline(OpPassManager &pm,
                              const PipelineOptions &options) {
  pm.addPass(createSetTargetPass({"", options.triple, options.chip}));
  addFrontEnd(pm, options);
  pm.addPass(createLowerMpiPass());
  OpPassManager &device = pm.nest("gpu.module");
  device.addPass(createSCFToControlFlowPass());
  device.addPass(createConvertGpuOpsToNVVMOps());
  device.addPass(createReconcileUnrealizedCastsPass());
}

void qnt::buildNVVMToPtxPipeline(OpPassManager &pm) {
  GpuModuleToBinaryPassOptions binary;
  binary.compilationTarget = "isa";
  pm.addPass(createGpuModuleToBinaryPass(binary));
}

void qnt::buildNVVMToLLVMPipeline(OpPassManager &pm,
                                  const PipelineOptions &options) {
  buildNVVMToPtxPipeline(pm);
  pm.addPass(createLowerLaunchesPass());
  pm.addPass(createSetTargetPass({"", options.triple, ""}));
  addHostBackEnd(pm);
}

void qnt::registerDialects(DialectRegistry &registry) {
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  registry.insert<tm_tensor::TMTensorDialect>();
  registerQntDialect(registry);
}

void qnt::registerQntDialect(DialectRegistry &registry) {
  registry.insert<QntDialect>();
  registerBufferizationModels(registry);
  registerKernelModels(registry);
  registerShapeModels(registry);
  registerTilingModels(registry);
  registerShardingModels(registry);
}

namespace {

struct HostFlags : PassPipelineOptions<HostFlags> {
  Option<std::string> triple{*this, "triple", llvm::cl::desc("Of the host")};
};

template <typename Flags>
struct FoldingFlags : PassPipelineOptions<Flags> {
  mlir::detail::PassOptions::Option<bool> allowLoss{
      *this, "allow-loss",
      llvm::cl::desc("Only warn where quantizing ruins a tensor")};

private:
  FoldingFlags() = default;
  friend Flags;
};

struct LinalgFlags : FoldingFlags<LinalgFlags> {};

struct CpuFlags : FoldingFlags<CpuFlags> {
  Option<std::string> triple{*this, "triple", llvm::cl::desc("Of the CPU")};
  Option<std::string> cpu{*this, "cpu", llvm::cl::desc("The CPU"),
                          llvm::cl::init(PipelineOptions().cpu)};
};

struct GpuFlags : FoldingFlags<GpuFlags> {
  Option<std::string> chip{*this, "chip", llvm::cl::desc("The GPU"),
                           llvm::cl::init(PipelineOptions().chip)};
};

struct KernelsFlags : FoldingFlags<KernelsFlags> {
  Option<std::string> triple{*this, "triple", llvm::cl::desc("Of the CPU")};
  Option<std::string> cpu{*this, "cpu",
                          llvm::cl::desc("The CPU; by default this one")};
  Option<std::string> chip{*this, "chip",
                           llvm::cl::desc("A GPU, in place of the CPU")};
  Option<int64_t> processors{
      *this, "processors",
      llvm::cl::desc("The host's threads, or the GPU's multiprocessors")};
};

struct ShardFlags : PassPipelineOptions<ShardFlags> {
  Option<int64_t> ranks{*this, "ranks", llvm::cl::desc("The number of ranks"),
                        llvm::cl::init(ShardWeightsPassOptions().ranks)};
  Option<std::string> split{*this, "split", llvm::cl::desc("layers, n or k"),
                            llvm::cl::init(ShardWeightsPassOptions().split)};
  Option<std::string> mpi{*this, "mpi", llvm::cl::desc("mpich or openmpi"),
                          llvm::cl::init(ShardWeightsPassOptions().mpi)};
};

} // namespace

void qnt::registerPassesAndPipelines() {
  registerQntTransformsPasses();
  registerQntConversionPasses();
  registerQntKernelPasses();
  registerQntProgramPasses();
  registerQntDistributedPasses();
  registerQntWeightsPasses();
  PassPipelineRegistration<LinalgFlags>(
      "qnt-to-linalg", "Leaves only upstream ops, on tensors",
      [](OpPassManager &pm, const LinalgFlags &flags) {
        buildToLinalgPipeline(pm, flags.allowLoss);
      });
  PassPipelineRegistration<KernelsFlags>(
      "qnt-to-kernels", "Replaces only our ops, by calls of tuned kernels",
      [](OpPassManager &pm, const KernelsFlags &flags) {
        buildToKernelsPipeline(pm, {flags.cpu, flags.triple, flags.chip,
                                    flags.processors, flags.allowLoss});
      });
  PassPipelineRegistration<>("qnt-recognize",
                             "Raises matmuls, attention and writes into caches",
                             [](OpPassManager &pm) {
                               pm.addPass(createImportTMTensorPass());
                               buildRecognitionPipeline(pm);
                             });
  PassPipelineRegistration<ShardFlags>(
      "qnt-shard", "Splits matmuls and their weights across MPI ranks",
      [](OpPassManager &pm, const ShardFlags &flags) {
        addInliner(pm);
        pm.addPass(createRaiseQuantizedPass({/*report=*/false}));
        pm.addPass(createGeneralizePass({/*keepInserts=*/true}));
        pm.addPass(createRaisePass());
        pm.addPass(createRewritePass());
        pm.addPass(
            createShardWeightsPass({flags.ranks, flags.split, flags.mpi}));
        addCleanup(pm);
      });
  PassPipelineRegistration<CpuFlags>(
      "qnt-to-llvm", "Compiles for a CPU, to the LLVM dialect",
      [](OpPassManager &pm, const CpuFlags &flags) {
        PipelineOptions options{flags.cpu, flags.triple};
        options.allowLoss = flags.allowLoss;
        buildToLLVMPipeline(pm, options);
      });
  PassPipelineRegistration<GpuFlags>(
      "qnt-to-nvvm", "Compiles for an NVIDIA GPU, to the NVVM dialect",
      [](OpPassManager &pm, const GpuFlags &flags) {
        PipelineOptions options;
        options.chip = flags.chip;
        options.allowLoss = flags.allowLoss;
        buildToNVVMPipeline(pm, options);
      });
  PassPipelineRegistration<HostFlags>(
      "qnt-nvvm-to-llvm",
      "Follows qnt-to-nvvm: embeds PTX in host code in the LLVM dialect",
      [](OpPassManager &pm, const HostFlags &flags) {
        PipelineOptions options;
        options.triple = flags.triple;
        buildNVVMToLLVMPipeline(pm, options);
      });
}
