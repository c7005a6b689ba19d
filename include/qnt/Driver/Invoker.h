//===- Invoker.h - Addresses and shapes into a call's arguments -----------===//

#ifndef QNT_DRIVER_INVOKER_H
#define QNT_DRIVER_INVOKER_H

#include "qnt/Program/Signature.h"
#include "qnt/Runtime/Runtime.h"

namespace mlir::qnt {

class Executable;

/// All that one call passes. It owns none of the memory.
struct Frame {
  /// An argument or a result of the source function.
  struct Operand {
    Shape shape;
    /// Of its storage tensors, or of a scalar in host memory.
    SmallVector<const void *, 4> addresses = {};
    /// As in `HostValue`.
    ArrayRef<int64_t> layout = {};
  };

  qnt_context *context;
  /// Null if the function has no weights.
  qnt_prepacked *weights;
  SmallVector<Operand, 4> inputs = {}, outputs = {};
};

/// A generated function with its arguments in place.
struct Invocation {
  qnt_status operator()() const { return function(arguments.data()); }

  qnt_status (*function)(const uint64_t *) = nullptr;
  SmallVector<uint64_t, 32> arguments;
};

/// Calls an executable, which must outlive it. It looks everything up once,
/// since that would be most of a small call.
class Invoker {
public:
  explicit Invoker(const Executable &executable);

  /// Fills the frame's weights from those inputs that are weights. The other
  /// methods read only the rest.
  Error prepack(const Frame &frame) const;
  /// Internal: the same for the weights of one of the executable's steps.
  Error prepack(const Frame &frame, size_t step) const;
  /// Gives the frame its outputs, which still lack their addresses.
  Error shapeOutputs(Frame &frame) const;
  Invocation bind(const Frame &frame) const { return bind(compute, frame); }

private:
  struct Callee {
    decltype(Invocation::function) function;
    SmallVector<Parameter> parameters;
  };

  Invocation bind(const Callee &callee, const Frame &frame,
                  int64_t *answer = nullptr) const;

  Callee compute, findExtents;
  std::vector<Callee> prepackSteps;
  /// The size of one element of each input.
  SmallVector<unsigned> inputBytes;
  SmallVector<Shape> outputShapes;
  size_t dynamicExtents = 0;
};

} // namespace mlir::qnt

#endif // QNT_DRIVER_INVOKER_H
