//===- LlamaCpp.cpp - What llama.cpp can run quantized --------------------===//

#include "LlamaCpp.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// Names that stay floats, in models whose architecture matches.
struct FloatNames {
  StringLiteral architectures, names;
};
} // namespace

/// The tensors that `tensor_allows_quantization` in llama.cpp's
/// src/llama-quant.cpp leaves. Some steer a model and are too small to be worth
/// it. Others go to ops that take only floats, and abort on anything else.
static constexpr FloatNames floatNames[] = {
    // Norms, routers and gates.
    {".*", R"((_norm|ffn_gate_(inp|tid2eid)|engram_gate)\.weight)"},
    {".*", R"(indexer\.[kq]_proj\.weight)"},
    // Positions and token types.
    {".*", R"(^(position_embd|token_types)\.weight$|attn_rel_b\.weight)"},
    // Convolutions.
    {".*", R"(ssm_conv1d|conv_dw|(shortconv\.conv|conv2d_spatial)\.weight)"},
    // Gemma 3n's and RWKV's small matrices.
    {".*", "altup|laurel|per_layer_model_proj"},
    {".*",
     R"(time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight)"},
    // Encoders of images and sound.
    {".*", R"(\.(position_embd|rel_pos|patch_embd|patch_merger))"},
    {".*", R"(sam\.(pos_embd|neck\.|net_)|a\.rvq\.codebook|mm\.a\.code_embd)"},
    {".*", R"(^a\.(conv1d|gen\.wav\.quant)\.)"},
    {"limite", R"(attn_(ve_)?gate\.weight|mudd_)"},
    {"inkling2.*", R"((_conv|_clip|_res_query|attn_rel_bias)\.weight|\.loop_)"},
    {"zaya1", "ffn_router_|cca_conv_grp"},
    {"metis16", "^(depth_mem|cont)_|(stream|ffn_exp)_embd|attn_pass_lora"},
    {"metis16|glm5-next|xing4_0", "hc_"},
    {"kimi-k31|glm5-next", R"(indexer\.(attn_q_b|attn_k|proj))"},
    {"glm5-next", "indexer_compressor_(gate|ape)"},
    {"glm5-next", R"((ssm_([fg]_[ab]|beta)|attn_(kv_a_mqa|[kv]_b))\.weight)"},
    {"vllm-decision2", R"(^decision\.)"}};

LlamaCppModel::LlamaCppModel(const Checkpoint &checkpoint) {
  for (const auto &[key, value] : checkpoint.metadata)
    if (key == "general.architecture")
      architecture = value;
  std::string pattern;
  for (const FloatNames &rule : floatNames)
    if (llvm::Regex(("^(" + rule.architectures + ")$").str())
            .match(architecture.value_or("")))
      pattern += (pattern.empty() ? "" : "|") + rule.names.str();
  staysFloat = llvm::Regex(pattern);
  for (const Entry &entry : checkpoint.entries)
    if (StringRef layer = entry.name; layer.consume_back(".bias"))
      biased.insert(layer);
}

bool LlamaCppModel::mayQuantize(const Entry &entry) const {
  // ggml doesn't count leading axes of 1.
  ArrayRef<int64_t> axes = ArrayRef(entry.shape).drop_while([](int64_t extent) {
    return extent == 1;
  });
  return axes.size() > 1 && StringRef(entry.name).ends_with("weight") &&
         !staysFloat.match(entry.name);
}

bool LlamaCppModel::isEmbedding(const Entry &entry) {
  return entry.name == "output.weight" || entry.name == "token_embd.weight" ||
         entry.name == "per_layer_token_embd.weight";
}

/// llama.cpp refuses a `.scale` beside most tensors. Where it loads one, many
/// of its releases ignore it in some architectures, or apply it after a bias.
/// test/Checkpoint/llama-cpp-models.py runs each case that is allowed here.
bool LlamaCppModel::appliesScale(StringRef name) const {
  static constexpr StringLiteral checked[] = {"llama", "qwen3", "qwen3moe"};
  static const llvm::Regex layers(
      R"(^(output|blk\.[0-9]+\.(attn_(q|k|v|output)|ffn_(gate|up|down)(_exps)?))$)");
  return llvm::is_contained(checked, architecture.value_or("")) &&
         name.consume_back(".weight") && layers.match(name) &&
         !biased.contains(name);
}

Expected<Scheme> LlamaCppModel::adaptScheme(const Entry &entry,
                                            Scheme scheme) const {
  if (scheme.isTernary() && isEmbedding(entry))
    return makeError("llama.cpp's ternary models keep it in a wider type");
  // llama.cpp asserts this, since the table may serve as the output layer too.
  if (scheme.scale == ScaleKind::UE4M3 && entry.name == "token_embd.weight")
    return makeError("llama.cpp takes no embedding of NVFP4");
  if (scheme.hasGlobal() && !appliesScale(entry.name))
    scheme.level = LevelKind::Block;
  return scheme.normalize();
}
