//===- Cores.cpp - Which cores the workers may use ------------------------===//

#include "Cores.h"

#include "ThreadPool.h"

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>

using namespace qnt::runtime;

static cpu_set_t getCallersCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores))
    CPU_ZERO(&cores);
  return cores;
}

/// Before the program has had a chance to bind its threads.
static const cpu_set_t coresAtLoad = getCallersCores();

/// With `OMP_PROC_BIND`, an OpenMP library binds the main thread as it loads,
/// which may be before we do. Its places hold what the process was given.
static void addOpenMpPlaces(void *library, cpu_set_t &cores) {
  auto countPlaces =
      reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  auto countCores =
      reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  auto listCores = reinterpret_cast<void (*)(int, int *)>(
      dlsym(library, "omp_get_place_proc_ids"));
  if (!countPlaces || !countCores || !listCores)
    return;
  int numbers[CPU_SETSIZE];
  for (int place = 0; place < countPlaces(); ++place) {
    int count = countCores(place);
    if (count > CPU_SETSIZE)
      continue;
    listCores(place, numbers);
    for (int i = 0; i < count; ++i)
      CPU_SET(numbers[i], &cores);
  }
}

cpu_set_t qnt::runtime::findCores() {
  cpu_set_t cores = getCallersCores();
  // More than a core's two hardware threads are a choice for the whole process.
  if (CPU_COUNT(&cores) > 2)
    return cores;
  if (CPU_COUNT(&cores) == 1)
    CPU_OR(&cores, &cores, &coresAtLoad);
  for (const char *name : {"libgomp.so.1", "libomp.so", "libiomp5.so"}) {
    if (void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {
      addOpenMpPlaces(library, cores);
      dlclose(library);
    }
  }
  return cores;
}

/// Reads up to two numbers, and leaves those that are missing or are `max`.
static void readNumbers(const char *folder, const char *name, long &first,
                        long &second) {
  char path[2 * PATH_MAX], text[64] = "";
  snprintf(path, sizeof(path), "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file)
    return;
  char *rest = fgets(text, sizeof(text), file);
  fclose(file);
  for (long *number : {&first, &second})
    if (long value = rest ? strtol(rest, &rest, 10) : 0)
      *number = value;
}

/// The least quota of a group and those above it. In a container the group's
/// own folder may be missing, and the top one is then the container's.
static int findQuotaOfGroup(const char *root, const char *mount,
                            const char *group) {
  char folder[PATH_MAX];
  snprintf(folder, sizeof(folder), "%s%s%s/", root, mount, group);
  const char *top = folder + strlen(root) + strlen(mount);
  long least = INT_MAX;
  for (char *end; (end = strrchr(folder, '/')) && end >= top;) {
    *end = 0;
    long quota = 0, period = 0, unused = 0;
    readNumbers(folder, "cpu.max", quota, period);
    readNumbers(folder, "cpu.cfs_quota_us", quota, unused);
    readNumbers(folder, "cpu.cfs_period_us", period, unused);
    if (quota > 0 && period > 0)
      least = std::min(least, (quota + period - 1) / period);
  }
  return int(least);
}

int qnt::runtime::findQuota(const char *root) {
  char line[PATH_MAX];
  snprintf(line, sizeof(line), "%s/proc/self/cgroup", root);
  FILE *groups = fopen(line, "re");
  int least = INT_MAX;
  if (!groups)
    return least;
  // "0::/group" in version 2, and "4:cpu,cpuacct:/group" in version 1.
  while (fgets(line, sizeof(line), groups)) {
    line[strcspn(line, "\n")] = 0;
    const char *mount = strstr(line, "::/") ? "/sys/fs/cgroup"
                        : strstr(line, ":cpu,") || strstr(line, ":cpu:") ||
                                strstr(line, ",cpu:")
                            ? "/sys/fs/cgroup/cpu"
                            : nullptr;
    if (const char *group = strchr(line, '/'); mount && group)
      least = std::min(least, findQuotaOfGroup(root, mount, group));
  }
  fclose(groups);
  return least;
}

int qnt::runtime::countDefaultThreads() {
  cpu_set_t cores = findCores();
  return std::clamp(std::min(CPU_COUNT(&cores), findQuota()), 1,
                    ThreadPool::maxThreads);
}
