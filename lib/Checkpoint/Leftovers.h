//===- Leftovers.h - Tensors of a layer that no importer took -------------===//

#ifndef QNT_LIB_CHECKPOINT_LEFTOVERS_H
#define QNT_LIB_CHECKPOINT_LEFTOVERS_H

#include "Layers.h"

namespace mlir::qnt {

/// A tensor that shares a layer's name, such as `pre_quant_scale` or an
/// adapter, may change what its weights mean. Each check gives the reason to
/// refuse, or "".
class Leftovers {
public:
  /// `taken` has the tensors of all layers.
  Leftovers(const StoredTensors &tensors, const Config &config,
            const llvm::StringSet<> &taken);

  /// The layer that became `weight`, from the tensors `own`.
  std::string checkLayer(const llvm::StringSet<> &own, StringRef weight) const;
  /// A tensor that is in no known layer, but may be the codes of another.
  std::string checkPlain(StringRef name, const StoredTensor &stored) const;

private:
  using Filter = function_ref<bool(StringRef name, StringRef suffix)>;

  /// The first name that goes on from `prefix` and passes `counts`, or "".
  StringRef findAfter(const Twine &prefix, Filter counts) const;
  /// The same among all the names that belong with `weight`.
  StringRef findBeside(StringRef weight, bool isParameter, Filter counts) const;

  /// Sorted, so that those with one prefix are neighbours.
  SmallVector<StringRef, 0> names;
  const Config &config;
  const llvm::StringSet<> &taken;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_LEFTOVERS_H
