//===- Executable.h - Compiling a function and calling it -----------------===//

#ifndef QNT_DRIVER_EXECUTABLE_H
#define QNT_DRIVER_EXECUTABLE_H

#include "qnt/Driver/Compiler.h"
#include "qnt/Driver/Invoker.h"
#include "qnt/Format/HostValue.h"

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace mlir::qnt {

template <typename T>
using RuntimeHandle = std::unique_ptr<T, void (*)(T *)>;

/// Zero threads means one for each core.
Expected<RuntimeHandle<qnt_context>> createContext(int threads = 0);

/// Turns a status into an error with the context's text.
Error check(qnt_context *context, qnt_status status);

/// One function as machine code in this process.
class Executable {
public:
  /// Leaves the function's module as it is. Errors are diagnostics. The code is
  /// kept in any `cacheFile`, whose name must stand for the function, the
  /// options and the compiler's build. Processes may share it.
  static std::unique_ptr<Executable> compile(func::FuncOp function,
                                             const CompileOptions &options,
                                             StringRef cacheFile = "");
  ~Executable();

  /// Takes the context and then each parameter, in 64 bits each.
  using Function = decltype(Invocation::function);
  Function lookup(StringRef name) const { return functions.lookup(name); }

  const Signature signature;
  const bool onDevice;
  /// Internal: JSON that says where named weights are once they are prepacked.
  std::string origins;
  /// Internal: the steps of prepacking, each with only its own weights.
  std::vector<Signature> prepackSteps;

private:
  Executable(func::FuncOp function, bool onDevice);
  Error load(StringRef object, const llvm::StringMap<void *> &external);

  std::unique_ptr<llvm::orc::LLJIT> jit;
  llvm::StringMap<Function> functions;
  Function destructor = nullptr;
};

/// An executable with its inputs in place, its weights prepacked and its
/// outputs allocated, so that `run` does nothing but call it.
class Call {
public:
  using Allocator = function_ref<Expected<HostTensor>(TensorSpec)>;

  /// The executable and the context must outlive the call. `allocate` makes the
  /// outputs. A donated input is copied once, and each run updates that copy.
  static Expected<Call> prepare(const Executable &executable,
                                qnt_context *context,
                                ArrayRef<HostValue> inputs,
                                Allocator allocate = HostTensor::create);

  /// The same, but nothing is copied: on a GPU, the tensors' addresses are the
  /// device's. The function must have no weights.
  static Expected<Call> prepareInPlace(const Executable &executable,
                                       qnt_context *context,
                                       ArrayRef<HostValue> inputs,
                                       Allocator allocate = HostTensor::create);

  /// On a GPU this only starts the work.
  qnt_status run() const { return invocation(); }
  /// Waits for the work, and gives the values of `getOutputTypes`. On a CPU
  /// they share memory with the call.
  Expected<HostValues> getOutputs();
  const HostValues &getOutputsInPlace() const { return outputs; }

private:
  Call(const Executable &executable, qnt_context *context,
       ArrayRef<HostValue> inputs, bool isInPlace);

  /// Gives `operand` the addresses of a value, or of its copy on the device.
  Error place(const HostValue &value, Type type, bool isWritten,
              Frame::Operand &operand);
  /// Places the inputs that are weights, or the others.
  Expected<Frame> placeInputs(qnt_prepacked *weights, bool areWeights);
  Error prepack(qnt_prepacked *weights);
  Error finish(qnt_prepacked *weights, Allocator allocate);

  const Executable *executable;
  qnt_context *context;
  HostValues inputs, outputs;
  bool isInPlace;
  RuntimeHandle<qnt_prepacked> ownWeights{nullptr, qnt_prepacked_destroy};
  std::vector<RuntimeHandle<void>> deviceMemory;
  /// Each output's tensor, and its place on the device.
  SmallVector<std::pair<HostTensor, void *>, 0> downloads;
  Invocation invocation;
};

} // namespace mlir::qnt

#endif // QNT_DRIVER_EXECUTABLE_H
