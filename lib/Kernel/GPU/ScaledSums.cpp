//===- ScaledSums.cpp - Products whose blocks the tensor cores scale ------===//

#include "WarpSums.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
class ScaledSums : public WarpSums {
public:
  ScaledSums(const MmaMatmul &matmul, const WarpColumns &columns, Expr batch,
             Expr firstRow)
      : matmul(matmul), plan(matmul.plan), columns(columns), e(matmul.e),
        blocks(plan.getKPerStep() / plan.segment) {
    for (int64_t row = 0; row < matmul.kernel.getRows(); row += 8)
      lines.push_back(matmul.getLine(batch, firstRow + row + columns.row));
  }

  Exprs getEmpty() const override {
    return Exprs(4 * lines.size() * columns.tiles, e.constant(e.f32, 0));
  }
  Exprs add(Expr index, int64_t, bool isAligned, Exprs totals) const override;

private:
  const MmaMatmul &matmul;
  const MmaPlan &plan;
  const WarpColumns &columns;
  Emitter &e;
  /// Of a step.
  int64_t blocks;
  SmallVector<Exprs> lines;
};
} // namespace

/// The first is in the lowest byte.
static Expr joinBytes(ArrayRef<Expr> bytes) {
  Emitter &e = bytes[0].getEmitter();
  Expr word = e.constant(e.i32, 0);
  for (auto [index, byte] : llvm::enumerate(bytes))
    word = word | byte.toUnsigned(e.i32) << 8 * index;
  return word;
}

Exprs ScaledSums::add(Expr index, int64_t, bool isAligned, Exprs totals) const {
  int64_t length = plan.getKPerStep();
  Exprs words = columns.loadWords(columns.locate(index, length, 0)), scales;
  for (int64_t block : llvm::seq(blocks))
    scales.push_back(concat(columns.loadParameters(
        {index, length, block * plan.segment, e.index(0), plan.segment})));

  Pointer codes = matmul.activations.as(e.i8);
  const ParameterView &parameters = *matmul.lhsParameters;
  SmallVector<Exprs> rows;
  Exprs rowScales;
  for (Exprs line : lines) {
    Expr step = matmul.findLine(line) * (plan.sizeK / length) + index;
    Exprs &own = rows.emplace_back(), bytes;
    for (int64_t half : {0, 16})
      own.push_back(((isAligned ? codes.aligned() : codes) +
                     (step * 32 + columns.span * 4 + half))
                        .load(4)
                        .bitcast(e.i32));
    line.push_back(index * length);
    for (int64_t block : llvm::seq(blocks))
      bytes.push_back(
          (parameters.scales + (parameters.blocks.find(line) + block)).load());
    rowScales.push_back(joinBytes(bytes));
  }
  matmul.gpu.finishLoads(e);

  MutableArrayRef<Expr> rest = totals;
  for (int64_t tile : llvm::seq(columns.tiles)) {
    Exprs weights = columns.decode(words, {}, tile);
    Expr columnScales = joinBytes(llvm::map_to_vector(scales, [&](Expr own) {
      return select(equal(columns.span, 0), own.lane(2 * tile),
                    own.lane(2 * tile + 1));
    }));
    for (auto [row, scale] : llvm::zip_equal(rows, rowScales)) {
      matmul.gpu.mmaScaled(
          {plan.operand, getElementKind(matmul.scheme->scale), blocks}, weights,
          columnScales, row, scale, rest.take_front(4));
      rest = rest.drop_front(4);
    }
  }
  return totals;
}

std::unique_ptr<WarpSums> qnt::createScaledSums(const MmaMatmul &matmul,
                                                const WarpColumns &columns,
                                                Expr batch, Expr firstRow) {
  return std::make_unique<ScaledSums>(matmul, columns, batch, firstRow);
}
