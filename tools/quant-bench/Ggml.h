//===- Ggml.h - A build of ggml as a peer, loaded at run time -------------===//

#ifndef QNT_TOOLS_QUANT_BENCH_GGML_H
#define QNT_TOOLS_QUANT_BENCH_GGML_H

#include "qnt/Format/Support.h"
#include "llvm/Support/DynamicLibrary.h"

#include <functional>

namespace mlir::qnt {

class Ggml {
public:
  /// `folder` holds `libggml-cpu.so`, at any depth. A build that doesn't use
  /// this CPU's AVX2 is refused.
  static Expected<std::unique_ptr<Ggml>> load(StringRef folder, int threads);

  /// The version, and the instructions that it was built for.
  std::string describe();
  /// The bytes of `rows` x `depth` values in a type such as `tq2_0`.
  size_t getBytes(StringRef type, int64_t rows, int64_t depth);
  void quantize(StringRef type, const float *values, void *result, int64_t rows,
                int64_t depth);

  /// Quantizes with the vectorized routine that ggml has for activations.
  void quantizeRows(StringRef type, const float *values, void *result,
                    int64_t count);

  struct Product {
    /// Multiplies by one of the copies of the weights.
    std::function<void(int64_t)> run;
    /// That of the first copy.
    const float *result;
  };
  /// One plan and one thread pool serve a graph for each copy.
  Product prepareMatmul(StringRef type, ArrayRef<float> activations,
                        ArrayRef<float> weights, int64_t depth, int64_t copies,
                        int threads);

private:
  /// Calls a function of ggml's C API. All its structs are opaque here.
  template <typename Result = void *, typename... Args>
  Result call(const char *name, Args... args) {
    return reinterpret_cast<Result (*)(Args...)>(find(name))(args...);
  }
  void *find(const char *name);
  int findType(StringRef name);

  llvm::sys::DynamicLibrary library;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_BENCH_GGML_H
