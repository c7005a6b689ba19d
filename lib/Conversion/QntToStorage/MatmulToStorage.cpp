//===- MatmulToStorage.cpp - Lowering matmul ------------------------------===//

#include "Format/ShapeRules.h"
#include "Lowerings.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qnt;

/// Checks the operands against each other, and gives the result's extents.
static Extents inferExtents(StorageBuilder &builder, Extents &lhs, Extents &rhs,
                            MatrixAxes axes) {
  ValueAlgebra algebra{builder, builder.describe("")};
  return getMatmulShape(lhs, rhs, axes, algebra);
}

/// Whether a kernel can calibrate each row just before it encodes it.
static bool calibratesInKernel(QuantizeOp op) {
  const Scheme &scheme = op.getType().getScheme();
  return !op.getScales() && scheme.level == LevelKind::Block &&
         scheme.block.size() == 1 && !takesMean(op.getRecipe().calibration);
}

void qnt::resolveDims(MatmulOpInterface op) {
  StorageBuilder builder(op);
  std::optional<Extents> result;
  for (Operation *user : llvm::make_early_inc_range(op->getUsers())) {
    auto dim = dyn_cast<tensor::DimOp>(user);
    std::optional<int64_t> axis = dim ? dim.getConstantIndex() : std::nullopt;
    if (!axis)
      continue;
    if (!result) {
      // Asking a `quantize` would keep it from being fused.
      auto quantize = op.getLhs().getDefiningOp<QuantizeOp>();
      Extents lhs = builder.refine(
          getExtents(builder, quantize ? quantize.getSource() : op.getLhs()),
          getLogicalShape(op.getLhs().getType()), "the left side");
      Extents rhs = getExtents(builder, op.getRhs());
      result =
          inferExtents(builder, lhs, rhs, MatrixAxes{op.getTransposeRhs()});
    }
    if (*axis >= 0 && *axis < int64_t(result->size()))
      StorageBuilder(dim).replace((*result)[*axis]);
  }
}

/// The `quantize` that the kernel does itself, if any.
static QuantizeOp findFusedQuantize(MatmulOpInterface op) {
  auto quantize = op.getLhs().getDefiningOp<QuantizeOp>();
  auto plan = op->getAttrOfType<PlanAttr>(QntDialect::planAttrName);
  bool fuses =
      plan && plan.getQuantizesLhs() && quantize && quantize->hasOneUse();
  return fuses ? quantize : nullptr;
}

static void configure(StorageMatmulOp storage, MatmulOpInterface op,
                      QuantizeOp fused) {
  storage.setLhsSchemeAttr(getSchemeAttr(op.getLhs().getType()));
  storage.setRhsSchemeAttr(getSchemeAttr(op.getRhs().getType()));
  storage.setTransposeRhs(op.getTransposeRhs());
  storage.setMapsAttr(ArrayAttr::get(op.getContext(), {}));
  storage.setPlanAttr(op->getAttrOfType<PlanAttr>(QntDialect::planAttrName));
  storage.setQuantizeLhs(bool(fused));
  storage.setRecipe(fused ? fused.getRecipe() : Recipe());
  storage.setRhsLayoutAttr(getLayoutAttr(op.getRhs().getType()));
}

void qnt::lowerMatmul(MatmulOpInterface op, bool fuseActivations,
                      const ElementwiseOp *epilogue) {
  StorageBuilder builder(op);
  if (epilogue)
    builder.setInsertionPoint(epilogue->op);
  QuantizeOp fused = fuseActivations ? findFusedQuantize(op) : nullptr;
  Value lhs = fused ? fused.getSource() : op.getLhs();
  Extents extents =
      builder.refine(getExtents(builder, lhs),
                     getLogicalShape(op.getLhs().getType()), "the left side");
  Values lhsParts = builder.getParts(lhs), lhsParameters, epilogueInputs;
  if (fused && !calibratesInKernel(fused))
    lhsParameters = getParameters(builder, fused, extents);
  Values rhsParts = builder.getParts(op.getRhs());

  Type type = op.getResult().getType();
  Extents rhs = getExtents(builder, op.getRhs());
  Extents result = builder.refine(
      inferExtents(builder, extents, rhs, MatrixAxes{op.getTransposeRhs()}),
      getLogicalShape(type), "the result");
  if (epilogue) {
    type = epilogue->output.getType();
    for (auto [given, extent] :
         llvm::zip(getExtents(builder, epilogue->output), result))
      requireEqual(builder, builder.describe("an extent of the epilogue"),
                   given, extent);
    epilogueInputs = getBodyInputs(builder, *epilogue, result);
  }

  auto plainType = dyn_cast<RankedTensorType>(type);
  Value output = builder.allocate(result, plainType ? plainType.getElementType()
                                                    : builder.getF32Type());
  Values product = builder.emit<StorageMatmulOp>(
      {lhsParts, lhsParameters, rhsParts, epilogueInputs, extents, rhs}, output,
      result, [&](StorageMatmulOp storage) {
        configure(storage, op, fused);
        if (epilogue)
          addBody(storage, *epilogue);
      });
  if (epilogue)
    return StorageBuilder(epilogue->op).replace(product, result);
  if (plainType)
    return builder.replace(product, result);
  auto quantize = QuantizeOp::create(builder, type, product[0]);
  quantize.setRecipe(op.getRecipe());
  builder.replace(quantize.getResult());
  lowerQuantize(quantize);
}
