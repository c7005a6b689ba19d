//===- StorageOps.cpp - Ops that only passes create -----------------------===//

#include "StorageOps.h"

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
    if (!op.isDpsInit(&operand) || std::is_same_v<OpTy, StorageInsertOp>)
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

#include "Dialect/Storage/StorageInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "Dialect/Storage/StorageOps.cpp.inc"

void QntDialect::registerStorageOps() {
  addOperations<
#define GET_OP_LIST
#include "Dialect/Storage/StorageOps.cpp.inc"
      >();
}

LogicalResult RepackOp::verify() {
  QuantizedTensorType from = getSource().getType(), to = getType();
  if (!from.getLayoutAttr() && to.getLayoutAttr() &&
      from.getShape() == to.getShape() && from.getScheme() == to.getScheme())
    return success();
  return emitOpError("expected the source's type with a kernel layout added");
}

static QuantizedTensorType getFlatType(Type type) {
  auto nested = cast<QuantizedTensorType>(type);
  return QuantizedTensorType::get(nested.getShape(), nested.getExpressedType(),
                                  nested.getScheme().flatten());
}

void FlattenScalesOp::build(OpBuilder &builder, OperationState &state,
                            Value source) {
  build(builder, state, getFlatType(source.getType()), source);
}

LogicalResult FlattenScalesOp::verify() {
  QuantizedTensorType from = getSource().getType();
  if (from.getScheme().hasSuperBlocks() && !from.getLayoutAttr() &&
      getType() == getFlatType(from))
    return success();
  return emitOpError("expected super-blocks in their store, and the same type "
                     "with block scales of f32");
}

LogicalResult LookupOp::verify() {
  QuantizedTensorType table = getTable().getType();
  if (table.getRank() == 2 && table.getLayoutAttr() &&
      getType().getRank() == getIndices().getType().getRank() + 1)
    return success();
  return emitOpError("expected a matrix in a kernel layout, and a row of the "
                     "result for each index");
}

LogicalResult ViewOp::verify() { return verifySizes(*this, getSizes()); }

//===----------------------------------------------------------------------===//
// Storage ops
//===----------------------------------------------------------------------===//

static LogicalResult verifyCount(Operation *op, StringRef name, size_t actual,
                                 size_t expected) {
  if (actual == expected)
    return success();
  return op->emitOpError() << "expected " << expected << " of " << name
                           << ", but got " << actual;
}

static LogicalResult verifyOutputs(StorageOpInterface op, size_t expected) {
  return verifyCount(op, "outs", op.getOutputs().size(), expected);
}

/// A plain tensor is one plane.
static size_t countPlanes(SchemeAttr scheme) {
  return scheme ? getPlanes(scheme.getValue()).size() : 1;
}

template <typename OpTy>
static LogicalResult verifyCalibration(OpTy op, bool writesCodes) {
  const Scheme &scheme = op.getScheme().getValue();
  return failure(
      failed(verifyCount(op, "global", bool(op.getGlobal()),
                         scheme.hasGlobal())) ||
      failed(verifyOutputs(op, writesCodes + getBlockPlanes(scheme).size())));
}

template <typename OpTy>
static LogicalResult verifyPlanes(OpTy op, size_t outputs) {
  return failure(failed(verifyCount(op, "source", op.getSource().size(),
                                    countPlanes(op.getSchemeAttr()))) ||
                 failed(verifyOutputs(op, outputs)));
}

LogicalResult StorageCalibrateGlobalOp::verify() {
  return verifyOutputs(*this, 1);
}

LogicalResult StorageCalibrateOp::verify() {
  return verifyCalibration(*this, /*writesCodes=*/false);
}

/// Scales, and any offsets.
static size_t countFlatPlanes(SchemeAttr scheme) {
  return 1 + (scheme.getValue().mode == ModeKind::Offset);
}

LogicalResult StorageSearchOp::verify() {
  return verifyOutputs(*this, countFlatPlanes(getScheme()));
}

template <typename OpTy>
static LogicalResult verifyNesting(OpTy op) {
  return failure(failed(verifyCount(op, "source", op.getSource().size(),
                                    countFlatPlanes(op.getScheme()))) ||
                 failed(verifyOutputs(op, 1)));
}

LogicalResult StorageCalibrateSuperOp::verify() { return verifyNesting(*this); }

LogicalResult StorageNestScalesOp::verify() { return verifyNesting(*this); }

LogicalResult StorageFlattenScalesOp::verify() {
  return verifyOutputs(*this, countFlatPlanes(getScheme()));
}

LogicalResult StorageRoundScalesOp::verify() { return verifyOutputs(*this, 1); }

LogicalResult StorageEncodeOp::verify() {
  return failure(failed(verifyCount(*this, "parameters", getParameters().size(),
                                    countPlanes(getScheme()) - 1)) ||
                 failed(verifyOutputs(*this, 1)));
}

LogicalResult StorageQuantizeOp::verify() {
  return verifyCalibration(*this, /*writesCodes=*/true);
}

LogicalResult StorageDecodeOp::verify() { return verifyPlanes(*this, 1); }

LogicalResult StorageChangeStoreOp::verify() { return verifyOutputs(*this, 1); }

LogicalResult StorageCastOp::verify() { return verifyOutputs(*this, 1); }

LogicalResult StorageFillOp::verify() {
  return failure(failed(verifyCount(*this, "strides", getStrides().size(),
                                    getOffset() ? getExtents().size() : 0)) ||
                 failed(verifyOutputs(*this, 1)));
}

LogicalResult StorageFillQuantizedOp::verify() {
  return verifyOutputs(*this, countPlanes(getScheme()));
}

LogicalResult StorageRepackOp::verify() {
  return verifyPlanes(*this, countPlanes(getScheme()));
}

LogicalResult StorageMoveOp::verify() {
  SmallVector<Type> types(getSourceTypes().getAsValueRange<TypeAttr>());
  if (types.empty() || !llvm::all_of(types, isPassable) ||
      !isPassable(getResultType()))
    return emitOpError("expected the types of plain or quantized tensors");
  size_t planes = 0, axes = 0;
  for (Type type : types) {
    planes += getStorageParts(type).size();
    axes += getLogicalShape(type).size();
  }
  bool hasIndices =
      getKind() == MoveKind::Select || getKind() == MoveKind::Gather;
  return failure(
      failed(verifyCount(*this, "sources", getSources().size(), planes)) ||
      failed(verifyCount(*this, "source_extents", getSourceExtents().size(),
                         axes)) ||
      failed(verifyCount(*this, "indices", bool(getIndices()), hasIndices)) ||
      failed(verifyOutputs(*this, getStorageParts(getResultType()).size())));
}

LogicalResult StorageArgExtremeOp::verify() { return verifyPlanes(*this, 1); }

LogicalResult StorageLookupOp::verify() {
  return failure(failed(verifyCount(*this, "source_extents",
                                    getSourceExtents().size(), 2)) ||
                 failed(verifyPlanes(*this, 1)));
}

LogicalResult StorageCheckIndicesOp::verify() {
  return getLimits().empty() ? emitOpError("expected a limit")
                             : verifyOutputs(*this, 1);
}

static LogicalResult verifyBody(Operation *op, Region &body, size_t arguments) {
  if (!body.empty() && body.getNumArguments() == arguments &&
      !body.front().empty() && isa<StorageYieldOp>(body.front().back()))
    return success();
  return op->emitOpError() << "expected a body of " << arguments
                           << " arguments that ends with qnt.storage.yield";
}

/// `given` arguments come before those of the inputs.
template <typename OpTy>
static LogicalResult verifyBody(OpTy op, size_t given, size_t results) {
  return failure(
      failed(verifyBody(op, op.getBody(), given + op.getMaps().size())) ||
      failed(verifyCount(op, "body_inputs", op.getBodyInputs().size(),
                         op.getMaps().size())) ||
      failed(verifyCount(op, "yielded values",
                         op.getBody().front().back().getNumOperands(),
                         results)));
}

LogicalResult StorageInsertOp::verify() {
  return failure(
      failed(verifyBody(*this, 0, 3)) ||
      failed(verifyCount(*this, "planes",
                         getOutputs().size() + getParameters().size(),
                         countPlanes(getSchemeAttr()))));
}

LogicalResult StorageAttentionOp::verify() {
  return failure(
      (!getQueries() && failed(verifyBody(*this, 0, 1))) ||
      failed(verifyCount(*this, "keys", getKeys().size(),
                         countPlanes(getKeySchemeAttr()))) ||
      failed(verifyCount(*this, "values", getValues().size(),
                         countPlanes(getValueSchemeAttr()))) ||
      failed(verifyCount(*this, "extents", getExtents().size(), 4)) ||
      failed(verifyCount(*this, "key_extents", getKeyExtents().size(), 4)) ||
      failed(verifyCount(*this, "mask_extents", getMaskExtents().size(),
                         getMask() ? 4 : 0)) ||
      failed(verifyOutputs(*this, 1)));
}

static LogicalResult verifyPrologue(StorageMatmulOp op) {
  ArrayRef<Attribute> maps;
  if (op.getPrologueMaps())
    maps = op.getPrologueMapsAttr().getValue();
  if (failed(verifyCount(op, "prologue_maps", maps.size(),
                         op.getPrologue().size())))
    return failure();
  size_t inputs = 0;
  for (auto [index, step, list] : llvm::enumerate(op.getPrologue(), maps)) {
    inputs += cast<ArrayAttr>(list).size();
    if (failed(verifyBody(op, step, index + cast<ArrayAttr>(list).size())))
      return failure();
  }
  return verifyCount(op, "prologue_inputs", op.getPrologueInputs().size(),
                     inputs);
}

LogicalResult StorageMapOp::verify() {
  if (failed(verifyBody(*this, getBody(), getMaps().size())))
    return failure();
  size_t outputs = getBody().front().back().getNumOperands();
  if (outputs == 0 || getReductions() > getExtents().size() ||
      (getReductions() && getBodyInputs().size() < outputs))
    return emitOpError("expected an output, and an extent for each reduction "
                       "and a start for each output of one");
  return failure(
      failed(verifyCount(*this, "body_inputs", getBodyInputs().size(),
                         getMaps().size())) ||
      failed(verifyOutputs(*this, outputs)));
}

Type StorageMatmulOp::getLhsElementType() {
  return getElementTypeOrSelf(
      getLhs().empty() ? getPrologue().back().front().back().getOperand(0)
                       : getLhs().front());
}

LogicalResult StorageMatmulOp::verify() {
  if ((getQuantizeLhs() && !getLhsSchemeAttr()) ||
      (getRhsLayoutAttr() && !getRhsSchemeAttr()))
    return emitOpError("expected a scheme for a side that is quantized or has "
                       "a layout");
  if ((!getBody().empty() || !getMaps().empty()) &&
      failed(verifyBody(*this, 1 + getPaired(), 1)))
    return failure();
  size_t lhsPlanes = countPlanes(getLhsSchemeAttr());
  bool hasParameters = getQuantizeLhs() && !getLhsParameters().empty();
  return failure(
      failed(verifyPrologue(*this)) ||
      failed(verifyCount(*this, "lhs", getLhs().size(),
                         !getPrologue().empty() ? 0
                         : getQuantizeLhs()     ? 1
                                                : lhsPlanes)) ||
      failed(verifyCount(*this, "lhs_parameters", getLhsParameters().size(),
                         hasParameters ? lhsPlanes - 1 : 0)) ||
      failed(verifyCount(*this, "rhs", getRhs().size(),
                         countPlanes(getRhsSchemeAttr()))) ||
      failed(verifyCount(*this, "body_inputs", getBodyInputs().size(),
                         getMaps().size())) ||
      failed(verifyOutputs(*this, 1)));
}

/// Upstream's pattern for this crashes on an empty region, so ours comes first.
template <typename OpTy>
static LogicalResult foldCasts(OpTy op, PatternRewriter &rewriter) {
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
  patterns.add(foldCasts<StorageMatmulOp>, /*benefit=*/2);
}

void StorageAttentionOp::getCanonicalizationPatterns(
    RewritePatternSet &patterns, MLIRContext *) {
  patterns.add(foldCasts<StorageAttentionOp>, /*benefit=*/2);
}
