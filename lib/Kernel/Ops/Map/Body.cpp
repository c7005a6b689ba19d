//===- Body.cpp - A storage op's scalar body, on runs ---------------------===//

#include "Body.h"

#include "Dialect/Storage/StorageOps.h"
#include "Kernel/Ops/Kernels.h"
#include "Runtime/Internal.h"
#include "ScalarOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qnt;

Body::Body(Emitter &e, Region &region, ValueRange values, ArrayAttr maps,
           ArrayRef<Expr> extents)
    : e(e), block(&region.front()), extents(extents) {
  approximateMath(region);
  for (auto [value, map] :
       llvm::zip_equal(values, maps.getAsValueRange<AffineMapAttr>())) {
    bool isScalar = !isa<MemRefType>(value.getType());
    Expr scalar = isScalar ? e.wrap(value) : Expr();
    inputs.push_back({isScalar ? Pointer() : getPointer(e, value),
                      value.getType().isIndex() ? e.index(scalar) : scalar,
                      map});
  }
}

std::pair<Pointer, Expr>
Body::locate(const Input &input, ArrayRef<Expr> position, size_t axis) const {
  Expr offset = e.index(0), stride = e.index(0);
  for (AffineExpr result : input.map.getResults()) {
    auto dim = dyn_cast<AffineDimExpr>(result);
    if (!dim)
      continue;
    size_t loop = dim.getPosition();
    offset = offset * extents[loop] + position[loop];
    stride = loop == axis ? e.index(1) : stride * extents[loop];
  }
  return {input.data + offset, stride};
}

static bool isShared(AffineMap map) {
  return getUnusedDimsBitVector(map).any();
}

SmallVector<Pointer> Body::locateInputs(ArrayRef<Expr> position,
                                        bool onlyShared) const {
  SmallVector<Pointer> places;
  for (auto [input, argument] :
       llvm::zip(inputs, block->getArguments().take_back(inputs.size())))
    if (input.data && (!onlyShared || isShared(input.map)) &&
        llvm::none_of(argument.getUsers(), llvm::IsaPred<StorageReadOp>))
      places.push_back(locate(input, position, /*axis=*/0).first);
  return places;
}

Expr Body::load(size_t index, const Run &run, size_t axis) const {
  const Input &input = inputs[index];
  if (!input.data)
    return input.scalar;
  auto [first, stride] = locate(input, run.position, axis);
  if (stride.getConstant() == 0 || run.lanes == 1)
    return first.load();
  if (stride.getConstant() == 1)
    return first.load(run.lanes, run.count);
  return first.gather(e.iota(run.lanes).to(e.i64) * stride,
                      e.firstLanes(run.lanes, run.count));
}

/// Whether the op tells what is under its second operand from the rest.
static bool isThreshold(Operation *op) {
  using Predicate = arith::CmpIPredicate;
  auto test = dyn_cast<arith::CmpIOp>(op);
  return test && llvm::is_contained({Predicate::ult, Predicate::uge,
                                     Predicate::slt, Predicate::sge},
                                    test.getPredicate());
}

int64_t Body::shortenRuns(size_t axis, int64_t lanes) const {
  int64_t shortest = std::min<int64_t>(std::max<int64_t>(e.target.lanes, 4), 8);
  int64_t length = extents[axis].getConstant().value_or(INT64_MAX);
  // The values that are the loop's index, or a remainder of it.
  DenseSet<Value> indices;
  for (Operation &op : *block) {
    if (auto index = dyn_cast<StorageIndexOp>(op);
        index && index.getAxis() == axis)
      indices.insert(index);
    if ((!isa<arith::RemUIOp, arith::DivUIOp>(op) && !isThreshold(&op)) ||
        !indices.contains(op.getOperand(0)))
      continue;
    int64_t period = getConstantIntValue(op.getOperand(1)).value_or(0);
    if (period <= 0 || period >= length || period % shortest != 0)
      continue;
    lanes = std::gcd(lanes, period);
    if (isa<arith::RemUIOp>(op))
      indices.insert(op.getResult(0));
  }
  return lanes;
}

bool Body::hasChecks() const {
  return llvm::any_of(*block, llvm::IsaPred<cf::AssertOp, StorageCheckOp>);
}

void Body::withChecks(Schedule &schedule, function_ref<void()> kernels) {
  if (hasChecks())
    fault = schedule.getFault();
  kernels();
  if (fault)
    schedule.raiseFault();
}

/// One pass through the body.
class Body::Evaluation {
public:
  Evaluation(const Body &body, const Run &run, size_t axis,
             ArrayRef<Expr> given)
      : body(body), e(body.e), run(run), axis(axis) {
    for (auto [argument, bits] : llvm::zip(body.block->getArguments(), given))
      values[argument].bits = bits;
    if (e.target.needsAlignedVectors && run.lanes > 1)
      startLoads();
    for (Operation &op : body.block->without_terminator())
      if (op.getNumResults() == 0 || !values.contains(op.getResult(0)))
        evaluate(&op);
  }

  /// A value that is only moved keeps its bits, even those of a NaN.
  Expr getBits(Value value) {
    Known known = get(value);
    return known.bits ? known.bits : toMemory(known.held, value.getType());
  }

private:
  struct Known {
    /// One or both of these are set.
    Expr bits, held;
    /// Set if lane `i` is `first + i`.
    Expr first;
    /// Whether that, or else the one value of all lanes, is a multiple of the
    /// run's length.
    bool isAligned = false;
  };

  size_t getInput(Value argument) const {
    return cast<BlockArgument>(argument).getArgNumber() + body.inputs.size() -
           body.block->getNumArguments();
  }
  Known &get(Value value);
  Expr getHeld(Value value);
  Known read(StorageReadOp op);
  void check(StorageCheckOp op);
  void check(cf::AssertOp op);
  /// Clears the lanes past the run's end.
  Expr keepInRun(Expr mask) const {
    return mask.lanes() > 1 ? mask & e.firstLanes(run.lanes, run.count) : mask;
  }
  Known reinterpret(arith::BitcastOp op);
  Known compute(Operation *op);
  /// Follows consecutive indices through an op, where that is known to work.
  std::optional<Known> follow(Operation *op);
  Known ascend(Expr first, bool isAligned) const {
    return {{}, first + e.iota(run.lanes).to(e.i64), first, isAligned};
  }
  void evaluate(Operation *op);
  void startLoads();

  const Body &body;
  Emitter &e;
  const Run &run;
  size_t axis;
  DenseMap<Value, Known> values;
};

Body::Evaluation::Known &Body::Evaluation::get(Value value) {
  Known &known = values[value];
  if (!known.bits && !known.held)
    known.bits = body.load(getInput(value), run, axis);
  return known;
}

Expr Body::Evaluation::getHeld(Value value) {
  Known &known = get(value);
  if (!known.held)
    known.held = hold(known.bits, value.getType());
  return known.held;
}

Body::Evaluation::Known Body::Evaluation::read(StorageReadOp op) {
  Pointer data = body.inputs[getInput(op.getInput())].data;
  Expr offsets = getHeld(op.getOffset()), exists = getHeld(op.getExists());
  if (std::max(offsets.lanes(), exists.lanes()) == 1)
    return {data.gather(offsets, exists), {}, {}};
  Expr isInRun = e.firstLanes(run.lanes, run.count);
  Expr first = get(op.getOffset()).first;
  if (!first)
    return {data.gather(offsets.splat(run.lanes), exists & isInRun), {}, {}};
  auto loadAll = [&] { return (data + first).load(run.lanes, run.count); };
  if (exists.lanes() == 1)
    return {e.choose(exists, loadAll,
                     [&] {
                       return e.constant(data.getElementType(), 0, run.lanes);
                     }),
            {},
            {}};
  return {e.choose(all(exists | ~isInRun), loadAll,
                   [&] { return (data + first).loadMasked(exists & isInRun); }),
          {},
          {}};
}

void Body::Evaluation::check(StorageCheckOp op) {
  Expr indices = getHeld(op.getIndex()), extent = getHeld(op.getExtent());
  auto checkEach = [&] {
    recordBadIndex(body.fault, indices,
                   keepInRun((indices < 0) | (indices >= extent)), extent);
  };
  Expr first = get(op.getIndex()).first;
  if (!first)
    return checkEach();
  e.when((first < 0) | (first > extent - run.lanes), checkEach);
}

void Body::Evaluation::check(cf::AssertOp op) {
  Expr fails = keepInRun(~getHeld(op.getArg()));
  auto place = op.getLoc()->findInstanceOf<FileLineColLoc>();
  recordBadIndex(body.fault,
                 e.constant(e.i64, place ? place.getLine() : 0, fails.lanes()),
                 fails, e.index(QNT_RT_ASSERTION));
}

Body::Evaluation::Known Body::Evaluation::reinterpret(arith::BitcastOp op) {
  Type from = op.getIn().getType(), to = op.getType();
  Type integer = e.getIntegerType(to.getIntOrFloatBitWidth());
  bool isNative = from.isInteger() || from.getIntOrFloatBitWidth() >= 32;
  Expr bits = isNative ? getHeld(op.getIn()).bitcast(integer)
                       : getBits(op.getIn()).to(integer);
  if (to.isInteger())
    return {{}, bits, {}};
  Type memory = getMemoryType(e, getKind(to));
  return {memory.isInteger() ? bits.toUnsigned(memory) : bits.bitcast(memory),
          {},
          {}};
}

Body::Evaluation::Known Body::Evaluation::compute(Operation *op) {
  if (auto choice = dyn_cast<arith::SelectOp>(op);
      choice && isa<FloatType>(choice.getType()) &&
      get(choice.getTrueValue()).bits && get(choice.getFalseValue()).bits)
    return {select(getHeld(choice.getCondition()),
                   getBits(choice.getTrueValue()),
                   getBits(choice.getFalseValue())),
            {},
            {}};
  Exprs operands = llvm::map_to_vector<4>(
      op->getOperands(), [&](Value operand) { return getHeld(operand); });
  if (std::optional<Known> known = follow(op))
    return *known;
  Known result{{}, emitScalarOp(e, op, operands), {}};
  if (!op->getResult(0).getType().isIndex() || result.held.lanes() > 1)
    return result;
  auto isAligned = [&](Value operand) { return get(operand).isAligned; };
  result.isAligned = result.held.getConstant().value_or(1) % run.lanes == 0;
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    result.isAligned |= llvm::all_of(op->getOperands(), isAligned);
  if (isa<arith::MulIOp>(op))
    result.isAligned |= llvm::any_of(op->getOperands(), isAligned);
  return result;
}

std::optional<Body::Evaluation::Known> Body::Evaluation::follow(Operation *op) {
  if (op->getNumOperands() < 2 || !op->getOperand(1).getType().isIndex())
    return std::nullopt;
  Known a = get(op->getOperands().end()[-2]), b = get(op->getOperands().back());
  if (auto choice = dyn_cast<arith::SelectOp>(op)) {
    Expr condition = getHeld(choice.getCondition());
    if (!a.first || !b.first || condition.lanes() > 1)
      return std::nullopt;
    return ascend(select(condition, a.first, b.first),
                  a.isAligned && b.isAligned);
  }
  if (isa<arith::AddIOp>(op) && b.first)
    std::swap(a, b);
  if (!a.first || b.held.lanes() > 1)
    return std::nullopt;
  bool isAligned = a.isAligned && b.isAligned;
  auto onFirst = [&] { return emitScalarOp(e, op, {a.first, b.held}); };
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return ascend(onFirst(), isAligned);
  // No multiple of the second operand lies within an aligned run.
  bool divides = isAligned && b.held.getConstant().value_or(0) > 0;
  if (divides && isa<arith::RemUIOp>(op))
    return ascend(onFirst(), true);
  if ((divides && isa<arith::DivUIOp>(op)) || (isAligned && isThreshold(op)))
    return Known{{}, onFirst(), {}};
  return std::nullopt;
}

void Body::Evaluation::evaluate(Operation *op) {
  if (auto checkOp = dyn_cast<StorageCheckOp>(op))
    return check(checkOp);
  if (auto assertion = dyn_cast<cf::AssertOp>(op))
    return check(assertion);
  Known result =
      TypeSwitch<Operation *, Known>(op)
          .Case([&](StorageIndexOp index) -> Known {
            Expr at = run.position[index.getAxis()];
            if (index.getAxis() != axis || run.lanes == 1)
              return {{}, at, {}};
            return ascend(at, run.alignment % run.lanes == 0);
          })
          .Case([&](StorageReadOp readOp) { return read(readOp); })
          .Case([&](arith::BitcastOp bitcast) { return reinterpret(bitcast); })
          .Case([&](arith::ConstantOp constant) {
            Known known = compute(op);
            if (auto real = dyn_cast<FloatAttr>(constant.getValue())) {
              Type memory = getMemoryType(e, getKind(real.getType()));
              known.bits =
                  e.constant(e.getIntegerType(memory.getIntOrFloatBitWidth()),
                             real.getValue().bitcastToAPInt().getZExtValue())
                      .bitcast(memory);
            }
            return known;
          })
          .Default([&](Operation *) { return compute(op); });
  values[op->getResult(0)] = result;
}

/// A test of alignment keeps a load where it is, so loads that come between
/// arithmetic would each wait for memory in turn.
void Body::Evaluation::startLoads() {
  // The values that depend on no load.
  DenseSet<Value> early;
  for (auto [input, argument] :
       llvm::zip(body.inputs,
                 body.block->getArguments().take_back(body.inputs.size()))) {
    if (!input.data)
      early.insert(argument);
    else if (!llvm::all_of(argument.getUsers(), llvm::IsaPred<StorageReadOp>))
      get(argument);
  }
  for (Operation &op : body.block->without_terminator()) {
    bool isRead = isa<StorageReadOp>(op);
    if (op.getNumResults() == 0 ||
        !llvm::all_of(op.getOperands().drop_front(isRead),
                      [&](Value operand) { return early.contains(operand); }))
      continue;
    evaluate(&op);
    if (!isRead)
      early.insert(op.getResult(0));
  }
}

Exprs Body::compute(const Run &run, size_t axis, ArrayRef<Expr> given) const {
  Evaluation evaluation(*this, run, axis, given);
  return llvm::map_to_vector<4>(
      block->getTerminator()->getOperands(), [&](Value result) {
        return evaluation.getBits(result).splat(run.lanes);
      });
}

Expr Body::compute(Value value, const Run &run, size_t axis,
                   ArrayRef<Expr> given) const {
  return Evaluation(*this, run, axis, given).getBits(value).splat(run.lanes);
}
