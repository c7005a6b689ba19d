//===- Origins.h - Where weights end up once prepacked --------------------===//

#ifndef QNT_LIB_DRIVER_ORIGINS_H
#define QNT_LIB_DRIVER_ORIGINS_H

#include "qnt/Pipelines/Pipelines.h"

namespace mlir::qnt {

/// Makes a compilation fill `json`, for a host that would rather read a weight
/// back than keep it. Each named matrix whose rows end up in panels has
///
///   "NAME": [fingerprint, layout, scheme, rows of the panels, first, step]
void recordOrigins(PipelineOptions &options, std::string &json);

} // namespace mlir::qnt

#endif // QNT_LIB_DRIVER_ORIGINS_H
