//===- DotMicrokernel.cpp - Multiplying bytes of weights by activations ---===//
//
// A slot holds its activations plane by plane, to match the weights. Where the
// instruction takes 16-bit operands, a plane is its even bytes and then its odd
// ones.
//
//===----------------------------------------------------------------------===//

#include "Microkernels.h"
#include "PanelDecoder.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

class DotMicrokernel : public Microkernel {
public:
  DotMicrokernel(const CpuTarget &cpu, const Matmul &matmul,
                 const WeightBytes &bytes);

  Exprs sum(const Tile &tile) const override;

private:
  /// How many words can be summed without overflow.
  int64_t getSpan(int64_t groups) const;
  int64_t chooseGroups(int64_t outputs) const;
  Expr getOperand(Expr words, int64_t step, int64_t group) const;
  void addWord(const Tile &tile, Expr word, int64_t groups, Exprs &sums) const;

  Emitter &e;
  const CpuTarget &cpu;
  const Matmul &matmul;
  WeightBytes bytes;
  Dot dot;
  /// A step is one instruction's worth of a word: a plane, or half of one.
  int64_t planes, stepsPerPlane;
};

} // namespace

DotMicrokernel::DotMicrokernel(const CpuTarget &cpu, const Matmul &matmul,
                               const WeightBytes &bytes)
    : e(matmul.e), cpu(cpu), matmul(matmul), bytes(bytes),
      dot(cpu.chooseDot(bytes.largest)), planes(matmul.layout.wordDepth / 4),
      stepsPerPlane(dot.operandBits / 8) {
  slots = {
      e.getIntegerType(dot.operandBits), matmul.layout.wordDepth,
      [this](Pointer to, Expr activations) {
        auto pick = [&](int64_t i) {
          int64_t byte = stepsPerPlane == 1 ? i % 4 : i / 2 % 2 + i % 2 * 2;
          int64_t inWord = i % slots.length;
          return i - inWord + byte * planes + inWord / 4;
        };
        to.store(
            activations.shuffle(activations.lanes(), pick).to(slots.element));
      },
      bytes.bias - dot.offset, bytes.unit};
}

int64_t DotMicrokernel::getSpan(int64_t groups) const {
  int64_t largest = bytes.largest << (matmul.layout.fieldBits * (groups - 1));
  int64_t products = planes * stepsPerPlane / groups * dot.getProductsPerSum();
  return largest > dot.largest
             ? 0
             : (int64_t(1) << (dot.sumBits - 1)) / (products * largest * 128);
}

/// A plane that isn't shifted down counts 4, 16 or 64 times over, and needs
/// sums of its own. That saves shifts wherever there are registers for it.
int64_t DotMicrokernel::chooseGroups(int64_t outputs) const {
  if (matmul.layout.form != PanelForm::Words || !bytes.table.empty() ||
      matmul.segments.length < 128)
    return 1;
  int64_t groups = planes;
  while (groups > 1 &&
         (groups * outputs > cpu.vectorRegisters / 2 || getSpan(groups) < 4))
    groups /= 2;
  return groups;
}

Expr DotMicrokernel::getOperand(Expr words, int64_t step, int64_t group) const {
  unsigned bits = matmul.layout.fieldBits;
  if (group > 0)
    return (words >> bits * (step - group)) &
           (llvm::maxUIntN(bits) * 0x01010101 << bits * group);
  Expr plane = getPlane(cpu, matmul, words, step / stepsPerPlane);
  if (stepsPerPlane == 1)
    return plane;
  plane = plane.bitcast(e.i16);
  return (step % 2 ? plane >> 8 : plane & 0xFF).bitcast(e.i32);
}

void DotMicrokernel::addWord(const Tile &tile, Expr word, int64_t groups,
                             Exprs &sums) const {
  Exprs words = tile.loadWords(word, cpu.lanes);
  int64_t steps = planes * stepsPerPlane;
  for (int64_t step : llvm::seq(steps)) {
    int64_t group = step % groups;
    Exprs operands;
    for (Expr packed : words)
      operands.push_back(getOperand(packed, step, group));
    Expr *sum = &sums[group * tile.slots.size() * words.size()];
    for (Pointer row : tile.slots) {
      Expr activations =
          (row.as(e.i32) + (word * steps + step)).load().splat(cpu.lanes);
      for (Expr operand : operands) {
        *sum = cpu.pin(cpu.addProducts(dot, *sum, operand, activations));
        ++sum;
      }
    }
  }
}

Exprs DotMicrokernel::sum(const Tile &tile) const {
  int64_t outputs = tile.slots.size() * tile.weights.size();
  int64_t groups = chooseGroups(outputs), span = getSpan(groups);
  // Where a word takes few instructions, those of the loop itself count.
  int64_t unroll = outputs <= 8 && planes < 5 ? 4 : 1;
  auto addSpan = [&](const Tile &part, Exprs totals) {
    Exprs sums = part.forEachWord(
        e.index(0), part.wordCount, unroll,
        Exprs(groups * outputs, cpu.startDot(e, dot)),
        [&](Expr word, Exprs &sofar) { addWord(part, word, groups, sofar); });
    for (auto [output, total] : llvm::enumerate(totals)) {
      Expr joined = sums[output];
      for (int64_t group = 1; group < groups; ++group)
        joined = joined + sums[group * outputs + output].shiftRightSigned(
                              matmul.layout.fieldBits * group);
      total = total + cpu.finishDot(joined);
    }
    return totals;
  };
  auto addFrom = [&](Expr word, const Exprs &totals) {
    Tile part = tile;
    for (Pointer &row : part.slots)
      row = row + word * slots.length;
    for (Pointer &first : part.weights)
      first = first + word * PanelLayout::rows;
    bool isWhole = tile.wordCount.getConstant().value_or(1) % span == 0;
    part.wordCount = isWhole ? e.index(span) : min(tile.wordCount - word, span);
    return addSpan(part, totals);
  };
  Exprs totals(outputs, e.constant(e.i32, 0, cpu.lanes));
  std::optional<int64_t> most = matmul.segments.words.getConstant();
  if (most && *most <= span)
    return addSpan(tile, totals);
  if (tile.wordCount.getConstant() == 2 * span)
    return addFrom(e.index(span), addFrom(e.index(0), totals));
  return e.loop(0, tile.wordCount, span, totals, addFrom);
}

std::unique_ptr<Microkernel> qnt::createDotMicrokernel(CpuSchedule &schedule,
                                                       const Matmul &matmul) {
  std::optional<WeightBytes> bytes = WeightBytes::of(matmul.rhsScheme);
  assert(bytes && "integer activations meet only weights that are bytes");
  return std::make_unique<DotMicrokernel>(schedule.cpu, matmul, *bytes);
}
