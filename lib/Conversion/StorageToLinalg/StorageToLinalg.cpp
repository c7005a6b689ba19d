//===- StorageToLinalg.cpp - Storage ops into upstream ops on tensors -----===//

#include "Conversion/Passes.h"
#include "Generics.h"
#include "Kernel/Ops/Kernels.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_STORAGETOLINALGPASS
#include "Conversion/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

template <typename OpTy>
static TensorReader getSource(Emitter &e, OpTy op,
                              const Scheme *scheme = nullptr) {
  return {e, op.getSource(), scheme, getExtents(e, op.getExtents())};
}

/// `storage` is the tensor for the codes, and then the parameters.
template <typename OpTy>
static Value encode(Emitter &e, OpTy op, const Scheme &scheme,
                    Rounding rounding, ValueRange storage) {
  TensorReader source = getSource(e, op),
               result(e, storage, &scheme, source.extents);
  ValueCodec values(e, scheme);
  return packCodes(
      e, storage[0], scheme, source.extents, [&](const Exprs &position) {
        Expr value = source.read(position);
        return values.encode(value, result.readParameters(position), rounding);
      });
}

static Tensors lowerToGenerics(Emitter &e, StorageCalibrateGlobalOp op) {
  return {calibrateGlobal(getSource(e, op), op.getScheme().getValue(),
                          op.getRecipe(), op.getOutputs()[0])};
}

static Tensors lowerToGenerics(Emitter &e, StorageCalibrateOp op) {
  return calibrate(getSource(e, op), op.getScheme().getValue(), op.getRecipe(),
                   op.getOutputs(), op.getGlobal());
}

static Tensors lowerToGenerics(Emitter &e, StorageEncodeOp op) {
  Tensors storage(op.getOutputs());
  llvm::append_range(storage, op.getParameters());
  return {encode(e, op, op.getScheme().getValue(), op.getRounding(), storage)};
}

static Tensors lowerToGenerics(Emitter &e, StorageQuantizeOp op) {
  const Scheme &scheme = op.getScheme().getValue();
  Tensors storage = calibrate(getSource(e, op), scheme, op.getRecipe(),
                              op.getOutputs().drop_front(), op.getGlobal());
  storage.insert(storage.begin(), op.getOutputs()[0]);
  if (op.getGlobal())
    storage.push_back(op.getGlobal());
  storage[0] = encode(e, op, scheme, op.getRounding(), storage);
  storage.truncate(op.getOutputs().size());
  return storage;
}

static Tensors lowerToGenerics(Emitter &e, StorageRoundScalesOp op) {
  return {Generic::like(e, op.getOutputs()).emit([&](const Exprs &position) {
    return encodeScale(readElement(e, op.getSource(), position),
                       getScaleKind(op.getOutputs()[0].getType()),
                       op.getScaleRounding());
  })};
}

static Tensors lowerToGenerics(Emitter &e, StorageDecodeOp op) {
  TensorReader source = getSource(e, op, &op.getScheme().getValue());
  return {Generic::like(e, op.getOutputs()).emit([&](const Exprs &position) {
    return castFloat(source.read(position),
                     getKind(op.getOutputs()[0].getType()));
  })};
}

static Tensors lowerToGenerics(Emitter &e, StorageChangeStoreOp op) {
  TensorReader source(e, op.getCodes(), &op.getScheme().getValue(),
                      getExtents(e, op.getExtents()));
  return {packCodes(
      e, op.getOutputs()[0], op.getResultScheme().getValue(), source.extents,
      [&](const Exprs &position) { return source.readCode(position); })};
}

static Tensors lowerToGenerics(Emitter &e, StorageCastOp op) {
  Value from = op.getSource(), to = op.getOutputs()[0];
  return {Generic::like(e, to).emit([&](const Exprs &position) {
    return convertFloat(readElement(e, from, position), getKind(from.getType()),
                        getKind(to.getType()));
  })};
}

static void fillBuffer(Emitter &e, StorageFillOp op) {
  Value buffer = op.getOutputs()[0];
  if (op.getOffset())
    buffer = memref::ReinterpretCastOp::create(
        e, memref::ExtractStridedMetadataOp::create(e, buffer).getBaseBuffer(),
        OpFoldResult(Value(op.getOffset())), getAsOpFoldResult(op.getExtents()),
        getAsOpFoldResult(op.getStrides()));
  Type element = getElementTypeOrSelf(buffer);
  Expr bits = getFilledElement(e, op);
  if (isa<FloatType>(element) && bits.getElementType() != element)
    bits = bits.to(e.getIntegerType(element.getIntOrFloatBitWidth()))
               .bitcast(element);
  linalg::FillOp::create(e, bits.get(), buffer);
}

static Tensors lowerToGenerics(Emitter &e, StorageFillOp op) {
  if (op->getNumResults() == 0) {
    fillBuffer(e, op);
    return {};
  }
  return {Generic::like(e, op.getOutputs()).emit([&](const Exprs &) {
    return getFilledElement(e, op);
  })};
}

static Tensors lowerToGenerics(Emitter &e, StorageFillQuantizedOp op) {
  const Scheme &scheme = op.getScheme().getValue();
  ValueCodec values(e, scheme);
  Tensors storage = {packCodes(
      e, op.getOutputs()[0], scheme, getExtents(e, op.getExtents()),
      [&](const Exprs &) { return quantizeFilled(e, op, values).code; })};
  auto add = [&](Expr FilledStorage::*part) {
    storage.push_back(Generic::like(e, op.getOutputs()[storage.size()])
                          .emit([&](const Exprs &) {
                            return quantizeFilled(e, op, values).*part;
                          }));
  };
  add(&FilledStorage::scale);
  if (scheme.hasZeros())
    add(&FilledStorage::zero);
  if (scheme.hasGlobal())
    add(&FilledStorage::global);
  return storage;
}

namespace {
struct GenericLoop : ElementLoop {
  using ElementLoop::ElementLoop;

  Reader open(Value tensor, ArrayRef<Expr>) override {
    return [this, tensor](ArrayRef<Expr> position) {
      return readElement(e, tensor, position);
    };
  }
  void fill(ValueRange outputs, ArrayRef<Expr>, Expr,
            function_ref<Exprs(const Exprs &)> compute) override {
    results = Generic::like(e, outputs)
                  .emit([&](const Exprs &position, const Exprs &,
                            const Exprs &) { return compute(position); });
  }

  Tensors results;
};
} // namespace

template <typename OpTy, typename = IsComputedByElement<OpTy>>
static Tensors lowerToGenerics(Emitter &e, OpTy op) {
  GenericLoop loop(e);
  compute(op, loop);
  return loop.results;
}

/// Only the pipelines that generate kernels make these.
template <typename OpTy>
static constexpr bool needsKernels =
    llvm::is_one_of<OpTy, StorageRepackOp, StorageMapOp, StorageInsertOp,
                    StorageLookupOp>::value;

static bool isPortable(StorageOpInterface op) {
  auto matmul = dyn_cast<StorageMatmulOp>(*op);
  if (matmul && (matmul.getQuantizeLhs() || matmul.getRhsLayoutAttr() ||
                 !matmul.getBody().empty()))
    return false;
  if (auto attention = dyn_cast<StorageAttentionOp>(*op);
      attention && (!attention.getQueries() || attention.getTransposeResult()))
    return false;
  if (auto check = dyn_cast<StorageCheckIndicesOp>(*op);
      check && check.getLimits().size() != 1)
    return false;
  return isa<StorageFillOp>(op) || op->getNumResults() > 0;
}

static LogicalResult lower(StorageOpInterface op) {
  Target portable;
  portable.isPortable = true;
  Emitter e(op, portable);
  std::optional<Tensors> results;
  forEachStorageOpType([&](auto null) {
    if constexpr (!needsKernels<decltype(null)>)
      if (auto typed = dyn_cast<decltype(null)>(*op); typed && isPortable(op))
        results = lowerToGenerics(e, typed);
  });
  if (!results)
    return op->emitOpError("has no portable form; expected tensors in their "
                           "stores, and nothing fused. "
                           "Run --qnt-to-linalg, before any kernel is chosen");
  for (auto [old, result] : llvm::zip_equal(op->getResults(), *results))
    old.replaceAllUsesWith(
        e.createOrFold<tensor::CastOp>(old.getType(), result));
  op->erase();
  return success();
}

/// Other compilers don't know that the read may lie outside its tensor.
static void keepInside(tensor::ExtractOp read) {
  ImplicitLocOpBuilder builder(read.getLoc(), read);
  Value one = arith::ConstantIndexOp::create(builder, 1);
  for (auto [axis, at] : llvm::enumerate(read.getIndicesMutable())) {
    OpBuilder outside(read->getParentOp());
    Value extent = outside.createOrFold<tensor::DimOp>(read.getLoc(),
                                                       read.getTensor(), axis);
    at.set(arith::MinUIOp::create(builder, at.get(),
                                  arith::SubIOp::create(builder, extent, one)));
  }
}

static void removeOurs(Operation *op) {
  IRRewriter rewriter(op);
  if (auto check = dyn_cast<HostRequireOp>(op)) {
    std::optional<int64_t> expected = getConstantIntValue(check.getExpected());
    rewriter.replaceOpWithNewOp<cf::AssertOp>(
        op, check.getCondition(),
        (check.getClaim() + " " +
         (expected ? std::to_string(*expected)
                   : "what the other operands give"))
            .str());
  } else if (auto read = dyn_cast<tensor::ExtractOp>(op)) {
    if (op->hasAttr(QntDialect::lenientAttrName) &&
        isa<linalg::GenericOp>(op->getParentOp()))
      keepInside(read);
  } else if (auto function = dyn_cast<FunctionOpInterface>(op)) {
    // One at a time would copy the whole list for each.
    SmallVector<DictionaryAttr> attributes;
    for (unsigned index : llvm::seq(function.getNumArguments())) {
      NamedAttrList others(function.getArgAttrDict(index));
      others.erase(QntDialect::weightAttrName);
      others.erase(QntDialect::donateAttrName);
      others.erase(QntDialect::prepackedAttrName);
      attributes.push_back(others.getDictionary(op->getContext()));
    }
    function.setAllArgAttrs(attributes);
    if (op->removeAttr(QntDialect::prepackedAttrName))
      function.removeResAttrsAttr();
  }
}

namespace {
struct StorageToLinalgPass
    : qnt::impl::StorageToLinalgPassBase<StorageToLinalgPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<StorageOpInterface> ops;
    getOperation()->walk([&](StorageOpInterface op) {
      // Our own kernels take no generic with a loop in its body.
      bool hasLoops = isa<StorageSearchOp, StorageCalibrateSuperOp>(op);
      if (keepKernels ? op->getNumResults() == 0
                      : !keepHostOps || (op->getNumResults() > 0 && !hasLoops))
        ops.push_back(op);
    });
    for (StorageOpInterface op : ops)
      if (failed(lower(op)))
        return signalPassFailure();
    getOperation()->walk([](bufferization::AllocTensorOp op) {
      if (op->use_empty())
        op.erase();
      else if (!op.getCopy() &&
               llvm::all_of(op->getUsers(), llvm::IsaPred<tensor::DimOp>))
        IRRewriter(op).replaceOpWithNewOp<tensor::EmptyOp>(
            op, op.getType(), op.getDynamicSizes());
    });
    if (!keepHostOps)
      getOperation()->walk(removeOurs);
  }
};
} // namespace
