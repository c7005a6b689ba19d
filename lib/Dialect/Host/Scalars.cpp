//===- Scalars.cpp - Scalars as the types that C and kernels have ---------===//

#include "Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/BuiltinOps.h"

using namespace mlir;
using namespace mlir::qnt;

Type qnt::getPassedType(Type scalar) {
  if (scalar.isIndex() || scalar.isF32() || scalar.isF64())
    return scalar;
  return IntegerType::get(scalar.getContext(),
                          llvm::alignTo(scalar.getIntOrFloatBitWidth(), 8));
}

/// Between types of one width. `arith` knows no signed or unsigned integers.
static Value reinterpret(ImplicitLocOpBuilder &builder, Value value,
                         Type type) {
  if (isa<FloatType>(type) || isa<FloatType>(value.getType()))
    return builder.createOrFold<arith::BitcastOp>(type, value);
  return UnrealizedConversionCastOp::create(builder, type, value).getResult(0);
}

Value qnt::toPassed(ImplicitLocOpBuilder &builder, Value scalar) {
  Type passed = getPassedType(scalar.getType());
  if (passed == scalar.getType())
    return scalar;
  Type bits = builder.getIntegerType(scalar.getType().getIntOrFloatBitWidth());
  scalar = reinterpret(builder, scalar, bits);
  return bits == passed ? scalar
                        : builder.createOrFold<arith::ExtUIOp>(passed, scalar);
}

Value qnt::fromPassed(ImplicitLocOpBuilder &builder, Value passed,
                      Type scalar) {
  if (passed.getType() == scalar)
    return passed;
  Type bits = builder.getIntegerType(scalar.getIntOrFloatBitWidth());
  if (bits != passed.getType())
    passed = builder.createOrFold<arith::TruncIOp>(bits, passed);
  return reinterpret(builder, passed, scalar);
}
