//===- GgufScales.h - GGUF tensors that change a weight's values ----------===//
//
// llama.cpp multiplies `NAME.weight`, of any type, by the tensor `NAME.scale`.
// That has one element, or one for each expert of weights of three axes.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_CHECKPOINT_GGUFSCALES_H
#define QNT_LIB_CHECKPOINT_GGUFSCALES_H

#include "Formats.h"

namespace mlir::qnt {

/// The indices of a weight, and of a tensor that changes its values.
struct Companion {
  size_t weight, tensor;
};

/// `tensors` are as a file lists them.
std::vector<Companion> findGgufCompanions(ArrayRef<Entry> tensors);

/// Applies each `.scale` to its weight, and refuses weights with any other
/// companion. No companion stays an entry.
void joinGgufScales(std::vector<Entry> &entries);

/// The `.scale` that is written after a weight, if any. It can be loaded only
/// if it is the weight's `blocksScale`.
std::optional<Entry> getGgufScale(const Entry &weight);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_GGUFSCALES_H
