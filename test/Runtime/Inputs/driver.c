// A stand-in for libcuda.so.1 with two devices. It runs no kernel, and refuses
// a kernel that was loaded for the other device.

#include <stdlib.h>
#include <string.h>

enum { UnsupportedPtx = 222, InvalidHandle = 400 };

/// What a test may read and set.
int refusesPtx, loads[2], launches[2];

static int contexts[2] = {0, 1};
static int *current;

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

int cuMemAlloc_v2(void **buffer, size_t bytes) {
  *buffer = malloc(bytes);
  return 0;
}

int cuMemFree_v2(void *buffer) {
  free(buffer);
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

int cuModuleUnload(int *module) { return 0; }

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
