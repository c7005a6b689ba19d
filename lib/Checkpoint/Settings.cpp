//===- Settings.cpp - One object of a config, with every key accounted for ===//

#include "Settings.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

/// Each refused layer repeats the reason, so what it quotes is cut short.
static constexpr size_t longestQuote = 200;
/// Each layer tries every block.
static constexpr size_t mostBlocks = 256;

static bool isEmpty(const json::Value &value) {
  if (const json::Object *object = value.getAsObject())
    return object->empty();
  if (const json::Array *array = value.getAsArray())
    return array->empty();
  return value.getAsNull() || value.getAsString() == "";
}

Settings::Settings(const json::Object &object, Config &config, std::string path)
    : config(config), path(std::move(path)) {
  for (const json::Object::value_type *item : json::sortedElements(object)) {
    std::string key = StringRef(item->first).trim().lower();
    if (item->second.getAsBoolean() == false)
      falseKeys.insert(key);
    else if (!isEmpty(item->second))
      values[key] = &item->second;
  }
}

std::string Settings::getName(StringRef key) const {
  return escapeName(path + key.take_front(longestQuote).str());
}

void Settings::refuse(const Twine &reason) {
  if (config.refusal.empty())
    config.refusal = reason.str();
}

void Settings::refuseValue(StringRef key, const json::Value &value,
                           const Twine &expected) {
  std::string text = value.getAsString() ? value.getAsString()->str()
                                         : llvm::formatv("{0}", value).str();
  refuse("expected " + getName(key) + " to be " + expected +
         ", but the config says " + escapeName(text.substr(0, longestQuote)) +
         "; use another checkpoint of the model");
}

const json::Value *Settings::take(StringRef key) {
  auto found = values.find(key);
  if (found == values.end())
    return nullptr;
  const json::Value *value = found->second;
  values.erase(found);
  return value;
}

void Settings::ignore(StringRef keys) {
  for (StringRef key : llvm::split(keys, ' '))
    take(key);
}

std::string Settings::takeText(StringRef key) {
  const json::Value *value = take(key);
  if (!value)
    return "";
  if (!value->getAsString())
    refuseValue(key, *value, "a string");
  return value->getAsString()
      .value_or("")
      .trim()
      .take_front(longestQuote)
      .lower();
}

std::string Settings::takeChoice(StringRef key, StringRef choices) {
  auto found = values.find(key);
  if (found == values.end())
    return "";
  const json::Value &value = *found->second;
  std::string text = takeText(key);
  SmallVector<StringRef> words(llvm::split(choices, ' '));
  if (!llvm::is_contained(words, text))
    refuseValue(key, value,
                (words.size() > 1 ? "one of " : "") + llvm::join(words, ", "));
  return text;
}

void Settings::takeBits(StringRef key) {
  const json::Value *value = take(key);
  if (!value)
    return;
  // 16 and 32 mark a layer that stays in floats.
  int64_t bits = value->getAsInteger().value_or(0);
  if (bits >= 1 && bits <= 32)
    config.bits.insert(bits);
  else
    refuseValue(key, *value, "a whole number of bits");
}

void Settings::takeBlock(StringRef key) {
  const json::Value *value = take(key);
  if (!value)
    return;
  int64_t rows = 1, columns = value->getAsInteger().value_or(-2);
  if (const json::Array *pair = value->getAsArray();
      pair && pair->size() == 2) {
    rows = pair->front().getAsInteger().value_or(0);
    columns = pair->back().getAsInteger().value_or(-2);
  }
  // AutoRound's 0 is one scale for a tensor, which needs no block.
  if (rows == 1 && columns == 0)
    return;
  if (rows < 1 || (columns < 1 && columns != -1))
    refuseValue(key, *value, "a size, -1, or two sizes");
  else if (config.blocks.size() >= mostBlocks)
    refuse("expected a config with at most " + Twine(mostBlocks) +
           " sizes of blocks");
  else
    config.blocks.emplace(rows, columns == -1 ? wholeAxis : columns);
}

void Settings::takeObject(StringRef key, function_ref<void(Settings &)> read) {
  const json::Value *value = take(key);
  if (!value)
    return;
  if (!value->getAsObject())
    return refuseValue(key, *value, "an object");
  Settings inner(*value->getAsObject(), config,
                 path + key.take_front(longestQuote).str() + ".");
  read(inner);
  inner.finish();
}

void Settings::takeEach(StringRef key, function_ref<void(Settings &)> read) {
  takeObject(key, [&](Settings &members) {
    while (!members.values.empty()) {
      std::string name = members.values.begin()->first;
      members.takeObject(name, read);
    }
  });
}

void Settings::takeLayers(function_ref<void(StringRef, Settings &)> read) {
  for (const auto &[key, value] : decltype(values)(values)) {
    StringRef name = key;
    if (value->getAsObject())
      takeObject(name, [&](Settings &layer) { read(name, layer); });
    else if (value->getAsBoolean() && (name.contains('.') || name == "lm_head"))
      take(name);
  }
}

void Settings::finish() {
  if (!values.empty())
    refuse("the config sets " + getName(values.begin()->first) +
           ", which isn't applied and may change what the weights mean; use a "
           "checkpoint made without it, or delete the key if you know that it "
           "doesn't");
}
