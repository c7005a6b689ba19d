//===- NamedWeights.cpp - A function's weights, from a checkpoint ---------===//

#include "NamedWeights.h"
#include "Passes.h"
#include "Runtime/FloatModes.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "qnt/Dialect/IR/Ops.h"
#include "llvm/ADT/StringExtras.h"

#include "Checkpoint/InputTransforms.h"
#include <set>

namespace mlir::qnt {
#define GEN_PASS_DEF_BINDWEIGHTSPASS
#include "Weights/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

StringAttr qnt::getWeightName(func::FuncOp function, unsigned argument) {
  return function.getArgAttrOfType<StringAttr>(argument,
                                               QntDialect::weightAttrName);
}

Expected<NamedWeights> NamedWeights::open(StringRef path) {
  NamedWeights weights;
  weights.path = path;
  if (Error error = readCheckpoint(path).moveInto(weights.checkpoint))
    return error;
  for (auto [index, entry] : llvm::enumerate(weights.checkpoint.entries))
    weights.indices[entry.name] = index;
  return weights;
}

/// The axis along which an argument is one rank's share of an entry, if it is.
static std::optional<int64_t> findCut(BlockArgument argument,
                                      const Entry &entry) {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  auto cut = function.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(),
                                                    QntDialect::shareAttrName);
  auto grids = function->getParentOfType<ModuleOp>().getOps<shard::GridOp>();
  if (!cut || grids.empty() || (*grids.begin()).getRank() != 1)
    return std::nullopt;
  Shape whole(getLogicalShape(argument.getType()));
  int64_t axis = cut.getInt(), share = whole[axis];
  if (llvm::MulOverflow(share, (*grids.begin()).getShape()[0], whole[axis]) ||
      whole != entry.shape)
    return std::nullopt;
  if (entry.scheme)
    for (const StoragePart &part :
         getStorageParts(*entry.scheme, int64_t(whole.size())))
      if (!part.extents.empty() && part.extents[axis].divisor != wholeAxis &&
          share % part.extents[axis].getGrain() != 0)
        return std::nullopt;
  return axis;
}

static Shape getShape(BlockArgument argument, const Entry &entry) {
  return findCut(argument, entry) ? Shape(getLogicalShape(argument.getType()))
                                  : entry.shape;
}

std::string NamedWeights::findObstacle(StringRef name,
                                       BlockArgument argument) const {
  Type type = argument.getType();
  if (StringRef layer = name; !indices.contains(name))
    return layer.consume_back("weight") &&
                   indices.contains((layer + transformedWeightName).str())
               ? "is stored for reordered or rescaled inputs; open the model "
                 "with qnt.torch.from_pretrained, or convert it with "
                 "quant-translate --dequantize"
               : "is missing";
  const Entry &entry = get(name);
  if (!entry.refusal.empty())
    return "can't be read: " + entry.refusal;
  if (!isPassable(type) || getLayoutAttr(type))
    return llvm::formatv("is a {0}, which no file holds", type);
  if (!mayBeEqual(getShape(argument, entry), getLogicalShape(type)))
    return llvm::formatv("has shape {0}, but the argument has {1}",
                         formatShape(entry.shape),
                         formatShape(getLogicalShape(type)));
  std::string found = entry.scheme ? formatScheme(*entry.scheme)
                                   : getInfo(entry.element).name.str();
  if (SchemeAttr scheme = getSchemeAttr(type)) {
    std::string wanted = formatScheme(scheme.getValue());
    return wanted == found
               ? ""
               : llvm::formatv("is {0}, but the argument is {1}; quantize the "
                               "checkpoint so, or take floats",
                               found, wanted)
                     .str();
  }
  bool convertsFloats = isa<TensorType>(type) &&
                        isa<FloatType>(getElementTypeOrSelf(type)) &&
                        (entry.scheme || getInfo(entry.element).format);
  return convertsFloats || (!entry.scheme &&
                            getStorageParts(type)[0].element == entry.element)
             ? ""
             : llvm::formatv("is {0}, but the argument is {1}", found, type)
                   .str();
}

static void retype(BlockArgument argument, const Entry &entry) {
  MLIRContext *context = argument.getContext();
  auto old = dyn_cast<RankedTensorType>(argument.getType());
  if (!old)
    return;
  auto builder = ImplicitLocOpBuilder::atBlockBegin(argument.getLoc(),
                                                    argument.getOwner());
  auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
  Type element = old.getElementType(), f32 = builder.getF32Type();
  Shape shape = getShape(argument, entry);
  auto withShape = [&](Type of) { return RankedTensorType::get(shape, of); };
  Value value = argument;
  if (entry.scheme) {
    argument.setType(QuantizedTensorType::get(shape, f32, *entry.scheme));
    bool isHalf = element.isF16() || element.isBF16();
    value =
        DequantizeOp::create(builder, withShape(isHalf ? element : f32), value);
  } else {
    argument.setType(withShape(isa<FloatType>(element)
                                   ? getElementType(context, entry.element)
                                   : element));
  }
  if (value.getType() != withShape(element))
    value = CastOp::create(builder, withShape(element), value);
  value = builder.createOrFold<tensor::CastOp>(old, value);
  for (OpOperand *use : uses)
    use->set(value);
}

Error NamedWeights::bind(ArrayRef<func::FuncOp> functions) const {
  SmallVector<std::pair<BlockArgument, StringRef>> named;
  llvm::SetVector<std::string, SmallVector<std::string>, std::set<std::string>>
      obstacles;
  for (func::FuncOp function : functions) {
    bool isCalled =
        !SymbolTable::symbolKnownUseEmpty(function, function->getParentOp());
    for (BlockArgument argument : function.getArguments()) {
      StringAttr name = getWeightName(function, argument.getArgNumber());
      if (!name)
        continue;
      named.emplace_back(argument, name);
      std::string obstacle = findObstacle(name, argument);
      if (obstacle.empty() && isCalled)
        obstacle = "belongs to a function that is called; run --inline first";
      if (!obstacle.empty())
        obstacles.insert("\n  '" + escapeName(name) + "' " + obstacle);
    }
  }
  if (named.empty())
    return makeError("no argument names a weight to take from '{0}'; expected "
                     "{{qnt.weight = \"NAME\"}",
                     path);
  if (!obstacles.empty())
    return makeError("'{0}' doesn't suit the program; quant-translate --list "
                     "shows what it has:{1}",
                     path, llvm::join(obstacles, ""));
  for (auto [argument, name] : named)
    retype(argument, get(name));
  for (func::FuncOp function : functions)
    if (!function.isExternal())
      function.setFunctionType(function.getFunctionType().clone(
          function.front().getArgumentTypes(), function.getResultTypes()));
  return Error::success();
}

Expected<HostValue> NamedWeights::load(func::FuncOp function, unsigned argument,
                                       std::optional<int64_t> rank) const {
  // Importers compute scales.
  qnt_rt::DefaultFloatModes modes;
  StringRef name = getWeightName(function, argument);
  Expected<HostValue> value = get(name).load();
  if (!value)
    return makeError("tensor '{0}': {1}", escapeName(name),
                     toString(value.takeError()));
  BlockArgument own = function.getArgument(argument);
  if (std::optional<int64_t> axis = findCut(own, get(name))) {
    if (!rank)
      return makeError("tensor '{0}' is split across ranks; give each rank a "
                       "checkpoint of its share",
                       escapeName(name));
    value->shape = getShape(own, get(name));
    for (auto [tensor, part] :
         llvm::zip(value->parts, getStorageParts(own.getType()))) {
      Shape share = part.getSpec(value->shape).shape;
      if (tensor.getShape() != ArrayRef(share))
        if (Error error =
                tensor.slice(*axis, *rank * share[*axis], share[*axis])
                    .moveInto(tensor))
          return error;
    }
  }
  for (HostTensor &part : value->parts)
    if (Error error = part.aligned().moveInto(part))
      return error;
  return value;
}

namespace {
struct BindWeightsPass : qnt::impl::BindWeightsPassBase<BindWeightsPass> {
  using Base::Base;

  Error bind() {
    if (file.empty())
      return makeError("expected a checkpoint, as in "
                       "--qnt-bind-weights=file=model.safetensors");
    Expected<NamedWeights> weights = NamedWeights::open(file);
    if (!weights)
      return weights.takeError();
    return weights->bind(
        llvm::to_vector(getOperation().getOps<func::FuncOp>()));
  }

  void runOnOperation() override {
    if (failed(
            report(bind(), [&] { return emitError(getOperation().getLoc()); })))
      signalPassFailure();
  }
};
} // namespace
