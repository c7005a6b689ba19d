//===- BitNet.cpp - bitnet.cpp's I2_S kernels as a peer -------------------===//
//
// Its own driver is part of a fork of llama.cpp. This one quantizes activations
// with our kernel, and tiles as its configuration says.
//
//===----------------------------------------------------------------------===//

#include "Streaming.h"
#include "llvm/Support/Path.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

/// Multiplies `count` rows of one side by one of the other.
using Kernel = void (*)(int sizeK, float *sums, size_t stride,
                        const void *weights, size_t weightStride,
                        const void *activations, size_t activationStride,
                        int count);

/// As in its `gemm-config.h`.
static constexpr int64_t rowsTogether = 4, columnsTogether = 128;

namespace {
struct Driver {
  void run(int64_t call);
  void multiply(const char *weights, int64_t first, int64_t count);

  Kernel manyColumns, manyRows;
  int64_t rows, columns, sizeK, copies;
  int threads;
  qnt_context *context;
  float weightScale;
  std::shared_ptr<char> weights;
  SmallVector<std::shared_ptr<char>> memory = {};
  std::unique_ptr<StreamingOp> quantize = {};
  std::vector<float> sums = {}, y = {};
};
} // namespace

void Driver::multiply(const char *matrix, int64_t first, int64_t count) {
  const char *x = quantize->outputs[0].parts[0].getBytes().data();
  ArrayRef<float> scales = getFloats(quantize->outputs[0].parts[1]);
  int64_t grouped = rows / rowsTogether * rowsTogether;
  for (int64_t row = 0; row < grouped; row += rowsTogether)
    for (int64_t column = first; column < first + count; ++column)
      manyRows(int(sizeK), &y[row * columns + column], columns,
               matrix + column * sizeK / 4, sizeK, x + row * sizeK, sizeK,
               rowsTogether);
  for (int64_t row = grouped; row < rows; ++row)
    manyColumns(int(sizeK), &y[row * columns + first], 1,
                matrix + first * sizeK / 4, sizeK, x + row * sizeK, sizeK,
                int(count));
  for (int64_t row : llvm::seq(rows)) {
    float sum = sums[row], scale = scales[row] * weightScale;
    for (float &value : MutableArrayRef(&y[row * columns + first], count))
      value = (value - sum) * scale;
  }
}

void Driver::run(int64_t call) {
  quantize->getContender()(0);
  const auto *x = reinterpret_cast<const int8_t *>(
      quantize->outputs[0].parts[0].getBytes().data());
  for (int64_t row : llvm::seq(rows))
    sums[row] =
        float(std::accumulate(x + row * sizeK, x + (row + 1) * sizeK, 0));
  const char *matrix = weights.get() + call % copies * (columns * sizeK / 4);
  runOnThreads(context, threads, [&](int64_t task) {
    int64_t groups = columns / 4, end = groups * (task + 1) / threads * 4;
    for (int64_t first = groups * task / threads * 4; first < end;
         first += columnsTogether)
      multiply(matrix, first, std::min(end - first, columnsTogether));
  });
}

PeerKernel qnt::getBitNetKernel(Harness &harness, const std::string &path,
                                ArrayRef<float> floats, int64_t sizeK) {
  PeerLibrary api = orExit(PeerLibrary::open(path));
  int64_t columns = int64_t(floats.size()) / sizeK;
  size_t bytes = floats.size() / 4;
  // The scale follows the codes.
  auto packed = std::make_shared<std::vector<float>>(bytes / sizeof(float) + 8);
  api.call<size_t>("quantize_i2_s", floats.data(), packed->data(), columns,
                   sizeK, nullptr);
  auto find = [&](const char *name) {
    return api.get<void, int, float *, size_t, const void *, size_t,
                   const void *, size_t, int>(name);
  };
  Kernel manyColumns = find("_Z24ggml_vec_dot_i2_i8_s_1xNiPfmPKvmS1_mi");
  Kernel manyRows = find("_Z24ggml_vec_dot_i2_i8_s_Nx1iPfmPKvmS1_mi");
  auto prepare = [=, &harness](ArrayRef<float> x, int64_t copies, int threads) {
    int64_t rows = int64_t(x.size()) / sizeK;
    auto driver = std::make_shared<Driver>(
        Driver{manyColumns, manyRows, rows, columns, sizeK, copies, threads,
               harness.getContext(threads), (*packed)[bytes / sizeof(float)],
               allocateHuge(copies * bytes)});
    for (int64_t copy : llvm::seq(copies))
      std::memcpy(driver->weights.get() + copy * bytes, packed->data(), bytes);
    HostTensor input =
        makeTensor({{rows, sizeK}, ElementKind::F32}, driver->memory);
    llvm::copy(x, getFloats(input).begin());
    driver->quantize = std::make_unique<StreamingOp>(
        harness,
        makeFunction("quantize", spellType(harness, {rows, sizeK}), "",
                     spellType(harness, {rows, sizeK}, lookupPreset("int8"))),
        HostValue::plain(input), threads);
    driver->sums.resize(rows);
    driver->y.resize(rows * columns);
    return PeerProduct{[driver](int64_t call) { driver->run(call); },
                       driver->y.data()};
  };
  return {llvm::sys::path::stem(path).str() + " i2_s", bytes, prepare};
}
