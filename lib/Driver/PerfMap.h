//===- PerfMap.h - Names of compiled functions, for perf ------------------===//

#ifndef QNT_LIB_DRIVER_PERFMAP_H
#define QNT_LIB_DRIVER_PERFMAP_H

#include "llvm/ExecutionEngine/Orc/LLJIT.h"

namespace mlir::qnt {

/// Makes the JIT list the functions that it links in `/tmp/perf-PID.map`.
llvm::Error keepPerfMap(llvm::orc::LLJIT &jit);

} // namespace mlir::qnt

#endif // QNT_LIB_DRIVER_PERFMAP_H
