//===- Flags.h - quant-translate's command line ---------------------------===//

#ifndef QNT_TOOLS_QUANT_TRANSLATE_FLAGS_H
#define QNT_TOOLS_QUANT_TRANSLATE_FLAGS_H

#include "common/Tool.h"
#include "qnt/Checkpoint/Checkpoint.h"

namespace mlir::qnt {

namespace cl = llvm::cl;

struct TranslateFlags : ToolFlags {
  using Text = cl::opt<std::string>;
  using Texts = cl::list<std::string>;
  using Codes = BurnOptions::Codes;

  Text input{cl::Positional, cl::Required, cl::desc("<file or folder>"),
             cl::cat(category)};
  Text output{"o",
              cl::desc("A .safetensors, .gguf, .mlir, .mlirbc, .burn or .npy "
                       "file"),
              cl::cat(category)};
  cl::opt<bool> list{"list", cl::desc("Show the input's tensors"),
                     cl::cat(category)};
  Texts tensors{"tensor",
                cl::desc("Take only the tensor of this name; repeats"),
                cl::cat(category)};
  cl::opt<bool> skipUnsupported{
      "skip-unsupported", cl::desc("Leave out what can't be held exactly"),
      cl::cat(category)};
  cl::opt<bool> dequantize{"dequantize",
                           cl::desc("Turn quantized tensors into f32"),
                           cl::cat(category)};
  Text quantize{"quantize",
                cl::desc("A preset, a GGUF type, a mix such as q4_k_m, or a "
                         "scheme for float weights"),
                cl::cat(category)};
  Texts rules{"rule",
              cl::desc("PATTERN=SCHEME, for the names that match; repeats, and "
                       "the first counts"),
              cl::cat(category)};
  Text importance{
      "importance",
      cl::desc("A file that llama-imatrix wrote, to weigh errors by"),
      cl::cat(category)};
  Texts include{"include",
                cl::desc("Quantize only names that match this regular "
                         "expression or glob; repeats"),
                cl::cat(category)};
  Texts skip{"skip", cl::desc("Don't quantize names that match this; repeats"),
             cl::cat(category)};
  Text calibration{
      "calibration",
      cl::desc("search, min_max, signed_max, abs_mean, ternary or mx_floor"),
      cl::cat(category)};
  Text rounding{"rounding",
                cl::desc("nearest_even, nearest_away or nearest_toward_zero"),
                cl::cat(category)};
  Text scaleRounding{"scale-rounding", cl::desc("up or nearest"),
                     cl::cat(category)};
  cl::opt<bool> allowLoss{"allow-loss",
                          cl::desc("Only warn where quantizing ruins weights"),
                          cl::cat(category)};
  Text report{"report", cl::ValueOptional,
              cl::desc("Sizes and errors: table (default), json, or a .txt, "
                       ".json or .svg file"),
              cl::cat(category)};
  cl::opt<int> threads{"threads", cl::desc("By default one for each core"),
                       cl::cat(category)};
  Text shape{"shape", cl::desc("Of burn's bytes, as in 8x64"),
             cl::cat(category)};
  Text scheme{"scheme", cl::desc("Of burn's bytes"), cl::cat(category)};
  cl::opt<Codes> codes{
      "codes", cl::desc("Of burn's bytes; by default what their size suggests"),
      cl::values(clEnumValN(Codes::Stream, "stream", "Packed as one stream"),
                 clEnumValN(Codes::Lines, "lines", "Packed line by line"),
                 clEnumValN(Codes::Bytes, "bytes", "A byte each")),
      cl::cat(category)};

  /// Refuses flags that make no sense together.
  Error check() const;

  bool wantsReport() const { return report.getNumOccurrences() != 0; }
  bool reportsToFile() const { return StringRef(report).contains('.'); }
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_TRANSLATE_FLAGS_H
