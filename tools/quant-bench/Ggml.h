//===- Ggml.h - A build of ggml, or of ik_llama.cpp's fork, as a peer -----===//

#ifndef QNT_TOOLS_QUANT_BENCH_GGML_H
#define QNT_TOOLS_QUANT_BENCH_GGML_H

#include "Peers.h"

namespace mlir::qnt {

class Ggml {
public:
  /// `folder` holds `libggml-cpu.so`, or the fork's `libggml.so`, at any depth.
  /// A build that doesn't use this CPU's AVX2 is refused.
  static Expected<std::unique_ptr<Ggml>> load(StringRef folder, int threads);

  /// The version, and the instructions that it was built for.
  std::string describe() const;
  /// The bytes of `rows` x `sizeK` values in a type such as `tq2_0`.
  size_t getBytes(StringRef type, int64_t rows, int64_t sizeK) const;
  void quantize(StringRef type, const float *values, void *result, int64_t rows,
                int64_t sizeK) const;
  /// Quantizes with the vectorized routine that ggml has for activations.
  void quantizeRows(StringRef type, const float *values, void *result,
                    int64_t count) const;

  /// A kernel is a type, and ` repacked` or ` AMX` after it asks for that kind
  /// of buffer. One plan and one thread pool serve a graph for each copy.
  PeerKernel getKernel(StringRef kernel, ArrayRef<float> weights,
                       int64_t sizeK) const;

  /// False for a kernel whose buffer this build or this CPU lacks.
  bool hasKernel(StringRef kernel) const;

  bool isFork = false;

private:
  /// Of a matrix that is quantized already.
  struct Weights {
    int type;
    int64_t columns, sizeK;
    /// Null for plain memory.
    void *bufferType;
    std::vector<char> bytes;
  };

  int findType(StringRef name) const;
  void *findBufferType(StringRef option) const;
  PeerProduct prepare(const Weights &weights, ArrayRef<float> activations,
                      int64_t copies, int threads) const;

  /// All of ggml's structs are opaque here.
  PeerLibrary api;
  std::string name;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_BENCH_GGML_H
