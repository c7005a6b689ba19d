//===- Buffers.h - Strided views of memory that ops write -----------------===//

#ifndef QNT_LIB_REFERENCE_BUFFERS_H
#define QNT_LIB_REFERENCE_BUFFERS_H

#include "Format/Movement.h"
#include "Ops.h"

namespace mlir::qnt::reference {

/// A view's strides and then its offset, even if it is row-major.
Shape getLayout(const HostValue &view);

/// Refuses a view with an element outside its memory.
Error checkView(const HostValue &view);

/// A view of the same memory, without the axes that `isDropped`.
Expected<HostValue> subview(const HostValue &view, ArrayRef<Stretch> stretches,
                            function_ref<bool(int64_t)> isDropped);

/// `value` has rank 0 and the view's element type.
void fillView(const HostValue &view, const HostTensor &value);

} // namespace mlir::qnt::reference

#endif // QNT_LIB_REFERENCE_BUFFERS_H
