/* Generates tokens from the folder that a decoder's `save` wrote.
 *
 *   cc -O2 generate.c -Iout -Lout -ldecoder -Wl,-rpath,out -o generate
 *   ./generate out/decoder.prepacked COUNT ID...
 *
 * The decoder must be for the CPU, with batch=1. */

#include "decoder.h"

#include <stdio.h>
#include <stdlib.h>

static qnt_context *context;

static void check(qnt_status status) {
  if (status == QNT_OK)
    return;
  fprintf(stderr, "error: %s\n", qnt_context_error(context));
  exit(1);
}

static int64_t find_greatest(const float *logits) {
  int64_t best = 0;
  float greatest = logits[0];
  for (int64_t id = 1; id < decoder_out_logits_elements; ++id) {
    if (logits[id] > greatest) {
      greatest = logits[id];
      best = id;
    }
  }
  return best;
}

int main(int argc, char **argv) {
  if (argc < 4) {
    fprintf(stderr, "usage: %s WEIGHTS COUNT ID...\n", argv[0]);
    return 1;
  }
  static float logits[decoder_out_logits_elements];
  int32_t start = 0, tokens = argc - 3;
  int64_t *ids = malloc(tokens * sizeof(int64_t));
  char *memory = calloc(decoder_state_bytes + 64, 1);
  qnt_prepacked *weights = qnt_prepacked_create();
  context = qnt_context_create();
  if (!ids || !memory || !weights || !context)
    abort();
  /* The cache is read fastest if it starts on a line of the CPU's. */
  void *cache = memory + -(uintptr_t)memory % 64;
  for (int32_t i = 0; i < tokens; ++i)
    ids[i] = atoll(argv[3 + i]);
  check(qnt_prepacked_load(context, weights, argv[1]));

  for (int count = atoi(argv[2]); count > 0; --count) {
    int32_t last = tokens - 1;
    check(decoder_step(context, cache, weights, ids, tokens, &start, &last,
                       logits));
    start += tokens;
    tokens = 1;
    ids[0] = find_greatest(logits);
    printf("%lld\n", (long long)ids[0]);
  }

  qnt_context_destroy(context);
  qnt_prepacked_destroy(weights);
  free(memory);
  free(ids);
  return 0;
}
