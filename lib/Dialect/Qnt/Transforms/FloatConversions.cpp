//===- FloatConversions.cpp - Floats in a wider or narrower type ----------===//

#include "FloatConversions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

Value qnt::convertFloats(OpBuilder &builder, Location loc, Value value,
                         Type element) {
  Type from = getElementTypeOrSelf(value);
  if (from == element)
    return value;
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type && from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(builder, loc, element, value);
  if (!type)
    return arith::TruncFOp::create(builder, loc, element, value);
  Value empty = tensor::EmptyOp::create(
      builder, loc, tensor::getMixedSizes(builder, loc, value), element,
      type.getEncoding());
  auto generic = linalg::GenericOp::create(
      builder, loc, empty.getType(), value, empty,
      SmallVector<AffineMap>(2, builder.getMultiDimIdentityMap(type.getRank())),
      SmallVector<utils::IteratorType>(type.getRank(),
                                       utils::IteratorType::parallel),
      [&](OpBuilder &body, Location, ValueRange elements) {
        linalg::YieldOp::create(body, loc,
                                convertFloats(body, loc, elements[0], element));
      });
  // The sizes may have folded into a more static type.
  return builder.createOrFold<tensor::CastOp>(loc, type.clone(element),
                                              generic.getResult(0));
}
