//===- Compiler.h - From a module to LLVM IR, assembly, PTX or an object --===//

#ifndef QNT_DRIVER_COMPILER_H
#define QNT_DRIVER_COMPILER_H

#include "mlir/IR/BuiltinOps.h"
#include "qnt/Format/Support.h"
#include "qnt/Pipelines/Pipelines.h"

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir::qnt {

struct CompileOptions : PipelineOptions {
  /// Whether kernels run on a GPU.
  bool onDevice = false;
  /// For the JIT: shared libraries with the functions that have no body.
  std::vector<std::string> libraries = {};
};

/// Lets passes fold large constants through generated kernels, on all cores.
/// The functions below do that without it.
void registerKernelFolding(DialectRegistry &registry);

/// A diagnostic handler that adds the name in an error's location, where a
/// front end keeps what its own op was. It leaves the error to the next
/// handler.
LogicalResult noteOrigin(Diagnostic &diagnostic);

/// Optimized LLVM IR, and the machine that it is for.
class CompiledModule {
public:
  /// Lowers `module` in place. Errors are diagnostics.
  static std::unique_ptr<CompiledModule> create(ModuleOp module,
                                                const CompileOptions &options);
  ~CompiledModule();

  llvm::Module &getModule() { return *module; }
  /// Only one of these two may be called, once.
  std::string emitAssembly() { return emit(/*asText=*/true); }
  std::string emitObject() { return emit(/*asText=*/false); }

private:
  CompiledModule();
  void optimize();
  std::string emit(bool asText);

  std::unique_ptr<llvm::LLVMContext> context;
  std::unique_ptr<llvm::Module> module;
  std::unique_ptr<llvm::TargetMachine> machine;
};

/// Lowers `module` in place. Errors are diagnostics.
FailureOr<std::string> compileToPtx(ModuleOp module,
                                    const PipelineOptions &options);

/// Links an object with the runtime, through `$CC` or else `cc`.
Expected<std::string> linkSharedLibrary(StringRef object,
                                        StringRef runtimeArchive);

} // namespace mlir::qnt

#endif // QNT_DRIVER_COMPILER_H
