//===- Methods.cpp - The methods, packings and keys that are read ---------===//
//
// Each function here accounts for every key that one library writes: it applies
// the key, limits it to the values that we read, or ignores it because it
// changes no weight. Any other key refuses the model's quantized layers, so a
// rotation or an adapter needs no code to be caught. Before adding a key, read
// what its library does with it when it loads a model. docs/importing.md lists
// the versions that were read.
//
//===----------------------------------------------------------------------===//

#include "Settings.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;
using Kind = LayerKind;

namespace {
/// What decides values only once all of a model's configs are read. A model
/// often has two, of which one says more than the other.
struct Choices {
  /// The layout of GPTQ or AutoRound, or the class of BitNet's layers.
  std::string variant;
  bool isByGptqModel = false;
  /// The first number of its version, or 0.
  unsigned gptqModelRelease = 0;
  bool hasSymmetricGroup = false, hasAsymmetricGroup = false;
};

struct Method {
  StringLiteral name;
  /// Called for each config.
  void (*read)(Settings &, Choices &);
  /// Called last.
  void (*decide)(const Choices &, Config &);
};
} // namespace

static void agree(Settings &settings, std::string &known, StringRef stated) {
  if (known.empty())
    known = stated;
  else if (!stated.empty() && stated != known)
    settings.refuse("the model's configs disagree: one says " +
                    escapeName(known) + " and another " + escapeName(stated) +
                    "; correct the one that is wrong");
}

/// Keys that any method may have.
static void readCommon(Settings &settings) {
  // Which layers stay in floats, as their tensors show too.
  settings.ignore("modules_to_not_convert modules_to_convert ignored_layers "
                  "ignore exclude_modules lm_head block_name_to_quantize "
                  "modules_in_block_to_quantize");
  // Who wrote the file, and how to load it.
  settings.ignore("provider producer dequantize");
  // How activations and the attention cache are quantized.
  settings.ignore("activation_scheme activation_scale_ub kv_cache_scheme "
                  "attention_input_activations");
}

/// AutoRound writes these under its own method, and under gptq, awq and fp8.
static void readAutoRoundScheme(Settings &settings) {
  settings.takeChoice("data_type", "int int_sym int_asym float fp fp8 mx_fp "
                                   "mx_fp4 mx_fp8 mx_fp_rceil nv_fp nv_fp4");
  settings.ignore("sym act_bits act_data_type act_dynamic act_group_size "
                  "act_sym scale_dtype");
}

static void readAutoRoundRecipe(Settings &settings) {
  readAutoRoundScheme(settings);
  settings.ignore(
      "amp autoround_version batch_size dataset enable_minmax_tuning "
      "enable_norm_bias_tuning enable_quanted_input gradient_accumulate_steps "
      "iters low_gpu_mem_usage lr minmax_lr model_free nsamples "
      "quant_block_list seqlen static_attention_dtype "
      "static_attention_granularity static_kv_dtype static_kv_granularity "
      "supported_types to_quant_block_names train_bs");
  settings.takeEach("extra_config", [](Settings &layer) {
    layer.takeBits("bits");
    layer.takeBlock("group_size");
    readAutoRoundScheme(layer);
  });
}

/// `meta` holds GPTQModel's recipe, and the tools that applied it.
static void readMeta(Settings &settings, Choices &choices) {
  settings.takeObject("meta", [&](Settings &meta) {
    if (const json::Value *tools = meta.take("quantizer")) {
      std::string text = StringRef(llvm::formatv("{0}", *tools).str()).lower();
      StringRef version = StringRef(text).split("\"gptqmodel:").second;
      choices.isByGptqModel |= !version.empty();
      (void)version.consumeInteger(10, choices.gptqModelRelease);
    }
    meta.ignoreRest();
  });
}

/// What GPTQModel lets a layer override.
static void readGptqLayer(Settings &settings) {
  for (StringRef key : {"bits", "w_bit", "wbits"})
    settings.takeBits(key);
  for (StringRef key : {"group_size", "q_group_size"})
    settings.takeBlock(key);
  // Static groups are put back in order, whatever order they were rounded in.
  bool isStatic = settings.take("static_groups");
  settings.config.needsGroupIndex |= settings.take("desc_act") && !isStatic;
  settings.takeChoice("pack_dtype", "int32");
  // Zero points are stored even where they are all alike.
  settings.ignore("sym zero_point act_group_aware damp_auto_increment "
                  "damp_percent mse true_sequential");
}

/// In `transformers`, AWQ's config derives from GPTQ's.
static void readGptqOrAwq(Settings &settings, Choices &choices) {
  readGptqLayer(settings);
  settings.takeEach("dynamic", readGptqLayer);
  readMeta(settings, choices);
  readAutoRoundRecipe(settings);
  // Calibration, and which kernels to run.
  settings.ignore(
      "cache_block_outputs disable_exllama do_fuse exllama_config "
      "fuse_max_seq_len max_input_length model_file_base_name "
      "model_name_or_path model_seqlen module_name_preceding_first_block "
      "modules_to_fuse pad_token_id tokenizer use_cuda_fp16 use_exllama");
}

static void readGptq(Settings &settings, Choices &choices) {
  for (StringRef key : {"checkpoint_format", "format"})
    agree(settings, choices.variant, settings.takeChoice(key, "gptq gptq_v2"));
  settings.ignore("backend");
  readGptqOrAwq(settings, choices);
}

static void decideGptq(const Choices &choices, Config &config) {
  config.kinds = {Kind::Gptq};
  if (choices.variant != "gptq_v2")
    config.zeros = !choices.isByGptqModel         ? GptqZeros::Wrapped
                   : choices.gptqModelRelease < 7 ? GptqZeros::BorrowedBackwards
                                                  : GptqZeros::Borrowed;
}

static void readAwq(Settings &settings, Choices &choices) {
  for (StringRef key : {"version", "format", "checkpoint_format"})
    if (std::string layout = settings.takeText(key);
        !layout.empty() && layout != "gemm")
      settings.refuse("expected AWQ's gemm layout, but the config says " +
                      escapeName(layout));
  // The other backends are kernels, which repack as they load.
  if (settings.takeText("backend") == "llm-awq")
    settings.refuse("expected AWQ's gemm layout, but the config says llm-awq");
  readGptqOrAwq(settings, choices);
}

static void readAutoRound(Settings &settings, Choices &choices) {
  agree(settings, choices.variant,
        settings.takeChoice(
            "packing_format",
            "auto_round auto_round:gptqmodel auto_round:auto_gptq "
            "auto_round:gptq auto_round:auto_awq auto_round:awq "
            "auto_round:llm_compressor auto_round:fp8_static"));
  // Early versions named the packing here, and later ones a kernel.
  if (choices.variant.empty())
    settings.takeChoice("backend", "auto");
  settings.ignore("backend");
  settings.takeChoice("fmt", "e4m3 e5m2");
  settings.takeBits("bits");
  settings.takeBlock("group_size");
  readAutoRoundRecipe(settings);
}

static void decideAutoRound(const Choices &choices, Config &config) {
  StringRef packing = choices.variant;
  if (packing.ends_with("awq"))
    config.kinds = {Kind::Awq};
  else if (packing.ends_with("llm_compressor"))
    config.kinds = {Kind::PackedFp4, Kind::Fp8};
  else if (packing.ends_with("fp8_static"))
    config.kinds = {Kind::Fp8};
  else
    config.kinds = {Kind::Gptq};
  if (packing.empty() || packing.ends_with("gptq"))
    config.zeros = GptqZeros::Unwrapped;
}

static void readCompressedWeights(Settings &weights, Choices &choices) {
  Config &config = weights.config;
  if (weights.takeChoice("type", "int float") == "float") {
    const json::Value *bits = weights.take("num_bits");
    config.kinds.insert(bits && bits->getAsInteger() == 4 ? Kind::PackedFp4
                                                          : Kind::Fp8);
  } else {
    weights.takeBits("num_bits");
    config.kinds.insert({Kind::PackedIntegers, Kind::Int8});
    (weights.isFalse("symmetric") ? choices.hasAsymmetricGroup
                                  : choices.hasSymmetricGroup) = true;
  }
  if (weights.takeChoice(
          "strategy", "tensor channel group block tensor_group") == "channel")
    config.blocks.emplace(1, wholeAxis);
  weights.takeBlock("group_size");
  weights.takeBlock("block_structure");
  // The orders `weight` and `static` are undone before the layer is saved.
  if (const json::Value *order = weights.take("actorder"))
    config.needsGroupIndex |= !llvm::is_contained(
        {"weight", "static"}, order->getAsString().value_or(""));
  weights.ignore("symmetric observer observer_kwargs scale_dtype zp_dtype");
}

static void readCompressedTensors(Settings &settings, Choices &choices) {
  static constexpr StringLiteral formats =
      "dense fakequant int-quantized float-quantized naive-quantized "
      "pack-quantized "
      "nvfp4-pack-quantized mxfp4-pack-quantized mxfp8-quantized "
      "mixed-precision";
  settings.takeChoice("format", formats);
  settings.takeEach("config_groups", [&](Settings &group) {
    group.takeChoice("format", formats);
    group.takeObject("weights", [&](Settings &weights) {
      readCompressedWeights(weights, choices);
    });
    group.ignore("targets input_activations output_activations");
  });
  // Pruned weights that are stored densely are just zeros.
  settings.takeObject("sparsity_config", [](Settings &sparsity) {
    sparsity.takeChoice("format", "dense");
    sparsity.ignore("global_sparsity ignore registry_requires_subclass "
                    "sparsity_structure targets");
  });
  settings.ignore("global_compression_ratio quantization_status run_compressed "
                  "use_optimized_inference version");
}

static void decideCompressedTensors(const Choices &choices, Config &config) {
  if (config.kinds.empty())
    config.kinds = {Kind::PackedIntegers, Kind::PackedFp4, Kind::Fp8,
                    Kind::Int8};
  config.needsZeroPoints =
      choices.hasAsymmetricGroup && !choices.hasSymmetricGroup;
}

static void readFp8(Settings &settings, Choices &choices) {
  // The tensors' own types show these.
  for (StringRef key : {"fmt", "format", "checkpoint_format"})
    settings.takeChoice(key, "fp8 e4m3 e5m2 float8_e4m3fn float8_e5m2");
  settings.takeChoice("scale_fmt", "float ue8m0");
  settings.takeChoice("expert_dtype", "fp8 fp4");
  settings.takeBlock("weight_block_size");
  // Only GPTQModel writes these, and its scales always divide.
  choices.isByGptqModel |=
      !settings.takeChoice("weight_scale_semantics", "inverse").empty();
  choices.isByGptqModel |=
      !settings.takeChoice("weight_scale_method", "tensor row block").empty();
  readMeta(settings, choices);
  settings.takeEach("dynamic", [](Settings &) {});
  // GPTQModel and AutoRound write these for every method.
  settings.ignore("bits group_size pack_dtype");
  readAutoRoundRecipe(settings);
}

static void decideFp8(const Choices &choices, Config &config) {
  config.divides = choices.isByGptqModel;
  config.kinds = {Kind::DeepSeekFp8};
  if (!config.divides)
    config.kinds.insert({Kind::Fp8, Kind::DeepSeekFp4});
}

/// Of a whole model, or of one layer of a model of mixed precision.
static void readModelOptAlgorithm(Settings &settings) {
  Config &config = settings.config;
  std::string algorithm = settings.takeChoice(
      "quant_algo", "fp8 fp8_per_channel_per_token fp8_pb_wo mxfp8 nvfp4 "
                    "w4a16_nvfp4 mxfp4 w4a16_mxfp4 w4a8_mxfp4_fp8 w8a16 "
                    "w8a8_sq_per_channel nvfp4_awq w4a16_awq mixed_precision");
  StringRef name = algorithm;
  if (name.contains("fp4"))
    config.kinds.insert(Kind::Fp4);
  else if (name.contains("fp8"))
    config.kinds.insert(Kind::Fp8);
  else if (name.starts_with("w8"))
    config.kinds.insert(Kind::Int8);
  else if (name == "w4a16_awq")
    config.kinds.insert(Kind::RowPairs);
  // The layers that have one show it.
  settings.ignore("pre_quant_scale");
  // Its blocks of FP8 are square. The other algorithms' follow from the shapes.
  const json::Value *size = settings.take("group_size");
  if (name == "fp8_pb_wo") {
    int64_t side = size ? size->getAsInteger().value_or(0) : 0;
    if (side > 0 && config.blocks.empty())
      config.blocks.emplace(side, side);
  }
}

static void readModelOpt(Settings &settings, Choices &choices) {
  settings.takeObject("quantization", [&](Settings &inner) {
    readCommon(inner);
    readModelOpt(inner, choices);
  });
  readModelOptAlgorithm(settings);
  settings.takeEach("quantized_layers", readModelOptAlgorithm);
  // `config_groups` restates the algorithm for readers of compressed-tensors.
  settings.ignore("config_groups kv_cache_deployment_supported "
                  "kv_cache_quant_algo kv_cache_quantized_layers "
                  "kv_cache_schema_version");
}

static void decideModelOpt(const Choices &, Config &config) {
  // In a mix, the blocks of FP8_PB_WO don't bind the other layers.
  config.areBlocksPartial = true;
  if (config.kinds.empty())
    config.kinds = {Kind::Fp4, Kind::Fp8, Kind::Int8};
}

static void readBitNet(Settings &settings, Choices &choices) {
  agree(settings, choices.variant,
        settings.takeChoice("linear_class", "bitlinear autobitlinear"));
  // An online model keeps the floats that it was trained in.
  settings.takeChoice("quantization_mode", "offline online");
  settings.ignore("rms_norm_eps");
}

static void decideBitNet(const Choices &choices, Config &config) {
  config.kinds = {Kind::BitNet};
  config.divides = choices.variant != "autobitlinear";
}

/// Each layer has a `quant_state` of its own, which says all that these do.
static void readBitsAndBytes(Settings &settings, Choices &) {
  settings.ignore(
      "_load_in_4bit _load_in_8bit load_in_4bit load_in_8bit "
      "bnb_4bit_compute_dtype bnb_4bit_quant_storage bnb_4bit_quant_type "
      "bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload "
      "llm_int8_has_fp16_weight llm_int8_skip_modules llm_int8_threshold");
}

static MlxFormat readMlxFormat(Settings &settings) {
  MlxFormat format;
  for (auto [key, number] : {std::pair("bits", &format.bits),
                             std::pair("group_size", &format.groupSize)})
    if (const json::Value *value = settings.take(key))
      *number = value->getAsInteger().value_or(0);
  if (settings.has("mode"))
    format.mode = settings.takeChoice("mode", "affine mxfp4 mxfp8 nvfp4");
  return format;
}

/// What a layer's own settings leave out is MLX's default, not the model's.
static void readMlx(Settings &settings, Choices &) {
  auto &formats = settings.config.mlxFormats;
  formats[""] = readMlxFormat(settings);
  settings.takeLayers([&](StringRef name, Settings &layer) {
    formats[name.str()] = readMlxFormat(layer);
  });
}

/// The key only keeps `transformers` from opening the model.
static void readOwn(Settings &settings, Choices &) {
  settings.ignore("transforms_inputs");
  settings.ignore("stacks_experts");
}

static void readNothing(Settings &, Choices &) {}

template <Kind Only>
static void allow(const Choices &, Config &config) {
  config.kinds = {Only};
}

static constexpr Method methods[] = {
    {"auto-round", readAutoRound, decideAutoRound},
    {"awq", readAwq, allow<Kind::Awq>},
    {"bitnet", readBitNet, decideBitNet},
    {"bitsandbytes", readBitsAndBytes, allow<Kind::BitsAndBytes>},
    {"compressed-tensors", readCompressedTensors, decideCompressedTensors},
    {"fbgemm_fp8", readNothing, allow<Kind::Fp8>},
    {"fp8", readFp8, decideFp8},
    {"gptq", readGptq, decideGptq},
    {"mlx", readMlx, allow<Kind::Mlx>},
    {"modelopt", readModelOpt, decideModelOpt},
    {"mxfp4", readNothing, allow<Kind::Experts>},
    {"mxfp8", readFp8, decideFp8},
    {"qnt", readOwn, allow<Kind::Encoded>}};

/// The method of a config that names none, from a key that only it has.
static StringRef implyMethod(const Settings &settings) {
  if (settings.has("quant_algo"))
    return "modelopt";
  if (settings.has("config_groups") || settings.has("sparsity_config"))
    return "compressed-tensors";
  if (settings.has("load_in_4bit") || settings.has("load_in_8bit"))
    return "bitsandbytes";
  return "";
}

void qnt::readMethod(
    ArrayRef<std::pair<const json::Object *, StringRef>> sources,
    Config &config) {
  std::vector<Settings> all;
  StringRef implied;
  for (auto [object, ofFile] : sources) {
    Settings &settings = all.emplace_back(*object, config);
    for (StringRef key : {"quant_method", "method"})
      agree(settings, config.method, settings.takeText(key));
    if (implied.empty())
      implied = ofFile.empty() ? implyMethod(settings) : ofFile;
  }
  if (config.method.empty())
    config.method = implied;
  const Method *method = llvm::find_if(methods, [&](const Method &known) {
    return known.name == config.method;
  });
  if (method == std::end(methods)) {
    config.refusal = llvm::formatv(
        "expected a quant_method of {0}, but the config {1}; use the model's "
        "float checkpoint, or one of those",
        llvm::join(llvm::map_range(
                       methods, [](const Method &known) { return known.name; }),
                   ", "),
        config.method.empty() ? "names none"
                              : "says " + escapeName(config.method));
    return;
  }
  Choices choices;
  for (Settings &settings : all) {
    // MLX names layers by its keys, and one of them is `lm_head`.
    if (method->name != "mlx")
      readCommon(settings);
    method->read(settings, choices);
    settings.finish();
  }
  method->decide(choices, config);
}
