//===- Context.cpp - Threads, checks and errors of a context --------------===//

#include "Context.h"
#include "Cores.h"
#include "Cuda.h"

#include <algorithm>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstring>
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

qnt_context *qnt_context_create() {
  auto *context = create<qnt_context>();
  if (context)
    context->threads = countDefaultThreads();
  return context;
}

void qnt_context_destroy(qnt_context *context) {
  if (!context)
    return;
  for (Scratch *list : {context->scratch, context->retired}) {
    while (list) {
      list->workspace.release();
      list->fault.release();
      destroy(std::exchange(list, list->next));
    }
  }
  destroy(context);
}

qnt_status qnt_context_set_threads(qnt_context *context, int threads) {
  if (threads < 0 || threads > ThreadPool::maxThreads)
    return fail(context, QNT_INVALID_ARGUMENT,
                "expected 1 to %d threads, or 0 for one a core, but got %d",
                ThreadPool::maxThreads, threads);
  context->threads = threads ? threads : countDefaultThreads();
  context->pool.resize(context->threads);
  return QNT_OK;
}

void qnt_context_set_stream(qnt_context *context, void *stream) {
  context->stream = stream;
}

const char *qnt_context_error(const qnt_context *context) {
  return context->error;
}

qnt_status qnt_rt_stream(qnt_context *context, int64_t memory, void **stream) {
  *stream = memory == QNT_CUDA ? context->stream : nullptr;
  // This makes a CUDA context current, which a user's kernel expects.
  int64_t unused = 0;
  return memory == QNT_CUDA ? qnt_rt_cuda_multiprocessors(context, &unused)
                            : QNT_OK;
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

void qnt_rt_with_team(qnt_context *context, qnt_rt_team team, int threads,
                      void (*job)(void *), void *data) {
  threads = std::min(threads, ThreadPool::maxThreads);
  int own = std::exchange(context->threads, threads);
  context->pool.borrow(team, threads, job, data);
  context->threads = own;
}

void qnt_rt_set_profiler(qnt_context *context, qnt_rt_profiler profiler,
                         void *state) {
  context->profiler = profiler;
  context->profilerState = state;
}

qnt_status qnt_rt_mark(qnt_context *context, const char *label, int64_t bytes) {
  if (context->profiler)
    context->profiler(context->profilerState, label, bytes);
  return QNT_OK;
}

qnt_status qnt_rt_set_float_modes(qnt_context *context) {
  context->floatModes.emplace();
  return QNT_OK;
}

qnt_status qnt_rt_restore_float_modes(qnt_context *context) {
  context->floatModes.reset();
  return QNT_OK;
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

qnt_status qnt_rt_check_overlap(qnt_context *context, int64_t written,
                                int64_t count, const qnt_rt_span *spans) {
  auto getKind = [](int64_t value) { return value < 0 ? "output" : "input"; };
  auto getNumber = [](int64_t value) { return value < 0 ? ~value : value; };
  for (const qnt_rt_span *a = spans; a < spans + written; ++a)
    for (const qnt_rt_span *b = a + 1; b < spans + count; ++b)
      if (a->address < b->address + b->bytes &&
          b->address < a->address + a->bytes && a->bytes && b->bytes)
        return fail(context, QNT_INVALID_ARGUMENT,
                    "%s %" PRId64 " is written, but overlaps %s %" PRId64
                    "; give it memory of its own",
                    getKind(a->value), getNumber(a->value), getKind(b->value),
                    getNumber(b->value));
  return QNT_OK;
}

qnt_status qnt::runtime::reportFault(qnt_context *context,
                                     const qnt_rt_bad_index &found) {
  if (!found.subject)
    return QNT_OK;
  if (found.extent == QNT_RT_ASSERTION)
    return found.index
               ? fail(context, QNT_INVALID_ARGUMENT,
                      "the cf.assert at line %" PRId64 " failed", found.index)
               : fail(context, QNT_INVALID_ARGUMENT,
                      "a cf.assert in a linalg op failed");
  if (found.subject == QNT_RT_START)
    return fail(context, QNT_INVALID_ARGUMENT,
                "an update: rows from %" PRId64
                " on don't fit; expected 0 <= start <= %" PRId64,
                found.index, found.extent - 1);
  if (found.subject == QNT_RT_LENGTH)
    return fail(context, QNT_INVALID_ARGUMENT,
                "an attention: length %" PRId64
                " is out of range; expected 0 <= length <= %" PRId64,
                found.index, found.extent - 1);
  return fail(context, QNT_INVALID_ARGUMENT,
              "a select, gather, scatter or extract: index %" PRId64
              " is out of range; expected 0 <= index < %" PRId64,
              found.index, found.extent);
}

qnt_status qnt_rt_raise_fault(qnt_context *context) {
  Scratch *scratch = findScratch(context, {});
  if (!scratch)
    return QNT_OK;
  auto *record = static_cast<qnt_rt_bad_index *>(scratch->fault.data);
  return reportFault(context, std::exchange(*record, {}));
}
