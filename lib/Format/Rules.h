//===- Rules.h - Which schemes and shapes are valid -----------------------===//
//
// The numbers are those of docs/schemes.md. Each message says what was found,
// why it can't work, and what to write instead.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_FORMAT_RULES_H
#define QNT_LIB_FORMAT_RULES_H

#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// The rules that need no tensor: V1 to V4, V7, and parts of V5, V6 and V8.
Error checkScheme(const Scheme &scheme);

/// V5 and V6: a tensor of this rank has the axes that the scheme names.
Error checkRank(const Scheme &scheme, int64_t rank);

/// V8: the calibration suits the scheme.
Error checkCalibration(const Scheme &scheme, Calibration calibration);

/// V11: the weights of `search` broadcast to the tensor.
Error checkImportance(ArrayRef<int64_t> importance, ArrayRef<int64_t> shape);

/// V11: the shape of `[..., M, K] x [..., K, N]`, or of `x [..., N, K]` if the
/// right side is transposed. Extents may be dynamic.
Expected<Shape> inferMatmulShape(ArrayRef<int64_t> lhs, ArrayRef<int64_t> rhs,
                                 bool transposeRhs);
Expected<Shape> inferRoutedShape(ArrayRef<int64_t> lhs, ArrayRef<int64_t> rhs,
                                 ArrayRef<int64_t> experts, bool transposeRhs);

/// V11: the shapes of an `update`, and its axis.
Error checkUpdate(ArrayRef<int64_t> target, ArrayRef<int64_t> rows,
                  ArrayRef<int64_t> starts, int64_t axis);

/// V13: rows can be written along `axis`, with no other row changing. With
/// `hasOwnStarts`, each entry of axis 0 has a start of its own.
Error checkRowsAreApart(const Scheme &scheme, int64_t rank, int64_t axis,
                        bool hasOwnStarts);

template <typename Extents>
struct AttentionShapes;

/// V11: the shape of the result of `attention`.
Expected<Shape> inferAttentionShape(AttentionShapes<Shape> shapes);

} // namespace mlir::qnt

#endif // QNT_LIB_FORMAT_RULES_H
