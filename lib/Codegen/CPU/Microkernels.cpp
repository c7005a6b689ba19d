//===- Microkernels.cpp - The inner loops of the row kernel ---------------===//

#include "Microkernels.h"

#include "qnt/Format/Storage.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

/// Loads each vector's word, and asks for the weights of some steps later.
/// Hardware prefetchers stop at each page, and alone reach far less bandwidth.
static Exprs loadWeights(const Tile &tile, Expr word, int64_t lanes) {
  Exprs words;
  for (auto [index, first] : llvm::enumerate(tile.weights)) {
    Pointer current = first + word * P::rows;
    words.push_back(current.load(lanes));
    if (index * lanes % P::rows == 0)
      (current + word.getEmitter().index(tile.wordsAhead) * P::rows).prefetch();
  }
  return words;
}

namespace {

/// Multiplies bytes of weights by bytes of activations.
///
/// Bit pair `p` of a word's four bytes is a plane: weights p, p + 4, p + 8 and
/// p + 12. A slot holds the activations plane by plane, to match.
class DotMicrokernel : public Microkernel {
public:
  DotMicrokernel(Emitter &e, const CpuTarget &cpu) : e(e), cpu(cpu) {}

  int64_t getSlotLength() const override { return P::wordDepth; }

  void writeSlots(Pointer slots, Expr activations) const override {
    slots.store(activations.shuffle(activations.lanes(), [](int64_t i) {
      return i / 16 * 16 + i % 4 * 4 + i % 16 / 4;
    }));
  }

  Exprs sum(const Tile &tile) const override {
    int64_t outputs = tile.slots.size() * tile.weights.size();
    // A plane that isn't shifted down counts 4, 16 or 64 times over, and needs
    // sums of its own. That saves shifts wherever there are registers for it.
    int64_t groups = cpu.dotsIntoWords ? planes : 2;
    while (groups > 1 && groups * outputs > cpu.vectorRegisters / 2)
      groups /= 2;
    int64_t largestCode = 2 << (P::codeBits * (groups - 1));
    int64_t perWord =
        planes / groups * (cpu.dotsIntoWords ? 4 : 2) * largestCode * 128;
    int64_t span = (int64_t(1) << (cpu.dotsIntoWords ? 31 : 15)) / perWord;

    auto addSpan = [&](Expr begin, Exprs totals) {
      Exprs sums(groups * outputs, cpu.startDot(e));
      auto addWords = [&](Expr first, Expr end, int64_t unroll) {
        sums = e.loop(first, end, unroll, sums, [&](Expr word, Exprs sofar) {
          for (int64_t step : llvm::seq(unroll))
            addWord(tile, word + step, groups, sofar);
          return sofar;
        });
      };
      Expr end = min(begin + span, tile.wordCount), rest = begin;
      // Where a word takes few instructions, those of the loop itself count.
      if (outputs <= 8) {
        rest = begin + (end - begin) / 4 * 4;
        addWords(begin, rest, 4);
      }
      addWords(rest, end, 1);
      for (auto [output, total] : llvm::enumerate(totals)) {
        Expr joined = sums[output];
        for (int64_t group = 1; group < groups; ++group)
          joined = joined + sums[group * outputs + output].shiftRightSigned(
                                P::codeBits * group);
        total = total + cpu.finishDot(joined);
      }
      return totals;
    };
    return e.loop(0, tile.wordCount, span,
                  Exprs(outputs, e.constant(e.i32, 0, cpu.lanes)), addSpan);
  }

private:
  static constexpr int64_t planes = 4;

  void addWord(const Tile &tile, Expr word, int64_t groups, Exprs &sums) const {
    Exprs words = loadWeights(tile, word, cpu.lanes);
    for (int64_t plane : llvm::seq(planes)) {
      int64_t group = plane % groups;
      Exprs codes;
      for (Expr packed : words)
        codes.push_back((packed >> P::codeBits * (plane - group)) &
                        (int64_t(0x03030303) << P::codeBits * group));
      Expr *sum = &sums[group * tile.slots.size() * words.size()];
      for (Pointer slots : tile.slots) {
        int64_t copies = tile.areSpread ? cpu.lanes : 1;
        Expr activations = (slots.as(e.i32) + (word * planes + plane) * copies)
                               .load(copies)
                               .splat(cpu.lanes);
        for (Expr code : codes) {
          *sum = cpu.pin(cpu.dot(*sum, code, activations));
          ++sum;
        }
      }
    }
  }

  Emitter &e;
  const CpuTarget &cpu;
};

/// Looks up sums of activations in tables that fit one register.
///
/// With a bit for "add" and a bit for "subtract", a word is 32 independent
/// terms. A slot holds the sums of every subset of each few of them. A zero
/// weight sets neither bit, so its activation reaches no sum that is used.
class LookupMicrokernel : public Microkernel {
public:
  LookupMicrokernel(Emitter &e, const CpuTarget &cpu)
      : e(e), cpu(cpu), bits(llvm::Log2_64(cpu.lanes)) {}

  int64_t getSlotLength() const override {
    return llvm::divideCeil(32, bits) * cpu.lanes;
  }

  void writeSlots(Pointer slots, Expr activations) const override {
    int64_t words = activations.lanes() / P::wordDepth;
    Expr raw = activations.bitcast(e.i32);
    for (int64_t word : llvm::seq(words)) {
      for (int64_t first = 0; first < 32; first += bits) {
        Expr table;
        for (int64_t bit = first; bit < std::min<int64_t>(first + bits, 32);
             ++bit) {
          Expr term = raw.lane(word * P::wordDepth + bit / 2).splat(cpu.lanes);
          if (bit % 2 == 0)
            term = term ^ INT32_MIN;
          Expr isUsed = e.integers(e.i32, cpu.lanes, [&](int64_t entry) {
            return -((entry >> (bit - first)) & 1);
          });
          term = (term & isUsed).bitcast(e.f32);
          table = table ? table + term : term;
        }
        (slots + (word * getSlotLength() + first / bits * cpu.lanes))
            .store(table);
      }
    }
  }

  Exprs sum(const Tile &tile) const override {
    auto addWord = [&](Expr word, Exprs sums) {
      Exprs terms = loadWeights(tile, word, cpu.lanes);
      // From weight + 1: the high bit already says "add".
      for (Expr &packed : terms)
        packed = packed ^ (~(packed >> 1) & 0x55555555);
      for (int64_t first = 0; first < 32; first += bits) {
        Expr *sum = sums.begin();
        for (Pointer slots : tile.slots) {
          Expr table =
              (slots + (word * getSlotLength() + first / bits * cpu.lanes))
                  .load(cpu.lanes);
          for (Expr packed : terms) {
            *sum = cpu.pin(*sum + cpu.lookup(table, packed >> first));
            ++sum;
          }
        }
      }
      return sums;
    };
    return e.loop(0, tile.wordCount, 1,
                  Exprs(tile.slots.size() * tile.weights.size(),
                        e.constant(e.f32, 0, cpu.lanes)),
                  addWord);
  }

private:
  Emitter &e;
  const CpuTarget &cpu;
  int64_t bits;
};

} // namespace

std::unique_ptr<Microkernel> qnt::createDotMicrokernel(Emitter &e,
                                                       const CpuTarget &cpu) {
  return std::make_unique<DotMicrokernel>(e, cpu);
}

std::unique_ptr<Microkernel>
qnt::createLookupMicrokernel(Emitter &e, const CpuTarget &cpu) {
  return std::make_unique<LookupMicrokernel>(e, cpu);
}
