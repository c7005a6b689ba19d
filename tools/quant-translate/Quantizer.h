//===- Quantizer.h - Which tensors are quantized, and how -----------------===//

#ifndef QNT_TOOLS_QUANT_TRANSLATE_QUANTIZER_H
#define QNT_TOOLS_QUANT_TRANSLATE_QUANTIZER_H

#include "Checkpoint/Importance.h"
#include "Flags.h"
#include "Format/Mixes.h"
#include "Report.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qnt {

/// Changes entries so that loading them does the work, one tensor at a time. It
/// must outlive them.
class Quantizer {
public:
  Quantizer(const TranslateFlags &flags, RuntimeHandle<qnt_context> context)
      : flags(flags), kernels(std::move(context)) {}

  void dequantize(Entry &entry);

  /// Carries out `--importance`, whose file counts as one of the checkpoint's.
  Error readImportance(Checkpoint &checkpoint);

  /// Carries out `--quantize`. `inputs` are those from before `--tensor`,
  /// and `format` is that of any output.
  Error quantize(Checkpoint &checkpoint, ArrayRef<NamedShape> inputs,
                 std::optional<FileFormat> format);

  /// With `--report`, of a tensor that was quantized and has been loaded.
  std::optional<Loss> getLoss(StringRef name) const;

private:
  Expected<std::vector<Entry *>> selectWeights(Checkpoint &checkpoint,
                                               ArrayRef<NamedShape> inputs);
  Error checkImportanceIsUsed(ArrayRef<Entry *> weights) const;
  Error quantize(Entry &entry, const Scheme &scheme);
  Expected<HostValue> run(StringRef name, const HostTensor &source,
                          const Scheme &scheme, Recipe recipe,
                          const std::optional<HostTensor> &weights);

  const TranslateFlags &flags;
  Kernels kernels;
  std::optional<Importance> importance;
  /// The names of the tensors whose errors `importance` weighs.
  llvm::StringSet<> weighed;
  llvm::StringMap<Loss> losses;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_TRANSLATE_QUANTIZER_H
