// The runtime's search for cores, for Python's ctypes.

#include "Runtime/Cores.h"

extern "C" int quota(const char *root) { return qnt::runtime::findQuota(root); }

extern "C" int cores() {
  cpu_set_t found = qnt::runtime::findCores();
  return CPU_COUNT(&found);
}
