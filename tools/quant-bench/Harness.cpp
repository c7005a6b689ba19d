//===- Harness.cpp - Timing contenders side by side -----------------------===//

#include "Harness.h"

#include "Runtime/Internal.h"
#include "qnt/Dialect/IR/Types.h"
#include "llvm/Support/DynamicLibrary.h"

#include <chrono>
#include <random>
#include <sched.h>
#include <sys/mman.h>
#include <thread>

using namespace mlir;
using namespace mlir::qnt;

const llvm::ExitOnError qnt::orExit("error: ");

static double getSeconds() {
  return std::chrono::duration<double>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

static double getMedian(SmallVector<double> values) {
  llvm::sort(values);
  return values[values.size() / 2];
}

static void pinTo(ArrayRef<int> cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int core : cores)
    CPU_SET(core, &set);
  sched_setaffinity(0, sizeof(set), &set);
}

Harness::Harness(StringRef cpu, ArrayRef<std::string> ggmlFolders, int rounds)
    : cpu(cpu), rounds(rounds) {
  session.context.loadDialect<QntDialect>();
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  for (int core : llvm::seq(CPU_SETSIZE))
    if (CPU_ISSET(core, &allowed) && cores.size() < mostThreads)
      cores.push_back(core);
  for (const std::string &folder : ggmlFolders) {
    // Each OpenMP library must see both cores, and then pins this thread.
    pinTo(cores);
    ggmls.push_back(orExit(Ggml::load(folder, mostThreads)));
    if (!ggml && !ggmls.back()->isFork)
      ggml = ggmls.back().get();
  }
  pinTo(cores);
  loadOpenBlas();
  // A worker inherits the core of the thread that starts it.
  pinTo(cores.back());
  for (int threads : llvm::seq_inclusive(1, mostThreads))
    contexts.push_back(orExit(createContext(threads)));
  pinTo(cores.front());
}

RuntimeHandle<qnt_context> Harness::createUnpinnedContext(int threads) {
  pinTo(cores);
  RuntimeHandle<qnt_context> context = orExit(createContext(threads));
  pinTo(cores.front());
  return context;
}

void Harness::loadOpenBlas() {
  // Its threads spin only within their own turn.
  setenv("OPENBLAS_THREAD_TIMEOUT", "23", /*replace=*/0);
  setenv("OPENBLAS_NUM_THREADS", std::to_string(mostThreads).c_str(),
         /*replace=*/1);
  auto library =
      llvm::sys::DynamicLibrary::getPermanentLibrary("libopenblas.so.0");
  using Gemv = void(int, int, int, int, float, const float *, int,
                    const float *, int, float, float *, int);
  using Gemm = void(int, int, int, int, int, int, float, const float *, int,
                    const float *, int, float, float *, int);
  auto *gemv =
      reinterpret_cast<Gemv *>(library.getAddressOfSymbol("cblas_sgemv"));
  auto *gemm =
      reinterpret_cast<Gemm *>(library.getAddressOfSymbol("cblas_sgemm"));
  if (!gemv || !gemm)
    return;
  openBlas = [=](const HostTensor &x, const HostTensor &weights, bool kIsLast,
                 float *y) {
    constexpr int rowMajor = 101, asIs = 111, transposed = 112;
    auto rows = int(x.getShape()[0]), sizeK = int(x.getShape()[1]);
    auto lines = int(weights.getShape()[0]),
         length = int(weights.getShape()[1]);
    int columns = kIsLast ? lines : length;
    const float *left = getFloats(x).data(), *right = getFloats(weights).data();
    if (rows == 1)
      gemv(rowMajor, kIsLast ? asIs : transposed, lines, length, 1, right,
           length, left, 1, 0, y, 1);
    else
      gemm(rowMajor, asIs, kIsLast ? transposed : asIs, rows, columns, sizeK, 1,
           left, sizeK, right, length, 0, y, columns);
  };
}

std::unique_ptr<Executable> Harness::compile(StringRef text) {
  double start = getSeconds();
  OwningOpRef<ModuleOp> module = session.parseText(text);
  std::unique_ptr<Executable> executable;
  if (module)
    executable = Executable::compile(module->lookupSymbol<func::FuncOp>("main"),
                                     {{cpu, ""}});
  if (!executable)
    std::exit(1);
  compileSeconds = std::max(compileSeconds, getSeconds() - start);
  return executable;
}

SmallVector<double> Harness::race(ArrayRef<Contender> contenders) const {
  constexpr double warmUp = 0.002, turn = 0.01;
  SmallVector<SmallVector<double>> samples(contenders.size());
  SmallVector<int64_t> calls(contenders.size(), 0);
  for (int round = 0; round < rounds; ++round) {
    for (auto [contender, times, call] :
         llvm::zip(contenders, samples, calls)) {
      // The last contender's threads stop spinning.
      std::this_thread::sleep_for(std::chrono::milliseconds(8));
      for (double duration : {warmUp, turn}) {
        int64_t first = call;
        double start = getSeconds(), elapsed = 0;
        while (elapsed < duration) {
          contender(call++);
          elapsed = getSeconds() - start;
        }
        if (duration == turn)
          times.push_back(elapsed / double(call - first));
      }
    }
  }
  // A shared machine drifts, but less within a round than between rounds.
  return llvm::map_to_vector(samples, [&](SmallVector<double> times) {
    for (auto [time, first] : llvm::zip(times, samples.front()))
      time /= first;
    return getMedian(times) * getMedian(samples.front());
  });
}

void qnt::runOnThreads(qnt_context *context, int threads,
                       function_ref<void(int64_t)> body) {
  qnt_rt_parallel(
      context,
      [](void *closure, int64_t task) {
        (*static_cast<function_ref<void(int64_t)> *>(closure))(task);
      },
      &body, threads);
}

char *qnt::adviseHuge(char *memory, size_t bytes) {
  memory += llvm::offsetToAlignedAddr(memory, llvm::Align(hugePage));
  madvise(memory, llvm::alignTo(bytes, hugePage), MADV_HUGEPAGE);
  return memory;
}

std::shared_ptr<char> qnt::allocateHuge(size_t bytes) {
  bytes = llvm::alignTo(bytes + 1, hugePage);
  auto *memory = static_cast<char *>(std::aligned_alloc(hugePage, bytes));
  if (!memory)
    orExit(makeError("can't allocate {0} bytes", bytes));
  adviseHuge(memory, bytes);
  std::fill_n(memory, bytes, 1);
  return {memory, std::free};
}

HostTensor qnt::makeTensor(TensorSpec spec,
                           SmallVectorImpl<std::shared_ptr<char>> &keepAlive) {
  keepAlive.push_back(allocateHuge(spec.countBytes()));
  return HostTensor::borrow(std::move(spec), keepAlive.back().get());
}

HostValue qnt::copyValue(HostValue value,
                         SmallVectorImpl<std::shared_ptr<char>> &keepAlive) {
  for (HostTensor &part : value.parts) {
    HostTensor copy = makeTensor(part.getSpec(), keepAlive);
    llvm::copy(part.getBytes(), copy.getBytes().begin());
    part = copy;
  }
  return value;
}

MutableArrayRef<float> qnt::getFloats(const HostTensor &f32Tensor) {
  return {reinterpret_cast<float *>(f32Tensor.getBytes().data()),
          size_t(f32Tensor.size())};
}

void qnt::fillRandomly(const HostTensor &f32Tensor) {
  std::mt19937_64 random(f32Tensor.size());
  for (float &value : getFloats(f32Tensor)) {
    uint64_t bits = random();
    int sum = 0;
    for (int shift = 0; shift < 64; shift += 16)
      sum += int16_t(bits >> shift);
    value = float(sum) / 37837;
  }
}
