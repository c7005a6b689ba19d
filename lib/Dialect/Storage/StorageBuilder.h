//===- StorageBuilder.h - Replacing one op by storage ops -----------------===//

#ifndef QNT_LIB_DIALECT_STORAGE_STORAGEBUILDER_H
#define QNT_LIB_DIALECT_STORAGE_STORAGEBUILDER_H

#include "Dialect/Host/Extents.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "StorageOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::qnt {

using Values = SmallVector<Value, 4>;

inline Values ifPresent(Value value) {
  return value ? Values{value} : Values();
}

/// Gives each `tensor.dim` of a tensor its extent, so that it doesn't keep the
/// tensor alive.
void replaceDims(Value tensor, ValueRange extents);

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

  /// Creates a storage op, which `configure` gives its attributes. `inputs` has
  /// a range for each of its named operands before the outputs.
  template <typename OpTy>
  Values emit(std::initializer_list<ValueRange> inputs, ValueRange outputs,
              ValueRange extents, function_ref<void(OpTy)> configure,
              unsigned moreRegions = 0) {
    SmallVector<ValueRange, 8> segments(inputs);
    segments.append({outputs, extents});
    typename OpTy::Properties properties;
    Values operands;
    for (auto [size, segment] :
         llvm::zip_equal(properties.operandSegmentSizes, segments)) {
      size = int32_t(segment.size());
      llvm::append_range(operands, segment);
    }
    SmallVector<Type> results(
        llvm::make_filter_range(outputs.getTypes(), llvm::IsaPred<TensorType>));
    OperationState state(getLoc(), OpTy::getOperationName(), operands, results);
    state.useProperties(properties);
    if constexpr (!OpTy::template hasTrait<OpTrait::ZeroRegions>())
      while (state.regions.size() <= moreRegions)
        state.addRegion();
    auto created = cast<OpTy>(OpBuilder::create(state));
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
  void replace(ValueRange parts, ValueRange logical);

private:
  Operation *op;
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_STORAGE_STORAGEBUILDER_H
