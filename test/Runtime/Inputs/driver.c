// A stand-in for libcuda.so.1 with two devices. It runs no kernel, and refuses
// a kernel that was loaded for the other device.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
  InvalidValue = 1,
  UnsupportedPtx = 222,
  InvalidHandle = 400,
  MostBuffers = 64
};

/// What a test may read and set.
int refusesPtx, isCapturing, loads[2], launches[2], unloads, frees, badFrees;

static int contexts[2] = {0, 1};
static int *current;
static uint64_t resets, allocations;
/// A serial of 0 marks a free place.
static struct Buffer {
  void *address;
  uint64_t serial;
} buffers[MostBuffers];

static struct Buffer *find(void *address) {
  for (int i = 0; i < MostBuffers; ++i)
    if (buffers[i].address == address && buffers[i].serial)
      return &buffers[i];
  return NULL;
}

/// As `cudaDeviceReset`, for both devices. Later buffers get the old addresses.
void reset(void) {
  ++resets;
  for (int i = 0; i < MostBuffers; ++i)
    buffers[i].serial = 0;
}

int cuInit(unsigned flags) { return (int)flags; }

int cuGetErrorString(int result, const char **text) {
  *text = result == UnsupportedPtx
              ? "the provided PTX was compiled with an unsupported toolchain"
              : "invalid resource handle";
  return 0;
}

int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute + device;
  return 0;
}

int cuDevicePrimaryCtxRetain(int **context, int device) {
  *context = &contexts[device];
  return 0;
}

int cuCtxGetCurrent(int **context) {
  *context = current;
  return 0;
}

int cuCtxSetCurrent(int *context) {
  current = context;
  return 0;
}

int cuCtxGetDevice(int *device) {
  *device = *current;
  return 0;
}

int cuCtxGetId(const int *context, uint64_t *serial) {
  *serial = 2 * resets + *context;
  return 0;
}

int cuMemAlloc_v2(void **address, size_t bytes) {
  struct Buffer *buffer = buffers;
  while (buffer->serial)
    ++buffer;
  // Only the first bytes are ever written.
  if (!buffer->address)
    buffer->address = malloc(1 << 12);
  buffer->serial = ++allocations;
  *address = buffer->address;
  return 0;
}

int cuMemFree_v2(void *address) {
  struct Buffer *buffer = find(address);
  if (!buffer)
    return ++badFrees;
  buffer->serial = 0;
  ++frees;
  return 0;
}

int cuPointerGetAttribute(uint64_t *serial, int attribute, void *address) {
  struct Buffer *buffer = find(address);
  if (!buffer)
    return InvalidValue;
  *serial = buffer->serial;
  return 0;
}

int cuStreamIsCapturing(void *stream, int *state) {
  *state = isCapturing;
  return 0;
}

int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream) {
  memcpy(to, from, bytes);
  return 0;
}

int cuStreamSynchronize(void *stream) { return 0; }

int cuModuleLoadDataEx(int **module, const char *ptx, unsigned optionCount,
                       int *options, void **values) {
  if (refusesPtx)
    return UnsupportedPtx;
  ++loads[*current];
  *module = current;
  return 0;
}

int cuModuleUnload(int *module) {
  ++unloads;
  return 0;
}

int cuModuleGetFunction(int **function, int *module, const char *name) {
  *function = module;
  return 0;
}

int cuFuncSetAttribute(int *function, int attribute, int value) { return 0; }

int cuLaunchKernelEx(const void *launch, const int *function, void **arguments,
                     void **extra) {
  if (function != current)
    return InvalidHandle;
  ++launches[*current];
  return 0;
}
