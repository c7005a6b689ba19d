//===- Materialize.cpp - Values that are computed at compile time ---------===//

#include "Materialize.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "qnt/Dialect/IR/Constants.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Reference/Loss.h"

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

void qnt::warnOfOutliers(Location loc, const HostTensor &source,
                         const HostValue &result) {
  int64_t lost = reference::countLostBlocks(source, result);
  if (lost == 0 || !result.scheme)
    return;
  Scheme keeping = *result.scheme;
  keeping.level = LevelKind::Block;
  keeping.scale = ScaleKind::BF16;
  emitWarning(loc)
      << lost << " of " << result.parts[1].size()
      << " blocks become all zeros, because an outlier makes the global scale "
         "too large for them; "
      << SchemeAttr::get(loc.getContext(), keeping) << " would keep them";
}
