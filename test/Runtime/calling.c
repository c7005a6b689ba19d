// A C program calls compiled code, with nothing but the runtime.
//
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: quant-compile %S/Inputs/layer.mlir --emit=obj -o layer.o
// RUN: %cc -Wall -Werror -I. %s layer.o -L%build/lib -lqnt_runtime -pthread \
// RUN:   -ldl -o static
// RUN: ./static
// RUN: quant-compile %S/Inputs/layer.mlir --emit=shared -o layer.so
// RUN: %cc -I. %s ./layer.so -pthread -o shared
// RUN: ./shared

#include "layer.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { M = 21, N = 400, K = 300, Callers = 4 };

static float x[M][K], w[N][K], expected[M][N];
static qnt_prepacked *weights;

static void *callRepeatedly(void *unused) {
  qnt_context *context = qnt_context_create();
  assert(qnt_context_set_threads(context, 3) == QNT_OK);
  for (int call = 0; call < 200; ++call) {
    float y[M][N] = {{0}};
    assert(prefill_prepacked(context, weights, *x, M, *y, M, N) == QNT_OK);
    assert(memcmp(y, expected, sizeof(y)) == 0);
  }
  qnt_context_destroy(context);
  return unused;
}

static void checkErrors(qnt_context *context) {
  float y[M][N] = {{7}};
  assert(prefill_prepacked(context, weights, *x, M, *y, M, N - 1) ==
         QNT_INVALID_ARGUMENT);
  assert(strcmp(qnt_context_error(context),
                "extent 1 of output 0 must be 400, but is 399") == 0);
  assert(prefill(context, *x, -1, *w, N, *y, -1, N) == QNT_INVALID_ARGUMENT);
  qnt_prepacked *empty = qnt_prepacked_create();
  assert(decode_prepacked(context, empty, *x, *y, N) == QNT_INVALID_ARGUMENT);
  assert(strstr(qnt_context_error(context), "fingerprint"));
  qnt_prepacked_destroy(empty);
  assert(y[0][0] == 7);
}

static void checkSubnormals(qnt_context *context) {
  float tiny[K] = {0x1p-140F}, one[K] = {1}, y = 0;
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | 0x8040); // Flush subnormals, as some hosts do.
#endif
  assert(decode(context, tiny, one, 1, &y, 1) == QNT_OK);
  assert(memcmp(&y, tiny, sizeof(y)) == 0);
}

int main(void) {
  for (int k = 0; k < K; ++k) {
    for (int n = 0; n < N; ++n)
      w[n][k] = (float)((n * k + n / 7) % 3 - 1);
    for (int m = 0; m < M; ++m) {
      x[m][k] = (float)((m + 1) * k % 17);
      for (int n = 0; n < N; ++n)
        expected[m][n] += x[m][k] * w[n][k];
    }
  }
  qnt_context *context = qnt_context_create();
  weights = qnt_prepacked_create();
  assert(prefill_prepack(context, *w, N, weights) == QNT_OK);
  // Two bits a weight in whole words, and scales. Both functions share them.
  assert(decode_prepack(context, *w, N, weights) == QNT_OK);
  assert(qnt_prepacked_bytes(weights) == N * 19 * 4 + N * 4);

  int64_t extents[2];
  assert(prefill_prepacked_extents(context, weights, M, extents) == QNT_OK);
  assert(extents[0] == M && extents[1] == N);
  size_t bytes = 0;
  assert(decode_prepacked_workspace(context, weights, &bytes) == QNT_OK);
  assert(bytes > 0 && qnt_context_reserve(context, QNT_HOST, bytes) == QNT_OK);

  checkErrors(context);
  float y[M][N];
  assert(decode_prepacked(context, weights, x[2], y[2], N) == QNT_OK);
  assert(memcmp(y[2], expected[2], sizeof(y[2])) == 0);
  assert(prefill(context, *x, M, *w, N, *y, M, N) == QNT_OK);
  assert(memcmp(y, expected, sizeof(y)) == 0);

  pthread_t callers[Callers];
  for (int i = 0; i < Callers; ++i)
    pthread_create(&callers[i], NULL, callRepeatedly, NULL);
  for (int i = 0; i < Callers; ++i)
    pthread_join(callers[i], NULL);
  checkSubnormals(context);
  qnt_prepacked_destroy(weights);
  qnt_context_destroy(context);
  return 0;
}
