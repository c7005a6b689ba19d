//===- Fragments.h - Words of weights as operands of tensor cores ---------===//
//
// A *fragment* is the part of an `mma.sync` operand that one thread holds. With
// g = lane / 4 and t = lane % 4, and operands of 16 bits:
//
//   operand            register  holds
//   a (weights)        0, 2      column g,     k = 2t, 2t+1 and 2t+8, 2t+9
//                      1, 3      column g + 8, the same k
//   b (activations)    0, 1      row g,        the same k
//   accumulators       0, 1      column g,     rows 2t and 2t + 1
//                      2, 3      column g + 8, the same rows
//
// The instruction can't tell which columns or which k those really are. So a
// thread takes two neighboring columns for "g" and "g + 8", and a *span* of
// consecutive k for its places in one or more products. For `int4`, lane 6 (g =
// 1, t = 2) loads word 2 of columns 2 and 3, which is k = 16..23. Masking a
// word's two halves gives the pairs (16, 20), (17, 21), (18, 22) and (19, 23):
// the first two are registers 0 and 2 of one product, and the others of the
// next. `arrange` pairs row 1's activations in the same way.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_GPU_FRAGMENTS_H
#define QNT_LIB_KERNEL_GPU_FRAGMENTS_H

#include "Format/Panels.h"
#include "Kernel/Codec/Views.h"
#include "Kernel/Target/GpuTarget.h"
#include "MmaPlan.h"

namespace mlir::qnt {

/// Decodes in whichever order takes the fewest instructions. A sum doesn't
/// depend on the order along K, as long as the activations have the same one.
class Fragments {
public:
  /// If it `prescales`, block scales and zeros apply before multiplying. Must
  /// be made outside the kernel.
  Fragments(Emitter &e, const GpuTarget &gpu, const Scheme &scheme,
            const MmaPlan &plan, bool prescales);

  /// Must be called in each kernel, before any loop.
  void enterKernel(Expr lane, const ParameterView &parameters);
  /// Each byte's pair is there once for each lane, and so in every bank.
  static constexpr int64_t pairTableBytes = 256 * GpuTarget::warpSize * 4;
  /// `decode` is faster with a table in shared memory, unless this is 0.
  int64_t countSharedTableBytes() const {
    return method == Method::Table ? pairTableBytes : 0;
  }
  /// All threads of the block fill that memory, and must then wait.
  void shareTable(Pointer shared, Expr thread, int64_t threads);
  bool appliesGlobal() const { return prescales && method == Method::Floats; }
  /// What `decode` takes, from the stored scales and zeros of some columns.
  /// With `splitsScales`, the lesser part is in place of the zero.
  SmallVector<Parameters, 4> prepare(Expr scales, Expr zeros) const;
  /// The same for all blocks of a stage, if the plan `foldsExponents`. They go
  /// by block. Each has the stage's scale, and a table in place of the zero.
  /// That is all zeros for a block whose values would be too small.
  SmallVector<Parameters, 8> foldExponents(ArrayRef<Expr> scales) const;
  /// For such a block, what `decodeAt` takes to give `mma.sync` its values over
  /// `unit`, once they are multiplied by the scale.
  Parameters unfold(Expr stored) const;

  Expr decodeScales(Expr stored) const;

  /// The operand's words for one word of one column.
  Exprs decode(Expr word, Parameters prepared, int64_t term) const;
  /// The one word of the operand whose weights start at `field`, in their own
  /// order. It takes more instructions, but activations can stay as they are.
  Expr decodeAt(Expr word, Expr field, Parameters prepared, int64_t term) const;
  /// Puts a span's words of activations in the order of the weights.
  Exprs arrange(Expr words) const;
  /// Where that order has the activation at `k`.
  Expr findPlace(Expr k) const;
  /// Writes the activations from `k` on into a `line` that is in that order.
  void storeArranged(Expr words, Pointer line, Expr k) const;
  /// A word of ones.
  Expr getOnes() const { return getPair(1); }

  /// What sums must be multiplied by, besides the scales.
  double unit = 1;
  /// See `MmaPlan::isSplit`.
  int64_t terms;

private:
  enum class Method : uint8_t {
    /// The tensor cores take the words as they are.
    Stored,
    /// Fields move to the top of bytes.
    Bytes,
    /// Fields pick bytes of E5M2.
    Fp8,
    /// Fields become the low bits of a power of two, which is subtracted.
    Integers,
    /// Fields become floats that are too small by a power of two.
    Minifloats,
    /// The chip converts E2M1 itself.
    Converted,
    /// Fields pick from 16 entries.
    Table,
    /// Each weight is dequantized in `f32`, and rounded.
    Floats
  };

  bool splitsScales() const;
  Method chooseMethod(const MmaPlan &plan) const;
  Expr getPair(double value) const;
  Expr multiply(Expr pair, Expr factor) const;
  Exprs decodeBytes(Expr word) const;
  Expr decodeBytesAt(Expr word, Expr field) const;
  /// The bytes that four fields from `first` on stand for.
  int64_t listBytes(int64_t first) const;
  Expr decodeFp8At(Expr word, Expr field, Expr magnitudes) const;
  Expr decodePair(Expr word, int64_t index, Parameters prepared,
                  int64_t term = 0) const;
  Expr decodeMinifloats(Expr word, int64_t pair) const;
  Expr lookUpPair(Expr fields) const;
  Exprs decodeTable(Expr word) const;
  Expr decodeField(Expr word, int64_t field) const;

  Emitter &e;
  const GpuTarget &gpu;
  const Scheme &scheme;
  ElementKind operand;
  PanelLayout layout;
  bool prescales;
  Method method;
  SmallVector<float, 16> table;
  std::optional<ValueCodec> codec;
  /// The entry of a small table that this thread holds for its warp.
  Expr entry;
  Expr global;
  /// The table in shared memory, and this thread's place in each of its lines.
  Pointer pairs;
  Expr ownByte;
  /// What `decodeMinifloats` leaves to multiply by, and the part of that which
  /// comes with the scale.
  double shortfall = 1, folded = 1;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_FRAGMENTS_H
