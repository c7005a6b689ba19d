//===- SchemeOptions.cpp - Schemes and recipes from the command line ------===//

#include "SchemeOptions.h"

#include "Format/Limits.h"
#include "Format/Rules.h"
#include "mlir/AsmParser/AsmParser.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;

Expected<SchemeAttr> qnt::parseScheme(StringRef text, MLIRContext *context) {
  context->getOrLoadDialect<QntDialect>();
  text = text.trim();
  if (std::optional<ValueKind> value = symbolizeValueKind(text);
      value && !getInfo(*value).isUnsigned()) {
    Scheme scheme;
    scheme.value = *value;
    if (getInfo(*value).bits == 8)
      scheme.store = StoreKind::Native;
    return SchemeAttr::get(context, scheme);
  }
  if (text.starts_with("{") && text.ends_with("}"))
    text = text.drop_front().drop_back();
  std::string whole =
      text.starts_with("#") ? text.str() : ("#qnt.scheme<" + text + ">").str();
  if (Error error = checkNesting(whole))
    return error;
  std::string reason = "expected a scheme";
  // A context of its own keeps the parser's errors from the host's handlers.
  MLIRContext own(MLIRContext::Threading::DISABLED);
  own.loadDialect<QntDialect>();
  own.getDiagEngine().registerHandler(
      [&](Diagnostic &error) { reason = error.str(); });
  auto scheme = dyn_cast_if_present<SchemeAttr>(parseAttribute(whole, &own));
  if (!scheme)
    return makeError("can't use the scheme '{0}': {1}", text, reason);
  return SchemeAttr::get(context, scheme.getValue());
}

template <typename Enum>
static Error parseCase(StringRef option, StringRef text, unsigned last,
                       Enum &result) {
  SmallVector<StringRef> names;
  for (unsigned number : llvm::seq_inclusive(0U, last)) {
    names.push_back(stringifyEnum(Enum(number)));
    if (text == names.back())
      result = Enum(number);
  }
  if (text.empty() || llvm::is_contained(names, text))
    return Error::success();
  return makeError("unknown {0} '{1}'; expected one of {2}", option, text,
                   llvm::join(names, ", "));
}

Expected<Recipe> qnt::parseRecipe(const Scheme &scheme, StringRef calibration,
                                  StringRef rounding, StringRef scaleRounding,
                                  bool areWeights) {
  Recipe recipe = getDefaultRecipe(scheme);
  if (!areWeights)
    recipe.calibration = getDefaultCalibration(scheme);
  if (Error error =
          parseCase("calibration", calibration, getMaxEnumValForCalibration(),
                    recipe.calibration))
    return error;
  if (Error error = parseCase("rounding", rounding, getMaxEnumValForRounding(),
                              recipe.rounding))
    return error;
  if (Error error =
          parseCase("scale rounding", scaleRounding,
                    getMaxEnumValForScaleRounding(), recipe.scaleRounding))
    return error;
  if (Error error = checkCalibration(scheme, recipe.calibration))
    return error;
  return recipe;
}
