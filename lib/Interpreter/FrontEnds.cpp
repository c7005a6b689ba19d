//===- FrontEnds.cpp - What to do with other compilers' dialects ----------===//

#include "FrontEnds.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace {
struct FrontEnd {
  /// `mark` is in all of its text.
  StringLiteral dialect, mark, command;
};
} // namespace

static constexpr FrontEnd frontEnds[] = {
    {"onnx", "\"onnx.", "python -m qnt.onnx MODEL.onnx"},
    {"torch", "!torch.",
     "torch-mlir-opt --torchdynamo-export-to-torch-backend-pipeline "
     "--torch-backend-to-linalg-on-tensors-backend-pipeline"},
    {"stablehlo", "stablehlo.",
     "torch-mlir-opt --inline --stablehlo-legalize-to-linalg"},
    {"tosa", "",
     "quant-opt --pass-pipeline='builtin.module(func.func(tosa-to-linalg-named,"
     "tosa-to-linalg,tosa-to-arith{include-apply-rescale},tosa-to-tensor))'"},
    {"quant", "", "quant-opt --qnt-import-upstream-quant"}};

std::string qnt::explainUnsupported(StringRef dialect) {
  for (const FrontEnd &frontEnd : frontEnds)
    if (frontEnd.dialect == dialect)
      return llvm::formatv("lower the {0} dialect first, with: {1}", dialect,
                           frontEnd.command);
  return "expected qnt ops, or the upstream ops that docs/programs.md lists";
}

std::string qnt::explainUnparsed(StringRef text) {
  for (const FrontEnd &frontEnd : frontEnds)
    if (!frontEnd.mark.empty() && text.contains(frontEnd.mark))
      return explainUnsupported(frontEnd.dialect);
  return "";
}
