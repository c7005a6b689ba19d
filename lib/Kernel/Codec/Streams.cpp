//===- Streams.cpp - Codes that cross words -------------------------------===//
//
// In `packed_bits`, eight codes of b bits are b whole bytes, and 32 are b
// words. For 5 bits, with the highest bit on the left:
//
//   byte 0   [code 1, bits 2..0 | code 0]
//   byte 1   [code 3, bit 0 | code 2 | code 1, bits 4..3]
//
//===----------------------------------------------------------------------===//

#include "Views.h"

using namespace mlir;
using namespace mlir::qnt;

/// From lanes that have a code in their low bits.
static Expr extend(Expr fields, const Scheme &scheme) {
  Emitter &e = fields.getEmitter();
  return extractCodes(fields, e.constant(e.i32, 0), scheme);
}

Expr qnt::extractFromStream(Expr at, const Scheme &scheme,
                            function_ref<Expr(Expr)> loadWord) {
  int64_t bits = scheme.getValueInfo().bits;
  Expr first = at * bits, shift = first.to(at.getEmitter().i32) & 31;
  Expr low = loadWord(first / 32), high = loadWord((first + (bits - 1)) / 32);
  return extend(low >> shift | high << 1 << (31 - shift), scheme);
}

Expr CodeView::findWord(Exprs position, Expr word) const {
  Exprs counts = units.extents;
  position.end()[scheme.packedAxis] = word;
  counts.end()[scheme.packedAxis] = wordCount;
  return linearize(word.getEmitter(), position, counts);
}

Expr CodeView::gatherFromStream(ArrayRef<Expr> position) const {
  return extractFromStream(
      position.end()[scheme.packedAxis], scheme,
      [&](Expr word) { return data.gather(findWord(Exprs(position), word)); });
}

static Exprs splitUnit(ArrayRef<Expr> words, const Scheme &scheme) {
  Emitter &e = words[0].getEmitter();
  return llvm::map_to_vector<4>(llvm::seq(32), [&](int at) {
    return extractFromStream(e.index(at), scheme, [&](Expr word) {
      return words[word.getConstant().value_or(0)];
    });
  });
}

Exprs CodeView::gatherUnit(ArrayRef<Expr> position) const {
  int64_t bits = scheme.getValueInfo().bits;
  Expr first = position.end()[scheme.packedAxis] / 32 * bits;
  Exprs words;
  for (int64_t word : llvm::seq(bits))
    words.push_back(data.gather(
        findWord(Exprs(position), min(first + word, wordCount - 1))));
  return splitUnit(words, scheme);
}

Expr CodeView::loadFromStream(const Run &run) const {
  Emitter &e = run.count.getEmitter();
  int64_t bits = scheme.getValueInfo().bits, lanes = run.lanes;
  if (scheme.packedAxis != -1)
    return extractFromStream(
        run.position.end()[scheme.packedAxis], scheme, [&](Expr word) {
          return (data + findWord(run.position, word)).load(lanes, run.count);
        });
  if (!e.target.hasByteLanes || lanes % 8 != 0 || run.alignment % 8 != 0) {
    Exprs position = run.position;
    position.back() = min(run.getColumn() + e.iota(lanes).to(e.i64),
                          units.extents.back() - 1);
    return gatherFromStream(position);
  }
  Expr first = run.getColumn() / 8 * bits;
  Expr bytes = ((data + findWord(run.position, e.index(0))).as(e.i8) + first)
                   .load(int64_t(llvm::PowerOf2Ceil(lanes / 8 * bits)),
                         wordCount * 4 - first);
  // Each lane gets the two bytes that have its code.
  Expr pairs = bytes.shuffle(2 * lanes, [&](int64_t i) {
    return (i / 2 * bits + i % 2 * (bits - 1)) / 8;
  });
  return extend(
      pairs.bitcast(e.i16).toUnsigned(e.i32) >>
          e.integers(e.i32, lanes, [&](int64_t i) { return i * bits % 8; }),
      scheme);
}

void CodeView::storeToStream(const Run &run, Expr codes) const {
  Emitter &e = run.count.getEmitter();
  int64_t bits = scheme.getValueInfo().bits, count = run.lanes / 32 * bits;
  Expr first = run.getColumn() / 32 * bits;
  Pointer to = data + findWord(run.position, first);
  Expr left =
      min(wordCount - first, ceilDiv(min(run.count, run.lanes), 32) * bits);
  // Each round closes the gaps between pairs of what the last one joined.
  Expr eights = (codes.to(e.i8) & ((1 << bits) - 1)).bitcast(e.i64);
  for (int64_t width = 8, used = bits; width < 64; width *= 2, used *= 2) {
    auto lower =
        int64_t(UINT64_MAX / llvm::maxUIntN(2 * width) * llvm::maxUIntN(width));
    eights = (eights & lower) | (eights & ~lower) >> (width - used);
  }
  auto padded = int64_t(llvm::PowerOf2Ceil(count));
  Expr words =
      eights.bitcast(e.i8)
          .shuffle(4 * padded,
                   [&](int64_t i) {
                     return i < 4 * count ? i / bits * 8 + i % bits : 0;
                   })
          .bitcast(e.i32);
  to.store(words, left);
}

/// Each word is written when its last bit is known.
void CodeView::storeToOuterStream(
    const Run &run, function_ref<Expr(const Run &)> getCodes) const {
  Emitter &e = run.count.getEmitter();
  int64_t bits = scheme.getValueInfo().bits;
  size_t axis = run.position.size() + scheme.packedAxis;
  Expr first = run.position[axis], end = min(first + 32, units.extents[axis]);
  auto write = [&](Expr word, Expr words) {
    (data + findWord(run.position, word)).store(words, run.count);
  };
  auto addLine = [&](Expr at, const Exprs &sofar) {
    Run line = run;
    line.position[axis] = at;
    Expr codes = getCodes(line).to(e.i32) & ((1 << bits) - 1);
    Expr shift = (at * bits % 32).to(e.i32), words = sofar[0] | codes << shift;
    Expr isFull = shift + bits >= 32;
    e.when(isFull, [&] { write(at * bits / 32, words); });
    return Exprs{select(isFull, codes >> 1 >> (31 - shift), words)};
  };
  Expr rest =
      e.loop(first, end, 1, e.constant(e.i32, 0, run.lanes), addLine)[0];
  e.when(end * bits % 32 > 0, [&] { write(end * bits / 32, rest); });
}
