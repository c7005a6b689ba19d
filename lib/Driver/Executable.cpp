//===- Executable.cpp - A function as machine code in this process --------===//

#include "qnt/Driver/Executable.h"

#include "Checkpoint/OutputFiles.h"
#include "Kernel/Target/CpuTarget.h"
#include "Origins.h"
#include "PerfMap.h"
#include "PrepackSteps.h"
#include "Runtime/Internal.h"
#include "qnt/Dialect/IR/Types.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::qnt;
namespace orc = llvm::orc;

static constexpr StringLiteral wrapperPrefix = "qnt.wrapper.",
                               destructorName = "qnt.destructor";

/// Adds a function that calls `callee` with arguments from an array of 64-bit
/// slots. The callee is hidden, so that its name can't clash with a library's.
static void addWrapper(llvm::Function &callee, const Twine &name) {
  llvm::IRBuilder<> builder(callee.getContext());
  auto *wrapper = llvm::Function::Create(
      llvm::FunctionType::get(callee.getReturnType(), builder.getPtrTy(),
                              /*isVarArg=*/false),
      llvm::Function::ExternalLinkage, name, callee.getParent());
  if (callee.hasOptNone())
    for (auto kind : {llvm::Attribute::NoInline, llvm::Attribute::OptimizeNone})
      wrapper->addFnAttr(kind);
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
}

static orc::SymbolMap getRuntimeSymbols(orc::LLJIT &jit) {
  orc::SymbolMap symbols;
#define QNT_EXPORT(name)                                                       \
  symbols[jit.mangleAndIntern(#name)] = {orc::ExecutorAddr::fromPtr(&(name)),  \
                                         llvm::JITSymbolFlags::Exported}
  QNT_EXPORT(qnt_rt_require_cpu);
  QNT_EXPORT(qnt_rt_check_overlap);
  QNT_EXPORT(qnt_rt_set_float_modes);
  QNT_EXPORT(qnt_rt_restore_float_modes);
  QNT_EXPORT(qnt_rt_threads);
  QNT_EXPORT(qnt_rt_parallel);
  QNT_EXPORT(qnt_rt_stream);
  QNT_EXPORT(qnt_rt_workspace);
  QNT_EXPORT(qnt_rt_copy);
  QNT_EXPORT(qnt_rt_read);
  QNT_EXPORT(qnt_rt_mark);
  QNT_EXPORT(qnt_rt_fault);
  QNT_EXPORT(qnt_rt_raise_fault);
  QNT_EXPORT(qnt_rt_fail_extent);
  QNT_EXPORT(qnt_rt_prepacked_reserve);
  QNT_EXPORT(qnt_rt_prepacked_data);
  QNT_EXPORT(qnt_rt_prepacked_set_extent);
  QNT_EXPORT(qnt_rt_prepacked_extent);
  QNT_EXPORT(qnt_rt_cuda_find);
  QNT_EXPORT(qnt_rt_cuda_unload);
  QNT_EXPORT(qnt_rt_cuda_multiprocessors);
  QNT_EXPORT(qnt_rt_cuda_map);
  QNT_EXPORT(qnt_rt_cuda_launch);
  QNT_EXPORT(qnt_rt_nccl_all_reduce);
#undef QNT_EXPORT
  return symbols;
}

static SmallVector<GeneratedFunction> listFunctions(const Signature &signature,
                                                    ArrayRef<Signature> steps) {
  SmallVector<GeneratedFunction> functions = signature.getAll();
  // The first step has the name of the whole.
  for (size_t step = 1; step < steps.size(); ++step)
    functions.push_back(steps[step].get(Signature::Part::Prepack));
  return functions;
}

static std::string emitWithWrappers(CompiledModule &compiled,
                                    const Signature &signature,
                                    StringRef plan) {
  llvm::Module &module = compiled.getModule();
  for (const GeneratedFunction &generated :
       listFunctions(signature, getPrepackSteps(signature, plan)))
    if (llvm::Function *function = module.getFunction(generated.name);
        function && !function->isDeclaration())
      addWrapper(*function, wrapperPrefix + generated.name);
  // There is at most one. We run it, since the JIT doesn't look in objects.
  for (orc::CtorDtorIterator::Element element : orc::getDestructors(module))
    addWrapper(*element.Func, destructorName);
  if (llvm::GlobalVariable *list = module.getNamedGlobal("llvm.global_dtors"))
    list->eraseFromParent();
  return compiled.emitObject();
}

static std::string getChecksum(StringRef object) {
  return llvm::formatv("{0:x-16}", llvm::xxh3_64bits(object));
}

/// Empty if the file is missing or damaged.
static std::string readCache(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  auto [checksum, object] = (buffer ? (*buffer)->getBuffer() : "").split('\n');
  return checksum == getChecksum(object) ? object.str() : "";
}

/// The file appears by a rename. A cache that can't be written costs only time.
static void writeCache(StringRef path, StringRef object) {
  OutputFiles files;
  Error error = files.add(path, {getChecksum(object), "\n", object});
  consumeError(error ? std::move(error) : files.commit());
}

Error Executable::load(StringRef object,
                       const llvm::StringMap<void *> &external) {
  if (Error error = orc::LLJITBuilder()
                        .setPlatformSetUp(orc::setUpInactivePlatform)
                        .create()
                        .moveInto(jit))
    return error;
  if (Error error =
          std::getenv("QNT_PERF_MAP") ? keepPerfMap(*jit) : Error::success())
    return error;
  orc::SymbolMap symbols = getRuntimeSymbols(*jit);
  for (const auto &[name, address] : external)
    symbols[jit->mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                           llvm::JITSymbolFlags::Exported};
  if (Error error = jit->getMainJITDylib().define(
          orc::absoluteSymbols(std::move(symbols))))
    return error;
  if (Error error =
          jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)))
    return error;
  for (const GeneratedFunction &generated :
       listFunctions(signature, prepackSteps)) {
    std::string wrapper = (wrapperPrefix + generated.name).str();
    Expected<orc::ExecutorAddr> address = jit->lookup(wrapper);
    if (address)
      functions[generated.name] = address->toPtr<Function>();
    // A function with weights is left out in favor of its two parts.
    else if (Error error = handleErrors(address.takeError(),
                                        [](const orc::SymbolsNotFound &) {}))
      return error;
  }
  if (auto address = expectedToOptional(jit->lookup(destructorName)))
    destructor = address->toPtr<Function>();
  return Error::success();
}

Executable::Executable(func::FuncOp function, bool onDevice)
    : signature(function), onDevice(onDevice) {}

Executable::~Executable() {
  if (destructor)
    destructor(nullptr);
}

static Error checkRunsHere(const CompileOptions &options) {
  if (options.onDevice)
    return Error::success();
  Expected<CpuTarget> target = CpuTarget::create(options.cpu);
  return target ? target->checkRunsOnHost() : target.takeError();
}

/// The C functions that `function` may call. The libraries stay loaded.
static Expected<llvm::StringMap<void *>>
findExternalFunctions(func::FuncOp function, ArrayRef<std::string> paths) {
  SmallVector<llvm::sys::DynamicLibrary> libraries;
  for (const std::string &path : paths) {
    // The loader would look for a bare name elsewhere.
    std::string file = llvm::sys::fs::exists(path) &&
                               !StringRef(path).contains('/')
                           ? "./" + path
                           : path,
                reason;
    libraries.push_back(
        llvm::sys::DynamicLibrary::getLibrary(file.c_str(), &reason));
    if (!libraries.back().isValid())
      return makeError("can't load the library '{0}': {1}", path, reason);
  }
  SetVector<Operation *> reached;
  reached.insert(function);
  SymbolTableCollection tables;
  llvm::StringMap<void *> found;
  for (size_t next = 0; next < reached.size(); ++next) {
    auto callee = cast<func::FuncOp>(reached[next]);
    callee.walk([&](func::CallOp call) {
      reached.insert(
          tables.lookupNearestSymbolFrom(call, call.getCalleeAttr()));
    });
    if (!callee.isExternal())
      continue;
    SmallVector<std::string, 2> names = {callee.getName().str()};
    for (auto [type, donor] :
         llvm::zip(callee.getResultTypes(), Signature(callee).donors))
      if (!donor && llvm::is_contained(getLogicalShape(type), dynamicExtent))
        names.resize(2, names[0] + "_extent");
    for (const std::string &name : names) {
      void *&address = found[name];
      for (llvm::sys::DynamicLibrary &library : libraries)
        address = address ? address : library.getAddressOfSymbol(name.c_str());
      if (!address)
        return makeError(
            "@{0} has no body, and no library has the C function "
            "{1}; name one with --library, or in Python libraries=",
            callee.getName(), name);
    }
  }
  return found;
}

static std::unique_ptr<CompiledModule> compileAlone(func::FuncOp function,
                                                    CompileOptions options,
                                                    std::string &origins,
                                                    std::string &plan) {
  recordOrigins(options, origins);
  prepackInSteps(options, plan);
  options.triple.clear();
  options.keepOriginal = false;
  OwningOpRef<ModuleOp> module = function->getParentOfType<ModuleOp>().clone();
  for (auto other : module->getOps<func::FuncOp>())
    other.setVisibility(other.getName() == function.getName()
                            ? SymbolTable::Visibility::Public
                            : SymbolTable::Visibility::Private);
  return CompiledModule::create(*module, options);
}

std::unique_ptr<Executable> Executable::compile(func::FuncOp function,
                                                const CompileOptions &options,
                                                StringRef cacheFile) {
  auto refuse = [&](Error error) {
    emitError(UnknownLoc::get(function.getContext()),
              toString(std::move(error)));
    return nullptr;
  };
  if (Error error = checkRunsHere(options))
    return refuse(std::move(error));
  auto external = findExternalFunctions(function, options.libraries);
  if (!external)
    return refuse(external.takeError());
  std::unique_ptr<Executable> executable(
      new Executable(function, options.onDevice));
  // A line with the origins, one with the steps, and then the object.
  std::string bytes = cacheFile.empty() ? "" : readCache(cacheFile);
  if (bytes.empty()) {
    std::string plan;
    std::unique_ptr<CompiledModule> compiled =
        compileAlone(function, options, bytes, plan);
    if (!compiled)
      return nullptr;
    bytes += "\n" + plan + "\n" +
             emitWithWrappers(*compiled, executable->signature, plan);
    if (!cacheFile.empty())
      writeCache(cacheFile, bytes);
  }
  auto [origins, rest] = StringRef(bytes).split('\n');
  auto [plan, object] = rest.split('\n');
  executable->origins = origins;
  executable->prepackSteps = getPrepackSteps(executable->signature, plan);
  if (Error error = executable->load(object, *external))
    return refuse(std::move(error));
  return executable;
}
