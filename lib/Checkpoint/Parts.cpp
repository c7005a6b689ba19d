//===- Parts.cpp - Storage tensors from the tensors of a file -------------===//

#include "Format/Rules.h"
#include "Layers.h"
#include "Reference/Numbers.h"
#include "Reference/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

PartReader qnt::keep(const HostTensor &tensor) {
  return [tensor](const TensorSpec &spec) -> Expected<HostTensor> {
    HostTensor part = tensor.view(spec);
    if (part.getBytes().size() != tensor.getBytes().size())
      return makeError("expected storage of shape {0}, but found {1}",
                       formatShape(spec.shape), formatShape(tensor.getShape()));
    return part.aligned();
  };
}

PartReader qnt::compute(std::function<void(HostTensor &)> fill) {
  return [fill = std::move(fill)](const TensorSpec &spec) {
    Expected<HostTensor> part = HostTensor::create(spec);
    if (part && part->size() != 0)
      fill(*part);
    return part;
  };
}

PartReader qnt::transpose(const HostTensor &matrix) {
  return compute([matrix](HostTensor &part) {
    constexpr int64_t tile = 16;
    int64_t rows = matrix.getShape()[0], columns = matrix.getShape()[1];
    for (int64_t first = 0; first < rows; first += tile)
      for (int64_t column = 0; column < columns; ++column)
        for (int64_t row = first; row < std::min(first + tile, rows); ++row)
          part.setBits(column * rows + row,
                       matrix.getBits(row * columns + column));
  });
}

PartReader qnt::widenScalar(const HostTensor &tensor, bool inverts) {
  return compute([=](HostTensor &part) {
    auto value = float(reference::getFloat(tensor, 0));
    part.setBits(0, llvm::bit_cast<uint32_t>(inverts ? 1 / value : value));
  });
}

/// The full check is slow, and few values have a code that they don't use.
static bool mayHoldBadCode(const HostValue &value) {
  const Scheme &scheme = *value.scheme;
  ArrayRef<char> bytes = value.parts[0].getBytes();
  const ValueInfo &info = scheme.getValueInfo();
  if (scheme.store == StoreKind::PackedBase3)
    return llvm::any_of(bytes, [](char byte) { return uint8_t(byte) > 242; });
  if (scheme.store == StoreKind::Widened)
    return true;
  if (!info.isSignedInteger() || info.min != -info.max)
    return false;
  unsigned least = 1 << (info.bits - 1), found = 0;
  for (unsigned shift = 0; shift < 8; shift += info.bits)
    for (char byte : bytes)
      found |= (uint8_t(byte) >> shift & (2 * least - 1)) == least;
  return found;
}

Error qnt::checkStoredCodes(const HostValue &value) {
  return mayHoldBadCode(value)
             ? reference::checkCodes(value.parts[0], *value.scheme, value.shape)
             : Error::success();
}

Error qnt::define(Entry &entry, StringRef format, ArrayRef<int64_t> shape,
                  const Scheme &scheme, ArrayRef<PartReader> parts) {
  if (Error error = checkShape(shape))
    return error;
  if (Error error = checkScheme(scheme))
    return error;
  if (Error error = checkRank(scheme, int64_t(shape.size())))
    return error;
  entry.format = format;
  entry.shape = Shape(shape);
  entry.scheme = scheme.normalize();
  entry.load = [empty = HostValue{entry.shape, entry.scheme, {}},
                specs = entry.getParts(),
                readers = parts.vec()]() -> Expected<HostValue> {
    HostValue value = empty;
    for (auto [reader, spec] : llvm::zip_equal(readers, specs)) {
      Expected<HostTensor> part = reader(spec);
      if (!part)
        return part.takeError();
      value.parts.push_back(*part);
    }
    if (Error error = checkStoredCodes(value))
      return error;
    return value;
  };
  return Error::success();
}

Expected<Scheme> qnt::makeScheme(ValueKind value, ArrayRef<int64_t> block,
                                 const StoredTensor &scales) {
  Scheme scheme;
  scheme.value = value;
  scheme.level = block.empty() ? LevelKind::Tensor : LevelKind::Block;
  scheme.block = Shape(block);
  ElementKind element =
      scales.type == "U8" ? ElementKind::F8E8M0FNU : scales.tensor.getElement();
  for (unsigned kind = 0; kind <= getMaxEnumValForScaleKind(); ++kind) {
    scheme.scale = ScaleKind(kind);
    if (!getIntegerInfo(scheme.scale) &&
        getElementKind(scheme.scale) == element)
      return scheme;
  }
  return makeError("expected scales of F32, F16, BF16, E4M3 or E8M0, but found "
                   "{0}",
                   escapeName(scales.type));
}

Expected<Scheme> qnt::makeIntegerScheme(int64_t bits, bool isSigned,
                                        ArrayRef<int64_t> block,
                                        const StoredTensor &scales) {
  std::optional<ValueKind> value = symbolizeValueKind(
      llvm::formatv(isSigned ? "q{0}f" : "u{0}", bits).str());
  if (!value)
    return makeError("its codes have {0} bits, and no value type does; use a "
                     "checkpoint of 2 to 6 or of 8 bits",
                     bits);
  Expected<Scheme> scheme = makeScheme(*value, block, scales);
  if (scheme && 32 % bits != 0)
    scheme->store = StoreKind::PackedBits;
  return scheme;
}

Expected<int64_t> qnt::inferBlock(int64_t extent, int64_t groups,
                                  ArrayRef<int64_t> stated) {
  if (groups == extent && extent != 1)
    return 1;
  int64_t best = 0;
  for (int64_t block : stated)
    if (block > 0 && countGroups(extent, block) == groups &&
        (best == 0 || extent % block == 0))
      best = block;
  if (best != 0)
    return best;
  if (groups == 1)
    return extent == 1 ? 1 : wholeAxis;
  if (groups > 0 && extent > 0 && extent % groups == 0)
    return extent / groups;
  return makeError("{0} scales don't divide an axis of {1}; put the model's "
                   "config.json, with its block size, beside the file",
                   groups, extent);
}
