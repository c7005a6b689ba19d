//===- CpuTarget.h - A CPU and its vector primitives ----------------------===//

#ifndef QNT_LIB_KERNEL_TARGET_CPUTARGET_H
#define QNT_LIB_KERNEL_TARGET_CPUTARGET_H

#include "Target.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "qnt/Format/Support.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace mlir::qnt {

/// Registers LLVM's back ends, once.
void initializeBackends();

/// An instruction that multiplies unsigned by signed integers, and adds the
/// products of neighbors.
struct Dot {
  /// Both of these are 8 or 16, and 16 or 32.
  unsigned operandBits, sumBits;
  /// The greatest unsigned operand.
  int largest;
  /// What it takes off each unsigned operand.
  int offset = 0;

  int64_t getProductsPerSum() const { return sumBits / operandBits; }
};

/// What multiplies whole matrices. `EmulatedAmx` has the generic form of each
/// of AMX's instructions. `Dpbf16` is AVX-512's sum of two products of `bf16`.
enum class MatrixKind : uint8_t { None, Amx, EmulatedAmx, Bfmmla, Dpbf16 };

class CpuTarget : public Target {
public:
  /// `cpu` is an LLVM CPU name or `native`, and then any `+FEATURE`s. An empty
  /// triple is the host's.
  static Expected<CpuTarget> create(StringRef cpu, StringRef triple = "");

  /// Fails if the host lacks a feature that code for this CPU may use.
  Error checkRunsOnHost() const;
  std::unique_ptr<llvm::TargetMachine> createMachine() const;
  /// Makes LLVM compile a function for this CPU, whatever the module is for.
  void attachTo(LLVM::LLVMFuncOp function) const;
  bool hasTiles() const {
    return matrixKind == MatrixKind::Amx ||
           matrixKind == MatrixKind::EmulatedAmx;
  }

  Expr lookup(Expr table, Expr indices) const override;
  Expr lookupBytes(ArrayRef<uint8_t> table, Expr indices) const override;
  Expr roundEven(Expr values) const override;
  Expr chooseExtreme(Expr a, Expr b, bool isGreater) const override;
  bool packsToBytes(Expr words) const override;
  Expr narrowToBytes(Expr words, bool isSigned) const override;
  Expr packLanes(Expr values) const override;
  Expr joinPairs(Expr values, int64_t weight) const override;
  Expr addHalves(Expr words, int16_t weight) const override;

  /// The fastest for unsigned operands up to `largest`, and signed bytes.
  Dot chooseDot(int largest) const;
  /// Zero, as the `accumulators` of `addProducts`.
  Expr startDot(Emitter &e, Dot dot) const;
  /// The operands come as `i32` lanes.
  Expr addProducts(Dot dot, Expr accumulators, Expr unsignedOperands,
                   Expr signedOperands) const;
  /// Those sums in `i32` lanes.
  Expr finishDot(Expr accumulators) const;
  /// Arm's products of two lines of eight bytes by two others. Lane 2i + j gets
  /// that of unsigned line i, which is at most `largest`, and signed line j.
  Expr addMatrixProducts(Expr accumulators, Expr unsignedLines, int largest,
                         Expr signedLines) const;
  /// The upper halves of the products of unsigned `i16` lanes.
  Expr multiplyHigh(Expr a, uint16_t b) const;

  /// The same value, computed at just this point. LLVM would otherwise reorder
  /// a tile's sums until their terms no longer fit in registers.
  Expr pin(Expr vector) const;
  /// Keeps values that a coming loop doesn't use from holding vector registers.
  void vacateRegisters(Emitter &e) const;
  /// The same address, which LLVM takes for another, and so loads again.
  Pointer disguise(Pointer pointer) const;

  std::string triple, name, features;
  int64_t vectorRegisters = 16;
  /// Of one core, in bytes.
  int64_t l1Cache = 32 << 10, l2Cache = 512 << 10;
  /// Whether one instruction adds four products of bytes to an `i32` lane.
  bool dotsIntoWords = false;
  /// Whether `f16` converts faster from memory than from a register.
  bool convertsFromMemory = false;
  /// Whether one instruction rounds to `bf16`. It may flush subnormals.
  bool convertsToBf16 = false;
  bool shiftsBytes = false, hasI8mm = false;
  MatrixKind matrixKind = MatrixKind::None;
  /// The bits of `qnt_rt::cpuFeatures` that code for this CPU may use.
  uint64_t neededFeatures = 0;

private:
  CpuTarget() = default;

  /// An x86 intrinsic, given its names for 128, 256 and 512 bits.
  Expr callX86(std::array<StringRef, 3> names, Type element,
               ArrayRef<Expr> operands) const;
  Expr multiplyBytePairs(Expr unsignedBytes, Expr signedBytes) const;
  Expr multiplyWordPairs(Expr a, Expr b) const;

  bool isX86 = false, hasSsse3 = false;
  SmallVector<std::string> missingOnHost;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_TARGET_CPUTARGET_H
