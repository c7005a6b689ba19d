//===- SizeFunctions.cpp - `f_workspace` and `f_extents` ------------------===//

#include "SizeFunctions.h"

#include "Dialect/Host/HostCode.h"
#include "Dialect/Host/HostOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qnt;

LogicalResult qnt::addSizeFunction(func::FuncOp function, StringRef kind,
                                   ValueRange sizes, SymbolTable &symbols) {
  ImplicitLocOpBuilder builder(function.getLoc(), function.getContext());
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  Block &body = function.front();
  std::string name = (function.getName() + "_" + kind).str();
  if (Operation *clash = symbols.lookup(name))
    return emitError(clash->getLoc(), "the name @")
           << name << " is needed for the " << kind << " of @"
           << function.getName() << "; rename this one";
  SmallVector<Value> arguments;
  for (auto [index, argument] : llvm::enumerate(body.getArguments()))
    if (function.getArgAttr(index, QntDialect::sizingAttrName))
      arguments.push_back(argument);
  SmallVector<Type> types(ValueRange(arguments).getTypes());
  types.push_back(pointer);
  auto query = func::FuncOp::create(function.getLoc(), name,
                                    builder.getFunctionType(types, {}));
  query->setAttr(QntDialect::entryAttrName, builder.getStringAttr(kind));
  symbols.insert(query, std::next(function->getIterator()));

  builder.setInsertionPointToStart(query.addEntryBlock());
  IRMapping mapping;
  mapping.map(arguments, query.getArguments());
  auto isKnown = [&](Value value) { return mapping.contains(value); };
  for (Operation &op : body.without_terminator())
    if (op.getNumRegions() == 0 && llvm::all_of(op.getOperands(), isKnown) &&
        (isMemoryEffectFree(&op) || isa<HostRequireOp>(op)))
      builder.clone(op, mapping);
  Type i64 = builder.getI64Type();
  for (auto [index, size] : llvm::enumerate(sizes)) {
    if (!isKnown(size))
      return emitError(function.getLoc(), "the ")
             << kind << " of @" << function.getName()
             << " must follow from extents and index arguments alone";
    Value slot =
        LLVM::GEPOp::create(builder, pointer, i64, query.getArguments().back(),
                            ArrayRef<LLVM::GEPArg>{int32_t(index)});
    LLVM::StoreOp::create(builder,
                          castIndex(builder, mapping.lookup(size), i64), slot);
  }
  func::ReturnOp::create(builder);
  return success();
}
