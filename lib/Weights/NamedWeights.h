//===- NamedWeights.h - A function's weights, from a checkpoint -----------===//

#ifndef QNT_LIB_WEIGHTS_NAMEDWEIGHTS_H
#define QNT_LIB_WEIGHTS_NAMEDWEIGHTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qnt/Checkpoint/Checkpoint.h"

namespace mlir::qnt {

/// The name in an argument's `qnt.weight`, or null.
StringAttr getWeightName(func::FuncOp function, unsigned argument);

class NamedWeights {
public:
  static Expected<NamedWeights> open(StringRef path);

  /// Gives the named arguments of the functions the checkpoint's types. After
  /// an error they are as they were.
  Error bind(ArrayRef<func::FuncOp> functions) const;
  /// The value of a named argument that has been bound.
  Expected<HostValue> load(func::FuncOp function, unsigned argument,
                           std::optional<int64_t> rank = {}) const;

  Checkpoint checkpoint;

private:
  /// Empty if the checkpoint can serve an argument of this name and type.
  std::string findObstacle(StringRef name, BlockArgument argument) const;
  const Entry &get(StringRef name) const {
    return checkpoint.entries[indices.at(name)];
  }

  std::string path;
  llvm::StringMap<size_t> indices;
};

} // namespace mlir::qnt

#endif // QNT_LIB_WEIGHTS_NAMEDWEIGHTS_H
