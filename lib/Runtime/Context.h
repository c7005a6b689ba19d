//===- Context.h - The state behind a qnt_context -------------------------===//
//
// The runtime uses nothing from the C++ library that needs linking, so that a C
// compiler can link it.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_RUNTIME_CONTEXT_H
#define QNT_LIB_RUNTIME_CONTEXT_H

#include "ThreadPool.h"
#include "qnt/Runtime/Internal.h"

#include <cstdlib>
#include <new>

namespace qnt::runtime {

/// Host or device memory that is freed by hand.
struct Allocation {
  void *data = nullptr;
  size_t bytes = 0;
  qnt_memory memory = QNT_HOST;

  /// Replaces the memory, and keeps the old one on failure.
  qnt_status reset(qnt_context *context, qnt_memory where, size_t size);
  void release();
};

/// Fails if a kernel found a bad index.
qnt_status reportFault(qnt_context *context, const qnt_rt_bad_index &found);

/// Records a message in the context and returns `status`.
[[gnu::format(printf, 3, 4)]] qnt_status
fail(qnt_context *context, qnt_status status, const char *format, ...);

template <typename T>
T *create() {
  void *memory = nullptr;
  return posix_memalign(&memory, 64, sizeof(T)) ? nullptr : new (memory) T();
}

template <typename T>
void destroy(T *object) {
  object->~T();
  std::free(object);
}

} // namespace qnt::runtime

struct qnt_context {
  qnt::runtime::ThreadPool pool;
  int threads = 1;
  void *stream = nullptr;
  bool usedDevice = false;
  /// Indexed by `qnt_memory`.
  qnt::runtime::Allocation workspace[2];
  /// What kernels report to, indexed by `qnt_memory`. See `qnt_rt_fault`.
  qnt::runtime::Allocation fault[2];
  char error[1024] = "";
};

#endif // QNT_LIB_RUNTIME_CONTEXT_H
