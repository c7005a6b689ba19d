//===- MatrixUnit.h - Products of whole blocks, from memory ---------------===//
//
// A *word* is four bytes along K: four integers, or two `bf16`. The left side
// has a line for each row. The right side is two panels of 16 columns, in which
// each line has one word of every column, as `PanelLayout` has them.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_TARGET_MATRIXUNIT_H
#define QNT_LIB_KERNEL_TARGET_MATRIXUNIT_H

#include "CpuTarget.h"

namespace mlir::qnt {

/// Signed by unsigned bytes into `i32`, or `bf16` into `f32`, as `sums` says.
struct MatrixBlock {
  /// Of its rows and its columns.
  static constexpr int64_t side = 32;
  static constexpr int64_t wordsPerStep = 16;

  /// Strides are in elements.
  Pointer lhs;
  Operand lhsStride;
  /// The rows past these may be read, and their sums written.
  Operand rows;
  std::array<Pointer, 2> panels;
  Operand steps;
  Pointer sums;
  int64_t sumsStride = side;
};

/// Subnormal operands and sums count as zero.
class MatrixUnit {
public:
  /// The bytes of `room`.
  static int64_t countRoom(const CpuTarget &cpu);
  /// Lends the unit to `body`. A thread gets its own configuration of the tiles
  /// back afterwards, since other libraries set theirs only once.
  static void use(const CpuTarget &cpu, Pointer room,
                  function_ref<void(const MatrixUnit &)> body);
  static bool areTilesUsed(Operation *root);

  /// Overwrites the sums.
  void multiply(const MatrixBlock &block) const;

private:
  MatrixUnit(const CpuTarget &cpu, Pointer room)
      : cpu(cpu), e(room.getAddress().getEmitter()), room(room) {}

  void multiplyTiles(const MatrixBlock &block, int64_t rowTiles) const;
  void multiplyVectors(const MatrixBlock &block) const;
  void multiplyPairs(const MatrixBlock &block) const;

  // AMX's instructions. A tile is 16 lines of 64 bytes.
  void zeroTile(int64_t tile) const;
  void loadTile(int64_t tile, Pointer from, Operand stride,
                bool isStreamed) const;
  void storeTile(int64_t tile, Pointer to, Operand stride) const;
  void addProducts(int64_t sums, int64_t lhs, int64_t rhs,
                   bool areFloats) const;
  void emitAssembly(const Twine &text, ArrayRef<Expr> operands = {}) const;
  /// A line of a tile in the generic form.
  Pointer locate(int64_t tile, Expr line) const;

  const CpuTarget &cpu;
  Emitter &e;
  Pointer room;
};

/// Arm's units take two rows in one vector. This rewrites each pair of rows, 16
/// bytes at a time: `a0 a1` over `b0 b1` becomes `a0 b0` over `a1 b1`.
void zipRowPairs(Pointer rows, Expr stride, Expr count);

/// Stores four lines of 16 `f32`, along K, as two lines of a panel of `bf16`.
void storeAsBf16Lines(const CpuTarget &cpu, ArrayRef<Expr> floats, Pointer to);
/// In `i16` lanes.
Expr roundToBf16(const CpuTarget &cpu, Expr floats);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_TARGET_MATRIXUNIT_H
