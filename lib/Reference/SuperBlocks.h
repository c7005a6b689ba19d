//===- SuperBlocks.h - Scales under the scales of super-blocks ------------===//

#ifndef QNT_LIB_REFERENCE_SUPERBLOCKS_H
#define QNT_LIB_REFERENCE_SUPERBLOCKS_H

#include "Indexing.h"

namespace mlir::qnt::reference {

// `parameters` are the storage tensors after the codes.

std::vector<BlockParameters> decodeSuperBlocks(ArrayRef<HostTensor> parameters,
                                               const Scheme &scheme,
                                               ArrayRef<int64_t> shape);

/// Fills `parameters`, which are zeros until then.
Error calibrateSuperBlocks(const HostTensor &source, const Scheme &scheme,
                           Recipe recipe, const GivenParameters &given,
                           MutableArrayRef<HostTensor> parameters);

} // namespace mlir::qnt::reference

#endif // QNT_LIB_REFERENCE_SUPERBLOCKS_H
