//===- Panels.h - The kernel layout of weights ----------------------------===//

#ifndef QNT_LIB_FORMAT_PANELS_H
#define QNT_LIB_FORMAT_PANELS_H

#include "qnt/Format/Storage.h"

namespace mlir::qnt {

/// A right side, of N output columns by K.
struct MatrixAxes {
  int64_t getNAxis(int64_t rank) const { return rank - 1 - kIsLast; }
  int64_t getKAxis(int64_t rank) const { return rank - 2 + kIsLast; }

  /// Whether K is the logical tensor's last axis, or the one before it.
  bool kIsLast;
};

/// How a word of a panel holds one code: as the unsigned number code + `bias`,
/// in `bits` bits. The repacker and every decoder go by this alone, and never
/// by the width of the value type.
///
/// `bits` is a power of two. A signed code is biased by its own top bit, so
/// flipping that bit gives two's complement. For `q3f`, in 4 bits:
///
///   code            -4    -1     0     3
///   field         0000  0011  0100  0111
///   field ^ bias  0100  0111  0000  0011
///
/// Ternary codes are the exception. Their bias is 1, which makes them digits.
struct Field {
  explicit Field(const Scheme &scheme);

  int64_t getMask() const { return (int64_t(1) << usedBits) - 1; }
  /// Whether the top bits are always zero. Panels then don't store them.
  bool isSplit() const { return usedBits < bits; }
  /// These serve integers at compile time and generated values alike.
  template <typename Code>
  auto encode(Code code) const {
    return (code + bias) & getMask();
  }
  /// Field `index` of a word, still biased.
  template <typename Word>
  auto extract(Word word, int64_t index) const {
    return (word >> index * bits) & getMask();
  }

  unsigned bits, usedBits;
  int bias;
};

/// A 32-bit word holds the fields of consecutive weights along K, the first
/// lowest. A panel interleaves the words of 16 output columns, so that a vector
/// load gives each lane a column, and no sum crosses lanes. With 4-bit fields,
/// and with `n:k` for the weight of column `n` at `k`, a panel starts:
///
///   words  0..15   [0:0 .. 0:7]  [1:0 .. 1:7]  ...  [15:0 .. 15:7]
///   words 16..31   [0:8 .. 0:15] [1:8 .. 1:15] ...  [15:8 .. 15:15]
///
/// The planes have these shapes:
///
///   codes:         [batch..., ceil(N / 16), steps along K, words of a step]
///   scales, zeros: [batch..., ceil(N / 16), blocks along K, 16], as stored
///
/// With super-blocks, the scales and the global plane are their stores' lines,
/// interleaved in the same way.
///
/// Where fields are split, kernels put each word together from two *stored*
/// ones. A step of 32 weights first has the low halves of its fields, with two
/// words' worth in each stored word, and then the rest of their bits. For 5
/// bits in fields of 8, a step is 8 words in 5 stored ones, whose bytes are:
///
///   stored word 0   [low 4 bits of word 1 | low 4 bits of word 0]
///   ...
///   stored word 4   [top bit of word 7 | ... | top bit of word 0]
///
/// In form `base3` each byte holds five digits. In form `bytes`, a panel's 16
/// words are transposed into four lines of one byte a column.
///
/// Padding is code 0. A column that has an `e4m3` NaN gets NaN for its first
/// scale, so that kernels needn't look for one.
struct PanelLayout : MatrixAxes {
  /// Raised with any change to the above. Other versions are refused.
  static constexpr unsigned version = 3;
  /// In output columns.
  static constexpr int64_t width = 16;

  PanelLayout(const Scheme &scheme, bool kIsLast,
              PanelForm form = PanelForm::Words);

  /// What the field of a word's weight `k` is multiplied by.
  uint32_t getPlace(int64_t k) const;
  /// A word of padding.
  uint32_t getZeroWord() const;
  int64_t getWordsPerStep() const { return kPerStep / kPerWord; }
  int64_t getStoredWordsPerStep() const {
    return field.isSplit() ? field.usedBits : getWordsPerStep();
  }

  /// So many bits of each field of a word, from bit `first` on. A stored word
  /// has them for `words` words, and a step's first such is number `offset`.
  struct Piece {
    int64_t first, bits, words, offset;
    /// Of those bits of all the fields.
    int64_t mask;
  };
  /// Empty unless fields are split.
  SmallVector<Piece, 2> getPieces() const;
  /// Which stored word has a piece of a word, and how far up it lies there.
  template <typename Index>
  auto findPiece(const Piece &piece, Index word) const {
    return word / getWordsPerStep() * getStoredWordsPerStep() +
           word % getWordsPerStep() / piece.words + piece.offset;
  }
  template <typename Index>
  static auto findShift(const Piece &piece, Index word) {
    return word % piece.words * piece.bits;
  }

  /// Where a column's word or scale lies, among `count` of them for each
  /// column. It serves integers at compile time and generated values alike.
  template <typename Panel, typename Count, typename Index, typename Column>
  static auto locate(Panel panel, Count count, Index index, Column column) {
    return (panel * count + index) * width + column;
  }

  PanelForm form;
  Field field;
  /// K is padded to a multiple of `kPerStep`.
  int64_t kPerWord, kPerStep;
};

/// The planes after the codes that have lines in each panel.
SmallVector<Plane, 2> getPanelPlanes(const Scheme &scheme);

/// The storage of weights in panels, or without a layout in their store.
SmallVector<StoragePart, 4> getStorageParts(const Scheme &scheme, int64_t rank,
                                            std::optional<PanelLayout> layout);

/// Why weights of this scheme can't be in panels. Empty if they can.
StringRef findWhyNoPanels(const Scheme &scheme, bool kIsLast,
                          PanelForm form = PanelForm::Words);

/// The block's extent on an axis that is counted back from the last, as 0.
int64_t getBlockExtent(const Scheme &scheme, size_t fromEnd);

/// What each code stands for, in mode `lookup` or as a 4-bit float. Empty for
/// other schemes.
SmallVector<float, 16> getValueTable(const Scheme &scheme);

/// The fields of panels as unsigned bytes, which stand for (byte - `bias`) x
/// `unit` before scales and zeros apply.
struct WeightBytes {
  /// Nothing if the values are no such integers.
  static std::optional<WeightBytes> of(const Scheme &scheme);

  int bias, largest;
  float unit = 1;
  /// The byte of each field. Empty if fields are their own bytes.
  SmallVector<uint8_t, 16> table = {};
};

/// Scaling integer sums more often along K than this costs more than it saves.
inline constexpr int64_t shortestSegment = 16;

/// Whether kernels on panels multiply integers. Else they dequantize the left
/// side, whose scheme is null if it is plain.
bool multipliesCodes(const Scheme *lhs, const Scheme &rhs);

} // namespace mlir::qnt

#endif // QNT_LIB_FORMAT_PANELS_H
