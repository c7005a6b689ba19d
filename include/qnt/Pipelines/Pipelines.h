//===- Pipelines.h - From qnt to the LLVM dialect -------------------------===//

#ifndef QNT_PIPELINES_PIPELINES_H
#define QNT_PIPELINES_PIPELINES_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::qnt {

struct PipelineOptions {
  /// An LLVM CPU name, or `native`. Only the CPU's pipeline reads it.
  std::string cpu = "native";
  /// Of the code that runs on the CPU. By default the host's.
  std::string triple;
  /// Only the GPU's pipeline reads it.
  std::string chip = "sm_90";
  /// Keep `f` beside `f_prepack` and `f_prepacked`.
  bool keepOriginal = true;
  /// Compile what `qnt-to-linalg` gives, in place of generating kernels for our
  /// ops.
  bool isPortable = false;
  /// Only warn where quantizing weights ruins them.
  bool allowLoss = false;
  /// Tell the context's profiler where each kernel starts.
  bool marksKernels = false;
  /// Adds passes that run once `f_prepack` is split off.
  std::function<void(OpPassManager &)> afterHoisting = nullptr;
};

/// `qnt-to-linalg`, on a module.
void buildToLinalgPipeline(OpPassManager &pm, bool allowLoss = false);

struct KernelsOptions {
  /// Those that are empty keep the module's target, or else this machine. With
  /// a `chip`, the kernels are for that GPU.
  std::string cpu, triple, chip;
  /// The host's threads, or the GPU's multiprocessors. 0 is the usual number.
  int64_t processors = 0;
  bool allowLoss = false;
};

/// `qnt-to-kernels`, on a module.
void buildToKernelsPipeline(OpPassManager &pm, const KernelsOptions &options);

/// `qnt-to-llvm`, on a module.
void buildToLLVMPipeline(OpPassManager &pm, const PipelineOptions &options);

/// `qnt-to-nvvm`, on a module: the kernels become a `gpu.module` of NVVM.
void buildToNVVMPipeline(OpPassManager &pm, const PipelineOptions &options);

/// `qnt-nvvm-to-llvm`, after that: the kernels become PTX, inside host code in
/// the LLVM dialect.
void buildNVVMToLLVMPipeline(OpPassManager &pm, const PipelineOptions &options);

/// The first step of that, which leaves the PTX in a `gpu.binary`.
void buildNVVMToPtxPipeline(OpPassManager &pm);

/// Adds our dialect and its interfaces, for a host that has its own registry.
void registerQntDialect(DialectRegistry &registry);
/// Adds our dialect, and what our passes need of upstream's.
void registerDialects(DialectRegistry &registry);
void registerPassesAndPipelines();

} // namespace mlir::qnt

#endif // QNT_PIPELINES_PIPELINES_H
