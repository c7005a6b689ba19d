//===- StorageBuilder.h - Replacing one op by storage ops -----------------===//

#ifndef QNT_LIB_CONVERSION_STORAGEBUILDER_H
#define QNT_LIB_CONVERSION_STORAGEBUILDER_H

#include "Extents.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "qnt/Dialect/IR/Elementwise.h"
#include "qnt/Dialect/IR/InternalOps.h"
#include "qnt/Dialect/IR/Layout.h"

namespace mlir::qnt {

using Values = SmallVector<Value, 4>;

/// Builds the replacement of one op. Quantized operands are taken apart with
/// `disassemble` and results are put together with `assemble`; the pairs cancel
/// once every op is replaced.
class StorageBuilder : public ImplicitLocOpBuilder {
public:
  explicit StorageBuilder(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op), op(op) {}

  Value getIndex(int64_t value);
  Values getValues(ArrayRef<OpFoldResult> numbers);
  /// The storage of a quantized tensor, or a plain tensor itself.
  Values getParts(Value tensor);
  Value allocate(ValueRange extents, Type element);
  Value allocate(const StoragePart &part, ValueRange logical);
  Values allocateParts(Type type, ValueRange logical);

  /// Creates a storage op, which `configure` gives its attributes.
  template <typename OpTy>
  Values emit(ValueRange inputs, ValueRange outputs, ValueRange extents,
              function_ref<void(OpTy)> configure) {
    typename OpTy::Properties properties;
    properties.operandSegmentSizes = {int32_t(inputs.size()),
                                      int32_t(outputs.size()),
                                      int32_t(extents.size())};
    Values operands(inputs);
    llvm::append_range(operands, outputs);
    llvm::append_range(operands, extents);
    SmallVector<Type> results(
        llvm::make_filter_range(outputs.getTypes(), llvm::IsaPred<TensorType>));
    auto created = OpTy::create(*this, results, operands, properties);
    configure(created);
    return created->getResults();
  }

  /// Names the op that is being replaced, for errors at run time.
  std::string describe(const Twine &subject) const;
  /// Checks `extents` against the static ones of `shape`, and prefers those.
  Extents refine(Extents extents, ArrayRef<int64_t> shape, const Twine &of);
  /// The extents of the op's result, given its dynamic ones.
  Extents checkSizes(ValueRange sizes);
  /// Checks the extents of a given storage tensor.
  void check(Value tensor, const StoragePart &part, ValueRange logical);

  Value castTo(Type type, Value tensor);
  /// A plain or quantized tensor of `type` from its parts.
  Value join(Type type, ValueRange parts, ValueRange logical);
  void replace(ValueRange results);
  void replace(ValueRange parts, ValueRange logical) {
    replace(join(op->getResult(0).getType(), parts, logical));
  }

private:
  Operation *op;
};

/// The storage after the codes: what `quantize` is given, or else calibrated.
Values getParameters(StorageBuilder &builder, QuantizeOp op,
                     ValueRange extents);

void checkSubview(memref::SubViewOp op);
void checkBufferCast(memref::CastOp op);
void lowerFill(FillOp op);
void lowerCalibrate(CalibrateOp op);
void lowerQuantize(QuantizeOp op);
void lowerLayoutOp(Operation *op, const LayoutOperands &operands);
void lowerSearch(Operation *op, int64_t axis);
/// Gives `tensor.dim` of the result what follows from the operands.
void resolveDims(MatmulOpInterface op);
/// With an `epilogue`, that is replaced too.
void lowerMatmul(MatmulOpInterface op, bool fuseActivations,
                 const ElementwiseOp *epilogue = nullptr);

/// The inputs of a storage op for its body, checked against the output's
/// `extents`. The fused operand is left out.
Values getBodyInputs(StorageBuilder &builder, const ElementwiseOp &op,
                     ValueRange extents);
/// Gives a storage op its body and its maps.
void addBody(Operation *storage, const ElementwiseOp &op);
/// For a `linalg.generic` that passes `checkComputable`.
void lowerGeneric(Operation *op);

} // namespace mlir::qnt

#endif // QNT_LIB_CONVERSION_STORAGEBUILDER_H
