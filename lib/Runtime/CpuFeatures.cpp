//===- CpuFeatures.cpp - Refusing code that this CPU can't run ------------===//

#include "CpuFeatures.h"

#include "Context.h"

#include <array>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

using namespace qnt::runtime;
using namespace qnt_rt;

namespace {
struct Host {
  std::array<uint64_t, FeatureWordCount> words = {};
  /// Whether the system saves the wider registers.
  bool allowsAvx = false, allowsAvx512 = false, allowsAmx = false;
};
} // namespace

static Host readHost() {
  Host host;
#if defined(__x86_64__)
  auto ask = [](unsigned leaf, unsigned subleaf) {
    std::array<unsigned, 4> r = {};
    __get_cpuid_count(leaf, subleaf, r.data(), &r[1], &r[2], &r[3]);
    return r;
  };
  std::array<unsigned, 4> seven = ask(7, 0), more = ask(7, 1);
  host.words = {
      ask(1, 0)[2],         seven[1], seven[2], seven[3], more[0], more[3],
      ask(0x80000001, 0)[2]};
  constexpr unsigned hasXgetbv = 1 << 27, ymm = 0x06, zmm = 0xE6,
                     tiles = 3 << 17;
  unsigned saved = 0;
  if (host.words[Leaf1Ecx] & hasXgetbv)
    asm("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  host.allowsAvx = (saved & ymm) == ymm;
  host.allowsAvx512 = (saved & zmm) == zmm;
  host.allowsAmx = (saved & tiles) == tiles;
#elif defined(__aarch64__)
  host.words[Hwcap] = getauxval(AT_HWCAP);
  host.words[Hwcap2] = getauxval(AT_HWCAP2);
#endif
  return host;
}

static constexpr uint64_t wasRead = uint64_t(1) << 63;

static uint64_t findFeatures() {
  Host host = readHost();
  uint64_t found = wasRead, place = 1;
  for (auto [name, word, bit] : cpuFeatures) {
    bool isAllowed = std::strncmp(name, "avx512", 6) == 0 ? host.allowsAvx512
                     : std::strncmp(name, "avx", 3) == 0  ? host.allowsAvx
                     : std::strncmp(name, "amx", 3) == 0  ? host.allowsAmx
                                                          : true;
    if (isAllowed && (host.words[word] >> bit & 1))
      found |= place;
    place <<= 1;
  }
  return found;
}

static qnt_status requireTiles(qnt_context *context) {
  static std::atomic<bool> areGranted;
  if (areGranted.load(std::memory_order_acquire))
    return QNT_OK;
  if (!requestTiles())
    return fail(context, QNT_UNSUPPORTED_CPU,
                "this code needs AMX's tiles, which Linux refused, as it does "
                "if a thread has a small sigaltstack; enlarge that, or compile "
                "again with QNT_AMX=0");
  areGranted.store(true, std::memory_order_release);
  return QNT_OK;
}

qnt_status qnt_rt_require_cpu(qnt_context *context, uint64_t features) {
  // Asking the CPU takes microseconds in a virtual machine.
  static std::atomic<uint64_t> known;
  if (!known.load(std::memory_order_relaxed))
    known.store(findFeatures(), std::memory_order_relaxed);
  uint64_t missing = features & ~known.load(std::memory_order_relaxed);
  if (!missing)
    return features & tileFeatures ? requireTiles(context) : QNT_OK;
  size_t first = __builtin_ctzll(missing);
  return fail(context, QNT_UNSUPPORTED_CPU,
              "this code needs %s, which this CPU lacks; compile it again with "
              "an older --cpu",
              first < std::size(cpuFeatures) ? cpuFeatures[first].name
                                             : "a feature");
}
