//===- Donation.h - Arguments that hold a result --------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_IR_DONATION_H
#define QNT_LIB_DIALECT_QNT_IR_DONATION_H

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::qnt {

/// Ours, JAX's and IREE's.
inline constexpr std::array<StringLiteral, 3> donationAttrNames = {
    "qnt.donate", "tf.aliasing_output", "iree.abi.output"};

/// For each result, the number of the argument that it lives in, if any.
/// Another project's mark counts only where ours would be valid.
SmallVector<std::optional<unsigned>> findDonors(FunctionOpInterface function);

/// Whether a result lives in this argument of a function.
bool isDonated(BlockArgument argument);

/// V15, for an argument with `qnt.donate`.
LogicalResult verifyDonation(FunctionOpInterface function, unsigned argument);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_IR_DONATION_H
