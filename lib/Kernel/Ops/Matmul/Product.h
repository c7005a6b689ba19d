//===- Product.h - The shape and the result of any matmul -----------------===//

#ifndef QNT_LIB_KERNEL_OPS_MATMUL_PRODUCT_H
#define QNT_LIB_KERNEL_OPS_MATMUL_PRODUCT_H

#include "Dialect/Storage/StorageOps.h"
#include "Format/Panels.h"
#include "Kernel/Ops/Map/Body.h"
#include "Routes.h"

namespace mlir::qnt {

/// How a matmul that decodes its operands sums. Null schemes are plain floats.
struct SumPlan {
  SumPlan(const Scheme *lhs, const Scheme *rhs, bool transposeRhs,
          int64_t sizeK);

  /// Whether codes are multiplied and summed exactly, and scaled afterwards.
  bool sumsIntegers = false;
  /// The stretch of K that one such sum covers. See `getSegmentLength`.
  int64_t segment = wholeAxis;
  /// Set if it doesn't sum integers.
  StringRef reason;
};

/// A matmul as `batches` products of `rows` x K by K x `columns`. For a
/// routed one, `batches` and `rows` are the most that there can be.
class Product {
public:
  Product(Emitter &e, StorageMatmulOp op);

  /// For a kernel that takes only such calls, which then needn't divide.
  void assumeOneRow();

  /// These two may read the table of routes. Kernels use them to save work.
  Expr countBatches() const { return routes ? routes->countGroups() : batches; }
  Expr countRows(Expr batch) const {
    return routes ? routes->countRows(batch) : rows;
  }
  /// Runs `body` unless a routed batch ends before `row`.
  void ifUsed(Expr batch, Expr row, function_ref<void()> body) const;

  Exprs getLhsLine(Expr batch, Expr row) const;
  Exprs getRhsBatch(Expr batch) const;
  /// The number of that matrix among the right side's.
  Expr findRhsMatrix(Expr batch) const {
    return linearize(e, getRhsBatch(batch), rhsBatchExtents);
  }
  /// Writes `count` consecutive columns, after any epilogue.
  void storeColumns(Expr batch, Expr row, Expr column, Expr values,
                    Expr count) const;
  /// The same for values that are already of the `productKind`.
  void storeRounded(Expr batch, Expr row, Expr column, Expr values,
                    Expr count) const;
  /// Writes a product of zero where no kernel will: everywhere if `isEmpty`,
  /// and in the slots of a lenient op that have no expert.
  void storeZeros(Schedule &schedule, Expr isEmpty) const;

  /// What the epilogue reads for a column. See `Body::locateInputs`.
  SmallVector<Pointer> locateEpilogueInputs(Expr batch, Expr row,
                                            Expr column) const;

  Emitter &e;
  Exprs lhsExtents, rhsBatchExtents;
  Expr batches, rows, columns, sizeK;
  /// What the product is rounded to, before any epilogue.
  ElementKind productKind;
  /// Whether columns must be stored two at a time, or more.
  bool isPaired;
  std::optional<Routes> routes;

private:
  Exprs broadcast(Expr batch, ArrayRef<Expr> operandBatch) const;
  Expr findResultLine(Expr batch, Expr row) const;
  void storeLine(Expr line, Expr column, Expr values, Expr count) const;

  FloatView result;
  std::optional<Body> epilogue;
};

/// A matmul of any formats, whose operands are decoded as they are used.
///
/// Where it sums integers, it leaves codes unscaled and still uses `f32`, which
/// holds any sum of `mostExactTerms` products of bytes.
class DecodedMatmul : public Product {
public:
  static constexpr int64_t mostExactTerms = 1024;

  DecodedMatmul(Emitter &e, StorageMatmulOp op);

  /// A stretch of K.
  struct Chunk {
    Expr begin, end;
  };

  /// Chunks are at most `longest`, and don't cross the end of a segment. If
  /// they `join`, each is as many short segments as fit.
  Expr countChunks(int64_t longest, bool join = false) const;
  Chunk getChunk(Expr index, int64_t longest, bool join = false) const;
  /// The run at `column` of a line, in a chunk that runs of `lanes` cover.
  Run getRun(Exprs line, Expr column, Expr end, int64_t lanes,
             int64_t longest) const;

  /// Lanes that don't exist are zero.
  Expr load(const SourceView &side, const Run &run) const;
  /// The scale that `load` leaves out, or 1.
  Expr loadScale(const SourceView &side, const Run &run) const;
  Expr loadScale(const SourceView &side, Exprs line, Expr column) const;

  SourceView lhs, rhs;
  bool transposeRhs;
  SumPlan plan;

private:
  int64_t getSpan(int64_t longest, bool join) const;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MATMUL_PRODUCT_H
