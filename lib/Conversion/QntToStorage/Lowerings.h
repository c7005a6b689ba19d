//===- Lowerings.h - One function for each op of `qnt-to-storage` ---------===//

#ifndef QNT_LIB_CONVERSION_QNTTOSTORAGE_LOWERINGS_H
#define QNT_LIB_CONVERSION_QNTTOSTORAGE_LOWERINGS_H

#include "Dialect/Storage/Elementwise.h"
#include "Dialect/Storage/StorageBuilder.h"
#include "Runtime/Internal.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qnt {

/// The storage after the codes: what `quantize` is given, or else calibrated.
Values getParameters(StorageBuilder &builder, QuantizeOp op,
                     ValueRange extents);

/// Respells an op that has no kernel for its scheme or its recipe as ops that
/// do.
void decomposeForStorage(Operation *op);

void checkSubview(memref::SubViewOp op);
void checkBufferCast(memref::CastOp op);
void lowerFill(FillOp op);
void lowerCalibrate(CalibrateOp op);
void lowerQuantize(QuantizeOp op);
void lowerFlattenScales(FlattenScalesOp op);
/// With `makesViews`, a result that lies in its source as it is isn't copied.
void lowerLayoutOp(Operation *op, const LayoutOperands &operands,
                   bool makesViews);
/// Emits the op's checks before it, and gives its result's extents.
Extents checkLayoutOp(Operation *op);
void lowerArgExtreme(Operation *op, int64_t axis);
void lowerLookup(LookupOp op);

/// Reports an index that isn't under its limit, and gives `is_bad`.
Value checkIndices(StorageBuilder &builder, Value indices, ValueRange limits,
                   qnt_rt_subject subject);

/// Without `hasKernels`, it becomes upstream's ops.
void lowerUpdate(UpdateOp op, bool hasKernels);
void lowerInsertSlice(tensor::InsertSliceOp op);
void lowerScatter(tensor::ScatterOp op);

/// With `fuses`, it takes in the ops before and after it that it can.
void lowerAttention(AttentionOp op, bool fuses);
/// The attention whose kernel can write this op's result, if any.
AttentionOp findTransposedAttention(PermuteOp op);

/// Gives `tensor.dim` of the result what follows from the operands.
void resolveDims(MatmulOpInterface op);

/// What a matmul's kernel takes in of the ops before it.
enum class LhsFusion : uint8_t { None, Quantize, Prologue };
/// With an `epilogue`, that is replaced too.
void lowerMatmul(MatmulOpInterface op, LhsFusion fusion,
                 const Epilogue *epilogue = nullptr);

/// For a `linalg.generic` that passes `checkComputable`.
void lowerGeneric(linalg::GenericOp op);

} // namespace mlir::qnt

#endif // QNT_LIB_CONVERSION_QNTTOSTORAGE_LOWERINGS_H
