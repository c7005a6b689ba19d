//===- WarpColumns.cpp - Sources of weights, straight into registers ------===//

#include "WarpColumns.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

WarpColumns::WarpColumns(const MmaMatmul &matmul, int64_t count, Expr lane)
    : tiles(count / 16), row(lane / 4), span(lane % 4), matmul(matmul),
      width(std::min<int64_t>(count / 8, 4)) {
  for (int64_t start = 0; start < count; start += 8 * width)
    places.push_back(row * width + start);
}

KPosition WarpColumns::locate(Expr index, int64_t length,
                              int64_t offset) const {
  const MmaPlan &plan = matmul.plan;
  return {index, length, offset,
          span * (plan.hasStridedSpans() ? plan.getKPerWord() : plan.span),
          plan.getKPerStep()};
}

Exprs WarpColumns::decode(ArrayRef<Expr> words, ArrayRef<Parameters> prepared,
                          int64_t tile, int64_t term) const {
  std::array<Exprs, 2> decoded;
  for (int64_t half : {0, 1}) {
    int64_t column = 2 * tile + half;
    decoded[half] =
        decodeColumn(words, prepared.empty() ? Parameters() : prepared[column],
                     column, term);
  }
  Exprs operands;
  for (auto [first, second] : llvm::zip(decoded[0], decoded[1]))
    operands.append({first, second});
  return operands;
}

void WarpColumns::storeAccumulators(ArrayRef<Expr> accumulators, Pointer to,
                                    int64_t stride, int64_t rows) const {
  size_t perTile = accumulators.size() / tiles;
  for (int64_t first = 0; first < rows; first += 8) {
    for (int64_t second : llvm::seq(std::min<int64_t>(rows - first, 2))) {
      Expr at = span * 2 + (first + second);
      Expr exists = first + 8 <= rows
                        ? matmul.e.constant(matmul.e.getI1Type(), 1)
                        : at < rows;
      matmul.e.when(exists, [&] {
        for (auto [group, place] : llvm::enumerate(places)) {
          Exprs values;
          for (size_t column : llvm::seq(group * width, (group + 1) * width))
            values.push_back(accumulators[column / 2 * perTile + first / 2 +
                                          column % 2 * 2 + second]);
          (to.as(accumulators[0].getElementType()) +
           (span * (2 * stride) + place) + (first + second) * stride)
              .store(concat(values));
        }
      });
    }
  }
}

namespace {

/// Plain floats of [N, K]. One load has a span of one column.
class PlainLines : public WarpColumns {
public:
  PlainLines(const MmaMatmul &matmul, Expr batch, Expr first, int64_t count,
             Expr lane)
      : WarpColumns(matmul, count, lane) {
    // Columns past the last repeat it.
    for (Expr place : places)
      for (int64_t within : llvm::seq(width))
        lines.push_back(matmul.plainWeights +
                        (matmul.findRhsMatrix(batch) * matmul.columns +
                         min(first + place + within, matmul.columns - 1)) *
                            matmul.sizeK);
  }

  Exprs loadWords(const KPosition &at, bool isAligned) const override;

private:
  Exprs decodeColumn(ArrayRef<Expr> words, Parameters, int64_t column,
                     int64_t) const override {
    return matmul.arrange(words[column]);
  }

  SmallVector<Pointer> lines;
};

/// Plain floats of [K, N]. One load has an element of each column of a group.
class PlainRows : public WarpColumns {
public:
  PlainRows(const MmaMatmul &matmul, Expr batch, Expr first, int64_t count,
            Expr lane)
      : WarpColumns(matmul, count, lane), first(first),
        matrix(matmul.plainWeights +
               matmul.findRhsMatrix(batch) * matmul.sizeK * matmul.columns) {}

  Expr areAligned() const override {
    return matmul.areWeightsAligned(width * matmul.plan.getOperandBytes());
  }
  Exprs loadWords(const KPosition &at, bool isAligned) const override;

private:
  Exprs decodeColumn(ArrayRef<Expr> words, Parameters, int64_t column,
                     int64_t) const override;

  Expr first;
  Pointer matrix;
};

} // namespace

Pointer PanelColumns::locateWord(size_t group, const KPosition &at,
                                 int64_t word) const {
  int64_t kPerWord = matmul.plan.getKPerWord();
  const PanelView &panels = *matmul.panels;
  Expr first = at.index * (at.length / kPerWord) + at.own / kPerWord;
  int64_t later =
      at.offset / kPerWord + word * (matmul.plan.hasStridedSpans() ? 4 : 1);
  if (matmul.hasTail(at.length))
    first = min(first + std::exchange(later, 0), panels.wordCount - 1);
  return panels.locateWords(panelIndices[group], places[group] % P::width,
                            first) +
         later * P::width;
}

/// The stored words that have a span's pieces, as (piece, word of the span).
static SmallVector<std::pair<P::Piece, int64_t>, 4>
listPieces(const MmaMatmul &matmul) {
  SmallVector<std::pair<P::Piece, int64_t>, 4> pieces;
  for (const P::Piece &piece : matmul.panels->layout.getPieces())
    for (int64_t word = 0; word < matmul.plan.span / matmul.plan.getKPerWord();
         word += piece.words)
      pieces.emplace_back(piece, word);
  return pieces;
}

Pointer PanelColumns::locatePiece(size_t group, const KPosition &at,
                                  const P::Piece &piece, int64_t word) const {
  const PanelView &panels = *matmul.panels;
  const P &layout = panels.layout;
  int64_t perStep = layout.getStoredWordsPerStep();
  Expr first = at.index * (at.length / layout.kPerStep * perStep) +
               layout.findPiece(piece, at.own / layout.kPerWord + word);
  int64_t later = at.offset / layout.kPerStep * perStep;
  if (matmul.hasTail(at.length))
    first = min(first + std::exchange(later, 0), panels.storedCount - 1);
  return panels.locateWords(panelIndices[group], places[group] % P::width,
                            first) +
         later * P::width;
}

Exprs PanelColumns::loadWords(const KPosition &at, bool) const {
  int64_t kPerWord = matmul.plan.getKPerWord();
  Exprs words;
  for (size_t group : llvm::seq(places.size())) {
    for (auto [piece, word] : listPieces(matmul))
      words.push_back(
          matmul.gpu.loadOnce(locatePiece(group, at, piece, word), width));
    if (matmul.panels->layout.field.isSplit())
      continue;
    for (int64_t word : llvm::seq(matmul.plan.span / kPerWord))
      words.push_back(matmul.gpu.loadOnce(locateWord(group, at, word), width));
  }
  return words;
}

Exprs PanelColumns::loadParameters(const KPosition &at) const {
  const PanelView &panels = *matmul.panels;
  Expr block = at.findBlock(matmul.kPerBlock);
  if (matmul.hasTail(at.length))
    block = min(block, panels.blockCount - 1);
  SmallVector<PanelView::Lines, 2> planes = panels.getParameterPlanes();
  Exprs stored;
  for (size_t group : llvm::seq(places.size()))
    stored.append(matmul.loadParameters(block, [&](size_t plane, Expr line) {
      return planes[plane]
          .locate(panelIndices[group], places[group] % P::width, line)
          .aligned()
          .load(width);
    }));
  return stored;
}

PanelColumns::PanelColumns(const MmaMatmul &matmul, int64_t count, Expr lane)
    : WarpColumns(matmul, count, lane), fragments(*matmul.fragments) {
  fragments.enterKernel(lane, matmul.panels->parameters);
}

void PanelColumns::moveTo(Expr batch, Expr first) {
  panelIndices = llvm::map_to_vector<4>(places, [&](Expr place) {
    return matmul.getPanel(batch, first + place);
  });
}

Exprs PanelColumns::decodeColumn(ArrayRef<Expr> words, Parameters prepared,
                                 int64_t column, int64_t term) const {
  size_t perGroup = words.size() / places.size();
  Exprs own;
  for (Expr word : words.slice(column / width * perGroup, perGroup))
    own.push_back(word.lane(column % width));
  Exprs decoded;
  for (Expr word : matmul.panels->layout.field.isSplit() ? join(own) : own)
    decoded.append(fragments.decode(word, prepared, term));
  return decoded;
}

Exprs PanelColumns::join(ArrayRef<Expr> stored) const {
  int64_t count = matmul.plan.span / matmul.plan.getKPerWord();
  Exprs words;
  for (int64_t word : llvm::seq(count)) {
    Exprs pieces;
    for (auto [place, bits] : llvm::zip_equal(listPieces(matmul), stored))
      if (place.second == word - word % place.first.words)
        pieces.push_back(bits);
    words.push_back(
        joinPieces(matmul.panels->layout, pieces, span * count + word));
  }
  return words;
}

SmallVector<Parameters> PanelColumns::prepare(ArrayRef<Expr> stored) const {
  SmallVector<Parameters> prepared;
  size_t each = stored.size() / places.size();
  for (; !stored.empty(); stored = stored.drop_front(each))
    llvm::append_range(prepared,
                       matmul.prepare(fragments, stored.take_front(each)));
  return prepared;
}

Exprs PlainLines::loadWords(const KPosition &at, bool isAligned) const {
  Emitter &e = matmul.e;
  int64_t length = matmul.plan.span;
  Expr k = at.get(), sizeK = matmul.sizeK;
  return llvm::map_to_vector<4>(lines, [&](const Pointer &line) {
    if (!isAligned)
      return (line + k).load(length, sizeK - k).bitcast(e.i32);
    if (!matmul.hasTail(at.length))
      return matmul.gpu.loadOnce(line + k, 4);
    return select(k < sizeK,
                  matmul.gpu.loadOnce(line + min(k, sizeK - length), 4), 0);
  });
}

Exprs PlainRows::loadWords(const KPosition &at, bool isAligned) const {
  Expr columns = matmul.columns, sizeK = matmul.sizeK;
  bool hasTail = matmul.hasTail(at.length);
  Exprs words;
  for (Expr place : places) {
    Expr column =
        isAligned ? min(first + place, columns - width) : first + place;
    for (int64_t within : llvm::seq(matmul.plan.span)) {
      Expr k = at.get() + within;
      Pointer from =
          matrix + ((hasTail ? min(k, sizeK - 1) : k) * columns + column);
      Expr loaded =
          isAligned
              ? matmul.gpu.loadOnce(from, width * matmul.plan.weightBits / 32)
              : from.load(width, columns - column).bitcast(matmul.e.i32);
      words.push_back(hasTail ? select(k < sizeK, loaded, 0) : loaded);
    }
  }
  return words;
}

Exprs PlainRows::decodeColumn(ArrayRef<Expr> words, Parameters, int64_t column,
                              int64_t) const {
  words = words.slice(column / width * matmul.plan.span, matmul.plan.span);
  int64_t within = column % width;
  if (!matmul.plan.isHalf())
    return llvm::map_to_vector<4>(words,
                                  [&](Expr line) { return line.lane(within); });
  // An operand pairs two k of one column, which are the same half of two words.
  Exprs pairs;
  for (size_t k = 0; k < words.size(); k += 2)
    pairs.push_back(matmul.gpu.permuteBytes(words[k].lane(within / 2),
                                            words[k + 1].lane(within / 2),
                                            within % 2 ? 0x7632 : 0x5410));
  return pairs;
}

std::unique_ptr<WarpColumns> WarpColumns::create(const MmaMatmul &matmul,
                                                 Expr batch, Expr first,
                                                 int64_t count, Expr lane) {
  if (matmul.panels) {
    auto panels = std::make_unique<PanelColumns>(matmul, count, lane);
    panels->moveTo(batch, first);
    return panels;
  }
  if (matmul.plan.kIsLast)
    return std::make_unique<PlainLines>(matmul, batch, first, count, lane);
  return std::make_unique<PlainRows>(matmul, batch, first, count, lane);
}
