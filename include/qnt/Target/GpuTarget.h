//===- GpuTarget.h - An NVIDIA GPU and its primitives ---------------------===//

#ifndef QNT_TARGET_GPUTARGET_H
#define QNT_TARGET_GPUTARGET_H

#include "qnt/Format/Support.h"
#include "qnt/Target/Target.h"

namespace mlir::qnt {

class GpuTarget : public Target {
public:
  static constexpr int64_t warpSize = 32;

  static Expected<GpuTarget> create(StringRef chip);
  /// The newest chip whose code runs at a compute capability such as 90.
  static Expected<GpuTarget> forCapability(int capability);

  /// The `#nvvm.target` of a `gpu.module`.
  Attribute getAttribute(MLIRContext *context) const;

  Expr roundEven(Expr values) const override;
  Expr encodeFloat(Expr values, ElementKind kind) const override;

  /// Keeps the loads before it from being put off until their first use.
  void finishLoads(Emitter &e) const;
  /// Adds the four products of unsigned and signed bytes to an `i32`.
  Expr dot(Expr sum, Expr unsignedBytes, Expr signedBytes) const;
  /// The value of the thread whose lane in the warp is this one's xor `mask`.
  Expr exchange(Expr value, int64_t mask) const;
  /// Byte `i` of the result is the byte of `high:low` that nibble `i` names.
  Expr pickBytes(Expr low, Expr high, int64_t selector) const;

  /// With `overlapsKernels`, a kernel may start once the one before it allows,
  /// and must wait for that one before it touches memory. It may prefetch.
  void allowNextKernel(Emitter &e) const;
  void waitForPreviousKernel(Emitter &e) const;
  void prefetch(Pointer data) const;

  StringRef chip;
  bool overlapsKernels = false;
  /// Of the architecture's flagship. It only guides tuning.
  int64_t multiprocessors = 0;

private:
  GpuTarget() = default;

  int capability = 0, ptxVersion = 0;
};

} // namespace mlir::qnt

#endif // QNT_TARGET_GPUTARGET_H
