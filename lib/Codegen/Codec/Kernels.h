//===- Kernels.h - Generators that have files of their own ----------------===//

#ifndef QNT_LIB_CODEGEN_CODEC_KERNELS_H
#define QNT_LIB_CODEGEN_CODEC_KERNELS_H

#include "qnt/Codegen/Codec/Schedule.h"
#include "qnt/Dialect/IR/InternalOps.h"

namespace mlir::qnt {

void generate(StorageFillOp op, Schedule &schedule);
void generate(StorageFillQuantizedOp op, Schedule &schedule);
void generate(StorageMoveOp op, Schedule &schedule);
void generate(StorageSearchOp op, Schedule &schedule);
void generate(StorageMapOp op, Schedule &schedule);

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
void recordBadIndex(Pointer fault, Expr indices, Expr isOutside, Expr extent);

/// Integers in the order in which values win. All are above `INT32_MIN`.
Expr getSearchKeys(Expr values, bool findsLeast);

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_CODEC_KERNELS_H
