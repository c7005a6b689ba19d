//===- TensorFiles.h - Single tensors in .npy and safetensors files -------===//

#ifndef QNT_LIB_CHECKPOINT_TENSORFILES_H
#define QNT_LIB_CHECKPOINT_TENSORFILES_H

#include "qnt/Format/HostTensor.h"

namespace mlir::qnt {

/// Reads `FILE.npy` or `FILE.safetensors:TENSOR` as elements of `element`.
///
/// NumPy's default `float64` is rounded to any float, and a checkpoint's 16-bit
/// floats are widened to `f32`. Any other mismatch is an error.
/// Only the part that `select` gives is copied out of the file.
Expected<HostTensor>
readTensor(StringRef source, ElementKind element,
           function_ref<Expected<HostTensor>(const HostTensor &)> select = {});

/// The same for `i1`, as bytes of 0 and 1. The file holds `bool`, or such
/// bytes.
Expected<HostTensor> readBooleans(
    StringRef source,
    function_ref<Expected<HostTensor>(const HostTensor &)> select = {});

/// What goes before a tensor's bytes in a `.npy` file. Floats that NumPy lacks
/// are described as unsigned integers.
std::string makeNpyHeader(const TensorSpec &spec, bool isUnsigned = false);
/// The same for NumPy's `bool`, whose bytes are 0 or 1.
std::string makeNpyBoolHeader(ArrayRef<int64_t> shape);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_TENSORFILES_H
