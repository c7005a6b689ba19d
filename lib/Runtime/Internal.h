//===- Internal.h - What compiled code calls ------------------------------===//
//
// Each function takes the context first, returns a status, and gives any result
// through its last argument. `qnt.host.call` relies on that shape.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_RUNTIME_INTERNAL_H
#define QNT_LIB_RUNTIME_INTERNAL_H

#include "qnt/Runtime/Runtime.h"

extern "C" {

using qnt_rt_task = void (*)(void *closure, int64_t task);

/// Fails unless the CPU has these bits of `cpuFeatures`.
qnt_status qnt_rt_require_cpu(qnt_context *context, uint64_t features);
qnt_status qnt_rt_threads(qnt_context *context, int64_t *threads);
qnt_status qnt_rt_parallel(qnt_context *context, qnt_rt_task body,
                           void *closure, int64_t tasks);
/// Runs a function on so many threads, the caller's among them. OpenMP's
/// `GOMP_parallel` is one.
using qnt_rt_team = void (*)(void (*function)(void *), void *data,
                             unsigned threads, unsigned flags);
/// Calls `job`, whose kernels run on a host's threads in place of the pool's.
void qnt_rt_with_team(qnt_context *context, qnt_rt_team team, int threads,
                      void (*job)(void *), void *data);
/// Gives null for the host's memory.
qnt_status qnt_rt_stream(qnt_context *context, int64_t memory, void **stream);
qnt_status qnt_rt_workspace(qnt_context *context, int64_t memory, int64_t bytes,
                            void **workspace);
qnt_status qnt_rt_copy(qnt_context *context, int64_t memory, void *to,
                       const void *from, int64_t bytes);
/// Over all of MPI's ranks, on the context's stream. `type` and `reduction` are
/// NCCL's numbers. The process's first call starts NCCL.
qnt_status qnt_rt_nccl_all_reduce(qnt_context *context, const void *from,
                                  void *to, int64_t count, int64_t type,
                                  int64_t reduction);
/// Gives the bits of one element, and first waits for any GPU work.
qnt_status qnt_rt_read(qnt_context *context, int64_t memory, const void *buffer,
                       int64_t index, int64_t bytes, int64_t *bits);

/// Hears that the kernel of this label starts, and that any earlier one is
/// over. `bytes` are those that it reads and writes.
using qnt_rt_profiler = void (*)(void *state, const char *label, int64_t bytes);
void qnt_rt_set_profiler(qnt_context *context, qnt_rt_profiler profiler,
                         void *state);
/// Calls the context's profiler, if it has one.
qnt_status qnt_rt_mark(qnt_context *context, const char *label, int64_t bytes);

/// One of the caller's buffers. `value` is its input's number, or the
/// complement of its output's.
struct qnt_rt_span {
  uintptr_t address;
  int64_t bytes, value;
};
/// Fails if one of the first `written` spans overlaps any other.
qnt_status qnt_rt_check_overlap(qnt_context *context, int64_t written,
                                int64_t count, const qnt_rt_span *spans);

/// These enclose a function that computes floats outside its kernels.
qnt_status qnt_rt_set_float_modes(qnt_context *context);
qnt_status qnt_rt_restore_float_modes(qnt_context *context);

/// Fails with "<claim> <expected>, but is <actual>".
qnt_status qnt_rt_fail_extent(qnt_context *context, const char *claim,
                              int64_t actual, int64_t expected);

/// What an index is for, which picks the text of its error.
enum qnt_rt_subject : uint8_t { QNT_RT_INDEX = 1, QNT_RT_START, QNT_RT_LENGTH };
/// All zeros, until a kernel finds an index that isn't under `extent`.
struct qnt_rt_bad_index {
  int64_t subject, index, extent;
};
/// As `extent`, it stands for a failed assertion. `index` is then its line in
/// the source, or 0.
#define QNT_RT_ASSERTION INT64_C(-1)

/// Gives the context's record in host or in device memory.
qnt_status qnt_rt_fault(qnt_context *context, int64_t memory, void **record);
/// Fails if the host's record is set, and clears it. `qnt_check` does that for
/// the device's.
qnt_status qnt_rt_raise_fault(qnt_context *context);

/// A `qnt_prepacked` maps fingerprints to buffers and to dynamic extents.
qnt_status qnt_rt_prepacked_reserve(qnt_context *context,
                                    qnt_prepacked *prepacked, uint64_t key,
                                    int64_t memory, int64_t bytes, void **data);
qnt_status qnt_rt_prepacked_data(qnt_context *context,
                                 const qnt_prepacked *prepacked, uint64_t key,
                                 void **data);
qnt_status qnt_rt_prepacked_set_extent(qnt_context *context,
                                       qnt_prepacked *prepacked, uint64_t key,
                                       int64_t extent);
qnt_status qnt_rt_prepacked_extent(qnt_context *context,
                                   const qnt_prepacked *prepacked, uint64_t key,
                                   int64_t *extent);

/// Each buffer and each dynamic extent of a value is an entry, in that order.
constexpr uint64_t qnt_rt_prepacked_key(uint64_t fingerprint, uint64_t entry,
                                        qnt_memory memory) {
  return fingerprint + entry + (uint64_t(memory) << 32);
}

using qnt_rt_sink = void (*)(void *state, const void *data, size_t bytes);
/// Gives `sink` the bytes of a file that `qnt_prepacked_load` puts in `memory`.
qnt_status qnt_rt_prepacked_write(qnt_context *context,
                                  const qnt_prepacked *prepacked,
                                  int64_t memory, qnt_rt_sink sink,
                                  void *state);

/// A kernel's name (`bytes` is negative), or a constant's data.
struct qnt_rt_cuda_symbol {
  const void *data;
  int64_t bytes;
};

/// The device side of one compiled module.
struct qnt_rt_cuda_image {
  const char *ptx;
  const qnt_rt_cuda_symbol *symbols;
  int64_t symbolCount;
  /// The runtime's list of copies, one for each CUDA context. Starts as null.
  void *loaded;
};

/// Gives a symbol's function handle or device address, loading the whole image
/// on its first use in the current CUDA context.
qnt_status qnt_rt_cuda_find(qnt_context *context, qnt_rt_cuda_image *image,
                            int64_t symbol, void **handle);
void qnt_rt_cuda_unload(qnt_rt_cuda_image *image);
qnt_status qnt_rt_cuda_multiprocessors(qnt_context *context, int64_t *count);

enum : uint8_t { qnt_rt_cuda_map_bytes = 128 };
/// Writes the tensor map of a matrix, unless that has no lines. Elements have
/// 1, 2 or 8 bytes. It needs `qnt_rt_cuda_multiprocessors` to have succeeded.
qnt_status qnt_rt_cuda_map(qnt_context *context, void *map, const void *data,
                           int64_t elementBytes, int64_t length, int64_t stride,
                           int64_t lines, int64_t tileLength, int64_t tileLines,
                           int64_t isSwizzled);
/// A kernel that `overlaps` waits for the one before it by itself.
qnt_status qnt_rt_cuda_launch(qnt_context *context, void *kernel,
                              int64_t blocks, int64_t threads,
                              int64_t sharedBytes, int64_t overlaps,
                              void **arguments);
}

#endif // QNT_LIB_RUNTIME_INTERNAL_H
