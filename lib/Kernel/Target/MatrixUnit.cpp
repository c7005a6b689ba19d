//===- MatrixUnit.cpp - Products of whole blocks, from memory -------------===//

#include "MatrixUnit.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::qnt;

/// A tile's lines, and the words of each.
static constexpr int64_t lines = 16, tileCount = 8, configurationBytes = 64;

int64_t MatrixUnit::countRoom(const CpuTarget &cpu) {
  return cpu.matrixKind == MatrixKind::EmulatedAmx
             ? tileCount * lines * lines * 4
             : 2 * configurationBytes;
}

void MatrixUnit::emitAssembly(const Twine &text,
                              ArrayRef<Expr> operands) const {
  std::string constraints;
  SmallVector<Value> values;
  for (Expr operand : operands) {
    constraints += "r,";
    values.push_back(operand.get());
  }
  LLVM::InlineAsmOp::create(e, Type(), values, text.str(),
                            constraints + "~{memory}",
                            /*has_side_effects=*/true, /*is_align_stack=*/false,
                            LLVM::tailcallkind::TailCallKind::None, {}, {});
}

bool MatrixUnit::areTilesUsed(Operation *root) {
  return root
      ->walk([](LLVM::InlineAsmOp op) {
        return op.getAsmString().starts_with("ldtilecfg")
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

void MatrixUnit::use(const CpuTarget &cpu, Pointer room,
                     function_ref<void(const MatrixUnit &)> body) {
  MatrixUnit unit(cpu, room);
  if (cpu.matrixKind != MatrixKind::Amx)
    return body(unit);
  // The palette is byte 0. From byte 16 on are each tile's bytes in a line, in
  // 16 bits, and from byte 48 on its lines.
  Pointer saved = room + configurationBytes;
  room.store(unit.e.integers(unit.e.i8, configurationBytes, [](int64_t byte) {
    return byte == 0 ? 1
           : byte >= 16 && byte < 16 + 2 * tileCount && byte % 2 == 0
               ? 4 * lines
           : byte >= 48 && byte < 48 + tileCount ? lines
                                                 : 0;
  }));
  unit.emitAssembly("sttilecfg ($0)", saved.getAddress());
  unit.emitAssembly("ldtilecfg ($0)", room.getAddress());
  body(unit);
  // If the thread had no configuration, this releases the tiles.
  unit.emitAssembly("ldtilecfg ($0)", saved.getAddress());
}

Pointer MatrixUnit::locate(int64_t tile, Expr line) const {
  return room.as(e.i32) + (line + tile * lines) * lines;
}

static Expr toBytes(Pointer data, Operand elements) {
  return data.getAddress().getEmitter().index(elements) *
         (data.getElementType().getIntOrFloatBitWidth() / 8);
}

void MatrixUnit::zeroTile(int64_t tile) const {
  if (cpu.matrixKind == MatrixKind::Amx)
    return emitAssembly("tilezero %tmm" + Twine(tile));
  e.loop(0, lines, 1, [&](Expr line) {
    locate(tile, line).store(e.constant(e.i32, 0, lines));
  });
}

void MatrixUnit::loadTile(int64_t tile, Pointer from, Operand stride,
                          bool isStreamed) const {
  if (cpu.matrixKind == MatrixKind::Amx)
    return emitAssembly(Twine(isStreamed ? "tileloaddt1" : "tileloadd") +
                            " ($0,$1,1), %tmm" + Twine(tile),
                        {from.getAddress(), toBytes(from, stride)});
  e.loop(0, lines, 1, [&](Expr line) {
    locate(tile, line).store((from + line * stride).as(e.i32).load(lines));
  });
}

void MatrixUnit::storeTile(int64_t tile, Pointer to, Operand stride) const {
  if (cpu.matrixKind == MatrixKind::Amx)
    return emitAssembly("tilestored %tmm" + Twine(tile) + ", ($0,$1,1)",
                        {to.getAddress(), toBytes(to, stride)});
  e.loop(0, lines, 1, [&](Expr line) {
    (to + line * stride).as(e.i32).store(locate(tile, line).load(lines));
  });
}

/// Each of `words` by `word`, added to `sums`. All hold `i32`.
static Expr addWordProducts(Expr sums, Expr word, Expr words, bool areFloats) {
  Emitter &e = sums.getEmitter();
  for (int64_t shift = 0; !areFloats && shift < 32; shift += 8)
    sums = sums + (word << (24 - shift)).shiftRightSigned(24) *
                      ((words >> shift) & 0xFF);
  auto flush = [&](Expr bits) {
    return select(equal(bits & 0x7F800000, 0), 0, bits).bitcast(e.f32);
  };
  for (int64_t shift = 16; areFloats && shift >= 0; shift -= 16)
    sums = (flush(sums) + flush((word << shift) & 0xFFFF0000) *
                              flush((words << shift) & 0xFFFF0000))
               .bitcast(e.i32);
  return sums;
}

void MatrixUnit::addProducts(int64_t sums, int64_t lhs, int64_t rhs,
                             bool areFloats) const {
  if (cpu.matrixKind == MatrixKind::Amx)
    return emitAssembly(llvm::formatv("{0} %tmm{1}, %tmm{2}, %tmm{3}",
                                      areFloats ? "tdpbf16ps" : "tdpbsud", rhs,
                                      lhs, sums));
  e.loop(0, lines, 1, [&](Expr row) {
    locate(sums, row).store(e.loop(
        0, lines, 1, locate(sums, row).load(lines),
        [&](Expr k, const Exprs &sofar) {
          return Exprs{addWordProducts(sofar[0], (locate(lhs, row) + k).load(),
                                       locate(rhs, k).load(lines), areFloats)};
        })[0]);
  });
}

/// Tiles 0 to 3 hold sums, 4 and 5 the left side, and 6 and 7 the right. The
/// right side is used again soon, and so alone stays in the L1 cache.
void MatrixUnit::multiplyTiles(const MatrixBlock &block,
                               int64_t rowTiles) const {
  constexpr int64_t lhsTile = 4, rhsTile = 6;
  for (int64_t tile : llvm::seq(2 * rowTiles))
    zeroTile(tile);
  Expr words = e.index(block.steps) * lines;
  e.loop(0, words, lines, [&](Expr word) {
    for (int64_t row : llvm::seq(rowTiles)) {
      Pointer first = block.lhs + e.index(block.lhsStride) * (row * lines);
      loadTile(lhsTile + row,
               (first.as(e.i32) + word).as(first.getElementType()),
               block.lhsStride, /*isStreamed=*/true);
      for (int64_t panel : {0, 1}) {
        if (row == 0)
          loadTile(rhsTile + panel, block.panels[panel] + word * lines, lines,
                   /*isStreamed=*/false);
        addProducts(2 * row + panel, lhsTile + row, rhsTile + panel,
                    block.sums.getElementType() == e.f32);
      }
    }
  });
  for (int64_t tile : llvm::seq(2 * rowTiles))
    storeTile(tile,
              block.sums + (tile / 2 * block.sumsStride + tile % 2) * lines,
              block.sumsStride);
}

/// `bfmmla` multiplies two rows by two columns, over two words of K. Sixteen of
/// its results are a square of eight.
void MatrixUnit::multiplyVectors(const MatrixBlock &block) const {
  constexpr int64_t pairs = 4, square = 2 * pairs;
  Type bf16 = e.getBF16Type();
  auto addSquare = [&](Expr row, Pointer columns, Pointer to) {
    auto addWords = [&](Expr word, Exprs sums) {
      for (int64_t half : {0, 1}) {
        for (int64_t i : llvm::seq(pairs * pairs)) {
          Pointer left =
              block.lhs + (row + (i / pairs * 2 + half)) * block.lhsStride;
          Pointer right = columns + ((word + 2 * half) * lines + i % pairs * 4);
          sums[i] = e.intrinsic(
              "llvm.aarch64.neon.bfmmla", sums[i].get().getType(),
              {sums[i], (left.as(e.i32) + word).load(4).bitcast(bf16),
               right.load(4).bitcast(bf16)});
        }
      }
      return sums;
    };
    Exprs sums =
        e.loop(0, e.index(block.steps) * lines, 4,
               Exprs(pairs * pairs, e.constant(e.f32, 0, 4)), addWords);
    for (int64_t line : llvm::seq(square))
      (to + (row + line) * block.sumsStride)
          .store(concat(ArrayRef(sums).slice(line / 2 * pairs, pairs))
                     .shuffle(square, [&](int64_t column) {
                       return column / 2 * 4 + line % 2 * 2 + column % 2;
                     }));
  };
  e.loop(0, block.rows, square, [&](Expr row) {
    for (int64_t panel : {0, 1})
      e.loop(0, lines, square, [&](Expr column) {
        addSquare(row, block.panels[panel] + column * 2,
                  block.sums + (column + panel * lines));
      });
  });
}

/// A word of a row meets a line of each panel, as in an FMA kernel.
void MatrixUnit::multiplyPairs(const MatrixBlock &block) const {
  constexpr int64_t height = 8;
  Type bf16 = e.getBF16Type();
  e.loop(0, block.rows, height, [&](Expr first) {
    auto addWord = [&](Expr word, Exprs sums) {
      Exprs right;
      for (Pointer panel : block.panels)
        right.push_back((panel + word * lines).load(lines).bitcast(bf16));
      for (int64_t row : llvm::seq(height)) {
        Pointer left = block.lhs + (first + row) * block.lhsStride;
        Expr pair = (left.as(e.i32) + word).load().splat(lines).bitcast(bf16);
        for (auto [panel, line] : llvm::enumerate(right)) {
          Expr &sum = sums[2 * row + panel];
          sum = e.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512",
                            sum.get().getType(), {sum, line, pair});
        }
      }
      return sums;
    };
    Exprs sums =
        e.loop(0, e.index(block.steps) * MatrixBlock::wordsPerStep, 1,
               Exprs(2 * height, e.constant(e.f32, 0, lines)), addWord);
    for (int64_t row : llvm::seq(height))
      (block.sums + (first + row) * block.sumsStride)
          .store(concat(ArrayRef(sums).slice(2 * row, 2)));
  });
}

void MatrixUnit::multiply(const MatrixBlock &block) const {
  if (cpu.matrixKind == MatrixKind::Bfmmla)
    return multiplyVectors(block);
  if (cpu.matrixKind == MatrixKind::Dpbf16)
    return multiplyPairs(block);
  e.when(
      e.index(block.rows) > lines, [&] { multiplyTiles(block, 2); },
      [&] { multiplyTiles(block, 1); });
}

void qnt::zipRowPairs(Pointer rows, Expr stride, Expr count) {
  Emitter &e = stride.getEmitter();
  e.loop(0, count, 2, [&](Expr row) {
    e.loop(0, stride, 128 / rows.getElementType().getIntOrFloatBitWidth(),
           [&](Expr k) {
             Pointer upper = rows + (row * stride + k), lower = upper + stride;
             Expr a = upper.as(e.i64).load(2), b = lower.as(e.i64).load(2);
             upper.as(e.i64).store(
                 a.shuffle(2, [](int64_t i) { return 2 * i; }, b));
             lower.as(e.i64).store(
                 a.shuffle(2, [](int64_t i) { return 2 * i + 1; }, b));
           });
  });
}

Expr qnt::roundToBf16(const CpuTarget &cpu, Expr floats) {
  Emitter &e = floats.getEmitter();
  if (cpu.convertsToBf16)
    return floats.to(e.getBF16Type()).bitcast(e.i16);
  Expr bits = floats.bitcast(e.i32);
  return (select(isNan(floats), 0x7FC00000,
                 bits + 0x7FFF + ((bits >> 16) & 1)) >>
          16)
      .to(e.i16);
}

void qnt::storeAsBf16Lines(const CpuTarget &cpu, ArrayRef<Expr> floats,
                           Pointer to) {
  // Arm's have both words of a column together.
  int64_t together = cpu.matrixKind == MatrixKind::Bfmmla ? 4 : 2;
  for (int64_t first = 0; first < 4; first += together)
    (to.as(floats[0].getEmitter().i16) + first * lines)
        .store(roundToBf16(cpu, concat(floats.slice(first, together)))
                   .shuffle(together * lines, [&](int64_t i) {
                     return i % together * lines + i / together;
                   }));
}
