//===- MatmulToStorage.cpp - Lowering matmul ------------------------------===//

#include "Format/ShapeRules.h"
#include "Lowerings.h"
#include "Prologue.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qnt;

/// Checks the operands against each other, and gives the result's extents.
static Extents inferExtents(StorageBuilder &builder, MatmulOpInterface op,
                            Extents &lhs, Extents &rhs) {
  ValueAlgebra algebra{builder, builder.describe("")};
  MatrixAxes axes{op.getTransposeRhs()};
  return op.getExperts()
             ? getRoutedShape(lhs, rhs, getExtents(builder, op.getExperts()),
                              axes, algebra)
             : getMatmulShape(lhs, rhs, axes, algebra);
}

/// Whether a kernel can calibrate each row just before it encodes it.
static bool calibratesInKernel(QuantizeOp op) {
  const Scheme &scheme = op.getType().getScheme();
  return !op.getScales() && scheme.level == LevelKind::Block &&
         scheme.block.size() == 1 && isStreamed(op.getRecipe().calibration);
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
      result = inferExtents(builder, op, lhs, rhs);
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
  if (auto routed = dyn_cast<RoutedMatmulOp>(*op))
    storage.setLenient(routed.getLenient());
  storage.setMapsAttr(ArrayAttr::get(op.getContext(), {}));
  storage.setPlanAttr(op->getAttrOfType<PlanAttr>(QntDialect::planAttrName));
  storage.setQuantizeLhs(bool(fused));
  storage.setRecipe(fused ? fused.getRecipe() : Recipe());
  storage.setRhsLayoutAttr(getLayoutAttr(op.getRhs().getType()));
}

static void buildEpilogue(BodyBuilder &body, const Epilogue &epilogue) {
  linalg::GenericOp op = epilogue.op;
  StorageBuilder &builder = body.outer;
  for (auto [given, extent] :
       llvm::zip(getExtents(builder, op.getOutputs()[0]), body.extents))
    requireEqual(builder, builder.describe("an extent of the epilogue"), given,
                 extent);
  for (auto [index, product] : llvm::enumerate(epilogue.products))
    body.define(product, body.getGiven(index, getElementTypeOrSelf(product)));
  StorageBuilder checker(op);
  // The kernel has no way to report a check that fails.
  body.yield(body.compute(op, findLoops(op, body.getLoops()),
                          getLoopExtents(checker, op),
                          {Access::Coverage::AtMostOnce}));
}

void qnt::lowerMatmul(MatmulOpInterface op, LhsFusion fusion,
                      const Epilogue *epilogue) {
  StorageBuilder builder(op);
  if (epilogue)
    builder.setInsertionPoint(epilogue->op);
  QuantizeOp fused =
      fusion != LhsFusion::None ? findFusedQuantize(op) : nullptr;
  Value lhs = fused ? fused.getSource() : op.getLhs();
  Extents extents =
      builder.refine(getExtents(builder, lhs),
                     getLogicalShape(op.getLhs().getType()), "the left side");
  Values lhsParameters;
  if (fused && !calibratesInKernel(fused))
    lhsParameters = getParameters(builder, fused, extents);
  Values rhsParts = builder.getParts(op.getRhs());

  Type type = op.getResult().getType();
  Extents rhs = getExtents(builder, op.getRhs());
  Extents result = builder.refine(inferExtents(builder, op, extents, rhs),
                                  getLogicalShape(type), "the result");
  bool isPaired = epilogue && epilogue->products.size() == 2;
  if (isPaired)
    result.back() = builder.createOrFold<arith::DivUIOp>(result.back(),
                                                         builder.getIndex(2));

  // Rows that a batch of weights shares would be computed for each of them.
  std::optional<Prologue> prologue;
  if (fusion == LhsFusion::Prologue && lhsParameters.empty() &&
      isa<TensorType>(lhs.getType()) && rhs.size() == 2 &&
      getLayoutAttr(op.getRhs().getType()))
    prologue.emplace(builder, lhs, extents);
  size_t steps = prologue ? prologue->size() : 0;
  Values lhsParts = steps ? Values() : builder.getParts(lhs);
  BodyBuilder body(builder, result);
  if (epilogue) {
    type = epilogue->op->getResult(0).getType();
    buildEpilogue(body, *epilogue);
  }

  auto plainType = dyn_cast<RankedTensorType>(type);
  Value output = builder.allocate(result, plainType ? plainType.getElementType()
                                                    : builder.getF32Type());
  Values product = builder.emit<StorageMatmulOp>(
      {lhsParts, lhsParameters, rhsParts,
       steps ? prologue->getInputs() : Values(), ifPresent(op.getExperts()),
       Values(), Values(), body.inputs, extents, rhs},
      output, result,
      [&](StorageMatmulOp storage) {
        configure(storage, op, fused);
        storage.setPaired(isPaired);
        if (steps)
          prologue->moveInto(storage);
        if (epilogue)
          body.moveInto(storage);
      },
      steps);
  if (epilogue) {
    StorageBuilder(epilogue->op).replace(product, result);
    // What still asks for the product's extents mustn't keep it alive.
    for (Value half : epilogue->products)
      if (isPaired)
        replaceDims(half, checkLayoutOp(half.getDefiningOp()));
    return resolveDims(op);
  }
  if (plainType)
    return builder.replace(product, result);
  auto quantize = QuantizeOp::create(builder, type, product[0]);
  quantize.setRecipe(op.getRecipe());
  builder.replace(quantize.getResult());
  lowerQuantize(quantize);
}
