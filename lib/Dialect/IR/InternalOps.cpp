//===- InternalOps.cpp - Ops that only passes create ----------------------===//

#include "qnt/Dialect/IR/InternalOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::qnt;

template <typename OpTy>
static void
getStorageEffects(OpTy op,
                  SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    if (op.isDpsInit(&operand))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

#include "qnt/Dialect/IR/InternalInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "qnt/Dialect/IR/InternalOps.cpp.inc"

void QntDialect::registerInternalOps() {
  addOperations<
#define GET_OP_LIST
#include "qnt/Dialect/IR/InternalOps.cpp.inc"
      >();
}

LogicalResult RepackOp::verify() {
  QuantizedTensorType from = getSource().getType(), to = getType();
  if (!from.getLayoutAttr() && to.getLayoutAttr() &&
      from.getShape() == to.getShape() && from.getScheme() == to.getScheme())
    return success();
  return emitOpError("expected the source's type with a kernel layout added");
}

//===----------------------------------------------------------------------===//
// Storage ops
//===----------------------------------------------------------------------===//

static LogicalResult verifyCounts(StorageOpInterface op, size_t inputs,
                                  size_t outputs) {
  if (op.getInputs().size() == inputs && op.getOutputs().size() == outputs)
    return success();
  return op.emitOpError() << "expected " << inputs << " inputs and " << outputs
                          << " outputs";
}

static size_t countParts(SchemeAttr attr) {
  if (!attr)
    return 1;
  return 2 + attr.getValue().hasZeros() + attr.getValue().hasGlobal();
}

LogicalResult StorageCalibrateGlobalOp::verify() {
  return verifyCounts(*this, 1, 1);
}

LogicalResult StorageCalibrateOp::verify() {
  const Scheme &scheme = getScheme().getValue();
  return verifyCounts(*this, 1 + scheme.hasGlobal(), 1 + scheme.hasZeros());
}

LogicalResult StorageRoundScalesOp::verify() {
  return verifyCounts(*this, 1, 1);
}

LogicalResult StorageEncodeOp::verify() {
  return verifyCounts(*this, countParts(getScheme()), 1);
}

LogicalResult StorageQuantizeOp::verify() {
  const Scheme &scheme = getScheme().getValue();
  return verifyCounts(*this, 1 + scheme.hasGlobal(), 2 + scheme.hasZeros());
}

LogicalResult StorageDecodeOp::verify() {
  return verifyCounts(*this, countParts(getScheme()), 1);
}

LogicalResult StorageChangeStoreOp::verify() {
  return verifyCounts(*this, 1, 1);
}

LogicalResult StorageCastOp::verify() { return verifyCounts(*this, 1, 1); }

LogicalResult StorageFillOp::verify() {
  return verifyCounts(*this,
                      getInputs().size() == 1 ? 1 : getExtents().size() + 2, 1);
}

LogicalResult StorageFillQuantizedOp::verify() {
  return verifyCounts(*this, 1, countParts(getScheme()));
}

LogicalResult StorageRepackOp::verify() {
  return verifyCounts(*this, countParts(getScheme()), countParts(getScheme()));
}

LogicalResult StorageMoveOp::verify() {
  size_t inputs =
      getKind() == MoveKind::Select || getKind() == MoveKind::Gather;
  SmallVector<Type> types(getSourceTypes().getAsValueRange<TypeAttr>());
  if (types.empty() || !llvm::all_of(types, isPassable) ||
      !isPassable(getResultType()))
    return emitOpError("expected the types of plain or quantized tensors");
  for (Type type : types)
    inputs += getStorageParts(type).size();
  return verifyCounts(*this, inputs, getStorageParts(getResultType()).size());
}

LogicalResult StorageSearchOp::verify() {
  return verifyCounts(*this, countParts(getSchemeAttr()), 1);
}

static LogicalResult verifyBody(Operation *op, size_t arguments) {
  Region &body = op->getRegion(0);
  if (!body.empty() && body.getNumArguments() == arguments &&
      !body.front().empty() && isa<StorageYieldOp>(body.front().back()))
    return success();
  return op->emitOpError() << "expected a body of " << arguments
                           << " arguments that ends with qnt.storage.yield";
}

LogicalResult StorageMapOp::verify() {
  if (failed(verifyBody(*this, getMaps().size())))
    return failure();
  size_t outputs = getBody().front().back().getNumOperands();
  if (outputs == 0 || getReductions() > getExtents().size() ||
      (getReductions() && getInputs().size() < outputs))
    return emitOpError("expected an output, and an extent for each reduction "
                       "and a start for each output of one");
  return verifyCounts(*this, getMaps().size(), outputs);
}

static size_t countRhsParts(StorageMatmulOp op) {
  return countParts(op.getRhsSchemeAttr());
}

LogicalResult StorageMatmulOp::verify() {
  const Scheme *rhs = getSchemeOrNull(getRhsSchemeAttr());
  bool readsPanels = rhs && (rhs->isTernary() || getRhsLayoutAttr());
  if (getKernelAttr() ? !readsPanels : getQuantizeLhs() || getRhsLayoutAttr())
    return emitOpError("expected a kernel just with weights that are ternary "
                       "or have a layout");
  if ((!getBody().empty() || !getMaps().empty()) &&
      failed(verifyBody(*this, 1 + getMaps().size())))
    return failure();
  size_t others = countRhsParts(*this) + getMaps().size();
  bool calibrates = getQuantizeLhs() && getInputs().size() == 1 + others;
  return verifyCounts(
      *this, (calibrates ? 1 : countParts(getLhsSchemeAttr())) + others, 1);
}

static size_t getRank(Value value) {
  return cast<ShapedType>(value.getType()).getRank();
}

OperandRange StorageMatmulOp::getLhs() {
  return getInputs().drop_back(countRhsParts(*this) + getMaps().size());
}

OperandRange StorageMatmulOp::getRhs() {
  return getInputs()
      .drop_back(getMaps().size())
      .take_back(countRhsParts(*this));
}

OperandRange StorageMatmulOp::getLhsExtents() {
  return getExtents().take_front(getRank(getInputs().front()));
}

OperandRange StorageMatmulOp::getRhsExtents() {
  return getExtents()
      .drop_front(getLhsExtents().size())
      .drop_back(getResultExtents().size());
}

OperandRange StorageMatmulOp::getResultExtents() {
  return getExtents().take_back(getRank(getOutputs().front()));
}

//===----------------------------------------------------------------------===//
// Host ops
//===----------------------------------------------------------------------===//

LogicalResult HostBufferOp::verify() {
  if (getType().getLayout().isIdentity() &&
      getSizes().size() == getType().getNumDynamicDims())
    return success();
  return emitOpError("expected a row-major memref and its dynamic extents");
}

/// Upstream's pattern for this crashes on an empty region, so ours comes first.
static LogicalResult foldCasts(StorageMatmulOp op, PatternRewriter &rewriter) {
  if (!tensor::hasFoldableTensorCastOperand(op))
    return failure();
  rewriter.modifyOpInPlace(op, [&] { (void)tensor::foldTensorCast(op); });
  rewriter.setInsertionPointAfter(op);
  for (OpResult result : op->getResults()) {
    Type before = result.getType(),
         after = op.getOutputs()[result.getResultNumber()].getType();
    if (before == after)
      continue;
    rewriter.modifyOpInPlace(op, [&] { result.setType(after); });
    auto cast = tensor::CastOp::create(rewriter, op.getLoc(), before, result);
    rewriter.replaceAllUsesExcept(result, cast, cast);
  }
  return success();
}

void StorageMatmulOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                                  MLIRContext *) {
  patterns.add(foldCasts, /*benefit=*/2);
}

static LogicalResult foldDimOfBuffer(memref::DimOp op,
                                     PatternRewriter &rewriter) {
  auto buffer = op.getSource().getDefiningOp<HostBufferOp>();
  std::optional<int64_t> axis = op.getConstantIndex();
  if (!buffer || !axis || *axis < 0 || *axis >= buffer.getType().getRank() ||
      !buffer.getType().isDynamicDim(*axis))
    return failure();
  rewriter.replaceOp(
      op, buffer.getSizes()[buffer.getType().getDynamicDimIndex(*axis)]);
  return success();
}

void HostBufferOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                               MLIRContext *) {
  patterns.add(foldDimOfBuffer);
}

OpFoldResult HostAddressOp::fold(FoldAdaptor) {
  if (auto buffer = getBuffer().getDefiningOp<HostBufferOp>())
    return buffer.getAddress();
  return succeeded(memref::foldMemRefCast(*this)) ? getResult() : Value();
}

LogicalResult HostRequireOp::canonicalize(HostRequireOp op,
                                          PatternRewriter &rewriter) {
  if (!matchPattern(op.getCondition(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}
