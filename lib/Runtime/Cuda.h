//===- Cuda.h - The CUDA driver, loaded on first use ----------------------===//

#ifndef QNT_LIB_RUNTIME_CUDA_H
#define QNT_LIB_RUNTIME_CUDA_H

#include "Context.h"

namespace qnt::runtime {

/// The driver's `CUlaunchConfig`.
struct CudaLaunch {
  struct Attribute {
    int kind;
    alignas(8) int value[16];
  };

  unsigned grid[3], block[3], sharedBytes;
  void *stream;
  Attribute *attributes;
  unsigned attributeCount;
};

/// The part of the driver API that we call. Handles and device addresses are
/// `void *`, and 0 is success.
struct CudaDriver {
  int (*init)(unsigned flags);
  int (*getErrorString)(int result, const char **text);
  int (*deviceGet)(int *device, int ordinal);
  int (*deviceGetAttribute)(int *value, int attribute, int device);
  int (*primaryContextRetain)(void **context, int device);
  int (*contextGetCurrent)(void **context);
  int (*contextSetCurrent)(void *context);
  int (*contextGetDevice)(int *device);
  int (*memoryAllocate)(void **buffer, size_t bytes);
  int (*memoryFree)(void *buffer);
  int (*pointerGetAttribute)(void *value, int attribute, void *buffer);
  int (*streamIsCapturing)(void *stream, int *state);
  int (*copyAsync)(void *to, const void *from, size_t bytes, void *stream);
  int (*streamSynchronize)(void *stream);
  int (*moduleLoad)(void **module, const void *image, unsigned optionCount,
                    int *options, void **values);
  int (*moduleUnload)(void *module);
  int (*moduleGetFunction)(void **function, void *module, const char *name);
  int (*functionSetAttribute)(void *function, int attribute, int value);
  int (*launchKernel)(const CudaLaunch *launch, void *function,
                      void **arguments, void **extra);
  /// These are null before CUDA 12.
  int (*contextGetId)(void *context, uint64_t *serial);
  int (*encodeTensorMap)(void *map, int type, unsigned rank, const void *data,
                         const uint64_t *extents, const uint64_t *strides,
                         const unsigned *box, const unsigned *steps,
                         int interleave, int swizzle, int promotion, int fill);
};

/// Valid once `enterCuda` has succeeded.
const CudaDriver &getCudaDriver();

/// Loads the driver and gives the thread's CUDA context. A thread without one
/// gets the primary context of the first device.
qnt_status enterCuda(qnt_context *context, CudaContextId &cudaContext);

/// Whether work on the context's stream may be going into a graph.
bool mayBeCapturing(qnt_context *context);

/// Turns a driver result into a status, with "cannot <action>" as its message.
qnt_status checkCuda(qnt_context *context, int result, const char *action);

qnt_status enqueueCopy(qnt_context *context, void *to, const void *from,
                       size_t bytes);

} // namespace qnt::runtime

#endif // QNT_LIB_RUNTIME_CUDA_H
