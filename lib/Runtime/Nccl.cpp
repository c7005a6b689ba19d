//===- Nccl.cpp - Sums over several GPUs ----------------------------------===//
//
// NCCL is loaded on first use. The program has started MPI, which only carries
// NCCL's id from the first rank to the others.
//
//===----------------------------------------------------------------------===//

#include "Cuda.h"

#include <dlfcn.h>

using namespace qnt::runtime;

namespace {
struct UniqueId {
  char bytes[128];
};

struct Nccl {
  int (*getUniqueId)(UniqueId *id);
  int (*initRank)(void **communicator, int ranks, UniqueId id, int rank);
  int (*allReduce)(const void *from, void *to, size_t count, int type,
                   int reduction, void *communicator, void *stream);
  const char *(*getErrorString)(int result);
};

/// Handles are numbers in MPICH and addresses in Open MPI. Both go in a
/// register.
struct Mpi {
  int (*getRank)(intptr_t world, int *rank);
  int (*getSize)(intptr_t world, int *size);
  int (*broadcast)(void *data, int count, intptr_t type, int root,
                   intptr_t world);
};
} // namespace

static Nccl nccl;
/// One for the process, on the CUDA context of its first call.
static void *communicator;
static CudaContextId owner;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

template <typename Function>
static bool bind(Function &function, void *library, const char *name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function;
}

static qnt_status check(qnt_context *context, int result, const char *action) {
  return result
             ? fail(context, QNT_DEVICE_ERROR,
                    "cannot %s: %s (NCCL error %d); NCCL_DEBUG=WARN says more",
                    action, nccl.getErrorString(result), result)
             : QNT_OK;
}

static intptr_t findHandle(const char *inOpenMpi, intptr_t inMpich) {
  void *address = dlsym(RTLD_DEFAULT, inOpenMpi);
  return address ? reinterpret_cast<intptr_t>(address) : inMpich;
}

static qnt_status start(qnt_context *context) {
  void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (!library || !bind(nccl.getUniqueId, library, "ncclGetUniqueId") ||
      !bind(nccl.initRank, library, "ncclCommInitRank") ||
      !bind(nccl.allReduce, library, "ncclAllReduce") ||
      !bind(nccl.getErrorString, library, "ncclGetErrorString"))
    return fail(context, QNT_NO_DEVICE,
                "ranks on GPUs need NCCL 2; install it, or add its folder to "
                "LD_LIBRARY_PATH (%s)",
                dlerror());
  Mpi mpi{};
  if (!bind(mpi.getRank, RTLD_DEFAULT, "MPI_Comm_rank") ||
      !bind(mpi.getSize, RTLD_DEFAULT, "MPI_Comm_size") ||
      !bind(mpi.broadcast, RTLD_DEFAULT, "MPI_Bcast"))
    return fail(context, QNT_NO_DEVICE,
                "MPI starts NCCL; link its shared library, and call MPI_Init");
  if (mayBeCapturing(context))
    return fail(context, QNT_DEVICE_ERROR,
                "NCCL can't start in a CUDA graph; call the function once "
                "before capturing it");
  intptr_t world = findHandle("ompi_mpi_comm_world", 0x44000000);
  int rank = 0, ranks = 0;
  mpi.getRank(world, &rank);
  mpi.getSize(world, &ranks);
  // The others hear of a failure too, so that none waits for the first rank.
  struct {
    UniqueId id;
    int result;
  } message{};
  if (rank == 0)
    message.result = nccl.getUniqueId(&message.id);
  mpi.broadcast(&message, sizeof(message),
                findHandle("ompi_mpi_byte", 0x4C00010D), 0, world);
  void *made = nullptr;
  int result = message.result ? message.result
                              : nccl.initRank(&made, ranks, message.id, rank);
  communicator = result ? nullptr : made;
  return check(context, result, "start NCCL");
}

qnt_status qnt_rt_nccl_all_reduce(qnt_context *context, const void *from,
                                  void *to, int64_t count, int64_t type,
                                  int64_t reduction) {
  CudaContextId current;
  if (qnt_status status = enterCuda(context, current))
    return status;
  pthread_mutex_lock(&mutex);
  owner = communicator ? owner : current;
  qnt_status status = communicator ? QNT_OK : start(context);
  if (!status &&
      (owner.handle != current.handle || owner.serial != current.serial))
    status = fail(context, QNT_DEVICE_ERROR,
                  "this rank has joined NCCL on another GPU; use one a rank");
  if (!status)
    status = check(context,
                   nccl.allReduce(from, to, count, int(type), int(reduction),
                                  communicator, context->stream),
                   "reduce over the ranks");
  pthread_mutex_unlock(&mutex);
  return status;
}
