//===- Generics.h - The codec, one element at a time, on tensors ----------===//

#ifndef QNT_LIB_CONVERSION_STORAGETOLINALG_GENERICS_H
#define QNT_LIB_CONVERSION_STORAGETOLINALG_GENERICS_H

#include "Dialect/Storage/StorageOps.h"
#include "Kernel/Codec/Views.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qnt {

using Tensors = SmallVector<Value, 4>;

/// As in kernels, elements are in their memory types, and a tensor of rank 0
/// has one axis of 1.
Expr readElement(Emitter &e, Value tensor, ArrayRef<Expr> position);

/// A `linalg.generic` that is yet to get its body.
struct Generic {
  /// Takes the position in the results and then in the reductions, an element
  /// of each input, and each result so far.
  using Body = function_ref<Exprs(Exprs position, Exprs elements, Exprs sofar)>;

  /// Of the same shapes and types as `like`.
  static Generic like(Emitter &e, ValueRange like);
  /// Each result's first value, in its memory type. They are needed only with
  /// reductions.
  Tensors emit(Body body, ArrayRef<Expr> initial = {}) const;
  Value emit(function_ref<Expr(const Exprs &position)> body) const;

  Emitter &e;
  Exprs shape;
  SmallVector<Type> elements;
  Exprs reductions = {};
  /// Read through indexing maps, which a host can tile and fuse.
  SmallVector<std::pair<Value, AffineMap>> inputs = {};
  bool readsParts = false;
};

/// Makes operands of the reads that indexing maps can say, and gives the
/// results of the op that takes its place. Unless it `readsParts`, an axis that
/// a loop indexes has that loop's extent.
Tensors readThroughOperands(ImplicitLocOpBuilder &builder, linalg::GenericOp op,
                            bool readsParts);

Exprs getShape(Emitter &e, Value tensor);

/// `subject` is as in "an index".
void requireInRange(Emitter &e, Value indices, Expr extent, StringRef subject);

/// A plain or a quantized tensor.
class TensorReader {
public:
  /// `scheme` is null for a plain tensor.
  TensorReader(Emitter &e, ValueRange storage, const Scheme *scheme,
               Exprs extents);

  Expr readCode(ArrayRef<Expr> position) const;
  /// Of the block that holds an element, as it is stored.
  Expr readPart(size_t part, ArrayRef<Expr> position) const;
  Parameters readParameters(ArrayRef<Expr> position) const;
  /// In `f32`.
  Expr read(ArrayRef<Expr> position) const;

  Emitter &e;
  Tensors storage;
  const Scheme *scheme;
  Exprs extents;
  std::optional<ValueCodec> values;
};

/// A tensor like `codes` that holds each element's code.
Value packCodes(Emitter &e, Value codes, const Scheme &scheme,
                ArrayRef<Expr> extents,
                function_ref<Expr(const Exprs &position)> getCode,
                bool readsParts = false);

/// The storage after the codes, in tensors like `outputs`. A scheme with a
/// global scale needs it.
Tensors calibrate(const TensorReader &source, const Scheme &scheme,
                  Recipe recipe, ValueRange outputs, Value global);
Value calibrateGlobal(const TensorReader &source, const Scheme &scheme,
                      Recipe recipe, Value output);

Tensors lowerToGenerics(Emitter &e, StorageMoveOp op);
Tensors lowerToGenerics(Emitter &e, StorageArgExtremeOp op);
Tensors lowerToGenerics(Emitter &e, StorageMatmulOp op);
Tensors lowerToGenerics(Emitter &e, StorageAttentionOp op);
Tensors lowerToGenerics(Emitter &e, StorageCheckIndicesOp op);

} // namespace mlir::qnt

#endif // QNT_LIB_CONVERSION_STORAGETOLINALG_GENERICS_H
