//===- GpuSchedule.cpp - Launches over a GPU's threads --------------------===//

#include "GpuSchedule.h"

#include "AttentionKernels.h"
#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "Runtime/Internal.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t usualThreads = 256;

static Value toIndex(Expr value) {
  return value.to(value.getEmitter().getIndexType()).get();
}

Expr SharedArray::load(Expr index) const {
  Emitter &e = index.getEmitter();
  return e.wrap(memref::LoadOp::create(e, buffer, toIndex(index)));
}

void SharedArray::store(Expr index, Expr value) const {
  memref::StoreOp::create(index.getEmitter(), value.get(), buffer,
                          toIndex(index));
}

void GpuSchedule::launchEarly(Expr blocks, int64_t threads, Body body) {
  bool overlaps =
      gpu.hasDependentLaunch &&
      (followsLaunch ||
       std::any_of(std::make_reverse_iterator(e.getInsertionPoint()),
                   std::make_reverse_iterator(e.getBlock()->begin()),
                   [](Operation &op) { return isa<gpu::LaunchOp>(op); }));
  Value one = toIndex(e.index(1)), gridSize = toIndex(blocks);
  auto launchOp = gpu::LaunchOp::create(e, gridSize, one, one,
                                        toIndex(e.index(threads)), one, one);
  kernelBody = &launchOp.getBody().front();
  wait = nullptr;
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToStart(kernelBody);
  Expr block = e.index(e.wrap(launchOp.getBlockIds().x));
  Expr thread = e.index(e.wrap(launchOp.getThreadIds().x));
  if (overlaps)
    launchOp->setAttr(dependentLaunchAttrName, e.getUnitAttr());
  body(block, thread);
  gpu::TerminatorOp::create(e);
}

void GpuSchedule::awaitPreviousKernel() {
  if (!kernelBody->getParentOp()->hasAttr(dependentLaunchAttrName))
    return;
  gpu.waitForPreviousKernel(e);
  wait = &*std::prev(e.getInsertionPoint());
}

void GpuSchedule::prefetchEarly(function_ref<SmallVector<Pointer>()> locate) {
  if (!wait)
    return;
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPoint(wait);
  for (const Pointer &place : locate())
    gpu.prefetch(place);
}

void GpuSchedule::admitNextKernel() {
  if (gpu.hasDependentLaunch)
    gpu.launchDependents(e);
}

void GpuSchedule::launch(Expr blocks, int64_t threads, Body body,
                         Body prefetch) {
  launchEarly(blocks, threads, [&](Expr block, Expr thread) {
    if (prefetch && kernelBody->getParentOp()->hasAttr(dependentLaunchAttrName))
      prefetch(block, thread);
    // A matmul, which prefetches, admits the next kernel only after its own
    // wait. Before that, the next one's blocks would take room that it needs.
    if (!prefetch)
      admitNextKernel();
    awaitPreviousKernel();
    if (prefetch)
      admitNextKernel();
    body(block, thread);
  });
}

Expr GpuSchedule::countMultiprocessors() {
  return e.wrap(HostCudaMultiprocessorsOp::create(e, e.i64).getResult());
}

Pointer GpuSchedule::locateMap(Pointer maps, size_t index) {
  return maps + index * qnt_rt_cuda_map_bytes;
}

Pointer GpuSchedule::encodeTensorMaps(ArrayRef<TiledMatrix> matrices) {
  Type type = LLVM::LLVMArrayType::get(e.i8, 4 * qnt_rt_cuda_map_bytes);
  // A launch copies its arguments, so one slot serves all.
  if (!maps)
    maps = Pointer(e.wrap(allocateOnStack(e, type)), e.i8);
  for (auto [index, matrix] : llvm::enumerate(matrices)) {
    SmallVector<Value> arguments = {locateMap(maps, index).getAddress().get(),
                                    matrix.data.getAddress().get()};
    for (Operand number : std::initializer_list<Operand>{
             matrix.data.getElementType().getIntOrFloatBitWidth() / 8,
             matrix.length, matrix.stride, matrix.lines, matrix.tileLength,
             matrix.tileLines, matrix.isSwizzled})
      arguments.push_back(e.index(number).get());
    HostCudaMapOp::create(e, TypeRange(), arguments);
  }
  return maps;
}

SharedArray GpuSchedule::allocateShared(Type element, int64_t count) {
  auto space = e.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup);
  return {
      cast<gpu::LaunchOp>(kernelBody->getParentOp())
          .addWorkgroupAttribution(
              MemRefType::get(count, element, AffineMap(), space), e.getLoc())};
}

Pointer GpuSchedule::allocateLargeShared(int64_t bytes) {
  constexpr int64_t alignment = 1024;
  auto launchOp = cast<gpu::LaunchOp>(kernelBody->getParentOp());
  {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPoint(launchOp);
    launchOp.getDynamicSharedMemorySizeMutable().assign(
        e.constant(e.i32, bytes + alignment).get());
  }
  auto space = e.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup);
  Value memory = gpu::DynamicSharedMemoryOp::create(
      e, MemRefType::get(ShapedType::kDynamic, e.i8, AffineMap(), space));
  Expr start = e.wrap(memref::ExtractAlignedPointerAsIndexOp::create(e, memory))
                   .to(e.i32);
  Value address = LLVM::IntToPtrOp::create(
      e,
      e.getType<LLVM::LLVMPointerType>(unsigned(NVVM::NVVMMemorySpace::Shared)),
      ((start + (alignment - 1)) & -alignment).get());
  return Pointer(e.wrap(address), e.i8).aligned();
}

void GpuSchedule::fitBlocksOnMultiprocessor(int64_t blocks) {
  kernelBody->getParentOp()->setAttr(residentAttrName,
                                     e.getI32IntegerAttr(int(blocks)));
}

void GpuSchedule::formClusters(int64_t blocks) {
  kernelBody->getParentOp()->setAttr(
      clusterAttrName, e.getDenseI32ArrayAttr({int(blocks), 1, 1}));
}

void GpuSchedule::barrier() { gpu::BarrierOp::create(e); }

int64_t GpuSchedule::getTeamSize(Expr items, Expr elements) const {
  // Few items can't fill the GPU, so all that counts is how soon each is done.
  bool areFew = items.getConstant().value_or(INT64_MAX) <= gpu.multiprocessors;
  int64_t perThread = areFew ? 4 : 2 * getRunLanes();
  int64_t size = elements.getConstant().value_or(usualThreads * perThread);
  return std::clamp<int64_t>(llvm::PowerOf2Ceil(size / perThread), 1,
                             areFew ? 1024 : usualThreads);
}

void GpuSchedule::forEachRun(ArrayRef<Expr> extents, ArrayRef<int64_t> cell,
                             function_ref<void(const Run &)> body) {
  Grid grid(extents, cell);
  Expr runs = grid.size();
  launchEarly(ceilDiv(runs, usualThreads), usualThreads,
              [&](Expr block, Expr thread) {
                admitNextKernel();
                Expr index = block * usualThreads + thread;
                e.when(index < runs, [&] {
                  Run run = makeRun(grid.getOrigin(index), cell.back(),
                                    extents.back(), cell.back());
                  awaitPreviousKernel();
                  body(run);
                });
              });
}

Expr GpuSchedule::reduceInTeam(Expr value, Combine combine, Expr thread,
                               int64_t teamSize) {
  // Threads exchange whole words.
  if (Type type = value.getElementType(); type.getIntOrFloatBitWidth() < 32) {
    auto combineWords = [&](Expr a, Expr b) {
      return combine(a.toUnsigned(type), b.toUnsigned(type)).toUnsigned(e.i32);
    };
    return reduceInTeam(value.toUnsigned(e.i32), combineWords, thread, teamSize)
        .toUnsigned(type);
  }
  auto reduceLanes = [&](int64_t count) {
    for (int64_t mask = count / 2; mask > 0; mask /= 2)
      value = combine(value, gpu.shuffleXor(value, mask));
  };
  reduceLanes(std::min(teamSize, warpSize));
  int64_t warps = teamSize / warpSize;
  if (warps <= 1)
    return value;
  SharedArray partials = allocateShared(value.getElementType(), warpSize);
  e.when(equal(thread % warpSize, 0),
         [&] { partials.store(thread / warpSize, value); });
  barrier();
  // Some lanes repeat a warp if their number is no power of two.
  auto lanes = int64_t(llvm::PowerOf2Ceil(warps));
  value =
      partials.load(thread / teamSize * warps + min(thread % lanes, warps - 1));
  reduceLanes(lanes);
  return value;
}

Expr GpuSchedule::findGreatest(Expr value, const Team &team) {
  // A smaller team may share its block.
  if (!gpu.hasTensorCores || team.size < usualThreads)
    return team.reduce(value, [](Expr a, Expr b) { return max(a, b); });
  SharedArray partials = allocateShared(e.i32, warpSize);
  value = gpu.findGreatest(value);
  e.when(equal(team.member % warpSize, 0),
         [&] { partials.store(team.member / warpSize, value); });
  barrier();
  return gpu.findGreatest(partials.load(team.member % (team.size / warpSize)));
}

Team GpuSchedule::getTeam(Expr thread, int64_t size) {
  return {size, thread % size,
          [this, thread, size](Expr value, Combine combine) {
            return reduceInTeam(value, combine, thread, size);
          },
          [this, thread, size](Expr value, int64_t member) {
            return gpu.shuffleIndex(value, (size < warpSize
                                                ? thread / size * size + member
                                                : e.index(member))
                                               .to(e.i32));
          }};
}

void GpuSchedule::forEachItem(Expr items, Expr, int64_t teamSize,
                              function_ref<void(Expr, const Team &)> body) {
  int64_t threads = std::max(teamSize, teamSize <= warpSize ? usualThreads
                                                            : usualThreads / 2);
  int64_t teams = threads / teamSize;
  launchEarly(ceilDiv(items, teams), threads, [&](Expr block, Expr thread) {
    admitNextKernel();
    // Spare teams repeat the last item, so every thread reaches each exchange.
    Expr item = min(block * teams + thread / teamSize, items - 1);
    Team team = getTeam(thread, teamSize);
    awaitPreviousKernel();
    body(item, team);
  });
}

void GpuSchedule::emitAttention(StorageAttentionOp op) {
  Attention attention(e, op);
  attention.withChecks(*this, [&] {
    Expr isTaken = suitsTensorCores(gpu, attention)
                       ? emitMmaAttention(*this, attention)
                       : e.constant(e.getI1Type(), 0);
    emitScalarAttention(*this, attention, ~isTaken);
  });
}

Pointer GpuSchedule::getFault() { return getFaultIn(QNT_CUDA); }
