//===- Pointer.cpp - Memory accesses of generated code --------------------===//

#include "Kernel/Target/Target.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::qnt;

static unsigned getBytes(Type element) {
  return element.getIntOrFloatBitWidth() / 8;
}

/// LLVM would merge the two sides of a test of alignment into the slower one.
static void keepApart(Emitter &e) {
  if (e.target.needsAlignedVectors)
    LLVM::InlineAsmOp::create(e, Type(), ValueRange(), "", "~{memory}",
                              /*has_side_effects=*/true,
                              /*is_align_stack=*/false,
                              LLVM::tailcallkind::TailCallKind::None, {}, {});
}

Pointer Pointer::operator+(Operand offset) const {
  Emitter &e = address.getEmitter();
  Pointer result = *this;
  result.address = e.wrap(e.createOrFold<LLVM::GEPOp>(
      address.get().getType(), element, address.get(),
      ValueRange(e.index(offset).get())));
  return result;
}

Pointer Pointer::as(Type other) const {
  Pointer result = *this;
  result.element = other;
  return result;
}

Pointer Pointer::aligned() const {
  Pointer result = *this;
  result.isAligned = true;
  return result;
}

Pointer Pointer::streaming(Operand skipped) const {
  Emitter &e = address.getEmitter();
  return prefetching(e.index(skipped) +
                     e.target.prefetchDistance / getBytes(element));
}

Pointer Pointer::prefetching(Operand distance) const {
  Emitter &e = address.getEmitter();
  Pointer result = *this;
  if (e.target.prefetchDistance != 0)
    result.lookahead = e.index(distance) * getBytes(element);
  return result;
}

void Pointer::prefetchAhead(int64_t lanes) const {
  constexpr int64_t cacheLine = 64;
  if (!lookahead || lanes == 1)
    return;
  Pointer ahead = as(address.getEmitter().i8) + lookahead;
  for (int64_t at = 0; at < lanes * getBytes(element); at += cacheLine)
    (ahead + at).prefetch();
}

Expr Pointer::isMultipleOf(int64_t bytes) const {
  Emitter &e = address.getEmitter();
  Expr bits = e.wrap(LLVM::PtrToIntOp::create(e, e.i64, address.get()));
  return equal(bits & (bytes - 1), 0);
}

std::pair<Expr, unsigned> Pointer::checkVector(int64_t lanes,
                                               Expr count) const {
  Emitter &e = address.getEmitter();
  Expr isWhole = count ? count >= lanes : e.constant(e.getI1Type(), 1);
  unsigned natural = getBytes(element);
  auto wide = unsigned(llvm::MinAlign(lanes * natural, 16));
  if (isAligned || wide == natural)
    return {isWhole, wide};
  if (!e.target.needsAlignedVectors)
    return {isWhole, natural};
  return {isWhole & isMultipleOf(wide), wide};
}

Expr Pointer::load(int64_t lanes, Expr count) const {
  Emitter &e = address.getEmitter();
  prefetchAhead(lanes);
  Expr zero = e.constant(element, 0, lanes);
  Type type = zero.get().getType();
  // Without lanes narrower than a register, bytes stay packed across branches.
  bool asWords = !e.target.hasByteLanes && getBytes(element) < 4 &&
                 lanes * getBytes(element) % 4 == 0;
  auto carry = [&](Value value) {
    return asWords ? e.wrap(value).bitcast(e.i32) : e.wrap(value);
  };
  auto [isPlain, alignment] = checkVector(lanes, count);
  auto loadAll = [&, alignment = alignment] {
    return carry(LLVM::LoadOp::create(e, type, address.get(), alignment));
  };
  auto loadSome = [&] {
    if (lanes == 1)
      return zero;
    Expr mask = e.firstLanes(lanes, count ? count : e.index(lanes));
    keepApart(e);
    Value loaded = LLVM::MaskedLoadOp::create(
        e, type, address.get(), mask.get(), zero.get(), getBytes(element));
    keepApart(e);
    return carry(loaded);
  };
  return e.choose(isPlain, loadAll, loadSome).bitcast(element);
}

Expr Pointer::loadMasked(Expr mask) const {
  Emitter &e = address.getEmitter();
  Value zero = e.constant(element, 0, mask.lanes()).get();
  return e.wrap(LLVM::MaskedLoadOp::create(
      e, zero.getType(), address.get(), mask.get(), zero, getBytes(element)));
}

void Pointer::store(Expr value, Expr count) const {
  assert(value.getElementType() == element && "expected the pointee's type");
  Emitter &e = address.getEmitter();
  int64_t lanes = value.lanes();
  prefetchAhead(lanes);
  auto [isPlain, alignment] = checkVector(lanes, count);
  auto storeAll = [&, alignment = alignment] {
    LLVM::StoreOp::create(e, value.get(), address.get(), alignment);
  };
  auto storeSome = [&] {
    if (lanes == 1)
      return;
    Expr mask = e.firstLanes(lanes, count ? count : e.index(lanes));
    keepApart(e);
    LLVM::MaskedStoreOp::create(e, value.get(), address.get(), mask.get(),
                                getBytes(element));
    keepApart(e);
  };
  e.when(isPlain, storeAll, storeSome);
}

Expr Pointer::gather(Expr offsets, Expr mask) const {
  Emitter &e = address.getEmitter();
  int64_t lanes = offsets.lanes();
  if (lanes == 1)
    return (*this + offsets).load(1, mask ? mask.toUnsigned(e.i64) : Expr());
  if (!mask)
    mask = e.constant(e.getI1Type(), 1, lanes);
  Value addresses =
      LLVM::GEPOp::create(e, VectorType::get(lanes, address.get().getType()),
                          element, address.get(), ValueRange(offsets.get()));
  Value zero = e.constant(element, 0, lanes).get();
  return e.wrap(LLVM::masked_gather::create(e, zero.getType(), addresses,
                                            mask.get(), ValueRange(zero),
                                            getBytes(element)));
}

void Pointer::prefetch() const {
  LLVM::Prefetch::create(address.getEmitter(), address.get(), /*rw=*/0,
                         /*hint=*/3, /*cache=*/1);
}

void Pointer::atomicMax(Expr value) const {
  Emitter &e = address.getEmitter();
  auto order = LLVM::AtomicOrdering::monotonic;
  // Most values lose, and reading alone leaves the cache line shared.
  auto current = LLVM::LoadOp::create(e, element, address.get(),
                                      getBytes(element), /*isVolatile=*/true);
  e.when(value > e.wrap(current), [&] {
    LLVM::AtomicRMWOp::create(e, LLVM::AtomicBinOp::max, address.get(),
                              value.get(), order);
  });
}

Expr Pointer::atomicIncrement() const {
  Emitter &e = address.getEmitter();
  return e.wrap(LLVM::AtomicRMWOp::create(
      e, LLVM::AtomicBinOp::add, address.get(), e.constant(element, 1).get(),
      LLVM::AtomicOrdering::monotonic));
}
