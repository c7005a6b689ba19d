//===- CpuTarget.h - A CPU and its vector primitives ----------------------===//

#ifndef QNT_TARGET_CPUTARGET_H
#define QNT_TARGET_CPUTARGET_H

#include "qnt/Format/Support.h"
#include "qnt/Target/Target.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace mlir::qnt {

/// Registers LLVM's back ends, once.
void initializeBackends();

class CpuTarget : public Target {
public:
  /// `cpu` is an LLVM CPU name or `native`. An empty triple is the host's.
  static Expected<CpuTarget> create(StringRef cpu, StringRef triple = "");

  /// Fails if the host lacks a feature that code for this CPU may use.
  Error checkRunsOnHost() const;
  std::unique_ptr<llvm::TargetMachine> createMachine() const;

  Expr lookup(Expr table, Expr indices) const override;
  Expr roundEven(Expr values) const override;
  bool packsToBytes(Expr words) const override;
  Expr narrowToBytes(Expr words, bool isSigned) const override;
  Expr joinPairs(Expr values, int64_t weight) const override;

  /// Adds the products of unsigned and signed bytes to `sums`: in fours to
  /// `i32` lanes if `dotsIntoWords`, else in pairs to `i16` lanes. No pair may
  /// overflow `i16`. The byte operands come as `i32` lanes.
  Expr dot(Expr sums, Expr unsignedBytes, Expr signedBytes) const;
  /// Zero, as the `sums` of `dot`.
  Expr startDot(Emitter &e) const;
  /// Those sums in `i32` lanes.
  Expr finishDot(Expr sums) const;
  /// The same value, hidden from LLVM, which would otherwise reorder a chain of
  /// additions until its terms no longer fit in registers.
  Expr pin(Expr vector) const;

  std::string triple, name, features;
  int64_t vectorRegisters = 16;
  bool dotsIntoWords = false;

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

#endif // QNT_TARGET_CPUTARGET_H
