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

/// What suites share. A benchmark has no use for half a result, so its errors
/// end the program.
class Harness {
public:
  static constexpr int mostThreads = 2;

  Harness(StringRef cpu, ArrayRef<std::string> ggmlFolders, int rounds);

  /// Threads are pinned to the first cores that the process may use.
  qnt_context *getContext(int threads) { return contexts[threads - 1].get(); }
  /// One whose threads may run on the cores that the others use.
  RuntimeHandle<qnt_context> createUnpinnedContext(int threads);
  /// Compiles the function `@main`.
  std::unique_ptr<Executable> compile(StringRef text);
  /// Each contender's seconds a call, from turns that alternate. The first's
  /// is a median, and the others' follow from their median ratio to it.
  SmallVector<double> race(ArrayRef<Contender> contenders) const;

  Session session;
  std::string cpu;
  SmallVector<std::unique_ptr<Ggml>> ggmls;
  /// The first that is no fork, if any.
  const Ggml *ggml = nullptr;
  /// Multiplies on two threads, by weights of [N, K] or else [K, N]. It is null
  /// if OpenBLAS isn't installed.
  std::function<void(const HostTensor &x, const HostTensor &weights,
                     bool kIsLast, float *y)>
      openBlas;
  /// Whether streaming ops are compared with the interpreter, which is slow.
  bool checksEveryBit = true;
  /// Of the slowest `compile` so far.
  double compileSeconds = 0;

private:
  void loadOpenBlas();

  int rounds;
  SmallVector<int> cores;
  SmallVector<RuntimeHandle<qnt_context>> contexts;
};

extern const llvm::ExitOnError orExit;

void runOnThreads(qnt_context *context, int threads,
                  function_ref<void(int64_t)> body);

inline constexpr size_t hugePage = size_t(2) << 20;
/// Asks for huge pages from the next one's start, and returns that.
char *adviseHuge(char *memory, size_t bytes);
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
  /// A `#qnt.plan` to use in place of the compiler's choice.
  std::string plan;
  /// In place of the usual cases, each M on hot weights. 0 is M=1 on cold ones.
  SmallVector<int64_t> rows;
  /// Whether to race a function of dynamic M too.
  bool racesDynamic;
  /// Libraries with bitnet.cpp's kernels.
  SmallVector<std::string> bitNets;
  /// Empty, or the path of `libdnnl.so`.
  std::string oneDnn;
};
void runMatmulSuite(Harness &harness, const MatmulOptions &options);
void runFloatSuite(Harness &harness, const MatmulOptions &options);
void runSweepSuite(Harness &harness, const MatmulOptions &options);
void runThreadSuite(Harness &harness);

/// `weights` are ternary.
PeerKernel getBitNetKernel(Harness &harness, const std::string &path,
                           ArrayRef<float> weights, int64_t sizeK);

/// With both sides in `s8`, or else in `bf16`.
PeerKernel getOneDnnKernel(const std::string &path, bool isInt8,
                           ArrayRef<float> weights, int64_t sizeK);

/// Runs only the cases whose name holds `filter`.
void runCodecSuite(Harness &harness, StringRef filter);
void runLayoutSuite(Harness &harness, StringRef filter);
void runPresetSuite(Harness &harness, const MatmulOptions &options);

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_BENCH_HARNESS_H
