//===- CpuPrimitives.cpp - A CPU's vector primitives ----------------------===//

#include "CpuTarget.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;

Expr CpuTarget::lookup(Expr table, Expr indices) const {
  int64_t count = indices.lanes(), entries = table.lanes();
  if (lanes < 8 || !table.getElementType().isF32())
    return Target::lookup(table, indices);
  if (count < lanes)
    return lookup(table,
                  indices.shuffle(lanes, [&](int64_t i) { return i % count; }))
        .slice(0, count);
  if (count > lanes) {
    Exprs parts;
    for (int64_t start = 0; start < count; start += lanes) {
      auto pick = [&](int64_t i) { return std::min(start + i, count - 1); };
      parts.push_back(lookup(table, indices.shuffle(lanes, pick)));
    }
    return concat(parts).slice(0, count);
  }
  if (entries > lanes) {
    int64_t half = entries / 2;
    Expr low = lookup(table.slice(0, half), indices);
    Expr high = lookup(table.slice(half, half), indices);
    return select((indices << (31 - llvm::Log2_64(half))) < 0, high, low);
  }
  table = table.shuffle(lanes, [&](int64_t i) { return i % entries; });
  return table.getEmitter().intrinsic(
      lanes == 16 ? "llvm.x86.avx512.permvar.sf.512" : "llvm.x86.avx2.permps",
      table.get().getType(), {table, indices});
}

Expr CpuTarget::callX86(std::array<StringRef, 3> names, Type element,
                        ArrayRef<Expr> operands) const {
  Expr first = operands.front();
  int64_t bits = first.lanes() * first.getElementType().getIntOrFloatBitWidth();
  return first.getEmitter().intrinsic(
      "llvm.x86." + names[llvm::Log2_64(bits / 128)],
      VectorType::get(bits / element.getIntOrFloatBitWidth(), element),
      operands);
}

Expr CpuTarget::multiplyBytePairs(Expr unsignedBytes, Expr signedBytes) const {
  return callX86(
      {"ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"},
      signedBytes.getEmitter().i16, {unsignedBytes, signedBytes});
}

Expr CpuTarget::multiplyWordPairs(Expr a, Expr b) const {
  return callX86({"sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"},
                 a.getEmitter().i32, {a, b});
}

Expr CpuTarget::roundEven(Expr values) const {
  Emitter &e = values.getEmitter();
  if (!isX86 || values.lanes() % lanes != 0)
    return Target::roundEven(values);
  return e.intrinsic("llvm.lrint", VectorType::get(values.lanes(), e.i32),
                     values);
}

// x86 gives the second operand for a NaN or a pair of zeros. Both orders
// together hold the NaN's bits and both signs, in half of LLVM's instructions.
Expr CpuTarget::chooseExtreme(Expr a, Expr b, bool isGreater) const {
  if (!isX86)
    return Target::chooseExtreme(a, b, isGreater);
  unsigned width = a.getElementType().getIntOrFloatBitWidth();
  auto choose = [&](Expr x, Expr y) {
    return (isGreater ? max(x, y) : min(x, y))
        .bitcast(a.getEmitter().getIntegerType(width));
  };
  Expr first = choose(a, b), second = choose(b, a), both = first | second;
  if (isGreater)
    both = both ^ ((first ^ second) & llvm::minIntN(width));
  return both.bitcast(a.getElementType());
}

bool CpuTarget::packsToBytes(Expr words) const {
  return isX86 && words.lanes() == 4 * lanes &&
         words.getElementType().isInteger(32);
}

Expr CpuTarget::narrowToBytes(Expr words, bool isSigned) const {
  Emitter &e = words.getEmitter();
  if (!packsToBytes(words))
    return Target::narrowToBytes(words, isSigned);
  Expr halves = packLanes(words);
  if (isSigned)
    return orderPackedBytes(packLanes(halves));
  return orderPackedBytes(callX86(
      {"sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"}, e.i8,
      {halves.slice(0, 2 * lanes), halves.slice(2 * lanes, 2 * lanes)}));
}

Expr CpuTarget::packLanes(Expr values) const {
  Emitter &e = values.getEmitter();
  if (!isX86)
    return Target::packLanes(values);
  bool areWords = values.getElementType() == e.i32;
  int64_t count = areWords ? lanes : 2 * lanes;
  Exprs packed;
  for (int64_t start = 0; start < values.lanes(); start += 2 * count) {
    Exprs pair = {values.slice(start, count),
                  values.slice(start + count, count)};
    packed.push_back(areWords ? callX86({"sse2.packssdw.128", "avx2.packssdw",
                                         "avx512.packssdw.512"},
                                        e.i16, pair)
                              : callX86({"sse2.packsswb.128", "avx2.packsswb",
                                         "avx512.packsswb.512"},
                                        e.i8, pair));
  }
  return concat(packed);
}

Expr CpuTarget::joinPairs(Expr values, int64_t weight) const {
  Emitter &e = values.getEmitter();
  Type element = values.getElementType();
  int64_t bits = values.lanes() * element.getIntOrFloatBitWidth();
  if (!hasSsse3 || bits < 128 || bits > 32 * lanes ||
      !llvm::isPowerOf2_64(bits))
    return Target::joinPairs(values, weight);
  Expr weights = e.integers(element, values.lanes(),
                            [&](int64_t i) { return i % 2 ? weight : 1; });
  return element == e.i8 ? multiplyBytePairs(values, weights)
                         : multiplyWordPairs(values, weights);
}

Expr CpuTarget::addHalves(Expr words, int16_t weight) const {
  Emitter &e = words.getEmitter();
  if (!isX86 || words.lanes() % lanes != 0)
    return Target::addHalves(words, weight);
  Expr weights = e.integers(e.i16, 2 * lanes,
                            [&](int64_t i) { return i % 2 ? 1 : weight; });
  Exprs sums;
  for (int64_t start = 0; start < words.lanes(); start += lanes)
    sums.push_back(
        multiplyWordPairs(words.slice(start, lanes).bitcast(e.i16), weights));
  return concat(sums);
}

Expr CpuTarget::lookupBytes(ArrayRef<uint8_t> table, Expr indices) const {
  if (!shufflesBytes)
    return Target::lookupBytes(table, indices);
  Emitter &e = indices.getEmitter();
  Expr bytes = indices.bitcast(e.i8);
  Expr entries = e.integers(e.i8, bytes.lanes(), [&](size_t i) {
    return i % 16 < table.size() ? table[i % 16] : 0;
  });
  Expr found =
      isX86
          ? callX86({"ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"},
                    e.i8, {entries, bytes})
          : e.intrinsic("llvm.aarch64.neon.tbl1", bytes.get().getType(),
                        {entries, bytes});
  return found.bitcast(e.i32);
}

Dot CpuTarget::chooseDot(int largest) const {
  if (dotsIntoWords && (isX86 || hasI8mm))
    return {8, 32, UINT8_MAX};
  // Here both operands are signed.
  if (dotsIntoWords)
    return largest > INT8_MAX ? Dot{8, 32, UINT8_MAX, 128}
                              : Dot{8, 32, INT8_MAX};
  // With more, 16-bit sums would have to be widened after every few products.
  if (largest < 32)
    return {8, 16, INT8_MAX};
  return {16, 32, INT16_MAX};
}

Expr CpuTarget::startDot(Emitter &e, Dot dot) const {
  return e.constant(e.getIntegerType(dot.sumBits), 0, lanes * 32 / dot.sumBits);
}

Expr CpuTarget::addProducts(Dot dot, Expr accumulators, Expr unsignedOperands,
                            Expr signedOperands) const {
  Emitter &e = accumulators.getEmitter();
  Type operand = e.getIntegerType(dot.operandBits),
       type = accumulators.get().getType();
  Expr u = unsignedOperands.bitcast(operand);
  Expr s = signedOperands.bitcast(operand);
  if (dot.getProductsPerSum() == 4)
    return e.intrinsic(isX86     ? "llvm.x86.avx512.vpdpbusd." +
                                       llvm::itostr(32 * lanes)
                       : hasI8mm ? "llvm.aarch64.neon.usdot"
                                 : "llvm.aarch64.neon.sdot",
                       type, {accumulators, u ^ dot.offset, s});
  if (isX86 && dot.operandBits == 16)
    return accumulators + multiplyWordPairs(u, s);
  if (hasSsse3)
    return accumulators + multiplyBytePairs(u, s);
  unsigned half = dot.operandBits;
  u = u.bitcast(accumulators.getElementType());
  s = s.bitcast(accumulators.getElementType());
  Expr low = (u & llvm::maxUIntN(half)) * (s << half).shiftRightSigned(half);
  return accumulators + (low + (u >> half) * s.shiftRightSigned(half));
}

Expr CpuTarget::addMatrixProducts(Expr accumulators, Expr unsignedLines,
                                  int largest, Expr signedLines) const {
  Emitter &e = accumulators.getEmitter();
  return e.intrinsic(
      largest > INT8_MAX ? "llvm.aarch64.neon.usmmla"
                         : "llvm.aarch64.neon.smmla",
      accumulators.get().getType(),
      {accumulators, unsignedLines.bitcast(e.i8), signedLines.bitcast(e.i8)});
}

Expr CpuTarget::finishDot(Expr accumulators) const {
  Emitter &e = accumulators.getEmitter();
  if (accumulators.getElementType() == e.i32)
    return accumulators;
  return addHalves(accumulators.bitcast(e.i32), 1);
}

Expr CpuTarget::multiplyHigh(Expr a, uint16_t b) const {
  Emitter &e = a.getEmitter();
  if (!isX86)
    return (a.toUnsigned(e.i32) * b >> 16).to(e.i16);
  return callX86({"sse2.pmulhu.w", "avx2.pmulhu.w", "avx512.pmulhu.w.512"},
                 e.i16, {a, e.constant(e.i16, b, a.lanes())});
}

static Expr passThroughAssembly(Expr value, StringRef constraints) {
  Emitter &e = value.getEmitter();
  return e.wrap(LLVM::InlineAsmOp::create(
                    e, value.get().getType(), value.get(), "", constraints,
                    /*has_side_effects=*/true, /*is_align_stack=*/false,
                    LLVM::tailcallkind::TailCallKind::None, {}, {})
                    .getRes());
}

Expr CpuTarget::pin(Expr vector) const {
  return passThroughAssembly(vector, !isX86        ? "=w,0"
                                     : lanes == 16 ? "=v,0"
                                                   : "=x,0");
}

void CpuTarget::vacateRegisters(Emitter &e) const {
  SmallVector<std::string> clobbers;
  for (int64_t index : llvm::seq(vectorRegisters))
    clobbers.push_back((isX86 ? "~{xmm" : "~{v") + llvm::itostr(index) + "}");
  LLVM::InlineAsmOp::create(e, Type(), ValueRange(), "",
                            llvm::join(clobbers, ","),
                            /*has_side_effects=*/true, /*is_align_stack=*/false,
                            LLVM::tailcallkind::TailCallKind::None, {}, {});
}

Pointer CpuTarget::disguise(Pointer pointer) const {
  return {passThroughAssembly(pointer.getAddress(), "=r,0"),
          pointer.getElementType()};
}
