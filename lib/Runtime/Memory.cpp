//===- Memory.cpp - Allocations, and the workspace of a context -----------===//

#include "Cuda.h"

#include <sys/mman.h>

using namespace qnt::runtime;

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

/// Zero if no allocation has this address.
static uint64_t findSerial(void *deviceAddress) {
  constexpr int bufferId = 7;
  uint64_t serial = 0;
  getCudaDriver().pointerGetAttribute(&serial, bufferId, deviceAddress);
  return serial;
}

qnt_status Allocation::reset(qnt_context *context, qnt_memory where,
                             size_t size) {
  Allocation fresh{nullptr, size, where};
  if (where == QNT_CUDA) {
    qnt_status status = enterCuda(context, fresh.owner);
    if (!status)
      status = qnt_cuda_allocate(context, size, &fresh.data);
    if (status)
      return status;
    fresh.serial = findSerial(fresh.data);
  } else {
    fresh.data = allocateHost(size);
    if (!fresh.data)
      return fail(context, QNT_OUT_OF_MEMORY, "cannot allocate %zu bytes",
                  size);
  }
  release();
  *this = fresh;
  return QNT_OK;
}

bool Allocation::isAlive() const {
  return memory == QNT_HOST || findSerial(data) == serial;
}

void Allocation::release() {
  if (memory == QNT_HOST)
    std::free(data);
  else if (isAlive())
    qnt_cuda_free(data);
  *this = {};
}

Scratch *qnt::runtime::findScratch(qnt_context *context, CudaContextId owner) {
  Scratch *scratch = context->scratch;
  while (scratch && !(scratch->fault.owner == owner))
    scratch = scratch->next;
  return scratch;
}

static qnt_status failToAllocate(qnt_context *context) {
  return fail(context, QNT_OUT_OF_MEMORY, "cannot allocate a workspace");
}

static qnt_status getScratch(qnt_context *context, qnt_memory memory,
                             Scratch *&scratch) {
  static constexpr qnt_rt_bad_index clear = {};
  CudaContextId owner;
  if (qnt_status status =
          memory == QNT_CUDA ? enterCuda(context, owner) : QNT_OK)
    return status;
  scratch = findScratch(context, owner);
  if (scratch)
    return QNT_OK;
  scratch = create<Scratch>();
  if (!scratch)
    return failToAllocate(context);
  qnt_status status = scratch->fault.reset(context, memory, sizeof(clear));
  if (!status)
    status = qnt_rt_copy(context, memory, scratch->fault.data, &clear,
                         sizeof(clear));
  if (status) {
    scratch->fault.release();
    destroy(scratch);
    return status;
  }
  scratch->next = context->scratch;
  context->scratch = scratch;
  return QNT_OK;
}

static qnt_status reserve(qnt_context *context, qnt_memory memory, size_t bytes,
                          Scratch *&scratch) {
  if (qnt_status status = getScratch(context, memory, scratch))
    return status;
  if (bytes <= scratch->workspace.bytes)
    return QNT_OK;
  if (!scratch->isCaptured)
    return scratch->workspace.reset(context, memory, bytes);
  // A graph may be replayed at any time, so its workspace is only retired.
  Allocation larger;
  if (qnt_status status = larger.reset(context, memory, bytes))
    return status;
  auto *retired = create<Scratch>();
  if (!retired) {
    larger.release();
    return failToAllocate(context);
  }
  retired->workspace = scratch->workspace;
  retired->next = context->retired;
  context->retired = retired;
  scratch->workspace = larger;
  scratch->isCaptured = false;
  return QNT_OK;
}

qnt_status qnt_context_reserve(qnt_context *context, qnt_memory memory,
                               size_t bytes) {
  if (memory != QNT_HOST && memory != QNT_CUDA)
    return fail(context, QNT_INVALID_ARGUMENT,
                "expected QNT_HOST or QNT_CUDA, but got %d", int(memory));
  Scratch *scratch = nullptr;
  return reserve(context, memory, bytes, scratch);
}

qnt_status qnt_rt_workspace(qnt_context *context, int64_t memory, int64_t bytes,
                            void **workspace) {
  Scratch *scratch = nullptr;
  if (qnt_status status = reserve(context, qnt_memory(memory), bytes, scratch))
    return status;
  if (memory == QNT_CUDA && !scratch->isCaptured)
    scratch->isCaptured = mayBeCapturing(context);
  *workspace = scratch->workspace.data;
  return QNT_OK;
}

qnt_status qnt_rt_fault(qnt_context *context, int64_t memory, void **record) {
  Scratch *scratch = nullptr;
  qnt_status status = getScratch(context, qnt_memory(memory), scratch);
  if (!status)
    *record = scratch->fault.data;
  return status;
}
