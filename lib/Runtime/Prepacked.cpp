//===- Prepacked.cpp - Weights in kernel layouts, by fingerprint ----------===//

#include "Prepacked.h"
#include "Cuda.h"

#include <algorithm>
#include <cinttypes>
#include <utility>

using namespace qnt::runtime;

qnt_status qnt::runtime::failOnNullWeights(qnt_context *context) {
  return fail(context, QNT_INVALID_ARGUMENT,
              "the prepacked weights are NULL; pass the result of "
              "qnt_prepacked_create()");
}

static qnt_status find(qnt_context *context, const qnt_prepacked *prepacked,
                       uint64_t key, Entry *&entry) {
  if (!prepacked)
    return failOnNullWeights(context);
  entry = prepacked->find(key);
  if (entry)
    return QNT_OK;
  return fail(
      context, QNT_INVALID_ARGUMENT,
      "the prepacked weights have no layout with fingerprint "
      "%016" PRIx64
      "; fill them with this function's own _prepack, or if their file is for "
      "another version or target, write it again with quant-compile --weights",
      key);
}

qnt_status qnt::runtime::store(qnt_context *context, qnt_prepacked *prepacked,
                               Entry fresh) {
  if (Entry *old = prepacked->find(fresh.key)) {
    old->release();
    *old = fresh;
    return QNT_OK;
  }
  void *grown =
      std::realloc(prepacked->entries, (prepacked->count + 1) * sizeof(Entry));
  if (!grown) {
    fresh.release();
    return fail(context, QNT_OUT_OF_MEMORY, "cannot grow prepacked weights");
  }
  prepacked->entries = static_cast<Entry *>(grown);
  Entry *place = prepacked->lowerBound(fresh.key);
  std::move_backward(place, prepacked->end(), prepacked->end() + 1);
  *place = fresh;
  ++prepacked->count;
  return QNT_OK;
}

qnt_prepacked *qnt_prepacked_create() { return create<qnt_prepacked>(); }

void qnt_prepacked_destroy(qnt_prepacked *prepacked) {
  if (!prepacked)
    return;
  for (size_t i = 0; i < prepacked->count; ++i)
    prepacked->entries[i].release();
  if (prepacked->slab)
    prepacked->slab->leave();
  std::free(prepacked->entries);
  destroy(prepacked);
}

size_t qnt_prepacked_bytes(const qnt_prepacked *prepacked) {
  size_t bytes = 0;
  for (size_t i = 0; i < prepacked->count; ++i)
    bytes += prepacked->entries[i].buffer.bytes;
  return bytes;
}

static qnt_status placeInSlab(qnt_context *context, Slab *&slab, size_t bytes,
                              Entry &entry) {
  constexpr size_t cacheLine = 64;
  if (!slab || slab->taken + bytes > Slab::bytes) {
    auto *fresh = create<Slab>();
    if (!fresh)
      return fail(context, QNT_OUT_OF_MEMORY, "cannot allocate %zu bytes",
                  bytes);
    if (qnt_status status =
            fresh->memory.reset(context, QNT_HOST, Slab::bytes)) {
      destroy(fresh);
      return status;
    }
    if (Slab *full = std::exchange(slab, fresh))
      full->leave();
  }
  entry.buffer = {static_cast<char *>(slab->memory.data) + slab->taken, bytes};
  entry.slab = slab;
  ++slab->users;
  slab->taken += (bytes + cacheLine - 1) & ~(cacheLine - 1);
  return QNT_OK;
}

qnt_status qnt_rt_prepacked_reserve(qnt_context *context,
                                    qnt_prepacked *prepacked, uint64_t key,
                                    int64_t memory, int64_t bytes,
                                    void **data) {
  if (!prepacked)
    return failOnNullWeights(context);
  // Staying in place keeps captured CUDA graphs valid when weights are updated.
  if (Entry *old = prepacked->find(key);
      old && old->buffer.bytes == size_t(bytes) && old->buffer.isAlive() &&
      !(old->slab && old->slab->isFile)) {
    *data = old->buffer.data;
    return QNT_OK;
  }
  Entry fresh{key, {}, 0};
  // A few small weights aren't worth a huge page.
  bool isShared = memory == QNT_HOST && size_t(bytes) <= Slab::bytes / 4 &&
                  qnt_prepacked_bytes(prepacked) >= Slab::bytes / 8;
  if (qnt_status status =
          isShared ? placeInSlab(context, prepacked->slab, bytes, fresh)
                   : fresh.buffer.reset(context, qnt_memory(memory), bytes))
    return status;
  *data = fresh.buffer.data;
  return store(context, prepacked, fresh);
}

qnt_status qnt_rt_prepacked_set_extent(qnt_context *context,
                                       qnt_prepacked *prepacked, uint64_t key,
                                       int64_t extent) {
  return prepacked ? store(context, prepacked, {key, {}, extent})
                   : failOnNullWeights(context);
}

qnt_status qnt_rt_prepacked_data(qnt_context *context,
                                 const qnt_prepacked *prepacked, uint64_t key,
                                 void **data) {
  Entry *entry = nullptr;
  qnt_status status = find(context, prepacked, key, entry);
  if (!entry)
    return status;
  const Allocation &buffer = entry->buffer;
  *data = buffer.data;
  CudaContextId current;
  if (buffer.memory == QNT_CUDA)
    status = enterCuda(context, current);
  if (status || buffer.owner == current || buffer.isAlive())
    return status;
  return fail(context, QNT_INVALID_ARGUMENT,
              "the prepacked weights were lost when their CUDA context was "
              "reset; prepack them again");
}

qnt_status qnt_rt_prepacked_extent(qnt_context *context,
                                   const qnt_prepacked *prepacked, uint64_t key,
                                   int64_t *extent) {
  Entry *entry = nullptr;
  qnt_status status = find(context, prepacked, key, entry);
  if (entry)
    *extent = entry->extent;
  return status;
}
