//===- Header.cpp - The C header of an object -----------------------------===//

#include "Header.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Program/Signature.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::qnt;

static constexpr StringLiteral runtimeHeader =
#include "RuntimeHeader.inc"
    ;

static std::string getCType(ElementKind kind) {
  if (kind == ElementKind::F32 || kind == ElementKind::F64)
    return kind == ElementKind::F32 ? "float" : "double";
  const ElementInfo &info = getInfo(kind);
  return llvm::formatv("{0}int{1}_t", info.format ? "u" : "", 8 * info.bytes);
}

static std::string declare(const Signature &signature,
                           const GeneratedFunction &function,
                           const Parameter &parameter) {
  StringRef qualifier = parameter.isOutput ? "" : "const ";
  if (parameter.kind == Parameter::Kind::Prepacked)
    return (qualifier + "qnt_prepacked *prepacked").str();
  if (parameter.kind == Parameter::Kind::Answer)
    return function.kind == GeneratedFunction::Kind::Workspace
               ? "size_t *bytes"
               : "int64_t *output_extents";

  std::string name =
      (parameter.isOutput ? "out" : "in") + std::to_string(parameter.value);
  if (parameter.kind == Parameter::Kind::Extent)
    return llvm::formatv("int64_t {0}_extent{1}", name, parameter.index);
  Type type = signature.getType(parameter);
  if (parameter.kind == Parameter::Kind::Layout)
    return parameter.index == getLogicalShape(type).size()
               ? "int64_t " + name + "_offset"
               : llvm::formatv("int64_t {0}_stride{1}", name, parameter.index)
                     .str();
  if (isBuffer(type) ||
      (!parameter.isOutput && signature.isDonated(parameter.value)))
    qualifier = "";
  StoragePart part = getStorageParts(type)[parameter.index];
  if (parameter.kind == Parameter::Kind::Scalar)
    return getCType(part.element) + " " + name;
  if (isa<QuantizedTensorType>(type))
    name += "_" + part.name.str();
  return (qualifier + getCType(part.element) + " *" + name).str();
}

static void describe(raw_ostream &os, const Signature &signature) {
  os << "/* @" << signature.name << "\n";
  for (auto [index, type] : llvm::enumerate(signature.type.getInputs()))
    os << " *   in" << index << ": " << type
       << (signature.isWeight[index] ? ", a weight\n" : "\n");
  for (auto [index, type, donor] :
       llvm::enumerate(signature.type.getResults(), signature.donors)) {
    os << " *   out" << index << ": " << type;
    os << (donor ? ", in place of in" + std::to_string(*donor) : "") << "\n";
  }
  os << " */\n";
}

static bool isIdentifier(StringRef name) {
  return !name.empty() && !llvm::isDigit(name[0]) &&
         llvm::all_of(name,
                      [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

Expected<std::string> qnt::makeHeader(ArrayRef<Signature> signatures,
                                      bool onDevice) {
  std::string declarations;
  llvm::raw_string_ostream os(declarations);
  for (const Signature &signature : signatures) {
    if (!isIdentifier(signature.name)) {
      std::string name;
      llvm::raw_string_ostream escaped(name);
      llvm::printEscapedString(signature.name, escaped);
      return makeError("C can't call a function named '{0}'; expected letters, "
                       "digits and underscores",
                       name);
    }
    describe(os, signature);
    for (const GeneratedFunction &function : signature.getAll()) {
      os << "qnt_status " << function.name << "(qnt_context *context";
      for (const Parameter &parameter : function.parameters)
        os << ",\n    " << declare(signature, function, parameter);
      os << ");\n";
    }
    os << "\n";
  }
  constexpr const char *layout = R"({4}
 *
 * Buffers are row-major, don't overlap, and are in {0} memory.
 * Floats that C lacks travel as their bits. */

#ifndef QNT_GENERATED_{1:X-}_H
#define QNT_GENERATED_{1:X-}_H

{2}
#ifdef __cplusplus
extern "C" {{
#endif

{3}#ifdef __cplusplus
}
#endif

#endif
)";
  return llvm::formatv(layout, onDevice ? "CUDA device" : "host",
                       llvm::xxh3_64bits(declarations), runtimeHeader,
                       declarations, headerMark)
      .str();
}
