//===- Executable.h - Compiling a function and calling it -----------------===//

#ifndef QNT_DRIVER_EXECUTABLE_H
#define QNT_DRIVER_EXECUTABLE_H

#include "qnt/Driver/Compiler.h"
#include "qnt/Driver/Signature.h"
#include "qnt/Reference/Ops.h"
#include "qnt/Runtime/Runtime.h"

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
  /// Leaves the function's module as it is. Errors are diagnostics.
  static std::unique_ptr<Executable> compile(func::FuncOp function,
                                             CompileOptions options);
  ~Executable();

  /// Takes the context and then each parameter, in 64 bits each.
  using Function = qnt_status (*)(const uint64_t *);
  Function lookup(StringRef name) const { return functions.lookup(name); }

  const Signature signature;
  const bool onDevice;

private:
  Executable(func::FuncOp function, bool onDevice);
  Error load(CompiledModule &compiled);

  std::unique_ptr<llvm::orc::LLJIT> jit;
  llvm::StringMap<Function> functions;
  SmallVector<Function> destructors;
};

/// An executable with its inputs in place, its weights prepacked and its
/// outputs allocated, so that `run` does nothing but call it.
class Call {
public:
  using Allocator = function_ref<Expected<HostTensor>(TensorSpec)>;

  /// The executable and the context must outlive the call. `allocate` makes the
  /// outputs.
  static Expected<Call> prepare(const Executable &executable,
                                qnt_context *context,
                                ArrayRef<HostValue> inputs,
                                Allocator allocate = HostTensor::create);

  /// On a GPU this only starts the work.
  qnt_status run() const { return function(arguments.data()); }
  /// Waits for the work, and gives the values of `getOutputTypes`. On a CPU
  /// they share memory with the call.
  Expected<HostValues> getOutputs();
  size_t getPrepackedBytes() const {
    return qnt_prepacked_bytes(prepacked.get());
  }

private:
  Call(const Executable &executable, qnt_context *context,
       ArrayRef<HostValue> inputs);

  Expected<void *> getAddress(const Parameter &parameter);
  Expected<SmallVector<uint64_t>> bind(const GeneratedFunction &callee,
                                       int64_t *answer = nullptr);
  Error invoke(const GeneratedFunction &callee, int64_t *answer = nullptr);
  Error allocateOutputs(Signature::Part part, Allocator allocate);

  const Executable *executable;
  qnt_context *context;
  HostValues inputs, outputs;
  RuntimeHandle<qnt_prepacked> prepacked;
  std::vector<RuntimeHandle<void>> deviceMemory;
  /// Each output's tensor, and its place on the device.
  SmallVector<std::pair<HostTensor, void *>, 0> downloads;
  Executable::Function function = nullptr;
  SmallVector<uint64_t> arguments;
};

} // namespace mlir::qnt

#endif // QNT_DRIVER_EXECUTABLE_H
