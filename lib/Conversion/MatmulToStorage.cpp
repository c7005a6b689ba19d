//===- MatmulToStorage.cpp - Lowering matmul ------------------------------===//

#include "StorageBuilder.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Format/Plans.h"

using namespace mlir;
using namespace mlir::qnt;

/// The broadcast of two batch extents, with a check that there is one.
static Value broadcast(StorageBuilder &builder, Value lhs, Value rhs) {
  Value result = unlessOne(builder, lhs, rhs);
  requireEqual(builder, builder.describe("a batch extent that isn't 1"),
               unlessOne(builder, rhs, result), result);
  return result;
}

/// Checks the operands against each other, and gives the result's extents.
static Extents inferExtents(StorageBuilder &builder, Extents &lhs, Extents &rhs,
                            MatrixAxes axes) {
  Value &depth = rhs[axes.getDepthAxis(rhs.size())];
  requireEqual(builder, builder.describe("K of the left side"), lhs.back(),
               depth);
  if (getConstantIntValue(depth))
    lhs.back() = depth;
  depth = lhs.back();

  Extents result = lhs.size() >= rhs.size() ? lhs : rhs;
  for (int back = 3; back <= int(std::min(lhs.size(), rhs.size())); ++back)
    result.end()[-back] =
        broadcast(builder, lhs.end()[-back], rhs.end()[-back]);
  result.end()[-2] = lhs.end()[-2];
  result.back() = rhs[axes.getRowAxis(rhs.size())];
  return result;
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

/// The scheme of the weights, if the kernel reads them as panels.
static const Scheme *getPanelScheme(MatmulOpInterface op) {
  Type type = op.getRhs().getType();
  const Scheme *scheme = getSchemeOrNull(getSchemeAttr(type));
  return scheme && (scheme->isTernary() || getLayoutAttr(type)) ? scheme
                                                                : nullptr;
}

/// The `quantize` that the kernel does itself, if any.
static QuantizeOp findFusedQuantize(MatmulOpInterface op) {
  auto quantize = op.getLhs().getDefiningOp<QuantizeOp>();
  const Scheme *rhs = getPanelScheme(op);
  bool fuses = rhs && quantize && quantize->hasOneUse() &&
               multipliesCodes(&quantize.getType().getScheme(), *rhs);
  return fuses ? quantize : nullptr;
}

static void configure(StorageMatmulOp storage, MatmulOpInterface op,
                      QuantizeOp fused) {
  storage.setLhsSchemeAttr(getSchemeAttr(op.getLhs().getType()));
  storage.setRhsSchemeAttr(getSchemeAttr(op.getRhs().getType()));
  storage.setTransposeRhs(op.getTransposeRhs());
  storage.setMapsAttr(ArrayAttr::get(op.getContext(), {}));
  if (!getPanelScheme(op))
    return;
  auto kernel = op->getAttrOfType<KernelAttr>(QntDialect::kernelAttrName);
  storage.setKernelAttr(
      kernel ? kernel : KernelAttr::get(op.getContext(), 1, PanelLayout::rows));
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
  Values inputs = builder.getParts(lhs);
  if (fused && !calibratesInKernel(fused))
    llvm::append_range(inputs, getParameters(builder, fused, extents));
  llvm::append_range(inputs, builder.getParts(op.getRhs()));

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
    llvm::append_range(inputs, getBodyInputs(builder, *epilogue, result));
  }
  llvm::append_range(extents, rhs);
  llvm::append_range(extents, result);

  auto plainType = dyn_cast<RankedTensorType>(type);
  Value output = builder.allocate(result, plainType ? plainType.getElementType()
                                                    : builder.getF32Type());
  Values product = builder.emit<StorageMatmulOp>(
      inputs, output, extents, [&](StorageMatmulOp storage) {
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
