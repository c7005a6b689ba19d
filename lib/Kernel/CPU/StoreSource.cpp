//===- StoreSource.cpp - Staging weights from where they are --------------===//
//
// A right side of [K, N] has lines along the columns, as a group does, and is
// only copied. One of [N, K] is transposed in registers, a square of vectors at
// a time.
//
//===----------------------------------------------------------------------===//

#include "FloatTile.h"
#include "TileSource.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

namespace {

class StoreSource : public TileSource {
public:
  StoreSource(const ShareLoop &loop, const Blocking &blocking,
              StorageMatmulOp op);

  void stage(Expr task, const WeightBlock &block, Pointer to) const override {
    return kIsLast ? stageTransposed(task, block, to) : stageLines(block, to);
  }
  void prefetchBeforeTile(const WeightBlock &next, Expr tile,
                          Expr tiles) const override;

private:
  /// Lanes that don't exist are zero. `line` must exist.
  Expr load(Expr batch, Expr line, Expr column, int64_t lanes) const;
  void stageLines(const WeightBlock &block, Pointer to) const;
  void stageTransposed(Expr task, const WeightBlock &block, Pointer to) const;
  void transposeInto(Pointer to, function_ref<Expr(int64_t)> loadColumn) const;

  const Product &matmul;
  Emitter &e;
  Blocking blocking;
  int64_t lanes;
  bool kIsLast;
  SourceView rhs;
  Expr lineLength;
  /// For one vector's columns, where they need decoding.
  TaskMemory decoded;
};

} // namespace

StoreSource::StoreSource(const ShareLoop &loop, const Blocking &blocking,
                         StorageMatmulOp op)
    : matmul(loop.matmul), e(matmul.e), blocking(blocking),
      lanes(loop.schedule.cpu.lanes), kIsLast(op.getTransposeRhs()),
      rhs(e, op.getRhs(), getSchemeOrNull(op.getRhsSchemeAttr()),
          getExtents(e, op.getRhsExtents())),
      lineLength(kIsLast ? matmul.sizeK : matmul.columns) {
  kMultiple = FloatTile::unroll;
  // Lines lie pages apart, so each should give several cache lines.
  constexpr int64_t columnsOfLine = 128;
  if (!kIsLast)
    groupsAtOnce = countGroups(columnsOfLine, blocking.columns);
  if (kIsLast && rhs.quantized)
    decoded = loop.allocate(e.f32, lanes * blocking.kPerGroup);
}

Expr StoreSource::load(Expr batch, Expr line, Expr column,
                       int64_t count) const {
  Exprs position = matmul.getRhsBatch(batch);
  position.append({line, column});
  Run run = makeRun(position, count, lineLength, count);
  return rhs.floats ? rhs.load(run) : run.fillTail(rhs.load(run), 0);
}

void StoreSource::stageLines(const WeightBlock &block, Pointer to) const {
  int64_t columns = blocking.columns;
  Expr lines = min(block.length, matmul.sizeK - block.begin);
  auto forEachGroup = [&](Expr begin, Expr end,
                          function_ref<Expr(Expr, Expr)> get) {
    e.loop(begin, end, 1, [&](Expr k) {
      e.loop(0, block.groups, 1, [&](Expr group) {
        (to + (group * blocking.kPerGroup + k) * columns).store(get(k, group));
      });
    });
  };
  forEachGroup(e.index(0), lines, [&](Expr k, Expr group) {
    return load(block.batch, block.begin + k,
                block.firstPanel * P::width + group * columns, columns);
  });
  if (matmul.sizeK.getConstant().value_or(1) % kMultiple != 0)
    forEachGroup(lines, block.length,
                 [&](Expr, Expr) { return e.constant(e.f32, 0, columns); });
}

void StoreSource::transposeInto(Pointer to,
                                function_ref<Expr(int64_t)> loadColumn) const {
  Exprs columns = llvm::map_to_vector<4>(llvm::seq(lanes), loadColumn);
  for (auto [k, line] : llvm::enumerate(transpose(columns)))
    (to + k * blocking.columns).store(line);
}

void StoreSource::stageTransposed(Expr task, const WeightBlock &block,
                                  Pointer to) const {
  e.loop(0, blocking.columns, lanes, [&](Expr offset) {
    // Columns past the last repeat it.
    auto loadColumn = [&](Operand index, Expr k, int64_t count) {
      Expr column = block.firstPanel * P::width + offset + index;
      if (matmul.columns.getConstant().value_or(1) % blocking.columns != 0)
        column = min(column, matmul.columns - 1);
      return load(block.batch, column, block.begin + k, count);
    };
    // Codes decode faster in long runs, and one copy of that code is enough.
    auto locateDecoded = [&](Operand index, Expr k) {
      return decoded.get(task) + (e.index(index) * blocking.kPerGroup + k);
    };
    int64_t run = std::min(4 * lanes, blocking.kPerGroup);
    if (rhs.quantized)
      e.loop(0, lanes, 1, [&](Expr index) {
        e.loop(0, block.length, run, [&](Expr k) {
          locateDecoded(index, k).store(loadColumn(index, k, run));
        });
      });
    e.loop(0, block.length, lanes, [&](Expr k) {
      transposeInto(to + (k * blocking.columns + offset), [&](int64_t index) {
        return rhs.quantized ? locateDecoded(index, k).load(lanes)
                             : loadColumn(index, k, lanes);
      });
    });
  });
}

/// Each tile asks for its part of the block's lines.
void StoreSource::prefetchBeforeTile(const WeightBlock &next, Expr tile,
                                     Expr tiles) const {
  constexpr int64_t cacheLine = 64;
  int64_t columns = groupsAtOnce * blocking.columns;
  int64_t lines = kIsLast ? columns : blocking.kPerGroup,
          length = kIsLast ? blocking.kPerGroup : columns;
  Pointer data = rhs.floats ? rhs.floats->data : rhs.quantized->codes.data;
  int64_t bytes = countGroups(length, rhs.getUnitWidth()) *
                  data.getElementType().getIntOrFloatBitWidth() / 8;
  Expr column = next.firstPanel * P::width,
       each = ceilDiv(e.index(lines), tiles);
  e.loop(tile * each, min((tile + 1) * each, lines), 1, [&](Expr line) {
    Exprs position = matmul.getRhsBatch(next.batch);
    position.append({(kIsLast ? column : next.begin) + line,
                     kIsLast ? next.begin : column});
    Pointer first = rhs.floats
                        ? rhs.floats->locate(position)
                        : data + rhs.quantized->codes.units.find(position);
    // A line that isn't aligned reaches into one more cache line.
    for (int64_t at = 0; at < bytes + cacheLine - 1; at += cacheLine)
      (first.as(e.i8) + std::min(at, bytes - 1)).prefetch();
  });
}

std::unique_ptr<TileSource> qnt::createStoreSource(const ShareLoop &loop,
                                                   const Blocking &blocking,
                                                   StorageMatmulOp op) {
  return std::make_unique<StoreSource>(loop, blocking, op);
}
