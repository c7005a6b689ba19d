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
        rank(int64_t(source.shape.size())),
        depthAxis(layout.getDepthAxis(rank)),
        codes(source.parts.front(), scheme, source.shape),
        blocks(source.shape, scheme.getBlockExtents(rank)) {}

  /// `position` is that of the row's first weight. Rows past the last are
  /// padding.
  void copyRow(Shape position, int64_t panel) const;

private:
  void setWord(int64_t index, uint32_t word) const;

  const HostValue &source;
  const Scheme &scheme;
  const PanelLayout &layout;
  MutableArrayRef<HostTensor> parts;
  int64_t rank, depthAxis;
  CodeAccess codes;
  Grid blocks;
};
} // namespace

void Repacker::setWord(int64_t index, uint32_t word) const {
  if (layout.form != PanelForm::Bytes)
    return parts[0].setBits(index, word);
  int64_t first = index / P::rows * P::rows * 4 + index % P::rows;
  for (int64_t byte = 0; byte < 4; ++byte)
    parts[0].getBytes()[first + byte * P::rows] = char(word >> (8 * byte));
}

void Repacker::copyRow(Shape position, int64_t panel) const {
  int64_t rowAxis = layout.getRowAxis(rank), row = position[rowAxis] % P::rows;
  bool exists = position[rowAxis] < source.shape[rowAxis];
  int64_t depth = exists ? source.shape[depthAxis] : 0;
  int64_t blockCount = blocks.counts[depthAxis];
  int64_t &k = position[depthAxis];
  for (int64_t block = 0; exists && block < blockCount; ++block) {
    k = block * blocks.cell[depthAxis];
    for (size_t part = 1; part < 2U + scheme.hasZeros(); ++part)
      parts[part].setBits(P::locate(panel, blockCount, block, row),
                          source.parts[part].getBits(blocks.find(position)));
  }

  int64_t wordCount = countGroups(source.shape[depthAxis], layout.stepDepth) *
                      layout.getWordsPerStep();
  for (int64_t index = 0; index < wordCount; ++index) {
    uint32_t word = layout.getZeroWord();
    int64_t first = index * layout.wordDepth;
    for (k = first; k < std::min(first + layout.wordDepth, depth); ++k) {
      int code = codes.get(position);
      if (!scheme.isTernary() || std::abs(code) <= 1)
        word += code * layout.getPlace(k - first);
      if (scheme.value == ValueKind::E4M3 && (code & 0x7F) == 0x7F)
        parts[1].setBits(P::locate(panel, blockCount, 0, row),
                         castFloat(NAN, parts[1].getElement()));
    }
    setWord(P::locate(panel, wordCount, index, row), word);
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
    parts.back() = source.parts.back();

  Shape lines(source.shape);
  lines[layout.getDepthAxis(rank)] = 1;
  int64_t &rows = lines[layout.getRowAxis(rank)];
  rows = countGroups(rows, P::rows) * P::rows;
  Repacker repacker(source, layout, parts);
  forEachPosition(lines, [&](ArrayRef<int64_t> position, int64_t line) {
    repacker.copyRow(Shape(position), line / P::rows);
  });
  return parts;
}
