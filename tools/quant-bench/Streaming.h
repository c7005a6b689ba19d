//===- Streaming.h - Ops that are bound by memory, and a copy -------------===//

#ifndef QNT_TOOLS_QUANT_BENCH_STREAMING_H
#define QNT_TOOLS_QUANT_BENCH_STREAMING_H

#include "Harness.h"

namespace mlir::qnt {

/// A compiled function, with its outputs on huge pages.
class StreamingOp {
public:
  /// The outputs are checked against the interpreter's, bit for bit.
  StreamingOp(Harness &harness, StringRef text, ArrayRef<HostValue> inputs,
              int threads = 1);

  Contender getContender() const {
    return [this](int64_t) { call->run(); };
  }
  /// The seconds of a call, and then of a copy that moves as many bytes.
  SmallVector<double> raceWithCopy() const;

  HostValues outputs;
  /// Read and written together. It starts as the size of inputs and outputs.
  size_t bytes = 0;

private:
  Harness &harness;
  SmallVector<std::shared_ptr<char>> memory;
  std::unique_ptr<Executable> executable;
  std::optional<Call> call;
};

/// The type of a plain `f32` tensor, or of a quantized one.
std::string spellType(Harness &harness, ArrayRef<int64_t> shape,
                      const std::optional<Scheme> &scheme = std::nullopt);
/// Seeded weights in a scheme, on huge pages.
HostValue makeQuantized(Harness &harness, const Shape &shape,
                        const Scheme &scheme,
                        SmallVectorImpl<std::shared_ptr<char>> &keepAlive);

/// A function `@main` of one op. `text` is what follows the operands.
std::string makeFunction(StringRef op, ArrayRef<std::string> operandTypes,
                         StringRef text, StringRef resultType);

void printCopyHeading(StringRef title);
/// Times the op against a copy.
void printCopyRow(StringRef name, const StreamingOp &op);

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_BENCH_STREAMING_H
