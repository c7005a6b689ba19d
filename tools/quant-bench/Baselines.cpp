//===- Baselines.cpp - The scalar loop, and the machine's limits ----------===//

#include "Baselines.h"

#include <algorithm>
#include <cstring>

using namespace mlir;

void qnt::multiplyScalar(const float *x, const int8_t *weights, float scale,
                         int64_t sizeK, int64_t columns, float *y) {
  std::fill_n(y, columns, 0);
  for (int64_t k = 0; k < sizeK; ++k) {
    for (int64_t n = 0; n < columns; ++n) {
      int8_t weight = weights[k * columns + n];
      if (weight > 0)
        y[n] += x[k];
      else if (weight < 0)
        y[n] -= x[k];
    }
  }
  for (int64_t n = 0; n < columns; ++n)
    y[n] *= scale;
}

void qnt::readMemory(const char *data, size_t bytes) {
  constexpr size_t streams = 4, line = 64, ahead = 2048;
  size_t length = bytes / streams / line * line;
  uint64_t sum = 0;
  for (size_t offset = 0; offset < length; offset += line) {
    for (size_t stream = 0; stream < streams; ++stream) {
      const char *place = data + stream * length + offset;
      __builtin_prefetch(place + ahead);
      uint64_t word;
      std::memcpy(&word, place, sizeof(word));
      sum += word;
    }
  }
  asm volatile("" : : "r"(sum));
}

#ifdef __x86_64__

static constexpr int64_t repeats = 1 << 16, chains = 12;

// Assembly keeps a compiler from simplifying the work away. `\r` is the number
// of one chain's register.
#define QNT_REPEAT(instructions)                                               \
  asm volatile("vzeroall\n mov %0, %%ecx\n 1:\n"                               \
               ".irp r, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n" instructions   \
               "\n.endr\n dec %%ecx\n jnz 1b\n vzeroupper"                     \
               :                                                               \
               : "i"(repeats)                                                  \
               : "ecx", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5",  \
                 "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",    \
                 "xmm13", "xmm14", "xmm15")

// NOLINTBEGIN(bugprone-branch-clone): it doesn't read assembly.
int64_t qnt::multiplyFloats(int64_t lanes) {
  if (lanes == 16)
    QNT_REPEAT("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r");
  else if (lanes == 8)
    QNT_REPEAT("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r");
  else
    return 0;
  return repeats * chains * lanes;
}

int64_t qnt::multiplyBytes(int64_t lanes, bool dotsIntoWords) {
  if (lanes == 16 && dotsIntoWords)
    QNT_REPEAT("vpdpbusd %%zmm14, %%zmm15, %%zmm\\r");
  else if (lanes == 16)
    QNT_REPEAT("vpmaddubsw %%zmm14, %%zmm15, %%zmm13\n"
               "vpaddw %%zmm13, %%zmm\\r, %%zmm\\r");
  else if (lanes == 8 && dotsIntoWords)
    QNT_REPEAT("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\r");
  else if (lanes == 8)
    QNT_REPEAT("vpmaddubsw %%ymm14, %%ymm15, %%ymm13\n"
               "vpaddw %%ymm13, %%ymm\\r, %%ymm\\r");
  else
    return 0;
  return repeats * chains * lanes * 4;
}
// NOLINTEND(bugprone-branch-clone)

int64_t qnt::multiplyTiles() {
  constexpr int64_t tiles = 8, lines = 16, bytes = 64, sums = 4;
  uint8_t ours[64] = {1}, saved[64];
  for (int64_t tile = 0; tile < tiles; ++tile) {
    ours[16 + 2 * tile] = bytes;
    ours[48 + tile] = lines;
  }
  asm volatile("sttilecfg (%1)\n ldtilecfg (%0)\n mov %2, %%ecx\n 1:\n"
               ".irp r, 0, 1, 2, 3\n tdpbsud %%tmm6, %%tmm4, %%tmm\\r\n .endr\n"
               "dec %%ecx\n jnz 1b\n ldtilecfg (%1)"
               :
               : "r"(ours), "r"(saved), "i"(repeats / 8)
               : "ecx", "cc", "memory");
  return repeats / 8 * sums * lines * lines * bytes;
}

#else

int64_t qnt::multiplyFloats(int64_t) { return 0; }
int64_t qnt::multiplyBytes(int64_t, bool) { return 0; }
int64_t qnt::multiplyTiles() { return 0; }

#endif
