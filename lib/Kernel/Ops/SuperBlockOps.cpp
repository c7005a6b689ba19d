//===- SuperBlockOps.cpp - Between block scales and super-blocks ----------===//

#include "ElementLoop.h"
#include "Format/Search.h"
#include "Kernel/Codec/Calibration.h"
#include "Kernel/Codec/SuperBlocks.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

Exprs qnt::getPlaneExtents(const Scheme &scheme, Plane plane,
                           ArrayRef<Expr> extents) {
  SmallVector<StoragePart, 4> parts =
      getStorageParts(scheme, int64_t(extents.size()));
  Exprs counts;
  for (auto [own, extent] :
       llvm::zip(getPlane(scheme, parts, plane).extents, extents))
    counts.push_back(countStored(own, extent));
  return counts;
}

FactorReader::FactorReader(ElementLoop &loop, Value tensor,
                           const Scheme &scheme, ArrayRef<Expr> extents)
    : scheme(scheme) {
  if (tensor)
    global = loop.open(tensor, getPlaneExtents(scheme, Plane::Global, extents));
}

Parameters FactorReader::read(Exprs block) const {
  if (!global)
    return {};
  auto load = [&] {
    return decodeFloat(global(block), getElementKind(scheme.globalScale));
  };
  if (scheme.hasGlobal()) {
    block.clear();
    return {load(), {}};
  }
  for (auto [at, count] : llvm::zip_equal(
           block, getBlocksPerSuperBlock(scheme, int64_t(block.size()))))
    at = count == wholeAxis ? at * 0 : at / count;
  if (!scheme.hasIntegerOffsets())
    return {load(), {}};
  block.back() = block.back() * 2;
  Expr scale = load();
  block.back() = block.back() + 1;
  return {scale, load()};
}

IdealReader::IdealReader(ElementLoop &loop, ValueRange tensors,
                         const Scheme &scheme, ArrayRef<Expr> counts)
    : scheme(scheme) {
  for (Value tensor : tensors)
    planes.push_back(loop.open(tensor, counts));
}

/// Integer offsets can't be positive, so such a block's range starts at 0.
Parameters IdealReader::read(ArrayRef<Expr> block) const {
  Expr scale = planes[0](block);
  if (planes.size() == 1)
    return {scale, {}};
  Expr offset = planes[1](block);
  Expr stretched = min(scale + offset / scheme.getValueInfo().max, FLT_MAX);
  return {select(offset > 0, stretched, scale), select(offset > 0, 0, offset)};
}

namespace {
/// What the ops share.
struct Nesting {
  template <typename OpTy>
  Nesting(OpTy op, Emitter &e)
      : scheme(op.getScheme().getValue()),
        extents(getExtents(e, op.getExtents())),
        blocks(Grid(extents, scheme.getBlockExtents(extents.size())).counts) {}

  const Scheme &scheme;
  Exprs extents, blocks;
};
} // namespace

void qnt::compute(StorageCalibrateSuperOp op, ElementLoop &loop) {
  Emitter &e = loop.e;
  Nesting nesting(op, e);
  const Scheme &scheme = nesting.scheme;
  IdealReader ideals(loop, op.getSource(), scheme, nesting.blocks);
  Grid groups(nesting.blocks,
              getBlocksPerSuperBlock(scheme, int64_t(nesting.blocks.size())));
  auto findFactor = [&](Exprs position) {
    Expr isOffset = equal(position.back() % 2, 1);
    if (scheme.hasIntegerOffsets())
      position.back() = position.back() / 2;
    CellWalk walk(groups, position);
    Expr extreme = e.loop(
        0, walk.length, 1, e.constant(e.f32, 0, position[0].lanes()),
        [&](Expr index, const Exprs &sofar) {
          Parameters block = ideals.read(walk.locate(index));
          return Exprs{keepExtreme(
              sofar[0], block.zero ? select(isOffset, block.zero, block.scale)
                                   : block.scale)};
        })[0];
    const ValueInfo *integer = getIntegerInfo(scheme.scale);
    Expr factor =
        !integer ? max(FLT_MIN,
                       abs(extreme) /
                           getScaleLimit(scheme, op.getRecipe().calibration))
        : integer->isUnsigned()
            ? abs(extreme) / integer->max
            : select(equal(extreme, 0), 0, extreme / integer->min);
    return Exprs{encodeScale(factor, scheme.globalScale, ScaleRounding::Up)};
  };
  loop.fill(op.getOutputs(),
            getPlaneExtents(scheme, Plane::Global, nesting.extents),
            CellWalk::countElements(groups) * 8, findFactor);
}

void qnt::compute(StorageNestScalesOp op, ElementLoop &loop) {
  Emitter &e = loop.e;
  Nesting nesting(op, e);
  const Scheme &scheme = nesting.scheme;
  IdealReader ideals(loop, op.getSource(), scheme, nesting.blocks);
  FactorReader factors(loop, op.getGlobal(), scheme, nesting.extents);
  ScaleRounding rounding = op.getRecipe().calibration == Calibration::Search
                               ? getSearchRounding(scheme)
                               : op.getScaleRounding();
  auto divide = [&](const Exprs &block) {
    return divideOut(scheme, ideals.read(block), factors.read(block), rounding);
  };
  int64_t bits = scheme.getParameterBits();
  auto findElement = [&](Exprs position) {
    if (bits == 0)
      return Exprs{divide(position).scale};
    // A byte has parts of at most two blocks.
    Expr first = position.back() * 8, count = nesting.blocks.back();
    Expr byte = e.constant(e.i32, 0);
    int64_t each = getIntegerInfo(scheme.scale)->bits;
    for (int64_t later : llvm::seq(bits % 8 == 0 ? 1 : 2)) {
      Expr block = first / bits + later;
      position.back() = min(block, count - 1);
      StoredParameters stored = divide(position);
      Expr field = stored.scale & ((1 << each) - 1);
      if (stored.offset)
        field = field | stored.offset << each;
      Expr up = (block * bits - first).to(e.i32);
      byte = byte |
             select(block < count, later ? field << up : field >> (0 - up), 0);
    }
    return Exprs{byte.to(e.i8)};
  };
  loop.fill(op.getOutputs(),
            getPlaneExtents(scheme, Plane::Scales, nesting.extents),
            e.index(32), findElement);
}

void qnt::compute(StorageFlattenScalesOp op, ElementLoop &loop) {
  Emitter &e = loop.e;
  Nesting nesting(op, e);
  const Scheme &scheme = nesting.scheme;
  ElementLoop::Reader scales = loop.open(
      op.getScales(), getPlaneExtents(scheme, Plane::Scales, nesting.extents));
  FactorReader factors(loop, op.getGlobal(), scheme, nesting.extents);
  auto load = [&](Exprs position) -> StoredParameters {
    if (scheme.getParameterBits() == 0)
      return {scales(position), {}};
    ParameterField field(scheme, position.back());
    Exprs bytes;
    for (Expr byte : field.bytes) {
      position.back() = byte;
      bytes.push_back(scales(position));
    }
    return extractParameters(scheme, bytes, field.shift);
  };
  loop.fill(
      op.getOutputs(), nesting.blocks, e.index(16), [&](const Exprs &block) {
        Parameters flat = multiplyOut(scheme, load(block), factors.read(block));
        Exprs results = {castFloat(flat.scale, ElementKind::F32)};
        if (flat.zero)
          results.push_back(castFloat(flat.zero, ElementKind::F32));
        return results;
      });
}
