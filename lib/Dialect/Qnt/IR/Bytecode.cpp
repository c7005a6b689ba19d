//===- Bytecode.cpp - The versioned encoding of attributes and types ------===//
//
// What a release wrote must load for ever. A change to an encoding, or to the
// operands or properties of a public op, raises `formatVersion` and keeps a
// reader for the old form.
//
//===----------------------------------------------------------------------===//

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "qnt/Dialect/IR/Ops.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// 2: `q2s` calibrates with `ternary` by default, and no longer with `min_max`.
/// 3: super-blocks, `packed_bits`, `search` and its `importance`.
constexpr uint64_t formatVersion = 3;

/// Append codes, never insert. Internal attributes are stored as their text.
enum AttributeCode : uint8_t {
  SchemeCode = 0,
  CalibrationCode = 1,
  RoundingCode = 2,
  ScaleRoundingCode = 3
};
enum TypeCode : uint8_t { TensorCode = 0 };

struct QntVersion : DialectVersion {
  uint64_t number = 0;
};

} // namespace

template <typename Enum>
static ParseResult readCase(DialectBytecodeReader &reader, Enum &result) {
  uint64_t number = 0;
  if (failed(reader.readVarInt(number)))
    return failure();
  result = Enum(number);
  if (number <= UINT32_MAX && !stringifyEnum(result).empty())
    return success();
  return reader.emitError("unknown enum case ")
         << number << "; the file needs a newer quant-mlir";
}

/// Grows with what is read, so a corrupt count can't exhaust memory.
template <typename T>
static ParseResult readList(DialectBytecodeReader &reader,
                            SmallVectorImpl<T> &list) {
  uint64_t count = 0;
  if (failed(reader.readVarInt(count)))
    return failure();
  for (int64_t number = 0; list.size() < count;) {
    if (failed(reader.readSignedVarInt(number)))
      return failure();
    if constexpr (std::is_same_v<T, float>)
      list.push_back(llvm::bit_cast<float>(int32_t(number)));
    else
      list.push_back(number);
  }
  return success();
}

static void writeScheme(const Scheme &scheme, DialectBytecodeWriter &writer) {
  writer.writeVarInt(uint64_t(scheme.value));
  writer.writeVarInt(uint64_t(scheme.level));
  writer.writeSignedVarInts(scheme.block);
  writer.writeVarInt(uint64_t(scheme.scale));
  writer.writeVarInt(uint64_t(scheme.globalScale));
  writer.writeVarInt(uint64_t(scheme.store));
  writer.writeSignedVarInt(scheme.packedAxis);
  writer.writeVarInt(uint64_t(scheme.mode));
  writer.writeList(scheme.table, [&](float entry) {
    writer.writeSignedVarInt(llvm::bit_cast<int32_t>(entry));
  });
  if (scheme.hasSuperBlocks())
    writer.writeSignedVarInts(scheme.superBlock);
}

static Attribute readScheme(DialectBytecodeReader &reader) {
  Scheme scheme;
  if (readCase(reader, scheme.value) || readCase(reader, scheme.level) ||
      readList(reader, scheme.block) || readCase(reader, scheme.scale) ||
      readCase(reader, scheme.globalScale) || readCase(reader, scheme.store) ||
      failed(reader.readSignedVarInt(scheme.packedAxis)) ||
      readCase(reader, scheme.mode) || readList(reader, scheme.table) ||
      (scheme.hasSuperBlocks() && readList(reader, scheme.superBlock)))
    return {};
  return SchemeAttr::getChecked([&] { return reader.emitError(); },
                                reader.getContext(), scheme);
}

template <typename EnumAttr>
static Attribute readEnumAttr(DialectBytecodeReader &reader) {
  decltype(EnumAttr().getValue()) value{};
  if (readCase(reader, value))
    return {};
  return EnumAttr::get(reader.getContext(), value);
}

/// Spells out the default of version 1 wherever today's differs.
static constexpr auto keepMinMax = [](auto op) {
  if (!op.getCalibrationAttr() &&
      getDefaultCalibration(op) != Calibration::MinMax)
    op.setCalibration(Calibration::MinMax);
};

namespace {

struct QntBytecodeInterface : BytecodeDialectInterface {
  explicit QntBytecodeInterface(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const final {
    writer.writeVarInt(formatVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final {
    auto version = std::make_unique<QntVersion>();
    if (failed(reader.readVarInt(version->number)))
      return nullptr;
    if (version->number <= formatVersion)
      return version;
    reader.emitError("the file has qnt format version ")
        << version->number << ", but this quant-mlir reads up to version "
        << formatVersion << "; use a newer quant-mlir";
    return nullptr;
  }

  LogicalResult upgradeFromVersion(Operation *root,
                                   const DialectVersion &version) const final {
    if (static_cast<const QntVersion &>(version).number >= 2)
      return success();
    root->walk([](Operation *any) {
      TypeSwitch<Operation *>(any)
          .Case<CalibrateOp, QuantizeOp, FillOp, MatmulOp, TernaryMatmulOp>(
              keepMinMax);
    });
    return success();
  }

  LogicalResult writeAttribute(Attribute attribute,
                               DialectBytecodeWriter &writer) const final {
    auto writeEnum = [&](AttributeCode code) {
      return [&writer, code](auto attr) {
        writer.writeVarInt(code);
        writer.writeVarInt(uint64_t(attr.getValue()));
        return success();
      };
    };
    return TypeSwitch<Attribute, LogicalResult>(attribute)
        .Case([&](SchemeAttr attr) {
          writer.writeVarInt(SchemeCode);
          writeScheme(attr.getValue(), writer);
          return success();
        })
        .Case<CalibrationAttr>(writeEnum(CalibrationCode))
        .Case<RoundingAttr>(writeEnum(RoundingCode))
        .Case<ScaleRoundingAttr>(writeEnum(ScaleRoundingCode))
        .Default(failure());
  }

  Attribute readAttribute(DialectBytecodeReader &reader) const final {
    uint64_t code = 0;
    if (failed(reader.readVarInt(code)))
      return {};
    switch (code) {
    case SchemeCode:
      return readScheme(reader);
    case CalibrationCode:
      return readEnumAttr<CalibrationAttr>(reader);
    case RoundingCode:
      return readEnumAttr<RoundingAttr>(reader);
    case ScaleRoundingCode:
      return readEnumAttr<ScaleRoundingAttr>(reader);
    default:
      reader.emitError("unknown qnt attribute code ") << code;
      return {};
    }
  }

  LogicalResult writeType(Type type,
                          DialectBytecodeWriter &writer) const final {
    auto tensor = cast<QuantizedTensorType>(type);
    writer.writeVarInt(TensorCode);
    writer.writeSignedVarInts(tensor.getShape());
    writer.writeType(tensor.getExpressedType());
    writer.writeAttribute(tensor.getSchemeAttr());
    writer.writeOptionalAttribute(tensor.getLayoutAttr());
    return success();
  }

  Type readType(DialectBytecodeReader &reader) const final {
    uint64_t code = 0;
    if (failed(reader.readVarInt(code)))
      return {};
    if (code != TensorCode) {
      reader.emitError("unknown qnt type code ") << code;
      return {};
    }
    Shape shape;
    Type expressedType;
    SchemeAttr scheme;
    LayoutAttr layout;
    if (readList(reader, shape) || failed(reader.readType(expressedType)) ||
        failed(reader.readAttribute(scheme)) ||
        failed(reader.readOptionalAttribute(layout)))
      return {};
    return QuantizedTensorType::getChecked([&] { return reader.emitError(); },
                                           getContext(), ArrayRef(shape),
                                           expressedType, scheme, layout);
  }
};

} // namespace

void QntDialect::registerBytecodeInterface() {
  addInterfaces<QntBytecodeInterface>();
}
