//===- Context.cpp - Threads, workspace and errors of a context -----------===//

#include "Context.h"
#include "Cuda.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <sched.h>
#include <sys/mman.h>
#include <utility>

using namespace qnt::runtime;

qnt_status qnt::runtime::fail(qnt_context *context, qnt_status status,
                              const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context->error, sizeof(context->error), format, arguments);
  va_end(arguments);
  return status;
}

/// Large buffers ask for huge pages: streaming weights is bound by the TLB
/// without them.
static void *allocateHost(size_t bytes) {
  constexpr size_t hugePage = size_t(2) << 20;
  bool isLarge = bytes >= hugePage / 2 && bytes < SIZE_MAX / 2;
  size_t alignment = isLarge ? hugePage : 64;
  if (isLarge)
    bytes = (bytes + hugePage - 1) & ~(hugePage - 1);
  void *data = nullptr;
  if (posix_memalign(&data, alignment, bytes ? bytes : 1))
    return nullptr;
  if (isLarge)
    madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

qnt_status Allocation::reset(qnt_context *context, qnt_memory where,
                             size_t size) {
  void *fresh = nullptr;
  if (where == QNT_CUDA) {
    if (qnt_status status = qnt_cuda_allocate(context, size, &fresh))
      return status;
  } else {
    fresh = allocateHost(size);
    if (!fresh)
      return fail(context, QNT_OUT_OF_MEMORY, "cannot allocate %zu bytes",
                  size);
  }
  release();
  *this = {fresh, size, where};
  return QNT_OK;
}

void Allocation::release() {
  if (memory == QNT_CUDA)
    qnt_cuda_free(data);
  else
    std::free(data);
  *this = {};
}

static int countAvailableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores))
    return 1;
  return CPU_COUNT(&cores);
}

qnt_context *qnt_context_create() {
  auto *context = create<qnt_context>();
  if (context)
    context->threads = countAvailableCores();
  return context;
}

void qnt_context_destroy(qnt_context *context) {
  if (!context)
    return;
  for (Allocation &workspace : context->workspace)
    workspace.release();
  for (Allocation &record : context->fault)
    record.release();
  destroy(context);
}

qnt_status qnt_context_set_threads(qnt_context *context, int threads) {
  if (threads < 0 || threads > ThreadPool::maxThreads)
    return fail(context, QNT_INVALID_ARGUMENT,
                "expected 1 to %d threads, or 0 for one a core, but got %d",
                ThreadPool::maxThreads, threads);
  context->threads = threads ? threads : countAvailableCores();
  context->pool.resize(context->threads);
  return QNT_OK;
}

void qnt_context_set_stream(qnt_context *context, void *stream) {
  context->stream = stream;
}

qnt_status qnt_context_reserve(qnt_context *context, qnt_memory memory,
                               size_t bytes) {
  if (memory != QNT_HOST && memory != QNT_CUDA)
    return fail(context, QNT_INVALID_ARGUMENT,
                "expected QNT_HOST or QNT_CUDA, but got %d", int(memory));
  // This too must be allocated before a graph is captured.
  void *record = nullptr;
  if (qnt_status status = qnt_rt_fault(context, memory, &record))
    return status;
  Allocation &workspace = context->workspace[memory];
  return bytes > workspace.bytes ? workspace.reset(context, memory, bytes)
                                 : QNT_OK;
}

const char *qnt_context_error(const qnt_context *context) {
  return context->error;
}

qnt_status qnt_rt_threads(qnt_context *context, int64_t *threads) {
  *threads = context->threads;
  return QNT_OK;
}

qnt_status qnt_rt_parallel(qnt_context *context, qnt_rt_task body,
                           void *closure, int64_t tasks) {
  if (tasks > 1)
    context->pool.resize(context->threads);
  context->pool.run(body, closure, tasks);
  return QNT_OK;
}

qnt_status qnt_rt_workspace(qnt_context *context, int64_t memory, int64_t bytes,
                            void **workspace) {
  qnt_status status = qnt_context_reserve(context, qnt_memory(memory), bytes);
  *workspace = context->workspace[memory].data;
  return status;
}

qnt_status qnt_rt_copy(qnt_context *context, int64_t memory, void *to,
                       const void *from, int64_t bytes) {
  if (bytes == 0 || to == from)
    return QNT_OK;
  if (memory == QNT_CUDA)
    return enqueueCopy(context, to, from, bytes);
  std::memcpy(to, from, bytes);
  return QNT_OK;
}

qnt_status qnt_rt_read(qnt_context *context, int64_t memory, const void *buffer,
                       int64_t index, int64_t bytes, int64_t *bits) {
  const char *element = static_cast<const char *>(buffer) + index * bytes;
  *bits = 0;
  return memory == QNT_CUDA
             ? qnt_cuda_copy(context, bits, element, bytes)
             : qnt_rt_copy(context, memory, bits, element, bytes);
}

qnt_status qnt_rt_fail_extent(qnt_context *context, const char *claim,
                              int64_t actual, int64_t expected) {
  return fail(context, QNT_INVALID_ARGUMENT, "%s %" PRId64 ", but is %" PRId64,
              claim, expected, actual);
}

qnt_status qnt_rt_fault(qnt_context *context, int64_t memory, void **record) {
  static constexpr qnt_rt_bad_index clear = {};
  Allocation &fault = context->fault[memory];
  qnt_status status = QNT_OK;
  if (!fault.data) {
    status = fault.reset(context, qnt_memory(memory), sizeof(clear));
    if (!status)
      status = qnt_rt_copy(context, memory, fault.data, &clear, sizeof(clear));
  }
  *record = fault.data;
  return status;
}

qnt_status qnt::runtime::reportFault(qnt_context *context,
                                     const qnt_rt_bad_index &found) {
  if (!found.isSet)
    return QNT_OK;
  if (found.extent == QNT_RT_ASSERTION)
    return found.index
               ? fail(context, QNT_INVALID_ARGUMENT,
                      "the cf.assert at line %" PRId64 " failed", found.index)
               : fail(context, QNT_INVALID_ARGUMENT,
                      "a cf.assert in a linalg op failed");
  return fail(context, QNT_INVALID_ARGUMENT,
              "a select, gather or extract: index %" PRId64
              " is out of range; expected 0 <= index < %" PRId64,
              found.index, found.extent);
}

qnt_status qnt_rt_raise_fault(qnt_context *context) {
  auto *record = static_cast<qnt_rt_bad_index *>(context->fault[QNT_HOST].data);
  return reportFault(context, std::exchange(*record, {}));
}
