//===- Prepacked.cpp - Weights in kernel layouts, by fingerprint ----------===//

#include "Cuda.h"

#include <algorithm>
#include <cinttypes>

using namespace qnt::runtime;

namespace {
struct Entry {
  uint64_t key;
  Allocation buffer;
  int64_t extent;
};
} // namespace

/// Entries sorted by key.
struct qnt_prepacked {
  Entry *entries = nullptr;
  size_t count = 0;

  Entry *end() const { return entries + count; }
  Entry *lowerBound(uint64_t key) const {
    return std::partition_point(entries, end(),
                                [&](const Entry &e) { return e.key < key; });
  }
  Entry *find(uint64_t key) const {
    Entry *entry = lowerBound(key);
    return entry != end() && entry->key == key ? entry : nullptr;
  }
};

static qnt_status failOnNull(qnt_context *context) {
  return fail(context, QNT_INVALID_ARGUMENT,
              "the prepacked weights are NULL; pass the result of "
              "qnt_prepacked_create()");
}

static qnt_status find(qnt_context *context, const qnt_prepacked *prepacked,
                       uint64_t key, Entry *&entry) {
  if (!prepacked)
    return failOnNull(context);
  entry = prepacked->find(key);
  if (entry)
    return QNT_OK;
  return fail(context, QNT_INVALID_ARGUMENT,
              "the prepacked weights have no layout with fingerprint "
              "%016" PRIx64 "; fill them with this function's own _prepack",
              key);
}

/// Takes over `fresh`'s buffer, and frees that of any entry that it replaces.
static qnt_status store(qnt_context *context, qnt_prepacked *prepacked,
                        Entry fresh) {
  if (Entry *old = prepacked->find(fresh.key)) {
    old->buffer.release();
    *old = fresh;
    return QNT_OK;
  }
  void *grown =
      std::realloc(prepacked->entries, (prepacked->count + 1) * sizeof(Entry));
  if (!grown) {
    fresh.buffer.release();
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
    prepacked->entries[i].buffer.release();
  std::free(prepacked->entries);
  destroy(prepacked);
}

size_t qnt_prepacked_bytes(const qnt_prepacked *prepacked) {
  size_t bytes = 0;
  for (size_t i = 0; i < prepacked->count; ++i)
    bytes += prepacked->entries[i].buffer.bytes;
  return bytes;
}

qnt_status qnt_rt_prepacked_reserve(qnt_context *context,
                                    qnt_prepacked *prepacked, uint64_t key,
                                    int64_t memory, int64_t bytes,
                                    void **data) {
  if (!prepacked)
    return failOnNull(context);
  // Staying in place keeps captured CUDA graphs valid when weights are updated.
  if (Entry *old = prepacked->find(key);
      old && old->buffer.bytes == size_t(bytes) && old->buffer.isAlive()) {
    *data = old->buffer.data;
    return QNT_OK;
  }
  Allocation buffer;
  if (qnt_status status = buffer.reset(context, qnt_memory(memory), bytes))
    return status;
  *data = buffer.data;
  return store(context, prepacked, {key, buffer, 0});
}

qnt_status qnt_rt_prepacked_set_extent(qnt_context *context,
                                       qnt_prepacked *prepacked, uint64_t key,
                                       int64_t extent) {
  return prepacked ? store(context, prepacked, {key, {}, extent})
                   : failOnNull(context);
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
