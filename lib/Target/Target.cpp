//===- Target.cpp - Generic forms of the shared primitives ----------------===//

#include "qnt/Target/Target.h"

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

Expr Target::roundEven(Expr values) const {
  // The last bit of this number is worth 1, so adding it rounds.
  Emitter &e = values.getEmitter();
  Expr magic = e.constant(e.f32, 0x1.8p23);
  return (values + magic).bitcast(e.i32) - magic.bitcast(e.i32);
}

Expr Target::narrowToBytes(Expr words, bool) const {
  return words.to(words.getEmitter().i8);
}

Expr Target::joinPairs(Expr values, int64_t weight) const {
  unsigned bits = values.getElementType().getIntOrFloatBitWidth();
  Expr pairs = values.bitcast(values.getEmitter().getIntegerType(2 * bits));
  return (pairs & llvm::maxUIntN(bits)) + (pairs >> bits) * weight;
}
