//===- Leftovers.cpp - Tensors of a layer that no importer took -----------===//

#include "Leftovers.h"

#include "InputTransforms.h"

using namespace mlir;
using namespace mlir::qnt;

/// Whether a tensor with this last part of its name leaves the weights beside
/// it alone: a bias, or a scale for activations or for the attention cache.
static bool isHarmless(StringRef suffix) {
  return llvm::is_contained(
      {"bias", "e_score_correction_bias", "activation_scale", "input_scale",
       "input_scale_ub", "input_global_scale", "input_zero_point",
       "output_scale", "output_zero_point", "k_scale", "v_scale", "q_scale",
       "kv_scale", "prob_scale", "k_zero_point", "v_zero_point", "k_bias",
       "v_bias"},
      suffix);
}

static bool isWeight(StringRef name) {
  return name == "weight" || name.ends_with(".weight");
}

static std::string describe(StringRef leftover) {
  if (leftover.empty())
    return "";
  return "its layer also has '" + escapeName(leftover) +
         "', which isn't applied and may change what the weights mean; use a "
         "checkpoint made without it";
}

Leftovers::Leftovers(const StoredTensors &tensors, const Config &config,
                     const llvm::StringSet<> &taken)
    : config(config), taken(taken) {
  for (const auto &item : tensors)
    names.push_back(item.first);
  llvm::sort(names);
}

StringRef Leftovers::findAfter(const Twine &prefix, Filter counts) const {
  std::string start = prefix.str();
  for (const StringRef *name = llvm::lower_bound(names, StringRef(start));
       name != names.end() && name->starts_with(start); ++name)
    if (StringRef suffix = name->drop_front(start.size());
        !isHarmless(suffix) && counts(*name, suffix))
      return *name;
  return {};
}

StringRef Leftovers::findBeside(StringRef weight, bool isParameter,
                                Filter counts) const {
  // A bare `weight` shares its file with other modules, which have dots.
  if (weight == "weight")
    return findAfter("", [&](StringRef name, StringRef suffix) {
      return (!name.contains('.') || name.starts_with("weight.")) &&
             counts(name, suffix);
    });
  // A module owns all that is under it, submodules too.
  StringRef stem = weight;
  stem.consume_back(".weight");
  StringRef found = findAfter(stem + ".", counts);
  // PEFT moves a layer down, and puts its adapters beside it.
  if (StringRef parent = stem;
      found.empty() && parent.consume_back("base_layer"))
    found = findAfter(parent + "lora_", counts);
  // The parameter `experts.up_proj` has `experts.up_proj_bias`. A name like
  // that may also be another layer's.
  if (found.empty() && isParameter)
    found = findAfter(stem + "_", [&](StringRef name, StringRef suffix) {
      return !taken.contains(name) && counts(name, suffix);
    });
  return found;
}

std::string Leftovers::checkLayer(const llvm::StringSet<> &own,
                                  StringRef weight) const {
  // gpt-oss's `up_proj_blocks` is a parameter too, though we name it a weight.
  bool isParameter = !isWeight(weight) ||
                     own.contains((weight.rsplit('.').first + "_blocks").str());
  return describe(
      findBeside(weight, isParameter, [&](StringRef name, StringRef) {
        return !own.contains(name);
      }));
}

std::string Leftovers::checkPlain(StringRef name,
                                  const StoredTensor &stored) const {
  bool hasConfig = !config.method.empty();
  // Floats with scales may be codes, or weights that are still to be rounded.
  if (llvm::is_contained({"F16", "BF16", "F32", "F64"}, stored.type))
    return hasConfig && isWeight(name)
               ? describe(findBeside(name, /*isParameter=*/false,
                                     [](StringRef, StringRef suffix) {
                                       return suffix.starts_with(
                                                  "weight_scale") ||
                                              suffix == inputScaleName;
                                     }))
               : "";
  if (stored.getShape().size() < 2 || !(isWeight(name) || isByte(stored)))
    return "";
  // Codes whose scales go by a name that we don't know.
  StringRef scales =
      findBeside(name, !isWeight(name), [&](StringRef other, StringRef suffix) {
        return other != name && suffix.contains("scale");
      });
  if (!scales.empty() || !hasConfig || !isWeight(name))
    return describe(scales);
  if (isByte(stored))
    return "'" + escapeName(name) +
           "_scale' is missing; if it is in another shard, name the model's "
           "folder";
  return "the config's " + config.method + " has no weights of " +
         escapeName(stored.type) + "; check that the config is this file's";
}
