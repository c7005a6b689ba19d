//===- Buffers.h - Between tensors and raw addresses ----------------------===//

#ifndef QNT_LIB_PROGRAM_BUFFERS_H
#define QNT_LIB_PROGRAM_BUFFERS_H

#include "Dialect/Host/Extents.h"

namespace mlir::qnt {

/// A plain or quantized tensor over buffers that nothing writes while it is in
/// use. `sizes` are its dynamic extents.
Value readBuffers(ImplicitLocOpBuilder &builder, Type type,
                  ValueRange addresses, ValueRange sizes);

/// `getAddress` takes a storage tensor's number and its extents.
void writeBuffers(ImplicitLocOpBuilder &builder, Value tensor,
                  function_ref<Value(size_t, ValueRange)> getAddress);

/// Of each storage tensor, to be read.
SmallVector<Value> getAddresses(ImplicitLocOpBuilder &builder, Value tensor);

/// New buffers for a tensor of this type and these logical extents.
SmallVector<Value> allocateBuffers(ImplicitLocOpBuilder &builder, Type type,
                                   ValueRange extents);

} // namespace mlir::qnt

#endif // QNT_LIB_PROGRAM_BUFFERS_H
