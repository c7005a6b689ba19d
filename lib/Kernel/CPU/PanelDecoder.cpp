//===- PanelDecoder.cpp - From the words of panels to operands ------------===//

#include "PanelDecoder.h"

using namespace mlir;
using namespace mlir::qnt;

using P = PanelLayout;

/// Of each byte under 243, in `i16` lanes.
static Expr divideBytesByNine(const CpuTarget &cpu, Expr pairs) {
  constexpr uint16_t ninth = 65536 / 9 + 1;
  return cpu.multiplyHigh(pairs & 0xFF, ninth) |
         (cpu.multiplyHigh(pairs, ninth) & 0xFF00);
}

/// A byte is three digits in base 9, and tables split those into trits.
static Expr getBase3Slice(const CpuTarget &cpu, Expr words, int64_t slice) {
  Emitter &e = words.getEmitter();
  Expr rest = words.bitcast(e.i16);
  for (int64_t skipped = 2; skipped <= slice; skipped += 2)
    rest = divideBytesByNine(cpu, rest);
  if (slice == 4)
    return rest.bitcast(e.i32);
  constexpr uint8_t trits[2][9] = {{0, 1, 2, 0, 1, 2, 0, 1, 2},
                                   {0, 0, 0, 1, 1, 1, 2, 2, 2}};
  Expr digits = rest - divideBytesByNine(cpu, rest) * 9;
  return cpu.lookupBytes(trits[slice % 2], digits.bitcast(e.i32));
}

static int64_t repeatByte(uint64_t byte) { return int64_t(byte) * 0x01010101; }

Expr qnt::getSlice(const CpuTarget &cpu, const Matmul &matmul, Expr words,
                   int64_t slice) {
  if (matmul.layout.form == PanelForm::Base3)
    return getBase3Slice(cpu, words, slice);
  unsigned bits = matmul.layout.field.bits;
  Emitter &e = words.getEmitter();
  // Arm can shift bytes, and then the last slice needs no mask.
  Expr fields =
      cpu.shiftsBytes && bits * (slice + 1) == 8
          ? (words.bitcast(e.i8) >> bits * slice).bitcast(e.i32)
          : (words >> bits * slice) & repeatByte(llvm::maxUIntN(bits));
  std::optional<WeightBytes> bytes = WeightBytes::of(matmul.rhsScheme);
  return bytes && !bytes->table.empty() ? cpu.lookupBytes(bytes->table, fields)
                                        : fields;
}

FloatDecoder::FloatDecoder(const CpuTarget &cpu, const Matmul &matmul)
    : values(matmul.e, matmul.rhsScheme), cpu(cpu), matmul(matmul),
      table(getValueTable(matmul.rhsScheme)) {
  // A table that fits one register is a single permute.
  if (table.size() != 16 || cpu.lanes >= 16 || !cpu.shufflesBytes)
    table.clear();
  if (areHalves() && matmul.rhsScheme.value == ValueKind::E4M3)
    unit = 256;
}

int64_t FloatDecoder::countTogether(int64_t vectors) const {
  return matmul.layout.form == PanelForm::Bytes
             ? std::min(vectors, P::width / cpu.lanes)
             : 1;
}

bool FloatDecoder::areHalves() const {
  return matmul.layout.form == PanelForm::Bytes && cpu.convertsF16;
}

Expr FloatDecoder::toHalves(Expr bytes) const {
  Expr wide = bytes.to(matmul.e.i16);
  // With the exponent's top bit clear, an `f16` is the `e4m3` over 256.
  return unit == 1 ? wide << 8 : (wide << 7) & 0xBF80;
}

/// Interleaves the lower or upper halves of each 16 bytes of two vectors.
static Expr zip(Expr a, Expr b, Type element, int64_t half) {
  a = a.bitcast(element);
  int64_t lanes = a.lanes(), group = 128 / element.getIntOrFloatBitWidth();
  auto pick = [&](int64_t i) {
    return i / group * group + half * group / 2 + i % group / 2 + i % 2 * lanes;
  };
  return a.shuffle(lanes, pick, b.bitcast(element));
}

/// Of each 16 `indices`, the `i`th four give the lanes of result `i`.
Exprs FloatDecoder::lookUp(Expr indices) const {
  Emitter &e = matmul.e;
  Exprs bytes, results;
  for (int shift : {0, 8, 16, 24}) {
    auto entries = llvm::map_to_vector(table, [&](float entry) {
      return uint8_t(llvm::bit_cast<uint32_t>(entry) >> shift);
    });
    bytes.push_back(llvm::count(entries, 0) == 16
                        ? e.constant(e.i32, 0, cpu.lanes)
                        : cpu.lookupBytes(entries, indices));
  }
  for (int64_t quarter : llvm::seq(4))
    results.push_back(zip(zip(bytes[0], bytes[1], e.i8, quarter / 2),
                          zip(bytes[2], bytes[3], e.i8, quarter / 2), e.i16,
                          quarter % 2)
                          .bitcast(e.f32));
  return results;
}

void FloatDecoder::decode(Pointer line, Expr word, int64_t vectors,
                          function_ref<void(int64_t, Expr)> use) const {
  Emitter &e = matmul.e;
  const PanelLayout &layout = matmul.layout;
  if (layout.form == PanelForm::Bytes) {
    for (int64_t k : llvm::seq(layout.kPerWord)) {
      Expr bytes = ((line + word * P::width).as(e.i8) + k * P::width)
                       .load(vectors * cpu.lanes);
      use(k, areHalves() ? decodeFloat(toHalves(bytes), ElementKind::F16)
                         : values.decodeUnscaled(bytes));
    }
    return;
  }
  Expr words = loadWords(layout, line, word, cpu.lanes);
  if (!table.empty()) {
    words = words.bitcast(e.i8)
                .shuffle(4 * cpu.lanes,
                         [](int64_t i) {
                           return i / 16 * 16 + i % 4 * 4 + i % 16 / 4;
                         })
                .bitcast(e.i32);
    for (int64_t slice : llvm::seq(2))
      for (auto [byte, found] :
           llvm::enumerate(lookUp((words >> 4 * slice) & repeatByte(15))))
        use(2 * int64_t(byte) + slice, found);
    return;
  }
  unsigned bits = layout.field.bits, used = layout.field.usedBits;
  // A permute ignores the bits above an index.
  bool needsMask = bits != 4 || getValueTable(matmul.rhsScheme).empty();
  bool isTernary = matmul.rhsScheme.isTernary();
  // See `Field` for why this gives two's complement.
  words = isTernary ? words : words ^ layout.getZeroWord();
  for (int64_t k : llvm::seq(layout.kPerWord)) {
    Expr codes =
        isTernary ? layout.field.extract(words, k) - 1
        : layout.field.bias
            ? (words << (32 - used - bits * k)).shiftRightSigned(32 - used)
        : needsMask ? layout.field.extract(words, k)
                    : words >> bits * k;
    use(k, values.decodeUnscaled(codes));
  }
}
