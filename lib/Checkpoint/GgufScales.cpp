//===- GgufScales.cpp - GGUF tensors that change a weight's values --------===//

#include "GgufScales.h"

#include "Format/Rules.h"
#include "GgufTypes.h"
#include "Reference/Numbers.h"
#include "Reference/Ops.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::qnt;

static std::string getScaleName(StringRef weight) {
  weight.consume_back(".weight");
  return (weight + ".scale").str();
}

/// `suffix` is what follows the last dot of the name of `other`.
static bool changesValues(const Entry &weight, const Entry &other,
                          StringRef suffix) {
  // These quantize activations and the cache of keys and values.
  static constexpr StringLiteral unrelated[] = {"input_scale", "output_scale",
                                                "k_scale", "v_scale"};
  static const llvm::Regex related("scale|zero|offset|absmax|g_idx");
  StringRef name = weight.name;
  if (!weight.scheme && weight.shape.size() < 2)
    return false;
  // We write the global scale of NVFP4 under any name.
  if (!name.ends_with(".weight")) {
    const GgufType *type = findGgufType(weight);
    return suffix == "scale" && type && type->name == "NVFP4";
  }
  // Gemma 4 has a learned factor for each input of its router.
  if (suffix == "scale" && name.ends_with("ffn_gate_inp.weight") &&
      other.shape == Shape{weight.shape.back()})
    return false;
  return related.match(suffix) && !llvm::is_contained(unrelated, suffix);
}

std::vector<Companion> qnt::findGgufCompanions(ArrayRef<Entry> tensors) {
  llvm::StringMap<size_t> indices;
  for (auto [index, tensor] : llvm::enumerate(tensors))
    indices[tensor.name] = index;
  std::vector<Companion> companions;
  for (auto [index, tensor] : llvm::enumerate(tensors)) {
    auto [stem, suffix] = StringRef(tensor.name).rsplit('.');
    for (const std::string &name : {(stem + ".weight").str(), stem.str()}) {
      auto weight = indices.find(name);
      if (weight != indices.end() &&
          changesValues(tensors[weight->second], tensor, suffix)) {
        companions.push_back({weight->second, index});
        break;
      }
    }
  }
  return companions;
}

/// One factor, if it holds for the whole weight, or else one for each expert.
static Expected<std::vector<double>> readFactors(const Entry &weight,
                                                 const Entry &scale) {
  std::string name = escapeName(scale.name);
  if (scale.name != getScaleName(weight.name))
    return makeError("'{0}' may change its values in a way that we don't know; "
                     "convert the model that it was made from",
                     name);
  if (!scale.refusal.empty() || scale.scheme || !getInfo(scale.element).format)
    return makeError("expected '{0}' to be floats, but found {1}", name,
                     scale.format);
  int64_t count = countElements(scale.shape).value_or(0);
  if (count != 1 &&
      (count == 0 || weight.shape.size() != 3 || count != weight.shape[0]))
    return makeError("expected '{0}' to hold one scale, or one for each expert "
                     "of {1}, but its shape is {2}",
                     name, formatShape(weight.shape), formatShape(scale.shape));
  Expected<HostValue> value = scale.load();
  if (!value)
    return value.takeError();
  std::vector<double> factors(count);
  for (int64_t index = 0; index < count; ++index)
    factors[index] = reference::getFloat(value->parts[0], index);
  if (llvm::all_equal(factors))
    factors.resize(1);
  return factors;
}

/// Each of the equal parts of `source`, times its factor. A `source` of rank 0
/// is repeated to fill `spec`.
static Expected<HostTensor> multiplyParts(const HostTensor &source,
                                          ArrayRef<double> factors,
                                          const TensorSpec &spec) {
  Expected<HostTensor> result = HostTensor::create(spec);
  if (!result)
    return result;
  int64_t length = result->size() / int64_t(factors.size());
  bool isFloat = getInfo(source.getElement()).format.has_value();
  for (int64_t index = 0; index < result->size(); ++index) {
    int64_t from = source.getShape().empty() ? 0 : index;
    double value = isFloat ? reference::getFloat(source, from)
                           : double(source.getInteger(from));
    value *= factors[index / length];
    result->setBits(index, spec.element == ElementKind::F64
                               ? llvm::bit_cast<uint64_t>(value)
                               : llvm::bit_cast<uint32_t>(float(value)));
  }
  return result;
}

/// With a global scale where the scheme can have one. Otherwise the factors go
/// into the scales, which are widened for it.
static Scheme getScaledScheme(Scheme scheme, size_t factors) {
  if (scheme.hasSuperBlocks()) {
    scheme.globalScale = ScaleKind::F32;
    return scheme;
  }
  Scheme twoLevels = scheme;
  twoLevels.level = LevelKind::BlockTensor;
  twoLevels.globalScale = ScaleKind::F32;
  if (factors == 1 && !errorToBool(checkScheme(twoLevels)))
    return twoLevels;
  scheme.scale = ScaleKind::F32;
  if (factors > 1 && scheme.level == LevelKind::Tensor) {
    scheme.level = LevelKind::Block;
    scheme.block = {wholeAxis, wholeAxis};
  }
  return scheme;
}

static void applyFactors(Entry &weight, const std::vector<double> &factors) {
  if (weight.scheme)
    weight.scheme = getScaledScheme(*weight.scheme, factors.size());
  else if (weight.element != ElementKind::F64)
    weight.element = ElementKind::F32;
  weight.load = [factors, load = weight.load, scheme = weight.scheme,
                 specs = weight.getParts()]() -> Expected<HostValue> {
    Expected<HostValue> value = load();
    if (!value)
      return value;
    value->scheme = scheme;
    if (scheme && scheme->hasGlobal()) {
      Expected<HostTensor> global = HostTensor::create(specs.back());
      if (!global)
        return global.takeError();
      global->setBits(0, llvm::bit_cast<uint32_t>(float(factors[0])));
      value->parts.push_back(*global);
      return value;
    }
    // No GGUF type has zero points, so all floats are multiplied.
    size_t integers = !scheme ? 0 : scheme->hasSuperBlocks() ? 2 : 1;
    for (auto [part, spec] :
         llvm::drop_begin(llvm::zip_equal(value->parts, specs), integers))
      if (Error error = multiplyParts(part, factors, spec).moveInto(part))
        return error;
    return value;
  };
}

void qnt::joinGgufScales(std::vector<Entry> &entries) {
  llvm::StringSet<> joined;
  for (Companion companion : findGgufCompanions(entries)) {
    Entry &weight = entries[companion.weight];
    const Entry &scale = entries[companion.tensor];
    joined.insert(scale.name);
    if (!weight.refusal.empty()) {
      weight.refuse(weight.refusal + "; it also has '" +
                    escapeName(scale.name) + "'");
      continue;
    }
    Expected<std::vector<double>> factors = readFactors(weight, scale);
    if (!factors) {
      weight.refuse(toString(factors.takeError()));
      continue;
    }
    applyFactors(weight, *factors);
    weight.blocksScale = std::make_shared<Entry>(scale);
  }
  llvm::erase_if(
      entries, [&](const Entry &entry) { return joined.contains(entry.name); });
}

std::optional<Entry> qnt::getGgufScale(const Entry &weight) {
  bool isCopied = !weight.blocks.empty();
  if (isCopied && weight.blocksScale)
    return *weight.blocksScale;
  if (isCopied || !weight.scheme || !weight.scheme->hasGlobal())
    return std::nullopt;
  Entry scale;
  scale.name = getScaleName(weight.name);
  scale.shape = {
      weight.shape.size() == 3 ? std::max<int64_t>(weight.shape[0], 1) : 1};
  return scale;
}
