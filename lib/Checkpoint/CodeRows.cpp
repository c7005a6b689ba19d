//===- CodeRows.cpp - Packing and unpacking one line of codes -------------===//

#include "CodeRows.h"

#include "qnt/Format/Storage.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::qnt;

CodeRows::CodeRows(const HostTensor &units, const Scheme &scheme,
                   int64_t length)
    : units(units), kind(scheme.store), info(scheme.getValueInfo()),
      length(length) {
  if (units.size() == 0)
    return;
  int64_t perRow = countGroups(length, scheme.getValuesPerUnit());
  count =
      units.size() /
      (scheme.crossesWords() ? countGroups(length * info.bits, 32) : perRow);
  bytes = int64_t(units.getBytes().size()) / count;
  codes.resize(perRow * scheme.getValuesPerUnit());
}

template <unsigned Bits>
static void unpack(const uint8_t *__restrict from, uint8_t *__restrict to,
                   int64_t bytes) {
  for (int64_t i = 0; i < bytes; ++i)
    for (unsigned j = 0; j < 8 / Bits; ++j)
      to[i * (8 / Bits) + j] = from[i] >> (j * Bits) & ((1 << Bits) - 1);
}

template <unsigned Bits>
static void pack(const uint8_t *__restrict from, uint8_t *__restrict to,
                 int64_t bytes) {
  for (int64_t i = 0; i < bytes; ++i) {
    uint8_t byte = 0;
    for (unsigned j = 0; j < 8 / Bits; ++j)
      byte |= (from[i * (8 / Bits) + j] & ((1 << Bits) - 1)) << (j * Bits);
    to[i] = byte;
  }
}

void CodeRows::load(int64_t row) {
  const uint8_t *from = getRow(row);
  if (kind == StoreKind::PackedBase3) {
    for (int64_t i = 0; i < bytes; ++i)
      for (unsigned j = 0, rest = from[i]; j < 5; ++j, rest /= 3)
        codes[5 * i + j] = (rest % 3 - 1) & 3;
  } else if (kind == StoreKind::Widened) {
    for (int64_t i = 0; i < bytes; ++i)
      codes[i] = from[i] & ((1 << info.bits) - 1);
  } else if (8 % info.bits != 0 && kind == StoreKind::PackedBits) {
    // Eight codes are whole bytes.
    for (int64_t i = 0, at = 0; at < bytes; i += 8, at += info.bits) {
      uint64_t eight = 0;
      for (int64_t j = 0; j < info.bits && at + j < bytes; ++j)
        eight |= uint64_t(from[at + j]) << 8 * j;
      for (unsigned j = 0; j < 8; ++j)
        codes[i + j] = eight >> j * info.bits & ((1 << info.bits) - 1);
    }
  } else if (8 % info.bits != 0) {
    // Such codes are in words, whose top bits are spare.
    uint8_t *to = codes.data();
    for (int64_t i = 0; i < bytes; i += 4)
      for (unsigned at = 0; at + info.bits <= 32; at += info.bits)
        *to++ = llvm::support::endian::read32le(from + i) >> at &
                ((1 << info.bits) - 1);
  } else {
    std::array byWidth = {unpack<1>, unpack<2>, unpack<4>, unpack<8>};
    byWidth[llvm::Log2_32(info.bits)](from, codes.data(), bytes);
  }
  std::fill(codes.begin() + length, codes.end(), 0);
}

void CodeRows::store(int64_t row) {
  uint8_t *to = getRow(row);
  if (kind == StoreKind::PackedBase3) {
    for (int64_t i = 0; i < bytes; ++i) {
      to[i] = 0;
      for (int j = 4; j >= 0; --j)
        to[i] = 3 * to[i] + ((codes[5 * i + j] + 1) & 3);
    }
  } else if (kind == StoreKind::Widened) {
    for (int64_t i = 0; i < bytes; ++i)
      to[i] = info.isSignedInteger() ? llvm::SignExtend32(codes[i], info.bits)
                                     : codes[i];
  } else if (8 % info.bits != 0 && kind == StoreKind::PackedBits) {
    for (int64_t i = 0, at = 0; at < bytes; i += 8, at += info.bits) {
      uint64_t eight = 0;
      for (unsigned j = 0; j < 8; ++j)
        eight |= uint64_t(codes[i + j] & ((1 << info.bits) - 1))
                 << j * info.bits;
      for (int64_t j = 0; j < info.bits && at + j < bytes; ++j)
        to[at + j] = eight >> 8 * j;
    }
  } else if (8 % info.bits != 0) {
    const uint8_t *from = codes.data();
    for (int64_t i = 0; i < bytes; i += 4) {
      uint32_t word = 0;
      for (unsigned at = 0; at + info.bits <= 32; at += info.bits)
        word |= (*from++ & ((1U << info.bits) - 1)) << at;
      llvm::support::endian::write32le(to + i, word);
    }
  } else {
    std::array byWidth = {pack<1>, pack<2>, pack<4>, pack<8>};
    byWidth[llvm::Log2_32(info.bits)](codes.data(), to, bytes);
  }
}
