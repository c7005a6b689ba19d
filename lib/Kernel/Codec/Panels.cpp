//===- Panels.cpp - Weights as the words of panels ------------------------===//

#include "Panels.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

PanelView::PanelView(Emitter &e, ValueRange storage, const Scheme &scheme,
                     ArrayRef<Expr> extents, const PanelLayout &layout)
    : words(getPointer(e, storage.front()).as(e.i32)),
      parameters(e, storage.drop_front(), scheme, extents), form(layout.form) {
  int64_t axis = layout.getKAxis(int64_t(extents.size()));
  wordCount =
      ceilDiv(extents[axis], layout.kPerStep) * layout.getWordsPerStep();
  blockCount = parameters.blocks.counts[axis];
}

Pointer PanelView::locateWords(Expr panel, Operand row, Expr word) const {
  if (form == PanelForm::Bytes)
    return ((words + P::locate(panel, wordCount, word, 0))
                .as(word.getEmitter().i8) +
            row)
        .as(words.getElementType());
  return words.aligned() + P::locate(panel, wordCount, word, row);
}

Expr PanelView::findBlock(Expr panel, Operand row, Expr block) const {
  return P::locate(panel, blockCount, block, row);
}

Parameters PanelView::loadParameters(Expr panel, Operand row, int64_t lanes,
                                     Expr block) const {
  ParameterView view = parameters;
  view.scales = view.scales.aligned();
  return view.loadBlocks(findBlock(panel, row, block), lanes);
}

void PanelView::prefetchParameters(Expr panel, Expr block) const {
  for (const Pointer &part : {parameters.scales, parameters.zeros})
    if (part)
      (part + findBlock(panel, 0, block)).prefetch();
}

StoredWeights::StoredWeights(Emitter &e, ValueRange storage,
                             const Scheme &scheme, ArrayRef<Expr> extents,
                             const PanelLayout &layout)
    : rows(extents[layout.getNAxis(extents.size())]),
      sizeK(extents[layout.getKAxis(extents.size())]), e(e), layout(layout),
      codes(e, storage.front(), scheme, extents),
      parameters(e, storage.drop_front(), scheme, extents) {}

Exprs StoredWeights::getPosition(ArrayRef<Expr> batch, Expr row, Expr k) const {
  Exprs position(batch);
  position.append(layout.kIsLast ? Exprs{row, k} : Exprs{k, row});
  return position;
}

bool StoredWeights::hasFieldsAlongK() const {
  int64_t kPerUnit = codes.unitExtents.end()[layout.kIsLast - 2];
  return layout.form != PanelForm::Base3 &&
         codes.scheme.getValueInfo().bits == layout.field.bits &&
         kPerUnit * layout.field.bits ==
             codes.data.getElementType().getIntOrFloatBitWidth();
}

/// From two's complement, without whatever the store has as padding. The code
/// that `q2s` doesn't use becomes a zero weight, so that no kernel meets it.
Expr StoredWeights::addBias(Expr packed, Expr word) const {
  if (sizeK.getConstant().value_or(1) % layout.kPerWord != 0) {
    Expr codesInWord = min(sizeK - word * layout.kPerWord, layout.kPerWord);
    packed = packed & ((1 << codesInWord * layout.field.bits) - 1).to(e.i32);
  }
  return codes.scheme.isTernary() ? ~packed & ((packed << 1) | 0x55555555)
                                  : packed ^ layout.getZeroWord();
}

Expr StoredWeights::toFields(const Run &run) const {
  Expr loaded = run.fillTail(codes.load(run, e.i32), 0);
  if (codes.scheme.isTernary())
    return select((loaded < -1) | (loaded > 1), 0, loaded) + layout.field.bias;
  return layout.field.encode(loaded);
}

/// Builds a vector from the first `count` of `getLane`, in a compact loop.
static Expr collectLanes(Expr initial, Expr count,
                         function_ref<Expr(Expr)> getLane) {
  Emitter &e = initial.getEmitter();
  int64_t lanes = initial.lanes();
  return e.loop(0, min(count, lanes), 1, initial,
                [&](Expr lane, const Exprs &sofar) {
                  Expr value = getLane(lane);
                  return Exprs{select(equal(e.iota(lanes), lane.to(e.i32)),
                                      value, sofar[0])};
                })[0];
}

Expr StoredWeights::collectWords(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                                 Expr word) const {
  int64_t kPerWord = layout.kPerWord, span = llvm::PowerOf2Ceil(kPerWord);
  Expr k = word * kPerWord, count = rows - row;
  Expr places = e.integers(e.i32, span, [&](int64_t i) {
    return i < kPerWord ? layout.getPlace(i) : 0;
  });
  Expr padding = e.constant(e.i32, layout.getZeroWord(), lanes);
  if (layout.kIsLast)
    return collectLanes(padding, count, [&](Expr lane) {
      Expr fields = toFields(makeRun(getPosition(batch, row + lane, k),
                                     kPerWord, sizeK, kPerWord));
      return foldLanes(
          fields.shuffle(span, [&](int64_t i) { return i % kPerWord; }) *
              places,
          add);
    });

  Expr steps = select(count > 0, min(sizeK - k, kPerWord), 0);
  return e.loop(0, steps, 1, padding, [&](Expr step, const Exprs &sofar) {
    Run run = makeRun(getPosition(batch, row, k + step), lanes, rows, lanes);
    Expr place =
        foldLanes(select(equal(e.iota(span), step.to(e.i32)), places, 0), add);
    return Exprs{sofar[0] + (toFields(run) - layout.field.bias) * place};
  })[0];
}

Expr StoredWeights::loadWords(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                              Expr word) const {
  if (!hasFieldsAlongK() || codes.data.getElementType() != e.i32)
    return collectWords(batch, row, lanes, word);
  Expr count = rows - row;
  Pointer first =
      codes.data +
      codes.units.find(getPosition(batch, row, word * layout.kPerWord));
  return addBias(layout.kIsLast ? first.gather(e.iota(lanes).to(e.i64) *
                                                   codes.units.counts.back(),
                                               e.firstLanes(lanes, count))
                                : first.load(lanes, count),
                 word);
}

Expr StoredWeights::loadStored(Pointer from, ArrayRef<Expr> batch, Expr row,
                               int64_t lanes, Expr block) const {
  if (codes.scheme.level == LevelKind::Tensor)
    return from.load().splat(lanes);
  const Grid &blocks = parameters.blocks;
  int64_t kPerBlock = blocks.cell.end()[layout.kIsLast - 2];
  Expr k = block * (kPerBlock == wholeAxis ? 0 : kPerBlock);
  return collectLanes(
      e.constant(from.getElementType(), 0, lanes), rows - row, [&](Expr lane) {
        return (from + blocks.find(getPosition(batch, row + lane, k))).load();
      });
}

Expr StoredWeights::loadScales(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                               Expr block) const {
  return parameters
      .decode(loadStored(parameters.scales, batch, row, lanes, block))
      .scale;
}

/// Looks for NaNs, and transposes the words of form `bytes`.
void StoredWeights::finishWords(const PanelView &to, Expr panel) const {
  bool mayHaveNan = codes.scheme.value == ValueKind::E4M3;
  if (!mayHaveNan && layout.form != PanelForm::Bytes)
    return;
  auto finish = [&](Expr word, const Exprs &nans) {
    Pointer place = to.locateWords(panel, 0, word);
    Expr words = place.load(P::width);
    if (layout.form == PanelForm::Bytes)
      place.as(e.i8).store(
          words.bitcast(e.i8).shuffle(4 * P::width, [](int64_t i) {
            return i % P::width * 4 + i / P::width;
          }));
    return Exprs{nans[0] | ((words & 0x7F7F7F7F) + 0x01010101)};
  };
  Expr nans =
      e.loop(0, to.wordCount, 1, e.constant(e.i32, 0, P::width), finish)[0];
  if (!mayHaveNan)
    return;
  e.when(sizeK > 0, [&] {
    Pointer first = to.parameters.scales + to.findBlock(panel, 0, e.index(0));
    Expr nan = castFloat(e.constant(e.f32, NAN, P::width),
                         getElementKind(codes.scheme.scale));
    first.store(select(equal(nans & 0x80808080, 0), first.load(P::width), nan));
  });
}

void StoredWeights::copyPanel(ArrayRef<Expr> batch, Expr row,
                              const PanelView &to, Expr panel, Operand member,
                              int64_t teamSize) const {
  int64_t lanes = std::max<int64_t>(e.target.lanes, 4);
  Expr filled = ceilDiv(sizeK, layout.kPerWord);
  // Whole words along K come a vector a row, and are transposed in registers.
  bool transposes = hasFieldsAlongK() && layout.kIsLast && teamSize == 1;
  Expr transposed =
      transposes ? sizeK / layout.kPerWord / lanes * lanes : e.index(0);
  auto store = [&](Expr offset, Expr word, Expr words) {
    (to.words.aligned() + P::locate(panel, to.wordCount, word, offset))
        .store(words);
  };
  int64_t units =
      lanes * 32 / codes.data.getElementType().getIntOrFloatBitWidth();
  e.loop(0, P::width, lanes, [&](Expr offset) {
    Expr first = row + offset;
    e.loop(0, transposed, lanes, [&](Expr word) {
      Exprs tile;
      for (int64_t lane : llvm::seq(lanes)) {
        Exprs position = getPosition(batch, min(first + lane, rows - 1),
                                     word * layout.kPerWord);
        tile.push_back((codes.data + codes.units.find(position))
                           .load(units)
                           .bitcast(e.i32));
      }
      for (auto [step, words] : llvm::enumerate(transpose(tile)))
        store(offset, word + step, addBias(words, word + step));
    });
    e.loop(transposed + member, filled, teamSize, [&](Expr word) {
      store(offset, word, loadWords(batch, first, lanes, word));
    });
    if (layout.getWordsPerStep() > 1)
      e.loop(filled + member, to.wordCount, teamSize, [&](Expr word) {
        store(offset, word, e.constant(e.i32, layout.getZeroWord(), lanes));
      });
    e.loop(member, to.blockCount, teamSize, [&](Expr block) {
      for (auto part : {&ParameterView::scales, &ParameterView::zeros})
        if (parameters.*part)
          (to.parameters.*part + to.findBlock(panel, offset, block))
              .store(loadStored(parameters.*part, batch, first, lanes, block));
    });
  });
  finishWords(to, panel);
}
