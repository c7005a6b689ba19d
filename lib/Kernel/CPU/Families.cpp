//===- Families.cpp - The CPU's table of matmul kernels -------------------===//

#include "Families.h"
#include "Costs.h"

using namespace mlir;
using namespace mlir::qnt;

ArrayRef<const CpuFamily *> qnt::getFamilies(const CpuTarget &) {
  static constexpr std::array table = {
      &fmaFamily,         &dotFamily,    &lookupFamily,    &tableFamily,
      &cpuDecodingFamily, &stagedFamily, &stagedDotFamily, &mmlaFamily,
      &bfmmlaFamily,      &dpbf16Family, &amxInt8Family,   &amxBf16Family};
  return table;
}

PanelForm qnt::choosePanelForm(const MatmulProblem &problem,
                               const CpuTarget &cpu) {
  if (problem.rhs->store == StoreKind::PackedBase3)
    return PanelForm::Base3;
  bool takesBytes =
      cpu.convertsF16 &&
      findWhyNoPanels(*problem.rhs, problem.kIsLast, PanelForm::Bytes).empty();
  return takesBytes ? PanelForm::Bytes : PanelForm::Words;
}

SmallVector<KernelAttr> qnt::chooseKernels(MLIRContext *context,
                                           const MatmulProblem &problem,
                                           const CpuTarget &cpu) {
  int64_t most = isAtMost(problem.rows, cpu_costs::mostRowsCompared)
                     ? problem.rows
                     : cpu_costs::mostRowsCompared;
  SmallVector<KernelAttr> kernels;
  auto [family, tiling] = chooseFamily(getFamilies(cpu), problem, cpu, 1);
  for (int64_t rows = 2; rows <= most; ++rows) {
    auto next = chooseFamily(getFamilies(cpu), problem, cpu, rows);
    if (next.first == family)
      continue;
    kernels.push_back(tiling.toAttr(context, family->name, rows - 1));
    std::tie(family, tiling) = next;
  }
  if (problem.rows != dynamicExtent && !family->needsFallback(problem))
    kernels.clear();
  kernels.push_back(tiling.toAttr(context, family->name, 0));
  return kernels;
}

Expr qnt::countTasks(CpuSchedule &schedule, const Product &product, Expr rows,
                     Expr units) {
  constexpr int64_t productsPerElement = 16;
  return schedule.countTasks(product.batches * units,
                             product.batches * rows * product.columns *
                                 product.sizeK / productsPerElement);
}

/// Replaces the prologue by a kernel of its own.
static void computeRowsFirst(CpuSchedule &schedule, StorageMatmulOp op) {
  Emitter &e = schedule.e;
  Exprs lines = getExtents(e, op.getLhsExtents());
  Expr sizeK = lines.pop_back_val(), count = product(e, lines);
  Value buffer =
      memref::AllocOp::create(e, MemRefType::get(dynamicExtent, e.f32),
                              (count * sizeK).to(e.getIndexType()).get());
  ComputedRows rows(e, op);
  Pointer first = getPointer(e, buffer);
  schedule.forEachItem(count, sizeK, 1, [&](Expr line, const Team &) {
    rows.compute(delinearize(line, lines), first + line * sizeK);
  });
  op.getLhsMutable().assign(buffer);
}

/// Checks the experts' indices, and groups the rows if that pays.
static void route(CpuSchedule &schedule, StorageMatmulOp op) {
  constexpr int64_t mostRows = 128;
  Emitter &e = schedule.e;
  Routes given(e, op);
  Pointer fault = schedule.getFault();
  if (given.needTable()) {
    Routes routes =
        Routes::allocateTable(schedule, op, min(given.capacity, mostRows));
    Pointer counts = schedule.allocate(e.i32, routes.countScratch(1));
    schedule.once([&] { routes.sort(Team::alone(e), counts, [] {}, fault); });
  } else {
    schedule.once([&] {
      e.loop(0, given.slots, 1, [&](Expr slot) { given.check(slot, fault); });
    });
  }
  schedule.raiseFault();
  Product(e, op).storeZeros(schedule, e.constant(e.getI1Type(), 0));
}

/// The kernel for the most rows comes first, and each takes what suits it.
void CpuSchedule::emitMatmul(StorageMatmulOp op) {
  ArrayRef<KernelAttr> kernels = op.getPlanAttr().getKernels();
  if (op.getExperts())
    route(*this, op);
  // This family reads each row a stretch at a time, for each of its shares.
  if (op.getLhs().empty() && llvm::any_of(kernels, [](KernelAttr kernel) {
        return kernel.getFamily() == stagedFamily.name;
      }))
    computeRowsFirst(*this, op);
  Expr first = e.index(0);
  while (!kernels.empty()) {
    KernelAttr kernel = kernels.consume_back();
    int64_t fewest = kernels.empty() ? 0 : kernels.back().getUpTo() + 1;
    first = findFamily(getFamilies(cpu), kernel.getFamily())
                ->emit(*this, op, kernel, {first, fewest});
  }
}
