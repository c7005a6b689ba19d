//===- Functions.cpp - Compiling and calling from Python ------------------===//

#include "Bindings.h"
#include "mlir/Parser/Parser.h"
#include "qnt/Checkpoint/Checkpoint.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Driver/Executable.h"
#include "qnt/Format/Limits.h"
#include "qnt/Target/CpuTarget.h"
#include "qnt/Target/GpuTarget.h"
#include "llvm/Support/SourceMgr.h"

#include <map>
#include <pthread.h>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

/// A device's number and a stream, or nothing for the CPU.
using Place = std::optional<std::pair<int, uintptr_t>>;

namespace {

/// Each thread has a context for each place, since a workspace serves one call
/// at a time.
struct Contexts {
  struct Slot {
    RuntimeHandle<qnt_context> context{nullptr, qnt_context_destroy};
    int threads = 0;
  };

  static Contexts &get() {
    thread_local Contexts contexts;
    return contexts;
  }
  static inline std::atomic<int> threads = 0;
  std::map<Place, Slot> slots;
};

struct Weights {
  RuntimeHandle<qnt_prepacked> prepacked{qnt_prepacked_create(),
                                         qnt_prepacked_destroy};
};

class Function {
public:
  Function(const std::string &text, const std::string &entry,
           const std::string &cpu, const std::string &chip,
           const std::string &cacheFile);

  nb::list describe(bool results) const;
  Weights prepack(const nb::list &arguments, const Place &place) const;
  /// `outputs` is a list of arrays, or a function that makes each.
  nb::list call(const nb::list &arguments, Weights *weights, nb::handle outputs,
                const Place &place) const;

  std::string warnings;

private:
  using Arrays = SmallVector<Array, 8>;
  HostValues read(const nb::list &arguments, bool weights, Arrays &held) const;

  /// It owns the signature's types.
  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::unique_ptr<Executable> executable;
};

} // namespace

static qnt_context *getContext(const Place &place) {
  Contexts::Slot &slot = Contexts::get().slots[place];
  int threads = place ? 1 : Contexts::threads.load();
  if (!slot.context || slot.threads != threads) {
    slot = {orThrow(createContext(threads)), threads};
    if (place)
      qnt_context_set_stream(slot.context.get(),
                             llvm::bit_cast<void *>(place->second));
  }
  return slot.context.get();
}

/// A child of `fork` has none of the workers, and so mustn't wait for them.
static void abandonContexts() {
  for (auto &[place, slot] : Contexts::get().slots)
    std::ignore = slot.context.release();
}

static func::FuncOp findEntry(ModuleOp module, StringRef name) {
  SmallVector<func::FuncOp> found;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isExternal() &&
        function.getName() == (name.empty() ? "main" : name))
      return function;
    if (name.empty() && function.isPublic())
      found.push_back(function);
  }
  if (found.size() != 1)
    throw Failure("expected entry= to name a function of the module");
  return found[0];
}

Function::Function(const std::string &text, const std::string &entry,
                   const std::string &cpu, const std::string &chip,
                   const std::string &cacheFile) {
  orThrow(checkNesting(text));
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text, "<mlir>"),
                             SMLoc());
  llvm::raw_string_ostream messages(warnings);
  SourceMgrDiagnosticHandler handler(sources, &context, messages);
  if (auto module = parseSourceFile<ModuleOp>(sources, &context)) {
    CompileOptions options{{cpu, ""}, !chip.empty()};
    if (options.onDevice)
      options.chip = chip;
    executable =
        Executable::compile(findEntry(*module, entry), options, cacheFile);
  }
  if (!executable)
    throw Failure(warnings);
  if (llvm::any_of(executable->signature.type.getInputs(), isBuffer))
    throw Failure("can't pass a memref from Python; take and return tensors");
}

nb::list Function::describe(bool results) const {
  const Signature &signature = executable->signature;
  nb::list values;
  for (auto [index, type] :
       llvm::enumerate(results ? signature.type.getResults()
                               : signature.type.getInputs())) {
    std::optional<std::string> scheme;
    if (SchemeAttr attribute = getSchemeAttr(type))
      scheme = formatScheme(attribute.getValue(), /*mayUsePreset=*/false);
    SmallVector<StoragePart, 4> parts = getStorageParts(type);
    values.append(nb::make_tuple(toTuple(getLogicalShape(type)),
                                 getInfo(parts[0].element).name.str(), scheme,
                                 parts.size(), type.isIntOrIndexOrFloat(),
                                 !results && signature.isWeight[index]));
  }
  return values;
}

/// Each argument is its logical shape and its arrays.
HostValues Function::read(const nb::list &arguments, bool weights,
                          Arrays &held) const {
  const Signature &signature = executable->signature;
  HostValues inputs(signature.isWeight.size());
  size_t next = 0;
  for (auto [index, type] : llvm::enumerate(signature.type.getInputs())) {
    if (signature.isWeight[index] != weights)
      continue;
    auto argument = nb::cast<nb::tuple>(arguments[next++]);
    HostValue &input = inputs[index];
    for (nb::handle extent : nb::cast<nb::tuple>(argument[0]))
      input.shape.push_back(nb::cast<int64_t>(extent));
    try {
      if (!mayBeEqual(input.shape, getLogicalShape(type)))
        orThrow(makeError("expected shape {0}, but got {1}",
                          formatShape(getLogicalShape(type)),
                          formatShape(input.shape)));
      for (const StoragePart &part : getStorageParts(type)) {
        held.push_back(nb::cast<Array>(argument[input.parts.size() + 1],
                                       /*convert=*/false));
        input.parts.push_back(
            borrow(held.back(), part.getSpec(input.shape),
                   executable->onDevice && !type.isIntOrIndexOrFloat()));
      }
    } catch (const Failure &failure) {
      throw Failure("argument " + std::to_string(index) + ": " +
                    failure.what());
    }
  }
  return inputs;
}

Weights Function::prepack(const nb::list &arguments, const Place &place) const {
  Arrays held;
  HostValues inputs = read(arguments, /*weights=*/true, held);
  Weights weights;
  nb::gil_scoped_release release;
  qnt_context *runtime = getContext(place);
  orThrow(Call::prepackInPlace(*executable, runtime, inputs,
                               weights.prepacked.get()));
  // Other streams may read the weights next.
  orThrow(check(runtime, qnt_check(runtime)));
  return weights;
}

nb::list Function::call(const nb::list &arguments, Weights *weights,
                        nb::handle outputs, const Place &place) const {
  if (bool(weights) != executable->signature.hasWeights())
    throw Failure("expected prepacked weights just where the function has any");
  Arrays held;
  HostValues inputs = read(arguments, /*weights=*/false, held);
  qnt_context *runtime = getContext(place);
  // An exception mustn't pass through the compiler's frames.
  std::exception_ptr thrown;
  size_t made = 0;
  auto make = [&](const TensorSpec &spec) -> Expected<HostTensor> {
    try {
      held.push_back(nb::cast<Array>(
          nb::isinstance<nb::list>(outputs)
              ? nb::object(outputs[made++])
              : outputs(toTuple(spec.shape), getInfo(spec.element).name.data()),
          /*convert=*/false));
      return borrow(held.back(), spec,
                    held.back().device_type() == nb::device::cuda::value);
    } catch (...) {
      thrown = std::current_exception();
      return makeError("can't allocate");
    }
  };
  Expected<Call> call =
      Call::prepareInPlace(*executable, runtime, inputs, make,
                           weights ? weights->prepacked.get() : nullptr);
  if (thrown) {
    consumeError(call.takeError());
    std::rethrow_exception(thrown);
  }
  orThrow(call.takeError());
  {
    nb::gil_scoped_release release;
    orThrow(check(runtime, call->run()));
  }
  nb::list shapes;
  for (const HostValue &output : call->getOutputsInPlace())
    shapes.append(toTuple(output.shape));
  return shapes;
}

void python::bindFunctions(nb::module_ &module) {
  pthread_atfork(nullptr, nullptr, abandonContexts);
  auto none = nb::arg().none();
  nb::class_<Weights>(module, "Weights")
      .def_prop_ro("nbytes", [](const Weights &weights) {
        return qnt_prepacked_bytes(weights.prepacked.get());
      });
  using Text = const std::string &;
  nb::class_<Function>(module, "Function")
      .def(nb::init<Text, Text, Text, Text, Text>(),
           nb::call_guard<nb::gil_scoped_release>())
      .def_ro("warnings", &Function::warnings)
      .def("describe", &Function::describe)
      .def("prepack", &Function::prepack, nb::arg(), none)
      .def("call", &Function::call, nb::arg(), none, nb::arg(), none);
  module.def("set_threads", [](int threads) { Contexts::threads = threads; });
  module.def(
      "check",
      [](const Place &place) {
        qnt_context *context = getContext(place);
        orThrow(check(context, qnt_check(context)));
      },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("describe_cpu", [](Text name) {
    CpuTarget target = orThrow(CpuTarget::create(name));
    return target.triple + " " + target.name + " " + target.features;
  });
  module.def("name_chip", [](int capability) {
    return orThrow(GpuTarget::forCapability(capability)).chip.str();
  });
}
