//===- Main.cpp - quant-run: runs one function on files -------------------===//

#include "Checkpoint/OutputFiles.h"
#include "Files.h"
#include "Kernel/Target/CpuTarget.h"
#include "Kernel/Target/GpuTarget.h"
#include "Profile.h"
#include "common/Tool.h"
#include "qnt/Driver/Executable.h"
#include "qnt/Driver/Interpreter.h"
#include "llvm/ADT/StringExtras.h"

#include <chrono>

using namespace mlir;
using namespace mlir::qnt;
namespace cl = llvm::cl;

namespace {

struct Flags : ToolFlags {
  cl::opt<std::string> file{cl::Positional, cl::Required,
                            cl::desc("<file.mlir>"), cl::cat(category)};
  cl::opt<std::string> entry{"entry", cl::desc("The function; by default main"),
                             cl::init("main"), cl::cat(category)};
  cl::list<std::string> inputs{
      "input", cl::desc("FILE.npy or FILE.safetensors:TENSOR; repeats"),
      cl::cat(category)};
  cl::opt<std::string> weights{
      "weights",
      cl::desc(
          "A checkpoint with the named weights, which then take no --input"),
      cl::cat(category)};
  cl::list<std::string> outputs{
      "output", cl::desc("FILE.npy; repeats. Without any, results are printed"),
      cl::cat(category)};
  cl::list<std::string> shapes{
      "shape",
      cl::desc("The logical shape of an argument whose packed axis is "
               "dynamic, as in --shape=1=8x203"),
      cl::cat(category)};
  cl::list<std::string> libraries{
      "library",
      cl::desc("A shared library with functions that have no body; repeats"),
      cl::cat(category)};
  cl::opt<std::string> target{
      "target", cl::desc("cpu (default), portable, reference or cuda"),
      cl::init("cpu"), cl::cat(category)};
  cl::opt<std::string> cpu{"cpu", cl::desc("An LLVM CPU name, or native"),
                           cl::init(PipelineOptions().cpu), cl::cat(category)};
  cl::opt<std::string> chip{"chip", cl::desc("The GPU; by default the card's"),
                            cl::cat(category)};
  cl::opt<int> threads{"threads", cl::desc("By default one for each core"),
                       cl::cat(category)};
  cl::opt<bool> bench{"bench",
                      cl::desc("Time the call, and end with a line of JSON"),
                      cl::cat(category)};
  cl::opt<bool> profile{
      "profile", cl::desc("Print each kernel's time, bytes and location"),
      cl::cat(category)};
  cl::opt<bool> allowLoss{"allow-loss",
                          cl::desc("Only warn where quantizing ruins weights"),
                          cl::cat(category)};
};

struct Outcome {
  HostValues outputs;
  /// What `--bench` or `--profile` prints.
  std::string timing;
};

} // namespace

/// Times batches that are long enough for the clock, for about half a second.
/// Ranks must all make the same calls, so they don't go by the clock.
static FailureOr<std::string>
measure(function_ref<LogicalResult(int64_t calls)> runBatch,
        bool inStep = false) {
  constexpr double shortestBatch = 500, duration = 5e5;
  constexpr size_t fewestBatches = 5, batchesInStep = 100;
  SmallVector<double> samples;
  int64_t calls = 1;
  for (double total = 0;
       inStep ? samples.size() < batchesInStep
              : total < duration || samples.size() < fewestBatches;) {
    auto start = std::chrono::steady_clock::now();
    if (failed(runBatch(calls)))
      return failure();
    double elapsed = std::chrono::duration<double, std::micro>(
                         std::chrono::steady_clock::now() - start)
                         .count();
    total += elapsed;
    if (!inStep && samples.empty() && elapsed < shortestBatch)
      calls *= 2;
    else
      samples.push_back(elapsed / double(calls));
  }
  llvm::sort(samples);
  return llvm::formatv(R"({{"median_us": {0:F3}, "min_us": {1:F3}, )"
                       R"("calls": {2}})",
                       samples[samples.size() / 2], samples.front(),
                       calls * samples.size())
      .str();
}

static FailureOr<Outcome> runReference(func::FuncOp function,
                                       ArrayRef<HostValue> inputs,
                                       const Flags &flags) {
  FailureOr<HostValues> outputs = interpret(function, inputs);
  if (failed(outputs))
    return failure();
  if (!flags.bench)
    return Outcome{*outputs, ""};
  FailureOr<std::string> timing = measure([&](int64_t calls) {
    return success(llvm::all_of(llvm::seq(calls), [&](int64_t) {
      return succeeded(interpret(function, inputs));
    }));
  });
  if (failed(timing))
    return failure();
  return Outcome{*outputs, *timing};
}

static Expected<std::string> findChip(qnt_context *context, StringRef given) {
  int capability = 0;
  if (Error error = check(context, qnt_cuda_capability(context, &capability)))
    return error;
  Expected<GpuTarget> gpu = given.empty() ? GpuTarget::forCapability(capability)
                                          : GpuTarget::create(given);
  if (!gpu)
    return gpu.takeError();
  return gpu->chip.str();
}

static FailureOr<Outcome> runCompiled(func::FuncOp function,
                                      ArrayRef<HostValue> inputs,
                                      const Flags &flags, const Ranks &ranks) {
  Expected<RuntimeHandle<qnt_context>> owner = createContext(flags.threads);
  if (!owner)
    return printIfError(owner.takeError());
  qnt_context *context = owner->get();
  CompileOptions options{{flags.cpu, ""}, flags.target == "cuda"};
  options.isPortable = flags.target == "portable";
  options.allowLoss = flags.allowLoss;
  options.marksKernels = flags.profile;
  options.libraries.assign(flags.libraries.begin(), flags.libraries.end());
  if (options.onDevice &&
      failed(
          printIfError(findChip(context, flags.chip).moveInto(options.chip))))
    return failure();
  std::unique_ptr<Executable> executable =
      Executable::compile(function, options);
  if (!executable)
    return failure();
  Expected<Call> call = Call::prepare(*executable, context, inputs);
  if (!call)
    return printIfError(call.takeError());

  auto runBatch = [&](int64_t calls) {
    qnt_status status = QNT_OK;
    while (calls-- > 0 && status == QNT_OK)
      status = call->run();
    return printIfError(check(context, status ? status : qnt_check(context)));
  };
  Outcome outcome;
  if (failed(runBatch(1)) ||
      failed(printIfError(call->getOutputs().moveInto(outcome.outputs))))
    return failure();
  if (!flags.bench && !flags.profile)
    return outcome;
  // Further runs update a donated input again.
  for (HostValue &output : outcome.outputs)
    for (HostTensor &part : output.parts)
      if (failed(printIfError(part.clone().moveInto(part))))
        return failure();
  std::optional<Profile> profile;
  if (flags.profile)
    profile.emplace(context, options.onDevice);
  auto runProfiled = [&](int64_t calls) {
    return success(llvm::all_of(llvm::seq(calls), [&](int64_t) {
      bool isGood = succeeded(runBatch(1));
      profile->endCall();
      return isGood;
    }));
  };
  FailureOr<std::string> timing = profile ? measure(runProfiled, ranks.size > 1)
                                          : measure(runBatch, ranks.size > 1);
  if (failed(timing))
    return failure();
  return Outcome{outcome.outputs, profile ? profile->format() : *timing};
}

static Error checkFlags(const Flags &flags) {
  if (!llvm::is_contained({"cpu", "portable", "reference", "cuda"},
                          flags.target))
    return makeError(
        "unknown target '{0}'; expected cpu, portable, reference or cuda",
        flags.target.getValue());
  if (flags.profile && (flags.bench || flags.target == "reference"))
    return makeError("--profile times compiled kernels one by one; drop {0}",
                     flags.bench ? "--bench" : "--target=reference");
  if (flags.threads.getNumOccurrences() && flags.threads < 1)
    return makeError("expected --threads of 1 or more, but got {0}",
                     flags.threads.getValue());
  if (Error error = CpuTarget::create(flags.cpu).takeError())
    return error;
  return flags.chip.empty() ? Error::success()
                            : GpuTarget::create(flags.chip).takeError();
}

static Error checkPaths(const Flags &flags) {
  OutputFiles files;
  files.protect(flags.file);
  for (StringRef library : flags.libraries)
    files.protect(library);
  // Either part of FILE:TENSOR may hold colons too.
  for (StringRef input : flags.inputs)
    for (size_t end = input.size(); end != StringRef::npos;
         end = input.take_front(end).rfind(':'))
      files.protect(input.take_front(end));
  for (const std::string &output : flags.outputs)
    if (Error error = files.check(output))
      return error;
  return Error::success();
}

static Expected<func::FuncOp> findEntry(ModuleOp module, StringRef name) {
  SmallVector<std::string> names;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    if (function.getName() == name)
      return function;
    names.push_back(function.getName().str());
  }
  if (names.empty())
    return makeError("expected a function @{0}, but the file defines none",
                     name);
  return makeError("the file defines no function @{0}; expected --entry to be "
                   "one of {1}",
                   name, llvm::join(names, ", "));
}

static Error bindWeights(func::FuncOp function, const Flags &flags,
                         std::optional<NamedWeights> &weights) {
  if (flags.weights.empty())
    return Error::success();
  Expected<NamedWeights> opened = NamedWeights::open(flags.weights);
  if (!opened)
    return opened.takeError();
  for (const std::string &output : flags.outputs)
    if (Error error = opened->checkpoint.checkIsNoInput(output))
      return error;
  return weights.emplace(std::move(*opened)).bind(function);
}

static LogicalResult run(const Flags &flags) {
  if (failed(printIfError(checkFlags(flags))) ||
      failed(printIfError(checkPaths(flags))))
    return failure();
  Session session;
  OwningOpRef<ModuleOp> module = session.parseFile(flags.file);
  func::FuncOp function;
  std::optional<NamedWeights> weights;
  HostValues inputs;
  Ranks ranks;
  if (!module ||
      failed(
          printIfError(findEntry(*module, flags.entry).moveInto(function))) ||
      failed(printIfError(checkOutputs(function, flags.outputs))) ||
      failed(printIfError(bindWeights(function, flags, weights))) ||
      failed(printIfError(ranks.join(*module))) ||
      failed(printIfError(
          readInputs(function, flags.inputs, flags.shapes, ranks, weights)
              .moveInto(inputs))))
    return failure();

  FailureOr<Outcome> outcome =
      flags.target == "reference" ? runReference(function, inputs, flags)
                                  : runCompiled(function, inputs, flags, ranks);
  if (failed(outcome))
    return failure();
  ranks.leave();
  if (ranks.rank != 0)
    return success();
  if (!flags.outputs.empty() &&
      failed(printIfError(
          writeOutputs(function, outcome->outputs, flags.outputs))))
    return failure();
  if (flags.bench || flags.profile)
    llvm::outs() << outcome->timing << '\n';
  else if (flags.outputs.empty())
    printOutputs(function, outcome->outputs);
  return success();
}

int main(int argc, char **argv) {
  ToolProcess process(argc, argv);
  Flags flags;
  flags.parse(argc, argv, "Runs one function of a qnt module\n");
  return failed(run(flags));
}
