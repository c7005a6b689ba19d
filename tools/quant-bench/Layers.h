//===- Layers.h - The linear layers that are timed ------------------------===//

#ifndef QNT_TOOLS_QUANT_BENCH_LAYERS_H
#define QNT_TOOLS_QUANT_BENCH_LAYERS_H

#include "Harness.h"

namespace mlir::qnt {

/// The schemes of a matmul's two sides.
struct LayerFormat {
  StringRef name;
  /// What follows `#qnt.scheme`. Activations without one stay `f32`, or are
  /// cast if it is `bf16`.
  StringRef weights, activations;
};

/// Formats that have the same peers. Those are types of ggml and of its fork.
struct FormatGroup {
  SmallVector<LayerFormat> formats;
  SmallVector<StringLiteral> ggml, fork;
  bool isTernary = false;
  /// Whether oneDNN has these in `s8`. It has the others in `bf16`.
  bool suitsInt8 = false;
};

ArrayRef<FormatGroup> getFormatGroups();

/// `columns` x `sizeK` random weights. Ternary ones are exactly that.
HostTensor makeWeights(int64_t columns, int64_t sizeK, bool areTernary,
                       SmallVectorImpl<std::shared_ptr<char>> &keepAlive);

/// Compares a spread of outputs with sums in f64. `tolerance` is a share of the
/// sum of the terms' magnitudes.
void checkProduct(StringRef who, const float *y, const HostTensor &x,
                  const HostTensor &weights, double tolerance);

/// The attributes of a matmul that follows this `#qnt.plan`, if there is one.
inline std::string spellPlan(StringRef plan) {
  return plan.empty() ? "" : "{qnt.plan = " + plan.str() + "}";
}

/// Reads so many bytes of DRAM a call, on each thread.
inline constexpr size_t bytesReadByThread = coldBytes / 16;
Contender makeMemoryReader(qnt_context *context, int threads);

/// Weights in one of our formats.
class Layer {
public:
  Layer(Harness &harness, const LayerFormat &format, const HostTensor &floats);

  /// `rows` may be dynamic, and `plan` empty.
  std::shared_ptr<Executable> compile(int64_t rows, StringRef plan) const;
  /// Prepacks so many copies, and checks the product.
  Contender prepare(const std::shared_ptr<Executable> &executable,
                    qnt_context *context, const HostTensor &x,
                    int64_t copies = 1) const;

  LayerFormat format;
  HostValue weights;
  /// Of the codes and scales.
  size_t bytes = 0;

private:
  HostValue convert(StringRef op, const HostValue &source, StringRef from,
                    StringRef to, StringRef options = "") const;

  Harness &harness;
  HostTensor dequantized;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_BENCH_LAYERS_H
