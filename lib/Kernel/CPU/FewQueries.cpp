//===- FewQueries.cpp - Attention for decoding ----------------------------===//
//
// A query's keys are cut into *pieces*, which threads share. A piece gives each
// head of the group a peak, a total and sums, and a second kernel joins those.
// Lanes hold columns, so the cache is read as it lies, once for up to four
// heads; further heads find the piece in the CPU's cache.
//
//===----------------------------------------------------------------------===//

#include "AttentionKernels.h"

using namespace mlir;
using namespace mlir::qnt;

/// It is fixed, so that the number of threads doesn't change a result.
static constexpr int64_t pieceLength = 256;
static constexpr int64_t keysPerStep = 4, keysAhead = 32, mostHeads = 4;

namespace {

/// A piece of the keys that one query of a group sees, and a tile of heads.
struct Piece {
  Expr task, batch, group, index, number;
  Expr begin, count;
  /// Within the group.
  Expr firstHead = {};
};

/// Keys or values. A scale that spans a whole line is applied to the line's
/// score or share, and not to each element.
class Cache {
public:
  Cache(const Attention &attention, const SourceView &view, Expr width);

  Expr load(const Piece &piece, Expr key, Expr column, int64_t lanes) const;
  /// Applies what `load` leaves out to a number for each of the keys from
  /// `first` on.
  Expr scale(Expr numbers, const Piece &piece, Expr first) const;
  /// The line may not exist.
  void prefetch(const Piece &piece, Expr key) const;

  const Expr width;

private:
  Exprs locate(const Piece &piece, Expr key, Operand column = 0) const {
    return {piece.batch, piece.group, piece.begin + key,
            attention.e.index(column)};
  }

  const Attention &attention;
  const SourceView &view;
  bool hasLineScales = false;
};

class FewQueries {
public:
  FewQueries(CpuSchedule &schedule, const Attention &attention, Expr queries);
  void emit() const;

private:
  Query getQuery(const Piece &piece, Operand head) const;
  /// The peak, the total, and then after a vector's gap the sums.
  Pointer locatePart(const Query &query, Expr number) const;
  Pointer locateScores(const Piece &piece, Operand head) const {
    return scores.get(piece.task) + e.index(head) * pieceLength;
  }

  void prepareQueries(const Piece &piece) const;
  Expr isAnyKeySeen(const Piece &piece) const;
  void scoreKeys(const Piece &piece) const;
  void findShares(const Piece &piece, Expr head) const;
  void weighValues(const Piece &piece, Expr column, int64_t vectors) const;
  void emitPiece(Piece piece) const;
  void joinPieces(Expr item) const;

  CpuSchedule &schedule;
  Emitter &e;
  const Attention &attention;
  Expr queries;
  int64_t lanes, heads;
  Cache keys, values;
  Expr keyStride, partStride, mostPieces, paddedHeads, tasks;
  Pointer parts;
  TaskMemory prepared, scores;
};

} // namespace

Cache::Cache(const Attention &attention, const SourceView &view, Expr width)
    : width(width), attention(attention), view(view) {
  if (!view.quantized)
    return;
  const ParameterView &parameters = view.quantized->parameters;
  hasLineScales = !parameters.zeros && parameters.scheme.block.size() <= 1 &&
                  parameters.blocks.cell.back() == wholeAxis;
}

Expr Cache::load(const Piece &piece, Expr key, Expr column,
                 int64_t lanes) const {
  if (!hasLineScales)
    return attention.loadLine(view, piece.batch, piece.group, piece.begin + key,
                              column, lanes);
  Run run = makeRun(locate(piece, key, column), lanes, width, lanes);
  return run.fillTail(view.quantized->values.decodeUnscaled(
                          view.quantized->codes.load(run, attention.e.i32)),
                      0);
}

Expr Cache::scale(Expr numbers, const Piece &piece, Expr first) const {
  if (!hasLineScales)
    return numbers;
  const ParameterView &parameters = view.quantized->parameters;
  Expr block = parameters.blocks.find(locate(piece, first));
  return numbers * (parameters.scheme.level == LevelKind::Tensor
                        ? parameters.loadBlocks(block)
                        : parameters.loadBlocks(block, numbers.lanes(),
                                                piece.count - first))
                       .scale;
}

void Cache::prefetch(const Piece &piece, Expr key) const {
  constexpr int64_t cacheLine = 64;
  Emitter &e = attention.e;
  Exprs position = locate(piece, key);
  Pointer first = view.floats ? view.floats->locate(position)
                              : view.quantized->codes.data +
                                    view.quantized->codes.units.find(position);
  Expr bytes =
      (view.floats ? width : view.quantized->codes.units.counts.back()) *
      (first.getElementType().getIntOrFloatBitWidth() / 8);
  int64_t known = std::min<int64_t>(bytes.getConstant().value_or(128), 1024);
  for (int64_t offset = 0; offset < known; offset += cacheLine)
    (first.as(e.i8) + offset).prefetch();
}

/// Tiles of equal size, as few as cover a group.
static int64_t chooseHeads(Expr groupSize) {
  int64_t size = groupSize.getConstant().value_or(mostHeads);
  return llvm::divideCeilSigned(size, llvm::divideCeilSigned(size, mostHeads));
}

FewQueries::FewQueries(CpuSchedule &schedule, const Attention &attention,
                       Expr queries)
    : schedule(schedule), e(schedule.e), attention(attention), queries(queries),
      lanes(schedule.cpu.lanes), heads(chooseHeads(attention.groupSize)),
      keys(attention, attention.keys, attention.keyWidth),
      values(attention, attention.values, attention.valueWidth),
      keyStride(ceilDiv(keys.width, lanes) * lanes),
      partStride((ceilDiv(values.width, lanes) + 1) * lanes),
      mostPieces(ceilDiv(attention.capacity, pieceLength)),
      paddedHeads(ceilDiv(attention.groupSize, heads) * heads),
      tasks(countTasks(schedule, attention, queries,
                       attention.batches * attention.groups * queries *
                           mostPieces)),
      parts(schedule.allocate(e.f32, attention.batches * attention.heads *
                                         queries * mostPieces * partStride)),
      prepared(
          schedule.allocateForTasks(tasks, e.f32, paddedHeads * keyStride)),
      scores(schedule.allocateForTasks(tasks, e.f32, heads * pieceLength)) {}

/// Heads past the group's last repeat it.
Query FewQueries::getQuery(const Piece &piece, Operand head) const {
  Expr within = min(piece.firstHead + head, attention.groupSize - 1);
  return {piece.batch, piece.group * attention.groupSize + within, piece.index};
}

Pointer FewQueries::locatePart(const Query &query, Expr number) const {
  return parts +
         linearize(e, {query.batch, query.head, query.index, number},
                   {attention.batches, attention.heads, queries, mostPieces}) *
             partStride;
}

void FewQueries::prepareQueries(const Piece &piece) const {
  e.loop(0, paddedHeads, 1, [&](Expr head) {
    e.loop(0, keys.width, lanes, [&](Expr column) {
      (prepared.get(piece.task) + (head * keyStride + column))
          .store(attention.loadQuery(getQuery(piece, head), column, lanes));
    });
  });
}

Expr FewQueries::isAnyKeySeen(const Piece &piece) const {
  Expr yes = e.constant(e.getI1Type(), 1);
  if (!attention.hasMask())
    return yes;
  return ~e.loop(0, heads, 1, yes, [&](Expr head, const Exprs &before) {
    return e.loop(0, piece.count, lanes, before,
                  [&](Expr key, Exprs areHidden) {
                    Expr biases = attention.loadBias(getQuery(piece, head),
                                                     piece.begin + key, lanes,
                                                     piece.count - key);
                    return Exprs{areHidden[0] & all(equal(biases, -INFINITY))};
                  });
  })[0];
}

/// The sums of the lanes of four vectors. Shuffles stay within 128 bits until
/// only one vector is left.
static Expr sumFour(ArrayRef<Expr> vectors) {
  auto sumPairs = [](Expr a, Expr b) {
    auto pick = [&](int64_t parity) {
      return a.shuffle(
          a.lanes(),
          [&](int64_t i) {
            return i % 4 / 2 * a.lanes() + i / 4 * 4 + i % 2 * 2 + parity;
          },
          b);
    };
    Expr even = pick(0);
    return even + pick(1);
  };
  Expr low = sumPairs(vectors[0], vectors[1]);
  return foldLanes(sumPairs(low, sumPairs(vectors[2], vectors[3])), add, 4);
}

void FewQueries::scoreKeys(const Piece &piece) const {
  Pointer rows = prepared.get(piece.task) + piece.firstHead * keyStride;
  auto scoreStep = [&](Expr first, bool isWhole) {
    // So many sums at a time as leave registers for the operands.
    int64_t together = std::min<int64_t>(
        keysPerStep, llvm::bit_floor<uint64_t>(schedule.cpu.vectorRegisters *
                                               3 / 4 / heads));
    SmallVector<Exprs> sums(heads);
    for (int64_t done = 0; done < keysPerStep; done += together) {
      auto addVector = [&](Expr column, Exprs sofar) {
        Exprs lines;
        for (int64_t step : llvm::seq(together)) {
          Expr key = first + (done + step);
          lines.push_back(keys.load(
              piece, isWhole ? key : min(key, piece.count - 1), column, lanes));
        }
        for (int64_t head : llvm::seq(heads)) {
          Expr query = (rows + (head * keyStride + column)).load(lanes);
          for (auto [step, line] : llvm::enumerate(lines)) {
            Expr &sum = sofar[head * together + step];
            sum = multiplyAdd(query, line, sum);
          }
        }
        return sofar;
      };
      Exprs some = forEachVector(
          schedule.cpu, keys.width,
          Exprs(heads * together, e.constant(e.f32, -0.0, lanes)), addVector);
      for (auto [index, sum] : llvm::enumerate(some))
        sums[index / together].push_back(sum);
    }
    for (auto [head, four] : llvm::enumerate(sums))
      (locateScores(piece, head) + first).store(sumFour(four));
  };
  Expr whole = piece.count / keysPerStep * keysPerStep;
  e.loop(0, whole, keysPerStep, [&](Expr first) {
    for (int64_t step : llvm::seq(keysPerStep)) {
      keys.prefetch(piece, first + (step + keysAhead));
    }
    scoreStep(first, /*isWhole=*/true);
  });
  e.when(whole < piece.count, [&] { scoreStep(whole, /*isWhole=*/false); });
}

void FewQueries::findShares(const Piece &piece, Expr head) const {
  Query query = getQuery(piece, head);
  Pointer line = locateScores(piece, head);
  auto finishScores = [&](Expr key, const Exprs &peaks) {
    Expr left = piece.count - key;
    Expr some = attention.cap(keys.scale((line + key).load(lanes), piece, key));
    some = attention.hasMask()
               ? addBias(some, attention.loadBias(query, piece.begin + key,
                                                  lanes, left))
               : select(e.firstLanes(lanes, left), some, -INFINITY);
    (line + key).store(some);
    return Exprs{max(some, peaks[0])};
  };
  Expr peak =
      foldLanes(e.loop(0, piece.count, lanes,
                       e.constant(e.f32, lowestPeak, lanes), finishScores)[0],
                [](Expr a, Expr b) { return max(a, b); });
  auto share = [&](Expr key, const Exprs &totals) {
    Expr shares = getShare((line + key).load(lanes), peak);
    (line + key).store(values.scale(shares, piece, key));
    return Exprs{totals[0] + shares};
  };
  Expr totals =
      e.loop(0, piece.count, lanes, e.constant(e.f32, 0, lanes), share)[0];
  Pointer part = locatePart(query, piece.number);
  part.store(peak);
  (part + 1).store(foldLanes(totals, add));
}

void FewQueries::weighValues(const Piece &piece, Expr column,
                             int64_t vectors) const {
  auto addKey = [&](Expr key, Exprs sums) {
    values.prefetch(piece, key + keysAhead);
    Exprs shares;
    for (int64_t head : llvm::seq(heads))
      shares.push_back((locateScores(piece, head) + key).load().splat(lanes));
    for (int64_t v : llvm::seq(vectors)) {
      Expr line = values.load(piece, key, column + v * lanes, lanes);
      for (auto [head, share] : llvm::enumerate(shares))
        sums[head * vectors + v] =
            multiplyAdd(share, line, sums[head * vectors + v]);
    }
    return sums;
  };
  Exprs sums =
      e.loop(0, piece.count, 1,
             Exprs(heads * vectors, e.constant(e.f32, 0, lanes)), addKey);
  for (int64_t head : llvm::seq(heads))
    (locatePart(getQuery(piece, head), piece.number) + (lanes + column))
        .store(concat(ArrayRef(sums).slice(head * vectors, vectors)));
}

void FewQueries::emitPiece(Piece piece) const {
  int64_t vectors = llvm::bit_floor<uint64_t>(
      std::min<int64_t>(schedule.cpu.vectorRegisters * 3 / 4 / heads, 8));
  Expr allVectors = ceilDiv(values.width, lanes);
  Expr inTiles = allVectors / vectors * vectors;
  Expr count = piece.count;
  e.loop(0, paddedHeads, heads, [&](Expr firstHead) {
    piece.firstHead = firstHead;
    piece.count = count;
    piece.count = select(isAnyKeySeen(piece), count, 0);
    scoreKeys(piece);
    e.loop(0, heads, 1, [&](Expr head) { findShares(piece, head); });
    e.loop(0, inTiles * lanes, vectors * lanes,
           [&](Expr column) { weighValues(piece, column, vectors); });
    int64_t rest = (allVectors - inTiles).getConstant().value_or(1);
    e.loop(inTiles * lanes, allVectors * lanes,
           std::max<int64_t>(rest, 1) * lanes,
           [&](Expr column) { weighValues(piece, column, rest); });
  });
}

void FewQueries::joinPieces(Expr item) const {
  Exprs at = delinearize(item, {attention.batches, attention.heads, queries});
  Query query{at[0], at[1], at[2]};
  KeyRange seen = attention.findKeys(query.batch, query.index);
  Expr count = ceilDiv(seen.end - seen.begin, pieceLength);
  auto fold = [&](Expr initial, function_ref<Expr(Pointer, Expr)> step) {
    return e.loop(0, count, 1, initial, [&](Expr number, const Exprs &sofar) {
      return Exprs{step(locatePart(query, number), sofar[0])};
    })[0];
  };
  Expr peak = fold(e.constant(e.f32, lowestPeak), [](Pointer part, Expr sofar) {
    return max(part.load(), sofar);
  });
  // Each piece's peak makes way for its share.
  Expr total = fold(e.constant(e.f32, 0), [&](Pointer part, Expr sofar) {
    Expr share = getShare(part.load(), peak);
    part.store(share);
    return multiplyAdd((part + 1).load(), share, sofar);
  });
  e.loop(0, values.width, lanes, [&](Expr column) {
    Expr sums =
        fold(e.constant(e.f32, 0, lanes), [&](Pointer part, Expr sofar) {
          return multiplyAdd((part + (lanes + column)).load(lanes), part.load(),
                             sofar);
        });
    attention.finish(query, column, sums, peak, total);
  });
}

void FewQueries::emit() const {
  // The host finds the longest entry, so that threads share only real work.
  Expr longest = e.loop(0, attention.batches * queries, 1, e.index(0),
                        [&](Expr row, const Exprs &sofar) {
                          Exprs at =
                              delinearize(row, {attention.batches, queries});
                          KeyRange seen = attention.findKeys(at[0], at[1]);
                          return Exprs{max(seen.end - seen.begin, sofar[0])};
                        })[0];
  Exprs lines = {attention.batches, attention.groups, queries};
  auto getPiece = [&](Expr task, Expr line) {
    Exprs at = delinearize(line, lines);
    return Piece{task, at[0], at[1], at[2], {}, {}, {}, e.index(0)};
  };
  schedule.forEachShare(
      tasks, product(e, lines), ceilDiv(longest, pieceLength),
      [&](Expr task, Expr line, Expr first, Expr end) {
        Piece piece = getPiece(task, line);
        KeyRange seen = attention.findKeys(piece.batch, piece.index);
        Expr count = ceilDiv(seen.end - seen.begin, pieceLength);
        e.loop(first, min(end, count), 1, [&](Expr number) {
          piece.number = number;
          piece.begin = seen.begin + number * pieceLength;
          piece.count = min(seen.end - piece.begin, pieceLength);
          emitPiece(piece);
        });
      },
      [&](Expr task, Expr line) { prepareQueries(getPiece(task, line)); });
  schedule.forEachItem(attention.batches * attention.heads * queries,
                       mostPieces * values.width / 4, 1,
                       [&](Expr item, const Team &) { joinPieces(item); });
}

void qnt::emitFewQueries(CpuSchedule &schedule, const Attention &attention,
                         Expr queries) {
  FewQueries(schedule, attention, queries).emit();
}
