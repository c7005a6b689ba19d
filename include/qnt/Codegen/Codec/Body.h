//===- Body.h - A storage op's scalar body, on runs -----------------------===//

#ifndef QNT_CODEGEN_CODEC_BODY_H
#define QNT_CODEGEN_CODEC_BODY_H

#include "qnt/Codegen/Codec/Views.h"

namespace mlir::qnt {

/// Computes the body of a `storage.map`, or the epilogue of a `storage.matmul`.
class Body {
public:
  /// Must be made outside the kernel. `extents` are the output's.
  Body(Emitter &e, Operation *op, ArrayRef<Expr> extents);

  /// Gives a run of the output, in its memory type. An epilogue also takes the
  /// `product`, in `f32`.
  Expr compute(const Run &run, Expr product = {}) const;

private:
  struct Input {
    /// Null for a scalar.
    Pointer data;
    Expr scalar;
    AffineMap map;
    Type element;
  };

  Expr load(const Input &input, const Run &run) const;

  Emitter &e;
  Block *block;
  Exprs extents;
  SmallVector<Input, 2> inputs;
};

} // namespace mlir::qnt

#endif // QNT_CODEGEN_CODEC_BODY_H
