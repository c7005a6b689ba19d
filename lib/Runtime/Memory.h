//===- Memory.h - Host and device memory of the runtime -------------------===//

#ifndef QNT_LIB_RUNTIME_MEMORY_H
#define QNT_LIB_RUNTIME_MEMORY_H

#include "qnt/Runtime/Runtime.h"

#include <cstdlib>
#include <new>

namespace qnt::runtime {

/// Tells CUDA contexts apart. A reset keeps the handle, but not the serial.
struct CudaContextId {
  void *handle = nullptr;
  uint64_t serial = 0;

  bool operator==(const CudaContextId &other) const {
    return handle == other.handle && serial == other.serial;
  }
};

/// Host or device memory that is freed by hand.
struct Allocation {
  void *data = nullptr;
  size_t bytes = 0;
  qnt_memory memory = QNT_HOST;
  CudaContextId owner = {};
  /// The driver's number for it, which no later allocation gets.
  uint64_t serial = 0;

  /// Replaces the memory, and keeps the old one on failure.
  qnt_status reset(qnt_context *context, qnt_memory where, size_t size);
  /// False once its CUDA context is reset. The address may then be another's.
  bool isAlive() const;
  void release();
};

/// What calls on one `qnt_context` need in the host's memory, or in one CUDA
/// context.
struct Scratch {
  /// What kernels report to. See `qnt_rt_fault`.
  Allocation fault;
  Allocation workspace;
  /// Whether a captured CUDA graph may hold the workspace's address.
  bool isCaptured = false;
  Scratch *next = nullptr;
};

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

#endif // QNT_LIB_RUNTIME_MEMORY_H
