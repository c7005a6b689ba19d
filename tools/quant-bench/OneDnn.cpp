//===- OneDnn.cpp - oneDNN's matmul as a peer -----------------------------===//

#include "Harness.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

namespace {

// The numbers of oneDNN 3's C interface.
enum DataType : uint8_t { Bf16 = 2, F32 = 3, S8 = 5 };
enum ArgumentNumber : uint16_t {
  Source = 1,
  Result = 17,
  Weights = 33,
  ScalesOf = 4096
};
constexpr int cpuEngine = 1, inOrder = 1, anyLayout = 1, weightsQuery = 131;

struct Argument {
  int number;
  void *memory;
};

/// Its objects are opaque, and are kept until the program ends.
class OneDnn {
public:
  explicit OneDnn(const std::string &path)
      : api(orExit(PeerLibrary::open(path))) {
    engine = create("dnnl_engine_create", cpuEngine, size_t(0));
    stream = create("dnnl_stream_create", engine, inOrder);
  }

  PeerProduct prepare(DataType type, ArrayRef<float> weights, int64_t sizeK,
                      ArrayRef<float> activations, int64_t copies,
                      int threads) const;

private:
  template <typename... Args>
  void *create(const char *function, Args... args) const {
    void *made = nullptr;
    if (int status = api.call<int>(function, &made, args...))
      orExit(
          makeError("oneDNN's {0} failed with status {1}", function, status));
    return made;
  }
  void *describe(std::array<int64_t, 2> shape, DataType type,
                 std::array<int64_t, 2> strides) const {
    return create("dnnl_memory_desc_create_with_strides", 2, shape.data(),
                  int(type), strides.data());
  }
  void *wrap(void *description, const void *data) const {
    return create("dnnl_memory_create", description, engine, data);
  }
  /// With one scale for each of these arguments, if the type is `S8`.
  void *makeAttributes(DataType type, ArrayRef<int> scaled) const;
  void *makeReorder(void *from, void *to, DataType type) const {
    return create("dnnl_primitive_create",
                  create("dnnl_reorder_primitive_desc_create", from, engine, to,
                         engine, makeAttributes(type, Result)));
  }
  void run(void *primitive, ArrayRef<Argument> arguments) const {
    if (int status = api.call<int>("dnnl_primitive_execute", primitive, stream,
                                   int(arguments.size()), arguments.data()))
      orExit(makeError("oneDNN failed to run, with status {0}", status));
  }

  PeerLibrary api;
  void *engine, *stream;
};

} // namespace

void *OneDnn::makeAttributes(DataType type, ArrayRef<int> scaled) const {
  void *attributes = create("dnnl_primitive_attr_create");
  for (int argument : scaled.take_front(type == S8 ? scaled.size() : 0))
    api.call<int>("dnnl_primitive_attr_set_scales_mask", attributes, argument,
                  0);
  return attributes;
}

/// The weights are in the layout that it likes best. It is given the scale of
/// the activations, where we have to find ours.
PeerProduct OneDnn::prepare(DataType type, ArrayRef<float> weights,
                            int64_t sizeK, ArrayRef<float> activations,
                            int64_t copies, int threads) const {
  api.call<void>("omp_set_num_threads", threads);
  int64_t rows = int64_t(activations.size()) / sizeK,
          columns = int64_t(weights.size()) / sizeK;
  SmallVector<std::shared_ptr<char>> owned;
  auto allocate = [&](void *description) {
    owned.push_back(allocateHuge(
        api.call<size_t>("dnnl_memory_desc_get_size", description)));
    return wrap(description, owned.back().get());
  };
  auto findScale = [&](ArrayRef<float> values) {
    void *memory = allocate(describe({1, 1}, F32, {1, 1}));
    *reinterpret_cast<float *>(owned.back().get()) =
        std::max(*llvm::max_element(values), -*llvm::min_element(values)) / 127;
    return memory;
  };
  void *xScale = findScale(activations), *wScale = findScale(weights);
  std::array<int64_t, 2> shape = {sizeK, columns};
  void *xFloats = describe({rows, sizeK}, F32, {sizeK, 1}),
       *xNarrow = describe({rows, sizeK}, type, {sizeK, 1}),
       *wFloats = describe(shape, F32, {1, sizeK}),
       *yFloats = describe({rows, columns}, F32, {columns, 1});
  void *plan =
      create("dnnl_matmul_primitive_desc_create", engine, xNarrow,
             create("dnnl_memory_desc_create_with_tag", 2, shape.data(),
                    int(type), anyLayout),
             nullptr, yFloats, makeAttributes(type, {Source, Weights}));
  void *wPacked =
      api.call("dnnl_primitive_desc_query_md", plan, weightsQuery, 0);
  // Only `S8` has the arguments that follow the first two or three.
  size_t scales = type == S8;
  SmallVector<void *> packed;
  void *pack = makeReorder(wFloats, wPacked, type);
  while (int64_t(packed.size()) < copies)
    run(pack,
        ArrayRef<Argument>({{Source, wrap(wFloats, weights.data())},
                            {Result, packed.emplace_back(allocate(wPacked))},
                            {ScalesOf | Result, wScale}})
            .take_front(2 + scales));
  void *x = wrap(xFloats, activations.data()), *narrow = allocate(xNarrow),
       *y = allocate(yFloats);
  return {[self = *this, reorder = makeReorder(xFloats, xNarrow, type),
           matmul = create("dnnl_primitive_create", plan), owned, packed, x,
           narrow, y, xScale, wScale, scales](int64_t call) {
            self.run(reorder, ArrayRef<Argument>({{Source, x},
                                                  {Result, narrow},
                                                  {ScalesOf | Result, xScale}})
                                  .take_front(2 + scales));
            self.run(matmul, ArrayRef<Argument>(
                                 {{Source, narrow},
                                  {Weights, packed[call % packed.size()]},
                                  {Result, y},
                                  {ScalesOf | Source, xScale},
                                  {ScalesOf | Weights, wScale}})
                                 .take_front(3 + 2 * scales));
          },
          reinterpret_cast<float *>(owned.back().get())};
}

PeerKernel qnt::getOneDnnKernel(const std::string &path, bool isInt8,
                                ArrayRef<float> weights, int64_t sizeK) {
  return {isInt8 ? "oneDNN s8" : "oneDNN bf16",
          weights.size() * (isInt8 ? 1 : 2),
          [=, library = OneDnn(path)](ArrayRef<float> x, int64_t copies,
                                      int threads) {
            return library.prepare(isInt8 ? S8 : Bf16, weights, sizeK, x,
                                   copies, threads);
          }};
}
