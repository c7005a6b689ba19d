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

  /// In form `bytes`, this is the word's first byte.
  Pointer locateWords(Expr panel, Operand row, Expr word) const;
  Expr findBlock(Expr panel, Operand row, Expr block) const;
  Parameters loadParameters(Expr panel, Operand row, int64_t lanes,
                            Expr block) const;
  void prefetchParameters(Expr panel, Expr block) const;

  Pointer words;
  ParameterView parameters;
  PanelForm form;
  /// Along K.
  Expr wordCount, blockCount;
};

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
  void finishWords(const PanelView &to, Expr panel) const;

  Emitter &e;
  PanelLayout layout;
  CodeView codes;
  ParameterView parameters;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_PANELS_H
