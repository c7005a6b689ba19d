//===- StorageBuilder.cpp - Replacing one op by storage ops ---------------===//

#include "StorageBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qnt;

Value StorageBuilder::getIndex(int64_t value) {
  return arith::ConstantIndexOp::create(*this, value);
}

Values StorageBuilder::getValues(ArrayRef<OpFoldResult> numbers) {
  return getValueOrCreateConstantIndexOp(*this, getLoc(), numbers);
}

Values StorageBuilder::getParts(Value tensor) {
  if (!isa<QuantizedTensorType>(tensor.getType()))
    return {tensor};
  return DisassembleOp::create(*this, tensor).getResults();
}

Value StorageBuilder::allocate(ValueRange extents, Type element) {
  Shape shape = getKnownShape(extents);
  return bufferization::AllocTensorOp::create(
      *this, RankedTensorType::get(shape, element), getDynamic(shape, extents));
}

Values StorageBuilder::allocateParts(Type type, ValueRange logical) {
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  if (!quantized)
    return {allocate(logical, cast<ShapedType>(type).getElementType())};
  return llvm::map_to_vector<4>(
      quantized.getStorageParts(),
      [&](const StoragePart &part) { return allocate(part, logical); });
}

Value StorageBuilder::allocate(const StoragePart &part, ValueRange logical) {
  return allocate(getExtents(*this, part, logical),
                  getElementType(getContext(), part.element));
}

std::string StorageBuilder::describe(const Twine &subject) const {
  std::string text = op->getName().getStringRef().str();
  if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
    text += " on line " + std::to_string(place.getLine());
  return (text + ": " + subject).str();
}

Extents StorageBuilder::refine(Extents extents, ArrayRef<int64_t> shape,
                               const Twine &of) {
  for (auto [axis, extent, known] : llvm::enumerate(extents, shape)) {
    if (known == dynamicExtent)
      continue;
    Value expected = getIndex(known);
    requireEqual(*this, describe("extent " + Twine(axis) + " of " + of), extent,
                 expected);
    extent = expected;
  }
  return extents;
}

Extents StorageBuilder::checkSizes(ValueRange sizes) {
  for (Value size : sizes)
    requireNotNegative(*this, describe("a size"), size);
  Extents extents =
      getExtents(*this, getLogicalShape(op->getResult(0).getType()), sizes);
  // Keeps the size in bytes from overflowing.
  Value room = getIndex(INT64_MAX / 16);
  for (Value extent : sizes.empty() ? Extents() : extents) {
    require(*this, describe("a size must be at most"),
            arith::CmpIPredicate::sle, extent, room);
    room = createOrFold<arith::DivUIOp>(
        room, createOrFold<arith::MaxUIOp>(extent, getIndex(1)));
  }
  return extents;
}

void StorageBuilder::check(Value tensor, const StoragePart &part,
                           ValueRange logical) {
  Extents actual = getExtents(*this, tensor);
  for (auto [axis, expected] :
       llvm::enumerate(getExtents(*this, part, logical)))
    requireEqual(*this,
                 describe("extent " + Twine(axis) + " of the " + part.name),
                 actual[axis], expected);
}

Value StorageBuilder::castTo(Type type, Value tensor) {
  // Two static shapes differ only after a check that always fails.
  if (!tensor::CastOp::areCastCompatible(tensor.getType(), type)) {
    auto ranked = cast<RankedTensorType>(type);
    tensor = tensor::CastOp::create(
        *this, ranked.clone(Shape(ranked.getRank(), dynamicExtent)), tensor);
  }
  return tensor.getType() == type ? tensor
                                  : tensor::CastOp::create(*this, type, tensor);
}

Value StorageBuilder::join(Type type, ValueRange parts, ValueRange logical) {
  auto quantized = dyn_cast<QuantizedTensorType>(type);
  if (!quantized)
    return castTo(type, parts[0]);
  Values storage;
  for (auto [partType, part] : llvm::zip(quantized.getStorageTypes(), parts))
    storage.push_back(castTo(partType, part));
  return AssembleOp::create(*this, quantized, storage,
                            getDynamic(quantized.getShape(), logical));
}

void StorageBuilder::replace(ValueRange results) {
  op->replaceAllUsesWith(results);
  op->erase();
}

void StorageBuilder::replace(ValueRange parts, ValueRange logical) {
  replaceDims(op->getResult(0), logical);
  replace(join(op->getResult(0).getType(), parts, logical));
}

void qnt::replaceDims(Value tensor, ValueRange extents) {
  for (Operation *user : llvm::make_early_inc_range(tensor.getUsers()))
    if (auto dim = dyn_cast<tensor::DimOp>(user))
      if (uint64_t axis = dim.getConstantIndex().value_or(-1);
          axis < extents.size() &&
          !llvm::is_contained(extents, dim.getResult()))
        StorageBuilder(dim).replace(extents[axis]);
}
