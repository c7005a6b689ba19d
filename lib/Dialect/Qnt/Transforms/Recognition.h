//===- Recognition.h - The steps up to recognizing attention --------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_RECOGNITION_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_RECOGNITION_H

#include "mlir/Pass/PassManager.h"

namespace mlir::qnt {

/// Leaves `linalg.generic` as the only op of `linalg`, and cleans up.
void addGenerics(OpPassManager &pm);

/// `qnt-recognize`: leaves `qnt` ops, with unfused generics between them. With
/// `report`, remarks tell of each attention and each near miss.
void buildRecognitionPipeline(OpPassManager &pm, bool report = false);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_RECOGNITION_H
