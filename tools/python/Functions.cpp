//===- Functions.cpp - Compiling and calling from Python ------------------===//

#include "Bindings.h"
#include "Driver/WeightsFile.h"
#include "Format/Limits.h"
#include "Gil.h"
#include "Kernel/Target/CpuTarget.h"
#include "Kernel/Target/GpuTarget.h"
#include "Runtime/FloatModes.h"
#include "Runtime/Internal.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Parser/Parser.h"
#include "qnt/Checkpoint/Checkpoint.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Driver/Executable.h"
#include "llvm/Support/SourceMgr.h"

#include <map>
#include <mutex>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

/// A device's number and a stream, or nothing for the CPU.
using Place = std::optional<std::pair<int, uintptr_t>>;
/// The address of a `qnt_rt_team`, and how many threads its host uses.
using Team = std::optional<std::pair<uintptr_t, int>>;

namespace {

/// Each thread has a context for each place, since a workspace serves one call
/// at a time.
struct Contexts {
  struct Slot {
    RuntimeHandle<qnt_context> context{nullptr, qnt_context_destroy};
    int threads = 0;
  };

  /// A CUDA graph may outlive the thread that captured it, and holds the
  /// context's workspace. So a thread leaves its contexts for GPUs to the next.
  struct Orphans {
    std::mutex mutex;
    std::multimap<Place, Slot> slots;
  };

  ~Contexts() {
    for (auto &[place, slot] : slots) {
      if (!place)
        continue;
      std::scoped_lock lock(orphans->mutex);
      orphans->slots.emplace(place, std::move(slot));
    }
  }

  static Contexts &get() {
    thread_local Contexts contexts;
    return contexts;
  }
  /// Never destroyed, since threads may end after the library's destructors.
  static inline Orphans *const orphans = new Orphans();
  static inline std::atomic<int> threads = 0;
  std::map<Place, Slot> slots;
};

struct Weights {
  RuntimeHandle<qnt_prepacked> prepacked{qnt_prepacked_create(),
                                         qnt_prepacked_destroy};
};

/// What a call needs to know of an argument's or a result's type.
struct Passed {
  explicit Passed(Type type)
      : shape(getLogicalShape(type)), parts(getStorageParts(type)),
        isScalar(type.isIntOrIndexOrFloat()),
        isQuantized(isa<QuantizedTensorType>(type)) {}

  Shape shape;
  SmallVector<StoragePart, 4> parts;
  bool isScalar, isQuantized;
};

/// A call's frame, and the arrays that it keeps alive meanwhile.
struct HoldingFrame : Frame {
  SmallVector<Array, 8> held = {};
};

/// An argument that has been read and checked once, for many calls.
struct BoundArgument {
  nb::object arrays;
  Frame::Operand operand = {};
  SmallVector<Array, 8> held = {};
};

class Function {
public:
  Function(const std::string &text, const std::string &entry,
           const std::string &cpu, const std::string &chip, bool allowLoss,
           const std::string &cacheFile,
           const std::vector<std::string> &libraries);

  nb::list describe(bool results) const;
  std::string getOrigins() const { return executable->origins; }
  /// The arrays must keep their addresses while the result lives.
  BoundArgument bind(size_t index, const nb::object &argument) const;
  /// For each step of prepacking, whether it takes each of the weights.
  nb::list describeSteps() const;
  void prepack(Weights &weights, size_t step, const nb::list &arguments,
               const Place &place) const;
  /// For each array of the results, `outputs` has a new one, or a function that
  /// makes one from its extents. A quantized result is its storage and shape.
  nb::list call(const nb::list &arguments, Weights *weights,
                const nb::list &outputs, const Place &place,
                const Team &team) const;

  std::string warnings;

private:
  void readArgument(size_t index, nb::handle argument, Frame::Operand &input,
                    SmallVectorImpl<Array> &held) const;
  void read(const nb::list &arguments, const Signature &signature, bool weights,
            HoldingFrame &frame) const;
  nb::list allocate(const nb::list &outputs, Frame &frame) const;

  /// It owns the signature's types.
  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::unique_ptr<Executable> executable;
  std::vector<Passed> inputTypes, outputTypes;
  std::vector<std::string> weightNames;
  std::unique_ptr<Invoker> invoker;
};

} // namespace

static qnt_context *getContext(const Place &place) {
  Contexts::Slot &slot = Contexts::get().slots[place];
  if (place && !slot.context) {
    std::scoped_lock lock(Contexts::orphans->mutex);
    if (auto orphan = Contexts::orphans->slots.extract(place))
      slot = std::move(orphan.mapped());
  }
  int threads = place ? 1 : Contexts::threads.load();
  if (!slot.context || slot.threads != threads) {
    slot = {orThrow(createContext(threads)), threads};
    if (place)
      qnt_context_set_stream(slot.context.get(),
                             llvm::bit_cast<void *>(place->second));
  }
  return slot.context.get();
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
                   bool allowLoss, const std::string &cacheFile,
                   const std::vector<std::string> &libraries) {
  // The parser converts decimal numbers.
  qnt_rt::DefaultFloatModes modes;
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
  ScopedDiagnosticHandler names(&context, noteOrigin);
  if (auto module = parseSourceFile<ModuleOp>(sources, &context)) {
    CompileOptions options{{cpu, ""}, !chip.empty()};
    options.allowLoss = allowLoss;
    options.libraries = libraries;
    if (options.onDevice)
      options.chip = chip;
    func::FuncOp function = findEntry(*module, entry);
    for (unsigned index : llvm::seq(function.getNumArguments())) {
      StringAttr name = getWeightName(function, index);
      weightNames.push_back(name ? name.str() : "");
    }
    executable = Executable::compile(function, options, cacheFile);
  }
  if (!executable)
    throw Failure(warnings);
  if (llvm::any_of(executable->signature.type.getInputs(), isBuffer))
    throw Failure("can't pass a memref from Python; take and return tensors");
  for (Type type : executable->signature.type.getInputs())
    inputTypes.emplace_back(type);
  for (Type type : executable->signature.type.getResults())
    outputTypes.emplace_back(type);
  invoker = std::make_unique<Invoker>(*executable);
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
    // `i1` is passed in bytes, but Python has a type for it.
    auto spell = [isMask = getElementTypeOrSelf(type).isInteger(1)](
                     const StoragePart &part) {
      return isMask ? "i1" : getInfo(part.element).name.str();
    };
    SmallVector<StoragePart, 4> parts = getStorageParts(type);
    nb::list arrays;
    for (const StoragePart &part : parts)
      arrays.append(nb::make_tuple(spell(part), part.extents.size()));
    values.append(nb::make_tuple(
        toTuple(getLogicalShape(type)), spell(parts[0]), scheme, arrays,
        type.isIntOrIndexOrFloat(), !results && signature.isWeight[index],
        results ? signature.donors[index] : std::nullopt,
        results ? "" : weightNames[index]));
  }
  return values;
}

/// An argument is an array, or a tuple of its logical shape and its arrays.
void Function::readArgument(size_t index, nb::handle argument,
                            Frame::Operand &input,
                            SmallVectorImpl<Array> &held) const {
  const Passed &type = inputTypes[index];
  size_t first = held.size();
  if (nb::isinstance<nb::tuple>(argument)) {
    auto items = nb::borrow<nb::tuple>(argument);
    input.shape = toShape(nb::cast<nb::tuple>(items[0]));
    for (size_t part : llvm::seq(type.parts.size()))
      held.emplace_back(items[part + 1]);
  } else {
    input.shape = held.emplace_back(argument).shape;
  }
  try {
    if (!mayBeEqual(input.shape, type.shape))
      orThrow(makeError("expected shape {0}, but got {1}",
                        formatShape(type.shape), formatShape(input.shape)));
    for (auto [part, array] :
         llvm::zip_equal(type.parts, llvm::drop_begin(held, first))) {
      array.check(part.getSpec(input.shape),
                  executable->onDevice && !type.isScalar);
      input.addresses.push_back(array.data);
    }
  } catch (const Failure &failure) {
    throw Failure("argument " + std::to_string(index) + ": " + failure.what());
  }
}

BoundArgument Function::bind(size_t index, const nb::object &argument) const {
  BoundArgument bound{argument};
  readArgument(index, argument, bound.operand, bound.held);
  return bound;
}

void Function::read(const nb::list &arguments, const Signature &signature,
                    bool weights, HoldingFrame &frame) const {
  frame.inputs.resize(inputTypes.size());
  size_t next = 0;
  for (auto [index, input] : llvm::enumerate(frame.inputs)) {
    if (signature.isWeight[index] != weights)
      continue;
    nb::object argument = arguments[next++];
    if (nb::isinstance<BoundArgument>(argument))
      input = nb::inst_ptr<BoundArgument>(argument)->operand;
    else
      readArgument(index, argument, input, frame.held);
  }
}

static nb::object makeArray(nb::handle maker, ArrayRef<int64_t> shape) {
  nb::object array = nb::steal(callPython(maker.ptr(), toTuple(shape).ptr()));
  if (!array)
    throw nb::python_error();
  return array;
}

nb::list Function::allocate(const nb::list &outputs, Frame &frame) const {
  orThrow(invoker->shapeOutputs(frame));
  size_t next = 0;
  nb::list results;
  for (auto [type, output, donor] : llvm::zip_equal(
           outputTypes, frame.outputs, executable->signature.donors)) {
    // The caller has that argument, and returns it.
    if (donor) {
      results.append(nb::none());
      continue;
    }
    nb::list storage = type.isQuantized ? nb::list() : results;
    for (const StoragePart &part : type.parts) {
      nb::object array = outputs[next++];
      if (PyCallable_Check(array.ptr()))
        array = makeArray(array, part.getSpec(output.shape).shape);
      output.addresses.push_back(getAddress(array));
      storage.append(array);
    }
    if (type.isQuantized)
      results.append(nb::make_tuple(storage, toTuple(output.shape)));
  }
  return results;
}

nb::list Function::describeSteps() const {
  nb::list steps;
  for (const Signature &step : executable->prepackSteps) {
    nb::list taken;
    for (auto [isWeight, isOwn] :
         llvm::zip_equal(executable->signature.isWeight, step.isWeight))
      if (isWeight)
        taken.append(isOwn);
    steps.append(taken);
  }
  return steps;
}

void Function::prepack(Weights &weights, size_t step, const nb::list &arguments,
                       const Place &place) const {
  HoldingFrame frame{{getContext(place), weights.prepacked.get()}};
  read(arguments, executable->prepackSteps.at(step), /*weights=*/true, frame);
  ReleasedGil released;
  orThrow(invoker->prepack(frame, step));
  // Other streams may read the weights next.
  orThrow(check(frame.context, qnt_check(frame.context)));
}

nb::list Function::call(const nb::list &arguments, Weights *weights,
                        const nb::list &outputs, const Place &place,
                        const Team &team) const {
  if (bool(weights) != executable->signature.hasWeights())
    throw Failure("expected prepacked weights just where the function has any");
  HoldingFrame frame{
      {getContext(place), weights ? weights->prepacked.get() : nullptr}};
  read(arguments, executable->signature, /*weights=*/false, frame);
  nb::list results = allocate(outputs, frame);
  ReleasedGil released;
  qnt_status status = QNT_OK;
  auto run = [&] { status = invoker->bind(frame)(); };
  int threads = Contexts::threads;
  if (team)
    qnt_rt_with_team(
        frame.context, llvm::bit_cast<qnt_rt_team>(team->first),
        threads ? threads : team->second,
        [](void *job) { (*static_cast<decltype(run) *>(job))(); }, &run);
  else
    run();
  orThrow(check(frame.context, status));
  return results;
}

static uintptr_t findPrepacked(const Weights &weights, int64_t fingerprint,
                               uint64_t entry, const Place &place) {
  qnt_context *context = getContext(place);
  uint64_t key =
      qnt_rt_prepacked_key(fingerprint, entry, place ? QNT_CUDA : QNT_HOST);
  void *data = nullptr;
  orThrow(check(context, qnt_rt_prepacked_data(context, weights.prepacked.get(),
                                               key, &data)));
  return reinterpret_cast<uintptr_t>(data);
}

static void saveWeights(const Weights &weights, const std::string &path,
                        const Place &place) {
  OutputFiles files;
  orThrow(writeWeightsFile(getContext(place), weights.prepacked.get(),
                           place ? QNT_CUDA : QNT_HOST, path, files));
  orThrow(files.commit());
}

void python::bindFunctions(nb::module_ &module) {
  auto none = nb::arg().none();
  nb::class_<Weights>(module, "Weights")
      .def(nb::init<>())
      .def_prop_ro("nbytes",
                   [](const Weights &weights) {
                     return qnt_prepacked_bytes(weights.prepacked.get());
                   })
      .def("find", findPrepacked, nb::arg(), nb::arg(), none)
      .def("save", saveWeights, nb::arg(), none);
  nb::class_<BoundArgument> bound(module, "BoundArgument");
  using Text = const std::string &;
  nb::class_<Function>(module, "Function")
      .def(nb::init<Text, Text, Text, Text, bool, Text,
                    const std::vector<std::string> &>(),
           nb::call_guard<ReleasedGil>())
      .def_ro("warnings", &Function::warnings)
      .def_prop_ro("origins", &Function::getOrigins)
      .def("describe", &Function::describe)
      .def("bind", &Function::bind)
      .def("describe_steps", &Function::describeSteps)
      .def("prepack", &Function::prepack, nb::arg(), nb::arg(), nb::arg(), none)
      .def("call", &Function::call, nb::arg(), none, nb::arg(), none,
           nb::arg("team") = nb::none());
  module.def("set_threads", [](int threads) { Contexts::threads = threads; });
  module.def(
      "check",
      [](const Place &place) {
        qnt_context *context = getContext(place);
        orThrow(check(context, qnt_check(context)));
      },
      nb::call_guard<ReleasedGil>());
  module.def("describe_cpu", [](Text name) {
    CpuTarget target = orThrow(CpuTarget::create(name));
    return target.triple + " " + target.name + " " + target.features + " " +
           std::to_string(int(target.matrixKind));
  });
  module.def("name_chip", [](int capability) {
    return orThrow(GpuTarget::forCapability(capability)).chip.str();
  });
}
