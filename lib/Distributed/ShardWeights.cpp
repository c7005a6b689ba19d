//===- ShardWeights.cpp - Cutting the weights of matmuls across ranks -----===//

#include "Dialect/Qnt/Transforms/Experts.h"
#include "Layers.h"
#include "Passes.h"
#include "mlir/Dialect/DLTI/DLTI.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MPI/IR/MPI.h"
#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Shard/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "qnt/Dialect/IR/Ops.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

namespace mlir::qnt {
#define GEN_PASS_DEF_SHARDWEIGHTSPASS
#include "Distributed/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// A matmul, and the axis of each value that its right side is made from.
/// Operands come before their results.
struct Cut {
  MatmulOpInterface matmul;
  llvm::MapVector<Value, int64_t> axes;

  /// Fails unless the value comes from static weight arguments.
  LogicalResult trace(Value value, int64_t axis);
};

/// A function that holds one cut, annotated for upstream to partition.
class Annotator {
public:
  Annotator(const Cut &cut, shard::GridOp grid, bool cutsK);

  func::FuncOp function;
  /// What each argument stands for. A `!qnt.tensor` has one for each part.
  SmallVector<Value> inputs;

private:
  Value annotate(Value tensor, std::optional<int64_t> axis, bool forUsers);
  Value addInput(Type type, std::optional<int64_t> axis);
  Value use(Value original, std::optional<int64_t> axis);
  Value copy(Operation *op, ArrayRef<std::optional<int64_t>> operandAxes,
             std::optional<int64_t> resultAxis, Type resultType);

  const Cut &cut;
  shard::GridOp grid;
  ImplicitLocOpBuilder builder;
  IRMapping mapping;
};

} // namespace

/// The axis of a storage tensor that a cut goes through, unless it is shared.
static std::optional<int64_t> getCut(const StoragePart &part, int64_t axis) {
  if (part.extents.empty() || part.extents[axis].divisor == wholeAxis)
    return std::nullopt;
  return axis;
}

/// For each operand of an op whose result is cut.
static SmallVector<std::optional<int64_t>> getOperandCuts(Operation *op,
                                                          int64_t axis) {
  if (auto permute = dyn_cast<PermuteOp>(op))
    return {permute.getAxes()[axis]};
  SmallVector<std::optional<int64_t>> cuts(op->getNumOperands());
  cuts[0] = axis;
  if (cuts.size() == 1)
    return cuts;
  SmallVector<StoragePart, 4> parts =
      getStorageParts(op->getResult(0).getType());
  auto quantize = dyn_cast<QuantizeOp>(op);
  unsigned end = cuts.size();
  if (quantize && quantize.getImportance()) {
    ArrayRef<int64_t> shape = quantize.getImportance().getType().getShape();
    --end;
    if (int64_t own =
            axis + int64_t(shape.size()) - quantize.getType().getRank();
        own >= 0 && shape[own] != 1)
      cuts[end] = own;
  }
  // A `global` may come without the planes before it.
  for (unsigned index = 1; index < end; ++index)
    cuts[index] = getCut(
        quantize && !quantize.getScales() ? parts.back() : parts[index], axis);
  return cuts;
}

LogicalResult Cut::trace(Value value, int64_t axis) {
  if (llvm::is_contained(getLogicalShape(value.getType()), dynamicExtent) ||
      getLayoutAttr(value.getType()))
    return failure();
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
    if (!function || !function.getArgAttr(argument.getArgNumber(),
                                          QntDialect::weightAttrName))
      return failure();
  } else {
    Operation *op = value.getDefiningOp();
    if (!isa<QuantizeOp, AssembleOp, PackOp, UnpackOp, CastOp, PermuteOp>(op))
      return failure();
    for (auto [operand, inner] :
         llvm::zip(op->getOperands(), getOperandCuts(op, axis)))
      if (inner && failed(trace(operand, *inner)))
        return failure();
  }
  return success(axes.try_emplace(value, axis).first->second == axis);
}

Value Annotator::annotate(Value tensor, std::optional<int64_t> axis,
                          bool forUsers) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || type.getRank() == 0)
    return tensor;
  SmallVector<shard::GridAxesAttr> split(axis.value_or(0) + 1,
                                         builder.getDenseI16ArrayAttr({}));
  if (axis)
    split.back() = builder.getDenseI16ArrayAttr({0});
  Value sharding = shard::ShardingOp::create(builder, grid.getSymName(), split);
  return shard::ShardOp::create(builder, tensor, sharding, forUsers);
}

Value Annotator::addInput(Type type, std::optional<int64_t> axis) {
  return annotate(function.front().addArgument(type, builder.getLoc()), axis,
                  /*forUsers=*/false);
}

Value Annotator::use(Value original, std::optional<int64_t> axis) {
  if (!mapping.contains(original)) {
    inputs.push_back(original);
    auto type = dyn_cast<QuantizedTensorType>(original.getType());
    bool isCut = cut.axes.contains(original);
    if (type && isCut) {
      SmallVector<Value> parts;
      for (auto [part, stored] :
           llvm::zip(type.getStorageParts(), type.getStorageTypes())) {
        std::optional<int64_t> inner = getCut(part, axis.value_or(0));
        parts.push_back(
            annotate(addInput(stored, inner), inner, /*forUsers=*/true));
      }
      mapping.map(original,
                  AssembleOp::create(builder, type, parts, {}).getResult());
    } else {
      mapping.map(original,
                  addInput(original.getType(), isCut ? axis : std::nullopt));
    }
  }
  return annotate(mapping.lookup(original), axis, /*forUsers=*/true);
}

Value Annotator::copy(Operation *op,
                      ArrayRef<std::optional<int64_t>> operandAxes,
                      std::optional<int64_t> resultAxis, Type resultType) {
  SmallVector<Value> operands;
  for (auto [operand, axis] : llvm::zip(op->getOperands(), operandAxes))
    operands.push_back(use(operand, axis));
  Operation *made = builder.clone(*op);
  made->setOperands(operands);
  made->getResult(0).setType(resultType);
  return annotate(made->getResult(0), resultAxis, /*forUsers=*/false);
}

Annotator::Annotator(const Cut &cut, shard::GridOp grid, bool cutsK)
    : cut(cut), grid(grid), builder(cut.matmul->getLoc(), grid) {
  function =
      func::FuncOp::create(builder, "qnt.cut", builder.getFunctionType({}, {}));
  builder.setInsertionPointToStart(function.addEntryBlock());
  for (auto [value, axis] : cut.axes)
    if (Operation *op = value.getDefiningOp())
      mapping.map(value,
                  copy(op, getOperandCuts(op, axis), axis, value.getType()));

  MatmulOpInterface matmul = cut.matmul;
  auto getLastAxis = [](Value value, bool isCut) -> std::optional<int64_t> {
    auto rank = int64_t(getLogicalShape(value.getType()).size());
    return isCut ? std::optional(rank - 1) : std::nullopt;
  };
  Value product = copy(
      matmul,
      {getLastAxis(matmul.getLhs(), cutsK), cut.axes.lookup(matmul.getRhs())},
      getLastAxis(matmul.getResult(), !cutsK), matmul.getResult().getType());
  product = annotate(product, std::nullopt, /*forUsers=*/true);
  func::ReturnOp::create(builder, product);
  function.setFunctionType(builder.getFunctionType(
      function.front().getArgumentTypes(), product.getType()));
}

int64_t qnt::getGrain(Type type, int64_t axis) {
  int64_t grain = 1;
  for (const StoragePart &part : getStorageParts(type))
    if (getCut(part, axis))
      grain = std::lcm(grain, part.extents[axis].getGrain());
  return grain;
}

LogicalResult qnt::checkBoundaries(Operation *op, StringRef name,
                                   int64_t extent, int64_t grain,
                                   int64_t ranks) {
  auto suits = [&](int64_t count) {
    return extent > 0 && extent % count == 0 && extent / count % grain == 0;
  };
  if (suits(ranks))
    return success();
  InFlightDiagnostic error = emitError(op->getLoc(), "can't cut ");
  error << name << " = " << extent << " into " << ranks
        << " equal shares on block and word boundaries, which are " << grain
        << " apart; the nearest that would be ";
  for (int64_t distance = 1; distance < ranks; ++distance)
    for (int64_t count : {ranks - distance, ranks + distance})
      if (count > 1 && suits(count))
        return error << "ranks=" << count;
  return error << name << " = "
               << llvm::alignTo(std::max<int64_t>(extent, 1), ranks * grain);
}

/// A quantized result is quantized afresh from the whole product.
static void separateQuantization(MatmulOpInterface matmul) {
  Value product = matmul.getResult();
  auto type = dyn_cast<QuantizedTensorType>(product.getType());
  if (!type)
    return;
  OpBuilder builder(matmul->getNextNode());
  auto quantize = QuantizeOp::create(builder, matmul.getLoc(), type, product);
  quantize.setRecipe(matmul.getRecipe());
  product.replaceAllUsesExcept(quantize, quantize);
  product.setType(RankedTensorType::get(type.getShape(), builder.getF32Type()));
  for (StringRef option : {"calibration", "rounding", "scale_rounding"})
    matmul->removeAttr(option);
}

/// Drops cuts of values that something else needs whole, or cut another way.
static void dropConflicts(SmallVector<Cut, 0> &cuts) {
  for (size_t before = 0; before != cuts.size();) {
    before = cuts.size();
    DenseMap<OpOperand *, int64_t> wanted;
    for (Cut &cut : cuts) {
      wanted[&cut.matmul.getRhsMutable()] = cut.axes.back().second;
      for (auto [value, axis] : cut.axes)
        if (Operation *op = value.getDefiningOp())
          for (auto [operand, inner] :
               llvm::zip(op->getOpOperands(), getOperandCuts(op, axis)))
            wanted[&operand] = inner.value_or(-1);
    }
    llvm::erase_if(cuts, [&](Cut &cut) {
      for (auto [value, axis] : cut.axes) {
        for (OpOperand &use : value.getUses()) {
          if (wanted.lookup_or(&use, -1) == axis)
            continue;
          emitRemark(cut.matmul.getLoc(), "left these weights whole: another "
                                          "op needs them uncut")
                  .attachNote(use.getOwner()->getLoc())
              << "that op";
          return true;
        }
      }
      return false;
    });
  }
}

/// Puts a partitioned function in its matmul's place. Work on the weights stays
/// where their whole value was, outside any loop.
static void splice(Cut &cut, Annotator &annotated, int64_t ranks,
                   DenseMap<Value, Type> &shareTypes) {
  Operation *matmul = cut.matmul;
  auto function = matmul->getParentOfType<func::FuncOp>();
  ImplicitLocOpBuilder early(matmul->getLoc(), matmul), late = early;
  if (Operation *maker = cut.matmul.getRhs().getDefiningOp())
    early.setInsertionPoint(maker);
  else
    early.setInsertionPointToStart(&function.front());

  SmallVector<Value> arguments;
  for (Value input : annotated.inputs) {
    auto quantized = dyn_cast<QuantizedTensorType>(input.getType());
    if (!cut.axes.contains(input)) {
      arguments.push_back(input);
      continue;
    }
    Shape shape(getLogicalShape(input.getType()));
    shape[cut.axes[input]] /= ranks;
    if (!quantized) {
      shareTypes[input] = cast<ShapedType>(input.getType()).clone(shape);
      arguments.push_back(input);
      continue;
    }
    auto share = QuantizedTensorType::get(shape, quantized.getExpressedType(),
                                          quantized.getScheme());
    shareTypes[input] = share;
    llvm::append_range(
        arguments, DisassembleOp::create(early, share.getStorageTypes(), input)
                       .getResults());
  }

  Block &body = annotated.function.front();
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  DenseSet<Value> varying = {body.getArgument(
      llvm::find(arguments, cut.matmul.getLhs()) - arguments.begin())};
  for (Operation &op : body.without_terminator()) {
    bool isLate = llvm::any_of(op.getOperands(), [&](Value operand) {
      return varying.contains(operand);
    });
    if (isLate)
      varying.insert_range(op.getResults());
    (isLate ? late : early).clone(op, mapping);
  }
  cut.matmul.getResult().replaceAllUsesWith(
      mapping.lookup(body.getTerminator()->getOperand(0)));
  annotated.function.erase();
}

namespace {
struct ShardWeightsPass : qnt::impl::ShardWeightsPassBase<ShardWeightsPass> {
  using Base::Base;

  FailureOr<SmallVector<Cut, 0>> findCuts(func::FuncOp function,
                                          const DenseSet<Operation *> &settled);
  LogicalResult apply(func::FuncOp function, MutableArrayRef<Cut> cuts,
                      shard::GridOp grid);
  LogicalResult run();
  void runOnOperation() override {
    if (failed(run()))
      signalPassFailure();
  }
};
} // namespace

FailureOr<SmallVector<Cut, 0>>
ShardWeightsPass::findCuts(func::FuncOp function,
                           const DenseSet<Operation *> &settled) {
  bool cutsK = split == "k";
  SmallVector<Cut, 0> cuts;
  function.walk([&](MatmulOpInterface matmul) {
    if (settled.contains(matmul))
      return;
    if (matmul.getExperts()) {
      emitRemark(matmul.getLoc(), "left these experts whole: they are cut only "
                                  "in a pair of matmuls, with split=layers");
      return;
    }
    Cut cut{matmul, {}};
    auto rank = int64_t(getLogicalShape(matmul.getRhs().getType()).size());
    if (succeeded(
            cut.trace(matmul.getRhs(),
                      rank - (matmul.getTransposeRhs() == cutsK ? 1 : 2))) &&
        !llvm::is_contained(getLogicalShape(cutsK
                                                ? matmul.getLhs().getType()
                                                : matmul.getResult().getType())
                                .take_back(),
                            dynamicExtent))
      cuts.push_back(cut);
    else
      emitRemark(matmul.getLoc(),
                 "left this matmul whole: its right side isn't made from "
                 "{qnt.weight} arguments, or N or K is dynamic");
  });
  dropConflicts(cuts);
  for (Cut &cut : cuts) {
    Type lhs = cut.matmul.getLhs().getType();
    int64_t grain =
        cutsK ? getGrain(lhs, int64_t(getLogicalShape(lhs).size()) - 1) : 1;
    for (auto [value, axis] : cut.axes)
      grain = std::lcm(grain, getGrain(value.getType(), axis));
    auto [weights, axis] = cut.axes.back();
    if (failed(checkBoundaries(cut.matmul, cutsK ? "K" : "N",
                               getLogicalShape(weights.getType())[axis], grain,
                               ranks)))
      return failure();
  }
  return cuts;
}

LogicalResult ShardWeightsPass::apply(func::FuncOp function,
                                      MutableArrayRef<Cut> cuts,
                                      shard::GridOp grid) {
  OpPassManager partition(func::FuncOp::getOperationName());
  partition.addPass(shard::createPartition());
  DenseMap<Value, Type> shareTypes;
  DenseMap<Value, int64_t> axes;
  DenseSet<Operation *> replaced;
  for (Cut &cut : cuts) {
    separateQuantization(cut.matmul);
    Annotator annotated(cut, grid, split == "k");
    if (failed(runPipeline(partition, annotated.function)))
      return failure();
    splice(cut, annotated, ranks, shareTypes);
    replaced.insert(cut.matmul);
    for (auto [value, axis] : cut.axes) {
      axes[value] = axis;
      replaced.insert(value.getDefiningOp());
    }
  }
  replaced.erase(nullptr);
  for (Operation *op : replaced)
    op->dropAllUses();
  for (Operation *op : replaced)
    op->erase();

  Builder builder(function);
  for (auto [index, argument] : llvm::enumerate(function.getArguments())) {
    if (Type type = shareTypes.lookup(argument)) {
      argument.setType(type);
      function.setArgAttr(index, QntDialect::shareAttrName,
                          builder.getI64IntegerAttr(axes[argument]));
    }
  }
  function.setFunctionType(builder.getFunctionType(
      function.front().getArgumentTypes(), function.getResultTypes()));
  return success();
}

LogicalResult ShardWeightsPass::run() {
  ModuleOp module = getOperation();
  ImplicitLocOpBuilder builder(module.getLoc(), module.getBodyRegion());
  constexpr int64_t mostRanks = 1 << 20;
  if (ranks < 1 || ranks > mostRanks ||
      (split != "layers" && split != "n" && split != "k") ||
      (mpi != "mpich" && mpi != "openmpi"))
    return emitError(module.getLoc(), "expected ranks of 1 to ")
           << mostRanks << ", split=layers, n or k, and mpi=mpich or openmpi";
  if (!module.getOps<shard::GridOp>().empty())
    return emitError(module.getLoc(), "this module has a shard.grid already; "
                                      "split the program that it came from");
  SmallVector<func::FuncOp> functions(module.getOps<func::FuncOp>());
  auto grid =
      shard::GridOp::create(builder, "qnt.ranks", ArrayRef(ranks.getValue()));
  nameMpi(module, mpi == "mpich" ? "MPICH" : "OpenMPI");
  for (func::FuncOp function : functions) {
    if (!function.getBody().hasOneBlock())
      continue;
    FailureOr<DenseSet<Operation *>> settled =
        split == "layers" ? cutLayers(function, grid) : DenseSet<Operation *>();
    if (failed(settled))
      return failure();
    bool hasLayers = !settled->empty();
    // Gathering a router's few scores would cost more than computing them.
    settled->insert_range(findRouters(function));
    FailureOr<SmallVector<Cut, 0>> cuts = findCuts(function, *settled);
    if (failed(cuts))
      return failure();
    if ((hasLayers || !cuts->empty()) &&
        !SymbolTable::symbolKnownUseEmpty(function, module))
      return emitError(function.getLoc(), "can't cut the weights of a function "
                                          "that is called; run --inline first");
    if (failed(apply(function, *cuts, grid)))
      return failure();
  }
  return success();
}
