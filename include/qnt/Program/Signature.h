//===- Signature.h - The C parameters of generated functions --------------===//

#ifndef QNT_PROGRAM_SIGNATURE_H
#define QNT_PROGRAM_SIGNATURE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qnt/Format/Element.h"

namespace mlir::qnt {

/// One parameter after the context.
struct Parameter {
  enum class Kind : uint8_t {
    /// An input by value.
    Scalar,
    /// Storage tensor `index` of an input or output, or a scalar output.
    Buffer,
    /// Dynamic extent `index` of an input or output.
    Extent,
    Prepacked,
    /// Where `f_workspace` or `f_extents` puts its answer.
    Answer,
    /// Dynamic entry `index` of a memref's strides and offset.
    Layout
  };

  Kind kind;
  /// Whether the function writes it, or it describes what the function writes.
  bool isOutput = false;
  /// The number of the source function's argument or result.
  unsigned value = 0;
  unsigned index = 0;
};

/// The parameters that stand for one argument or result of a source function.
/// The pass, the header and the invoker all take the convention from here.
SmallVector<Parameter> getParameters(Type type, bool isOutput, unsigned value);

/// Whether `f_workspace` and `f_extents` take this parameter of a value of
/// `type`.
bool isSizing(const Parameter &parameter, Type type);

struct GeneratedFunction {
  enum class Kind : uint8_t { Compute, Workspace, Extents };

  std::string name;
  Kind kind;
  SmallVector<Parameter> parameters;
};

/// What a source function compiles to.
class Signature {
public:
  enum class Part : uint8_t { Whole, Prepack, Prepacked };

  explicit Signature(func::FuncOp function);

  bool hasWeights() const { return llvm::is_contained(isWeight, true); }
  bool hasDynamicOutputs() const;
  bool isDonated(unsigned argument) const {
    return llvm::is_contained(donors, argument);
  }
  GeneratedFunction
  get(Part part,
      GeneratedFunction::Kind kind = GeneratedFunction::Kind::Compute) const;
  SmallVector<GeneratedFunction> getAll() const;
  Type getType(const Parameter &parameter) const;

  std::string name;
  FunctionType type;
  SmallVector<bool> isWeight;
  /// For each result, the argument that it lives in, if any. Such a result has
  /// no parameters of its own.
  SmallVector<std::optional<unsigned>> donors;
};

/// What running a function gives: its results, then its memref arguments.
SmallVector<Type> getOutputTypes(FunctionType type);

} // namespace mlir::qnt

#endif // QNT_PROGRAM_SIGNATURE_H
