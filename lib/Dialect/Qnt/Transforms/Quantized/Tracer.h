//===- Tracer.h - Finding the codes behind a tensor -----------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_TRACER_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_TRACER_H

#include "CodeFormula.h"

namespace mlir::qnt {

/// Adds ops on trial. `listener` hears of them, and erases those left unused.
class CodeTracer {
public:
  explicit CodeTracer(OpBuilder::Listener &listener) : listener(listener) {}

  /// A `!qnt.tensor` with the values of a tensor of floats or signed integers,
  /// or null.
  Value trace(Value tensor);

  RangeFinder ranges;
  /// Why the last codes that were found were of no use.
  StringRef obstacle;

private:
  Value traceAnew(ImplicitLocOpBuilder &builder, Value tensor);
  Value traceMove(ImplicitLocOpBuilder &builder, Operation *op);
  Value tracePad(ImplicitLocOpBuilder &builder, tensor::PadOp op);

  OpBuilder::Listener &listener;
  DenseMap<Value, std::pair<Value, StringRef>> known;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_QUANTIZED_TRACER_H
