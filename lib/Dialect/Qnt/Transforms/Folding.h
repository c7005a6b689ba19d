//===- Folding.h - Computing large constants quickly ----------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_FOLDING_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_FOLDING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectInterface.h"
#include "qnt/Format/HostValue.h"

namespace mlir::qnt {

/// A driver that has a JIT adds this to the `qnt` dialect.
class KernelFoldingInterface
    : public DialectInterface::Base<KernelFoldingInterface> {
public:
  explicit KernelFoldingInterface(Dialect *dialect) : Base(dialect) {}

  /// The results of `op` from its generated kernels, or nothing if those fail.
  virtual std::optional<HostValues> run(Operation *op,
                                        ArrayRef<HostValue> operands) = 0;
  /// The same for a function, which is interpreted if it `isSmall`.
  virtual std::optional<HostValues>
  call(func::FuncOp function, ArrayRef<HostValue> operands, bool isSmall) = 0;
};

/// As `evaluate`, but through kernels if there is a JIT and the op repays it.
/// Both ways give the same bits.
FailureOr<HostValues> evaluateQuickly(Operation *op,
                                      ArrayRef<HostValue> operands);

/// Replaces an op whose operands are constants by its results.
LogicalResult foldToConstants(Operation *op, bool allowLoss = false);

/// On a matmul whose result may be rounded otherwise at compile time.
inline constexpr StringLiteral foldsAttrName = "folds";

/// Replaces a tensor that any ops make of constants by a constant, if there is
/// a JIT and they compile.
void foldChain(Value tensor);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_FOLDING_H
