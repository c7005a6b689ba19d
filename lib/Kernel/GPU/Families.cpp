//===- Families.cpp - The GPU's table of matmul kernels -------------------===//

#include "Families.h"

#include "Costs.h"
#include "Kernel/Ops/Matmul/Product.h"
#include "LeftRows.h"

using namespace mlir;
using namespace mlir::qnt;

ArrayRef<const GpuFamily *> qnt::getFamilies(const GpuTarget &) {
  static constexpr std::array table = {
      &rowFamily,       &scaledFamily,  &batchFamily,      &vectorFamily,
      &warpgroupFamily, &prefillFamily, &gpuDecodingFamily};
  return table;
}

SmallVector<KernelAttr> qnt::chooseKernels(MLIRContext *context,
                                           const MatmulProblem &problem,
                                           const GpuTarget &gpu) {
  struct Choice {
    const GpuFamily *family;
    Tiling tiling;
    int64_t upTo;
  };
  // Experts' tiles fill the device as those of one wide matrix would.
  MatmulProblem wide = problem;
  if (problem.experts && problem.columns != dynamicExtent)
    wide.columns *= problem.experts;
  auto choose = [&](int64_t rows) {
    auto [family, tiling] = chooseFamily(getFamilies(gpu), wide, gpu, rows);
    return Choice{family, tiling, rows};
  };
  SmallVector<Choice> choices;
  int64_t known = std::max<int64_t>(problem.rows, 1);
  // Tensor cores take rows in eights, and fuller groups read weights less
  // often.
  if (problem.experts && known > 1)
    known = int64_t(llvm::alignTo(known, 8));
  for (int64_t rows : problem.rows == dynamicExtent
                          ? ArrayRef(gpu_costs::usualRows)
                          : ArrayRef(known)) {
    Choice next = choose(rows);
    // A kernel for more rows serves fewer about as well, unless its tile is
    // larger.
    if (!choices.empty() && choices.back().family == next.family &&
        !choices.back().tiling.isForJustTheseRows &&
        countGroups(choices.back().tiling.rows, 8) ==
            countGroups(next.tiling.rows, 8))
      choices.pop_back();
    choices.push_back(next);
  }
  if (choices.front().family->needsFallback(problem))
    choices.insert(choices.begin(), choose(gpu_costs::mostMemoryBoundRows));
  choices.back().upTo = 0;
  return llvm::map_to_vector(choices, [&](const Choice &choice) {
    return choice.tiling.toAttr(context, choice.family->name, choice.upTo);
  });
}

/// Checks the experts' indices, and makes groups that are one tile each.
static void groupRows(GpuSchedule &schedule, StorageMatmulOp op, Expr capacity,
                      Expr applies) {
  constexpr int64_t sharedWords = 8192, mostThreads = 256;
  Emitter &e = schedule.e;
  Routes routes = Routes::allocateTable(schedule, op, capacity);
  int64_t threads = std::min(
      sharedWords / (routes.experts.getConstant().value_or(sharedWords) | 1),
      mostThreads);
  Pointer fault = schedule.getFault(), counts;
  if (threads < warpSize)
    counts = schedule.allocate(e.i32, routes.countScratch(warpSize));
  threads = std::max<int64_t>(threads / warpSize, 1) * warpSize;
  schedule.launch(applies.toUnsigned(e.i64), threads, [&](Expr, Expr thread) {
    if (!counts)
      counts =
          schedule
              .allocateLargeShared(
                  4 * routes.countScratch(threads).getConstant().value_or(0))
              .as(e.i32);
    routes.sort(
        {threads, thread, nullptr}, counts, [&] { schedule.barrier(); }, fault);
  });
}

static void checkExperts(GpuSchedule &schedule, const Routes &routes,
                         Expr applies) {
  if (applies.getConstant() == 0 || routes.isLenient)
    return;
  Pointer fault = schedule.getFault();
  schedule.forEachItem(
      select(applies, routes.slots, 0), schedule.e.index(1), 1,
      [&](Expr slot, const Team &) { routes.check(slot, fault); });
}

/// Each kernel takes the calls with some number of rows, and those that the
/// kernels after it leave.
void GpuSchedule::emitMatmul(StorageMatmulOp op) {
  ArrayRef<KernelAttr> kernels = op.getPlanAttr().getKernels();
  MatmulProblem problem(op);
  Product product(e, op);
  Expr never = e.constant(e.getI1Type(), 0), isLeft = never, mayBeLeft = never;
  // Kernels load the start of K before they look at its length.
  Expr isEmpty = equal(product.sizeK, 0);
  const std::optional<Routes> &routes = product.routes;
  if (routes) {
    isEmpty = isEmpty | equal(routes->experts, 0) | equal(product.columns, 0);
    checkExperts(*this, *routes, isEmpty);
  }
  SmallVector<CallOffer> offers(kernels.size());
  auto getFamily = [&](size_t index) {
    return findFamily(getFamilies(gpu), kernels[index].getFamily());
  };
  for (size_t index : llvm::reverse(llvm::seq(kernels.size()))) {
    Expr isOffered = product.rows > (index ? kernels[index - 1].getUpTo() : 0);
    if (int64_t most = kernels[index].getUpTo())
      isOffered = isOffered & (product.rows <= most);
    Expr mayBeOffered = isOffered | std::exchange(mayBeLeft, never);
    isOffered = isOffered | std::exchange(isLeft, never);
    CallOffer &offer = offers[index];
    offer = {isOffered & ~isEmpty, mayBeOffered};
    if (!getFamily(index)->needsFallback(problem))
      continue;
    Expr isAccepted = getFamily(index)->accepts(*this, op, kernels[index]);
    offer.applies = offer.applies & isAccepted;
    isLeft = isOffered & ~isAccepted;
    mayBeLeft = mayBeOffered;
  }
  for (auto [index, kernel] : llvm::enumerate(kernels)) {
    if (offers[index].applies.getConstant() == 0)
      continue;
    // Only the row kernel computes its left side, and it comes first.
    if (getFamily(index) != &rowFamily && LeftRows::areComputed(op))
      moveLhsToWorkspace(
          *this, op, product.rows > (index ? kernels[index - 1].getUpTo() : 0));
    // Without a table, the batch kernel checks the indices, which saves a
    // launch.
    if (routes && routes->needTable())
      groupRows(*this, op,
                kernel.getRows() ? e.index(kernel.getRows()) : product.rows,
                offers[index].applies);
    else if (routes && getFamily(index) != &batchFamily &&
             getFamily(index) != &scaledFamily)
      checkExperts(*this, *routes, offers[index].applies);
    getFamily(index)->emit(*this, op, kernel, offers[index]);
  }
  product.storeZeros(*this, isEmpty);
}
