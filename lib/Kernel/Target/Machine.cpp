//===- Machine.cpp - The CPU or the GPU that a module is for --------------===//

#include "Machine.h"

#include "mlir/IR/Diagnostics.h"

using namespace mlir;
using namespace mlir::qnt;

FailureOr<CpuTarget> qnt::getHostCpu(TargetAttr target, Location loc) {
  StringRef name = target.isGpu()            ? "generic"
                   : target.getCpu().empty() ? "native"
                                             : target.getCpu();
  Expected<CpuTarget> cpu = CpuTarget::create(name, target.getTriple());
  if (!cpu)
    return emitError(loc, toString(cpu.takeError()));
  return std::move(*cpu);
}

FailureOr<Machine> qnt::getMachine(TargetAttr target, Location loc) {
  if (!target.isGpu()) {
    FailureOr<CpuTarget> cpu = getHostCpu(target, loc);
    return failed(cpu) ? FailureOr<Machine>() : Machine(std::move(*cpu));
  }
  Expected<GpuTarget> gpu = GpuTarget::create(target.getChip());
  if (!gpu)
    return emitError(loc, toString(gpu.takeError()));
  return Machine(std::move(*gpu));
}
