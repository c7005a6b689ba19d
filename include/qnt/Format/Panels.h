//===- Panels.h - The kernel layout of weights ----------------------------===//

#ifndef QNT_FORMAT_PANELS_H
#define QNT_FORMAT_PANELS_H

#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// A right side, seen as N rows of K.
struct MatrixAxes {
  int64_t getRowAxis(int64_t rank) const { return rank - 1 - depthIsLast; }
  int64_t getDepthAxis(int64_t rank) const { return rank - 2 + depthIsLast; }

  /// Whether K is the logical tensor's last axis, or the one before it.
  bool depthIsLast;
};

/// A 32-bit word holds consecutive weights of one row, the first lowest, each
/// as its code + `bias`. A panel interleaves the words of 16 rows, so that a
/// vector load gives one word a row and no sum crosses lanes:
///
///   codes:         [batch..., ceil(N / 16), steps along K, words of a step]
///   scales, zeros: [batch..., ceil(N / 16), blocks along K, 16], as stored
///
/// In form `base3` each byte holds five digits. In form `bytes`, a panel's 16
/// words are transposed into four lines of one byte a row.
///
/// Padding is code 0. A row that has an `e4m3` NaN gets NaN for its first
/// scale, so that kernels needn't look for one.
struct PanelLayout : MatrixAxes {
  /// Raised with any change to the above. Other versions are refused.
  static constexpr unsigned version = 2;
  static constexpr int64_t rows = 16;

  PanelLayout(const Scheme &scheme, bool depthIsLast,
              PanelForm form = PanelForm::Words);

  /// What the field of a word's weight `k` is multiplied by.
  uint32_t getPlace(int64_t k) const;
  /// A word of padding.
  uint32_t getZeroWord() const;
  int64_t getWordsPerStep() const { return stepDepth / wordDepth; }

  /// Where a row's word or scale lies, among `depth` of them for each row. It
  /// serves integers at compile time and generated values alike.
  template <typename Panel, typename Depth, typename Step, typename Row>
  static auto locate(Panel panel, Depth depth, Step step, Row rowInPanel) {
    return (panel * depth + step) * rows + rowInPanel;
  }

  PanelForm form;
  unsigned fieldBits;
  int bias;
  /// K is padded to a multiple of `stepDepth`.
  int64_t wordDepth, stepDepth;
};

/// Why weights of this scheme can't be in panels. Empty if they can.
StringRef findWhyNoPanels(const Scheme &scheme, bool depthIsLast,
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

} // namespace mlir::qnt

#endif // QNT_FORMAT_PANELS_H
