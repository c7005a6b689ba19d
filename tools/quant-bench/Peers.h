//===- Peers.h - Hand-written kernels, loaded at run time -----------------===//

#ifndef QNT_TOOLS_QUANT_BENCH_PEERS_H
#define QNT_TOOLS_QUANT_BENCH_PEERS_H

#include "qnt/Format/Support.h"

#include <functional>

namespace mlir::qnt {

/// One call. It gets its own number, so that it can rotate through buffers.
using Contender = std::function<void(int64_t)>;

/// A shared library that sees none of the others' symbols.
class PeerLibrary {
public:
  static Expected<PeerLibrary> open(const std::string &path);

  bool has(const char *name) const;
  /// Ends the program if there is no such function.
  template <typename Result = void *, typename... Args>
  auto get(const char *name) const {
    return reinterpret_cast<Result (*)(Args...)>(find(name));
  }
  template <typename Result = void *, typename... Args>
  Result call(const char *name, Args... args) const {
    return get<Result, Args...>(name)(args...);
  }

private:
  void *find(const char *name) const;

  void *handle = nullptr;
  std::string path;
};

/// A peer's matmul, ready to run.
struct PeerProduct {
  /// Multiplies by one of the copies of the weights.
  Contender run;
  /// That of the first copy.
  const float *result;
};

/// A peer's kernel with weights in its own format.
struct PeerKernel {
  std::string name;
  size_t weightBytes;
  std::function<PeerProduct(ArrayRef<float> activations, int64_t copies,
                            int threads)>
      prepare;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_BENCH_PEERS_H
