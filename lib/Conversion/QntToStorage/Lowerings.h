//===- Lowerings.h - One function for each op of `qnt-to-storage` ---------===//

#ifndef QNT_LIB_CONVERSION_QNTTOSTORAGE_LOWERINGS_H
#define QNT_LIB_CONVERSION_QNTTOSTORAGE_LOWERINGS_H

#include "Dialect/Storage/Elementwise.h"
#include "Dialect/Storage/StorageBuilder.h"

namespace mlir::qnt {

/// The storage after the codes: what `quantize` is given, or else calibrated.
Values getParameters(StorageBuilder &builder, QuantizeOp op,
                     ValueRange extents);

void checkSubview(memref::SubViewOp op);
void checkBufferCast(memref::CastOp op);
void lowerFill(FillOp op);
void lowerCalibrate(CalibrateOp op);
void lowerQuantize(QuantizeOp op);
void lowerLayoutOp(Operation *op, const LayoutOperands &operands);
void lowerArgExtreme(Operation *op, int64_t axis);
/// Gives `tensor.dim` of the result what follows from the operands.
void resolveDims(MatmulOpInterface op);
/// With an `epilogue`, that is replaced too.
void lowerMatmul(MatmulOpInterface op, bool fuseActivations,
                 const ElementwiseOp *epilogue = nullptr);

/// The inputs of a storage op for its body, checked against the output's
/// `extents`. The fused operand is left out.
Values getBodyInputs(StorageBuilder &builder, const ElementwiseOp &op,
                     ValueRange extents);
/// Gives a storage op its body and its maps.
void addBody(Operation *storage, const ElementwiseOp &op);
/// For a `linalg.generic` that passes `checkComputable`.
void lowerGeneric(Operation *op);

} // namespace mlir::qnt

#endif // QNT_LIB_CONVERSION_QNTTOSTORAGE_LOWERINGS_H
