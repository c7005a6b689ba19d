//===- SplitTypes.cpp - Passing quantized tensors as their storage --------===//

#include "Conversion/Passes.h"
#include "Dialect/Host/Extents.h"
#include "Dialect/Qnt/IR/Donation.h"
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

/// Each plane of a donated argument holds that plane of its result.
static ArrayAttr spreadArguments(func::FuncOp function,
                                 const TypeConverter &converter) {
  ArrayAttr all = spread(function.getArgAttrsAttr(),
                         function.getArgumentTypes(), converter);
  if (!all)
    return all;
  auto countParts = [&](TypeRange types) {
    SmallVector<Type> parts;
    (void)converter.convertTypes(types, parts);
    return parts.size();
  };
  SmallVector<Attribute> attributes(all.getValue());
  Builder builder(function);
  for (auto [result, donor] : llvm::enumerate(findDonors(function))) {
    if (!donor)
      continue;
    ArrayRef<Type> arguments = function.getArgumentTypes();
    size_t from = countParts(arguments.take_front(*donor)),
           to = countParts(function.getResultTypes().take_front(result));
    for (size_t part : llvm::seq(countParts(arguments[*donor]))) {
      NamedAttrList own(cast<DictionaryAttr>(attributes[from + part]));
      for (StringRef name : donationAttrNames)
        if (auto old = dyn_cast_if_present<IntegerAttr>(own.erase(name));
            old && part < getStorageParts(arguments[*donor]).size())
          own.set(name,
                  builder.getIntegerAttr(old.getType(), int64_t(to + part)));
      attributes[from + part] = own.getDictionary(function.getContext());
    }
  }
  return builder.getArrayAttr(attributes);
}

namespace {
struct SplitTypesPass : qnt::impl::SplitTypesPassBase<SplitTypesPass> {
  void runOnOperation() override {
    StorageConverter converter;
    SmallVector<std::tuple<func::FuncOp, ArrayAttr, ArrayAttr>> attributes;
    getOperation().walk([&](func::FuncOp function) {
      attributes.emplace_back(function, spreadArguments(function, converter),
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
