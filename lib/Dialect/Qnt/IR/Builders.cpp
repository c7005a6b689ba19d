//===- Builders.cpp - Building ops from a list of storage tensors ---------===//

#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

/// The zeros and the global scale among `storage`, or null.
template <typename T, typename Range>
static std::pair<T, T> findExtras(QuantizedTensorType type, Range storage) {
  std::pair<T, T> extras;
  for (auto [part, tensor] : llvm::zip_equal(type.getStorageParts(), storage)) {
    if (part.name == "zeros")
      extras.first = tensor;
    if (part.name == "global")
      extras.second = tensor;
  }
  return extras;
}

void AssembleOp::build(OpBuilder &builder, OperationState &state,
                       QuantizedTensorType type, ValueRange storage,
                       ValueRange sizes) {
  auto [zeros, global] = findExtras<Value>(type, storage);
  build(builder, state, type, storage[0], storage[1], zeros, global, sizes);
}

LogicalResult DisassembleOp::inferReturnTypes(MLIRContext *,
                                              std::optional<Location>,
                                              Adaptor adaptor,
                                              SmallVectorImpl<Type> &types) {
  auto source = dyn_cast<QuantizedTensorType>(adaptor.getSource().getType());
  if (source)
    llvm::append_range(types, source.getStorageTypes());
  return success(bool(source));
}

/// The verifier says what is wrong with any that aren't.
bool DisassembleOp::isCompatibleReturnTypes(TypeRange, TypeRange) {
  return true;
}

void ConstantOp::build(OpBuilder &builder, OperationState &state,
                       QuantizedTensorType type,
                       ArrayRef<ElementsAttr> storage) {
  auto [zeros, global] = findExtras<ElementsAttr>(type, storage);
  build(builder, state, type, storage[0], storage[1], zeros, global);
}

SmallVector<ElementsAttr> ConstantOp::getStorage() {
  SmallVector<ElementsAttr> storage = {getCodes(), getScales(), getZerosAttr(),
                                       getGlobalAttr()};
  llvm::erase_if(storage, [](ElementsAttr part) { return !part; });
  return storage;
}

Calibration qnt::getDefaultCalibration(Operation *op) {
  SchemeAttr scheme;
  if (auto calibrate = dyn_cast<CalibrateOp>(op))
    scheme = calibrate.getSchemeAttr();
  else if (op->getNumResults() == 1)
    scheme = getSchemeAttr(op->getResult(0).getType());
  return scheme ? getDefaultCalibration(scheme.getValue())
                : Calibration::MinMax;
}
