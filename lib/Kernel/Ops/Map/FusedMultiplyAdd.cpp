//===- FusedMultiplyAdd.cpp - math.fma, rounded once on any target --------===//

#include "Kernel/Codec/Views.h"
#include "ScalarOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

/// The `f64` of `a * b + c`, for operands of `f32`. If it isn't exact then its
/// last bit is set, so that narrowing it is the only rounding that counts.
static Expr multiplyAddRoundingToOdd(Expr a, Expr b, Expr c) {
  Emitter &e = a.getEmitter();
  Expr product = a.to(e.f64) * b.to(e.f64), addend = c.to(e.f64);
  // The product is exact, and Knuth's two-sum gives what the sum lost. That is
  // NaN for a sum that isn't finite, which then stays as it is.
  Expr sum = product + addend, part = sum - product;
  Expr lost = (product - (sum - part)) + (addend - part);
  Expr bits = sum.bitcast(e.i64);
  Expr isTooLarge = (bits ^ lost.bitcast(e.i64)) < 0;
  return select(abs(lost) > 0, select(isTooLarge, bits - 1, bits) | 1, bits)
      .bitcast(e.f64);
}

namespace {
/// The magnitude `digits * 2^exponent`. Both are `i128`.
struct Unpacked {
  Expr digits, exponent;
};
} // namespace

static constexpr int f64Fraction = 52, f64LeastExponent = -1074;

static Unpacked unpackDouble(Expr value) {
  Emitter &e = value.getEmitter();
  Expr bits = abs(value).bitcast(e.i64).toUnsigned(e.getIntegerType(128));
  // Subnormals have the exponent of the first binade, and no leading one.
  Expr binade = max(bits >> f64Fraction, 1) - 1;
  return {bits - (binade << f64Fraction), binade + f64LeastExponent};
}

/// Moves the leading one up to bit `top`.
static Unpacked normalizeDigits(Unpacked x, int top) {
  Emitter &e = x.digits.getEmitter();
  Expr zeros = e.wrap(LLVM::CountLeadingZerosOp::create(
      e, x.digits.get().getType(), x.digits.get(), /*is_zero_poison=*/false));
  Expr shift = max(zeros - (127 - top), 0);
  return {x.digits << shift, x.exponent - shift};
}

/// Sets the last bit if a one was shifted out.
static Expr shiftRightSticky(Expr digits, Expr count) {
  count = min(count, 127);
  Expr kept = digits >> count;
  return select(equal(kept << count, digits), kept, kept | 1);
}

/// The bits of the nearest `f64`, with ties to even.
static Expr packDouble(Unpacked x) {
  x = normalizeDigits(x, 126);
  Expr binade = x.exponent + (126 - f64Fraction - f64LeastExponent);
  // Two bits more than fit are enough to round by.
  Expr digits =
      shiftRightSticky(x.digits, max(0 - binade, 0) + (126 - f64Fraction - 2));
  digits = (digits + 1 + ((digits >> 2) & 1)) >> 2;
  // The leading one, or a carry out of it, adds to the exponent's field.
  Expr bits = (max(binade, 0) << f64Fraction) + digits;
  return min(bits, llvm::bit_cast<int64_t>(HUGE_VAL))
      .to(x.digits.getEmitter().i64);
}

/// In integers, since no wider float holds the product of two `f64`.
static Expr multiplyAddDoubles(Expr a, Expr b, Expr c) {
  Emitter &e = a.getEmitter();
  Unpacked x = unpackDouble(a), y = unpackDouble(b);
  // Both terms end in 20 zeros or more, so aligning them only loses bits where
  // one is too small to cancel the other.
  Unpacked product =
      normalizeDigits({x.digits * y.digits, x.exponent + y.exponent}, 125);
  Unpacked addend = normalizeDigits(unpackDouble(c), 125);
  Expr exponent = max(product.exponent, addend.exponent);
  auto align = [&](Unpacked term, Expr sign) {
    Expr digits = shiftRightSticky(term.digits, exponent - term.exponent);
    return select(sign < 0, 0 - digits, digits);
  };
  Expr first = align(product, a.bitcast(e.i64) ^ b.bitcast(e.i64));
  Expr sum = first + align(addend, c.bitcast(e.i64));
  Expr size = packDouble({max(sum, 0 - sum), exponent});
  Expr rounded =
      select(equal(sum, 0), 0, select(sum < 0, size | INT64_MIN, size))
          .bitcast(e.f64);

  auto isOrdinary = [](Expr value) {
    return (abs(value) > 0) & (abs(value) < HUGE_VAL);
  };
  // An ordinary product may overflow or underflow as an `f64`. Others are
  // exact.
  return select(isOrdinary(a) & isOrdinary(b),
                select(isOrdinary(c), rounded, select(equal(c, 0), a * b, c)),
                a * b + c);
}

Expr qnt::emitFusedMultiplyAdd(Expr a, Expr b, Expr c, Type type) {
  Emitter &e = a.getEmitter();
  if (e.target.hasFma && type == a.getElementType())
    return fma(a, b, c);
  if (type.isF64())
    return multiplyAddDoubles(a, b, c);
  return hold(convertFloat(multiplyAddRoundingToOdd(a, b, c), ElementKind::F64,
                           getKind(type)),
              type);
}
