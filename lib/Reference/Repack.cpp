//===- Repack.cpp - Weights into the kernel layout ------------------------===//

#include "Indexing.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

using P = PanelLayout;

namespace {
class Repacker {
public:
  Repacker(const HostValue &source, const PanelLayout &layout,
           MutableArrayRef<HostTensor> parts)
      : source(source), scheme(*source.scheme), layout(layout), parts(parts),
        rank(int64_t(source.shape.size())), kAxis(layout.getKAxis(rank)),
        codes(source.parts.front(), scheme, source.shape),
        blocks(source.shape, scheme.getBlockExtents(rank)) {}

  /// `position` is that of the row's first weight. Rows past the last are
  /// padding.
  void copyRow(Shape position, int64_t panel) const;

private:
  void setWord(int64_t panel, int64_t row, int64_t index, uint32_t word) const;
  void copyLines(Shape position, int64_t panel) const;

  const HostValue &source;
  const Scheme &scheme;
  const PanelLayout &layout;
  MutableArrayRef<HostTensor> parts;
  int64_t rank, kAxis;
  CodeAccess codes;
  Grid blocks;
};
} // namespace

void Repacker::setWord(int64_t panel, int64_t row, int64_t number,
                       uint32_t word) const {
  int64_t count = countGroups(source.shape[kAxis], layout.kPerStep) *
                  layout.getStoredWordsPerStep();
  for (const P::Piece &piece : layout.getPieces()) {
    int64_t index =
        P::locate(panel, count, layout.findPiece(piece, number), row);
    parts[0].setBits(index, parts[0].getBits(index) |
                                (word & piece.mask) >>
                                    piece.first << P::findShift(piece, number));
  }
  if (layout.field.isSplit())
    return;
  int64_t index = P::locate(panel, count, number, row);
  if (layout.form != PanelForm::Bytes)
    return parts[0].setBits(index, word);
  int64_t first = index / P::width * P::width * 4 + index % P::width;
  for (int64_t byte = 0; byte < 4; ++byte)
    parts[0].getBytes()[first + byte * P::width] = char(word >> (8 * byte));
}

/// The parameters of a row that has super-blocks.
void Repacker::copyLines(Shape position, int64_t panel) const {
  for (Plane plane : getPanelPlanes(scheme)) {
    const HostTensor &from = getPlane(scheme, source.parts, plane);
    int64_t length = from.getShape().back(), &at = position.back();
    for (at = 0; at < length; ++at)
      getPlane(scheme, parts, plane)
          .setBits(P::locate(panel, length, at, position.end()[-2] % P::width),
                   from.getBits(linearize(position, from.getShape())));
  }
}

void Repacker::copyRow(Shape position, int64_t panel) const {
  int64_t rowAxis = layout.getNAxis(rank), row = position[rowAxis] % P::width;
  bool exists = position[rowAxis] < source.shape[rowAxis];
  int64_t sizeK = exists ? source.shape[kAxis] : 0;
  int64_t blockCount = blocks.counts[kAxis];
  int64_t &k = position[kAxis];
  if (exists && scheme.hasSuperBlocks())
    copyLines(position, panel);
  for (int64_t block = 0;
       exists && !scheme.hasSuperBlocks() && block < blockCount; ++block) {
    k = block * blocks.cell[kAxis];
    for (Plane plane : getBlockPlanes(scheme))
      getPlane(scheme, parts, plane)
          .setBits(P::locate(panel, blockCount, block, row),
                   getPlane(scheme, source.parts, plane)
                       .getBits(blocks.find(position)));
  }

  HostTensor &scales = getPlane(scheme, parts, Plane::Scales);
  int64_t wordCount = countGroups(source.shape[kAxis], layout.kPerStep) *
                      layout.getWordsPerStep();
  for (int64_t index = 0; index < wordCount; ++index) {
    uint32_t word = layout.getZeroWord();
    int64_t first = index * layout.kPerWord;
    for (k = first; k < std::min(first + layout.kPerWord, sizeK); ++k) {
      int code = codes.get(position);
      if (!scheme.isTernary() || std::abs(code) <= 1)
        word += code * layout.getPlace(k - first);
      if (scheme.value == ValueKind::E4M3 && (code & 0x7F) == 0x7F)
        scales.setBits(P::locate(panel, blockCount, 0, row),
                       castFloat(NAN, scales.getElement()));
    }
    setWord(panel, row, index, word);
  }
}

Expected<SmallVector<HostTensor, 2>>
reference::repack(const HostValue &source, const PanelLayout &layout) {
  auto rank = int64_t(source.shape.size());
  SmallVector<HostTensor, 2> parts;
  for (const StoragePart &part :
       getStorageParts(*source.scheme, rank, layout)) {
    Expected<HostTensor> tensor =
        HostTensor::create(part.getSpec(source.shape));
    if (!tensor)
      return tensor.takeError();
    parts.push_back(*tensor);
  }
  if (source.scheme->hasGlobal())
    getPlane(*source.scheme, parts, Plane::Global) =
        getPlane(*source.scheme, source.parts, Plane::Global);

  Shape lines(source.shape);
  lines[layout.getKAxis(rank)] = 1;
  int64_t &rows = lines[layout.getNAxis(rank)];
  rows = countGroups(rows, P::width) * P::width;
  Repacker repacker(source, layout, parts);
  forEachPosition(lines, [&](ArrayRef<int64_t> position, int64_t line) {
    repacker.copyRow(Shape(position), line / P::width);
  });
  return parts;
}
