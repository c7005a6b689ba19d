// Runs AMX's instructions on any x86, by handling SIGILL, so that tests can run
// the very machine code that a CPU with AMX gets. It starts with another
// library's configuration of the tiles, which must be there again at exit.
//
// Link with -Wl,--wrap=qnt_rt_require_cpu.

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { Lines = 16, Bytes = 64 };
#define FOREIGN {[0] = 1, [16] = 8, [48] = 2}
static const uint8_t foreign[64] = FOREIGN;
static _Thread_local uint8_t configuration[64] = FOREIGN;
static _Thread_local uint8_t tiles[8][Lines][Bytes];
static _Atomic int hasMultiplied;

static void check(int condition, const char *problem) {
  if (condition)
    return;
  fprintf(stderr, "%s\n", problem);
  _Exit(3);
}

static uint8_t (*getTile(int number)) [Bytes] {
  check(number < 8 && configuration[0] == 1 &&
            configuration[16 + 2 * number] == Bytes &&
            configuration[48 + number] == Lines,
        "a tile isn't configured as whole");
  return tiles[number];
}

static float widen(const uint8_t *half) {
  uint32_t bits = (uint32_t)(half[0] | half[1] << 8) << 16;
  float value = 0;
  if (bits & 0x7F800000)
    memcpy(&value, &bits, sizeof value);
  return value;
}

static void multiply(int sums, int lhs, int rhs, int areFloats) {
  uint8_t (*c)[Bytes] = getTile(sums), (*a)[Bytes] = getTile(lhs),
          (*b)[Bytes] = getTile(rhs);
  hasMultiplied = 1;
  for (int m = 0; m < Lines; ++m) {
    for (int n = 0; n < Bytes; n += 4) {
      union {
        int32_t whole;
        float real;
      } sum;
      memcpy(&sum, &c[m][n], sizeof sum);
      for (int k = 0; k < Bytes; k += 1 + areFloats) {
        if (areFloats)
          sum.real += widen(&a[m][k]) * widen(&b[k / 4][n + k % 4]);
        else
          sum.whole += (int8_t)a[m][k] * b[k / 4][n + k % 4];
      }
      memcpy(&c[m][n], &sum, sizeof sum);
    }
  }
}

/// They have a VEX prefix of three bytes, an opcode, and then ModRM.
static void emulate(int number, siginfo_t *info, void *context) {
  static const int order[] = {
      REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
      REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const uint8_t *code = info->si_addr;
  check(number == SIGILL && code[0] == 0xC4 && (code[1] & 31) == 2,
        "an illegal instruction");
  int mode = code[4] >> 6, tile = code[4] >> 3 & 7, base = code[4] & 7,
      length = 5;
  int64_t stride = 0;
  if (mode != 3 && base == 4) {
    int index = (code[5] >> 3 & 7) | (~code[1] >> 6 & 1) << 3;
    stride = index == 4 ? 0 : registers[order[index]] << (code[5] >> 6);
    base = code[length++] & 7;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  uint8_t *memory =
      (uint8_t *)registers[order[base | (~code[1] >> 5 & 1) << 3]];
  check(mode != 2, "a long displacement");
  if (mode == 1)
    memory += (int8_t)code[length++];
  // The opcode, and then the prefix: none, 66, F3 or F2.
  switch (code[3] << 4 | (code[2] & 3)) {
  case 0x490: // ldtilecfg
    memcpy(configuration, memory, sizeof configuration);
    memset(tiles, 0, sizeof tiles);
    break;
  case 0x491: // sttilecfg
    memcpy(memory, configuration, sizeof configuration);
    break;
  case 0x493: // tilezero
    memset(getTile(tile), 0, sizeof tiles[0]);
    break;
  case 0x4B1: // tileloaddt1
  case 0x4B3: // tileloadd
    for (int line = 0; line < Lines; ++line)
      memcpy(getTile(tile)[line], memory + line * stride, Bytes);
    break;
  case 0x4B2: // tilestored
    for (int line = 0; line < Lines; ++line)
      memcpy(memory + line * stride, getTile(tile)[line], Bytes);
    break;
  case 0x5C2: // tdpbf16ps
  case 0x5E2: // tdpbsud
    multiply(tile, base, ~code[2] >> 3 & 15, code[3] == 0x5C);
    break;
  default:
    check(0, "an instruction that isn't emulated");
  }
  registers[REG_RIP] += length;
}

__attribute__((constructor)) static void start(void) {
  sigaction(
      SIGILL,
      &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO},
      NULL);
}

__attribute__((destructor)) static void finish(void) {
  check(hasMultiplied, "no tile was multiplied");
  check(!memcmp(configuration, foreign, sizeof foreign),
        "the tiles' configuration wasn't restored");
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
int __wrap_qnt_rt_require_cpu(void *context, uint64_t features) {
  (void)context;
  check(features >> 47 == 3, "the code doesn't ask for the tiles");
  return 0;
}
