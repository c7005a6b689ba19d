//===- Transcendentals.cpp - math's functions as polynomials --------------===//

#include "ScalarOps.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

template <typename OpTy, typename... Rest>
static Expr apply(Expr x, Rest... rest) {
  Emitter &e = x.getEmitter();
  return e.wrap(OpTy::create(e, x.get(), rest.get()...));
}

/// `a * b + c`, in whichever way is fastest.
static Expr multiplyAddFast(Expr a, Operand b, Operand c) {
  Emitter &e = a.getEmitter();
  return e.wrap(math::FmaOp::create(e, a.get(), b.materialize(a).get(),
                                    c.materialize(a).get(),
                                    arith::FastMathFlags::afn));
}

/// What a product exceeds the nearest integer by. It must be exact in `f64`,
/// and from 0 to 2^52.
static Expr getFraction(Expr x, double factor) {
  return multiplyAddFast(x, factor,
                         0x1p52 - multiplyAddFast(x, factor, 0x1p52));
}

/// 1 - y/(n(n+1)) + y²/(n(n+1)(n+2)(n+3)) - ...
static Expr sumSeries(Expr y, int n) {
  SmallVector<double> factors = {1};
  for (int last = n; last <= n + 8; last += 2)
    factors.push_back(-factors.back() / (last * (last + 1)));
  Expr sum =
      y.getEmitter().constant(y.getElementType(), factors.pop_back_val());
  for (double factor : llvm::reverse(factors))
    sum = multiplyAddFast(sum, y, factor);
  return sum;
}

namespace {
/// An angle as whole quarter turns and a rest. Upstream's sine reduces it in
/// `f32`, which loses a digit of the result for each one before its point.
struct ReducedAngle {
  explicit ReducedAngle(Expr x);

  /// Of the angle and so many more quarter turns.
  Expr sine(int quarterTurns) const {
    Expr turned = quadrant + quarterTurns;
    Expr size = select(equal(turned & 1, 0), sineOfRest, cosineOfRest);
    return select(equal(turned & 2, 0), size, size * -1);
  }

  Expr tangent() const {
    Expr isEven = equal(quadrant & 1, 0);
    return select(isEven, sineOfRest, cosineOfRest * -1) /
           select(isEven, cosineOfRest, sineOfRest);
  }

  Expr quadrant, sineOfRest, cosineOfRest;
};
} // namespace

ReducedAngle::ReducedAngle(Expr x) {
  // The binary digits of 1/2π, so few at a time that each product is exact.
  const int digits = 29;
  const double pieces[] = {0x517cc1b,  0xe4e4415, 0x53f84ea,
                           0x1f47d4d3, 0xee06db1, 0x95993c4};
  Emitter &e = x.getEmitter();
  Expr size = abs(x).to(e.f64), turns;
  for (auto [index, piece] : llvm::enumerate(pieces)) {
    int shift = digits * int(index + 1);
    double factor = std::ldexp(piece, -shift);
    // From here on, the product is an integer.
    double whole = std::ldexp(1, shift + FLT_MANT_DIG - 1);
    Expr term =
        factor * FLT_MAX <= 0.5
            ? size * factor
            : getFraction(whole < FLT_MAX ? min(size, whole) : size, factor);
    turns = turns ? turns + term : term;
  }
  // Adding this rounds to an integer, which the sum's low bits hold.
  const double shift = 0x1.8p52;
  Expr shifted = turns * 4 + shift;
  Expr rest = ((turns * 4 - (shifted - shift)) * (M_PI / 2)).to(e.f32);
  Expr whole = shifted.bitcast(e.i64).to(e.i32);
  quadrant = select(x < 0, 0 - whole, whole);
  Expr angle = select(abs(x) < 0.75, x, select(x < 0, rest * -1, rest));
  sineOfRest = angle * sumSeries(angle * angle, 2);
  cosineOfRest = sumSeries(angle * angle, 1);
}

/// Adding this rounds an `f32` to an integer, which the sum's low bits hold.
static constexpr double roundingShift = 0x1.8p23;

/// (e^x - 1) / x, where |x| is about ln(2) / 2 at most.
static Expr sumExponentialSeries(Expr x) {
  Expr series = x.getEmitter().constant(x.getElementType(), 1.0 / 5040);
  for (double factorial : {720, 120, 24, 6, 2, 1})
    series = multiplyAddFast(series, x, 1 / factorial);
  return series;
}

/// e^rest * 2^n, where `shifted` is `n + roundingShift`. The result is 0 where
/// `vanishes` holds.
static Expr scaleExponential(Expr rest, Expr shifted, Expr vanishes) {
  Emitter &e = rest.getEmitter();
  Expr series = multiplyAddFast(sumExponentialSeries(rest), rest, 1);
  // Two factors reach the subnormals, which upstream's approximation flushes.
  // The shifts into the exponent's field drop the bits of `roundingShift`.
  Expr biased = shifted.bitcast(e.i32) + 2 * 127, half = biased >> 1;
  Expr first = (half << 23).bitcast(e.f32);
  Expr second = ((biased - half) << 23).bitcast(e.f32);
  // x86 is slow to underflow, and a softmax's mask would make it do so often.
  return series * first * select(vanishes, 0, second);
}

/// The rest and `n + roundingShift`, where `x` is n ln 2 + rest.
static std::pair<Expr, Expr> reduceByLn2(Expr x) {
  // The first part of ln 2 is so short that its multiples are exact.
  const double high = 0x1.63p-1, low = M_LN2 - high;
  Expr shifted = multiplyAddFast(x, M_LOG2E, roundingShift);
  Expr whole = shifted - roundingShift;
  return {multiplyAddFast(whole, -low, multiplyAddFast(whole, -high, x)),
          shifted};
}

/// A NaN passes through the clamps, and so makes the series NaN.
static Expr exponential(Expr x) {
  auto [rest, shifted] = reduceByLn2(min(89, max(-104, x)));
  return scaleExponential(rest, shifted, x < -104);
}

/// 2^n (e^rest - 1) + 2^n - 1, by halves, since 2^128 isn't finite.
static Expr exponentialLessOne(Expr x) {
  Emitter &e = x.getEmitter();
  auto [rest, shifted] = reduceByLn2(min(89, max(-20, x)));
  Expr half = ((shifted.bitcast(e.i32) + 126) << 23).bitcast(e.f32);
  Expr sum =
      multiplyAddFast(rest * sumExponentialSeries(rest), half, half - 0.5);
  return select(abs(x) < 0x1p-25, x, sum * 2);
}

/// Upstream's approximation takes a subnormal as the least normal number, so
/// those are scaled up first. `ofTwo` is the logarithm of 2.
template <typename OpTy>
static Expr logarithm(Expr x, double ofTwo) {
  Expr isSubnormal = x < 0x1p-126;
  Expr excess = x.getEmitter().constant(x.getElementType(), 24 * ofTwo);
  return apply<OpTy>(select(isSubnormal, x * 0x1p24, x)) -
         select(isSubnormal, excess, 0);
}

/// e^|x| / 2, which is finite for a little longer than e^|x|.
static Expr getHalfPower(Expr x) {
  Expr root = exponential(abs(x) * 0.5);
  return root * 0.5 * root;
}

static Expr hyperbolicSine(Expr x) {
  Expr excess = exponentialLessOne(abs(x));
  return apply<math::CopySignOp>(select(abs(x) < 20,
                                        (excess + excess / (excess + 1)) * 0.5,
                                        getHalfPower(x)),
                                 x);
}

static Expr powerOfTwo(Expr x) {
  Expr within = min(129, max(-150, x)), shifted = within + roundingShift;
  return scaleExponential((within - (shifted - roundingShift)) * M_LN2, shifted,
                          x < -150);
}

/// Small whole powers are products. Others go through logarithms, which know no
/// sign.
static Expr power(Expr base, Expr exponent, std::optional<APFloat> known) {
  Expr product = base;
  for (int count = 2; known && count <= 4; ++count) {
    product = product * base;
    if (known->isExactlyValue(count))
      return product;
  }
  auto isWhole = [](Expr x) { return equal(apply<math::FloorOp>(x), x); };
  Expr size =
      select(equal(abs(base), 1) & ~isNan(exponent), 1,
             exponential(exponent * logarithm<math::LogOp>(abs(base), M_LN2)));
  Expr isOdd = isWhole(exponent) & ~isWhole(exponent * 0.5);
  Expr isReal = isWhole(exponent) | ~(base < 0) | equal(base, -HUGE_VAL);
  Expr result = select(isOdd, apply<math::CopySignOp>(size, base),
                       select(isReal, size, NAN));
  return select(equal(exponent, 0) | equal(base, 1), 1, result);
}

/// In `f32`, from arithmetic and the functions that upstream approximates well.
static void expand(Operation *op) {
  Target portable;
  portable.isPortable = true;
  Emitter e(op, portable);
  Expr x = e.wrap(op->getOperand(0)).to(e.f32);
  Expr result =
      TypeSwitch<Operation *, Expr>(op)
          .Case([&](math::SinOp) { return ReducedAngle(x).sine(0); })
          .Case([&](math::CosOp) { return ReducedAngle(x).sine(1); })
          .Case([&](math::TanOp) { return ReducedAngle(x).tangent(); })
          .Case([&](math::SinhOp) { return hyperbolicSine(x); })
          .Case([&](math::CoshOp) {
            Expr half = getHalfPower(x);
            return half + 0.25 / half;
          })
          .Case([&](math::LogOp) { return logarithm<math::LogOp>(x, M_LN2); })
          .Case([&](math::Log2Op) { return logarithm<math::Log2Op>(x, 1); })
          .Case([&](math::ExpOp) { return exponential(x); })
          .Case([&](math::ExpM1Op) { return exponentialLessOne(x); })
          .Case([&](math::Exp2Op) { return powerOfTwo(x); })
          .Case([&](math::PowFOp raised) {
            APFloat known(0.0);
            bool isKnown =
                matchPattern(raised.getRhs(), m_ConstantFloat(&known));
            return power(x, e.wrap(raised.getRhs()).to(e.f32),
                         isKnown ? std::optional(known) : std::nullopt);
          });
  IRRewriter(op).replaceOp(op, result.to(op->getResult(0).getType()).get());
}

namespace {
/// Only the program's own `math.fma` must round once, at any cost.
struct RelaxNewFmas : RewriterBase::Listener {
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    if (auto fused = dyn_cast<math::FmaOp>(op))
      fused.setFastmath(arith::FastMathFlags::afn);
  }
};
} // namespace

void qnt::approximateMath(Region &body) {
  body.walk([](Operation *op) {
    if (isa<math::SinOp, math::CosOp, math::TanOp, math::SinhOp, math::CoshOp,
            math::LogOp, math::Log2Op, math::ExpOp, math::ExpM1Op, math::Exp2Op,
            math::PowFOp>(op))
      expand(op);
  });
  RewritePatternSet patterns(body.getContext());
  populateMathPolynomialApproximationPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  RelaxNewFmas listener;
  // Stopping early can't happen, since each pattern removes its op.
  (void)applyPatternsGreedily(body, std::move(patterns),
                              GreedyRewriteConfig().setListener(&listener));
}
