//===- PanelRing.cpp - A warp's weights in shared memory ------------------===//

#include "PanelRing.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

/// One word of each column.
static constexpr int64_t wordBytes = 4 * P::width;

static int64_t countBlockBytes(const Pointer &plane) {
  return P::width * plane.getElementType().getIntOrFloatBitWidth() / 8;
}

SlotLayout::SlotLayout(const MatmulProblem &problem, const MmaPlan &plan,
                       int64_t steps)
    : length(steps * plan.countFoldedSteps(1) * plan.getKPerStep()),
      words(length / plan.getKPerWord()) {
  const Scheme &scheme = *problem.rhs;
  int64_t block = getSegmentLength(
      wholeAxis, getBlockExtent(scheme, !plan.kIsLast), plan.sizeK);
  isRegular = block == wholeAxis || block % length == 0 || length % block == 0;
  blocks = countGroups(length, block);
  int64_t each = getInfo(getElementKind(scheme.scale)).bytes +
                 (scheme.hasZeros() ? getInfo(scheme.getZerosKind()).bytes : 0);
  bytes = words * wordBytes + blocks * P::width * each;
}

SmallVector<std::pair<Pointer, int64_t>, 2>
RingColumns::listParameters() const {
  SmallVector<std::pair<Pointer, int64_t>, 2> planes;
  int64_t offset = layout.words * wordBytes;
  const ParameterView &parameters = matmul.panels->parameters;
  for (const Pointer &plane : {parameters.scales, parameters.zeros}) {
    if (!plane || matmul.scaling == MmaMatmul::Scaling::ToResults)
      continue;
    planes.emplace_back(plane, offset);
    offset += layout.blocks * countBlockBytes(plane);
  }
  return planes;
}

/// A load gives half a warp the same eight columns of four spans, which must
/// lie in different banks. So each 256 bytes have one word of each span of a
/// step, as
///
///   [columns 0..7 of spans 0, 1, 2, 3] [columns 8..15 of spans 0, 1, 2, 3]
Expr RingColumns::findByte(Expr word, Expr byte) const {
  constexpr int64_t half = wordBytes / 2;
  int64_t each = matmul.plan.span / matmul.plan.getKPerWord();
  return (word / (4 * each) * each + word % each) * (4 * wordBytes) +
         byte / half * (4 * half) + word / each % 4 * half + byte % half;
}

void RingColumns::startCopy(Pointer to, Expr panel, Expr stretch) const {
  Emitter &e = matmul.e;
  const PanelView &panels = *matmul.panels;
  bool hasTail = matmul.hasTail(layout.length);
  // Copies `count` items of a panel that has `all`, from number `first` on.
  auto copy = [&](Pointer plane, int64_t itemBytes, Expr all, Expr first,
                  int64_t count, function_ref<Expr(Expr, Expr)> place) {
    Expr start = panel.toUnsigned(e.i64) * all + first.toUnsigned(e.i64);
    Pointer from = plane.as(e.i8) + start * itemBytes;
    for (int64_t at = 0; at < count * itemBytes; at += warpSize * chunkBytes) {
      Expr own = lane * chunkBytes + at;
      Expr item = own / itemBytes, byte = own % itemBytes;
      Expr source = hasTail ? min(item, all.to(e.i32) - 1 - first) * itemBytes + byte
                            : own;
      bool isFull = at + warpSize * chunkBytes <= count * itemBytes;
      e.when(isFull ? e.constant(e.getI1Type(), 1) : item < count, [&] {
        matmul.gpu.startCopy(to + place(item, byte),
                             from + source.toUnsigned(e.i64));
      });
    }
  };
  copy(panels.words, wordBytes, panels.wordCount, stretch * layout.words,
       layout.words, [&](Expr word, Expr byte) { return findByte(word, byte); });
  Expr block = KPosition{stretch, layout.length, 0, stretch * 0, layout.length}
                   .findBlock(matmul.kPerBlock);
  for (std::pair<Pointer, int64_t> plane : listParameters()) {
    int64_t each = countBlockBytes(plane.first);
    copy(plane.first, each, panels.blockCount, block, layout.blocks,
         [&](Expr item, Expr byte) { return item * each + byte + plane.second; });
  }
}

Exprs RingColumns::loadWords(const KPosition &at, bool) const {
  int64_t kPerWord = matmul.plan.getKPerWord(),
          each = matmul.plan.span / kPerWord;
  Pointer first = slot + findByte(span * each, places[0] * 4);
  Exprs words;
  for (int64_t word : llvm::seq(each))
    words.push_back((first + (at.offset / kPerWord + 4 * word) * wordBytes)
                        .as(matmul.e.i32)
                        .load(width));
  return words;
}

Exprs RingColumns::loadParameters(const KPosition &at) const {
  Expr block = layout.blocks == 1 ? matmul.e.index(0)
                                  : (at.own + at.offset) / matmul.kPerBlock;
  return llvm::map_to_vector<4>(listParameters(), [&](auto plane) {
    return ((slot + plane.second).as(plane.first.getElementType()) +
            (block * P::width + places[0]))
        .load(width);
  });
}
