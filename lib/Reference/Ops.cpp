//===- Ops.cpp - Ops that map each element on its own ---------------------===//

#include "Indexing.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

Expected<HostValue> reference::quantize(const HostTensor &source,
                                        const Scheme &scheme, Recipe recipe,
                                        const GivenParameters &given) {
  ArrayRef<int64_t> shape = source.getShape();
  auto stored = calibrate(source, scheme, recipe, given);
  if (!stored)
    return stored.takeError();
  Expected<CodeAccess> codes = CodeAccess::create(scheme, shape);
  if (!codes)
    return codes.takeError();
  std::vector<BlockParameters> parameters =
      decodeParameters(*stored, scheme, shape);
  Grid blocks(shape, scheme.getBlockExtents(shape.size()));
  forEachPosition(shape, [&](ArrayRef<int64_t> position, int64_t index) {
    codes->set(position, encodeValue(float(getFloat(source, index)),
                                     parameters[blocks.find(position)], scheme,
                                     recipe.rounding));
  });
  stored->insert(stored->begin(), codes->codes);
  return HostValue{Shape(shape), scheme, std::move(*stored)};
}

Expected<HostTensor> reference::dequantize(const HostValue &source,
                                           ElementKind element) {
  const Scheme &scheme = *source.scheme;
  Expected<HostTensor> result = HostTensor::create({source.shape, element});
  if (!result)
    return result;
  CodeAccess codes(source.parts.front(), scheme, source.shape);
  std::vector<BlockParameters> parameters = decodeParameters(
      ArrayRef(source.parts).drop_front(), scheme, source.shape);
  Grid blocks(source.shape, scheme.getBlockExtents(source.shape.size()));
  forEachPosition(source.shape, [&](ArrayRef<int64_t> position, int64_t index) {
    float value = decodeValue(codes.get(position),
                              parameters[blocks.find(position)], scheme);
    result->setBits(index, castFloat(value, element));
  });
  return result;
}

Expected<HostValue> reference::flatten(const HostValue &source) {
  if (!source.scheme || !source.scheme->hasSuperBlocks())
    return source;
  const Scheme &scheme = *source.scheme;
  HostValue flat{source.shape, scheme.flatten(), {source.parts[0]}};
  std::vector<BlockParameters> blocks = decodeParameters(
      ArrayRef(source.parts).drop_front(), scheme, source.shape);
  for (Plane plane : getBlockPlanes(*flat.scheme)) {
    if (plane == Plane::Zeros && scheme.mode == ModeKind::ZeroPoint) {
      flat.parts.push_back(source.parts[2]);
      continue;
    }
    Expected<HostTensor> floats = HostTensor::create(
        {getScalesShape(*flat.scheme, source.shape), ElementKind::F32});
    if (!floats)
      return floats.takeError();
    for (auto [index, block] : llvm::enumerate(blocks))
      floats->setBits(
          index, castFloat(plane == Plane::Scales ? block.scale : block.zero,
                           ElementKind::F32));
    flat.parts.push_back(*floats);
  }
  return flat;
}

Expected<HostValue> reference::assemble(const Scheme &scheme,
                                        ArrayRef<int64_t> shape,
                                        ArrayRef<HostTensor> parts) {
  if (!countElements(shape))
    return makeError("expected sizes of 0 or more that fit in memory, but got "
                     "{0}",
                     formatShape(shape));
  for (auto [tensor, part] :
       llvm::zip_equal(parts, getStorageParts(scheme, shape.size())))
    if (Error error = checkShape(tensor, part, shape))
      return error;
  return HostValue{Shape(shape), scheme, llvm::to_vector<2>(parts)};
}

Expected<HostValue> reference::changeStore(const HostValue &source,
                                           const Scheme &scheme) {
  CodeAccess from(source.parts.front(), *source.scheme, source.shape);
  Expected<CodeAccess> to = CodeAccess::create(scheme, source.shape);
  if (!to)
    return to.takeError();
  forEachPosition(source.shape, [&](ArrayRef<int64_t> position, int64_t) {
    to->set(position, from.get(position));
  });
  HostValue result{source.shape, scheme, source.parts};
  result.parts.front() = to->codes;
  return result;
}

Error reference::checkCodes(const HostTensor &tensor, const Scheme &scheme,
                            ArrayRef<int64_t> shape) {
  const ValueInfo &info = scheme.getValueInfo();
  bool usesEveryCode = info.isFloat() || info.max != -info.min;
  if (usesEveryCode && scheme.store != StoreKind::Widened)
    return Error::success();
  CodeAccess codes(tensor, scheme, shape);
  std::optional<Shape> bad;
  forEachPosition(shape, [&](ArrayRef<int64_t> position, int64_t) {
    if (!bad && !codes.isValid(position))
      bad.emplace(position);
  });
  if (!bad)
    return Error::success();
  return makeError("the code of element {0} is no value of {1} in store {2}; "
                   "use codes for {3} to {4}",
                   formatShape(*bad), stringifyEnum(scheme.value),
                   stringifyEnum(scheme.store), int(info.min), int(info.max));
}

Expected<HostTensor> reference::cast(const HostTensor &source,
                                     ElementKind element) {
  Expected<HostTensor> result =
      HostTensor::create({source.getSpec().shape, element});
  for (int64_t i = 0; result && i < source.size(); ++i)
    result->setBits(i, castFloat(getFloat(source, i), element));
  return result;
}

Expected<HostTensor> reference::fill(const HostTensor &value, TensorSpec spec) {
  uint64_t bits = getInfo(spec.element).format
                      ? castFloat(getFloat(value, 0), spec.element)
                      : value.getBits(0);
  Expected<HostTensor> result = HostTensor::create(std::move(spec));
  for (int64_t i = 0; result && i < result->size(); ++i)
    result->setBits(i, bits);
  return result;
}
