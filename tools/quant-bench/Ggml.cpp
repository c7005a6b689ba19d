//===- Ggml.cpp - A build of ggml, or of ik_llama.cpp's fork, as a peer ---===//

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

static std::string findFile(StringRef folder, StringRef name) {
  std::error_code problem;
  for (llvm::sys::fs::recursive_directory_iterator entry(folder, problem), end;
       entry != end && !problem; entry.increment(problem))
    if (llvm::sys::path::filename(entry->path()) == name)
      return entry->path();
  return "";
}

Expected<std::unique_ptr<Ggml>> Ggml::load(StringRef folder, int threads) {
  auto ggml = std::make_unique<Ggml>();
  std::string path = findFile(folder, "libggml-cpu.so");
  if (path.empty())
    path = findFile(folder, "libggml.so");
  if (path.empty())
    return makeError("expected libggml-cpu.so or libggml.so under '{0}'; name "
                     "the build folder of a ggml with shared libraries",
                     folder);
  // Its threads are pinned as ours are, and spin only within their own turn.
  setenv("OMP_PROC_BIND", "true", /*replace=*/0);
  setenv("KMP_BLOCKTIME", "3", /*replace=*/0);
  if (Error error = PeerLibrary::open(path).moveInto(ggml->api))
    return error;
  ggml->name = llvm::sys::path::filename(folder.rtrim('/'));
  ggml->isFork = ggml->api.has("iqk_mul_mat");
  if (!ggml->isFork) {
    ggml->api.call<void>("ggml_cpu_init");
    void (*ignore)(int, const char *, void *) = [](int, const char *, void *) {
    };
    ggml->api.call<void>("ggml_log_set", ignore, nullptr);
  }
  if (llvm::sys::getHostCPUFeatures().lookup("avx2") &&
      !ggml->api.call<int>("ggml_cpu_has_avx2"))
    return makeError(
        "'{0}' doesn't use this CPU's AVX2, so it is no fair peer; "
        "build ggml with -DGGML_AVX2=ON",
        path);
  // Starts its threads.
  SmallVector<float> ones(4096, 1);
  ggml->getKernel("f32", ones, 256).prepare(ones, 1, threads).run(0);
  return ggml;
}

int Ggml::findType(StringRef type) const {
  for (int number : llvm::seq(isFork ? 400 : 42))
    if (const char *found = api.call<const char *>("ggml_type_name", number);
        found && type == found)
      return number;
  orExit(makeError("{0} has no type {1}; use a newer one", name, type));
  return 0;
}

std::string Ggml::describe() const {
  std::string text =
      name + ": " +
      (isFork ? "ik_llama.cpp" : api.call<const char *>("ggml_version"));
  for (StringRef feature :
       {"avx2", "avx512", "avx512_vnni", "amx_int8", "llamafile"})
    if (std::string query = "ggml_cpu_has_" + feature.str();
        api.has(query.c_str()) && api.call<int>(query.c_str()))
      text += " +" + feature.str();
  return text;
}

size_t Ggml::getBytes(StringRef type, int64_t rows, int64_t sizeK) const {
  return rows * api.call<size_t>("ggml_row_size", findType(type), sizeK);
}

void Ggml::quantize(StringRef type, const float *values, void *result,
                    int64_t rows, int64_t sizeK) const {
  // Only the fork reads the last argument.
  api.call<size_t>("ggml_quantize_chunk", findType(type), values, result,
                   int64_t(0), rows, sizeK, nullptr, nullptr);
}

void Ggml::quantizeRows(StringRef type, const float *values, void *result,
                        int64_t count) const {
  // The traits start with this function.
  using FromFloat = void (*)(const float *, void *, int64_t);
  (*api.call<FromFloat *>("ggml_get_type_traits_cpu", findType(type)))(
      values, result, count);
}

void *Ggml::findBufferType(StringRef option) const {
  if (option.empty())
    return nullptr;
  void *registry = api.call("ggml_backend_cpu_reg");
  auto listTypes = api.call<void **(*)(void *)>(
      "ggml_backend_reg_get_proc_address", registry,
      "ggml_backend_dev_get_extra_bufts");
  void **type =
      listTypes(api.call("ggml_backend_reg_dev_get", registry, size_t(0)));
  while (*type && (option == "AMX" ? option : "CPU_REPACK") !=
                      api.call<const char *>("ggml_backend_buft_name", *type))
    ++type;
  if (!*type && option != "AMX")
    orExit(makeError("{0} can't repack; build it with -DGGML_CPU_REPACK=ON",
                     name));
  return *type;
}

bool Ggml::hasKernel(StringRef kernel) const {
  StringRef option = kernel.split(' ').second;
  return option.empty() || findBufferType(option);
}

PeerProduct Ggml::prepare(const Weights &weights, ArrayRef<float> activations,
                          int64_t copies, int threads) const {
  constexpr size_t overhead = 4096, graphNodes = 4;
  int64_t rows = int64_t(activations.size()) / weights.sizeK;
  size_t size = weights.bytes.size(), stride = llvm::alignTo(size, 64);
  size_t bytes = activations.size() * sizeof(float) + overhead +
                 copies * (rows * weights.columns * sizeof(float) + overhead);
  std::shared_ptr<char> memory = allocateHuge(bytes);
  void *context =
      api.call("ggml_init", InitParameters{bytes, memory.get(), false});
  void *x = api.call("ggml_new_tensor_2d", context, findType("f32"),
                     weights.sizeK, rows);
  llvm::copy(activations, api.call<float *>("ggml_get_data", x));

  std::shared_ptr<char> plain;
  std::shared_ptr<void> buffer;
  auto makeWeights = [&] {
    api.call<void>("ggml_set_no_alloc", context, true);
    void *w = api.call("ggml_new_tensor_2d", context, weights.type,
                       weights.sizeK, weights.columns);
    api.call<void>("ggml_set_no_alloc", context, false);
    return w;
  };
  if (weights.bufferType) {
    // AMX's layout takes more room than the type itself.
    size = api.call<size_t>("ggml_backend_buft_get_alloc_size",
                            weights.bufferType, makeWeights());
    stride = llvm::alignTo(size, 64);
    buffer = {api.call("ggml_backend_buft_alloc_buffer", weights.bufferType,
                       copies * stride + 2 * hugePage),
              api.get<void, void *>("ggml_backend_buffer_free")};
    plain = {buffer, adviseHuge(api.call<char *>("ggml_backend_buffer_get_base",
                                                 buffer.get()),
                                copies * stride)};
  } else {
    plain = allocateHuge(copies * stride);
    buffer = {api.call("ggml_backend_cpu_buffer_from_ptr", plain.get(),
                       copies * stride),
              api.get<void, void *>("ggml_backend_buffer_free")};
  }
  SmallVector<void *> graphs;
  const float *result = nullptr;
  for (int64_t copy : llvm::seq(copies)) {
    void *w = makeWeights();
    char *data = plain.get() + copy * stride;
    api.call<void>("ggml_backend_tensor_alloc", buffer.get(), w, data);
    void *y = api.call("ggml_mul_mat", context, w, x);
    if (copy == 0) {
      api.call<void>("ggml_backend_tensor_set", w, weights.bytes.data(),
                     size_t(0), weights.bytes.size());
      result = api.call<float *>("ggml_get_data", y);
    } else {
      std::copy_n(plain.get(), size, data);
    }
    graphs.push_back(
        api.call("ggml_new_graph_custom", context, graphNodes, false));
    api.call<void>("ggml_build_forward_expand", graphs.back(), y);
  }
  api.call<void>("ggml_free", context);

  std::shared_ptr<void> pool;
  if (!isFork) {
    auto parameters =
        api.call<Opaque>("ggml_threadpool_params_default", threads);
    pool = {api.call("ggml_threadpool_new", &parameters),
            api.get<void, void *>("ggml_threadpool_free")};
  }
  auto plan =
      api.call<Opaque>("ggml_graph_plan", graphs[0], threads, pool.get());
  std::shared_ptr<char> work = allocateHuge(plan.workBytes);
  plan.work = work.get();
  auto compute = api.get<int, void *, Opaque *>("ggml_graph_compute");
  return {[graphs, plan, compute, memory, plain, buffer, pool,
           work](int64_t call) mutable {
            compute(graphs[call % graphs.size()], &plan);
          },
          result};
}

PeerKernel Ggml::getKernel(StringRef kernel, ArrayRef<float> floats,
                           int64_t sizeK) const {
  auto [type, option] = kernel.split(' ');
  int64_t columns = int64_t(floats.size()) / sizeK;
  auto weights = std::make_shared<Weights>(
      Weights{findType(type), columns, sizeK, findBufferType(option),
              std::vector<char>(getBytes(type, columns, sizeK))});
  quantize(type, floats.data(), weights->bytes.data(), columns, sizeK);
  return {name + " " + kernel.str(), weights->bytes.size(),
          [this, weights](ArrayRef<float> x, int64_t copies, int threads) {
            return prepare(*weights, x, copies, threads);
          }};
}
