//===- Extents.cpp - Shapes as index values -------------------------------===//

#include "Extents.h"

#include "HostOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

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
    else if (isa<MemRefType>(tensor.getType()))
      extents.push_back(memref::DimOp::create(builder, tensor, axis));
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
  auto divideUp = [&](Value number, int64_t divisor) {
    Value padded = builder.createOrFold<arith::AddIOp>(
        number, constant(builder, divisor - 1));
    return builder.createOrFold<arith::DivUIOp>(padded,
                                                constant(builder, divisor));
  };
  for (const StorageExtent &extent : part.extents) {
    if (!extent.axis || extent.divisor == wholeAxis) {
      extents.push_back(
          constant(builder, extent.axis ? extent.count(1) : extent.divisor));
      continue;
    }
    Value count = divideUp(logical[*extent.axis], extent.divisor);
    if (extent.numerator != extent.denominator)
      count = divideUp(builder.createOrFold<arith::MulIOp>(
                           count, constant(builder, extent.numerator)),
                       extent.denominator);
    extents.push_back(count);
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

static void requireThat(ImplicitLocOpBuilder &builder, const Twine &claim,
                        Value holds, Value actual, Value expected) {
  if (getConstantIntValue(holds).value_or(0) == 0)
    HostRequireOp::create(builder, holds, claim.str(), actual, expected);
}

void qnt::require(ImplicitLocOpBuilder &builder, const Twine &claim,
                  arith::CmpIPredicate predicate, Value actual,
                  Value expected) {
  requireThat(builder, claim,
              builder.createOrFold<arith::CmpIOp>(predicate, actual, expected),
              actual, expected);
}

void qnt::requireMultiple(ImplicitLocOpBuilder &builder, const Twine &subject,
                          Value actual, int64_t multiple) {
  Value divisor = constant(builder, multiple);
  Value holds = builder.createOrFold<arith::CmpIOp>(
      arith::CmpIPredicate::eq,
      builder.createOrFold<arith::RemSIOp>(actual, divisor),
      constant(builder, 0));
  requireThat(builder, subject + " must be a multiple of", holds, actual,
              divisor);
}

Value qnt::multiply(ImplicitLocOpBuilder &builder, ValueRange extents) {
  Value product = constant(builder, 1);
  for (Value extent : extents)
    product = builder.createOrFold<arith::MulIOp>(product, extent);
  return product;
}

Value qnt::unlessOne(ImplicitLocOpBuilder &builder, Value extent, Value other) {
  Value isOne = builder.createOrFold<arith::CmpIOp>(
      arith::CmpIPredicate::eq, extent, constant(builder, 1));
  return builder.createOrFold<arith::SelectOp>(isOne, other, extent);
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

void qnt::requireWithin(ImplicitLocOpBuilder &builder, const Twine &subject,
                        Value offset, Value size, Value step, Value extent) {
  using arith::CmpIPredicate;
  Value zero = constant(builder, 0), one = constant(builder, 1);
  requireNotNegative(builder, subject + ": the size", size);
  Value isEmpty =
      builder.createOrFold<arith::CmpIOp>(CmpIPredicate::eq, size, zero);
  auto unlessEmpty = [&](Value value, Value otherwise) {
    return builder.createOrFold<arith::SelectOp>(isEmpty, otherwise, value);
  };
  requireNotNegative(builder, subject + ": the offset",
                     unlessEmpty(offset, zero));
  require(builder, subject + ": the offset must be under", CmpIPredicate::slt,
          unlessEmpty(offset, constant(builder, -1)), extent);

  // Dividing the room by the step can't overflow, as finding the end could.
  Value walksBack =
      builder.createOrFold<arith::CmpIOp>(CmpIPredicate::slt, step, zero);
  Value after = builder.createOrFold<arith::SubIOp>(
      builder.createOrFold<arith::SubIOp>(extent, one), offset);
  Value room = builder.createOrFold<arith::SelectOp>(walksBack, offset, after);
  Value stride = builder.createOrFold<arith::SelectOp>(
      walksBack, builder.createOrFold<arith::SubIOp>(zero, step), step);
  Value most = builder.createOrFold<arith::AddIOp>(
      builder.createOrFold<arith::DivUIOp>(
          room, builder.createOrFold<arith::MaxUIOp>(stride, one)),
      one);
  Value stays =
      builder.createOrFold<arith::CmpIOp>(CmpIPredicate::eq, step, zero);
  most = builder.createOrFold<arith::SelectOp>(stays, size, most);
  require(builder, subject + ": the size must be at most", CmpIPredicate::sle,
          size, unlessEmpty(most, zero));
}

Value ValueAlgebra::unify(Value actual, Value expected,
                          const Twine &subject) const {
  if (!context.empty())
    requireEqual(builder, context + subject, actual, expected);
  return getConstantIntValue(expected) ? expected : actual;
}

Value ValueAlgebra::expand(Value from, Value to, const Twine &subject) const {
  if (!context.empty())
    unify(unlessOne(builder, from, to), to, subject);
  return to;
}

Value ValueAlgebra::broadcast(Value a, Value b, const Twine &subject) const {
  return expand(b, unlessOne(builder, a, b), subject);
}

Value ValueAlgebra::add(Value a, Value b) const {
  return builder.createOrFold<arith::AddIOp>(a, b);
}
