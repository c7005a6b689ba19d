//===- Mixes.cpp - A scheme for each of a model's weights -----------------===//
//
// The tables state what llama.cpp's src/llama-quant.cpp does for most models.
//
//===----------------------------------------------------------------------===//

#include "Mixes.h"

#include "Patterns.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {
struct NamedMix {
  StringLiteral name, scheme;
  uint32_t fileType;
};

enum class Role : uint8_t {
  Query,
  Key,
  Value,
  Output,
  Down,
  Head,
  Table,
  None
};

enum class When : uint8_t {
  Always,
  /// The first and last eighth of the layers, and every third between.
  SomeLayers,
  FirstTwo,
  FirstFour,
  FirstSixteenth,
  FirstEighth,
  FirstEighthWithImportance,
  FirstEighthWithoutImportance,
  /// Four or more queries share a key, so values are small.
  SharedKeys,
  /// The 80 layers of a 70B model, which share keys too.
  LargeModel,
  EightExperts
};

struct Exception {
  /// A regular expression for the names of mixes.
  StringLiteral mixes;
  Role role;
  When when;
  StringLiteral scheme;
};

/// What the mixes go by.
struct Survey {
  Survey(ArrayRef<NamedShape> weights, bool hasImportance);

  bool holds(When when, int64_t layer) const;

  int64_t layers = 0, experts = 0, queriesPerKey = 1;
  bool hasHead = false, hasLayers = false, hasImportance;
};
} // namespace

/// Where a preset has the mix's own name, the mix ends in `_mix`.
static constexpr NamedMix mixes[] = {
    {"q2_k_s", "q2_k", 21},       {"q2_k_mix", "q2_k", 10},
    {"q3_k_s", "q3_k", 11},       {"q3_k_m", "q3_k", 12},
    {"q3_k_l", "q3_k", 13},       {"q4_k_s", "q4_k", 14},
    {"q4_k_m", "q4_k", 15},       {"q5_k_s", "q5_k", 16},
    {"q5_k_m", "q5_k", 17},       {"q6_k_mix", "q6_k", 18},
    {"q4_0_mix", "q4_0", 2},      {"q4_1_mix", "q4_1", 3},
    {"q5_0_mix", "q5_0", 8},      {"q5_1_mix", "q5_1", 9},
    {"iq4_nl_mix", "iq4_nl", 25}, {"iq4_xs_mix", "iq4_xs", 30}};

/// The first that applies counts.
static constexpr Exception exceptions[] = {
    {".", Role::Head, When::Always, "q6_k"},
    {".", Role::Key, When::EightExperts, "q8_0"},
    {".", Role::Value, When::EightExperts, "q8_0"},
    {"q[45]_k_m", Role::Value, When::SomeLayers, "q6_k"},
    {"q[234]_k", Role::Value, When::LargeModel, "q5_k"},
    {"q2_k", Role::Value, When::SharedKeys, "q4_k"},
    {"q2_k_mix", Role::Value, When::Always, "q3_k"},
    {"q3_k_m", Role::Value, When::FirstTwo, "q5_k"},
    {"q3_k_m", Role::Value, When::Always, "q4_k"},
    {"q3_k_l", Role::Value, When::Always, "q5_k"},
    {"q4_k_s", Role::Value, When::FirstFour, "q5_k"},
    {"iq4", Role::Value, When::SharedKeys, "q5_k"},
    {"q2_k_mix|q[34]_k_[sm]|iq4", Role::Output, When::EightExperts, "q5_k"},
    {"q3_k_l", Role::Output, When::EightExperts, "q3_k"},
    {"q2_k_mix", Role::Output, When::Always, "q3_k"},
    {"q3_k_m", Role::Output, When::Always, "q4_k"},
    {"q3_k_l", Role::Output, When::Always, "q5_k"},
    {"q2_k_mix", Role::Down, When::Always, "q3_k"},
    {"q2_k_s", Role::Down, When::FirstEighth, "q4_k"},
    {"q3_k_m", Role::Down, When::FirstSixteenth, "q5_k"},
    {"q3_k_m", Role::Down, When::Always, "q4_k"},
    {"q3_k_l", Role::Down, When::Always, "q5_k"},
    {"q4_k_s", Role::Down, When::FirstEighth, "q5_k"},
    {"q[45]_k_m", Role::Down, When::SomeLayers, "q6_k"},
    {"iq4", Role::Down, When::FirstEighthWithoutImportance, "q5_k"},
    {"q4_0", Role::Down, When::FirstEighthWithImportance, "q4_1"},
    {"q5_0", Role::Down, When::FirstEighthWithImportance, "q5_1"}};

/// By llama.cpp's names, or by those that are common in `transformers`.
static Role findRole(StringRef name) {
  static const llvm::Regex roles[] = {
      {R"(\.(attn_q|q_proj|wq)$)"},
      {R"(\.(attn_k|k_proj|wk)$)"},
      {R"(\.(attn_(v|qkv|kv_b)|(v|qkv|kv_b)_proj|wv|c_attn|query_key_value)$)"},
      {R"(\.(attn_output|o_proj|out_proj|wo|attn\.c_proj|attention\.dense)$)"},
      {R"(\.(ffn_down[a-z_]*|down_proj|w2|fc2|mlp\.c_proj|dense_4h_to_h)$)"},
      {R"(^output$|(^|\.)(lm_head|embed_out)$)"},
      {R"((^|\.)(token_embd|embed_tokens|tok_embeddings|wte|embed_in)$)"}};
  name.consume_back(".weight");
  return Role(
      llvm::find_if(
          roles, [&](const llvm::Regex &names) { return names.match(name); }) -
      roles);
}

/// The first number between dots, or -1.
static int64_t findNumber(StringRef name) {
  for (StringRef part : llvm::split(name, '.'))
    if (uint16_t number = 0; llvm::to_integer(part, number, 10))
      return number;
  return -1;
}

Survey::Survey(ArrayRef<NamedShape> weights, bool hasImportance)
    : hasImportance(hasImportance) {
  int64_t queries = 0, values = 0;
  for (const auto &[name, shape] : weights) {
    Role role = findRole(name);
    hasHead |= role == Role::Head;
    if (role >= Role::Head || llvm::is_contained(shape, dynamicExtent))
      continue;
    hasLayers = true;
    layers = std::max(layers, findNumber(name) + 1);
    if (role == Role::Query || role == Role::Value)
      (role == Role::Query ? queries : values) =
          countElements(shape).value_or(0);
    if (role == Role::Down)
      experts = std::max(
          experts,
          shape.size() == 3
              ? shape[0]
              : findNumber(StringRef(name).split(".experts.").second) + 1);
  }
  queriesPerKey = values > 0 ? queries / values : 1;
}

bool Survey::holds(When when, int64_t layer) const {
  bool isInFirstEighth = layer < layers / 8;
  switch (when) {
  case When::Always:
    return true;
  case When::SomeLayers:
    return isInFirstEighth || layer >= 7 * layers / 8 ||
           (layer - layers / 8) % 3 == 2;
  case When::FirstTwo:
    return layer < 2;
  case When::FirstFour:
    return layer < 4;
  case When::FirstSixteenth:
    return layer < layers / 16;
  case When::FirstEighth:
    return isInFirstEighth;
  case When::FirstEighthWithImportance:
    return isInFirstEighth && hasImportance;
  case When::FirstEighthWithoutImportance:
    return isInFirstEighth && !hasImportance;
  case When::SharedKeys:
    return queriesPerKey >= 4;
  case When::LargeModel:
    return layers == 80 && queriesPerKey > 1;
  case When::EightExperts:
    return experts == 8;
  }
  llvm_unreachable("unknown condition");
}

static Scheme getPreset(StringRef name) {
  return lookupPreset(name).value_or(Scheme());
}

static Scheme chooseInMix(const NamedMix &mix, const Survey &survey,
                          StringRef name) {
  Role role = findRole(name);
  if (role == Role::Table && !survey.hasHead)
    role = Role::Head;
  for (const Exception &exception : exceptions)
    if (exception.role == role &&
        survey.holds(exception.when, findNumber(name)) &&
        llvm::Regex(exception.mixes).match(mix.name))
      return getPreset(exception.scheme);
  return getPreset(mix.scheme);
}

Expected<Mix> Mix::create(StringRef text, ArrayRef<std::string> rules,
                          Parser parse, ArrayRef<NamedShape> weights,
                          bool hasImportance) {
  Mix mix;
  const NamedMix *named = llvm::find_if(mixes, [&](const NamedMix &known) {
    return known.name.equals_insensitive(text);
  });
  if (Error error =
          parse(named == std::end(mixes) ? text : StringRef(named->scheme))
              .moveInto(mix.schemes.emplace_back()))
    return error;
  if (named != std::end(mixes)) {
    Survey survey(weights, hasImportance);
    if (!survey.hasLayers)
      return makeError("the mix {0} tells layers by names such as attn_v or "
                       "down_proj, and these weights have none; use {1}, with "
                       "rules for the layers that need more",
                       named->name, named->scheme);
    mix.fileType = named->fileType;
    for (const NamedShape &weight : weights)
      mix.mixed[weight.name] = chooseInMix(*named, survey, weight.name);
  }
  SmallVector<std::string> names = llvm::map_to_vector(
      weights, [](const NamedShape &weight) { return weight.name; });
  for (StringRef rule : rules) {
    auto [pattern, scheme] = rule.split('=');
    if (pattern.empty() || scheme.empty())
      return makeError("expected a rule like down_proj=q6_k, but got '{0}'",
                       rule);
    if (Error error = parse(scheme).moveInto(mix.schemes.emplace_back()))
      return error;
    Expected<llvm::StringSet<>> matched =
        matchNames(pattern.str(), names, "rule", "weight's name");
    if (!matched)
      return matched.takeError();
    for (StringRef name : matched->keys())
      mix.ruled.try_emplace(name, mix.schemes.back());
  }
  return mix;
}

Scheme Mix::choose(StringRef name, int64_t sizeK) const {
  if (auto found = ruled.find(name); found != ruled.end())
    return found->second;
  auto found = mixed.find(name);
  return found == mixed.end() ? schemes[0] : fitToRows(found->second, sizeK);
}

Scheme qnt::fitToRows(const Scheme &scheme, int64_t sizeK) {
  static constexpr std::pair<StringLiteral, StringLiteral> substitutes[] = {
      {"q2_k", "q4_0"}, {"q3_k", "q4_0"}, {"q4_k", "q5_0"},
      {"q5_k", "q5_1"}, {"q6_k", "q8_0"}, {"iq4_xs", "iq4_nl"}};
  for (auto [wanted, substitute] : substitutes)
    if (scheme == getPreset(wanted) && sizeK % scheme.superBlock[0] != 0)
      return getPreset(substitute);
  return scheme;
}

bool qnt::isMixOf(uint32_t fileType, const Scheme &scheme) {
  return llvm::any_of(mixes, [&](const NamedMix &mix) {
    Scheme most = getPreset(mix.scheme);
    // Files of Q8_0 read as `q8f`, whereas the preset is `q8s`.
    return mix.fileType == fileType &&
           (scheme == most || scheme == fitToRows(most, 1) ||
            (mix.scheme == "q6_k" && scheme.value == ValueKind::Q8F));
  });
}
