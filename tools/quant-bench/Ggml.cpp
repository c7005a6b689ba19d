//===- Ggml.cpp - A build of ggml as a peer, loaded at run time -----------===//

#include "Harness.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

struct InitParameters {
  size_t bytes;
  void *memory;
  bool allocatesNothing;
};

/// Room for a struct that ggml returns by value. A plan starts as this does.
struct Opaque {
  size_t workBytes;
  void *work;
  char rest[4096];
};

} // namespace

Expected<std::unique_ptr<Ggml>> Ggml::load(StringRef folder, int threads) {
  std::string path;
  std::error_code problem;
  for (llvm::sys::fs::recursive_directory_iterator entry(folder, problem), end;
       entry != end && !problem && path.empty(); entry.increment(problem))
    if (llvm::sys::path::filename(entry->path()) == "libggml-cpu.so")
      path = entry->path();
  if (path.empty())
    return makeError("expected libggml-cpu.so under '{0}'; name the build "
                     "folder of a ggml with shared libraries",
                     folder);
  // Its threads are pinned as ours are, and spin only within their own turn.
  setenv("OMP_PROC_BIND", "true", /*replace=*/0);
  setenv("KMP_BLOCKTIME", "3", /*replace=*/0);
  auto ggml = std::make_unique<Ggml>();
  std::string reason;
  ggml->library = llvm::sys::DynamicLibrary::getLibrary(path.c_str(), &reason);
  if (!ggml->library.isValid())
    return makeError("can't load ggml: {0}", reason);
  ggml->call<void>("ggml_cpu_init");
  if (llvm::sys::getHostCPUFeatures().lookup("avx2") &&
      !ggml->call<int>("ggml_cpu_has_avx2"))
    return makeError(
        "'{0}' doesn't use this CPU's AVX2, so it is no fair peer; "
        "build ggml with -DGGML_AVX2=ON",
        path);
  SmallVector<float> ones(256, 1);
  ggml->prepareMatmul("tq2_0", ones, ones, ones.size(), 1, threads).run(0);
  return ggml;
}

void *Ggml::find(const char *name) {
  void *function = library.getAddressOfSymbol(name);
  if (!function)
    orExit(makeError("this ggml has no {0}; use a newer one", name));
  return function;
}

int Ggml::findType(StringRef name) {
  constexpr int mostTypes = 42;
  for (int type : llvm::seq(mostTypes))
    if (name == call<const char *>("ggml_type_name", type))
      return type;
  orExit(makeError("this ggml has no type {0}; use a newer one", name));
  return 0;
}

std::string Ggml::describe() {
  std::string text = "ggml " + std::string(call<const char *>("ggml_version"));
  for (StringRef feature : {"avx2", "avx512", "avx512_vnni", "llamafile"})
    if (call<int>(("ggml_cpu_has_" + feature).str().c_str()))
      text += " +" + feature.str();
  return text;
}

size_t Ggml::getBytes(StringRef type, int64_t rows, int64_t depth) {
  return rows * call<size_t>("ggml_row_size", findType(type), depth);
}

void Ggml::quantize(StringRef type, const float *values, void *result,
                    int64_t rows, int64_t depth) {
  call<size_t>("ggml_quantize_chunk", findType(type), values, result,
               int64_t(0), rows, depth, static_cast<float *>(nullptr));
}

void Ggml::quantizeRows(StringRef type, const float *values, void *result,
                        int64_t count) {
  // The traits start with this function.
  using FromFloat = void (*)(const float *, void *, int64_t);
  (*call<FromFloat *>("ggml_get_type_traits_cpu", findType(type)))(
      values, result, count);
}

Ggml::Product Ggml::prepareMatmul(StringRef type, ArrayRef<float> activations,
                                  ArrayRef<float> weights, int64_t depth,
                                  int64_t copies, int threads) {
  constexpr size_t overhead = 4096, graphNodes = 4;
  int64_t rows = activations.size() / depth, columns = weights.size() / depth;
  size_t weightBytes = getBytes(type, columns, depth);
  size_t bytes =
      activations.size() * sizeof(float) + overhead +
      copies * (weightBytes + rows * columns * sizeof(float) + overhead);
  std::shared_ptr<char> memory = allocateHuge(bytes);
  void *context = call("ggml_init", InitParameters{bytes, memory.get(), false});
  auto getData = [&](void *tensor) { return call("ggml_get_data", tensor); };

  void *x = call("ggml_new_tensor_2d", context, findType("f32"), depth, rows);
  llvm::copy(activations, static_cast<float *>(getData(x)));
  std::vector<char> quantized(weightBytes);
  quantize(type, weights.data(), quantized.data(), columns, depth);
  SmallVector<void *> graphs;
  const float *result = nullptr;
  for (int64_t copy : llvm::seq(copies)) {
    void *w =
        call("ggml_new_tensor_2d", context, findType(type), depth, columns);
    llvm::copy(quantized, static_cast<char *>(getData(w)));
    void *y = call("ggml_mul_mat", context, w, x);
    if (copy == 0)
      result = static_cast<float *>(getData(y));
    graphs.push_back(call("ggml_new_graph_custom", context, graphNodes, false));
    call<void>("ggml_build_forward_expand", graphs.back(), y);
  }
  call<void>("ggml_free", context);

  auto poolParameters = call<Opaque>("ggml_threadpool_params_default", threads);
  std::shared_ptr<void> pool(
      call("ggml_threadpool_new", &poolParameters),
      [this](void *owned) { call<void>("ggml_threadpool_free", owned); });
  auto plan = call<Opaque>("ggml_graph_plan", graphs[0], threads, pool.get());
  std::shared_ptr<char> work = allocateHuge(plan.workBytes);
  plan.work = work.get();
  auto compute =
      reinterpret_cast<int (*)(void *, Opaque *)>(find("ggml_graph_compute"));
  return {[graphs, plan, compute, memory, pool, work](int64_t call) mutable {
            compute(graphs[call % graphs.size()], &plan);
          },
          result};
}
