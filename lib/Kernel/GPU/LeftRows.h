//===- LeftRows.h - The left side of a matmul, as blocks read it ----------===//

#ifndef QNT_LIB_KERNEL_GPU_LEFTROWS_H
#define QNT_LIB_KERNEL_GPU_LEFTROWS_H

#include "GpuSchedule.h"
#include "Kernel/Ops/Matmul/ComputedRows.h"

namespace mlir::qnt {

/// Rows that are in memory, or that a prologue gives, and that may still have
/// to be quantized.
class LeftRows {
public:
  enum class Form : uint8_t {
    /// Floats in their memory type, or codes as bytes.
    Stored,
    /// `f32`: what the codes stand for, before scales apply.
    Unscaled,
    /// `f32`.
    Dequantized
  };

  /// Must be made outside the kernel.
  LeftRows(GpuSchedule &schedule, StorageMatmulOp op);

  /// Whether they have a prologue, or are quantized on the way.
  static bool areComputed(StorageMatmulOp op) {
    return op.getLhs().empty() || op.getQuantizeLhs();
  }

  /// Of rows that aren't computed. Lanes that don't exist are zero.
  Expr load(const Run &run, Form form) const;

  /// Where a member's runs of a line come from.
  SmallVector<Pointer> locateInputs(ArrayRef<Expr> line, const Team &team,
                                    int64_t lanes) const;

  /// Calls `write` with the start and the values of each run of a line, which
  /// end with zeros. K is static. Any new scales go to `scales`.
  void visit(ArrayRef<Expr> line, const Team &team, int64_t lanes, Form form,
             Pointer scales, function_ref<void(Expr, Expr)> write) const;

  /// Of each line, if they are quantized here.
  int64_t countScales() const;
  Type getScaleType() const;

private:
  SmallVector<Run, 4> listRuns(ArrayRef<Expr> line, const Team &team,
                               int64_t lanes) const;
  Expr convert(Expr codes, Parameters parameters, Form form) const;
  void quantize(ArrayRef<Run> runs, ArrayRef<Expr> floats, const Team &team,
                Form form, Pointer scales,
                function_ref<void(Expr, Expr)> write) const;

  GpuSchedule &schedule;
  Emitter &e;
  Exprs extents;
  const Scheme *scheme;
  Recipe recipe;
  bool quantizes;
  ElementKind kind;
  /// Exactly one of the two is present.
  std::optional<SourceView> source;
  std::optional<ComputedRows> prologue;
  std::optional<ValueCodec> codec;
};

/// Launches a kernel that computes the left side, if it `isNeeded`, and changes
/// `op` to read that.
void moveLhsToWorkspace(GpuSchedule &schedule, StorageMatmulOp op,
                        Expr isNeeded);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_GPU_LEFTROWS_H
