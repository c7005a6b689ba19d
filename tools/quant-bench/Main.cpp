//===- Main.cpp - quant-bench: the CPU benchmark --------------------------===//

#include "Harness.h"
#include "Layers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::qnt;
namespace cl = llvm::cl;

namespace {
struct Flags : ToolFlags {
  cl::opt<std::string> cpu{"cpu", cl::desc("The CPU to compile for"),
                           cl::init("native"), cl::cat(category)};
  cl::list<std::string> ggml{
      "ggml",
      cl::desc("The build folder of a ggml or an ik_llama.cpp; repeats"),
      cl::cat(category)};
  cl::list<std::string> bitNet{
      "bitnet", cl::desc("A library with bitnet.cpp's I2_S kernels; repeats"),
      cl::cat(category)};
  cl::opt<std::string> oneDnn{"onednn", cl::desc("oneDNN's libdnnl.so"),
                              cl::cat(category)};
  cl::list<std::string> suites{
      "suite",
      cl::desc("matmul, floats, presets, threads, "
               "codec, layout, memory or sweep; repeats. By "
               "default all but sweep"),
      cl::cat(category)};
  cl::list<int64_t> rows{
      "rows",
      cl::desc("An M for matmuls, or 0 for M=1 on cold weights; repeats"),
      cl::cat(category)};
  cl::opt<bool> dynamic{"dynamic", cl::desc("Time matmuls of a dynamic M too"),
                        cl::cat(category)};
  cl::list<std::string> shapes{"shape", cl::desc("NxK; repeats"),
                               cl::cat(category)};
  cl::opt<std::string> filter{
      "case", cl::desc("Only cases whose name has this"), cl::cat(category)};
  cl::opt<std::string> plan{"plan", cl::desc("A #qnt.plan to try for matmuls"),
                            cl::cat(category)};
  cl::opt<bool> unchecked{
      "unchecked", cl::desc("Don't compare streaming ops with the interpreter"),
      cl::cat(category)};
  cl::opt<int> rounds{"rounds", cl::desc("How many turns each contender gets"),
                      cl::init(21), cl::cat(category)};
};
} // namespace

static constexpr StringLiteral suites[] = {"matmul",  "floats", "presets",
                                           "threads", "codec",  "layout",
                                           "memory",  "sweep"};

int main(int argc, char **argv) {
  ToolProcess process(argc, argv);
  Flags flags;
  flags.parse(argc, argv, "Times generated CPU kernels beside their peers\n");
  if (flags.rounds < 1)
    orExit(makeError("expected --rounds of 1 or more"));
  for (StringRef suite : flags.suites)
    if (!llvm::is_contained(suites, suite))
      orExit(makeError("unknown suite '{0}'; expected one of {1}", suite,
                       llvm::join(ArrayRef(suites), ", ")));
  if (llvm::any_of(flags.rows, [](int64_t rows) { return rows < 0; }))
    orExit(makeError("expected --rows of 0 or more"));
  MatmulOptions matmul{{},
                       flags.filter,
                       flags.plan,
                       llvm::to_vector(flags.rows),
                       flags.dynamic,
                       llvm::to_vector(flags.bitNet),
                       flags.oneDnn};
  for (StringRef shape : flags.shapes) {
    auto &[columns, sizeK] = matmul.shapes.emplace_back();
    if (!llvm::to_integer(shape.split('x').first, columns, 10) ||
        !llvm::to_integer(shape.split('x').second, sizeK, 10) || columns < 1 ||
        sizeK < 1)
      orExit(makeError("expected --shape=NxK, but got '{0}'", shape));
  }
  if (matmul.shapes.empty())
    matmul.shapes = {{2560, 2560}, {6912, 2560}, {2560, 6912}, {4096, 14336}};

  Harness harness(flags.cpu, flags.ggml, flags.rounds);
  harness.checksEveryBit = !flags.unchecked;
  llvm::outs() << "Host " << llvm::sys::getHostCPUName() << ", compiling for "
               << flags.cpu << "\n";
  for (const std::unique_ptr<Ggml> &ggml : harness.ggmls)
    llvm::outs() << ggml->describe() << "\n";
  auto isWanted = [&](StringRef suite) {
    return flags.suites.empty() ? suite != "sweep"
                                : llvm::is_contained(flags.suites, suite);
  };
  if (isWanted("matmul"))
    runMatmulSuite(harness, matmul);
  if (isWanted("floats"))
    runFloatSuite(harness, matmul);
  if (isWanted("presets"))
    runPresetSuite(harness, matmul);
  if (isWanted("threads"))
    runThreadSuite(harness);
  if (isWanted("sweep"))
    runSweepSuite(harness, matmul);
  if (isWanted("memory")) {
    int threads = Harness::mostThreads;
    double seconds =
        harness.race(makeMemoryReader(harness.getContext(threads), threads))[0];
    llvm::outs() << llvm::formatv("\nTwo threads read DRAM at {0:F1} GB/s.\n",
                                  double(threads * bytesReadByThread) /
                                      seconds / 1e9);
  }
  if (isWanted("codec"))
    runCodecSuite(harness, flags.filter);
  if (isWanted("layout"))
    runLayoutSuite(harness, flags.filter);
  llvm::outs() << llvm::formatv("\nThe slowest compile took {0:F2} s.\n",
                                harness.compileSeconds);
  return 0;
}
