//===- Main.cpp - quant-compile: the ahead-of-time compiler ---------------===//

#include "Checkpoint/OutputFiles.h"
#include "Driver/Header.h"
#include "Driver/WeightsFile.h"
#include "Kernel/Target/CpuTarget.h"
#include "Kernel/Target/GpuTarget.h"
#include "common/Tool.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Program/Signature.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::qnt;
namespace cl = llvm::cl;

namespace {

enum class Emit : uint8_t { LLVM, Assembly, Ptx, Object, Shared };

struct Flags : ToolFlags {
  cl::opt<std::string> input{cl::Positional, cl::Required,
                             cl::desc("<file.mlir>"), cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("The output file"), cl::init("-"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> target{"target", cl::desc("cpu (default) or cuda"),
                              cl::init("cpu"), cl::cat(category)};
  cl::opt<Emit> emit{
      "emit", cl::desc("What to write"),
      cl::values(clEnumValN(Emit::LLVM, "llvm", "LLVM IR"),
                 clEnumValN(Emit::Assembly, "asm", "Assembly for the CPU"),
                 clEnumValN(Emit::Ptx, "ptx", "PTX for the GPU"),
                 clEnumValN(Emit::Object, "obj", "An object (default)"),
                 clEnumValN(Emit::Shared, "shared", "A shared library")),
      cl::init(Emit::Object), cl::cat(category)};
  cl::opt<std::string> cpu{"cpu", cl::desc("An LLVM CPU name, or native"),
                           cl::init(PipelineOptions().cpu), cl::cat(category)};
  cl::opt<std::string> triple{"triple", cl::desc("By default the host's"),
                              cl::cat(category)};
  cl::opt<std::string> chip{"chip", cl::desc("The GPU; by default sm_90"),
                            cl::init(PipelineOptions().chip),
                            cl::cat(category)};
  cl::opt<std::string> header{
      "header", cl::desc("The C header; by default the output with .h"),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> prefix{
      "prefix", cl::desc("Put before each function's name"), cl::cat(category)};
  cl::opt<std::string> weights{
      "weights",
      cl::desc("A checkpoint with the named weights, which are prepacked into "
               "a file beside the output"),
      cl::cat(category)};
  cl::opt<bool> prepackedOnly{
      "prepacked-only", cl::desc("Leave out the functions that take weights"),
      cl::cat(category)};
  cl::opt<bool> allowLoss{"allow-loss",
                          cl::desc("Only warn where quantizing ruins weights"),
                          cl::cat(category)};

  bool isBinary() const { return emit == Emit::Object || emit == Emit::Shared; }
};

} // namespace

static Error checkFlags(const Flags &flags) {
  if (flags.target != "cpu" && flags.target != "cuda")
    return makeError("unknown target '{0}'; expected cpu or cuda",
                     flags.target.getValue());
  if (flags.emit == Emit::Ptx && flags.target != "cuda")
    return makeError("only a GPU runs PTX; add --target=cuda");
  if (flags.isBinary() && !flags.output.getNumOccurrences())
    return makeError("expected a file for the binary output; add -o FILE");
  if (!flags.weights.empty() && OutputFiles::isStream(flags.output))
    return makeError("the prepacked weights go beside the output; add -o FILE");
  Expected<CpuTarget> cpu = CpuTarget::create(flags.cpu, flags.triple);
  if (!cpu)
    return cpu.takeError();
  if (flags.emit == Emit::Shared &&
      llvm::Triple(cpu->triple).getArch() !=
          llvm::Triple(llvm::sys::getProcessTriple()).getArch())
    return makeError("can't link for {0} here; use --emit=obj, and link that "
                     "with a runtime built for it",
                     cpu->triple);
  return GpuTarget::create(flags.chip).takeError();
}

/// Gives the public functions their final names, and returns them.
static FailureOr<std::vector<Exported>>
exportFunctions(ModuleOp module, const Session &session, const Flags &flags) {
  std::vector<Exported> exported;
  SymbolTable symbols(module);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isPublic())
      continue;
    std::string name = flags.prefix + function.getName().str();
    if (name != function.getName() &&
        (symbols.lookup(name) || failed(symbols.rename(function, name))))
      return emitError(function.getLoc(), "the name @")
             << name << " is taken; use another --prefix";
    if (name == "main" && flags.isBinary())
      emitWarning(function.getLoc(), "a C program can't link @main beside its "
                                     "own; rename it, or add --prefix=NAME_");
    SmallVector<std::string> &names =
        exported.emplace_back(function).inputNames;
    for (auto [given, argument] : llvm::zip(names, function.getArguments()))
      if (given.empty())
        given = session.findSourceName(argument);
  }
  if (exported.empty())
    return emitError(module.getLoc(), "expected a public function to compile");
  return exported;
}

static std::string findRuntime(const char *argv0) {
  SmallString<128> path(llvm::sys::path::parent_path(
      llvm::sys::path::parent_path(llvm::sys::fs::getMainExecutable(
          argv0, reinterpret_cast<void *>(findRuntime)))));
  llvm::sys::path::append(path, "lib", "libqnt_runtime.a");
  return std::string(path);
}

static FailureOr<std::string> compile(ModuleOp module, const Flags &flags,
                                      const CompileOptions &options,
                                      const char *argv0) {
  if (flags.emit == Emit::Ptx)
    return compileToPtx(module, options);
  std::unique_ptr<CompiledModule> compiled =
      CompiledModule::create(module, options);
  if (!compiled)
    return failure();
  std::string bytes;
  if (flags.emit == Emit::LLVM)
    llvm::raw_string_ostream(bytes) << compiled->getModule();
  else
    bytes =
        flags.isBinary() ? compiled->emitObject() : compiled->emitAssembly();
  if (flags.emit == Emit::Shared &&
      failed(printIfError(
          linkSharedLibrary(bytes, findRuntime(argv0)).moveInto(bytes))))
    return failure();
  return bytes;
}

/// Empty if there is to be none.
static std::string findHeader(const Flags &flags) {
  SmallString<128> path(flags.header);
  if (path.empty() && flags.isBinary() &&
      !OutputFiles::isStream(flags.output)) {
    path = flags.output;
    llvm::sys::path::replace_extension(path, "h");
  }
  return std::string(path);
}

static std::string findWeightsFile(const Flags &flags) {
  SmallString<128> path(flags.output);
  llvm::sys::path::replace_extension(path, "prepacked");
  return std::string(path);
}

static Expected<NamedWeights> bindWeights(ModuleOp module, const Flags &flags,
                                          const OutputFiles &files) {
  Expected<NamedWeights> weights = NamedWeights::open(flags.weights);
  if (!weights)
    return weights.takeError();
  for (const std::string &output :
       {flags.output.getValue(), findHeader(flags), findWeightsFile(flags)})
    if (Error error = weights->checkpoint.checkIsNoInput(output))
      return error;
  if (findWeightsFile(flags) == flags.output)
    return makeError(
        "'{0}' is where the prepacked weights go; give -o another extension",
        flags.output.getValue());
  if (Error error = files.check(findWeightsFile(flags)))
    return error;
  auto functions = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(),
      [](func::FuncOp function) { return function.isPublic(); });
  for (func::FuncOp function : functions)
    for (unsigned index : llvm::seq(function.getNumArguments()))
      if (function.getArgAttr(index, QntDialect::weightAttrName) &&
          !getWeightName(function, index))
        return makeError("argument {0} of @{1} is a weight that no checkpoint "
                         "can give; name it, as in {{qnt.weight = \"NAME\"}",
                         index, function.getName());
  if (Error error = weights->bind(functions))
    return error;
  return weights;
}

static Error checkOutputs(const Flags &flags, const OutputFiles &files) {
  if (Error error = files.check(flags.output))
    return error;
  std::string header = findHeader(flags);
  if (OutputFiles::isStream(header) || !llvm::sys::fs::exists(header))
    return Error::success();
  auto old = llvm::MemoryBuffer::getFile(header);
  if (old && ((*old)->getBufferSize() == 0 ||
              (*old)->getBuffer().starts_with(headerMark)))
    return files.check(header);
  return makeError("won't overwrite '{0}', which quant-compile didn't "
                   "generate; name another with --header=FILE",
                   header);
}

static Error write(const Flags &flags, OutputFiles &files, StringRef bytes,
                   ArrayRef<Exported> functions) {
  std::string headerPath = findHeader(flags);
  if (!headerPath.empty()) {
    Expected<std::string> header =
        makeHeader(functions, flags.target == "cuda",
                   flags.prepackedOnly || !flags.weights.empty());
    if (!header)
      return header.takeError();
    if (Error error = files.add(headerPath, StringRef(*header)))
      return error;
  }
  if (Error error = files.add(flags.output, bytes))
    return error;
  return files.commit();
}

int main(int argc, char **argv) {
  ToolProcess process(argc, argv);
  Flags flags;
  flags.parse(argc, argv, "Compiles the public functions of a qnt module\n");
  OutputFiles files;
  files.protect(flags.input);
  if (failed(printIfError(checkFlags(flags))) ||
      failed(printIfError(checkOutputs(flags, files))))
    return 1;
  Session session;
  OwningOpRef<ModuleOp> module = session.parseFile(flags.input);
  if (!module)
    return 1;
  CompileOptions options{{flags.cpu, flags.triple, flags.chip},
                         flags.target == "cuda"};
  options.allowLoss = flags.allowLoss;
  std::optional<NamedWeights> weights;
  RuntimeHandle<qnt_context> context{nullptr, qnt_context_destroy};
  RuntimeHandle<qnt_prepacked> prepacked{qnt_prepacked_create(),
                                         qnt_prepacked_destroy};
  if (!flags.weights.empty() &&
      (failed(printIfError(
           bindWeights(*module, flags, files).moveInto(weights))) ||
       failed(printIfError(createContext().moveInto(context)))))
    return 1;
  if (weights || flags.prepackedOnly)
    takeOutPrepacking(options, weights ? &*weights : nullptr, context.get(),
                      prepacked.get());
  FailureOr<std::vector<Exported>> functions =
      exportFunctions(*module, session, flags);
  if (failed(functions))
    return 1;
  FailureOr<std::string> bytes = compile(*module, flags, options, argv[0]);
  if (failed(bytes) || (weights && failed(printIfError(writeWeightsFile(
                                       context.get(), prepacked.get(),
                                       options.onDevice ? QNT_CUDA : QNT_HOST,
                                       findWeightsFile(flags), files)))))
    return 1;
  return failed(printIfError(write(flags, files, *bytes, *functions)));
}
