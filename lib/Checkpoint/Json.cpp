//===- Json.cpp - Lenient JSON within limits ------------------------------===//

#include "Json.h"

#include "InputFile.h"
#include "llvm/Support/ConvertUTF.h"

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

/// LLVM's parser recurses, and takes 4 KiB for each object.
static constexpr size_t deepest = 64, mostObjects = 1 << 17,
                        mostValues = 1 << 21, objectsInPart = 1 << 12;

/// The length of the string that `text` starts with, or of all the text.
static size_t measureString(StringRef text) {
  size_t length = 1;
  while (length < text.size() && text[length] != '"')
    length += text[length] == '\\' ? 2 : 1;
  return std::min(length + 1, text.size());
}

/// Appends the start of `text` in a form that JSON has, and gives the rest.
static StringRef copyToken(StringRef text, std::string &strict) {
  if (text.consume_front("NaN") || text.consume_front("Infinity") ||
      text.consume_front("-Infinity")) {
    strict += "null";
    return text;
  }
  if (text.starts_with("//") || text.starts_with("/*"))
    return text.drop_front(2).split(text[1] == '/' ? "\n" : "*/").second;
  if (text[0] == ']' || text[0] == '}')
    if (StringRef before = StringRef(strict).rtrim(); before.ends_with(","))
      strict[before.size() - 1] = ' ';
  if (text[0] != '"') {
    strict += text[0];
    return text.drop_front();
  }
  size_t length = measureString(text);
  strict += text.take_front(length);
  return text.drop_front(length);
}

/// Strict JSON, which `mayCut` lets be several objects in place of one.
static Expected<std::vector<std::string>> rewrite(StringRef text, bool mayCut) {
  std::vector<std::string> parts(1);
  size_t depth = 0, objects = 0, values = 0, members = 0;
  while (!text.empty()) {
    char first = text[0];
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
    if (mayCut && first == ',' && depth == 1 && objects >= objectsInPart) {
      parts.back() += '}';
      parts.emplace_back("{");
      objects = values = 0;
      text = text.drop_front();
    } else {
      text = copyToken(text, parts.back());
    }
  }
  return parts;
}

static Error parse(StringRef text, bool mayCut,
                   function_ref<Error(json::Object &)> visit) {
  if (text.size() > largestHeader)
    return makeError("expected at most {0} bytes of JSON, but found {1}",
                     largestHeader, text.size());
  std::string converted;
  if (llvm::hasUTF16ByteOrderMark({text.data(), text.size()})) {
    std::vector<llvm::UTF16> units(text.size() / 2);
    std::memcpy(units.data(), text.data(), 2 * units.size());
    if (llvm::convertUTF16ToUTF8String(units, converted))
      text = converted;
  }
  text.consume_front("\xEF\xBB\xBF");
  Expected<std::vector<std::string>> parts = rewrite(text, mayCut);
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

Error qnt::parseJsonInParts(StringRef text,
                            function_ref<Error(json::Object &)> visit) {
  return parse(text, /*mayCut=*/true, visit);
}
