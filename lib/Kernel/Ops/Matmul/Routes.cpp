//===- Routes.cpp - Which rows meet which expert --------------------------===//

#include "Routes.h"

#include "Kernel/Ops/Kernels.h"

using namespace mlir;
using namespace mlir::qnt;

Routes::Routes(Emitter &e, StorageMatmulOp op)
    : indices(getPointer(e, op.getExperts())), isLenient(op.getLenient()), e(e),
      areRowsShared(op.getLhsExtents().size() == 2) {
  Exprs result = getExtents(e, op.getExtents());
  tokens = result[0];
  choices = result[1];
  slots = tokens * choices;
  experts = getExtents(e, op.getRhsExtents())[0];
  capacity = estimateRoutedRows(tokens, choices, max(experts, 1));
  mostGroups = slots;
  if (op.getCapacity()) {
    capacity = e.index(e.wrap(op.getCapacity()));
    mostGroups = min(slots, slots / capacity + experts);
  }
  mostGroups = select(experts > 0, mostGroups, 0);
  if (op.getGroups())
    table = getPointer(e, op.getGroups());
}

bool Routes::needTable() const {
  return isLenient || capacity.getConstant().value_or(2) > 1;
}

Routes Routes::allocateTable(Schedule &schedule, StorageMatmulOp op,
                             Expr capacity) {
  Emitter &e = schedule.e;
  op.getCapacityMutable().assign(max(capacity, 1).to(e.getIndexType()).get());
  Routes routes(e, op);
  op.getGroupsMutable().assign(schedule.allocateBuffer(
      e.i32, routes.mostGroups * int(FieldCount) + routes.slots + 1));
  return {e, op};
}

Pointer Routes::locate(Expr group, Field field) const {
  return table + (group * int(FieldCount) + (field + 1));
}

Expr Routes::hasExpert(Expr slot) const { return isInRange(loadIndex(slot)); }

void Routes::checkIndex(Expr index, Pointer fault) const {
  if (!isLenient)
    recordBadIndex(fault, index, ~isInRange(index), experts, QNT_RT_INDEX);
}

void Routes::withExpert(Expr index, function_ref<void(Expr)> body) const {
  e.when(isLenient ? isInRange(index) : experts > 0,
         [&] { body(min(max(index, 0), experts - 1)); });
}

/// An expert's groups are of equal size, so that none is left a few rows.
void Routes::writeGroups(Expr expert, Expr first, Expr start, Expr rows) const {
  Expr count = ceilDiv(rows, capacity);
  e.loop(0, count, 1, [&](Expr index) {
    Expr before = rows * index / count;
    locate(first + index, Expert).store(expert.to(e.i32));
    locate(first + index, Start).store((start + before).to(e.i32));
    locate(first + index, Rows)
        .store((rows * (index + 1) / count - before).to(e.i32));
  });
}

// Members take runs of slots in turns, and each has a line of `counts` with an
// entry for each expert. So the order is the same in every run, without
// atomics.
void Routes::sort(const Team &team, Pointer counts,
                  function_ref<void()> barrier, Pointer fault) const {
  // A GPU's thread waits once for so many indices.
  int64_t lanes = team.size > 1 ? 8 : 1;
  Expr stride = experts | 1, zero = e.index(0);
  Expr lines = max(min(ceilDiv(slots, lanes), team.size), 1);
  Pointer totals = counts, starts = counts + stride, first = starts + stride,
          own = first + team.member * stride;
  auto load = [&](Pointer place) { return place.load().to(e.i64); };
  auto increment = [&](Pointer place) {
    Expr before = place.load();
    place.store(before + 1);
    return before.to(e.i64);
  };
  auto forOwnSlots = [&](function_ref<void(Expr slot, Expr index)> body) {
    e.loop(team.member * lanes, slots, team.size * lanes, [&](Expr slot) {
      Expr run = (indices + slot).load(lanes, slots - slot).to(e.i64);
      for (int64_t lane : llvm::seq(lanes))
        e.when(slot + lane < slots, [&] { body(slot + lane, run.lane(lane)); });
    });
  };

  e.loop(0, experts, 1,
         [&](Expr expert) { (own + expert).store(e.constant(e.i32, 0)); });
  forOwnSlots([&](Expr, Expr index) {
    checkIndex(index, fault);
    withExpert(index, [&](Expr expert) { increment(own + expert); });
  });
  e.loop(team.member, mostGroups * int(FieldCount) + slots + 1, team.size,
         [&](Expr at) { (table + at).store(e.constant(e.i32, 0)); });
  barrier();

  // Each count becomes the sum of those of the members before it.
  e.loop(team.member, experts, team.size, [&](Expr expert) {
    (totals + expert)
        .store(e.loop(0, lines, 1, e.constant(e.i32, 0),
                      [&](Expr line, const Exprs &sum) {
                        Pointer place = first + (line * stride + expert);
                        Expr count = place.load();
                        place.store(sum[0]);
                        return Exprs{sum[0] + count};
                      })[0]);
  });
  barrier();

  // These are carried: the rows and the groups of all earlier experts.
  auto countIn = [&](Expr expert, const Exprs &sums) {
    Expr rows = (totals + expert).load();
    return Exprs{sums[0] + rows.to(e.i64),
                 sums[1] + ceilDiv(rows, capacity.to(e.i32)).to(e.i64)};
  };
  e.loop(team.member, experts, team.size, {zero, zero},
         [&](Expr expert, const Exprs &earlier) {
           Exprs sums =
               e.loop(max(expert - team.size, 0), expert, 1, earlier, countIn);
           (starts + expert).store(sums[0].to(e.i32));
           writeGroups(expert, sums[1], sums[0], load(totals + expert));
           e.when(equal(expert + 1, experts),
                  [&] { table.store(countIn(expert, sums)[1].to(e.i32)); });
           return sums;
         });
  barrier();

  forOwnSlots([&](Expr slot, Expr index) {
    withExpert(index, [&](Expr expert) {
      (getOrder() + (load(starts + expert) + increment(own + expert)))
          .store(slot.to(e.i32));
    });
  });
}

Expr Routes::countGroups() const {
  return table ? table.load().to(e.i64) : mostGroups;
}

Expr Routes::findExpert(Expr group) const {
  Pointer place = table ? locate(group, Expert) : indices + group;
  return min(max(place.load().to(e.i64), 0), experts - 1);
}

Expr Routes::countRows(Expr group) const {
  return table ? locate(group, Rows).load().to(e.i64) : e.index(1);
}

Expr Routes::findStart(Expr group) const {
  return table ? locate(group, Start).load().to(e.i64) : group;
}

Expr Routes::getSlotAt(Expr place) const {
  return table ? (getOrder() + place).load().to(e.i64) : place;
}

Expr Routes::findSlot(Expr group, Expr row) const {
  if (!table)
    return group;
  return getSlotAt(findStart(group) + max(min(row, countRows(group) - 1), 0));
}

Exprs Routes::getLhsLine(Expr slot) const {
  Exprs line = delinearize(slot, {tokens, choices});
  line.pop_back_n(areRowsShared);
  return line;
}
