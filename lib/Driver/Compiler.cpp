//===- Compiler.cpp - From a module to LLVM IR, PTX or machine code -------===//

#include "qnt/Driver/Compiler.h"

#include "Kernel/Target/CpuTarget.h"
#include "Runtime/FloatModes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;
using namespace mlir::qnt;

static LogicalResult runPasses(ModuleOp module,
                               function_ref<void(OpPassManager &)> build) {
  qnt_rt::DefaultFloatModes modes;
  DialectRegistry registry;
  registerKernelFolding(registry);
  module.getContext()->appendDialectRegistry(registry);
  PassManager pm(module->getName());
  build(pm);
  return pm.run(module);
}

LogicalResult qnt::noteOrigin(Diagnostic &diagnostic) {
  if (auto origin = diagnostic.getLocation()->findInstanceOf<NameLoc>();
      origin && diagnostic.getSeverity() == DiagnosticSeverity::Error)
    diagnostic.attachNote() << "it came from " << origin.getName();
  return failure();
}

CompiledModule::CompiledModule()
    : context(std::make_unique<llvm::LLVMContext>()) {}
CompiledModule::~CompiledModule() = default;

std::unique_ptr<CompiledModule>
CompiledModule::create(ModuleOp source, const CompileOptions &options) {
  Expected<CpuTarget> target = CpuTarget::create(
      options.onDevice ? "generic" : options.cpu, options.triple);
  if (!target) {
    emitError(UnknownLoc::get(source.getContext()),
              toString(target.takeError()));
    return nullptr;
  }
  if (failed(runPasses(source, [&](OpPassManager &pm) {
        if (!options.onDevice)
          return buildToLLVMPipeline(pm, options);
        buildToNVVMPipeline(pm, options);
        buildNVVMToLLVMPipeline(pm, options);
      })))
    return nullptr;

  std::unique_ptr<CompiledModule> compiled(new CompiledModule());
  compiled->machine = target->createMachine();
  llvm::DataLayout layout = compiled->machine->createDataLayout();
  source->setAttr(
      "llvm.data_layout",
      StringAttr::get(source.getContext(), layout.getStringRepresentation()));
  compiled->module = translateModuleToLLVMIR(source, *compiled->context, "qnt");
  if (!compiled->module)
    return nullptr;
  compiled->optimize();
  return compiled;
}

void CompiledModule::optimize() {
  // LLVM folds calls with the C library's functions.
  qnt_rt::DefaultFloatModes modes;
  // Kernels are vectorized and unrolled as they should be already.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = false;
  tuning.LoopInterleaving = tuning.LoopUnrolling = false;
  llvm::PassBuilder builder(machine.get(), tuning);
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(*module, modules);
}

std::string CompiledModule::emit(bool asText) {
  qnt_rt::DefaultFloatModes modes;
  SmallString<0> bytes;
  llvm::raw_svector_ostream os(bytes);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, os, nullptr,
                               asText ? llvm::CodeGenFileType::AssemblyFile
                                      : llvm::CodeGenFileType::ObjectFile);
  passes.run(*module);
  return std::string(bytes);
}

FailureOr<std::string> qnt::compileToPtx(ModuleOp module,
                                         const PipelineOptions &options) {
  if (failed(runPasses(module, [&](OpPassManager &pm) {
        buildToNVVMPipeline(pm, options);
        buildNVVMToPtxPipeline(pm);
      })))
    return failure();
  auto binaries = module.getOps<gpu::BinaryOp>();
  if (binaries.empty())
    return emitError(module.getLoc(), "there is no PTX, because no function "
                                      "has work left for a kernel");
  auto object = cast<gpu::ObjectAttr>((*binaries.begin()).getObjects()[0]);
  return object.getObject().getValue().rtrim('\0').str();
}
