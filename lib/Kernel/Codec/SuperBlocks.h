//===- SuperBlocks.h - Scales under the scales of super-blocks ------------===//

#ifndef QNT_LIB_KERNEL_CODEC_SUPERBLOCKS_H
#define QNT_LIB_KERNEL_CODEC_SUPERBLOCKS_H

#include "Values.h"

namespace mlir::qnt {

/// A scale as an integer or as the bits of a float, and any integer offset.
/// Integers are `i32`.
struct StoredParameters {
  Expr scale, offset;
};

/// Where a block's integers lie in a line of bytes. The bytes may be the same.
struct ParameterField {
  ParameterField(const Scheme &scheme, Expr block);

  Exprs bytes;
  /// Within the first byte, as `i32`.
  Expr shift;
};

/// From the bytes that a `ParameterField` names.
StoredParameters extractParameters(const Scheme &scheme, ArrayRef<Expr> bytes,
                                   Expr shift);

/// `factors` are the second level's, in `f32`. Without any they count as 1.
Parameters multiplyOut(const Scheme &scheme, StoredParameters stored,
                       Parameters factors);
StoredParameters divideOut(const Scheme &scheme, Parameters ideal,
                           Parameters factors, ScaleRounding rounding);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_SUPERBLOCKS_H
