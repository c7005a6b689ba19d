//===- Emitter.cpp - Constants and control flow of generated code ---------===//

#include "Emitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::qnt;

static SmallVector<Value> unwrap(ArrayRef<Expr> exprs) {
  return llvm::map_to_vector(exprs, [](Expr expr) { return expr.get(); });
}

static Exprs wrapAll(Emitter &e, ValueRange values) {
  return llvm::map_to_vector<4>(values, [&](Value v) { return e.wrap(v); });
}

Emitter::Emitter(Operation *op, const Target &target)
    : ImplicitLocOpBuilder(op->getLoc(), op), target(target), i8(getI8Type()),
      i16(getI16Type()), i32(getI32Type()), i64(getI64Type()),
      f32(getF32Type()), f64(getF64Type()) {}

static Expr makeConstant(Emitter &e, Type element, int64_t lanes,
                         ArrayRef<Attribute> values) {
  Attribute value = values.front();
  if (lanes > 1)
    value = DenseElementsAttr::get(VectorType::get(lanes, element), values);
  return e.wrap(arith::ConstantOp::create(e, cast<TypedAttr>(value)));
}

/// Only the low bits count, so that masks can be written unsigned.
static Attribute makeInteger(Type element, int64_t value) {
  return IntegerAttr::get(
      element, APInt(64, value).sextOrTrunc(element.getIntOrFloatBitWidth()));
}

Expr Emitter::constant(Type element, Operand literal, int64_t lanes) {
  return makeConstant(*this, element, lanes,
                      isa<FloatType>(element)
                          ? getFloatAttr(element, literal.real)
                          : makeInteger(element, literal.integer));
}

Expr Emitter::index(Operand value) {
  return value.expr ? value.expr.to(i64) : constant(i64, value);
}

Expr Emitter::integers(Type element, int64_t lanes,
                       function_ref<int64_t(int64_t)> valueOfLane) {
  SmallVector<Attribute> values;
  for (int64_t lane : llvm::seq(lanes))
    values.push_back(makeInteger(element, valueOfLane(lane)));
  return makeConstant(*this, element, lanes, values);
}

Expr Emitter::floats(ArrayRef<float> values) {
  return makeConstant(*this, f32, values.size(),
                      getF32ArrayAttr(values).getValue());
}

Expr Emitter::iota(int64_t lanes) {
  return integers(i32, lanes, [](int64_t lane) { return lane; });
}

Expr Emitter::firstLanes(int64_t lanes, Expr count) {
  Expr clamped = min(max(count, 0), lanes).to(i32);
  return iota(lanes) < clamped;
}

Expr Emitter::intrinsic(const Twine &name, Type result,
                        ArrayRef<Expr> operands) {
  return wrap(LLVM::CallIntrinsicOp::create(*this, result, getStringAttr(name),
                                            unwrap(operands))
                  .getResult(0));
}

Exprs Emitter::loop(Operand begin, Operand end, Operand step,
                    ArrayRef<Expr> initial,
                    function_ref<Exprs(Expr, Exprs)> body) {
  Expr first = index(begin), limit = index(end), stride = index(step);
  std::optional<int64_t> from = first.getConstant(), to = limit.getConstant();
  std::optional<int64_t> by = stride.getConstant();
  if (from && to && *to <= *from)
    return Exprs(initial);
  if (from && to && by && *to - *from <= *by)
    return body(first, Exprs(initial));
  auto loop = scf::ForOp::create(
      *this, first.get(), limit.get(), stride.get(), unwrap(initial),
      [&](OpBuilder &, Location, Value at, ValueRange carried) {
        scf::YieldOp::create(*this,
                             unwrap(body(wrap(at), wrapAll(*this, carried))));
      });
  return wrapAll(*this, loop.getResults());
}

void Emitter::loop(Operand begin, Operand end, Operand step,
                   function_ref<void(Expr)> body) {
  loop(begin, end, step, {}, [&](Expr at, const Exprs &) {
    body(at);
    return Exprs();
  });
}

Exprs Emitter::chooseAll(Expr condition, function_ref<Exprs()> ifTrue,
                         function_ref<Exprs()> ifFalse) {
  if (std::optional<int64_t> known = condition.getConstant())
    return *known ? ifTrue() : ifFalse();
  auto yield = [&](function_ref<Exprs()> side) {
    return [this, side](OpBuilder &, Location) {
      scf::YieldOp::create(*this, unwrap(side()));
    };
  };
  auto branch =
      scf::IfOp::create(*this, condition.get(), yield(ifTrue), yield(ifFalse));
  return wrapAll(*this, branch.getResults());
}

Expr Emitter::choose(Expr condition, function_ref<Expr()> ifTrue,
                     function_ref<Expr()> ifFalse) {
  return chooseAll(
      condition, [&] { return Exprs{ifTrue()}; },
      [&] { return Exprs{ifFalse()}; })[0];
}

void Emitter::when(Expr condition, function_ref<void()> ifTrue,
                   function_ref<void()> ifFalse) {
  auto run = [](function_ref<void()> side) {
    return [side] {
      if (side)
        side();
      return Exprs();
    };
  };
  chooseAll(condition, run(ifTrue), run(ifFalse));
}
