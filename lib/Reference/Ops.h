//===- Ops.h - The plain scalar meaning of every op -----------------------===//
//
// This is the oracle that generated code is tested against, so it favors
// obviousness and shares nothing with the kernels.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_REFERENCE_OPS_H
#define QNT_LIB_REFERENCE_OPS_H

#include "Format/Movement.h"
#include "Format/Panels.h"
#include "qnt/Format/HostValue.h"

namespace mlir::qnt {

namespace reference {

/// The parameters that a program gives rather than has calibrated.
struct GivenParameters {
  std::optional<HostTensor> scales, zeros, global;
  /// What `search` weighs errors by.
  std::optional<HostTensor> importance = {};
};

/// The storage tensors after the codes.
Expected<SmallVector<HostTensor, 2>> calibrate(const HostTensor &source,
                                               const Scheme &scheme,
                                               Recipe recipe,
                                               const GivenParameters &given);

Expected<HostValue> quantize(const HostTensor &source, const Scheme &scheme,
                             Recipe recipe, const GivenParameters &given = {});
Expected<HostTensor> dequantize(const HostValue &source, ElementKind element);

/// The same values in `Scheme::flatten`.
Expected<HostValue> flatten(const HostValue &source);

/// Checks that `parts` have the shapes that `shape` needs.
Expected<HostValue> assemble(const Scheme &scheme, ArrayRef<int64_t> shape,
                             ArrayRef<HostTensor> parts);

/// `pack` and `unpack`: the same codes in the store of `scheme`.
Expected<HostValue> changeStore(const HostValue &source, const Scheme &scheme);

/// The storage of weights in the kernel layout.
Expected<SmallVector<HostTensor, 2>> repack(const HostValue &source,
                                            const PanelLayout &layout);

/// Refuses a code that the value type doesn't use. Padding is ignored.
Error checkCodes(const HostTensor &codes, const Scheme &scheme,
                 ArrayRef<int64_t> shape);

Expected<HostTensor> cast(const HostTensor &source, ElementKind element);

/// `value` has rank 0. Floats are cast, and integers copied.
Expected<HostTensor> fill(const HostTensor &value, TensorSpec spec);

Error checkIndices(const HostTensor &indices, int64_t extent);

/// A layout op. `movement` is static and checked, and `scheme` exact. It is
/// absent if the sources are plain.
Expected<HostValue> move(const Movement &movement, ArrayRef<HostValue> sources,
                         const HostTensor *indices,
                         const std::optional<Scheme> &scheme);

/// `argmax`, or `argmin` if it `findsLeast`.
Expected<HostTensor> argExtreme(const HostValue &source, int64_t axis,
                                bool findsLeast, ElementKind element);

/// A plain or a quantized tensor as `f32`.
Expected<HostTensor> toF32(const HostValue &value);

/// Sums in f64.
Expected<HostTensor> matmul(const HostValue &lhs, const HostValue &rhs,
                            bool transposeRhs, ElementKind element);
/// The same, but a zero weight hides a float activation that isn't finite.
Expected<HostTensor> ternaryMatmul(const HostValue &lhs, const HostValue &rhs,
                                   bool transposeRhs, ElementKind element);
/// With `isLenient`, an expert that doesn't exist gives zeros.
Expected<HostTensor> routedMatmul(const HostValue &lhs, const HostValue &rhs,
                                  const HostTensor &experts, bool transposeRhs,
                                  bool isLenient, ElementKind element);

/// With `isLenient`, an entry whose rows don't fit stays as it is.
Expected<HostValue> update(const HostValue &target, const HostTensor &rows,
                           const HostTensor &starts, int64_t axis,
                           bool isLenient, Recipe recipe);

/// `tensor.scatter`. The last axis of `indices` has a position on each of
/// `axes`.
Expected<HostTensor> scatter(const HostTensor &source, const HostTensor &target,
                             const HostTensor &indices, ArrayRef<int64_t> axes);

/// The optional operands and the attributes of `attention`.
struct AttentionOptions {
  std::optional<HostTensor> lengths, mask, sinks;
  bool isCausal, isLenient;
  std::optional<int64_t> window;
  std::optional<double> scale, softcap;
  Unseen unseen;
};

/// Computes in f64.
Expected<HostTensor> attention(const HostTensor &queries, const HostValue &keys,
                               const HostValue &values,
                               const AttentionOptions &options,
                               ElementKind element);

} // namespace reference
} // namespace mlir::qnt

#endif // QNT_LIB_REFERENCE_OPS_H
