//===- SchemeSyntax.cpp - Parsing and printing #qnt.scheme ----------------===//

#include "mlir/IR/DialectImplementation.h"
#include "qnt/Dialect/IR/Types.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qnt;

template <typename Enum>
static ParseResult parseCase(AsmParser &parser, StringRef field, Enum &result) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef keyword;
  if (succeeded(parser.parseOptionalKeyword(&keyword))) {
    if (std::optional<Enum> found = symbolizeEnum<Enum>(keyword)) {
      result = *found;
      return success();
    }
  }
  InFlightDiagnostic error = parser.emitError(loc, "expected ")
                             << field << " to be one of ";
  for (unsigned number = 0; !stringifyEnum(Enum(number)).empty(); ++number)
    error << (number ? ", " : "") << stringifyEnum(Enum(number));
  return error;
}

static ParseResult parseLevel(AsmParser &parser, Scheme &scheme) {
  if (parseCase(parser, "level", scheme.level))
    return failure();
  if (scheme.level == LevelKind::Tensor)
    return success();
  auto parseExtents = [&](Shape &extents) {
    return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
      int64_t &extent = extents.emplace_back(wholeAxis);
      return failure(failed(parser.parseOptionalStar()) &&
                     parser.parseInteger(extent));
    });
  };
  if (parser.parseLess() || parseExtents(scheme.block) ||
      (scheme.hasSuperBlocks() &&
       (parser.parseComma() || parseExtents(scheme.superBlock))))
    return failure();
  if (scheme.level != LevelKind::Block &&
      (parser.parseComma() ||
       parseCase(parser, "the global scale", scheme.globalScale)))
    return failure();
  return parser.parseGreater();
}

static ParseResult parseStore(AsmParser &parser, Scheme &scheme) {
  if (parseCase(parser, "store", scheme.store))
    return failure();
  SMLoc loc = parser.getCurrentLocation();
  if (failed(parser.parseOptionalLess()))
    return success();
  if (!scheme.isPacked())
    return parser.emitError(loc, "store ")
           << stringifyEnum(scheme.store)
           << " packs no axis; drop the axis, or use packed_u32";
  return failure(parser.parseInteger(scheme.packedAxis) ||
                 parser.parseGreater());
}

static ParseResult parseMode(AsmParser &parser, Scheme &scheme) {
  if (parseCase(parser, "mode", scheme.mode))
    return failure();
  if (scheme.mode != ModeKind::Lookup)
    return success();
  auto parseEntry = [&]() -> ParseResult {
    APFloat entry(0.0F);
    if (parser.parseFloat(APFloat::IEEEsingle(), entry))
      return failure();
    bool isInexact = false;
    entry.convert(APFloat::IEEEsingle(), APFloat::rmNearestTiesToEven,
                  &isInexact);
    scheme.table.push_back(entry.convertToFloat());
    return success();
  };
  return failure(parser.parseLess() ||
                 parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                                parseEntry) ||
                 parser.parseGreater());
}

static ParseResult parseField(AsmParser &parser, SMLoc loc, StringRef key,
                              Scheme &scheme) {
  if (key == "value")
    return parseCase(parser, key, scheme.value);
  if (key == "level")
    return parseLevel(parser, scheme);
  if (key == "scale")
    return parseCase(parser, key, scheme.scale);
  if (key == "store")
    return parseStore(parser, scheme);
  if (key == "mode")
    return parseMode(parser, scheme);
  return parser.emitError(loc, "unknown field '")
         << key << "'; expected value, level, scale, store or mode";
}

static Attribute getPreset(AsmParser &parser, SMLoc loc, StringRef name) {
  if (std::optional<Scheme> preset = lookupPreset(name))
    return SchemeAttr::get(parser.getContext(), *preset);
  InFlightDiagnostic error = parser.emitError(loc, "unknown preset '")
                             << name << "'; expected one of ";
  llvm::interleaveComma(getPresets(), error,
                        [&](const Preset &preset) { error << preset.name; });
  return {};
}

Attribute SchemeAttr::parse(AsmParser &parser, Type) {
  if (parser.parseLess())
    return {};
  SMLoc start = parser.getCurrentLocation();
  Scheme scheme;
  llvm::StringSet<> seen;
  do {
    SMLoc loc = parser.getCurrentLocation();
    StringRef key;
    if (parser.parseKeyword(&key))
      return {};
    if (seen.empty() && succeeded(parser.parseOptionalGreater()))
      return getPreset(parser, loc, key);
    if (!seen.insert(key).second) {
      parser.emitError(loc, "field '") << key << "' is given twice";
      return {};
    }
    if (parser.parseEqual() || parseField(parser, loc, key, scheme))
      return {};
  } while (succeeded(parser.parseOptionalComma()));
  if (parser.parseGreater())
    return {};
  for (StringRef key : {"value", "level", "scale", "store"}) {
    if (!seen.contains(key)) {
      parser.emitError(start, "field '")
          << key
          << "' is missing; a scheme needs value, level, scale and store";
      return {};
    }
  }
  return parser.getChecked<SchemeAttr>(start, parser.getContext(), scheme);
}

void SchemeAttr::print(AsmPrinter &printer) const {
  const Scheme &scheme = getValue();
  printer << "<value = " << stringifyEnum(scheme.value)
          << ", level = " << formatLevel(scheme)
          << ", scale = " << stringifyEnum(scheme.scale)
          << ", store = " << stringifyEnum(scheme.store);
  if (scheme.packedAxis != -1)
    printer << '<' << scheme.packedAxis << '>';
  if (scheme.mode != ModeKind::Symmetric)
    printer << ", mode = " << stringifyEnum(scheme.mode);
  if (scheme.mode == ModeKind::Lookup) {
    printer << "<[";
    llvm::interleaveComma(scheme.table, printer, [&](float entry) {
      printer.printFloat(APFloat(entry));
    });
    printer << "]>";
  }
  printer << '>';
}
