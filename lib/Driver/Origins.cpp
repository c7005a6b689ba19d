//===- Origins.cpp - Where weights end up once prepacked ------------------===//

#include "Origins.h"
#include "Dialect/Storage/StorageOps.h"
#include "Format/Panels.h"
#include "PrepackSteps.h"
#include "Weights/NamedWeights.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qnt;

using Visit = function_ref<void(BlockArgument, int64_t first, int64_t step)>;

/// A stack of experts counts as one tall matrix.
static int64_t countRows(Value weights) {
  return countElements(getLogicalShape(weights.getType()).drop_back())
      .value_or(dynamicExtent);
}

/// Skips reshapes that keep the rows.
static Value skipReshapes(Value weights) {
  auto reshape = weights.getDefiningOp<ReshapeOp>();
  return reshape && countRows(reshape.getSource()) == countRows(weights)
             ? skipReshapes(reshape.getSource())
             : weights;
}

/// Follows the forms that `--qnt-merge-matmuls` makes.
static void findSources(Value matrix, Visit visit) {
  matrix = skipReshapes(matrix);
  auto visitSource = [&](Value source, int64_t first, int64_t step) {
    auto argument = dyn_cast<BlockArgument>(skipReshapes(source));
    if (argument && getLogicalShape(argument.getType()).size() == 2)
      visit(argument, first, step);
  };
  auto concat = matrix.getDefiningOp<ConcatOp>();
  if (!concat)
    return visitSource(matrix, 0, 1);
  ArrayRef<int64_t> shape = getLogicalShape(matrix.getType());
  auto count = int64_t(concat.getSources().size());
  bool alternates = llvm::all_of(concat.getSources(), [&](Value source) {
    return getLogicalShape(source.getType())[concat.getAxis()] == 1;
  });
  if (concat.getAxis() + 2 != shape.size() || (!alternates && shape.size() > 2))
    return;
  int64_t first = 0;
  for (Value source : concat.getSources()) {
    visitSource(source, first, alternates ? count : 1);
    first += alternates ? 1 : countRows(source);
  }
}

static void describe(func::FuncOp prepack, llvm::json::Object &origins) {
  for (OpOperand &result : prepack.front().getTerminator()->getOpOperands()) {
    auto repack = result.get().getDefiningOp<RepackOp>();
    QuantizedTensorType type = repack ? repack.getType() : nullptr;
    if (!type || !type.getLayoutAttr().getKIsLast() ||
        ShapedType::isDynamicShape(type.getShape()) ||
        type.getScheme().block.size() > 2 ||
        (type.getRank() > 2 && type.getShape().end()[-2] % PanelLayout::width))
      continue;
    auto fingerprint = prepack.getResultAttrOfType<IntegerAttr>(
        result.getOperandNumber(), QntDialect::prepackedAttrName);
    findSources(repack.getSource(), [&](BlockArgument weight, int64_t first,
                                        int64_t step) {
      StringAttr name = getWeightName(prepack, weight.getArgNumber());
      if (name && llvm::json::isUTF8(name))
        origins[name.str()] = llvm::json::Array{
            fingerprint.getInt(),
            llvm::formatv("{0}", Attribute(type.getLayoutAttr())).str(),
            formatScheme(type.getScheme(), /*mayUsePreset=*/false),
            countRows(repack),
            first,
            step};
    });
  }
}

namespace {
struct RecordOrigins : PassWrapper<RecordOrigins, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RecordOrigins)

  explicit RecordOrigins(std::string &json) : json(&json) {}

  void runOnOperation() override {
    llvm::json::Object origins;
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (isPrepack(function))
        describe(function, origins);
    *json = llvm::formatv("{0}", llvm::json::Value(std::move(origins)));
    markAllAnalysesPreserved();
  }

  std::string *json;
};
} // namespace

void qnt::recordOrigins(PipelineOptions &options, std::string &json) {
  options.afterHoisting = [&json](OpPassManager &pm) {
    pm.addPass(std::make_unique<RecordOrigins>(json));
  };
}
