//===- Signature.cpp - The C parameters of generated functions ------------===//

#include "qnt/Program/Signature.h"
#include "Dialect/Qnt/IR/Donation.h"

#include "qnt/Dialect/IR/Types.h"

using namespace mlir;
using namespace mlir::qnt;

using Kind = Parameter::Kind;

Signature::Signature(func::FuncOp function)
    : name(function.getName()), type(function.getFunctionType()),
      donors(findDonors(function)) {
  for (unsigned index : llvm::seq(function.getNumArguments()))
    isWeight.push_back(
        bool(function.getArgAttr(index, QntDialect::weightAttrName)));
}

bool Signature::hasDynamicOutputs() const {
  return llvm::any_of(type.getResults(), [](Type result) {
    return llvm::is_contained(getLogicalShape(result), dynamicExtent);
  });
}

Type Signature::getType(const Parameter &parameter) const {
  return parameter.isOutput ? type.getResult(parameter.value)
                            : type.getInput(parameter.value);
}

SmallVector<Parameter> qnt::getParameters(Type type, bool isOutput,
                                          unsigned value) {
  if (type.isIntOrIndexOrFloat() && !isOutput)
    return {{Kind::Scalar, isOutput, value, 0}};
  SmallVector<Parameter> parameters;
  for (unsigned part : llvm::seq(getStorageParts(type).size()))
    parameters.push_back({Kind::Buffer, isOutput, value, part});
  for (auto [axis, extent] : llvm::enumerate(getLogicalShape(type)))
    if (extent == dynamicExtent)
      parameters.push_back({Kind::Extent, isOutput, value, unsigned(axis)});
  for (auto [entry, number] : llvm::enumerate(getBufferLayout(type)))
    if (number == dynamicExtent)
      parameters.push_back({Kind::Layout, isOutput, value, unsigned(entry)});
  return parameters;
}

bool qnt::isSizing(const Parameter &parameter, Type type) {
  return !parameter.isOutput &&
         (parameter.kind == Kind::Extent ||
          (parameter.kind == Kind::Scalar && type.isIndex()));
}

SmallVector<Type> qnt::getOutputTypes(FunctionType type) {
  SmallVector<Type> types(type.getResults());
  llvm::copy_if(type.getInputs(), std::back_inserter(types), isBuffer);
  return types;
}

GeneratedFunction Signature::get(Part part,
                                 GeneratedFunction::Kind kind) const {
  constexpr StringLiteral partNames[] = {"", "_prepack", "_prepacked"};
  constexpr StringLiteral kindNames[] = {"", "_workspace", "_extents"};
  GeneratedFunction function{
      (name + partNames[int(part)] + kindNames[int(kind)]).str(), kind, {}};
  SmallVector<Parameter> &parameters = function.parameters;
  if (part == Part::Prepacked)
    parameters.push_back({Kind::Prepacked});
  for (auto [index, input] : llvm::enumerate(type.getInputs()))
    if (part == Part::Whole || isWeight[index] == (part == Part::Prepack))
      parameters.append(getParameters(input, /*isOutput=*/false, index));

  if (kind != GeneratedFunction::Kind::Compute) {
    llvm::erase_if(parameters, [&](const Parameter &parameter) {
      return parameter.kind != Kind::Prepacked &&
             !isSizing(parameter, getType(parameter));
    });
    parameters.push_back({Kind::Answer, /*isOutput=*/true});
  } else if (part == Part::Prepack) {
    parameters.push_back({Kind::Prepacked, /*isOutput=*/true});
  } else {
    for (auto [index, result] : llvm::enumerate(type.getResults()))
      if (!donors[index])
        parameters.append(getParameters(result, /*isOutput=*/true, index));
  }
  return function;
}

SmallVector<GeneratedFunction> Signature::getAll() const {
  SmallVector<GeneratedFunction> functions;
  for (Part part : {Part::Whole, Part::Prepack, Part::Prepacked}) {
    if (part != Part::Whole && !hasWeights())
      break;
    functions.push_back(get(part));
    functions.push_back(get(part, GeneratedFunction::Kind::Workspace));
    if (part != Part::Prepack && hasDynamicOutputs())
      functions.push_back(get(part, GeneratedFunction::Kind::Extents));
  }
  return functions;
}
