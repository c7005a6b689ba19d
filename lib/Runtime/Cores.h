//===- Cores.h - Which cores the workers may use --------------------------===//

#ifndef QNT_LIB_RUNTIME_CORES_H
#define QNT_LIB_RUNTIME_CORES_H

#include <sched.h>

namespace qnt::runtime {

/// The cores of the process. Those of the calling thread may be fewer, where
/// OpenMP or the program has bound it.
cpu_set_t findCores();

/// How many cores' worth of time the process's cgroups allow, rounded up.
/// `root` is put before the paths of `/proc` and `/sys`.
int findQuota(const char *root = "");

int countDefaultThreads();

} // namespace qnt::runtime

#endif // QNT_LIB_RUNTIME_CORES_H
