//===- FloatLayers.cpp - FP8, int8, NVFP4, MXFP4 and NF4 layers -----------===//

#include "CodeRows.h"
#include "Layers.h"
#include "Reference/Numbers.h"
#include "Reference/Ops.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

static Error refuseSwizzled() {
  return makeError("the file's metadata marks it as made for ComfyUI, whose "
                   "block scales may be swizzled; use the model's folder as "
                   "ModelOpt exports it by default");
}

/// How many scales there are along each axis of the weights.
static Expected<Shape> countScales(ArrayRef<int64_t> shape,
                                   ArrayRef<int64_t> stored) {
  // ModelOpt keeps the axes that it reduced: [N / 128, 1, K / 128, 1].
  if (shape.size() == 2 && stored.size() == 4 && stored[1] == 1 &&
      stored[3] == 1)
    return Shape{stored[0], stored[2]};
  Shape groups(stored);
  // One for each row. ModelOpt's experts may have one for each column instead,
  // which a square matrix doesn't show.
  if (!groups.empty() && groups.size() + 1 == shape.size() &&
      (groups.back() == 1 ||
       (groups.back() == shape[groups.size() - 1] &&
        (shape.size() == 2 || groups.back() != shape.back()))))
    groups.push_back(1);
  bool suits = groups.size() == shape.size();
  for (size_t axis = 0; suits && axis + 2 < shape.size(); ++axis)
    suits = groups[axis] == 1 || groups[axis] == shape[axis];
  if (suits)
    return groups;
  return makeError("scales of shape {0} don't show their blocks in weights of "
                   "shape {1}",
                   formatShape(stored), formatShape(shape));
}

static Expected<Shape> findBlock(const Layer &layer, ArrayRef<int64_t> shape,
                                 const HostTensor &scales, int64_t usualSide) {
  if (scales.size() == 1)
    return Shape();
  Expected<Shape> groups = countScales(shape, scales.getShape());
  if (!groups)
    return groups;
  Shape block;
  for (auto [extent, count] :
       llvm::zip(shape.drop_back(shape.size() < 2 ? 0 : 2), *groups))
    if (Error error =
            inferBlock(extent, count, {}).moveInto(block.emplace_back()))
      return error;
  if (shape.size() < 2)
    return block;
  Expected<Shape> matrix = layer.chooseBlock(
      shape.take_back(2), ArrayRef(*groups).take_back(2), usualSide);
  if (!matrix)
    return matrix;
  llvm::append_range(block, *matrix);
  return block;
}

/// DeepSeek's `weight_scale_inv` multiplies, and GPTQModel's divides. They hold
/// max / 448 and 448 / max, so only GPTQModel's exceed 1. It writes them in
/// F32, and has no short blocks.
static bool mayDivide(const StoredTensor &scales, ArrayRef<int64_t> shape,
                      ArrayRef<int64_t> block) {
  if (scales.type != "F32" || shape.size() != 2)
    return false;
  for (auto [extent, side] : llvm::zip(shape, block))
    if (side < extent && extent % side != 0)
      return false;
  return llvm::any_of(llvm::seq(scales.tensor.size()), [&](int64_t i) {
    return reference::getFloat(scales.tensor, i) > 1;
  });
}

static PartReader invert(const HostTensor &scales) {
  return compute([=](HostTensor &to) {
    for (int64_t i = 0; i < to.size(); ++i)
      to.setBits(i, llvm::bit_cast<uint32_t>(
                        1 / float(reference::getFloat(scales, i))));
  });
}

Error qnt::importScaledBytes(Layer &layer, StringRef codesName,
                             StringRef scalesName) {
  constexpr int64_t deepSeekSide = 128;
  const Config &config = layer.config;
  const StoredTensor &codes = layer.get(codesName);
  const StoredTensor *scales = &layer.get(scalesName);
  std::string zerosName = (codesName + "_zero_point").str();
  const StoredTensor *zeros = layer.take(zerosName);
  if (codes.type != "F8_E4M3" && codes.type != "F8_E5M2" && codes.type != "I8")
    return makeError("expected codes of F8_E4M3, F8_E5M2 or I8, but found {0}",
                     escapeName(codes.type));
  // The integers of MXINT8 are in 64ths, which no tensor says.
  if (codes.type == "I8" && isByte(*scales))
    return layer.expect(scalesName, {"F32", "F16", "BF16"}, scales->getShape());
  if (codes.type == "I8" && config.needsZeroPoints && !zeros)
    return layer.expect(zerosName, {}, {});
  bool isDeepSeek = scalesName != (codesName + "_scale").str();
  Expected<Shape> block = findBlock(layer, codes.getShape(), scales->tensor,
                                    isDeepSeek ? deepSeekSide : 0);
  if (!block)
    return block.takeError();
  if (config.method.empty() && scalesName.ends_with("_inv") &&
      mayDivide(*scales, codes.getShape(), *block))
    return makeError("its weight_scale_inv multiplies or divides, by the "
                     "library that wrote it; put the model's config.json "
                     "beside the file");
  Expected<Scheme> scheme =
      makeScheme(codes.type == "I8"        ? ValueKind::Q8F
                 : codes.type == "F8_E4M3" ? ValueKind::E4M3
                                           : ValueKind::E5M2,
                 *block, *scales);
  if (!scheme)
    return scheme.takeError();
  if (config.maySwizzle && isByte(*scales))
    return refuseSwizzled();
  scheme->store = StoreKind::Native;
  SmallVector<PartReader> parts = {keep(codes.tensor), keep(scales->tensor)};
  if (config.divides) {
    if (Error error = layer.expect(scalesName, {"F32", "F16", "BF16"},
                                   scales->getShape()))
      return error;
    scheme->scale = ScaleKind::F32;
    parts[1] = invert(scales->tensor);
  }
  if (zeros &&
      toStringRef(zeros->tensor).find_first_not_of('\0') != StringRef::npos) {
    if (codes.type != "I8" || zeros->type != "I8" ||
        zeros->tensor.size() != scales->tensor.size())
      return makeError("expected zero points of I8, shaped as the scales");
    scheme->mode = ModeKind::ZeroPoint;
    parts.push_back(compute([from = zeros->tensor](HostTensor &to) {
      for (int64_t i = 0; i < to.size(); ++i)
        to.setBits(i, from.getInteger(i));
    }));
  }
  return define(layer.entry, codes.type == "I8" ? "int8" : "FP8",
                codes.getShape(), *scheme, parts);
}

Error qnt::importSignedFp4(Layer &layer, StringRef codesName,
                           StringRef scalesName) {
  const StoredTensor &codes = layer.get(codesName);
  const StoredTensor &scales = layer.get(scalesName);
  if (layer.config.method.empty())
    return makeError("its I8 may hold integers or pairs of FP4; put the "
                     "model's config.json beside the file");
  Shape shape(codes.getShape());
  if (shape.empty())
    return layer.expect(codesName, {"I8"}, {any, any});
  shape.back() *= 2;
  // The config's weight_block_size is for its FP8 layers.
  Expected<Scheme> scheme = makeScheme(ValueKind::E2M1, 32, scales);
  if (!scheme)
    return scheme.takeError();
  scheme->store = StoreKind::PackedNative;
  if (Error error = layer.expect(scalesName, {"F8_E8M0", "U8", "F32"},
                                 getScalesShape(*scheme, shape)))
    return error;
  return define(layer.entry, "MXFP4", shape, *scheme,
                {keep(codes.tensor), keep(scales.tensor)});
}

Error qnt::importFp4(Layer &layer, bool isPacked) {
  // compressed-tensors' global scale divides, and ModelOpt's multiplies.
  StringRef codes = isPacked ? "weight_packed" : "weight";
  StringRef global = isPacked ? "weight_global_scale" : "weight_scale_2";
  const StoredTensor *scales = layer.take("weight_scale");
  bool isMx = !layer.take(global) && scales && scales->type != "F8_E4M3";
  if (layer.config.maySwizzle)
    return refuseSwizzled();
  Shape shape(layer.get(codes).getShape());
  if (shape.empty())
    return layer.expect(codes, {"U8"}, {any, any});
  shape.back() *= 2;
  Scheme scheme = *lookupPreset(isMx ? "mxfp4" : "nvfp4");
  if (Error error =
          layer.expect("weight_scale", {isMx ? "F8_E8M0" : "F8_E4M3", "U8"},
                       getScalesShape(scheme, shape)))
    return error;
  SmallVector<PartReader> parts = {keep(layer.get(codes).tensor),
                                   keep(layer.get("weight_scale").tensor)};
  if (!isMx) {
    if (Error error = layer.expectScalar(global))
      return error;
    parts.push_back(widenScalar(layer.get(global).tensor, isPacked));
  }
  return define(layer.entry, isMx ? "MXFP4" : "NVFP4", shape, scheme, parts);
}

Error qnt::importExperts(Layer &layer) {
  const StoredTensor &scales = layer.get("scales");
  Shape shape(scales.getShape()), blocks = shape;
  blocks.push_back(16);
  if (Error error = layer.expect("blocks", {"U8"}, blocks))
    return error;
  if (Error error = layer.expect("scales", {"U8", "F8_E8M0"},
                                 shape.empty() ? Shape{any} : shape))
    return error;
  shape.back() *= 32;
  return define(layer.entry, "MXFP4", shape, *lookupPreset("mxfp4"),
                {keep(layer.get("blocks").tensor), keep(scales.tensor)});
}

namespace {
/// The JSON that bitsandbytes keeps in a tensor.
struct QuantState {
  std::vector<int64_t> shape;
  int64_t block = 0;
  std::optional<int64_t> nestedBlock;
  std::optional<double> nestedOffset;
};
} // namespace

static Expected<QuantState> readState(const StoredTensor &stored) {
  Expected<json::Object> object = parseJsonObject(toStringRef(stored.tensor));
  if (!object)
    return object.takeError();
  QuantState state;
  json::Value value = std::move(*object);
  json::Path::Root root;
  json::ObjectMapper fields(value, root);
  if (!fields.map("shape", state.shape) ||
      !fields.map("blocksize", state.block) ||
      !fields.map("nested_blocksize", state.nestedBlock) ||
      !fields.map("nested_offset", state.nestedOffset) || state.shape.empty() ||
      state.block < 1 || state.nestedBlock.value_or(1) < 1)
    return makeError("expected a shape and a blocksize in its quant_state");
  if (Error error = checkShape(state.shape))
    return error;
  return state;
}

/// Gives the scale of each of the file's blocks.
static Expected<std::function<float(int64_t)>>
readAbsmax(Layer &layer, const QuantState &state, int64_t blocks) {
  using reference::getFloat;
  if (Error error = layer.expect("weight.absmax",
                                 {state.nestedBlock ? "U8" : "F32"}, blocks))
    return error;
  HostTensor absmax = layer.get("weight.absmax").tensor;
  if (!state.nestedBlock)
    return [=](int64_t block) { return float(getFloat(absmax, block)); };
  int64_t run = *state.nestedBlock;
  if (Error error = layer.expect("weight.nested_absmax", {"F32"},
                                 countGroups(blocks, run)))
    return error;
  if (Error error = layer.expect("weight.nested_quant_map", {"F32"}, 256))
    return error;
  return [=, outer = layer.get("weight.nested_absmax").tensor,
          table = layer.get("weight.nested_quant_map").tensor,
          offset = float(state.nestedOffset.value_or(0))](int64_t block) {
    return float(getFloat(table, int64_t(absmax.getBits(block)))) *
               float(getFloat(outer, block / run)) +
           offset;
  };
}

Error qnt::importBitsAndBytes(Layer &layer) {
  for (StringRef part : {"weight.absmax", "weight.quant_map",
                         "weight.nested_absmax", "weight.nested_quant_map"})
    layer.take(part);
  if (layer.take("SCB")) {
    layer.take("weight_format");
    return makeError("bitsandbytes' LLM.int8 keeps no scales that multiply; "
                     "use the model's NF4 or float checkpoint");
  }
  StringRef name = "weight.quant_state.bitsandbytes__fp4";
  bool isNf4 = !layer.take(name);
  name = isNf4 ? "weight.quant_state.bitsandbytes__nf4" : name;
  if (Error error = layer.expect(name, {"U8"}, any))
    return error;
  Expected<QuantState> state = readState(layer.get(name));
  if (!state)
    return state.takeError();
  int64_t count = countElements(state->shape).value_or(0);
  int64_t depth = state->shape.back();
  StringRef bytes = toStringRef(layer.get("weight").tensor);
  if (int64_t(bytes.size()) != countGroups(count, 2))
    return makeError("expected {0} bytes of codes for shape {1}, but found {2}",
                     countGroups(count, 2), formatShape(state->shape),
                     bytes.size());
  auto absmax = readAbsmax(layer, *state, countGroups(count, state->block));
  if (!absmax)
    return absmax.takeError();
  if (Error error = layer.expect("weight.quant_map", {"F32"}, 16))
    return error;

  // The file's blocks run on from row to row, so ours may have to be smaller.
  Scheme scheme = *lookupPreset("nf4");
  scheme.block = {std::gcd(depth, state->block)};
  for (auto [index, entry] : llvm::enumerate(scheme.table))
    entry = float(reference::getFloat(layer.get("weight.quant_map").tensor,
                                      int64_t(index)));
  PartReader codes =
      compute([=, owner = layer.get("weight").tensor](HostTensor &to) {
        CodeRows rows(to, scheme, depth);
        for (int64_t row = 0, i = 0; row < rows.count; ++row) {
          for (int64_t k = 0; k < depth; ++k, ++i)
            rows.codes[k] = uint8_t(bytes[i / 2]) >> (i % 2 ? 0 : 4);
          rows.store(row);
        }
      });
  PartReader scales =
      compute([get = *absmax,
               repeats = state->block / scheme.block[0]](HostTensor &to) {
        for (int64_t i = 0; i < to.size(); ++i)
          to.setBits(i, llvm::bit_cast<uint32_t>(get(i / repeats)));
      });
  return define(layer.entry, isNf4 ? "NF4" : "bitsandbytes FP4", state->shape,
                scheme, {codes, scales});
}
