//===- Floats.h - Between f32 and the bits of other floats ----------------===//
//
// Everything here is built from integer and f32 ops that every target rounds
// alike. Bits come in any integer type that holds them, and leave as `i32`.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_CODEC_FLOATS_H
#define QNT_LIB_KERNEL_CODEC_FLOATS_H

#include "Kernel/Target/Target.h"
#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// `f32` and `f64` are themselves. Other floats are integers of their size.
Type getMemoryType(Emitter &e, ElementKind kind);

/// The exact `f32` value of an element of 32 bits or fewer.
Expr decodeFloat(Expr bits, ElementKind kind);

/// Rounds `f32` as `reference::castFloat` does, into the memory type.
Expr castFloat(Expr value, ElementKind kind);

/// From any float in its memory type to any other, rounding once.
Expr convertFloat(Expr bits, ElementKind from, ElementKind to);

/// Rounds `f32` as `reference::encodeScale` does, into the memory type.
Expr encodeScale(Expr scale, ScaleKind kind, ScaleRounding rounding);

/// The saturated bits of a signed float of 8 bits or fewer, in `i8` or `i32`.
Expr encodeSaturating(Expr value, ElementKind kind, Rounding rounding);
/// The same, but for a value that isn't NaN.
Expr encodeNumber(Expr value, ElementKind kind, Rounding rounding);

/// Rounds `f32` of a magnitude under 2^22 to `i32`.
Expr roundToInteger(Expr value, Rounding rounding);

/// The bits of `f32` without their sign, which order as the magnitudes do.
Expr getMagnitudeBits(Expr value);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_FLOATS_H
