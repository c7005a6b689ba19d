//===- Json.cpp - JSON within limits --------------------------------------===//

#include "Json.h"

#include "InputFile.h"

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

/// LLVM's parser recurses, and takes 4 KiB for each object.
static constexpr size_t deepest = 64, mostObjects = 1 << 17,
                        mostValues = 1 << 21, objectsInPart = 1 << 12;

/// Takes a whole string off the front of `text`, or else one character.
static StringRef consumeToken(StringRef &text) {
  size_t last = 0;
  if (text[0] == '"')
    for (last = 1; last < text.size() && text[last] != '"';)
      last += text[last] == '\\' ? 2 : 1;
  StringRef token = text.take_front(last + 1);
  text = text.drop_front(token.size());
  return token;
}

static Error checkSize(StringRef text) {
  if (text.size() <= largestHeader)
    return Error::success();
  return makeError("expected at most {0} bytes of JSON, but found {1}",
                   largestHeader, text.size());
}

/// Checks the limits. `mayCut` lets a large object become several.
static Expected<std::vector<std::string>> split(StringRef text, bool mayCut) {
  std::vector<std::string> parts(1);
  size_t depth = 0, objects = 0, values = 0, members = 0;
  while (!text.empty()) {
    StringRef token = consumeToken(text);
    char first = token[0];
    depth += first == '[' || first == '{';
    depth -= depth > 0 && (first == ']' || first == '}');
    objects += first == '{';
    values += first == ',' || first == '[';
    members += first == ',' && depth == 1;
    if (depth > deepest)
      return makeError("expected JSON that nests at most {0} deep", deepest);
    if (objects > mostObjects || values > mostValues)
      return makeError("expected JSON of at most {0} objects and {1} values",
                       mostObjects, mostValues);
    if (mayCut && members > mostTensors)
      return makeError("expected at most {0} tensors", mostTensors);
    // A cut at a comma with no member after it would hide that mistake.
    if (mayCut && first == ',' && depth == 1 && objects >= objectsInPart &&
        text.ltrim().starts_with("\"")) {
      parts.back() += '}';
      parts.emplace_back("{");
      objects = values = 0;
    } else {
      parts.back() += token;
    }
  }
  return parts;
}

static Error parse(StringRef text, bool mayCut,
                   function_ref<Error(json::Object &)> visit) {
  if (Error error = checkSize(text))
    return error;
  Expected<std::vector<std::string>> parts = split(text, mayCut);
  if (!parts)
    return parts.takeError();
  for (const std::string &part : *parts) {
    Expected<json::Value> value = json::parse(part);
    if (!value)
      return makeError("expected JSON: {0}", toString(value.takeError()));
    if (!value->getAsObject())
      return makeError("expected a JSON object");
    if (Error error = visit(*value->getAsObject()))
      return error;
  }
  return Error::success();
}

Expected<json::Object> qnt::parseJsonObject(StringRef text) {
  json::Object whole;
  if (Error error = parse(text, /*mayCut=*/false, [&](json::Object &object) {
        whole = std::move(object);
        return Error::success();
      }))
    return error;
  return whole;
}

Expected<json::Object> qnt::parseJsonFile(StringRef text) {
  if (Error error = checkSize(text))
    return error;
  text.consume_front("\xEF\xBB\xBF");
  std::string strict;
  while (!text.empty()) {
    bool isNotFinite = text.consume_front("NaN") ||
                       text.consume_front("Infinity") ||
                       text.consume_front("-Infinity");
    strict += isNotFinite ? StringRef("null") : consumeToken(text);
  }
  return parseJsonObject(strict);
}

Error qnt::parseJsonInParts(StringRef text,
                            function_ref<Error(json::Object &)> visit) {
  return parse(text, /*mayCut=*/true, visit);
}
