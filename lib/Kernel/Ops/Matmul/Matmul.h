//===- Matmul.h - The operands of a matmul on panels ----------------------===//
//
// What CPU and GPU kernels share: where operands lie, and how they decode.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_OPS_MATMUL_MATMUL_H
#define QNT_LIB_KERNEL_OPS_MATMUL_MATMUL_H

#include "ComputedRows.h"
#include "Kernel/Codec/Panels.h"
#include "Product.h"

namespace mlir::qnt {

/// K, cut wherever a scale changes.
///
/// A segment needn't start or end on a word. It then takes every word that it
/// touches, and the activations of other segments count as zero.
struct Segments {
  Segments(Expr sizeK, int64_t lhsBlock, int64_t rhsBlock,
           const PanelLayout &layout);

  Expr getBegin(Expr segment) const { return segment * length; }
  Expr getEnd(Expr segment) const;
  Expr getFirstWord(Expr segment) const;
  Expr getEndWord(Expr segment) const;
  /// A constant if all have as many, once padding is counted.
  Expr countWords(Expr segment) const;
  /// The number of the block of extent `block` that a segment lies in.
  Expr getBlock(Expr segment, int64_t block) const;
  /// Zeroes the lanes of `run` that are outside the segment.
  Expr mask(Expr values, const Run &run, Expr segment) const;
  bool areWholeWords() const;

  Expr sizeK, count;
  /// The most words that one touches.
  Expr words;
  int64_t length, kPerWord, kPerStep;
  /// Whether scales change along K.
  bool haveOwnScales;
};

/// The left side of a matmul. `line` is a position on all axes but the last.
class Activations {
public:
  Activations(Emitter &e, StorageMatmulOp op);

  /// Whether kernels work on the codes rather than on floats.
  bool areIntegers() const { return isMultipliedAsCodes; }
  /// Null for plain floats.
  const Scheme *getScheme() const { return scheme; }
  /// Floats that the kernel must quantize, as `i8` codes.
  Expr encode(Expr unquantized, Parameters block) const {
    return values->encode(unquantized, block, recipe.rounding).to(e.i8);
  }
  /// The extent along K of the blocks whose scales the kernel must apply.
  int64_t getKPerBlock() const;

  /// The scale of integer activations, which may take calibrating the block.
  Expr getScale(ArrayRef<Expr> line, Expr block) const;
  /// `f32`, or `i8` codes. Only quantizing needs the `scale`.
  Expr load(const Run &run, Expr scale = {}) const;

  /// Whether every 16 elements of every line can be one aligned load.
  Expr areAligned() const;
  Activations assumeAligned() const;

  bool hasPrologue() const { return bool(prologue); }
  /// Runs the prologue for one line, into room for K floats. Gives activations
  /// of which only that line can be read.
  Activations compute(ArrayRef<Expr> line, Pointer room) const;

  Exprs extents;

private:
  Emitter &e;
  const Scheme *scheme = nullptr;
  bool isMultipliedAsCodes;
  Recipe recipe;
  std::optional<FloatView> floats;
  std::optional<CodeView> codes;
  std::optional<ParameterView> parameters;
  std::optional<ValueCodec> values;
  std::optional<ComputedRows> prologue;
};

/// A matmul by weights in panels, or by ternary ones that are read as panels.
class Matmul : public Product {
public:
  Matmul(Emitter &e, StorageMatmulOp op, KernelAttr kernel);

  /// Among all batches' panels. Past the last one it gives the last.
  Expr getPanel(Expr batch, Expr panelInBatch) const;
  /// How many segments are added up before the scale that their activations
  /// share is applied. It may be `wholeAxis`.
  int64_t countSegmentsScaledTogether() const;
  /// Scales sums into `f32`, and adds them to `total`. Only integer activations
  /// have an `lhsScale`.
  Expr addScaled(Expr total, Expr sums, Expr lhsScale, Expr rhsScales) const;
  /// Writes consecutive columns, as far as they exist.
  void store(Expr batch, Expr row, Expr column, Expr values) const;

  KernelAttr kernel;
  Activations lhs;
  const Scheme &rhsScheme;
  PanelLayout layout;
  /// If the weights are `stored` instead, only its counts and its global hold.
  PanelView panels;
  std::optional<StoredWeights> stored;
  int64_t kPerRhsBlock;
  Segments segments;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MATMUL_MATMUL_H
