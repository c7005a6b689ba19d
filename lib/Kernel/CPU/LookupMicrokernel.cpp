//===- LookupMicrokernel.cpp - Sums of activations, from tables -----------===//
//
// With a bit for "add" and a bit for "subtract", a word of ternary weights is
// 32 independent terms. A slot holds the sums of every subset of each few of
// them, in tables that fit one register. A zero weight sets neither bit, so its
// activation reaches no sum that is used.
//
//===----------------------------------------------------------------------===//

#include "Microkernels.h"
#include "PanelDecoder.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

class LookupMicrokernel : public Microkernel {
public:
  LookupMicrokernel(const CpuTarget &cpu, const Matmul &matmul);

  Exprs sum(const Tile &tile) const override;

private:
  /// A few neighboring bits of one of `getFlags`' words.
  struct Table {
    size_t flags;
    int64_t firstBit, bits;
  };

  /// The word's weight that a bit belongs to.
  int64_t getWeight(size_t flags, int64_t bit) const;
  Exprs getFlags(Expr words) const;
  void writeSlots(Pointer to, Expr activations) const;

  Emitter &e;
  const CpuTarget &cpu;
  const Matmul &matmul;
  bool isBase3;
  SmallVector<Table> tables;
};

} // namespace

LookupMicrokernel::LookupMicrokernel(const CpuTarget &cpu, const Matmul &matmul)
    : e(matmul.e), cpu(cpu), matmul(matmul),
      isBase3(matmul.layout.form == PanelForm::Base3) {
  int64_t bits = llvm::Log2_64(cpu.lanes);
  for (int64_t first = 0; first < 32; first += bits)
    tables.push_back({0, first, std::min(bits, 32 - first)});
  for (int64_t first = 0; isBase3 && first < 32; first += 8)
    tables.push_back({1, first, 2});
  slots = {e.f32, int64_t(tables.size()) * cpu.lanes,
           [this](Pointer to, Expr x) { writeSlots(to, x); }};
}

int64_t LookupMicrokernel::getWeight(size_t flags, int64_t bit) const {
  return isBase3 ? bit / 8 * 5 + (flags ? 4 : bit % 8 / 2) : bit / 2;
}

/// In form `base3`, each byte's fifth weight takes a second word.
Exprs LookupMicrokernel::getFlags(Expr words) const {
  Exprs flags = {words};
  if (isBase3) {
    flags = {getSlice(cpu, matmul, words, 0), getSlice(cpu, matmul, words, 4)};
    for (int64_t slice : {1, 2, 3})
      flags[0] = flags[0] | getSlice(cpu, matmul, words, slice) << 2 * slice;
  }
  // From weight + 1: the high bit already says "add".
  for (Expr &fields : flags)
    fields = fields ^ (~(fields >> 1) & 0x55555555);
  return flags;
}

void LookupMicrokernel::writeSlots(Pointer to, Expr activations) const {
  int64_t kPerWord = matmul.layout.kPerWord;
  Expr raw = activations.bitcast(e.i32);
  for (int64_t first = 0; first < raw.lanes(); first += kPerWord) {
    for (const Table &table : tables) {
      Expr entries;
      for (int64_t index : llvm::seq(table.bits)) {
        int64_t bit = table.firstBit + index;
        Expr term =
            raw.lane(first + getWeight(table.flags, bit)).splat(cpu.lanes);
        if (bit % 2 == 0)
          term = term ^ INT32_MIN;
        Expr isUsed = e.integers(e.i32, cpu.lanes, [&](int64_t entry) {
          return -((entry >> index) & 1);
        });
        term = (term & isUsed).bitcast(e.f32);
        entries = entries ? entries + term : term;
      }
      to.store(entries);
      to = to + cpu.lanes;
    }
  }
}

Exprs LookupMicrokernel::sum(const Tile &tile) const {
  auto addWord = [&](Expr word, Exprs &accumulators) {
    SmallVector<Exprs> flags;
    for (Expr words : tile.loadWords(word, cpu.lanes))
      flags.push_back(getFlags(words));
    for (auto [index, table] : llvm::enumerate(tables)) {
      Expr *sum = accumulators.begin();
      for (Pointer row : tile.slots) {
        Expr entries =
            (row + (word * slots.length + index * cpu.lanes)).load(cpu.lanes);
        for (const Exprs &vector : flags) {
          Expr indices = vector[table.flags] >> table.firstBit;
          *sum = cpu.pin(*sum + cpu.lookup(entries, indices));
          ++sum;
        }
      }
    }
  };
  return tile.forEachWord(e.index(0), tile.wordCount, 1,
                          Exprs(tile.slots.size() * tile.weights.size(),
                                e.constant(e.f32, 0, cpu.lanes)),
                          addWord);
}

static StringRef findObstacle(const MatmulProblem &problem, const CpuTarget &) {
  return problem.isTernary() && !problem.hasIntegerLhs() ? "" : otherFormats;
}

/// Four vectors hide the latency of adding. Lookups are bound by reading their
/// tables, which only columns share. With registers to spare, rows share the
/// indices.
static Tiling estimate(const MatmulProblem &problem, const CpuTarget &cpu,
                       int64_t rows) {
  return fitRowTiling(problem, cpu.lanes > 8 ? 4 : 1, 4 * cpu.lanes, rows);
}

static Expr emit(CpuSchedule &schedule, StorageMatmulOp op, KernelAttr kernel,
                 RowOffer offer) {
  return emitRowKernel(schedule, op, kernel, offer, [&](const Matmul &matmul) {
    return std::make_unique<LookupMicrokernel>(schedule.cpu, matmul);
  });
}

const CpuFamily qnt::lookupFamily = {
    {"lookup", "f32 lookup", findObstacle, estimate, checkRowTiling}, emit};
