// Compiled code is a guest: it minds its caller's buffers, modes and cores, and
// survives a fork.
//
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: quant-compile %S/Inputs/guest.mlir -o guest.o
// RUN: %cc -Wall -Werror -I. %s guest.o -L%build/lib -lqnt_runtime -pthread \
// RUN:   -ldl -o guest
// RUN: ./guest

#define _GNU_SOURCE
#include "guest.h"

#include <assert.h>
#include <dirent.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { Length = 1 << 20 };

static float x[Length], y[Length];

static void checkOverlaps(qnt_context *context) {
  assert(twice(context, x, 8, x + 8, 8) == QNT_OK);
  assert(twice(context, x + 8, 8, x, 8) == QNT_OK);
  assert(twice(context, x, 0, x, 0) == QNT_OK);
  x[7] = 3;
  for (int shift = -7; shift <= 7; shift += 7)
    assert(twice(context, x + 7, 8, x + 7 + shift, 8) == QNT_INVALID_ARGUMENT);
  assert(strstr(qnt_context_error(context),
                "output 0 is written, but overlaps input 0"));
  assert(x[7] == 3);
  float y[2];
  assert(scalars(context, 1, 1, y, y) == QNT_INVALID_ARGUMENT);
  assert(strstr(qnt_context_error(context), "overlaps output 1"));
}

static void checkStridedOverlaps(qnt_context *context) {
  float m[10] = {[8] = 5, [9] = 6}, out[2];
  // A view is its base, extent, stride and offset. These two interleave.
  assert(views(context, m, 4, 2, 0, m, 4, -2, 7, m + 8, out) == QNT_OK);
  assert(m[0] == 1 && m[1] == 2 && m[6] == 1 && m[7] == 2 && out[1] == 12);
  assert(views(context, m, 0, 2, 9, m, 0, -2, 9, m + 8, out) == QNT_OK);
  assert(views(context, m, 5, 2, 0, m, 0, 1, 0, m + 8, out) ==
         QNT_INVALID_ARGUMENT);
  assert(strstr(qnt_context_error(context),
                "input 0 is written, but overlaps input 2"));
  assert(m[8] == 5);
  assert(views(context, m, 0, 1, 0, m, 4, -2, 7, m + 8, m) ==
         QNT_INVALID_ARGUMENT);
  assert(strstr(qnt_context_error(context),
                "input 1 is written, but overlaps output 0"));
}

static void checkScalarSubnormals(qnt_context *context) {
#ifdef __x86_64__
  const unsigned flushing = 0x8040, before = _mm_getcsr();
  const float tiny = 0x1p-140F, expected[2] = {0x1p-139F, 0x1p-140F};
  float results[2];
  _mm_setcsr(before | flushing);
  assert(scalars(context, tiny, 1, results, results + 1) == QNT_OK);
  assert((_mm_getcsr() & flushing) == flushing);
  _mm_setcsr(before);
  assert(memcmp(results, expected, sizeof(results)) == 0);
#endif
}

static void checkFork(qnt_context *context) {
  assert(qnt_context_set_threads(context, 3) == QNT_OK);
  x[Length - 1] = 2;
  assert(twice(context, x, Length, y, Length) == QNT_OK);
  // The workers spin at first, and then sleep.
  for (int pause = 0; pause <= 200000; pause += 200000) {
    usleep(pause);
    if (fork() == 0) {
      alarm(60);
      assert(twice(context, y, Length, x, Length) == QNT_OK);
      assert(x[Length - 1] == 8);
      assert(qnt_context_set_threads(context, 2) == QNT_OK);
      qnt_context_destroy(context);
      _exit(0);
    }
    int status = 0;
    assert(wait(&status) > 0 && status == 0);
  }
}

static void checkWorkersAreUnbound(void) {
  cpu_set_t all, one, found;
  sched_getaffinity(0, sizeof(all), &all);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  assert(sched_setaffinity(0, sizeof(one), &one) == 0);
  qnt_context *context = qnt_context_create();
  assert(qnt_context_set_threads(context, 3) == QNT_OK);
  int workers = 0;
  DIR *threads = opendir("/proc/self/task");
  for (struct dirent *entry; (entry = readdir(threads));) {
    int thread = (int)strtol(entry->d_name, NULL, 10);
    if (thread && !sched_getaffinity(thread, sizeof(found), &found)) {
      assert(CPU_EQUAL(&found, thread == getpid() ? &one : &all));
      workers += thread != getpid();
    }
  }
  assert(workers >= 2);
  closedir(threads);
  qnt_context_destroy(context);
}

int main(void) {
  qnt_context *context = qnt_context_create();
  checkOverlaps(context);
  checkStridedOverlaps(context);
  checkScalarSubnormals(context);
  checkFork(context);
  qnt_context_destroy(context);
  checkWorkersAreUnbound();
  return 0;
}
