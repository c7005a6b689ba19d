//===- Kernels.h - Quantizing and dequantizing whole tensors --------------===//

#ifndef QNT_TOOLS_QUANT_TRANSLATE_KERNELS_H
#define QNT_TOOLS_QUANT_TRANSLATE_KERNELS_H

#include "common/Tool.h"
#include "qnt/Driver/Executable.h"

namespace mlir::qnt {

/// Compiles one kernel for each scheme, rank and float type that it meets.
class Kernels {
public:
  explicit Kernels(RuntimeHandle<qnt_context> context)
      : context(std::move(context)) {}

  Expected<HostValue> quantize(HostTensor source, const Scheme &scheme,
                               Recipe recipe,
                               const std::optional<HostTensor> &importance);
  /// To `f32`.
  Expected<HostValue> dequantize(const HostValue &source);

private:
  /// The op's operands are `%0` and on.
  Expected<HostValue> run(ArrayRef<HostValue> inputs, ArrayRef<Type> types,
                          Type to, const Twine &op);
  Type getType(const Scheme &scheme, size_t rank);

  Session session;
  RuntimeHandle<qnt_context> context;
  llvm::StringMap<std::unique_ptr<Executable>> compiled;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_TRANSLATE_KERNELS_H
