//===- Cuda.cpp - The CUDA driver, loaded on first use --------------------===//

#include "Cuda.h"

#include <cstdio>
#include <dlfcn.h>

using namespace qnt::runtime;

static CudaDriver driver;
/// Why the driver can't be used, or empty.
static char driverProblem[256];

static const char *describe(int result) {
  const char *text = nullptr;
  driver.getErrorString(result, &text);
  return text ? text : "unknown error";
}

static void loadDriver() {
  auto report = [](const char *problem) {
    snprintf(driverProblem, sizeof(driverProblem), "%s", problem);
  };
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return report(dlerror());
  auto bind = [&](auto &function, const char *name) {
    using Function = std::remove_reference_t<decltype(function)>;
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function)
      report("the driver is too old");
  };
  bind(driver.init, "cuInit");
  bind(driver.getErrorString, "cuGetErrorString");
  bind(driver.deviceGet, "cuDeviceGet");
  bind(driver.deviceGetAttribute, "cuDeviceGetAttribute");
  bind(driver.primaryContextRetain, "cuDevicePrimaryCtxRetain");
  bind(driver.contextGetCurrent, "cuCtxGetCurrent");
  bind(driver.contextSetCurrent, "cuCtxSetCurrent");
  bind(driver.contextGetDevice, "cuCtxGetDevice");
  bind(driver.memoryAllocate, "cuMemAlloc_v2");
  bind(driver.memoryFree, "cuMemFree_v2");
  bind(driver.pointerGetAttribute, "cuPointerGetAttribute");
  bind(driver.streamIsCapturing, "cuStreamIsCapturing");
  bind(driver.copyAsync, "cuMemcpyAsync");
  bind(driver.streamSynchronize, "cuStreamSynchronize");
  bind(driver.moduleLoad, "cuModuleLoadDataEx");
  bind(driver.moduleUnload, "cuModuleUnload");
  bind(driver.moduleGetFunction, "cuModuleGetFunction");
  bind(driver.functionSetAttribute, "cuFuncSetAttribute");
  bind(driver.launchKernel, "cuLaunchKernelEx");
  if (*driverProblem)
    return;
  driver.contextGetId = reinterpret_cast<decltype(driver.contextGetId)>(
      dlsym(library, "cuCtxGetId"));
  driver.encodeTensorMap = reinterpret_cast<decltype(driver.encodeTensorMap)>(
      dlsym(library, "cuTensorMapEncodeTiled"));
  if (int result = driver.init(0))
    report(describe(result));
}

const CudaDriver &qnt::runtime::getCudaDriver() { return driver; }

qnt_status qnt::runtime::checkCuda(qnt_context *context, int result,
                                   const char *action) {
  constexpr int outOfMemory = 2;
  if (!result)
    return QNT_OK;
  return fail(
      context, result == outOfMemory ? QNT_OUT_OF_MEMORY : QNT_DEVICE_ERROR,
      "cannot %s: %s (CUDA error %d)", action, describe(result), result);
}

/// Fails if the context has been destroyed or reset, and not opened again.
static int identify(CudaContextId &id) {
  return driver.contextGetId ? driver.contextGetId(id.handle, &id.serial) : 0;
}

qnt_status qnt::runtime::enterCuda(qnt_context *context,
                                   CudaContextId &cudaContext) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, loadDriver);
  if (*driverProblem)
    return fail(context, QNT_NO_DEVICE,
                "no GPU: expected an NVIDIA card and its CUDA driver (%s)",
                driverProblem);
  context->usedDevice = true;
  if (!driver.contextGetCurrent(&cudaContext.handle) && cudaContext.handle &&
      !identify(cudaContext))
    return QNT_OK;
  int device = 0, result = 0;
  if (!cudaContext.handle || driver.contextGetDevice(&device))
    result = driver.deviceGet(&device, 0);
  if (!result)
    result = driver.primaryContextRetain(&cudaContext.handle, device);
  if (!result)
    result = driver.contextSetCurrent(cudaContext.handle);
  if (!result)
    result = identify(cudaContext);
  return checkCuda(context, result, "open the GPU");
}

bool qnt::runtime::mayBeCapturing(qnt_context *context) {
  int state = 0;
  return driver.streamIsCapturing(context->stream, &state) || state;
}

qnt_status qnt::runtime::enqueueCopy(qnt_context *context, void *to,
                                     const void *from, size_t bytes) {
  CudaContextId cudaContext;
  if (qnt_status status = enterCuda(context, cudaContext))
    return status;
  return checkCuda(context, driver.copyAsync(to, from, bytes, context->stream),
                   "copy GPU memory");
}

static qnt_status synchronize(qnt_context *context) {
  return checkCuda(context, driver.streamSynchronize(context->stream),
                   "finish the GPU's work");
}

qnt_status qnt_check(qnt_context *context) {
  if (!context->usedDevice)
    return QNT_OK;
  CudaContextId cudaContext;
  if (qnt_status status = enterCuda(context, cudaContext))
    return status;
  Scratch *scratch = findScratch(context, cudaContext);
  if (!scratch)
    return synchronize(context);
  void *record = scratch->fault.data;
  qnt_rt_bad_index found = {}, clear = {};
  qnt_status status = qnt_cuda_copy(context, &found, record, sizeof(found));
  if (!status && found.subject)
    status = qnt_cuda_copy(context, record, &clear, sizeof(clear));
  return status ? status : reportFault(context, found);
}

static qnt_status query(qnt_context *context, int attribute, int &value) {
  CudaContextId cudaContext;
  if (qnt_status status = enterCuda(context, cudaContext))
    return status;
  int device = 0;
  int result = driver.contextGetDevice(&device);
  if (!result)
    result = driver.deviceGetAttribute(&value, attribute, device);
  return checkCuda(context, result, "query the GPU");
}

qnt_status qnt_cuda_capability(qnt_context *context, int *capability) {
  constexpr int majorAttribute = 75, minorAttribute = 76;
  int major = 0, minor = 0;
  qnt_status status = query(context, majorAttribute, major);
  if (!status)
    status = query(context, minorAttribute, minor);
  *capability = major * 10 + minor;
  return status;
}

qnt_status qnt_rt_cuda_multiprocessors(qnt_context *context, int64_t *count) {
  constexpr int countAttribute = 16;
  int value = 0;
  qnt_status status = query(context, countAttribute, value);
  *count = value;
  return status;
}

qnt_status qnt_cuda_allocate(qnt_context *context, size_t bytes,
                             void **buffer) {
  CudaContextId cudaContext;
  if (qnt_status status = enterCuda(context, cudaContext))
    return status;
  return checkCuda(context, driver.memoryAllocate(buffer, bytes ? bytes : 1),
                   "allocate GPU memory");
}

void qnt_cuda_free(void *buffer) {
  if (buffer)
    driver.memoryFree(buffer);
}

qnt_status qnt_cuda_copy(qnt_context *context, void *to, const void *from,
                         size_t bytes) {
  if (qnt_status status = qnt_rt_copy(context, QNT_CUDA, to, from, bytes))
    return status;
  return context->usedDevice ? synchronize(context) : QNT_OK;
}
