//===- InputTransforms.cpp - Layers that change their inputs first --------===//

#include "InputTransforms.h"

#include "Reference/Numbers.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/StringSet.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

/// The one tensor of a plain entry, with an element for each of the inputs.
static Expected<HostTensor> loadVector(const Entry &entry, int64_t sizeK,
                                       bool isFloat) {
  if (!entry.refusal.empty() || entry.scheme || entry.shape != Shape{sizeK} ||
      getInfo(entry.element).format.has_value() != isFloat)
    return makeError("expected '{0}' to be {1} {2}; the file is corrupt",
                     escapeName(entry.name), sizeK,
                     isFloat ? "floats" : "integers");
  Expected<HostValue> value = entry.load();
  if (!value)
    return value.takeError();
  return value->parts[0];
}

static Expected<std::vector<int64_t>>
loadOrder(const std::optional<Entry> &entry, int64_t sizeK) {
  std::vector<int64_t> order(sizeK);
  std::iota(order.begin(), order.end(), 0);
  if (!entry)
    return order;
  Expected<HostTensor> given = loadVector(*entry, sizeK, /*isFloat=*/false);
  if (!given)
    return given.takeError();
  llvm::BitVector isSeen(sizeK);
  for (int64_t &k : order) {
    k = given->getInteger(k);
    if (k < 0 || k >= sizeK || isSeen[k])
      return makeError("'{0}' is no permutation; the file is corrupt",
                       escapeName(entry->name));
    isSeen.set(k);
  }
  return order;
}

static Expected<HostValue> join(const Entry &weight,
                                const std::optional<Entry> &orderEntry,
                                const std::optional<Entry> &scaleEntry) {
  int64_t sizeK = weight.shape.back();
  Expected<std::vector<int64_t>> order = loadOrder(orderEntry, sizeK);
  if (!order)
    return order.takeError();
  std::vector<float> factors(sizeK, 1);
  if (scaleEntry) {
    Expected<HostTensor> scales =
        loadVector(*scaleEntry, sizeK, /*isFloat=*/true);
    if (!scales)
      return scales.takeError();
    for (int64_t k = 0; k < sizeK; ++k)
      factors[k] = float(reference::getFloat(*scales, k));
  }
  Expected<HostValue> source = weight.load();
  if (!source)
    return source;
  Expected<HostTensor> whole = HostTensor::create(source->parts[0].getSpec());
  if (!whole)
    return whole.takeError();
  for (int64_t row = 0; row < whole->size(); row += sizeK) {
    for (auto [place, k] : llvm::enumerate(*order)) {
      auto value = llvm::bit_cast<float>(
          uint32_t(source->parts[0].getBits(row + int64_t(place))));
      whole->setBits(row + k, llvm::bit_cast<uint32_t>(value * factors[k]));
    }
  }
  return HostValue::plain(*whole);
}

void qnt::joinInputTransforms(std::vector<Entry> &entries) {
  llvm::StringMap<const Entry *> byName;
  for (const Entry &entry : entries)
    byName[entry.name] = &entry;
  llvm::StringSet<> joined;
  for (Entry &entry : entries) {
    StringRef prefix = entry.name;
    if (!prefix.consume_back(transformedWeightName) || entry.scheme ||
        !entry.refusal.empty() || entry.element != ElementKind::F32 ||
        entry.shape.size() != 2 || byName.contains((prefix + "weight").str()))
      continue;
    auto take = [&](StringRef suffix) -> std::optional<Entry> {
      const Entry *found = byName.lookup((prefix + suffix).str());
      if (!found)
        return std::nullopt;
      joined.insert(found->name);
      return *found;
    };
    std::optional<Entry> order = take(inputOrderName),
                         scale = take(inputScaleName);
    if (!order && !scale)
      continue;
    entry.load = [weight = entry, order, scale] {
      return join(weight, order, scale);
    };
    entry.name = (prefix + "weight").str();
  }
  llvm::erase_if(
      entries, [&](const Entry &entry) { return joined.contains(entry.name); });
}
