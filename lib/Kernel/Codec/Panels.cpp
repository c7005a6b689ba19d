//===- Panels.cpp - Weights as the words of panels ------------------------===//

#include "Panels.h"

#include "SuperBlocks.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

static Pointer findSuperScales(Emitter &e, ValueRange storage,
                               const Scheme &scheme) {
  return scheme.hasSuperBlocks() ? getPointer(e, storage.back()) : Pointer();
}

PanelView::PanelView(Emitter &e, ValueRange storage, const Scheme &scheme,
                     ArrayRef<Expr> extents, const PanelLayout &layout)
    : words(getPointer(e, storage.front()).as(e.i32)),
      parameters(e, storage.drop_front(), scheme, extents),
      superScales(findSuperScales(e, storage, scheme)), layout(layout) {
  int64_t axis = layout.getKAxis(int64_t(extents.size()));
  sizeK = extents[axis];
  Expr steps = ceilDiv(sizeK, layout.kPerStep);
  wordCount = steps * layout.getWordsPerStep();
  storedCount = steps * layout.getStoredWordsPerStep();
  blockCount = parameters.blocks.counts[axis];
}

Pointer PanelView::locateWords(Expr panel, Operand row, Expr word) const {
  if (layout.form == PanelForm::Bytes)
    return ((words + P::locate(panel, storedCount, word, 0))
                .as(word.getEmitter().i8) +
            row)
        .as(words.getElementType());
  return words.aligned() + P::locate(panel, storedCount, word, row);
}

Expr PanelView::findBlock(Expr panel, Operand row, Expr block) const {
  return P::locate(panel, blockCount, block, row);
}

SmallVector<PanelView::Lines, 2> PanelView::getParameterPlanes() const {
  const Scheme &scheme = parameters.scheme;
  SmallVector<StoragePart, 4> parts = getStorageParts(
      scheme, int64_t(parameters.blocks.extents.size()), layout);
  SmallVector<Lines, 2> planes;
  for (Plane plane : getPanelPlanes(scheme)) {
    StorageExtent alongK = getPlane(scheme, parts, plane).extents.end()[-2];
    planes.push_back({plane == Plane::Scales  ? parameters.scales
                      : plane == Plane::Zeros ? parameters.zeros
                                              : superScales,
                      superScales ? countStored(alongK, sizeK) : blockCount,
                      alongK});
  }
  return planes;
}

SmallVector<std::pair<size_t, Expr>, 4>
PanelView::findParameters(Expr block) const {
  const Scheme &scheme = parameters.scheme;
  SmallVector<std::pair<size_t, Expr>, 4> lines;
  if (!superScales) {
    for (size_t plane : llvm::seq<size_t>(1 + scheme.hasZeros()))
      lines.emplace_back(plane, block);
    return lines;
  }
  for (Expr byte : ParameterField(scheme, block).bytes)
    lines.emplace_back(0, byte);
  int64_t blocks = getBlocksPerSuperBlock(scheme, 1)[0],
          each = 1 + scheme.hasIntegerOffsets();
  for (int64_t factor : llvm::seq(each))
    lines.emplace_back(
        1, (blocks == wholeAxis ? block * 0 : block / blocks) * each + factor);
  return lines;
}

Expr PanelView::findShift(Expr block) const {
  return superScales ? ParameterField(parameters.scheme, block).shift : Expr();
}

Parameters PanelView::decodeParameters(ArrayRef<Expr> stored,
                                       Expr shift) const {
  const Scheme &scheme = parameters.scheme;
  if (!superScales)
    return parameters.decode(stored[0], stored.size() > 1 ? stored[1] : Expr());
  auto takeFactor = [&] {
    return decodeFloat(stored.consume_back(),
                       getElementKind(scheme.globalScale));
  };
  Parameters factors;
  if (scheme.hasIntegerOffsets())
    factors.zero = takeFactor();
  factors.scale = takeFactor();
  return multiplyOut(scheme, extractParameters(scheme, stored, shift), factors);
}

Parameters PanelView::loadParameters(Expr panel, Operand row, int64_t lanes,
                                     Expr block) const {
  SmallVector<Lines, 2> planes = getParameterPlanes();
  Exprs stored;
  for (auto [plane, line] : findParameters(block))
    stored.push_back(
        planes[plane].locate(panel, row, line).aligned().load(lanes));
  return decodeParameters(stored, findShift(block));
}

void PanelView::prefetchParameters(Expr panel, Expr block) const {
  SmallVector<Lines, 2> planes = getParameterPlanes();
  size_t done = 0;
  for (auto [plane, line] : findParameters(block))
    if (plane == done)
      planes[done++].locate(panel, 0, line).prefetch();
}

Expr qnt::joinPieces(const PanelLayout &layout, ArrayRef<Expr> stored,
                     Expr word) {
  Emitter &e = word.getEmitter();
  Expr joined = e.constant(e.i32, 0);
  for (auto [piece, bits] : llvm::zip_equal(layout.getPieces(), stored)) {
    // A rotation moves either way in one instruction.
    Expr right = (P::findShift(piece, word).to(e.i32) - piece.first) & 31;
    joined =
        joined | ((bits >> right | bits << ((0 - right) & 31)) & piece.mask);
  }
  return joined;
}

Expr qnt::loadWords(const PanelLayout &layout, Pointer first, Expr word,
                    int64_t lanes) {
  if (!layout.field.isSplit())
    return (first + word * P::width).load(lanes);
  Exprs stored;
  for (const P::Piece &piece : layout.getPieces())
    stored.push_back(
        (first + layout.findPiece(piece, word) * P::width).load(lanes));
  return joinPieces(layout, stored, word);
}

StoredWeights::StoredWeights(Emitter &e, ValueRange storage,
                             const Scheme &scheme, ArrayRef<Expr> extents,
                             const PanelLayout &layout)
    : rows(extents[layout.getNAxis(extents.size())]),
      sizeK(extents[layout.getKAxis(extents.size())]), e(e), layout(layout),
      codes(e, storage.front(), scheme, extents),
      parameters(e, storage.drop_front(), scheme, extents),
      superScales(findSuperScales(e, storage, scheme)) {}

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

Exprs StoredWeights::collectPieces(ArrayRef<Expr> batch, Expr row,
                                   int64_t lanes, Expr step) const {
  Expr own = row + e.iota(lanes).to(e.i64), first = step * layout.kPerStep;
  auto locate = [&](Expr k) {
    return getPosition(batch, min(own, rows - 1), k);
  };
  Exprs all;
  if (codes.scheme.crossesWords() &&
      codes.scheme.packedAxis == layout.kIsLast - 2)
    all = codes.gatherUnit(locate(first));
  while (int64_t(all.size()) < layout.kPerStep)
    all.push_back(codes.gather(locate(min(first + all.size(), sizeK - 1))));
  Exprs stored(layout.getStoredWordsPerStep(), e.constant(e.i32, 0, lanes));
  bool areWhole = sizeK.getConstant().value_or(1) % layout.kPerStep == 0;
  for (auto [k, code] : llvm::enumerate(all)) {
    Expr field = layout.field.encode(select(
        own < rows, areWhole ? code : select(first + k < sizeK, code, 0), 0));
    auto word = int64_t(k) / layout.kPerWord;
    for (const P::Piece &piece : layout.getPieces()) {
      Expr &to = stored[layout.findPiece(piece, word)];
      to = to | ((field >> piece.first) & ((1 << piece.bits) - 1))
                    << (k % layout.kPerWord * layout.field.bits +
                        P::findShift(piece, word));
    }
  }
  return stored;
}

/// `to` is where the first of the rows has its word 0.
void StoredWeights::copyWords(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                              Pointer to, Expr wordCount, Operand member,
                              int64_t teamSize) const {
  auto store = [&](Expr word, Expr words) {
    (to + word * P::width).store(words);
  };
  if (layout.field.isSplit())
    return e.loop(
        member, ceilDiv(sizeK, layout.kPerStep), teamSize, [&](Expr step) {
          for (auto [index, words] :
               llvm::enumerate(collectPieces(batch, row, lanes, step)))
            store(step * layout.getStoredWordsPerStep() + index, words);
        });
  Expr filled = ceilDiv(sizeK, layout.kPerWord);
  // Whole words along K come a vector a row, and are transposed in registers.
  bool transposes = hasFieldsAlongK() && layout.kIsLast && teamSize == 1;
  Expr transposed =
      transposes ? sizeK / layout.kPerWord / lanes * lanes : e.index(0);
  int64_t units =
      lanes * 32 / codes.data.getElementType().getIntOrFloatBitWidth();
  e.loop(0, transposed, lanes, [&](Expr word) {
    Exprs tile;
    for (int64_t lane : llvm::seq(lanes)) {
      Exprs position =
          getPosition(batch, min(row + lane, rows - 1), word * layout.kPerWord);
      tile.push_back(
          (codes.data + codes.units.find(position)).load(units).bitcast(e.i32));
    }
    for (auto [step, words] : llvm::enumerate(transpose(tile)))
      store(word + step, addBias(words, word + step));
  });
  e.loop(transposed + member, filled, teamSize,
         [&](Expr word) { store(word, loadWords(batch, row, lanes, word)); });
  if (layout.getWordsPerStep() > 1)
    e.loop(filled + member, wordCount, teamSize, [&](Expr word) {
      store(word, e.constant(e.i32, layout.getZeroWord(), lanes));
    });
}

/// The parameters of rows that have super-blocks.
void StoredWeights::copyLines(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                              const PanelView &to, Expr panel, Expr offset,
                              Operand member, int64_t teamSize) const {
  Exprs position(batch);
  position.push_back(row + e.iota(lanes).to(e.i64));
  Expr lines =
      linearize(e, position, ArrayRef(parameters.blocks.extents).drop_back());
  for (auto [index, plane] : llvm::enumerate(to.getParameterPlanes()))
    e.loop(member, plane.count, teamSize,
           [&, index = index, &plane = plane](Expr at) {
             plane.locate(panel, offset, at)
                 .store((index ? superScales : parameters.scales)
                            .gather(lines * plane.count + at,
                                    position.back() < rows));
           });
}

void StoredWeights::copyPanel(ArrayRef<Expr> batch, Expr row,
                              const PanelView &to, Expr panel, Operand member,
                              int64_t teamSize) const {
  int64_t lanes = std::max<int64_t>(e.target.lanes, 4);
  e.loop(0, P::width, lanes, [&](Expr offset) {
    Expr first = row + offset;
    copyWords(batch, first, lanes,
              to.words.aligned() + P::locate(panel, to.storedCount, 0, offset),
              to.wordCount, member, teamSize);
    if (superScales)
      return copyLines(batch, first, lanes, to, panel, offset, member,
                       teamSize);
    e.loop(member, to.blockCount, teamSize, [&](Expr block) {
      for (auto part : {&ParameterView::scales, &ParameterView::zeros})
        if (parameters.*part)
          (to.parameters.*part + to.findBlock(panel, offset, block))
              .store(loadStored(parameters.*part, batch, first, lanes, block));
    });
  });
  finishWords(to, panel);
}
