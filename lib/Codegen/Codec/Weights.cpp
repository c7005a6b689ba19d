//===- Weights.cpp - Ternary weights as the words of panels ---------------===//

#include "qnt/Codegen/Codec/Matmul.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

Pointer PanelView::locateWords(Expr panel, Operand row, Expr word) const {
  return words.aligned() + P::locate(panel, wordCount, word, row);
}

Pointer PanelView::locateScales(Expr panel, Operand row, Expr block) const {
  return scales.aligned() + P::locate(panel, blockCount, block, row);
}

Expr PanelView::loadScales(Expr panel, Operand row, int64_t lanes,
                           Expr block) const {
  return blockCount ? locateScales(panel, row, block).load(lanes)
                    : scales.load();
}

StoredWeights::StoredWeights(Emitter &e, ValueRange storage,
                             const Scheme &scheme, ArrayRef<Expr> extents,
                             PanelLayout layout)
    : rows(extents[layout.getRowAxis(extents.size())]),
      depth(extents[layout.getDepthAxis(extents.size())]), e(e), layout(layout),
      codes(e, storage.front(), scheme, extents),
      parameters(e, storage.drop_front(), scheme, extents) {}

PanelView StoredWeights::getPanels(Pointer words, Pointer scales) const {
  PanelView view{words, scales, ceilDiv(depth, P::wordDepth), {}};
  if (codes.scheme.level != LevelKind::Tensor)
    view.blockCount = parameters.blocks.counts.end()[layout.depthIsLast - 2];
  return view;
}

Exprs StoredWeights::getPosition(ArrayRef<Expr> batch, Expr row, Expr k) const {
  Exprs position(batch);
  position.append(layout.depthIsLast ? Exprs{row, k} : Exprs{k, row});
  return position;
}

bool StoredWeights::hasWordsAlongDepth() const {
  return codes.unitExtents.end()[layout.depthIsLast - 2] == P::wordDepth;
}

/// From two's complement to weight + 1. Padding and the unused code, `10`,
/// become zero weights, so that no kernel meets a fourth code.
Expr StoredWeights::recode(Expr packed, Expr word) const {
  static_assert(P::codeBias == 1 && P::codeBits == 2);
  if (depth.getConstant().value_or(1) % P::wordDepth != 0) {
    Expr codesInWord = min(depth - word * P::wordDepth, P::wordDepth);
    packed = packed & ((1 << codesInWord * P::codeBits) - 1).to(e.i32);
  }
  return ~packed & ((packed << 1) | 0x55555555);
}

/// Builds a vector from the first `count` of `getLane`, in a compact loop.
static Expr collectLanes(Emitter &e, Type type, int64_t lanes, Expr count,
                         function_ref<Expr(Expr)> getLane) {
  return e.loop(0, min(count, lanes), 1, e.constant(type, 0, lanes),
                [&](Expr lane, const Exprs &sofar) {
                  Expr value = getLane(lane);
                  return Exprs{select(equal(e.iota(lanes), lane.to(e.i32)),
                                      value, sofar[0])};
                })[0];
}

Expr StoredWeights::loadPackedWords(ArrayRef<Expr> batch, Expr row,
                                    int64_t lanes, Expr word) const {
  Expr k = word * P::wordDepth, count = rows - row;
  Exprs position = getPosition(batch, row, k);
  if (hasWordsAlongDepth()) {
    Pointer first = codes.data + codes.units.find(position);
    if (!layout.depthIsLast)
      return first.load(lanes, count);
    return first.gather(e.iota(lanes).to(e.i64) * codes.units.counts.back(),
                        e.firstLanes(lanes, count));
  }
  if (layout.depthIsLast)
    return collectLanes(e, e.i32, lanes, count, [&](Expr lane) {
      Run run = makeRun(getPosition(batch, row + lane, k), P::wordDepth, depth,
                        P::wordDepth);
      return packFields(codes.load(run, e.i8), P::codeBits, e.i32);
    });

  Expr steps = select(count > 0, min(depth - k, P::wordDepth), 0);
  return e.loop(
      0, steps, 1, e.constant(e.i32, 0, lanes),
      [&](Expr step, const Exprs &sofar) {
        Run run =
            makeRun(getPosition(batch, row, k + step), lanes, rows, lanes);
        Expr fields = codes.load(run, e.i32) & 3;
        return Exprs{sofar[0] | fields << step.to(e.i32) * P::codeBits};
      })[0];
}

Expr StoredWeights::loadWords(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                              Expr word) const {
  return recode(loadPackedWords(batch, row, lanes, word), word);
}

Expr StoredWeights::loadScales(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                               Expr block) const {
  const Grid &blocks = parameters.blocks;
  int64_t blockDepth = blocks.cell.end()[layout.depthIsLast - 2];
  Expr k = block * (blockDepth == wholeAxis ? 0 : blockDepth);
  auto loadOne = [&](Expr lane) {
    return parameters.loadBlocks(blocks.find(getPosition(batch, row + lane, k)))
        .scale;
  };
  if (codes.scheme.level == LevelKind::Tensor)
    return loadOne(e.index(0));
  return collectLanes(e, e.f32, lanes, rows - row, loadOne);
}

void StoredWeights::copyPanel(ArrayRef<Expr> batch, Expr row,
                              const PanelView &to, Expr panel, Operand member,
                              int64_t teamSize) const {
  int64_t lanes = std::max<int64_t>(e.target.lanes, 4);
  // Whole words along K come a vector a row, and are transposed in registers.
  bool transposes = hasWordsAlongDepth() && layout.depthIsLast && teamSize == 1;
  Expr transposed = transposes ? to.wordCount / lanes * lanes : e.index(0);
  e.loop(0, P::rows, lanes, [&](Expr offset) {
    Expr first = row + offset;
    e.loop(0, transposed, lanes, [&](Expr word) {
      Exprs tile;
      for (int64_t lane : llvm::seq(lanes)) {
        Exprs position = getPosition(batch, min(first + lane, rows - 1),
                                     word * P::wordDepth);
        tile.push_back((codes.data + codes.units.find(position)).load(lanes));
      }
      for (auto [step, words] : llvm::enumerate(transpose(tile)))
        to.locateWords(panel, offset, word + step)
            .store(recode(words, word + step));
    });
    e.loop(transposed + member, to.wordCount, teamSize, [&](Expr word) {
      to.locateWords(panel, offset, word)
          .store(loadWords(batch, first, lanes, word));
    });
    if (to.blockCount)
      e.loop(member, to.blockCount, teamSize, [&](Expr block) {
        to.locateScales(panel, offset, block)
            .store(loadScales(batch, first, lanes, block));
      });
  });
  if (!to.blockCount)
    to.scales.store(loadScales(batch, row, 1, e.index(0)));
}
