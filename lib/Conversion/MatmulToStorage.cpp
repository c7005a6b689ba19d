//===- MatmulToStorage.cpp - Lowering matmul ------------------------------===//

#include "StorageBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qnt;

/// The broadcast of two batch extents, with a check that there is one.
static Value broadcast(StorageBuilder &builder, Value lhs, Value rhs) {
  Value one = arith::ConstantIndexOp::create(builder, 1);
  auto unlessOne = [&](Value extent, Value other) {
    Value isOne = builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                                      extent, one);
    return builder.createOrFold<arith::SelectOp>(isOne, other, extent);
  };
  Value result = unlessOne(lhs, rhs);
  requireEqual(builder, builder.describe("a batch extent that isn't 1"),
               unlessOne(rhs, result), result);
  return result;
}

/// Checks the operands against each other, and gives the result's extents.
static Extents inferExtents(StorageBuilder &builder, Extents &lhs, Extents &rhs,
                            PanelLayout layout) {
  Value &depth = rhs[layout.getDepthAxis(rhs.size())];
  requireEqual(builder, builder.describe("K of the left side"), lhs.back(),
               depth);
  if (getConstantIntValue(depth))
    lhs.back() = depth;
  depth = lhs.back();

  Extents result = lhs.size() >= rhs.size() ? lhs : rhs;
  for (size_t back = 3; back <= std::min(lhs.size(), rhs.size()); ++back)
    result.end()[-back] =
        broadcast(builder, lhs.end()[-back], rhs.end()[-back]);
  result.end()[-2] = lhs.end()[-2];
  result.back() = rhs[layout.getRowAxis(rhs.size())];
  return result;
}

/// Whether a kernel can calibrate each row just before it encodes it.
static bool calibratesInKernel(QuantizeOp op) {
  const Scheme &scheme = op.getType().getScheme();
  return !op.getScales() && scheme.level == LevelKind::Block &&
         scheme.block.size() == 1 &&
         op.getCalibration() != Calibration::AbsMean;
}

void qnt::lowerTernaryMatmul(TernaryMatmulOp op, bool fuseActivations) {
  StorageBuilder builder(op);
  auto lhsType = dyn_cast<QuantizedTensorType>(op.getLhs().getType());
  auto fused = op.getLhs().getDefiningOp<QuantizeOp>();
  if (!fuseActivations || !fused || !fused->hasOneUse() ||
      !lhsType.getScheme().isSymmetricInteger())
    fused = nullptr;

  Value lhs = fused ? fused.getSource() : op.getLhs();
  Extents extents =
      builder.refine(getExtents(builder, lhs),
                     getLogicalShape(op.getLhs().getType()), "the left side");
  Values inputs = builder.getParts(lhs);
  if (fused && !calibratesInKernel(fused))
    llvm::append_range(inputs, getParameters(builder, fused, extents));
  llvm::append_range(inputs, builder.getParts(op.getRhs()));

  Extents rhs = getExtents(builder, op.getRhs());
  Extents result = builder.refine(
      inferExtents(builder, extents, rhs, PanelLayout{op.getTransposeRhs()}),
      getLogicalShape(op.getType()), "the result");
  llvm::append_range(extents, rhs);
  llvm::append_range(extents, result);

  auto plainType = dyn_cast<RankedTensorType>(op.getType());
  Value output = builder.allocate(result, plainType ? plainType.getElementType()
                                                    : builder.getF32Type());
  auto kernel = op->getAttrOfType<KernelAttr>(QntDialect::kernelAttrName);
  if (!kernel)
    kernel = KernelAttr::get(op.getContext(), 1, PanelLayout::rows, 1, 0, 0);
  Values product = builder.emit<StorageTernaryMatmulOp>(
      inputs, output, extents, [&](StorageTernaryMatmulOp storage) {
        if (lhsType)
          storage.setLhsSchemeAttr(lhsType.getSchemeAttr());
        storage.setQuantizeLhs(bool(fused));
        storage.setRecipe(fused ? fused.getRecipe() : Recipe());
        storage.setRhsSchemeAttr(op.getRhsType().getSchemeAttr());
        storage.setRhsInPanels(bool(op.getRhsType().getLayoutAttr()));
        storage.setTransposeRhs(op.getTransposeRhs());
        storage.setKernelAttr(kernel);
      });
  if (plainType)
    return builder.replace(product, result);
  auto quantize = QuantizeOp::create(builder, op.getType(), product[0]);
  quantize.setRecipe(op.getRecipe());
  builder.replace(quantize.getResult());
  lowerQuantize(quantize);
}
