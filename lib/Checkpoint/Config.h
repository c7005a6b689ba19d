//===- Config.h - What a model's config says of its quantization ----------===//

#ifndef QNT_LIB_CHECKPOINT_CONFIG_H
#define QNT_LIB_CHECKPOINT_CONFIG_H

#include "InputFile.h"

#include <map>
#include <set>

namespace mlir::qnt {

/// The sets of tensors that a quantized layer is stored as. Several libraries
/// share each, and may give its numbers different meanings.
enum class LayerKind : uint8_t {
  /// `qweight` [K / codes a word, N], `qzeros` and `scales`.
  Gptq,
  /// `qweight` [K, N / 8], `qzeros` and `scales`.
  Awq,
  /// `weight_packed` in words, `weight_scale` and `weight_shape`.
  PackedIntegers,
  /// `weight_packed` in bytes, `weight_scale` and any `weight_global_scale`.
  PackedFp4,
  /// `weight` in bytes, `weight_scale` and any `weight_scale_2`.
  Fp4,
  /// `weight` and `weight_scale`.
  Fp8,
  Int8,
  /// `weight`, and `weight_scale_inv` or `scale`.
  DeepSeekFp8,
  /// The same, with two codes in each I8.
  DeepSeekFp4,
  /// gpt-oss's `blocks` and `scales`.
  Experts,
  BitNet,
  BitsAndBytes,
  /// ModelOpt's `weight`, with two rows' codes in each byte, and
  /// `weight_scale`.
  RowPairs,
  /// `weight` in unsigned words, `scales` and any `biases`.
  Mlx,
  /// One tensor of bytes, as `qnt.torch` puts in a `state_dict`.
  Encoded
};

/// How a GPTQ layer's `qzeros` holds its zero points.
enum class GptqZeros : uint8_t {
  Plain,
  /// Each is less one, and 0 wraps around to all ones.
  Wrapped,
  /// Each is less one, and all ones stands for 2^bits.
  Unwrapped,
  /// A word of ones was subtracted from the whole word, so a 0 has borrowed
  /// from the field above it. With 3 bits it is `Wrapped`.
  Borrowed,
  /// The same, but with 3 bits those words of ones were in the wrong order.
  BorrowedBackwards
};

/// How MLX quantized a layer.
struct MlxFormat {
  int64_t bits = 4, groupSize = 64;
  std::string mode = "affine";
};

/// All that the importers need of a config. Methods.cpp fills it in.
struct Config {
  /// Reads the known files that the folder has, and the checkpoint's metadata.
  static Expected<Config> read(StringRef folder, Checkpoint &checkpoint);

  /// The `quant_method`. Empty if there is no config.
  std::string method;
  /// Why the quantized layers can't be read, if so. With no `kinds`, the method
  /// is unknown, and then not even a float tensor is known to be a weight.
  std::string refusal;
  std::set<LayerKind> kinds;

  /// Every width, and every block of {rows, columns}, that some layer may have.
  /// A layer's own shapes choose among them. Empty if the config doesn't say.
  std::set<int64_t> bits;
  std::set<std::pair<int64_t, int64_t>> blocks;
  /// Whether layers may have other blocks than these too.
  bool areBlocksPartial = false;

  /// By a layer's name in lower case. The empty name is for all others.
  std::map<std::string, MlxFormat> mlxFormats;

  GptqZeros zeros = GptqZeros::Plain;
  /// Whether codes are divided by their scale.
  bool divides = false;
  /// Whether groups are in the order of a `g_idx` tensor.
  bool needsGroupIndex = false;
  bool needsZeroPoints = false;
  /// Whether block scales may be in a kernel's order, which no shape shows.
  bool maySwizzle = false;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_CONFIG_H
