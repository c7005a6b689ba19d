//===- LlamaCpp.h - What llama.cpp can run quantized ----------------------===//

#ifndef QNT_LIB_CHECKPOINT_LLAMACPP_H
#define QNT_LIB_CHECKPOINT_LLAMACPP_H

#include "qnt/Checkpoint/Checkpoint.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Regex.h"

namespace mlir::qnt {

/// The rules for a checkpoint whose tensors have llama.cpp's names.
class LlamaCppModel {
public:
  explicit LlamaCppModel(const Checkpoint &checkpoint);

  /// Whether the metadata has `general.architecture`, as each such model's has.
  bool hasArchitecture() const { return architecture.has_value(); }

  /// False for what llama.cpp's own quantizer leaves in floats.
  bool mayQuantize(const Entry &entry) const;

  /// Whether it is the table of tokens, or the output layer.
  static bool isEmbedding(const Entry &entry);

  /// The form of `scheme` that llama.cpp computes rightly with, once the tensor
  /// is in a GGUF file. An error says why it has to stay floats.
  Expected<Scheme> adaptScheme(const Entry &entry, Scheme scheme) const;

private:
  bool appliesScale(StringRef name) const;

  std::optional<std::string> architecture;
  llvm::Regex staysFloat;
  /// The names of the layers that have a bias.
  llvm::StringSet<> biased;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_LLAMACPP_H
