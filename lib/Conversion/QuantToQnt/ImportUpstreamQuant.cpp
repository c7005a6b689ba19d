//===- ImportUpstreamQuant.cpp - Upstream's uniform types as ours ---------===//

#include "Conversion/Passes.h"
#include "Dialect/Storage/StorageBuilder.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

namespace mlir::qnt {
#define GEN_PASS_DEF_IMPORTUPSTREAMQUANTPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {
/// What an upstream type says.
struct Import {
  QuantizedTensorType type;
  DenseElementsAttr scales, zeros;
  /// Of the codes. The value type's may be wider.
  int64_t least, greatest;
};

struct Parameters {
  /// Empty at level `tensor`.
  Shape block, counts;
  SmallVector<double> scales;
  SmallVector<int64_t> zeros;
};
} // namespace

static Expected<Parameters> readParameters(quant::QuantizedType element,
                                           int64_t rank) {
  if (auto whole = dyn_cast<quant::UniformQuantizedType>(element))
    return Parameters{{}, {}, {whole.getScale()}, {whole.getZeroPoint()}};
  Parameters result{Shape(rank, wholeAxis), Shape(rank, 1), {}, {}};
  if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(element);
      perAxis && perAxis.getQuantizedDimension() < rank) {
    result.block[perAxis.getQuantizedDimension()] = 1;
    result.counts[perAxis.getQuantizedDimension()] =
        int64_t(perAxis.getScales().size());
    result.scales.assign(perAxis.getScales());
    result.zeros.assign(perAxis.getZeroPoints());
    return result;
  }
  auto blocked = dyn_cast<quant::UniformQuantizedSubChannelType>(element);
  if (!blocked || blocked.getScales().getType().getRank() != rank)
    return makeError("it isn't uniform over the tensor's axes");
  for (auto [axis, size] : blocked.getBlockSizeInfo())
    if (axis < rank)
      result.block[axis] = size;
  result.counts.assign(blocked.getScales().getType().getShape());
  for (APFloat scale : blocked.getScales().getValues<APFloat>())
    result.scales.push_back(scale.convertToDouble());
  for (APInt zero : blocked.getZeroPoints().getValues<APInt>())
    result.zeros.push_back(element.isSigned() ? zero.getSExtValue()
                                              : int64_t(zero.getZExtValue()));
  return result;
}

/// The one with the fewest codes that has all of the type's.
static Expected<ValueKind> findValue(quant::QuantizedType element) {
  std::optional<ValueKind> best;
  auto count = [](const ValueInfo &info) { return info.max - info.min; };
  for (unsigned number : llvm::seq_inclusive(0U, getMaxEnumValForValueKind()))
    if (const ValueInfo &info = getInfo(ValueKind(number));
        !info.isFloat() && info.isUnsigned() != element.isSigned() &&
        info.min <= double(element.getStorageTypeMin()) &&
        info.max >= double(element.getStorageTypeMax()) &&
        (!best || count(info) < count(getInfo(*best))))
      best = ValueKind(number);
  if (best && element.getStorageType().isInteger() &&
      element.getStorageTypeIntegralWidth() <= 8)
    return *best;
  return makeError("no value type has the range {0} to {1} of integers",
                   element.getStorageTypeMin(), element.getStorageTypeMax());
}

static Expected<Import> importType(Type type) {
  auto tensor = isa<quant::QuantizedType>(type)
                    ? RankedTensorType::get({}, type)
                    : dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getEncoding())
    return makeError("it is no plain ranked tensor");
  auto element = cast<quant::QuantizedType>(tensor.getElementType());
  Type expressed = element.getExpressedType();
  if (!isa_and_present<Float32Type, Float16Type, BFloat16Type>(expressed))
    return makeError("it doesn't stand for f32, f16 or bf16");
  Scheme scheme;
  Parameters parameters;
  if (Error error = findValue(element).moveInto(scheme.value))
    return error;
  if (Error error =
          readParameters(element, tensor.getRank()).moveInto(parameters))
    return error;
  const ValueInfo &value = scheme.getValueInfo();
  scheme.store = value.bits == 8 ? StoreKind::Native : StoreKind::Widened;
  scheme.level =
      parameters.block.empty() ? LevelKind::Tensor : LevelKind::Block;
  scheme.block = parameters.block;
  if (value.isUnsigned() ||
      llvm::any_of(parameters.zeros, [](int64_t zero) { return zero != 0; }))
    scheme.mode = ModeKind::ZeroPoint;
  if (!mayBeEqual(getScalesShape(scheme.normalize(), tensor.getShape()),
                  parameters.counts))
    return makeError("its scales don't fit its shape");
  SmallVector<float> scales(parameters.scales.begin(), parameters.scales.end());
  if (!llvm::all_of(
          scales,
          [](float scale) { return std::isfinite(scale) && scale != 0; }) ||
      !llvm::all_of(parameters.zeros, llvm::isInt<16>))
    return makeError("its scales don't fit f32, or its zero points 16 bits");

  Builder builder(type.getContext());
  Import result{
      QuantizedTensorType::get(tensor.getShape(), expressed, scheme),
      DenseElementsAttr::get(
          RankedTensorType::get(parameters.counts, builder.getF32Type()),
          ArrayRef(scales)),
      nullptr, element.getStorageTypeMin(), element.getStorageTypeMax()};
  SmallVector<int16_t> zeros(parameters.zeros.begin(), parameters.zeros.end());
  if (scheme.hasZeros())
    result.zeros = DenseElementsAttr::get(
        RankedTensorType::get(parameters.counts, builder.getI16Type()),
        ArrayRef(zeros));
  return result;
}

static Value resize(StorageBuilder &builder, Value codes, Type element,
                    bool isSigned) {
  auto type = cast<RankedTensorType>(codes.getType());
  if (type.getElementTypeBitWidth() > element.getIntOrFloatBitWidth())
    return arith::TruncIOp::create(builder, type.clone(element), codes);
  if (type.getElementType() == element)
    return codes;
  return isSigned ? Value(arith::ExtSIOp::create(builder, type.clone(element),
                                                 codes))
                  : arith::ExtUIOp::create(builder, type.clone(element), codes);
}

/// Saturates at the ends of a range that is narrower than the value type's.
static Value clamp(StorageBuilder &builder, Value quantized,
                   const Import &import) {
  const ValueInfo &value = import.type.getScheme().getValueInfo();
  if (value.min == double(import.least) && value.max == double(import.greatest))
    return quantized;
  Values planes = builder.getParts(quantized);
  auto type = cast<RankedTensorType>(planes[0].getType());
  Extents extents = getExtents(builder, planes[0]);
  auto splat = [&](int64_t code) {
    return builder.createOrFold<tensor::SplatOp>(
        arith::ConstantIntOp::create(builder, int8_t(code), 8), type,
        getDynamic(type.getShape(), extents));
  };
  Value least = splat(import.least), greatest = splat(import.greatest);
  planes[0] =
      value.isUnsigned()
          ? builder.createOrFold<arith::MinUIOp>(
                arith::MaxUIOp::create(builder, planes[0], least), greatest)
          : builder.createOrFold<arith::MinSIOp>(
                arith::MaxSIOp::create(builder, planes[0], least), greatest);
  return builder.join(import.type, planes, extents);
}

static Value convert(StorageBuilder &builder, Operation *op, Value input,
                     Type result, const Import &import) {
  bool isSigned = import.type.getScheme().getValueInfo().isSignedInteger();
  if (isa<quant::DequantizeCastOp>(op))
    return DequantizeOp::create(builder, result, input);
  if (result != import.type)
    return resize(builder, builder.getParts(input)[0],
                  getElementTypeOrSelf(result), isSigned);
  Value scales = arith::ConstantOp::create(builder, import.scales);
  Value zeros =
      import.zeros ? arith::ConstantOp::create(builder, import.zeros) : Value();
  if (isa<quant::QuantizeCastOp>(op))
    return clamp(builder,
                 QuantizeOp::create(builder, result, input, scales, zeros,
                                    Value(), /*importance=*/Value(),
                                    CalibrationAttr(), ScaleRoundingAttr(),
                                    RoundingAttr()),
                 import);
  Value codes = resize(builder, input, builder.getI8Type(), isSigned);
  return AssembleOp::create(
      builder, result, codes, scales, zeros, Value(),
      getDynamic(import.type.getShape(), getExtents(builder, input)));
}

/// The op's operands and results have their new types already. A quantized
/// scalar is a tensor of rank 0.
static void importCast(Operation *op, const Import &import) {
  StorageBuilder builder(op);
  Value input = op->getOperand(0);
  Type type = op->getResult(0).getType();
  if (input.getType().isIntOrFloat())
    input = tensor::FromElementsOp::create(
        builder, RankedTensorType::get({}, input.getType()), input);
  Value result = convert(
      builder, op, input,
      type.isIntOrFloat() ? RankedTensorType::get({}, type) : type, import);
  if (type.isIntOrFloat())
    result = tensor::ExtractOp::create(builder, result, ValueRange());
  builder.replace(result);
}

static void forEachType(Operation *op, function_ref<void(Type)> visit) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Region &region : op->getRegions())
    for (Block &block : region)
      llvm::append_range(types, block.getArgumentTypes());
  if (auto function = dyn_cast<func::FuncOp>(op))
    llvm::append_range(types,
                       llvm::concat<const Type>(function.getArgumentTypes(),
                                                function.getResultTypes()));
  for (Type type : types)
    if (isa<quant::QuantizedType>(getElementTypeOrSelf(type)))
      visit(type);
}

static bool isCast(Operation *op) {
  return isa<quant::QuantizeCastOp, quant::DequantizeCastOp,
             quant::StorageCastOp>(op);
}

namespace {
struct ImportUpstreamQuantPass
    : qnt::impl::ImportUpstreamQuantPassBase<ImportUpstreamQuantPass> {
  void runOnOperation() override {
    findImports();
    SmallVector<std::pair<Operation *, Import>> casts;
    auto convert = [&](Type type) -> Type {
      auto found = imports.find(type);
      return found == imports.end() ? type : found->second.type;
    };
    getOperation().walk([&](Operation *op) {
      if (isCast(op))
        forEachType(op, [&](Type type) {
          if (imports.contains(type))
            casts.emplace_back(op, imports.at(type));
        });
    });
    getOperation().walk([&](Operation *op) {
      for (Value result : op->getResults())
        result.setType(convert(result.getType()));
      for (Region &region : op->getRegions())
        for (Block &block : region)
          for (Value argument : block.getArguments())
            argument.setType(convert(argument.getType()));
      if (auto function = dyn_cast<func::FuncOp>(op))
        function.setFunctionType(FunctionType::get(
            &getContext(),
            llvm::map_to_vector(function.getArgumentTypes(), convert),
            llvm::map_to_vector(function.getResultTypes(), convert)));
    });
    for (auto &[op, import] : casts)
      importCast(op, import);
  }

  void findImports() {
    imports.clear();
    DenseSet<Type> kept;
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      forEachType(op, [&](Type type) {
        if (kept.contains(type))
          return;
        std::string reason;
        if (!isCast(op) &&
            !isa<func::FuncOp, func::CallOp, func::ReturnOp, scf::ForOp,
                 scf::IfOp, scf::WhileOp, scf::YieldOp, scf::ConditionOp>(op))
          reason = op->getName().getStringRef().str() + " uses it";
        else if (!imports.contains(type))
          if (Error error = importType(type).moveInto(imports[type]))
            reason = toString(std::move(error));
        if (reason.empty())
          return;
        emitRemark(op->getLoc(), "left ")
            << type << " as it is, because " << reason;
        kept.insert(type);
        imports.erase(type);
      });
    });
  }

  DenseMap<Type, Import> imports;
};
} // namespace
