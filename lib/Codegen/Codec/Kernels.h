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

} // namespace mlir::qnt

#endif // QNT_LIB_CODEGEN_CODEC_KERNELS_H
