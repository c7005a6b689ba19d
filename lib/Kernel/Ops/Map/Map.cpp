//===- Map.cpp - Kernels of elementwise ops and reductions ----------------===//

#include "Body.h"
#include "Kernel/Ops/Kernels.h"
#include "ScalarOps.h"
#include "Search.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
class MapKernel {
public:
  MapKernel(StorageMapOp op, Schedule &schedule);
  void emit();

private:
  /// The op that adds a term to the only output, if terms may come in any
  /// order.
  Operation *findCombiner();
  bool reducesAlongLines();
  /// Whether few terms change the outputs, as in an argmax.
  bool isSearch();
  Search getSearch();
  /// Carries values through the reductions from loop `first` up to `end`.
  Exprs reduce(Run run, size_t first, size_t end, const Exprs &initial,
               function_ref<Exprs(const Run &, const Exprs &)> step) const;
  void store(size_t output, const Run &run, Expr values) const;
  void emitAcrossLanes(Operation *combiner);
  void emitLaneByLane(int64_t lanes);
  void emitSearch();

  StorageMapOp op;
  Schedule &schedule;
  Emitter &e;
  /// The outputs' axes, and how many they are.
  Exprs loops, shape;
  size_t rank;
  Body body;
  SmallVector<Pointer> outputs;
};
} // namespace

MapKernel::MapKernel(StorageMapOp op, Schedule &schedule)
    : op(op), schedule(schedule), e(schedule.e),
      loops(getExtents(e, op.getExtents())),
      shape(getExtents(e, op.getExtents().drop_back(op.getReductions()))),
      rank(op.getExtents().size() - op.getReductions()), body(e, op, loops) {
  for (Value output : op.getOutputs())
    outputs.push_back(getPointer(e, output).streaming());
}

Operation *MapKernel::findCombiner() {
  Block &block = op.getBody().front();
  Operation *combiner = block.getTerminator()->getOperand(0).getDefiningOp();
  if (outputs.size() != 1 || !combiner || !block.getArgument(0).hasOneUse() ||
      *block.getArgument(0).user_begin() != combiner ||
      !combiner->hasOneUse() || !arith::getNeutralElement(combiner))
    return nullptr;
  Type type = combiner->getResult(0).getType();
  return type.isF32() || type.isF64() || isa<IntegerType>(type) ? combiner
                                                                : nullptr;
}

bool MapKernel::isSearch() {
  return op.getReductions() && e.target.lanes > 1 && !body.hasChecks() &&
         Search::applies(op.getBody().front(), outputs.size());
}

Search MapKernel::getSearch() {
  return {e, body, op.getBody().front(), outputs.size()};
}

bool MapKernel::reducesAlongLines() {
  AffineExpr last = e.getAffineDimExpr(loops.size() - 1);
  auto endsWith = [&](AffineExpr loop) {
    return llvm::any_of(
        llvm::drop_begin(op.getMaps().getAsValueRange<AffineMapAttr>()),
        [&](AffineMap map) {
          return map.getNumResults() && map.getResults().back() == loop;
        });
  };
  return shape.back().getConstant() == 1 || endsWith(last);
}

Exprs MapKernel::reduce(
    Run run, size_t first, size_t end, const Exprs &initial,
    function_ref<Exprs(const Run &, const Exprs &)> step) const {
  if (first == end)
    return step(run, initial);
  return e.loop(0, loops[first], 1, initial, [&](Expr at, const Exprs &sofar) {
    run.position[first] = at;
    return reduce(run, first + 1, end, sofar, step);
  });
}

void MapKernel::store(size_t output, const Run &run, Expr values) const {
  (outputs[output] + linearize(e, run.position, shape))
      .store(values, run.count);
}

void MapKernel::emitAcrossLanes(Operation *combiner) {
  size_t last = loops.size() - 1;
  int64_t lanes =
      body.shortenRuns(last, schedule.chooseRunLanes(loops[last], 1));
  Expr items = product(e, shape),
       terms = product(e, ArrayRef(loops).drop_front(rank));
  Type type = combiner->getResult(0).getType();
  auto combine = [&](Expr a, Expr b) {
    return toMemory(emitScalarOp(e, combiner, {hold(a, type), hold(b, type)}),
                    type);
  };
  std::optional<TypedAttr> neutral = arith::getNeutralElement(combiner);
  assert(neutral && "expected a combiner");
  schedule.forEachItem(
      items, terms, schedule.getTeamSize(items, loops[last]),
      [&](Expr item, const Team &team) {
        Run place{delinearize(item, shape), 1, e.index(1), 1}, line = place;
        line.position.resize(loops.size(), e.index(0));
        Expr none =
            toMemory(e.wrap(arith::ConstantOp::create(e, *neutral)), type)
                .splat(lanes);
        Expr sums = reduce(
            line, rank, last, {none},
            [&](const Run &outer, const Exprs &before) {
              return e.loop(team.member * lanes, loops[last], team.size * lanes,
                            before, [&](Expr at, const Exprs &sofar) {
                              Exprs position = outer.position;
                              position[last] = at;
                              Run run =
                                  makeRun(position, lanes, loops[last], lanes);
                              return Exprs{run.fillTail(
                                  body.compute(run, last, sofar)[0], sofar[0])};
                            });
            })[0];
        Expr total = team.reduce(foldLanes(sums, combine), combine);
        store(0, place, combine(body.load(0, line, last), total));
      });
}

// Each lane keeps the order of its own terms.
void MapKernel::emitLaneByLane(int64_t lanes) {
  // With more, some lane changes in too many steps.
  constexpr int64_t mostLanesToSkip = 8;
  size_t axis = shape.size() - 1;
  Shape cell(shape.size(), 1);
  cell.back() = body.shortenRuns(axis, lanes);
  schedule.forEachRun(shape, cell, [&](const Run &place) {
    Run run = place;
    run.position.resize(loops.size(), e.index(0));
    Exprs initial;
    if (loops.size() == shape.size())
      schedule.prefetchEarly([&] { return body.locateInputs(place.position); });
    for (size_t index : llvm::seq(op.getReductions() ? outputs.size() : 0))
      initial.push_back(body.load(index, run, axis).splat(run.lanes));
    bool skips = run.lanes > 1 && run.lanes <= mostLanesToSkip && isSearch();
    Exprs results = reduce(run, rank, rank + op.getReductions() - skips,
                           initial, [&](const Run &at, const Exprs &sofar) {
                             return skips ? getSearch().downColumns(
                                                at, axis, loops.back(), sofar)
                                          : body.compute(at, axis, sofar);
                           });
    for (auto [index, values] : llvm::enumerate(results))
      store(index, place, values);
  });
}

void MapKernel::emitSearch() {
  size_t last = loops.size() - 1;
  int64_t lanes =
      body.shortenRuns(last, schedule.chooseRunLanes(loops[last], 1));
  Expr terms = product(e, ArrayRef(loops).drop_front(rank));
  schedule.forEachItem(
      product(e, shape), terms, 1, [&](Expr item, const Team &) {
        Run place{delinearize(item, shape), 1, e.index(1), 1}, line = place;
        line.position.resize(loops.size(), e.index(0));
        Exprs initial;
        for (size_t index : llvm::seq(outputs.size()))
          initial.push_back(body.load(index, line, last));
        Exprs found = reduce(line, rank, last, initial,
                             [&](const Run &outer, const Exprs &sofar) {
                               return getSearch().alongLine(
                                   outer.position, loops[last], lanes, sofar);
                             });
        for (auto [index, value] : llvm::enumerate(found))
          store(index, place, value);
      });
}

void MapKernel::emit() {
  // Longer bodies hide what empty lanes cost, and take long to compile twice.
  constexpr size_t mostOpsTwice = 4;
  bool isAlongLines = op.getReductions() && reducesAlongLines();
  body.withChecks(schedule, [&] {
    if (Operation *combiner = isAlongLines ? findCombiner() : nullptr)
      emitAcrossLanes(combiner);
    else if (isAlongLines && isSearch())
      emitSearch();
    else if (isSearch() ||
             (shape.size() > 1 &&
              op.getBody().front().getOperations().size() <= mostOpsTwice))
      schedule.forEachWidth(shape.back(),
                            [&](int64_t lanes) { emitLaneByLane(lanes); });
    else
      emitLaneByLane(schedule.chooseRunLanes(shape.back(), 1));
  });
}

/// Whether every input walks through loop `outer` and the next as through one.
static bool canJoin(StorageMapOp op, unsigned outer) {
  Builder builder(op);
  return outer + 1 != op.getExtents().size() - op.getReductions() &&
         llvm::all_of(
             op.getMaps().getAsValueRange<AffineMapAttr>(), [&](AffineMap map) {
               auto first =
                   map.getResultPosition(builder.getAffineDimExpr(outer));
               auto second =
                   map.getResultPosition(builder.getAffineDimExpr(outer + 1));
               return first ? second == *first + 1 : !second;
             });
}

/// Short lines would leave lanes empty, so loops are joined where they can be.
static void joinLoops(StorageMapOp op, Emitter &e) {
  if (!op.getBody().getOps<StorageIndexOp>().empty())
    return;
  for (unsigned inner = op.getExtents().size(); inner-- > 1;) {
    if (!canJoin(op, inner - 1))
      continue;
    SmallVector<Value> extents(op.getExtents());
    llvm::SmallBitVector dropped(extents.size());
    dropped.set(inner);
    SmallVector<AffineMap> maps;
    for (AffineMap map : op.getMaps().getAsValueRange<AffineMapAttr>()) {
      if (auto axis = map.getResultPosition(e.getAffineDimExpr(inner)))
        map = map.dropResult(*axis);
      maps.push_back(compressDims(map, dropped));
    }
    if (inner >= extents.size() - op.getReductions())
      op.setReductions(op.getReductions() - 1);
    extents[inner - 1] =
        e.createOrFold<arith::MulIOp>(extents[inner - 1], extents[inner]);
    extents.erase(extents.begin() + inner);
    op.getExtentsMutable().assign(extents);
    op.setMapsAttr(e.getAffineMapArrayAttr(maps));
  }
}

void qnt::generate(StorageMapOp op, Schedule &schedule) {
  joinLoops(op, schedule.e);
  MapKernel(op, schedule).emit();
}
