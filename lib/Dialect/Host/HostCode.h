//===- HostCode.h - Pieces of the code that calls kernels -----------------===//

#ifndef QNT_LIB_DIALECT_HOST_HOSTCODE_H
#define QNT_LIB_DIALECT_HOST_HOSTCODE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::qnt {

/// Marks an `llvm.func` that was cut out of an entry. It takes the context and
/// returns a status, and may hold host ops.
inline constexpr StringLiteral partAttrName = "is_part";

/// The functions that have the calling convention.
SmallVector<func::FuncOp> getEntryFunctions(ModuleOp module);

/// `i64` for `index`, and any other type itself.
Type getLLVMType(Type type);
/// Converts between `index` and `i64`, if `type` isn't the value's already.
Value castIndex(ImplicitLocOpBuilder &builder, Value value, Type type);

/// A slot in the frame of the function that `builder` is in.
Value allocateOnStack(ImplicitLocOpBuilder &builder, Type type);
/// Puts values in a struct on the stack. Returns its address and its type.
std::pair<Value, Type> storeOnStack(ImplicitLocOpBuilder &builder,
                                    ValueRange values);
Value locateField(ImplicitLocOpBuilder &builder, Type structType, Value address,
                  size_t field);

/// The constant data and the declarations of one module.
class ModuleData {
public:
  explicit ModuleData(ModuleOp module) : symbols(module) {}

  /// Inserts a symbol, and renames it if its name is taken.
  template <typename OpTy>
  OpTy insert(OpTy op) {
    symbols.insert(op, symbols.getOp()->getRegion(0).front().begin());
    return op;
  }
  /// The symbol must have no uses.
  void rename(Operation *op, const Twine &name) {
    symbols.remove(op);
    SymbolTable::setSymbolName(op, name.str());
    symbols.insert(op);
  }
  /// A string that ends in a null.
  LLVM::GlobalOp getString(Location loc, StringRef text);
  /// Fails if the name is taken by something else.
  FailureOr<LLVM::LLVMFuncOp> declare(Location loc, StringRef name, Type result,
                                      TypeRange arguments);
  /// Replaces each constant memref by a buffer at the address that `locate`
  /// gives for a global that holds its bytes.
  LogicalResult replaceConstants(
      function_ref<Value(ImplicitLocOpBuilder &, LLVM::GlobalOp)> locate);

private:
  SymbolTable symbols;
  llvm::StringMap<LLVM::GlobalOp> strings;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_HOST_HOSTCODE_H
