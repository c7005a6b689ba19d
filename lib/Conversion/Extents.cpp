//===- Extents.cpp - Shapes as index values -------------------------------===//

#include "Extents.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Dialect/IR/InternalOps.h"

using namespace mlir;
using namespace mlir::qnt;

static Value constant(ImplicitLocOpBuilder &builder, int64_t value) {
  return arith::ConstantIndexOp::create(builder, value);
}

Extents qnt::getExtents(ImplicitLocOpBuilder &builder, Value tensor) {
  Extents extents;
  for (auto [axis, extent] :
       llvm::enumerate(getLogicalShape(tensor.getType()))) {
    if (extent != dynamicExtent)
      extents.push_back(constant(builder, extent));
    else if (isa<QuantizedTensorType>(tensor.getType()))
      extents.push_back(
          DimOp::create(builder, builder.getIndexType(), tensor, axis));
    else
      extents.push_back(tensor::DimOp::create(builder, tensor, axis));
  }
  return extents;
}

Extents qnt::getExtents(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape,
                        ValueRange sizes) {
  Extents extents;
  auto size = sizes.begin();
  for (int64_t extent : shape)
    extents.push_back(extent == dynamicExtent ? *size++
                                              : constant(builder, extent));
  return extents;
}

Extents qnt::getExtents(ImplicitLocOpBuilder &builder, const StoragePart &part,
                        ValueRange logical) {
  Extents extents;
  for (auto [axis, divisor] : part.extents) {
    if (!axis || divisor == wholeAxis) {
      extents.push_back(constant(builder, axis ? 1 : divisor));
      continue;
    }
    Value padded = builder.createOrFold<arith::AddIOp>(
        logical[*axis], constant(builder, divisor - 1));
    extents.push_back(builder.createOrFold<arith::DivUIOp>(
        padded, constant(builder, divisor)));
  }
  return extents;
}

Extents qnt::getDynamic(ArrayRef<int64_t> shape, ValueRange extents) {
  Extents dynamic;
  for (auto [known, extent] : llvm::zip_equal(shape, extents))
    if (known == dynamicExtent)
      dynamic.push_back(extent);
  return dynamic;
}

static void require(ImplicitLocOpBuilder &builder, const Twine &claim,
                    arith::CmpIPredicate predicate, Value actual,
                    Value expected) {
  Value holds =
      builder.createOrFold<arith::CmpIOp>(predicate, actual, expected);
  if (getConstantIntValue(holds).value_or(0) == 0)
    HostRequireOp::create(builder, holds, claim.str(), actual, expected);
}

void qnt::requireEqual(ImplicitLocOpBuilder &builder, const Twine &subject,
                       Value actual, Value expected) {
  require(builder, subject + " must be", arith::CmpIPredicate::eq, actual,
          expected);
}

void qnt::requireNotNegative(ImplicitLocOpBuilder &builder,
                             const Twine &subject, Value actual) {
  require(builder, subject + " must be at least", arith::CmpIPredicate::sge,
          actual, constant(builder, 0));
}
