//===- CudaImage.cpp - Loading and launching generated PTX ----------------===//

#include "Cuda.h"

#include <cstdio>
#include <cstring>

using namespace qnt::runtime;

namespace {
/// An image as loaded into one CUDA context.
struct LoadedImage {
  /// A byte that lives as long as the CUDA context, and so as all below.
  Allocation witness;
  /// Whether a captured graph may hold a kernel or a constant.
  std::atomic<bool> isCaptured{false};
  void *module = nullptr;
  void **handles = nullptr;
  LoadedImage *next = nullptr;
};
} // namespace

static void unload(const qnt_rt_cuda_image &image, LoadedImage *loaded) {
  if (!loaded->isCaptured && loaded->witness.isAlive()) {
    for (int64_t i = 0; loaded->handles && i < image.symbolCount; ++i)
      if (image.symbols[i].bytes >= 0)
        qnt_cuda_free(loaded->handles[i]);
    if (loaded->module)
      getCudaDriver().moduleUnload(loaded->module);
    loaded->witness.release();
  }
  std::free(static_cast<void *>(loaded->handles));
  destroy(loaded);
}

static qnt_status loadModule(qnt_context *context, const char *ptx,
                             void *&module) {
  constexpr int errorLog = 5, errorLogSize = 6, unsupportedPtx = 222;
  char log[512] = "";
  int options[] = {errorLog, errorLogSize};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's convention.
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log))};
  int result = getCudaDriver().moduleLoad(&module, ptx, 2, options, values);
  char action[768];
  snprintf(
      action, sizeof(action), "load the kernels; %s (%s)",
      result == unsupportedPtx
          ? "the driver is too old for their PTX, so update it or compile with "
            "an older --chip"
          : "they must be compiled with --chip for this GPU or an older one",
      log);
  return checkCuda(context, result, action);
}

static qnt_status load(qnt_context *context, const qnt_rt_cuda_image &image,
                       LoadedImage &loaded) {
  loaded.handles =
      static_cast<void **>(std::calloc(image.symbolCount + 1, sizeof(void *)));
  if (!loaded.handles)
    return fail(context, QNT_OUT_OF_MEMORY, "cannot load the kernels");
  qnt_status status = loaded.witness.reset(context, QNT_CUDA, 1);
  if (!status && *image.ptx)
    status = loadModule(context, image.ptx, loaded.module);
  for (int64_t i = 0; !status && i < image.symbolCount; ++i) {
    auto [data, bytes] = image.symbols[i];
    void *&handle = loaded.handles[i];
    if (bytes < 0) {
      int result = getCudaDriver().moduleGetFunction(
          &handle, loaded.module, static_cast<const char *>(data));
      status = checkCuda(context, result, "find a kernel");
      continue;
    }
    status = qnt_cuda_allocate(context, bytes, &handle);
    if (!status)
      status = qnt_cuda_copy(context, handle, data, bytes);
  }
  return status;
}

static LoadedImage *find(qnt_rt_cuda_image &image, CudaContextId cudaContext) {
  auto *loaded = static_cast<LoadedImage *>(
      __atomic_load_n(&image.loaded, __ATOMIC_ACQUIRE));
  while (loaded && !(loaded->witness.owner == cudaContext))
    loaded = loaded->next;
  return loaded;
}

static qnt_status loadOnce(qnt_context *context, qnt_rt_cuda_image &image,
                           CudaContextId cudaContext) {
  if (find(image, cudaContext))
    return QNT_OK;
  auto *loaded = create<LoadedImage>();
  if (!loaded)
    return fail(context, QNT_OUT_OF_MEMORY, "cannot load the kernels");
  if (qnt_status status = load(context, image, *loaded)) {
    unload(image, loaded);
    return status;
  }
  loaded->next = static_cast<LoadedImage *>(image.loaded);
  __atomic_store_n(&image.loaded, static_cast<void *>(loaded),
                   __ATOMIC_RELEASE);
  return QNT_OK;
}

qnt_status qnt_rt_cuda_find(qnt_context *context, qnt_rt_cuda_image *image,
                            int64_t symbol, void **handle) {
  CudaContextId cudaContext;
  if (qnt_status status = enterCuda(context, cudaContext))
    return status;
  if (!find(*image, cudaContext)) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    qnt_status status = loadOnce(context, *image, cudaContext);
    pthread_mutex_unlock(&mutex);
    if (status)
      return status;
  }
  LoadedImage *loaded = find(*image, cudaContext);
  if (!loaded->isCaptured && mayBeCapturing(context))
    loaded->isCaptured = true;
  *handle = loaded->handles[symbol];
  return QNT_OK;
}

void qnt_rt_cuda_unload(qnt_rt_cuda_image *image) {
  while (auto *loaded = static_cast<LoadedImage *>(image->loaded)) {
    image->loaded = loaded->next;
    unload(*image, loaded);
  }
}

qnt_status qnt_rt_cuda_map(qnt_context *context, void *map, const void *data,
                           int64_t elementBytes, int64_t length, int64_t stride,
                           int64_t lines, int64_t tileLength, int64_t tileLines,
                           int64_t isSwizzled) {
  if (lines == 0)
    return QNT_OK;
  if (lines > INT32_MAX)
    return qnt_rt_fail_extent(context, "a matmul's rows must be at most", lines,
                              INT32_MAX);
  if (!getCudaDriver().encodeTensorMap)
    return fail(context, QNT_NO_DEVICE,
                "the driver is too old for sm_90a; expected one for CUDA 12");
  constexpr int u8 = 0, u16 = 1, u64 = 4, swizzle128 = 3, promote128 = 2;
  const uint64_t extents[] = {uint64_t(length), uint64_t(lines)},
                 strides[] = {uint64_t(stride * elementBytes)};
  const unsigned box[] = {unsigned(tileLength), unsigned(tileLines)},
                 steps[] = {1, 1};
  alignas(qnt_rt_cuda_map_bytes) char aligned[qnt_rt_cuda_map_bytes];
  int result = getCudaDriver().encodeTensorMap(
      aligned,
      elementBytes == 1   ? u8
      : elementBytes == 2 ? u16
                          : u64,
      2, data, extents, strides, box, steps, /*interleave=*/0,
      isSwizzled ? swizzle128 : 0, promote128, /*fill=*/0);
  std::memcpy(map, aligned, sizeof(aligned));
  return checkCuda(context, result, "describe a matrix to the copy engine");
}

qnt_status qnt_rt_cuda_launch(qnt_context *context, void *kernel,
                              int64_t blocks, int64_t threads,
                              int64_t sharedBytes, int64_t overlaps,
                              void **arguments) {
  // If a call's first kernel has no work, the next one waits in its place.
  context->mustWait |= !overlaps;
  if (blocks == 0)
    return QNT_OK;
  overlaps = !context->mustWait;
  context->mustWait = false;
  if (blocks > INT32_MAX)
    return qnt_rt_fail_extent(
        context, "the GPU's count of thread blocks must be at most", blocks,
        INT32_MAX);
  constexpr int programmaticStreamSerialization = 6, mostSharedBytes = 8;
  // Of 48 KiB, a kernel's static arrays may take a part.
  constexpr int64_t sharedWithoutAsking = 44 << 10;
  if (sharedBytes > sharedWithoutAsking)
    if (int result = getCudaDriver().functionSetAttribute(
            kernel, mostSharedBytes, int(sharedBytes)))
      return checkCuda(
          context, result,
          "get a kernel's shared memory; compile with --chip for this GPU");
  CudaLaunch::Attribute overlap{programmaticStreamSerialization, {1}};
  CudaLaunch launch{{unsigned(blocks), 1, 1},
                    {unsigned(threads), 1, 1},
                    unsigned(sharedBytes),
                    context->stream,
                    &overlap,
                    /*attributeCount=*/overlaps != 0};
  int result = getCudaDriver().launchKernel(&launch, kernel, arguments,
                                            /*extra=*/nullptr);
  return checkCuda(context, result, "launch a kernel");
}
