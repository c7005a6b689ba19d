//===- Materialize.cpp - Values that are computed at compile time ---------===//

#include "Materialize.h"

#include "Dialect/Qnt/IR/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

Value qnt::materialize(OpBuilder &builder, Location loc, Type type,
                       const HostValue &value) {
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  if (!quantized)
    return arith::ConstantOp::create(
        builder, loc, makeElements(cast<ShapedType>(type), value.parts[0]));
  SmallVector<ElementsAttr> storage;
  for (auto [partType, part] :
       llvm::zip(quantized.getStorageTypes(), value.parts))
    storage.push_back(makeElements(cast<ShapedType>(partType), part));
  return ConstantOp::create(builder, loc, quantized, storage);
}

LogicalResult qnt::reportLoss(Location loc, StringRef name,
                              Expected<std::string> outcome) {
  if (!outcome)
    return emitError(loc) << "quantizing " << name << ": "
                          << toString(outcome.takeError())
                          << "; allow-loss goes on all the same";
  if (!outcome->empty())
    emitWarning(loc) << "quantizing " << name << ": " << *outcome;
  return success();
}
