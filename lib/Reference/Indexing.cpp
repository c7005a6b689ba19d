//===- Indexing.cpp - Finding an element's code and scale -----------------===//

#include "Indexing.h"

#include "SuperBlocks.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

static constexpr int powersOfThree[] = {1, 3, 9, 27, 81, 243};

CodeAccess::CodeAccess(HostTensor codes, const Scheme &scheme,
                       ArrayRef<int64_t> shape)
    : codes(std::move(codes)), scheme(scheme), value(scheme.getValueInfo()),
      units(shape, scheme.getUnitExtents(shape.size())) {}

Expected<CodeAccess> CodeAccess::create(const Scheme &scheme,
                                        ArrayRef<int64_t> shape) {
  Expected<HostTensor> codes = HostTensor::create(
      getStorageParts(scheme, shape.size()).front().getSpec(shape));
  if (!codes)
    return codes.takeError();
  if (scheme.store == StoreKind::PackedBase3)
    llvm::fill(codes->getBytes(), 1 + 3 + 9 + 27 + 81);
  return CodeAccess(*codes, scheme, shape);
}

unsigned CodeAccess::getSlot(ArrayRef<int64_t> position) const {
  if (!scheme.isPacked())
    return 0;
  size_t axis = position.size() + scheme.packedAxis;
  return position[axis] % units.cell[axis];
}

int64_t reference::linearize(ArrayRef<int64_t> position,
                             ArrayRef<int64_t> shape) {
  int64_t index = 0;
  for (auto [at, extent] : llvm::zip_equal(position, shape))
    index = index * extent + (extent == 1 ? 0 : at);
  return index;
}

std::pair<int64_t, unsigned> CodeAccess::findBit(ArrayRef<int64_t> position,
                                                 unsigned bit) const {
  Shape word(position);
  int64_t &along = word.end()[scheme.packedAxis];
  int64_t number = along * value.bits + bit;
  along = number / 32;
  return {linearize(word, codes.getShape()), number % 32};
}

int CodeAccess::get(ArrayRef<int64_t> position) const {
  uint64_t unit = 0;
  unsigned slot = 0;
  if (scheme.crossesWords()) {
    for (unsigned bit = 0; bit < value.bits; ++bit) {
      auto [word, place] = findBit(position, bit);
      unit |= (codes.getBits(word) >> place & 1) << bit;
    }
  } else {
    unit = codes.getBits(units.find(position));
    slot = getSlot(position);
  }
  if (scheme.store == StoreKind::PackedBase3)
    return int(unit) / powersOfThree[slot] % 3 - 1;
  uint64_t field = (unit >> (slot * value.bits)) % (1U << value.bits);
  return value.isSignedInteger() ? int(llvm::SignExtend64(field, value.bits))
                                 : int(field);
}

void CodeAccess::set(ArrayRef<int64_t> position, int code) {
  if (scheme.crossesWords()) {
    for (unsigned bit = 0; bit < value.bits; ++bit) {
      auto [word, place] = findBit(position, bit);
      codes.setBits(word, codes.getBits(word) | uint64_t(code >> bit & 1)
                                                    << place);
    }
    return;
  }
  int64_t index = units.find(position);
  unsigned slot = getSlot(position);
  int64_t term = code;
  if (scheme.store == StoreKind::PackedBase3)
    term *= powersOfThree[slot];
  else if (scheme.isPacked())
    term = (term & ((1 << value.bits) - 1)) << (slot * value.bits);
  codes.setBits(index, codes.getBits(index) + term);
}

bool CodeAccess::isValid(ArrayRef<int64_t> position) const {
  int64_t index = units.find(position);
  if (scheme.store == StoreKind::PackedBase3)
    return int(codes.getBits(index)) < powersOfThree[5];
  int code = get(position);
  if (scheme.store == StoreKind::Widened && codes.getInteger(index) != code)
    return false;
  return value.isFloat() || code >= value.min;
}

std::vector<BlockParameters>
reference::decodeParameters(ArrayRef<HostTensor> parameters,
                            const Scheme &scheme, ArrayRef<int64_t> shape) {
  if (scheme.hasSuperBlocks())
    return decodeSuperBlocks(parameters, scheme, shape);
  const HostTensor &scales = parameters.front();
  std::vector<BlockParameters> blocks(scales.size());
  for (auto [index, block] : llvm::enumerate(blocks)) {
    block.scale = float(getFloat(scales, index));
    if (scheme.hasGlobal())
      block.scale *= float(getFloat(parameters.back(), 0));
    if (scheme.mode == ModeKind::ZeroPoint)
      block.zero = float(parameters[1].getInteger(index));
    if (scheme.mode == ModeKind::Offset)
      block.zero = float(getFloat(parameters[1], index));
  }
  return blocks;
}

Error reference::checkShape(const HostTensor &tensor, const StoragePart &part,
                            ArrayRef<int64_t> logicalShape) {
  Shape expected = part.getSpec(logicalShape).shape;
  if (tensor.getShape() == ArrayRef(expected))
    return Error::success();
  return makeError("expected {0} of shape {1} for a tensor of shape {2}, but "
                   "got {3}",
                   part.name, formatShape(expected), formatShape(logicalShape),
                   formatShape(tensor.getShape()));
}
