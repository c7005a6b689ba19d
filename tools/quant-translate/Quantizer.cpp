//===- Quantizer.cpp - Which tensors are quantized, and how ---------------===//

#include "Quantizer.h"

#include "Checkpoint/GgufMetadata.h"
#include "Checkpoint/LlamaCpp.h"
#include "Dialect/Qnt/IR/SchemeOptions.h"
#include "Format/Patterns.h"
#include "Format/Rules.h"
#include "Reference/Loss.h"
#include "Reference/Numbers.h"
#include "Reference/Ops.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::qnt;

void Quantizer::dequantize(Entry &entry) {
  if (!entry.refusal.empty())
    return entry.refuse(entry.refusal);
  if (!entry.scheme)
    return;
  entry.scheme.reset();
  entry.element = ElementKind::F32;
  entry.format = "F32";
  entry.blocks = {};
  entry.load = [this, load = entry.load] {
    Expected<HostValue> value = load();
    return value ? kernels.dequantize(*value) : std::move(value);
  };
}

Expected<HostValue> Quantizer::run(StringRef name, const HostTensor &source,
                                   const Scheme &scheme, Recipe recipe,
                                   const std::optional<HostTensor> &weights) {
  Expected<HostValue> result =
      kernels.quantize(source, scheme, recipe, weights);
  if (!result)
    return result;
  // A report alone keeps no weights, and is how users find those at risk.
  Expected<std::string> warning = reference::checkLoss(
      source, *result, recipe, flags.allowLoss || flags.output.empty());
  if (!warning)
    return makeError("{0}\n--skip leaves it in floats, and --allow-loss goes "
                     "on with the loss",
                     toString(warning.takeError()));
  if (!warning->empty())
    llvm::WithColor::warning()
        << "tensor '" << escapeName(name) << "': " << *warning << '\n';
  if (flags.wantsReport())
    if (Error error =
            measureLoss(kernels, source, *result).moveInto(losses[name]))
      return error;
  return result;
}

Error Quantizer::quantize(Entry &entry, const Scheme &scheme) {
  Expected<Recipe> recipe = parseRecipe(scheme, flags.calibration,
                                        flags.rounding, flags.scaleRounding);
  if (!recipe)
    return recipe.takeError();
  std::optional<HostTensor> weights;
  if (importance && importance->has(entry.name) &&
      recipe->calibration == Calibration::Search) {
    if (Error error = importance->get(entry).moveInto(weights))
      return error;
    weighed.insert(entry.name);
  }
  entry.scheme = scheme;
  entry.blocks = {};
  entry.load = [this, scheme, recipe = *recipe, weights, name = entry.name,
                load = entry.load] {
    Expected<HostValue> source = load();
    return source ? run(name, source->parts[0], scheme, recipe, weights)
                  : std::move(source);
  };
  return Error::success();
}

static bool isWeight(const Entry &entry) {
  static const llvm::Regex others("norm|bias|(^|\\.)ln([_.0-9]|$)|_scale",
                                  llvm::Regex::IgnoreCase);
  const ElementInfo &info = getInfo(entry.element);
  return entry.refusal.empty() && !entry.scheme && info.format &&
         info.bytes > 1 && entry.shape.size() > 1 && !others.match(entry.name);
}

Expected<std::vector<Entry *>>
Quantizer::selectWeights(Checkpoint &checkpoint, ArrayRef<NamedShape> inputs) {
  LlamaCppModel model(checkpoint);
  std::vector<Entry *> weights;
  std::vector<std::string> names;
  for (Entry &entry : checkpoint.entries) {
    if (!isWeight(entry) ||
        (model.hasArchitecture() && !model.mayQuantize(entry)))
      continue;
    weights.push_back(&entry);
    names.push_back(entry.name);
  }
  Expected<llvm::StringSet<>> included =
      matchNames(flags.include, names, "--include",
                 "float weight that may be quantized; --list shows the names");
  if (!included)
    return included.takeError();
  Expected<llvm::StringSet<>> skipped = matchNames(
      flags.skip,
      llvm::map_to_vector(inputs,
                          [](const NamedShape &input) { return input.name; }),
      "--skip", "tensor; --list shows the names");
  if (!skipped)
    return skipped.takeError();
  llvm::erase_if(weights, [&](const Entry *entry) {
    return skipped->contains(entry->name) ||
           (!flags.include.empty() && !included->contains(entry->name));
  });
  return weights;
}

/// An error says why the tensor is better left as it is.
static Error checkQuantizable(const Entry &floats, const Scheme &scheme,
                              std::optional<FileFormat> format) {
  if (Error error = checkRank(scheme, int64_t(floats.shape.size())))
    return error;
  Entry quantized = floats;
  quantized.scheme = scheme;
  quantized.blocks = {};
  if (format)
    if (Error error = checkWritable(quantized, *format))
      return error;
  if (quantized.countBytes() <= floats.countBytes())
    return Error::success();
  return makeError("it would grow from {0} to {1} bytes", floats.countBytes(),
                   quantized.countBytes());
}

/// Without the global scale that was asked for, small weights would be rounded
/// far more coarsely, long before whole blocks are lost.
static Error checkBlockScalesSuffice(const Entry &entry, ScaleKind scale) {
  constexpr int64_t samples = 1 << 16;
  Expected<HostValue> value = entry.load();
  // A bad tensor is reported when it is written.
  if (errorToBool(value.takeError()))
    return Error::success();
  const HostTensor &source = value->parts[0];
  double sum = 0, nonzero = 0;
  // An odd step visits all columns where the width is a power of two.
  for (int64_t i = 0; i < source.size(); i += source.size() / samples | 1) {
    double magnitude = std::abs(reference::getFloat(source, i));
    sum += magnitude;
    nonzero += magnitude != 0;
  }
  double least = reference::decodeFloat(
      reference::encodeScale(std::numeric_limits<double>::min(), scale,
                             ScaleRounding::Up),
      getElementKind(scale));
  if (sum < least * nonzero)
    return makeError("its values are too small for scales of {0} alone, and "
                     "llama.cpp may not apply a global scale to it",
                     stringifyEnum(scale));
  return Error::success();
}

/// The scheme that a tensor gets. An error says why it stays as it is. `model`
/// is null unless the output is for llama.cpp.
static Expected<Scheme> chooseScheme(const Entry &entry, const Scheme &wanted,
                                     std::optional<FileFormat> format,
                                     const LlamaCppModel *model) {
  Scheme scheme = format == FileFormat::Gguf
                      ? fitToRows(wanted, entry.shape.back())
                      : wanted;
  if (model)
    if (Error error = model->adaptScheme(entry, scheme).moveInto(scheme))
      return error;
  if (Error error = checkQuantizable(entry, scheme, format))
    return error;
  if (wanted.hasGlobal() && !scheme.hasGlobal())
    if (Error error = checkBlockScalesSuffice(entry, scheme.scale))
      return error;
  return scheme;
}

/// Refuses flags that would suit no tensor.
static Error checkRequest(const TranslateFlags &flags, const Scheme &scheme,
                          std::optional<FileFormat> format) {
  if (Error error = parseRecipe(scheme, flags.calibration, flags.rounding,
                                flags.scaleRounding)
                        .takeError())
    return error;
  Entry sample;
  sample.name = "sample.weight";
  sample.scheme = scheme;
  sample.shape = {0, 0};
  return format ? checkWritable(sample, *format) : Error::success();
}

Error Quantizer::readImportance(Checkpoint &checkpoint) {
  Expected<std::shared_ptr<InputFile>> file = InputFile::open(flags.importance);
  if (!file)
    return file.takeError();
  checkpoint.files.push_back(*file);
  return Importance::read(*file).moveInto(importance);
}

Error Quantizer::checkImportanceIsUsed(ArrayRef<Entry *> weights) const {
  if (!importance)
    return Error::success();
  // llama-imatrix leaves embeddings out unless it is asked.
  auto lacking = llvm::make_filter_range(weights, [&](const Entry *entry) {
    return !importance->has(entry->name) && !LlamaCppModel::isEmbedding(*entry);
  });
  if (weighed.empty())
    return makeError(
        llvm::any_of(
            weights,
            [&](const Entry *entry) { return importance->has(entry->name); })
            ? "only a search uses --importance; add --calibration=search"
            : "the importance file names none of these weights; quantize the "
              "GGUF file that it was made from");
  if (!lacking.empty())
    llvm::WithColor::warning()
        << "the importance file lacks " << llvm::range_size(lacking)
        << " weights, such as '" << escapeName((*lacking.begin())->name)
        << "', so they are quantized without data\n";
  return Error::success();
}

Error Quantizer::quantize(Checkpoint &checkpoint, ArrayRef<NamedShape> inputs,
                          std::optional<FileFormat> format) {
  Expected<Mix> mix =
      Mix::create(flags.quantize, flags.rules, resolveScheme,
                  llvm::filter_to_vector<0>(inputs,
                                            [](const NamedShape &input) {
                                              return input.shape.size() > 1;
                                            }),
                  importance.has_value());
  if (!mix)
    return mix.takeError();
  for (const Scheme &scheme : mix->getSchemes())
    if (Error error = checkRequest(flags, scheme, format))
      return error;
  Expected<std::vector<Entry *>> weights = selectWeights(checkpoint, inputs);
  if (!weights)
    return weights.takeError();
  if (weights->empty())
    return makeError("nothing would be quantized; that takes float weights of "
                     "two or more axes that the patterns select, so add "
                     "--dequantize for quantized ones");

  LlamaCppModel model(checkpoint);
  bool isForLlamaCpp = format == FileFormat::Gguf && model.hasArchitecture();
  bool hasQuantized = false;
  int64_t widened = 0;
  for (Entry *entry : *weights) {
    Scheme wanted = mix->choose(entry->name, entry->shape.back());
    Expected<Scheme> scheme =
        chooseScheme(*entry, wanted, format, isForLlamaCpp ? &model : nullptr);
    // Choosing may have read the tensor.
    if (isForLlamaCpp && wanted.hasGlobal())
      checkpoint.release();
    if (!scheme) {
      llvm::WithColor::warning()
          << "left '" << escapeName(entry->name)
          << "' as it is: " << toString(scheme.takeError()) << '\n';
      continue;
    }
    if (Error error = quantize(*entry, *scheme))
      return error;
    hasQuantized = true;
    widened += wanted.hasSuperBlocks() && !scheme->hasSuperBlocks();
  }
  if (!hasQuantized)
    return makeError("nothing would be quantized, for the reasons above; "
                     "choose another scheme");
  if (widened > 0)
    llvm::WithColor::warning()
        << widened
        << " weights have rows that are no multiple of 256, and get "
           "a wider type, as in llama.cpp\n";
  // The writer corrects a type that doesn't suit the tensors.
  if (isForLlamaCpp)
    setGgufNumber(checkpoint.metadata, "general.file_type",
                  mix->getFileType().value_or(0));
  return checkImportanceIsUsed(*weights);
}

std::optional<Loss> Quantizer::getLoss(StringRef name) const {
  auto found = losses.find(name);
  return found == losses.end() ? std::nullopt : std::optional(found->second);
}
