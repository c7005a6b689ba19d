//===- Outlining.h - What the CPU's and the GPU's passes share ------------===//

#ifndef QNT_LIB_PROGRAM_OUTLINING_H
#define QNT_LIB_PROGRAM_OUTLINING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::qnt {

/// Puts code that does a storage op's work before it.
using Generator = function_ref<LogicalResult(Operation *)>;

/// Calls `generate` on each storage op that has work to do, and erases them
/// all. Fails on one that isn't bufferized.
LogicalResult replaceStorageOps(ModuleOp module, Generator generate);

/// What a storage op's kernels are called, as in `matmul_dot` or `permute`.
std::string getKernelName(Operation *op);

/// Copies the constants that a region uses into it, and returns the other
/// values that it takes from outside.
SetVector<Value> captureValues(Region &region);

/// The kernels of a module, each kept once.
class KernelSet {
public:
  explicit KernelSet(Operation *container) : symbols(container) {}

  /// Takes a function that is in no block. Returns its name, or erases it and
  /// returns the name of an identical one.
  StringAttr insert(Operation *kernel);

private:
  SymbolTable symbols;
  DenseMap<uint64_t, SmallVector<Operation *, 1>> byHash;
};

/// The host code of storage ops. Ops that differ only in their buffers and in
/// values of run time get copies of the same code.
class CodeCache {
public:
  explicit CodeCache(Location loc)
      : scratch(ModuleOp::create(loc)), models(*scratch) {}

  /// Puts the code before `op`. If it is new, `generate` gets a copy of the op,
  /// alone in a function, and must outline its kernels.
  LogicalResult emit(Operation *op, Generator generate);

private:
  OwningOpRef<ModuleOp> scratch;
  KernelSet models;
  DenseMap<StringAttr, OwningOpRef<func::FuncOp>> codeOfModel;
};

/// Replaces each `scf.parallel` over tasks by a call of the thread pool.
LogicalResult outlineTaskLoops(Operation *function, StringRef name,
                               KernelSet &kernels);

} // namespace mlir::qnt

#endif // QNT_LIB_PROGRAM_OUTLINING_H
