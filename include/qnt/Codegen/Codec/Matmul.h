//===- Matmul.h - The operands of a ternary matmul ------------------------===//
//
// What CPU and GPU kernels share: where operands lie, and how they decode.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_CODEGEN_CODEC_MATMUL_H
#define QNT_CODEGEN_CODEC_MATMUL_H

#include "qnt/Codegen/Codec/Product.h"

namespace mlir::qnt {

/// Ternary weights in `PanelLayout`.
struct PanelView {
  /// `row` is within the panel, and `lanes` rows from it are too.
  Pointer locateWords(Expr panel, Operand row, Expr word) const;
  Pointer locateScales(Expr panel, Operand row, Expr block) const;
  /// A scalar if there is only one.
  Expr loadScales(Expr panel, Operand row, int64_t lanes, Expr block) const;

  Pointer words, scales;
  Expr wordCount;
  /// Of blocks along K. Null if one scale serves the whole tensor.
  Expr blockCount;
};

/// Ternary weights in their store, read as the words and scales of panels.
/// `batch` is a position on the leading axes.
class StoredWeights {
public:
  StoredWeights(Emitter &e, ValueRange storage, const Scheme &scheme,
                ArrayRef<Expr> extents, PanelLayout layout);

  /// One word for each of `lanes` rows. `row` is a multiple of `lanes`.
  Expr loadWords(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                 Expr word) const;
  /// A scalar if there is only one.
  Expr loadScales(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                  Expr block) const;
  /// Writes the panel that starts at `row` as number `panel` of `to`. It may
  /// be the share of one `member` of a team.
  void copyPanel(ArrayRef<Expr> batch, Expr row, const PanelView &to,
                 Expr panel, Operand member = 0, int64_t teamSize = 1) const;
  /// A view over buffers for these weights' panels.
  PanelView getPanels(Pointer words, Pointer scales) const;

  Expr rows, depth;

private:
  Exprs getPosition(ArrayRef<Expr> batch, Expr row, Expr k) const;
  bool hasWordsAlongDepth() const;
  Expr loadPackedWords(ArrayRef<Expr> batch, Expr row, int64_t lanes,
                       Expr word) const;
  Expr recode(Expr packed, Expr word) const;

  Emitter &e;
  PanelLayout layout;
  CodeView codes;
  ParameterView parameters;
};

/// K, cut wherever a scale changes.
///
/// A segment needn't start or end on a word. It then takes every word that it
/// touches, and the activations of other segments count as zero.
struct Segments {
  /// Keeps every integer sum within `i32`.
  static constexpr int64_t longest = int64_t(1) << 22;

  Segments(Expr depth, int64_t lhsBlock, int64_t rhsBlock);

  Expr getBegin(Expr segment) const { return segment * length; }
  Expr getEnd(Expr segment) const;
  Expr getFirstWord(Expr segment) const;
  Expr getEndWord(Expr segment) const;
  /// The number of the block of extent `block` that a segment lies in.
  Expr getBlock(Expr segment, int64_t block) const;
  /// Zeroes the lanes of `run` that are outside the segment.
  Expr mask(Expr values, const Run &run, Expr segment) const;
  bool areWholeWords() const;

  Expr depth, count;
  /// The most words that one touches.
  Expr words;
  int64_t length;
  /// Whether scales change along K.
  bool haveOwnScales;
};

/// The left side of a matmul. `line` is a position on all axes but the last.
class Activations {
public:
  Activations(Emitter &e, StorageMatmulOp op);

  /// Whether kernels work on the codes rather than on floats.
  bool areIntegers() const { return scheme && scheme->isSymmetricInteger(); }
  const Scheme &getScheme() const { return *scheme; }
  /// The extent along K of the blocks whose scales the kernel must apply.
  int64_t getBlockDepth() const;

  /// The scale of integer activations, which may take calibrating the block.
  Expr getScale(ArrayRef<Expr> line, Expr block) const;
  /// `f32`, or `i8` codes. Only quantizing needs the `scale`.
  Expr load(const Run &run, Expr scale = {}) const;

  /// Whether every word's worth of every line can be one aligned load.
  Expr areAligned() const;
  Activations assumeAligned() const;

  Exprs extents;

private:
  Emitter &e;
  const Scheme *scheme = nullptr;
  Recipe recipe;
  std::optional<FloatView> floats;
  std::optional<CodeView> codes;
  std::optional<ParameterView> parameters;
  std::optional<ValueCodec> values;
};

/// A matmul by ternary weights.
class Matmul : public Product {
public:
  Matmul(Emitter &e, StorageMatmulOp op);

  /// Among all batches' panels. Past the last one it gives the last.
  Expr getPanel(Expr batch, Expr panelInBatch) const;
  /// Scales sums into `f32`. Only integer activations have an `lhsScale`.
  Expr scale(Expr sums, Expr lhsScale, Expr rhsScales) const;
  /// Writes consecutive columns, as far as they exist.
  void store(Expr batch, Expr row, Expr column, Expr values) const;

  KernelAttr kernel;
  Activations lhs;
  /// Exactly one of the two is present.
  std::optional<PanelView> panels;
  std::optional<StoredWeights> stored;
  int64_t rhsBlockDepth;
  Segments segments;
};

} // namespace mlir::qnt

#endif // QNT_CODEGEN_CODEC_MATMUL_H
