//===- Loss.cpp - The error of a quantized tensor -------------------------===//

#include "Reference/Loss.h"
#include "Reference/Numbers.h"
#include "Reference/Ops.h"
#include "Report.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

/// `first` must be at a boundary of blocks and units.
static HostValue takeRows(const HostValue &whole, int64_t first, int64_t rows) {
  HostValue part = whole;
  part.shape[0] = rows;
  for (auto [storage, tensor] :
       llvm::zip(getStorageParts(*whole.scheme, int64_t(whole.shape.size())),
                 part.parts)) {
    if (storage.extents.empty() || storage.extents[0].divisor == wholeAxis)
      continue;
    const StorageExtent &extent = storage.extents[0];
    tensor = cantFail(tensor.slice(0, extent.count(first), extent.count(rows)));
  }
  return part;
}

static std::vector<float> tabulate(ElementKind half) {
  std::vector<float> table;
  for (uint64_t bits = 0; bits <= UINT16_MAX; ++bits)
    table.push_back(float(reference::decodeFloat(bits, half)));
  return table;
}

static void add(Loss &loss, const HostTensor &source, const HostTensor &after) {
  static const std::vector<float> f16 = tabulate(ElementKind::F16),
                                  bf16 = tabulate(ElementKind::BF16);
  ElementKind kind = source.getElement();
  for (int64_t i = 0; i < source.size(); ++i) {
    uint64_t bits = source.getBits(i);
    double before = kind == ElementKind::F16    ? f16[bits]
                    : kind == ElementKind::BF16 ? bf16[bits]
                    : kind == ElementKind::F32
                        ? llvm::bit_cast<float>(uint32_t(bits))
                        : llvm::bit_cast<double>(bits);
    double error = llvm::bit_cast<float>(uint32_t(after.getBits(i))) - before;
    loss.signal += before * before;
    loss.noise += error * error;
    loss.largest = std::max(loss.largest, std::abs(error));
  }
}

Expected<Loss> qnt::measureLoss(Kernels &kernels, const HostTensor &source,
                                const HostValue &quantized) {
  constexpr int64_t elementsAtOnce = 1 << 20;
  Loss loss;
  if (source.size() == 0)
    return loss;
  int64_t rows = quantized.shape[0], grain = 1;
  for (const StoragePart &part :
       getStorageParts(*quantized.scheme, int64_t(quantized.shape.size())))
    if (!part.extents.empty() && part.extents[0].divisor != wholeAxis)
      grain = std::lcm(grain, std::min(part.extents[0].getGrain(), rows));
  auto step = int64_t(
      llvm::alignTo(countGroups(elementsAtOnce, source.size() / rows), grain));
  for (int64_t first = 0; first < rows; first += step) {
    int64_t count = std::min(step, rows - first);
    Expected<HostValue> after =
        kernels.dequantize(takeRows(quantized, first, count));
    if (!after)
      return after.takeError();
    add(loss, cantFail(source.slice(0, first, count)), after->parts[0]);
  }
  loss.lostBlocks = reference::countLostBlocks(source, quantized);
  return loss;
}
