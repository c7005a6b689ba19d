//===- Kernels.h - The generator of each storage op -----------------------===//

#ifndef QNT_LIB_KERNEL_OPS_KERNELS_H
#define QNT_LIB_KERNEL_OPS_KERNELS_H

#include "Dialect/Storage/StorageOps.h"
#include "ElementLoop.h"
#include "Runtime/Internal.h"
#include "Schedule.h"

namespace mlir::qnt {

// These put code that does the op's work before it.
void generate(StorageCalibrateGlobalOp op, Schedule &schedule);
void generate(StorageCalibrateOp op, Schedule &schedule);
void generate(StorageEncodeOp op, Schedule &schedule);
void generate(StorageQuantizeOp op, Schedule &schedule);
void generate(StorageRoundScalesOp op, Schedule &schedule);
void generate(StorageCastOp op, Schedule &schedule);
void generate(StorageDecodeOp op, Schedule &schedule);
void generate(StorageChangeStoreOp op, Schedule &schedule);
void generate(StorageRepackOp op, Schedule &schedule);
void generate(StorageFillOp op, Schedule &schedule);
void generate(StorageFillQuantizedOp op, Schedule &schedule);
void generate(StorageMoveOp op, Schedule &schedule);
void generate(StorageArgExtremeOp op, Schedule &schedule);
void generate(StorageMapOp op, Schedule &schedule);
void generate(StorageInsertOp op, Schedule &schedule);
void generate(StorageLookupOp op, Schedule &schedule);
void generate(StorageCheckIndicesOp op, Schedule &schedule);
inline void generate(StorageAttentionOp op, Schedule &schedule) {
  schedule.emitAttention(op);
}
inline void generate(StorageMatmulOp op, Schedule &schedule) {
  schedule.emitMatmul(op);
}

void generateByElement(Schedule &schedule,
                       function_ref<void(ElementLoop &)> compute);
template <typename OpTy, typename = IsComputedByElement<OpTy>>
void generate(OpTy op, Schedule &schedule) {
  generateByElement(schedule, [&](ElementLoop &loop) { compute(op, loop); });
}

/// What every block and every element of a filled tensor stores.
struct FilledStorage {
  Expr global, scale, zero, code;
};
FilledStorage quantizeFilled(Emitter &e, StorageFillQuantizedOp op,
                             const ValueCodec &values);
/// In its memory type.
Expr getFilledElement(Emitter &e, StorageFillOp op);

/// The kind of scales that are stored in this type.
ScaleKind getScaleKind(Type type);

/// Fills in a `qnt_rt_bad_index` if any lane is outside.
void recordBadIndex(Pointer fault, Expr indices, Expr isOutside, Expr extent,
                    qnt_rt_subject subject = QNT_RT_INDEX);

/// Reports an index that isn't under its limit, and sets `isBad` to 1 or 0. The
/// limits repeat along the indices.
void checkIndices(Schedule &schedule, Pointer indices, Expr count,
                  ArrayRef<Expr> limits, qnt_rt_subject subject, Pointer isBad);

/// Whether one `storage.insert` can quantize the rows that it writes along
/// `axis`.
bool quantizesOnInsertion(QuantizedTensorType type, size_t axis, Recipe recipe);

/// Integers in the order in which values win. All are above `INT32_MIN`.
Expr getOrderKeys(Expr values, bool findsLeast);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_KERNELS_H
