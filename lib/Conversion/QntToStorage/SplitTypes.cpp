//===- SplitTypes.cpp - Passing quantized tensors as their storage --------===//

#include "Conversion/Passes.h"
#include "Dialect/Host/Extents.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Transforms/DialectConversion.h"
#include "qnt/Dialect/IR/Ops.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_SPLITTYPESPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

struct StorageConverter : TypeConverter {
  StorageConverter() {
    addConversion([](Type type) { return type; });
    addConversion([](QuantizedTensorType type, SmallVectorImpl<Type> &parts) {
      llvm::append_range(parts, type.getStorageTypes());
      parts.append(type.getNumDynamicDims(), IndexType::get(type.getContext()));
      return success();
    });
    addSourceMaterialization([](OpBuilder &builder, QuantizedTensorType type,
                                ValueRange parts, Location loc) -> Value {
      size_t sizes = type.getNumDynamicDims();
      return AssembleOp::create(builder, loc, type, parts.drop_back(sizes),
                                parts.take_back(sizes));
    });
    addTargetMaterialization([](OpBuilder &nested, TypeRange, ValueRange whole,
                                Location loc) {
      ImplicitLocOpBuilder builder(loc, nested);
      SmallVector<Value> parts =
          DisassembleOp::create(builder, whole[0]).getResults();
      llvm::append_range(parts, getDynamic(getLogicalShape(whole[0].getType()),
                                           getExtents(builder, whole[0])));
      return parts;
    });
  }
};

struct SplitSelect : OpConversionPattern<arith::SelectOp> {
  using OpConversionPattern::OpConversionPattern;

  LogicalResult
  matchAndRewrite(arith::SelectOp op, OneToNOpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    SmallVector<Value> parts;
    for (auto [a, b] :
         llvm::zip(adaptor.getTrueValue(), adaptor.getFalseValue()))
      parts.push_back(arith::SelectOp::create(rewriter, op.getLoc(),
                                              adaptor.getCondition()[0], a, b));
    rewriter.replaceOpWithMultiple(op, {parts});
    return success();
  }
};

} // namespace

/// Each part gets the attributes of the whole.
static ArrayAttr spread(ArrayAttr attributes, TypeRange types,
                        const TypeConverter &converter) {
  if (!attributes)
    return nullptr;
  SmallVector<Attribute> result;
  for (auto [attribute, type] : llvm::zip(attributes, types)) {
    SmallVector<Type> parts;
    (void)converter.convertType(type, parts);
    result.append(parts.size(), attribute);
  }
  return ArrayAttr::get(attributes.getContext(), result);
}

namespace {
struct SplitTypesPass : qnt::impl::SplitTypesPassBase<SplitTypesPass> {
  void runOnOperation() override {
    StorageConverter converter;
    SmallVector<std::tuple<func::FuncOp, ArrayAttr, ArrayAttr>> attributes;
    getOperation().walk([&](func::FuncOp function) {
      attributes.emplace_back(function,
                              spread(function.getArgAttrsAttr(),
                                     function.getArgumentTypes(), converter),
                              spread(function.getResAttrsAttr(),
                                     function.getResultTypes(), converter));
      function.removeArgAttrsAttr();
      function.removeResAttrsAttr();
    });

    RewritePatternSet patterns(&getContext());
    ConversionTarget target(getContext());
    populateFunctionOpInterfaceTypeConversionPattern<func::FuncOp>(patterns,
                                                                   converter);
    populateCallOpTypeConversionPattern(patterns, converter);
    populateReturnOpTypeConversionPattern(patterns, converter);
    scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                         target);
    patterns.add<SplitSelect>(converter, &getContext());
    target.markUnknownOpDynamicallyLegal([&](Operation *op) {
      if (auto function = dyn_cast<func::FuncOp>(op))
        return converter.isSignatureLegal(function.getFunctionType());
      return !isa<func::CallOp, func::ReturnOp, arith::SelectOp>(op) ||
             converter.isLegal(op);
    });
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns))))
      return signalPassFailure();
    for (auto [function, arguments, results] : attributes) {
      function.setArgAttrsAttr(arguments);
      function.setResAttrsAttr(results);
    }
  }
};
} // namespace
