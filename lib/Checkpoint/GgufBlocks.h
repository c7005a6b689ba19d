//===- GgufBlocks.h - How each of GGUF's types lays out a block -----------===//
//
// Each has `decode`, from a block into our storage, and `encode` for the way
// back.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_CHECKPOINT_GGUFBLOCKS_H
#define QNT_LIB_CHECKPOINT_GGUFBLOCKS_H

#include "GgufTypes.h"
#include "llvm/Support/Endian.h"

namespace mlir::qnt::gguf {

/// `Length` bytes, of which byte j holds codes j, j + Length, and so on. Each
/// is stored with `Bias` added.
template <unsigned Bits, unsigned Length, unsigned Bias = 0,
          bool HighFirst = false>
struct Run {
  static constexpr unsigned bytes = Length, codes = Length * 8 / Bits;
  static constexpr unsigned mask = (1 << Bits) - 1;
  static constexpr unsigned getShift(unsigned field) {
    return HighFirst ? 8 - Bits * (field + 1) : Bits * field;
  }

  static void decode(const uint8_t *__restrict from, uint8_t *__restrict to) {
    for (unsigned field = 0; field < 8 / Bits; ++field)
      for (unsigned j = 0; j < Length; ++j)
        to[field * Length + j] = ((from[j] >> getShift(field)) - Bias) & mask;
  }
  static void encode(uint8_t *__restrict to, const uint8_t *__restrict from) {
    std::fill_n(to, Length, 0);
    for (unsigned field = 0; field < 8 / Bits; ++field)
      for (unsigned j = 0; j < Length; ++j)
        to[j] |= ((from[field * Length + j] + Bias) & mask) << getShift(field);
  }
};

/// So many runs, and the bytes of the scales and the zeros before or after
/// them.
template <typename R, unsigned Runs, unsigned Scales, unsigned Zeros = 0,
          bool CodesFirst = false>
struct Block {
  static constexpr unsigned codesAt = CodesFirst ? 0 : Scales + Zeros;
  static constexpr unsigned scalesAt = CodesFirst ? Runs * R::bytes : 0;

  static void decode(const uint8_t *block, BlockParts parts) {
    std::copy_n(block + scalesAt, Scales, parts.scales);
    std::copy_n(block + scalesAt + Scales, Zeros, parts.zeros);
    for (size_t run = 0; run < Runs; ++run)
      R::decode(block + codesAt + run * R::bytes, parts.codes + run * R::codes);
  }
  static void encode(uint8_t *block, BlockParts parts) {
    std::copy_n(parts.scales, Scales, block + scalesAt);
    std::copy_n(parts.zeros, Zeros, block + scalesAt + Scales);
    for (size_t run = 0; run < Runs; ++run)
      R::encode(block + codesAt + run * R::bytes, parts.codes + run * R::codes);
  }
};

/// TQ1_0. A byte is a fraction whose base-3 digits are the codes.
struct Base3Block {
  static void forEachByte(function_ref<void(int, int, int, int)> visit) {
    // The byte, its first code, the distance to its next, and their number.
    for (int byte = 0; byte < 52; ++byte) {
      if (byte < 32)
        visit(byte, byte, 32, 5);
      else if (byte < 48)
        visit(byte, 128 + byte, 16, 5);
      else
        visit(byte, 192 + byte, 4, 4);
    }
  }
  static void decode(const uint8_t *block, BlockParts parts) {
    std::copy_n(block + 52, 2, parts.scales);
    forEachByte([&](int byte, int first, int step, int digits) {
      uint8_t fraction = block[byte];
      for (int digit = 0; digit < digits; ++digit, fraction *= 3)
        parts.codes[first + digit * step] = (3 * fraction >> 8) - 1;
    });
  }
  static void encode(uint8_t *block, BlockParts parts) {
    std::copy_n(parts.scales, 2, block + 52);
    forEachByte([&](int byte, int first, int step, int digits) {
      unsigned number = 0;
      for (int digit = 0; digit < 5; ++digit)
        number =
            3 * number +
            (digit < digits ? (parts.codes[first + digit * step] + 1) & 3 : 0);
      block[byte] = llvm::divideCeil(256 * number, 243);
    });
  }
};

/// Q5_0 and Q5_1: the parameters, a word with each code's fifth bit, and the
/// nibbles.
template <unsigned Zeros, unsigned Bias>
struct FiveBitBlock {
  static constexpr unsigned topsAt = 2 + Zeros, nibblesAt = topsAt + 4;

  static void decode(const uint8_t *block, BlockParts parts) {
    std::copy_n(block, 2, parts.scales);
    std::copy_n(block + 2, Zeros, parts.zeros);
    Run<4, 16>::decode(block + nibblesAt, parts.codes);
    uint32_t tops = llvm::support::endian::read32le(block + topsAt);
    for (unsigned i = 0; i < 32; ++i)
      parts.codes[i] = (parts.codes[i] | (tops >> i & 1) << 4) ^ Bias;
  }
  static void encode(uint8_t *block, BlockParts parts) {
    std::copy_n(parts.scales, 2, block);
    std::copy_n(parts.zeros, Zeros, block + 2);
    Run<4, 16>::encode(block + nibblesAt, parts.codes);
    uint32_t tops = 0;
    for (unsigned i = 0; i < 32; ++i)
      tops |= ((parts.codes[i] ^ Bias) >> 4 & 1) << i;
    llvm::support::endian::write32le(block + topsAt, tops);
  }
};

/// Q2_0 has the values -1 to 2, and `q2f` their negatives. So the scale changes
/// its sign.
struct TwoBitBlock {
  static void decode(const uint8_t *block, BlockParts parts) {
    parts.scales[0] = char(block[0]);
    parts.scales[1] = char(block[1] ^ 0x80);
    for (unsigned i = 0; i < 64; ++i)
      parts.codes[i] = (1 - (block[2 + i / 4] >> i % 4 * 2)) & 3;
  }
  static void encode(uint8_t *block, BlockParts parts) {
    block[0] = parts.scales[0];
    block[1] = parts.scales[1] ^ 0x80;
    std::fill_n(block + 2, 16, 0);
    for (unsigned i = 0; i < 64; ++i)
      block[2 + i / 4] |= ((1 - parts.codes[i]) & 3) << i % 4 * 2;
  }
};

struct NvFp4Block : Block<Run<4, 8>, 4, 4> {
  /// ggml ignores a scale's sign, and reads its NaN as zero.
  static void decode(const uint8_t *block, BlockParts parts) {
    Block::decode(block, parts);
    for (char &scale : MutableArrayRef(parts.scales, 4))
      scale = char(scale == 0x7F ? 0 : scale & 0x7F);
  }
};

/// Q1_0. Its bits are in our order.
struct SignBlock {
  static void decode(const uint8_t *block, BlockParts parts) {
    std::copy_n(block, 2, parts.scales);
    for (unsigned i = 0; i < 128; ++i)
      parts.codes[i] = block[2 + i / 8] >> i % 8 & 1;
  }
  static void encode(uint8_t *block, BlockParts parts) {
    std::copy_n(parts.scales, 2, block);
    std::fill_n(block + 2, 16, 0);
    for (unsigned i = 0; i < 128; ++i)
      block[2 + i / 8] |= parts.codes[i] << i % 8;
  }
};

/// The types of 256 values scatter the bits of their codes and scales. `Layout`
/// lists where, once for both directions, by calling `visit(at, count, bits,
/// shift, numbers, low)`. That says that each of `count` bytes from `at` has,
/// from its bit `shift` on, so many `bits` of one of the `numbers`, from bit
/// `low` on.
template <typename Layout>
struct SuperBlock {
  static constexpr unsigned width =
      Layout::scaleBits * (1 + Layout::hasOffsets);
  static constexpr unsigned factorBytes = 2 * (1 + Layout::hasOffsets);

  /// As the file has them. Signed ones are biased, unless they are whole bytes.
  struct Numbers {
    std::array<uint8_t, 256> codes;
    std::array<uint8_t, 16> scales, offsets;
  };

  static void decode(const uint8_t *block, BlockParts parts) {
    Numbers numbers{};
    Layout::list(numbers, [&](unsigned at, unsigned count, unsigned bits,
                              unsigned shift, uint8_t *to, unsigned low) {
      for (unsigned i = 0; i < count; ++i)
        to[i] |= (block[at + i] >> shift & ((1 << bits) - 1)) << low;
    });
    for (auto [i, code] : llvm::enumerate(numbers.codes))
      parts.codes[i] = code ^ Layout::codeBias;
    std::copy_n(block + Layout::factorsAt, factorBytes, parts.global);
    uint32_t pending = 0;
    for (unsigned i = 0, have = 0; i < Layout::blocks; ++i) {
      pending |= ((numbers.scales[i] ^ Layout::scaleBias) |
                  numbers.offsets[i] << Layout::scaleBits)
                 << have;
      for (have += width; have >= 8; have -= 8, pending >>= 8)
        *parts.scales++ = char(pending);
    }
  }

  static void encode(uint8_t *block, BlockParts parts) {
    constexpr unsigned mask = (1 << Layout::scaleBits) - 1;
    Numbers numbers{};
    for (auto [i, code] : llvm::enumerate(numbers.codes))
      code = parts.codes[i] ^ Layout::codeBias;
    uint32_t pending = 0;
    for (unsigned i = 0, have = 0; i < Layout::blocks; ++i) {
      for (; have < width; have += 8)
        pending |= uint8_t(*parts.scales++) << have;
      numbers.scales[i] = (pending & mask) ^ Layout::scaleBias;
      numbers.offsets[i] = pending >> Layout::scaleBits & mask;
      pending >>= width;
      have -= width;
    }
    std::fill_n(block, Layout::bytes, 0);
    std::copy_n(parts.global, factorBytes, block + Layout::factorsAt);
    Layout::list(numbers, [&](unsigned at, unsigned count, unsigned bits,
                              unsigned shift, const uint8_t *from,
                              unsigned low) {
      for (unsigned i = 0; i < count; ++i)
        block[at + i] |= (from[i] >> low & ((1 << bits) - 1)) << shift;
    });
  }
};

/// Lists `count` numbers in runs of `length` bytes. Byte j of a run has bits of
/// numbers j, j + `length` and so on.
template <typename Visit>
void listRuns(Visit visit, unsigned at, unsigned length, unsigned bits,
              uint8_t *numbers, unsigned count, unsigned low = 0) {
  for (unsigned field = 0; field < count / length; ++field)
    visit(at + field * bits / 8 * length, length, bits, field * bits % 8,
          numbers + size_t(field) * length, low);
}

template <unsigned Bytes, unsigned FactorsAt, unsigned Blocks,
          unsigned ScaleBits, bool HasOffsets, unsigned CodeBias = 0,
          unsigned ScaleBias = 0>
struct Sizes {
  static constexpr unsigned bytes = Bytes, factorsAt = FactorsAt,
                            blocks = Blocks, scaleBits = ScaleBits,
                            codeBias = CodeBias, scaleBias = ScaleBias;
  static constexpr bool hasOffsets = HasOffsets;
};

struct Q2K : Sizes<84, 80, 16, 4, true> {
  template <typename Numbers, typename Visit>
  static void list(Numbers &numbers, Visit visit) {
    visit(0, 16, 4, 0, numbers.scales.data(), 0);
    visit(0, 16, 4, 4, numbers.offsets.data(), 0);
    listRuns(visit, 16, 32, 2, numbers.codes.data(), 256);
  }
};

struct Q3K : Sizes<110, 108, 16, 6, false, 4, 32> {
  template <typename Numbers, typename Visit>
  static void list(Numbers &numbers, Visit visit) {
    listRuns(visit, 0, 32, 1, numbers.codes.data(), 256, 2);
    listRuns(visit, 32, 32, 2, numbers.codes.data(), 256);
    listRuns(visit, 96, 8, 4, numbers.scales.data(), 16);
    listRuns(visit, 104, 4, 2, numbers.scales.data(), 16, 4);
  }
};

/// Q4_K, or with fifth bits Q5_K.
template <bool HasFifth>
struct Q4K : Sizes<HasFifth ? 176 : 144, 0, 8, 6, true> {
  template <typename Numbers, typename Visit>
  static void list(Numbers &numbers, Visit visit) {
    for (unsigned side : {0, 1}) {
      uint8_t *own = (side ? numbers.offsets : numbers.scales).data();
      visit(4 + 4 * side, 4, 6, 0, own, 0);
      visit(4 + 4 * side, 4, 2, 6, own + 4, 4);
      visit(12, 4, 4, 4 * side, own + 4, 0);
    }
    if (HasFifth)
      listRuns(visit, 16, 32, 1, numbers.codes.data(), 256, 4);
    listRuns(visit, HasFifth ? 48 : 16, 32, 4, numbers.codes.data(), 256);
  }
};

struct Q6K : Sizes<210, 208, 16, 8, false, 32> {
  template <typename Numbers, typename Visit>
  static void list(Numbers &numbers, Visit visit) {
    listRuns(visit, 0, 64, 4, numbers.codes.data(), 256);
    listRuns(visit, 128, 32, 2, numbers.codes.data(), 256, 4);
    visit(192, 16, 8, 0, numbers.scales.data(), 0);
  }
};

struct Iq4Xs : Sizes<136, 0, 8, 6, false, 0, 32> {
  template <typename Numbers, typename Visit>
  static void list(Numbers &numbers, Visit visit) {
    listRuns(visit, 2, 1, 2, numbers.scales.data(), 8, 4);
    listRuns(visit, 4, 1, 4, numbers.scales.data(), 8);
    listRuns(visit, 8, 16, 4, numbers.codes.data(), 256);
  }
};

} // namespace mlir::qnt::gguf

#endif // QNT_LIB_CHECKPOINT_GGUFBLOCKS_H
