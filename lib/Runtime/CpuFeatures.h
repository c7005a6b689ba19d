//===- CpuFeatures.h - The CPU features that kernels may need -------------===//

#ifndef QNT_LIB_RUNTIME_CPUFEATURES_H
#define QNT_LIB_RUNTIME_CPUFEATURES_H

#include <cstdint>

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace qnt_rt {

/// The words in which a CPU lists its features.
enum FeatureWord : uint8_t {
  Leaf1Ecx,
  Leaf7Ebx,
  Leaf7Ecx,
  Leaf7Edx,
  Leaf7Sub1Eax,
  Leaf7Sub1Edx,
  ExtendedEcx,
  Hwcap,
  Hwcap2,
  FeatureWordCount
};

struct CpuFeature {
  /// LLVM's.
  const char *name;
  FeatureWord word;
  uint8_t bit;
};

/// Compiled code names features by their places here, so only append.
inline constexpr CpuFeature cpuFeatures[] = {{"sse3", Leaf1Ecx, 0},
                                             {"ssse3", Leaf1Ecx, 9},
                                             {"sse4.1", Leaf1Ecx, 19},
                                             {"sse4.2", Leaf1Ecx, 20},
                                             {"movbe", Leaf1Ecx, 22},
                                             {"popcnt", Leaf1Ecx, 23},
                                             {"avx", Leaf1Ecx, 28},
                                             {"avx2", Leaf7Ebx, 5},
                                             {"fma", Leaf1Ecx, 12},
                                             {"f16c", Leaf1Ecx, 29},
                                             {"bmi", Leaf7Ebx, 3},
                                             {"bmi2", Leaf7Ebx, 8},
                                             {"lzcnt", ExtendedEcx, 5},
                                             {"sse4a", ExtendedEcx, 6},
                                             {"xop", ExtendedEcx, 11},
                                             {"fma4", ExtendedEcx, 16},
                                             {"tbm", ExtendedEcx, 21},
                                             {"gfni", Leaf7Ecx, 8},
                                             {"avx512f", Leaf7Ebx, 16},
                                             {"avx512dq", Leaf7Ebx, 17},
                                             {"avx512ifma", Leaf7Ebx, 21},
                                             {"avx512cd", Leaf7Ebx, 28},
                                             {"avx512bw", Leaf7Ebx, 30},
                                             {"avx512vl", Leaf7Ebx, 31},
                                             {"avx512vbmi", Leaf7Ecx, 1},
                                             {"avx512vbmi2", Leaf7Ecx, 6},
                                             {"avx512vnni", Leaf7Ecx, 11},
                                             {"avx512bitalg", Leaf7Ecx, 12},
                                             {"avx512vpopcntdq", Leaf7Ecx, 14},
                                             {"avx512fp16", Leaf7Edx, 23},
                                             {"avx512bf16", Leaf7Sub1Eax, 5},
                                             {"avxvnni", Leaf7Sub1Eax, 4},
                                             {"avxifma", Leaf7Sub1Eax, 23},
                                             {"avxvnniint8", Leaf7Sub1Edx, 4},
                                             {"avxneconvert", Leaf7Sub1Edx, 5},
                                             {"avx10.1", Leaf7Sub1Edx, 19},
                                             {"egpr", Leaf7Sub1Edx, 21},
                                             {"lse", Hwcap, 8},
                                             {"fullfp16", Hwcap, 10},
                                             {"rdm", Hwcap, 12},
                                             {"rcpc", Hwcap, 15},
                                             {"sha3", Hwcap, 17},
                                             {"dotprod", Hwcap, 20},
                                             {"sve", Hwcap, 22},
                                             {"sve2", Hwcap2, 1},
                                             {"i8mm", Hwcap2, 13},
                                             {"bf16", Hwcap2, 14},
                                             {"amx-int8", Leaf7Edx, 25},
                                             {"amx-bf16", Leaf7Edx, 22}};

/// The bits of AMX, which only code that uses its tiles needs.
inline constexpr uint64_t tileFeatures = uint64_t(3) << 47;
static_assert(cpuFeatures[47].bit == 25 && cpuFeatures[48].bit == 22);

/// Asks Linux to save AMX's tiles for this process. It refuses if it can't, or
/// if some thread's signal stack is too small for them.
inline bool requestTiles() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr long requestPermission = 0x1023, tileData = 18;
  return syscall(SYS_arch_prctl, requestPermission, tileData) == 0;
#else
  return false;
#endif
}

} // namespace qnt_rt

#endif // QNT_LIB_RUNTIME_CPUFEATURES_H
