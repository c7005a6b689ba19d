//===- WarpgroupProducts.cpp - Stages into sums, through `wgmma` ----------===//
//
// The weights are the left side, in registers. A warp has whole panels, and a
// thread two neighboring columns of each.
//
//===----------------------------------------------------------------------===//

#include "Costs.h"
#include "Warpgroups.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::warpgroups;

using P = PanelLayout;

static constexpr int64_t productBytes = 32, products = lineBytes / productBytes;

Multiplier::Multiplier(const StageLayout &layout, const Queue &stages,
                       Expr warp, Expr lane)
    : panels(layout.matmul.kernel.getColumns() / (multipliers * P::width)),
      layout(layout), matmul(layout.matmul), gpu(matmul.gpu), e(matmul.e),
      stages(stages), warp(warp), lane(lane), fragments(matmul.fragments),
      rows(matmul.kernel.getRows()), kPerWord(matmul.plan.getKPerWord()) {
  if (fragments)
    fragments->enterKernel(lane, matmul.panels->parameters);
}

/// The thread's two columns of a word or a block.
Pointer Multiplier::locate(Pointer stage, const StageLayout::Part &part,
                           int64_t panel, Operand item) const {
  return stage.as(part.data.getElementType()) +
         (warp * (panels * part.perStage * P::width) + lane / 4 * 2) +
         (e.index(item) + panel * part.perStage) * P::width +
         part.offset / (part.getItemBytes() / P::width);
}

/// Where the thread's weights start along K, in a half of a product.
Expr Multiplier::findPlace(int64_t half) const {
  int64_t each = 4 / matmul.plan.getOperandBytes();
  return lane % 4 * each + half * 4 * each;
}

/// From [N, K], a line for each column. Eight even lines would use only four
/// groups of banks, so the upper half of the threads get their odd column
/// first.
Exprs Multiplier::readLines(Pointer weights, int64_t panel,
                            int64_t product) const {
  // Lane 8m + g points to row g of matrix m, which lanes 4g to 4g + 3 receive.
  Expr g = lane % 8, matrix = lane / 8;
  Expr line =
      (warp * panels + panel) * P::width + g * 2 + ((matrix ^ g / 4) & 1);
  return gpu.ldmatrix(weights + swizzle(line, matrix / 2 + 2 * product));
}

/// From [K, N], in blocks of 64 columns that have a line for each k. A word has
/// both of the thread's columns.
Exprs Multiplier::readRows(Pointer weights, int64_t panel,
                           int64_t product) const {
  Expr byte = ((warp * panels + panel) * P::width + lane / 4 * 2) * 2;
  Pointer block = weights + (byte / lineBytes * (layout.kPerStage * lineBytes) +
                             byte % chunkBytes);
  auto load = [&](int64_t half, int64_t second) {
    return (block +
            swizzle(lane % 4 * 2 + second, byte % lineBytes / chunkBytes) +
            half * 8 * lineBytes)
        .as(e.i32)
        .load();
  };
  Exprs operands;
  for (int64_t half : {2 * product, 2 * product + 1}) {
    Expr first = load(half, 0), second = load(half, 1);
    operands.append({gpu.permuteBytes(first, second, 0x5410),
                     gpu.permuteBytes(first, second, 0x7632)});
  }
  return operands;
}

Multiplier::Weights Multiplier::read(Pointer stage, Expr index) const {
  Weights weights;
  if (matmul.plainWeights) {
    weights.plain = stage + layout.weightsOffset;
    return weights;
  }
  int64_t kPerHalf = layout.kPerStage / (2 * products),
          block = matmul.kPerBlock;
  ArrayRef<StageLayout::Part> parameters = ArrayRef(layout.parts).drop_front();
  for (int64_t panel : llvm::seq(panels)) {
    Exprs &words = weights.words.emplace_back();
    for (int64_t half : llvm::seq(2 * products))
      words.push_back(loadWords(
          matmul.panels->layout, locate(stage, layout.parts[0], panel, 0),
          findPlace(0) / kPerWord + half * kPerHalf / kPerWord, 2));
    auto &prepared = weights.parameters.emplace_back();
    if (matmul.plan.foldsExponents) {
      Exprs scales;
      for (int64_t product : llvm::seq(products))
        scales.push_back(locate(stage, parameters[0], panel, product).load(2));
      prepared = fragments->foldExponents(scales);
      continue;
    }
    for (int64_t k = 0; !parameters.empty() && k < layout.kPerStage;
         k += 2 * kPerHalf) {
      bool isRegular = block == wholeAxis || block % layout.kPerStage == 0 ||
                       layout.kPerStage % block == 0;
      if (k > 0 && isRegular && k % block != 0) {
        llvm::append_range(prepared, SmallVector<Parameters, 2>(
                                         ArrayRef(prepared).take_back(2)));
        continue;
      }
      Expr own =
          KPosition{index, layout.kPerStage, k, e.index(0), 1}.findBlock(block);
      auto load = [&](size_t plane, Expr line) {
        const StageLayout::Part &part = parameters[plane];
        return locate(stage, part, panel,
                      line - layout.findFirstLine(part, index))
            .load(2);
      };
      llvm::append_range(
          prepared,
          matmul.prepare(*fragments, matmul.loadParameters(own, load)));
    }
  }
  return weights;
}

Exprs Multiplier::decode(const Weights &weights, int64_t panel, int64_t product,
                         int64_t term) const {
  // `wgmma` reads its registers while it runs. So they are loaded for one
  // product at a time, when the product that last had them has ended.
  if (weights.plain)
    return matmul.plan.kIsLast ? readLines(weights.plain, panel, product)
                               : readRows(weights.plain, panel, product);
  ArrayRef<Parameters> prepared = weights.parameters[panel];
  Exprs operand;
  for (int64_t half : {2 * product, 2 * product + 1})
    for (int64_t column : {0, 1})
      operand.push_back(fragments->decodeAt(
          weights.words[panel][half].lane(column),
          (findPlace(half) % kPerWord).to(e.i32),
          prepared.empty() ? Parameters() : prepared[2 * product + column],
          term));
  return operand;
}

/// Both loaders of the cluster write to a stage, so both must hear.
void Multiplier::release(Expr turn, Expr isReal) const {
  gpu.arrive(stages.getEmptyBarrier(turn), lane % clusterSize,
             isReal & (lane < clusterSize));
}

/// Each product is decoded while those before it run. The state is the sums,
/// the turn before, and this one.
Exprs Multiplier::accumulate(Expr index, Exprs state) const {
  constexpr int64_t pending = 2;
  Expr turn = state.pop_back_val(), before = state.pop_back_val();
  Pointer stage = stages.awaitFull(turn);
  Weights weights = read(stage, index);
  int64_t issued = 0;
  for (int64_t product : llvm::seq(products)) {
    for (int64_t term : llvm::seq(matmul.countWeightTerms())) {
      SmallVector<Exprs, 2> operands;
      for (int64_t panel : llvm::seq(panels))
        operands.push_back(decode(weights, panel, product, term));
      for (int64_t partner : llvm::seq(matmul.plan.countPartners(term))) {
        gpu.issueWgmma(
            matmul.plan.getWgmmaForm(), operands,
            stage + (partner * rows * lineBytes + product * productBytes),
            state, /*accumulates=*/true);
        gpu.waitForWgmma(e, pending);
        if (++issued == pending)
          release(before, index > 0);
      }
    }
  }
  state.append({turn, stages.advance(turn)});
  return state;
}

/// The thread's two of each eight, at `k` within the stage.
Exprs Multiplier::loadRowScales(Pointer stage, Operand k, int64_t first,
                                int64_t count) const {
  Exprs scales;
  Pointer own = (stage + layout.rowScalesOffset).as(e.f32) + lane % 4 * 2 +
                e.index(k) / layout.kPerRowScale * mostTileRows;
  for (int64_t row = 0; matmul.hasLhsBlocks() && row < count; row += 8)
    scales.push_back((own + (first + row)).load(2));
  return scales;
}

/// Adds the blocks that `foldExponents` has left out. They are rare, and
/// `mma.sync` lets a warp add its own without the rest of its warpgroup.
void Multiplier::addFaintBlocks(Pointer stage, int64_t panel,
                                ArrayRef<Parameters> folded,
                                MutableArrayRef<Expr> totals) const {
  // One bit for each block and column.
  Expr faint = e.constant(e.i32, 0);
  for (auto [index, block] : llvm::enumerate(folded))
    faint = faint | select(equal(block.zero.lane(1), 0),
                           e.constant(e.i32, 1 << index), 0);
  auto countIfAny = [&](Expr bits, int64_t count) {
    return select(gpu.findGreatest(bits) > 0, e.index(count), 0);
  };
  auto addBlock = [&](Expr block, Expr areFaint, Exprs sums) {
    Parameters unfolded =
        fragments->unfold(locate(stage, layout.parts[1], panel, block).load(2));
    Exprs weights;
    for (int64_t half : {0, 1}) {
      Expr k = block * productBytes + findPlace(half);
      Expr words = locate(stage, layout.parts[0], panel, k / kPerWord).load(2);
      for (int64_t column : {0, 1})
        weights.push_back(fragments->decodeAt(
            words.lane(column), (k % kPerWord).to(e.i32), unfolded, 0));
    }
    SmallVector<Parameters, 2> scales;
    for (int64_t column : {0, 1})
      scales.push_back(
          {select(equal(areFaint & 1 << column, 0), e.constant(e.f32, 0),
                  unfolded.scale.lane(column)),
           {}});
    for (int64_t row = 0; row < rows; row += 8) {
      auto load = [&](int64_t half) {
        return (stage + (swizzle(lane / 4, block * 2 + half) + findPlace(0)) +
                row * lineBytes)
            .as(e.i32)
            .load();
      };
      Exprs product(4, e.constant(matmul.getAccumulatorType(), 0));
      gpu.mmaSync(matmul.plan.operand, weights, {load(0), load(1)}, product);
      matmul.promote(product, scales,
                     loadRowScales(stage, block * productBytes, row, 8),
                     MutableArrayRef(sums).slice(row / 2, 4));
    }
    return sums;
  };
  auto visit = [&](Expr block, const Exprs &before) {
    Expr areFaint = (faint >> block.to(e.i32) * 2) & 3;
    return e.loop(0, countIfAny(areFaint, 1), 1, before, [&](Expr, Exprs sums) {
      return addBlock(block, areFaint, std::move(sums));
    });
  };
  llvm::copy(e.loop(0, countIfAny(faint, products), 1, Exprs(totals), visit),
             totals.begin());
  gpu.finishLoads(e);
}

/// Totals and sums must fit in the registers together, so a tile goes in
/// pieces.
void Multiplier::addStage(Expr turn, Expr index,
                          MutableArrayRef<Expr> totals) const {
  Pointer stage = stages.awaitFull(turn);
  Weights weights = read(stage, index);
  int64_t pieces = rows * panels <= gpu_costs::mostRoomyRows
                       ? 1
                       : countGroups(rows, 128),
          // Products of integers have no other heights.
      grain = matmul.plan.operand == ElementKind::I8 ? 16 : 8,
          height = countGroups(rows, grain * pieces) * grain,
          length = matmul.plan.getKPerPromotion();
  Expr always = e.constant(e.getI1Type(), 1);
  for (int64_t panel : llvm::seq(panels)) {
    if (matmul.plan.foldsExponents)
      addFaintBlocks(stage, panel, weights.parameters[panel],
                     totals.slice(panel * rows / 2, rows / 2));
    for (int64_t k = 0; k < layout.kPerStage; k += length) {
      Exprs operands;
      for (int64_t own = k; own < k + length; own += productBytes)
        operands.append(decode(weights, panel, own / productBytes));
      SmallVector<Parameters, 2> scales;
      for (size_t column = 0; column < 2 && !weights.parameters[panel].empty();
           ++column)
        scales.push_back(
            {weights.parameters[panel][k / productBytes * 2 + column].scale,
             {}});
      bool isLast = panel + 1 == panels && k + length == layout.kPerStage;
      for (int64_t first = 0; first < rows; first += height) {
        int64_t count = std::min(height, rows - first);
        Exprs sums(count / 2, e.constant(matmul.getAccumulatorType(), 0));
        gpu.issueWgmma(matmul.plan.getWgmmaForm(), operands,
                       stage + (first * lineBytes + k), sums,
                       /*accumulates=*/false);
        gpu.waitForWgmma(e, 0, sums);
        Exprs rowScales = loadRowScales(stage, k, first, count);
        if (isLast && first + count == rows && rowScales.empty())
          release(turn, always);
        matmul.promote(sums, scales, rowScales,
                       totals.drop_front((panel * rows + first) / 2));
      }
    }
  }
  if (matmul.hasLhsBlocks()) {
    gpu.finishLoads(e);
    release(turn, always);
  }
}

/// The state is the totals and the turn.
Exprs Multiplier::sumByStage(Expr &turn) const {
  Exprs state(panels * rows / 2, e.constant(e.f32, 0));
  state.push_back(turn);
  state = e.loop(0, layout.count, 1, state, [&](Expr index, Exprs values) {
    addStage(values.back(), index, values);
    values.back() = stages.advance(values.back());
    return values;
  });
  turn = state.pop_back_val();
  return state;
}

Exprs Multiplier::sumOverK(Expr &turn) const {
  if (matmul.plan.promotes())
    return sumByStage(turn);
  Exprs state(panels * rows / 2, e.constant(matmul.getAccumulatorType(), 0));
  state.append({turn, turn});
  state = e.loop(0, layout.count, 1, state, [&](Expr index, Exprs values) {
    return accumulate(index, std::move(values));
  });
  turn = state.pop_back_val();
  Expr last = state.pop_back_val();
  gpu.waitForWgmma(e, 0, state);
  release(last, e.constant(e.getI1Type(), 1));
  for (size_t i = 0;
       matmul.plainWeights && matmul.plan.kIsLast && i < state.size(); ++i)
    if (i % 4 < 2)
      std::tie(state[i], state[i + 2]) =
          std::pair(select(swapsColumns(), state[i + 2], state[i]),
                    select(swapsColumns(), state[i], state[i + 2]));
  return state;
}
