//===- ShapeModels.cpp - The extents of plain results, for upstream -------===//

#include "Dialect/Host/Extents.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Format/ShapeRules.h"
#include "Models.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"

using namespace mlir;
using namespace mlir::qnt;

using Shapes = SmallVector<Extents, 1>;

static Extents getMovedExtents(ImplicitLocOpBuilder &builder, Operation *op) {
  std::optional<LayoutOperands> layout = LayoutOperands::of(op);
  assert(layout && "expected a layout op");
  Shapes sources = llvm::map_to_vector<1>(layout->sources, [&](Value source) {
    return getExtents(builder, source);
  });
  ValueAlgebra algebra{builder};
  return getMovedShape<Extents>(
      cantFail(layout->getMovement(op->getResult(0).getType())), sources,
      layout->indices ? getExtents(builder, layout->indices) : Extents(),
      getValueOrCreateConstantIndexOp(builder, op->getLoc(), layout->sizes),
      algebra);
}

static Shapes getParts(ImplicitLocOpBuilder &builder,
                       ArrayRef<StoragePart> parts, Value source) {
  Extents logical = getExtents(builder, source);
  return llvm::map_to_vector<1>(parts, [&](const StoragePart &part) {
    return getExtents(builder, part, logical);
  });
}

static Extents getProduct(ImplicitLocOpBuilder &builder, MatmulOpInterface op) {
  Extents lhs = getExtents(builder, op.getLhs()),
          rhs = getExtents(builder, op.getRhs());
  ValueAlgebra algebra{builder};
  MatrixAxes axes{op.getTransposeRhs()};
  return op.getExperts()
             ? getRoutedShape(lhs, rhs, getExtents(builder, op.getExperts()),
                              axes, algebra)
             : getMatmulShape(lhs, rhs, axes, algebra);
}

static Shapes getShapes(ImplicitLocOpBuilder &builder, Operation *op) {
  Value source = op->getOperand(0);
  return TypeSwitch<Operation *, Shapes>(op)
      .Case<DequantizeOp, CastOp, UpdateOp>(
          [&](Operation *) { return Shapes{getExtents(builder, source)}; })
      .Case([&](DisassembleOp) {
        return getParts(builder, getStorageParts(source.getType()), source);
      })
      .Case([&](CalibrateOp calibrate) {
        auto rank = int64_t(getLogicalShape(source.getType()).size());
        return getParts(
            builder,
            ArrayRef<StoragePart>(
                getStorageParts(calibrate.getSchemeAttr().getValue(), rank))
                .drop_front(),
            source);
      })
      .Case([&](MatmulOpInterface matmul) {
        return Shapes{getProduct(builder, matmul)};
      })
      .Case([&](AttentionOp attention) {
        Extents extents = getExtents(builder, source);
        extents.back() = getExtents(builder, attention.getValues()).back();
        return Shapes{extents};
      })
      .Case([&](FillOp fill) {
        return Shapes{getExtents(builder,
                                 getLogicalShape(fill.getResult().getType()),
                                 fill.getSizes())};
      })
      .Case<ArgmaxOp, ArgminOp>([&](auto search) {
        Extents extents = getExtents(builder, source);
        extents[search.getAxis()] = arith::ConstantIndexOp::create(builder, 1);
        return Shapes{extents};
      })
      .Default(
          [&](Operation *) { return Shapes{getMovedExtents(builder, op)}; });
}

namespace {
template <typename OpTy>
struct ShapeModel
    : ReifyRankedShapedTypeOpInterface::ExternalModel<ShapeModel<OpTy>, OpTy> {
  LogicalResult reifyResultShapes(Operation *op, OpBuilder &nested,
                                  ReifiedRankedShapedTypeDims &shapes) const {
    if (op->getNumResults() == 0 ||
        !llvm::all_of(op->getResultTypes(), llvm::IsaPred<ShapedType>))
      return failure();
    ImplicitLocOpBuilder builder(op->getLoc(), nested);
    for (auto [type, extents] :
         llvm::zip(op->getResultTypes(), getShapes(builder, op))) {
      ArrayRef<int64_t> shape = getLogicalShape(type);
      shapes.push_back(
          getMixedValues(shape, getDynamic(shape, extents), builder));
    }
    return success();
  }
};

template <typename... Ops>
void attachShapeModels(MLIRContext &context) {
  (Ops::template attachInterface<ShapeModel<Ops>>(context), ...);
}
} // namespace

void qnt::registerShapeModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, QntDialect *) {
    context->loadDialect<tensor::TensorDialect>();
    attachShapeModels<CalibrateOp, DequantizeOp, DisassembleOp, FillOp, CastOp,
                      MatmulOp, TernaryMatmulOp, RoutedMatmulOp, ArgmaxOp,
                      ArgminOp, ReshapeOp, ExpandOp, PermuteOp, FlipOp, SliceOp,
                      SelectOp, GatherOp, ConcatOp, UpdateOp, AttentionOp>(
        *context);
  });
}
