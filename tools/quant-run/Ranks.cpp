//===- Ranks.cpp - This process among those that mpirun started -----------===//

#include "Ranks.h"

#include "mlir/Dialect/DLTI/DLTI.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "llvm/Support/DynamicLibrary.h"

using namespace mlir;
using namespace mlir::qnt;
using llvm::sys::DynamicLibrary;

static bool isForOpenMpi(ModuleOp module) {
  FailureOr<Attribute> name = dlti::query(module, {"MPI:Implementation"});
  return succeeded(name) &&
         *name == StringAttr::get(module.getContext(), "OpenMPI");
}

template <typename... Parameters>
static auto findFunction(DynamicLibrary library, const char *name) {
  return reinterpret_cast<int (*)(Parameters...)>(
      library.getAddressOfSymbol(name));
}

Error Ranks::join(ModuleOp module) {
  auto grids = module.getOps<shard::GridOp>();
  if (grids.empty())
    return Error::success();
  bool isOpenMpi = isForOpenMpi(module);
  DynamicLibrary library;
  for (const char *name : {isOpenMpi ? "libmpi.so.40" : "libmpich.so.12",
                           isOpenMpi ? "libmpi.so.40" : "libmpi.so.12"})
    if (!library.isValid())
      library = DynamicLibrary::getPermanentLibrary(name);
  if (!library.isValid())
    return makeError("this program is split for {0}, which isn't installed; "
                     "install it, or split with mpi={1}",
                     isOpenMpi ? "Open MPI" : "MPICH",
                     isOpenMpi ? "mpich" : "openmpi");

  constexpr intptr_t mpichWorld = 0x44000000;
  intptr_t world = isOpenMpi
                       ? reinterpret_cast<intptr_t>(
                             library.getAddressOfSymbol("ompi_mpi_comm_world"))
                       : mpichWorld;
  findFunction<int *, char ***>(library, "MPI_Init")(nullptr, nullptr);
  findFunction<intptr_t, int *>(library, "MPI_Comm_rank")(world, &rank);
  findFunction<intptr_t, int *>(library, "MPI_Comm_size")(world, &size);
  finalize = findFunction<>(library, "MPI_Finalize");
  int64_t wanted = countElements((*grids.begin()).getShape()).value_or(0);
  if (size == wanted)
    return Error::success();
  leave();
  return makeError("this program is split for {0} ranks, but {1} started; run "
                   "it with {2}'s mpirun -n {0}",
                   wanted, size, isOpenMpi ? "Open MPI" : "MPICH");
}

void Ranks::leave() const {
  if (finalize)
    finalize();
}
