//===- SearchOp.cpp - Searching for the scales of all blocks --------------===//

#include "ElementLoop.h"
#include "Format/Search.h"
#include "Kernel/Codec/Calibration.h"
#include "Kernel/Codec/Search.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
class BlockReader {
public:
  BlockReader(StorageSearchOp op, ElementLoop &loop);

  /// `walk` must outlive the result.
  SearchedBlocks read(const CellWalk &walk, int64_t lanes) const;

  Grid blocks;

private:
  Expr loadImportance(const CellWalk &walk, Expr index) const;

  ElementLoop &loop;
  Emitter &e;
  ElementKind kind;
  bool isEven;
  ElementLoop::Reader source, importance;
  /// As its type has it, where 1 broadcasts.
  Exprs importanceExtents;
};
} // namespace

BlockReader::BlockReader(StorageSearchOp op, ElementLoop &loop)
    : blocks(getExtents(loop.e, op.getExtents()),
             op.getScheme().getValue().getBlockExtents(op.getExtents().size())),
      loop(loop), e(loop.e), kind(getKind(op.getSource().getType())),
      isEven(weighsEqually(op.getScheme().getValue())),
      source(loop.open(op.getSource(), blocks.extents)),
      importanceExtents(getExtents(e, op.getImportanceExtents())) {
  if (op.getImportance())
    importance = loop.open(op.getImportance(), importanceExtents);
}

Expr BlockReader::loadImportance(const CellWalk &walk, Expr index) const {
  Expr weight = e.constant(e.f32, 1);
  if (importance) {
    Exprs position(
        ArrayRef(walk.locate(index)).take_back(importanceExtents.size()));
    for (auto [at, extent] : llvm::zip_equal(position, importanceExtents))
      at = extent.getConstant() == 1 ? e.index(0) : at;
    weight = importance(position);
  }
  Expr exists = walk.exists(index);
  return select(exists, weight.splat(exists.lanes()), 0);
}

SearchedBlocks BlockReader::read(const CellWalk &walk, int64_t lanes) const {
  int64_t length = walk.length.getConstant().value_or(INT64_MAX);
  Pointer staged = length > 0 && length <= longestStagedBlock
                       ? loop.allocateLocal(2 * length * lanes)
                       : Pointer();
  auto locate = [=](Expr index, int64_t part) {
    return staged + (index * 2 + part) * lanes;
  };
  auto load = [this, &walk](Expr index) {
    return decodeFloat(source(walk.locate(index)), kind);
  };
  Expr extreme = e.loop(0, walk.length, 1, e.constant(e.f32, 0, lanes),
                        [&](Expr index, const Exprs &sofar) {
                          Expr value = load(index);
                          if (staged)
                            locate(index, 0).store(value);
                          return Exprs{keepExtreme(sofar[0], value)};
                        })[0];
  auto normalize = [=, &walk](Expr index) {
    Expr value =
        (staged ? locate(index, 0).load(lanes) : load(index)) / abs(extreme);
    Expr weight = loadImportance(walk, index).splat(lanes);
    return SearchedBlocks::Element{
        value, isEven ? weight : weight * (value * value + leastSearchWeight)};
  };
  if (!staged)
    return {walk.length, normalize, extreme};
  e.loop(0, length, 1, [&](Expr index) {
    auto [value, weight] = normalize(index);
    locate(index, 0).store(value);
    locate(index, 1).store(weight);
  });
  auto reload = [=](Expr index) {
    return SearchedBlocks::Element{locate(index, 0).load(lanes),
                                   locate(index, 1).load(lanes)};
  };
  return {walk.length, reload, extreme};
}

void qnt::compute(StorageSearchOp op, ElementLoop &loop) {
  const Scheme &scheme = op.getScheme().getValue();
  BlockReader reader(op, loop);
  Searcher searcher(loop.e, scheme);
  IdealReader start(loop, op.getStart(), scheme, reader.blocks.counts);
  FactorReader factors(loop, op.getGlobal(), scheme, reader.blocks.extents);
  auto listParts = [](Expr scale, Expr offset) {
    return offset ? Exprs{scale, offset} : Exprs{scale};
  };
  auto search = [&](const Exprs &position) {
    CellWalk walk(reader.blocks, position);
    SearchedBlocks blocks = reader.read(walk, position[0].lanes());
    Parameters ideal =
        op.getStart().empty() ? searcher.fit(blocks) : start.read(position);
    if (scheme.hasSuperBlocks() && op.getStart().empty())
      return listParts(ideal.scale, ideal.zero);
    Parameters outer = factors.read(position);
    StoredParameters stored = searcher.settle(
        blocks, divideOut(scheme, ideal, outer, getSearchRounding(scheme)),
        outer);
    if (!scheme.hasSuperBlocks())
      return listParts(stored.scale,
                       ideal.zero ? storeOffset(ideal.zero, scheme) : Expr());
    Parameters relative = multiplyOut(scheme, stored, {});
    return listParts(relative.scale, relative.zero);
  };
  loop.fill(op.getOutputs(), reader.blocks.counts,
            CellWalk::countElements(reader.blocks) * 16, search);
}
