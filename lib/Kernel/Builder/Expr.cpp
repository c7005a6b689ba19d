//===- Expr.cpp - Generated scalars and vectors, with operators -----------===//

#include "Expr.h"

#include "Kernel/Target/Target.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qnt;

static Type withLanes(Type element, int64_t lanes) {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

static bool isFloat(Expr expr) { return isa<FloatType>(expr.getElementType()); }

template <typename OpTy, typename... Args>
static Expr emit(Expr like, Args... args) {
  Emitter &e = like.getEmitter();
  return e.wrap(e.createOrFold<OpTy>(args...));
}

Type Expr::getElementType() const { return getElementTypeOrSelf(value); }

int64_t Expr::lanes() const {
  auto type = dyn_cast<VectorType>(value.getType());
  return type ? type.getNumElements() : 1;
}

std::optional<int64_t> Expr::getConstant() const {
  return lanes() == 1 ? getConstantIntValue(value) : std::nullopt;
}

Expr Expr::to(Type element) const {
  Type from = getElementType(), type = withLanes(element, lanes());
  if (from == element)
    return *this;
  if (from.isIndex() || element.isIndex())
    return emit<arith::IndexCastOp>(*this, type, value);
  if (isFloat(*this) != isa<FloatType>(element))
    return isFloat(*this) ? emit<arith::FPToSIOp>(*this, type, value)
                          : emit<arith::SIToFPOp>(*this, type, value);
  bool widens = element.getIntOrFloatBitWidth() > from.getIntOrFloatBitWidth();
  if (isFloat(*this))
    return widens ? emit<arith::ExtFOp>(*this, type, value)
                  : emit<arith::TruncFOp>(*this, type, value);
  return widens ? emit<arith::ExtSIOp>(*this, type, value)
                : emit<arith::TruncIOp>(*this, type, value);
}

Expr Expr::toUnsigned(Type element) const {
  if (element.getIntOrFloatBitWidth() <=
      getElementType().getIntOrFloatBitWidth())
    return to(element);
  return emit<arith::ExtUIOp>(*this, withLanes(element, lanes()), value);
}

Expr Expr::bitcast(Type element) const {
  int64_t bits = lanes() * getElementType().getIntOrFloatBitWidth();
  int64_t count = bits / element.getIntOrFloatBitWidth();
  Type type = withLanes(element, count);
  if (count == lanes())
    return emit<arith::BitcastOp>(*this, type, value);
  // Unlike `vector.bitcast`, this goes to and from scalars too.
  return emit<LLVM::BitcastOp>(*this, type, value);
}

Expr Expr::shiftRightSigned(int64_t bits) const {
  Expr amount = emitter->constant(getElementType(), bits, lanes());
  return emit<arith::ShRSIOp>(*this, value, amount.get());
}

Expr Expr::splat(int64_t count) const {
  if (lanes() == count)
    return *this;
  assert(lanes() == 1 && "expected a scalar");
  return emit<vector::BroadcastOp>(
      *this, VectorType::get(count, value.getType()), value);
}

Expr Expr::lane(int64_t index) const {
  return lanes() == 1 ? *this : emit<vector::ExtractOp>(*this, value, index);
}

Expr Expr::shuffle(int64_t count, function_ref<int64_t(int64_t)> pick,
                   Expr other) const {
  if (!other && (count == 1 || lanes() == 1))
    return lane(pick(0)).splat(count);
  SmallVector<int64_t> mask = llvm::map_to_vector(llvm::seq(count), pick);
  return emit<vector::ShuffleOp>(*this, value, other ? other.value : value,
                                 ArrayRef(mask));
}

Expr Expr::slice(int64_t start, int64_t count, int64_t stride) const {
  return shuffle(count, [&](int64_t i) { return start + i * stride; });
}

Expr Operand::materialize(Expr like) const {
  return expr ? expr : like.getEmitter().constant(like.getElementType(), *this);
}

/// Gives both operands one type.
static std::pair<Expr, Expr> unify(Operand a, Operand b) {
  Expr x = a.materialize(b.expr), y = b.materialize(a.expr);
  assert(x.getElementType() == y.getElementType() && "expected one type");
  int64_t lanes = std::max(x.lanes(), y.lanes());
  x = x.splat(lanes);
  return {x, y.splat(lanes)};
}

template <typename IntegerOp, typename FloatOp = IntegerOp>
static Expr binary(Operand a, Operand b) {
  auto [x, y] = unify(a, b);
  return isFloat(x) ? emit<FloatOp>(x, x.get(), y.get())
                    : emit<IntegerOp>(x, x.get(), y.get());
}

static Expr compare(Operand a, Operand b, arith::CmpIPredicate onIntegers,
                    arith::CmpFPredicate onFloats) {
  auto [x, y] = unify(a, b);
  return isFloat(x) ? emit<arith::CmpFOp>(x, onFloats, x.get(), y.get())
                    : emit<arith::CmpIOp>(x, onIntegers, x.get(), y.get());
}

Expr qnt::operator+(Operand a, Operand b) {
  return binary<arith::AddIOp, arith::AddFOp>(a, b);
}
Expr qnt::operator-(Operand a, Operand b) {
  return binary<arith::SubIOp, arith::SubFOp>(a, b);
}
Expr qnt::operator*(Operand a, Operand b) {
  return binary<arith::MulIOp, arith::MulFOp>(a, b);
}
Expr qnt::operator/(Operand a, Operand b) {
  return binary<arith::DivUIOp, arith::DivFOp>(a, b);
}
Expr qnt::operator%(Operand a, Operand b) {
  return binary<arith::RemUIOp>(a, b);
}
Expr qnt::operator&(Operand a, Operand b) {
  return binary<arith::AndIOp>(a, b);
}
Expr qnt::operator|(Operand a, Operand b) { return binary<arith::OrIOp>(a, b); }
Expr qnt::operator^(Operand a, Operand b) {
  return binary<arith::XOrIOp>(a, b);
}
Expr qnt::operator<<(Operand a, Operand b) {
  return binary<arith::ShLIOp>(a, b);
}
Expr qnt::operator>>(Operand a, Operand b) {
  return binary<arith::ShRUIOp>(a, b);
}
Expr qnt::operator~(Expr a) { return a ^ -1; }

Expr qnt::operator<(Operand a, Operand b) {
  return compare(a, b, arith::CmpIPredicate::slt, arith::CmpFPredicate::OLT);
}
Expr qnt::operator>(Operand a, Operand b) { return b < a; }
Expr qnt::operator<=(Operand a, Operand b) {
  return compare(a, b, arith::CmpIPredicate::sle, arith::CmpFPredicate::OLE);
}
Expr qnt::operator>=(Operand a, Operand b) { return b <= a; }
Expr qnt::equal(Operand a, Operand b) {
  return compare(a, b, arith::CmpIPredicate::eq, arith::CmpFPredicate::OEQ);
}
Expr qnt::isNan(Expr a) {
  return emit<arith::CmpFOp>(a, arith::CmpFPredicate::UNO, a.get(), a.get());
}

Expr qnt::abs(Expr floats) {
  if (floats.getEmitter().target.isPortable)
    return emit<math::AbsFOp>(floats, floats.get());
  return floats.getEmitter().intrinsic("llvm.fabs", floats.get().getType(),
                                       floats);
}

Expr qnt::min(Operand a, Operand b) {
  auto [x, y] = unify(a, b);
  return isFloat(x) ? select(x < y, x, y) : binary<arith::MinSIOp>(x, y);
}

Expr qnt::max(Operand a, Operand b) {
  auto [x, y] = unify(a, b);
  return isFloat(x) ? select(x > y, x, y) : binary<arith::MaxSIOp>(x, y);
}

Expr qnt::ceilDiv(Operand a, Operand b) {
  auto [x, y] = unify(a, b);
  return (x + (y - 1)) / y;
}

Expr qnt::fma(Expr a, Expr b, Expr addend) {
  int64_t lanes = std::max({a.lanes(), b.lanes(), addend.lanes()});
  a = a.splat(lanes);
  return a.getEmitter().intrinsic("llvm.fma", a.get().getType(),
                                  {a, b.splat(lanes), addend.splat(lanes)});
}

Expr qnt::multiplyAdd(Expr a, Expr b, Expr addend) {
  return a.getEmitter().target.hasFma ? fma(a, b, addend) : a * b + addend;
}

Expr qnt::select(Expr condition, Operand ifTrue, Operand ifFalse) {
  auto [x, y] = unify(ifTrue, ifFalse);
  int64_t lanes = std::max(condition.lanes(), x.lanes());
  x = x.splat(lanes);
  return emit<arith::SelectOp>(x, condition.get(), x.get(),
                               y.splat(lanes).get());
}

Expr qnt::concat(ArrayRef<Expr> parts) {
  Expr first = parts.front();
  if (parts.size() == 1)
    return first;
  if (first.lanes() == 1) {
    SmallVector<Value> scalars =
        llvm::map_to_vector(parts, [](Expr part) { return part.get(); });
    return emit<vector::FromElementsOp>(
        first, VectorType::get(parts.size(), first.getElementType()),
        ValueRange(scalars));
  }
  size_t half = llvm::PowerOf2Ceil(parts.size()) / 2;
  Expr low = concat(parts.take_front(half));
  Expr high = concat(parts.drop_front(half));
  int64_t highLanes = high.lanes();
  high = high.shuffle(low.lanes(), [&](int64_t i) { return i % highLanes; });
  return low.shuffle(
      low.lanes() + highLanes, [](int64_t i) { return i; }, high);
}

Expr qnt::foldLanes(Expr vector, Combine combine, int64_t count) {
  for (int64_t half = vector.lanes() / 2; half >= count; half /= 2) {
    Expr low = vector.slice(0, half);
    vector = combine(low, vector.slice(half, half));
  }
  return vector;
}

Expr qnt::all(Expr conditions) {
  Emitter &e = conditions.getEmitter();
  return equal(conditions.bitcast(e.getIntegerType(conditions.lanes())), -1);
}

Exprs qnt::transpose(Exprs rows) {
  int64_t size = rows.size();
  // Each round swaps one bit of the row's number with that of the lane's.
  for (int64_t bit = size / 2; bit > 0; bit /= 2) {
    for (int64_t row = 0; row < size; ++row) {
      if (row & bit)
        continue;
      Expr a = rows[row], b = rows[row + bit];
      rows[row] = a.shuffle(
          size, [&](int64_t i) { return i & bit ? size + i - bit : i; }, b);
      rows[row + bit] = a.shuffle(
          size, [&](int64_t i) { return i & bit ? size + i : i + bit; }, b);
    }
  }
  return rows;
}
