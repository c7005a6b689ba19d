//===- Header.cpp - The C header of an object -----------------------------===//

#include "Header.h"
#include "Weights/NamedWeights.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Program/Signature.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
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

Exported::Exported(func::FuncOp function) : signature(function) {
  for (unsigned index : llvm::seq(function.getNumArguments())) {
    auto name =
        function.getArgAttrOfType<StringAttr>(index, QntDialect::nameAttrName);
    if (!name)
      name = getWeightName(function, index);
    inputNames.push_back(name ? name.str() : "");
  }
  for (unsigned index : llvm::seq(function.getNumResults())) {
    auto name = function.getResultAttrOfType<StringAttr>(
        index, QntDialect::nameAttrName);
    outputNames.push_back(name ? name.str() : "");
  }
}

namespace {
/// Writes the declarations of one source function.
class Declarer {
public:
  Declarer(raw_ostream &os, const Exported &exported);

  void describe(bool withWeights) const;
  void declare(const GeneratedFunction &function) const;
  /// Defines `f_step`, which finds all donated arguments in one buffer.
  void defineStep() const;

private:
  struct Spelling {
    std::string type, name;
  };
  Spelling spell(const Parameter &parameter,
                 GeneratedFunction::Kind kind) const;
  bool isState(const Parameter &parameter) const;

  raw_ostream &os;
  const Signature &signature;
  SmallVector<std::string> inputs, outputs;
};
} // namespace

/// The prefix keeps a name from being a keyword or a macro.
static SmallVector<std::string> toIdentifiers(ArrayRef<std::string> names,
                                              StringRef prefix) {
  SmallVector<std::string> identifiers;
  for (auto [index, name] : llvm::enumerate(names)) {
    identifiers.push_back(prefix.str() +
                          (name.empty() ? std::to_string(index) : "_" + name));
    llvm::for_each(identifiers.back(),
                   [](char &c) { c = llvm::isAlnum(c) ? c : '_'; });
  }
  return identifiers;
}

Declarer::Declarer(raw_ostream &os, const Exported &exported)
    : os(os), signature(exported.signature),
      inputs(toIdentifiers(exported.inputNames, "in")),
      outputs(toIdentifiers(exported.outputNames, "out")) {
  // Names such as `w.scales` and `w_scales` may meet, and numbers never do.
  llvm::StringSet<> seen;
  auto kind = GeneratedFunction::Kind::Compute;
  if (llvm::all_of(signature.get(Signature::Part::Whole).parameters,
                   [&](const Parameter &parameter) {
                     return seen.insert(spell(parameter, kind).name).second;
                   }))
    return;
  inputs = toIdentifiers(SmallVector<std::string>(inputs.size()), "in");
  outputs = toIdentifiers(SmallVector<std::string>(outputs.size()), "out");
}

Declarer::Spelling Declarer::spell(const Parameter &parameter,
                                   GeneratedFunction::Kind kind) const {
  std::string qualifier = parameter.isOutput ? "" : "const ";
  if (parameter.kind == Parameter::Kind::Prepacked)
    return {qualifier + "qnt_prepacked *", "prepacked"};
  if (parameter.kind == Parameter::Kind::Answer)
    return kind == GeneratedFunction::Kind::Workspace
               ? Spelling{"size_t *", "bytes"}
               : Spelling{"int64_t *", "output_extents"};

  std::string name = (parameter.isOutput ? outputs : inputs)[parameter.value];
  std::string number = std::to_string(parameter.index);
  if (parameter.kind == Parameter::Kind::Extent)
    return {"int64_t ", name + "_extent" + number};
  Type type = signature.getType(parameter);
  if (parameter.kind == Parameter::Kind::Layout)
    return {"int64_t ", parameter.index == getLogicalShape(type).size()
                            ? name + "_offset"
                            : name + "_stride" + number};
  if (isBuffer(type) ||
      (!parameter.isOutput && signature.isDonated(parameter.value)))
    qualifier = "";
  StoragePart part = getStorageParts(type)[parameter.index];
  if (parameter.kind == Parameter::Kind::Scalar)
    return {getCType(part.element) + " ", name};
  if (isa<QuantizedTensorType>(type))
    name += "_" + part.name.str();
  return {qualifier + getCType(part.element) + " *", name};
}

void Declarer::describe(bool withWeights) const {
  os << "/* @" << signature.name << "\n";
  for (auto [name, type, isWeight] :
       llvm::zip(inputs, signature.type.getInputs(), signature.isWeight))
    if (withWeights || !isWeight)
      os << " *   " << name << ": " << type
         << (isWeight ? ", a weight\n" : "\n");
  for (auto [name, type, donor] :
       llvm::zip(outputs, signature.type.getResults(), signature.donors))
    os << " *   " << name << ": " << type
       << (donor ? ", in place of " + inputs[*donor] : "") << "\n";
  os << " */\n";
  for (auto [name, type, donor] :
       llvm::zip(outputs, signature.type.getResults(), signature.donors))
    if (std::optional<int64_t> count = countElements(getLogicalShape(type));
        count && !donor && isa<TensorType>(type))
      os << "#define " << signature.name << "_" << name << "_elements "
         << *count << "\n";
}

void Declarer::declare(const GeneratedFunction &function) const {
  os << "qnt_status " << function.name << "(qnt_context *context";
  for (const Parameter &parameter : function.parameters) {
    auto [type, name] = spell(parameter, function.kind);
    os << ",\n    " << type << name;
  }
  os << ");\n";
}

bool Declarer::isState(const Parameter &parameter) const {
  return parameter.kind == Parameter::Kind::Buffer && !parameter.isOutput &&
         signature.isDonated(parameter.value) &&
         countElements(getLogicalShape(signature.getType(parameter)));
}

void Declarer::defineStep() const {
  constexpr uint64_t alignment = 256;
  GeneratedFunction callee =
      signature.get(signature.hasWeights() ? Signature::Part::Prepacked
                                           : Signature::Part::Whole);
  std::string parameters, arguments;
  uint64_t bytes = 0;
  for (const Parameter &parameter : callee.parameters) {
    auto [type, name] = spell(parameter, callee.kind);
    if (!isState(parameter)) {
      parameters += llvm::formatv(",\n    {0}{1}", type, name);
      arguments += ",\n      " + name;
      continue;
    }
    arguments += llvm::formatv(",\n      ({0})(void *)((char *)state + {1})",
                               type, bytes);
    Type whole = signature.getType(parameter);
    TensorSpec spec =
        getStorageParts(whole)[parameter.index].getSpec(getLogicalShape(whole));
    bytes += llvm::alignTo(spec.countBytes(), alignment);
  }
  if (bytes)
    os << llvm::formatv(R"(
/* `state` holds the donated arguments of static shape, and starts as zeros. */
#define {0}_state_bytes ((size_t){1})
static inline qnt_status {0}_step(qnt_context *context,
    void *state{2}) {{
  return {3}(context{4});
}
)",
                        signature.name, bytes, parameters, callee.name,
                        arguments);
}

static bool isIdentifier(StringRef name) {
  return !name.empty() && !llvm::isDigit(name[0]) &&
         llvm::all_of(name,
                      [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

Expected<std::string> qnt::makeHeader(ArrayRef<Exported> functions,
                                      bool onDevice, bool isPrepackedOnly) {
  std::string declarations;
  llvm::raw_string_ostream os(declarations);
  for (const Exported &exported : functions) {
    const Signature &signature = exported.signature;
    if (!isIdentifier(signature.name)) {
      std::string name;
      llvm::raw_string_ostream escaped(name);
      llvm::printEscapedString(signature.name, escaped);
      return makeError("C can't call a function named '{0}'; expected letters, "
                       "digits and underscores",
                       name);
    }
    Declarer declarer(os, exported);
    declarer.describe(!isPrepackedOnly);
    for (const GeneratedFunction &function : signature.getAll())
      if (!isPrepackedOnly || !signature.hasWeights() ||
          StringRef(function.name).starts_with(signature.name + "_prepacked"))
        declarer.declare(function);
    if (llvm::none_of(functions, [&](const Exported &other) {
          return other.signature.name == signature.name + "_step" ||
                 other.signature.name == signature.name + "_state_bytes";
        }))
      declarer.defineStep();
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
