//===- Origins.cpp - Where weights end up once prepacked ------------------===//

#include "Origins.h"
#include "Dialect/Storage/StorageOps.h"
#include "Weights/NamedWeights.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qnt;

using Visit = function_ref<void(BlockArgument, int64_t first, int64_t step)>;

/// Follows the forms that `--qnt-merge-matmuls` makes.
static void findSources(Value matrix, Visit visit) {
  auto reshape = matrix.getDefiningOp<ReshapeOp>();
  auto concat =
      (reshape ? reshape.getSource() : matrix).getDefiningOp<ConcatOp>();
  if (auto argument = dyn_cast<BlockArgument>(matrix))
    visit(argument, 0, 1);
  if (!concat || concat.getAxis() != bool(reshape))
    return;
  int64_t first = 0, width = getLogicalShape(matrix.getType())[1];
  for (Value source : concat.getSources()) {
    Shape shape(getLogicalShape(source.getType()));
    if (shape.back() != width ||
        (reshape && (shape.size() != 3 || shape[1] != 1)))
      return;
    if (auto spaced = source.getDefiningOp<ReshapeOp>(); spaced && reshape)
      source = spaced.getSource();
    if (auto argument = dyn_cast<BlockArgument>(source);
        argument &&
        getLogicalShape(source.getType()) == ArrayRef{shape[0], width})
      visit(argument, first, reshape ? int64_t(concat.getSources().size()) : 1);
    first += reshape ? 1 : shape[0];
  }
}

static void describe(func::FuncOp prepack, llvm::json::Object &origins) {
  for (OpOperand &result : prepack.front().getTerminator()->getOpOperands()) {
    auto repack = result.get().getDefiningOp<RepackOp>();
    QuantizedTensorType type = repack ? repack.getType() : nullptr;
    if (!type || type.getRank() != 2 || !type.getLayoutAttr().getKIsLast() ||
        ShapedType::isDynamicShape(type.getShape()))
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
            type.getShape()[0],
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
      if (auto access = function->getAttrOfType<StringAttr>(
              QntDialect::prepackedAttrName);
          access && access == "writes")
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
