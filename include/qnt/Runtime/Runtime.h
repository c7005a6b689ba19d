/*===- Runtime.h - What a program needs to call compiled code -----*- C -*-===*/

#ifndef QNT_RUNTIME_RUNTIME_H
#define QNT_RUNTIME_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* On anything but QNT_OK, qnt_context_error() has the cause. */
typedef enum qnt_status {
  QNT_OK = 0,
  QNT_INVALID_ARGUMENT = 1,
  QNT_OUT_OF_MEMORY = 2,
  QNT_NO_DEVICE = 3,
  QNT_DEVICE_ERROR = 4,
  QNT_UNSUPPORTED_CPU = 5
} qnt_status;

typedef enum qnt_memory { QNT_HOST = 0, QNT_CUDA = 1 } qnt_memory;

/* Holds the threads, the stream, the workspace and the last error. Threads
 * that call at once use one each. */
typedef struct qnt_context qnt_context;

/* Returns NULL if there is no memory. */
qnt_context *qnt_context_create(void);
void qnt_context_destroy(qnt_context *context);

/* Sets how many threads a CPU call uses, the caller included, and starts them.
 * The default, and 0, is one for each of the process's cores, within the CPU
 * quota of its cgroup. */
qnt_status qnt_context_set_threads(qnt_context *context, int threads);

/* Sets the CUstream or cudaStream_t that GPU calls launch on. */
void qnt_context_set_stream(qnt_context *context, void *stream);

/* Grows the workspace to `bytes`, as given by a generated `f_workspace`. */
qnt_status qnt_context_reserve(qnt_context *context, qnt_memory memory,
                               size_t bytes);

/* The text of the last error. Valid until the next call on the context. */
const char *qnt_context_error(const qnt_context *context);

/* Waits for the context's GPU work and reports any error that it met. */
qnt_status qnt_check(qnt_context *context);

/* Weights in kernel layouts, filled by a generated `f_prepack` and read by
 * `f_prepacked`. Any number of threads may read one at once. */
typedef struct qnt_prepacked qnt_prepacked;

/* Returns NULL if there is no memory. */
qnt_prepacked *qnt_prepacked_create(void);
void qnt_prepacked_destroy(qnt_prepacked *prepacked);
size_t qnt_prepacked_bytes(const qnt_prepacked *prepacked);

/* Adds the weights in a file that `quant-compile --weights` wrote. Those for a
 * CPU are mapped, so the file must not change in place while they are used. */
qnt_status qnt_prepacked_load(qnt_context *context, qnt_prepacked *prepacked,
                              const char *path);

/* Device memory, for programs that have no CUDA code of their own. Copies are
 * ordered on the context's stream and wait for their end. */
qnt_status qnt_cuda_capability(qnt_context *context, int *capability);
qnt_status qnt_cuda_allocate(qnt_context *context, size_t bytes, void **buffer);
void qnt_cuda_free(void *buffer);
qnt_status qnt_cuda_copy(qnt_context *context, void *to, const void *from,
                         size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* QNT_RUNTIME_RUNTIME_H */
