//===- Loss.h - Whether quantizing has ruined a tensor --------------------===//

#ifndef QNT_LIB_REFERENCE_LOSS_H
#define QNT_LIB_REFERENCE_LOSS_H

#include "Ops.h"

namespace mlir::qnt::reference {

/// Whether `checkLoss` has anything to look at. `parameters` is the calibrated
/// storage after the codes.
bool mayHaveLoss(const Scheme &scheme, ArrayRef<HostTensor> parameters);

/// Checks the result of calibrating and quantizing `source`. A value that isn't
/// finite, a scale or an offset that saturates, and the loss of more than half
/// of the nonzero blocks are errors. Gives the text of a warning for any lesser
/// loss, or with `allowLoss` for all of them, and otherwise an empty string.
///
/// It reads only the blocks whose parameters are at an end of their range.
Expected<std::string> checkLoss(const HostTensor &source,
                                const HostValue &quantized, Recipe recipe,
                                bool allowLoss);

/// The part of that which also holds where the scales are given.
Expected<std::string> checkFinite(const HostTensor &source, bool allowLoss);

/// How many blocks hold a nonzero value, but only zeros once quantized.
int64_t countLostBlocks(const HostTensor &source, const HostValue &quantized);

} // namespace mlir::qnt::reference

#endif // QNT_LIB_REFERENCE_LOSS_H
