//===- Harness.h - Timing contenders side by side -------------------------===//
//
// docs/benchmarks.md describes the method.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_TOOLS_QUANT_BENCH_HARNESS_H
#define QNT_TOOLS_QUANT_BENCH_HARNESS_H

#include "Ggml.h"
#include "common/Tool.h"
#include "qnt/Driver/Executable.h"

namespace mlir::qnt {

/// One call. It gets its own number, so that it can rotate through buffers.
using Contender = std::function<void(int64_t)>;

/// What suites share. A benchmark has no use for half a result, so its errors
/// end the program.
class Harness {
public:
  static constexpr int mostThreads = 2;

  Harness(StringRef cpu, StringRef ggmlFolder, int rounds);

  /// Threads are pinned to the first cores that the process may use.
  qnt_context *getContext(int threads) { return contexts[threads - 1].get(); }
  /// Compiles the function `@main`.
  std::unique_ptr<Executable> compile(StringRef text);
  /// Each contender's seconds a call, from turns that alternate. The first's
  /// is a median, and the others' follow from their median ratio to it.
  SmallVector<double> race(ArrayRef<Contender> contenders) const;

  Session session;
  std::string cpu;
  std::unique_ptr<Ggml> ggml;
  /// Multiplies `rows` x `depth` weights by a vector on two threads. It is null
  /// if OpenBLAS isn't installed.
  std::function<void(const float *weights, const float *x, float *y, int rows,
                     int depth)>
      openBlas;
  /// Whether streaming ops are compared with the interpreter, which is slow.
  bool checksEveryBit = true;
  /// Of the slowest `compile` so far.
  double compileSeconds = 0;

private:
  void loadOpenBlas();

  int rounds;
  SmallVector<RuntimeHandle<qnt_context>> contexts;
};

extern const llvm::ExitOnError orExit;

/// Memory on huge pages, where the system has them.
std::shared_ptr<char> allocateHuge(size_t bytes);
/// A tensor over new huge pages, which `keepAlive` then owns.
HostTensor makeTensor(TensorSpec spec,
                      SmallVectorImpl<std::shared_ptr<char>> &keepAlive);
/// The same value on new huge pages.
HostValue copyValue(HostValue value,
                    SmallVectorImpl<std::shared_ptr<char>> &keepAlive);
/// Seeded values that are roughly normal.
void fillRandomly(const HostTensor &f32Tensor);
MutableArrayRef<float> getFloats(const HostTensor &f32Tensor);

/// How much memory the copies of cold weights fill.
inline constexpr size_t coldBytes = size_t(512) << 20;

struct MatmulOptions {
  SmallVector<std::pair<int64_t, int64_t>> shapes;
  /// Only cases whose name holds this.
  std::string filter;
  /// A `#qnt.kernel` to use in place of the compiler's choice.
  std::string kernel;
};
void runMatmulSuite(Harness &harness, const MatmulOptions &options);

/// Runs only the cases whose name holds `filter`.
void runCodecSuite(Harness &harness, StringRef filter);
void runLayoutSuite(Harness &harness, StringRef filter);
void runPresetSuite(Harness &harness, const MatmulOptions &options);

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_BENCH_HARNESS_H
