//===- Quantizer.h - Which tensors are quantized, and how -----------------===//

#ifndef QNT_TOOLS_QUANT_TRANSLATE_QUANTIZER_H
#define QNT_TOOLS_QUANT_TRANSLATE_QUANTIZER_H

#include "Flags.h"
#include "Report.h"

namespace mlir::qnt {

/// Changes entries so that loading them does the work, one tensor at a time. It
/// must outlive them.
class Quantizer {
public:
  Quantizer(const TranslateFlags &flags, RuntimeHandle<qnt_context> context)
      : flags(flags), kernels(std::move(context)) {}

  void dequantize(Entry &entry);

  /// Carries out `--quantize`. `inputNames` are those from before `--tensor`,
  /// and `format` is that of any output.
  Error quantize(Checkpoint &checkpoint, ArrayRef<std::string> inputNames,
                 std::optional<FileFormat> format);

  /// With `--report`, of a tensor that was quantized and has been loaded.
  std::optional<Loss> getLoss(StringRef name) const;

private:
  Expected<std::vector<Entry *>>
  selectWeights(Checkpoint &checkpoint, ArrayRef<std::string> inputNames);
  Error quantize(Entry &entry, const Scheme &scheme);
  Expected<HostValue> run(StringRef name, const HostTensor &source,
                          const Scheme &scheme, Recipe recipe);

  const TranslateFlags &flags;
  Kernels kernels;
  llvm::StringMap<Loss> losses;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_TRANSLATE_QUANTIZER_H
