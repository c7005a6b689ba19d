//===- Executable.cpp - A function as machine code in this process --------===//

#include "qnt/Driver/Executable.h"

#include "qnt/Runtime/Internal.h"
#include "qnt/Target/CpuTarget.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/IRBuilder.h"

using namespace mlir;
using namespace mlir::qnt;
namespace orc = llvm::orc;

/// Adds a function that calls `callee` with arguments from an array of 64-bit
/// slots. The callee is hidden, so that its name can't clash with a library's.
static std::string addWrapper(llvm::Function &callee) {
  llvm::IRBuilder<> builder(callee.getContext());
  auto *wrapper = llvm::Function::Create(
      llvm::FunctionType::get(callee.getReturnType(), builder.getPtrTy(),
                              /*isVarArg=*/false),
      llvm::Function::ExternalLinkage, "qnt.wrapper", callee.getParent());
  builder.SetInsertPoint(
      llvm::BasicBlock::Create(callee.getContext(), "", wrapper));
  SmallVector<llvm::Value *> arguments;
  for (llvm::Argument &argument : callee.args())
    arguments.push_back(builder.CreateLoad(
        argument.getType(),
        builder.CreateConstGEP1_64(builder.getInt64Ty(), wrapper->getArg(0),
                                   argument.getArgNo())));
  llvm::Value *result = builder.CreateCall(&callee, arguments);
  if (result->getType()->isVoidTy())
    builder.CreateRetVoid();
  else
    builder.CreateRet(result);
  callee.setLinkage(llvm::Function::InternalLinkage);
  callee.setName("qnt.entry");
  return wrapper->getName().str();
}

static orc::SymbolMap getRuntimeSymbols(orc::LLJIT &jit) {
  orc::SymbolMap symbols;
#define QNT_EXPORT(name)                                                       \
  symbols[jit.mangleAndIntern(#name)] = {orc::ExecutorAddr::fromPtr(&(name)),  \
                                         llvm::JITSymbolFlags::Exported}
  QNT_EXPORT(qnt_rt_require_cpu);
  QNT_EXPORT(qnt_rt_threads);
  QNT_EXPORT(qnt_rt_parallel);
  QNT_EXPORT(qnt_rt_workspace);
  QNT_EXPORT(qnt_rt_copy);
  QNT_EXPORT(qnt_rt_read);
  QNT_EXPORT(qnt_rt_fault);
  QNT_EXPORT(qnt_rt_raise_fault);
  QNT_EXPORT(qnt_rt_fail_extent);
  QNT_EXPORT(qnt_rt_prepacked_reserve);
  QNT_EXPORT(qnt_rt_prepacked_data);
  QNT_EXPORT(qnt_rt_prepacked_set_extent);
  QNT_EXPORT(qnt_rt_prepacked_extent);
  QNT_EXPORT(qnt_rt_cuda_find);
  QNT_EXPORT(qnt_rt_cuda_unload);
  QNT_EXPORT(qnt_rt_cuda_launch);
#undef QNT_EXPORT
  return symbols;
}

Error Executable::load(CompiledModule &compiled) {
  llvm::Module &module = compiled.getModule();
  // Each wrapper's name, after that of the function it calls. Destructors have
  // none, and are run by hand because the JIT doesn't look for them in objects.
  SmallVector<std::pair<std::string, std::string>> wrappers;
  for (const GeneratedFunction &generated : signature.getAll())
    if (llvm::Function *function = module.getFunction(generated.name);
        function && !function->isDeclaration())
      wrappers.emplace_back(generated.name, addWrapper(*function));
  for (orc::CtorDtorIterator::Element element : orc::getDestructors(module))
    wrappers.emplace_back("", addWrapper(*element.Func));
  if (llvm::GlobalVariable *list = module.getNamedGlobal("llvm.global_dtors"))
    list->eraseFromParent();

  if (Error error = orc::LLJITBuilder()
                        .setPlatformSetUp(orc::setUpInactivePlatform)
                        .create()
                        .moveInto(jit))
    return error;
  if (Error error = jit->getMainJITDylib().define(
          orc::absoluteSymbols(getRuntimeSymbols(*jit))))
    return error;
  if (Error error = jit->addObjectFile(
          llvm::MemoryBuffer::getMemBufferCopy(compiled.emitObject())))
    return error;
  for (auto &[name, wrapper] : wrappers) {
    Expected<orc::ExecutorAddr> address = jit->lookup(wrapper);
    if (!address)
      return address.takeError();
    (name.empty() ? destructors.emplace_back() : functions[name]) =
        address->toPtr<Function>();
  }
  return Error::success();
}

Executable::Executable(func::FuncOp function, bool onDevice)
    : signature(function), onDevice(onDevice) {}

Executable::~Executable() {
  for (Function destructor : destructors)
    destructor(nullptr);
}

static Error checkRunsHere(const CompileOptions &options) {
  if (options.onDevice)
    return Error::success();
  Expected<CpuTarget> target = CpuTarget::create(options.cpu);
  return target ? target->checkRunsOnHost() : target.takeError();
}

std::unique_ptr<Executable> Executable::compile(func::FuncOp function,
                                                CompileOptions options) {
  auto refuse = [&](Error error) {
    emitError(UnknownLoc::get(function.getContext()),
              toString(std::move(error)));
    return nullptr;
  };
  if (Error error = checkRunsHere(options))
    return refuse(std::move(error));
  options.triple.clear();
  options.keepOriginal = false;
  OwningOpRef<ModuleOp> module = function->getParentOfType<ModuleOp>().clone();
  for (auto other : module->getOps<func::FuncOp>())
    other.setVisibility(other.getName() == function.getName()
                            ? SymbolTable::Visibility::Public
                            : SymbolTable::Visibility::Private);
  std::unique_ptr<CompiledModule> compiled =
      CompiledModule::create(*module, options);
  if (!compiled)
    return nullptr;
  std::unique_ptr<Executable> executable(
      new Executable(function, options.onDevice));
  if (Error error = executable->load(*compiled))
    return refuse(std::move(error));
  return executable;
}
