//===- Target.cpp - Generic forms of the shared primitives ----------------===//

#include "Target.h"

using namespace mlir;
using namespace mlir::qnt;

Expr Target::lookup(Expr table, Expr indices) const {
  Exprs candidates;
  for (int64_t entry : llvm::seq(table.lanes()))
    candidates.push_back(table.lane(entry));
  for (int64_t bit = table.lanes() / 2; bit > 0; bit /= 2) {
    Expr isClear = equal(indices & bit, 0);
    for (int64_t i : llvm::seq(bit))
      candidates[i] = select(isClear, candidates[i], candidates[i + bit]);
  }
  return candidates[0].splat(indices.lanes());
}

Expr Target::lookupBytes(ArrayRef<uint8_t> table, Expr indices) const {
  Emitter &e = indices.getEmitter();
  Expr entries =
      e.integers(e.i8, llvm::PowerOf2Ceil(table.size()),
                 [&](size_t i) { return i < table.size() ? table[i] : 0; });
  return Target::lookup(entries, indices.bitcast(e.i8)).bitcast(e.i32);
}

Expr Target::roundEven(Expr values) const {
  // The last bit of this number is worth 1, so adding it rounds.
  Emitter &e = values.getEmitter();
  Expr magic = e.constant(e.f32, 0x1.8p23);
  return (values + magic).bitcast(e.i32) - magic.bitcast(e.i32);
}

Expr Target::chooseExtreme(Expr a, Expr b, bool isGreater) const {
  return a.getEmitter().intrinsic(isGreater ? "llvm.maximum" : "llvm.minimum",
                                  a.get().getType(), {a, b});
}

Expr Target::narrowToBytes(Expr words, bool) const {
  return words.to(words.getEmitter().i8);
}

Expr Target::packLanes(Expr values) const {
  int64_t bits = values.getElementType().getIntOrFloatBitWidth() / 2;
  int64_t piece = 64 / bits, perRegister = 16 * lanes / bits;
  return min(max(values, llvm::minIntN(bits)), llvm::maxIntN(bits))
      .to(values.getEmitter().getIntegerType(bits))
      .shuffle(values.lanes(), [&](int64_t i) {
        int64_t within = i % (2 * perRegister), turn = within / piece;
        return i - within + turn % 2 * perRegister + turn / 2 * piece +
               i % piece;
      });
}

Expr Target::orderPackedBytes(Expr bytes) const {
  Emitter &e = bytes.getEmitter();
  int64_t parts = lanes / 4;
  return bytes.bitcast(e.i32)
      .shuffle(lanes, [&](int64_t i) { return i % parts * 4 + i / parts; })
      .bitcast(e.i8);
}

Expr Target::joinPairs(Expr values, int64_t weight) const {
  unsigned bits = values.getElementType().getIntOrFloatBitWidth();
  Expr pairs = values.bitcast(values.getEmitter().getIntegerType(2 * bits));
  return (pairs & llvm::maxUIntN(bits)) + (pairs >> bits) * weight;
}

Expr Target::addHalves(Expr words, int16_t weight) const {
  return (words << 16).shiftRightSigned(16) * weight +
         words.shiftRightSigned(16);
}
