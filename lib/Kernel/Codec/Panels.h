//===- Panels.h - Weights as the words of panels --------------------------===//

#ifndef QNT_LIB_KERNEL_CODEC_PANELS_H
#define QNT_LIB_KERNEL_CODEC_PANELS_H

#include "Format/Panels.h"
#include "Views.h"

namespace mlir::qnt {

/// Weights in a `PanelLayout`. `row` is within the panel, and `lanes` rows from
/// it are too.
struct PanelView {
  /// `extents` are the logical ones.
  PanelView(Emitter &e, ValueRange storage, const Scheme &scheme,
            ArrayRef<Expr> extents, const PanelLayout &layout);

  /// Of a word as it is stored. In form `bytes`, this is its first byte.
  Pointer locateWords(Expr panel, Operand row, Expr word) const;
  Expr findBlock(Expr panel, Operand row, Expr block) const;

  /// A plane after the codes, in which each panel has `count` lines.
  struct Lines {
    Pointer locate(Expr panel, Operand row, Expr line) const {
      return data + PanelLayout::locate(panel, count, line, row);
    }

    Pointer data;
    Expr count;
    StorageExtent alongK;
  };
  SmallVector<Lines, 2> getParameterPlanes() const;
  /// The lines that hold a block's parameters, each with its plane's number.
  SmallVector<std::pair<size_t, Expr>, 4> findParameters(Expr block) const;
  /// From what those lines have. Only super-blocks need the `shift` of
  /// `ParameterField`.
  Parameters decodeParameters(ArrayRef<Expr> stored, Expr shift) const;
  Expr findShift(Expr block) const;
  /// Of those lines, and any shift.
  size_t countParameters() const {
    return findParameters(blockCount).size() + bool(superScales);
  }
  Parameters loadParameters(Expr panel, Operand row, int64_t lanes,
                            Expr block) const;
  void prefetchParameters(Expr panel, Expr block) const;

  Pointer words;
  ParameterView parameters;
  /// The plane `global`, if it has lines.
  Pointer superScales;
  PanelLayout layout;
  /// Along K. Where fields are split, fewer words are stored.
  Expr sizeK, wordCount, storedCount, blockCount;
};

/// A word from the stored ones that have its pieces.
Expr joinPieces(const PanelLayout &layout, ArrayRef<Expr> stored, Expr word);
/// Loads a word of `lanes` columns, whose word 0 is at `first`.
Expr loadWords(const PanelLayout &layout, Pointer first, Expr word,
               int64_t lanes);

/// Weights in their store, read as the words and scales of panels. `batch` is a
/// position on the leading axes.
class StoredWeights {
public:
  StoredWeights(Emitter &e, ValueRange storage, const Scheme &scheme,
                ArrayRef<Expr> extents, const PanelLayout &layout);

  /// One word for each of `lanes` rows. `row` is a multiple of `lanes`.
  Expr loadWords(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                 Expr word) const;
  Expr loadScales(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                  Expr block) const;
  /// Writes the panel that starts at `row` as number `panel` of `to`. It may
  /// be the share of one `member` of a team.
  void copyPanel(ArrayRef<Expr> batch, Expr row, const PanelView &to,
                 Expr panel, Operand member = 0, int64_t teamSize = 1) const;

  Expr rows, sizeK;

private:
  Exprs getPosition(ArrayRef<Expr> batch, Expr row, Expr k) const;
  /// Whether the store's bytes along K are words, but for the bias.
  bool hasFieldsAlongK() const;
  Expr addBias(Expr packed, Expr word) const;
  Expr toFields(const Run &run) const;
  Expr collectWords(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                    Expr word) const;
  Expr loadStored(Pointer from, ArrayRef<Expr> batch, Expr row, int64_t lanes,
                  Expr block) const;
  /// The stored words of a step, where fields are split.
  Exprs collectPieces(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                      Expr step) const;
  void copyWords(ArrayRef<Expr> batch, Expr row, int64_t lanes, Pointer to,
                 Expr wordCount, Operand member, int64_t teamSize) const;
  void copyLines(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                 const PanelView &to, Expr panel, Expr offset, Operand member,
                 int64_t teamSize) const;
  void finishWords(const PanelView &to, Expr panel) const;

  Emitter &e;
  PanelLayout layout;
  CodeView codes;
  ParameterView parameters;
  Pointer superScales;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_PANELS_H
