//===- FloatLayers.cpp - FP8, int8, NVFP4, MXFP4 and NF4 layers -----------===//

#include "CodeRows.h"
#include "Layers.h"
#include "qnt/Reference/Numbers.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

static Expected<Shape> inferBlocks(const Config &config,
                                   ArrayRef<int64_t> shape,
                                   const HostTensor &scales, bool isDeepSeek) {
  Shape groups(scales.getShape()), block;
  if (scales.size() == 1)
    return block;
  if (groups.size() + 1 == shape.size())
    groups.push_back(1);
  if (groups.size() != shape.size())
    return makeError("scales of shape {0} don't suit weights of shape {1}",
                     formatShape(scales.getShape()), formatShape(shape));
  Shape stated = config.getIntegers("weight_block_size");
  bool isBinding = stated.size() == 2;
  llvm::append_range(stated, config.getIntegers("block_structure"));
  if (stated.empty() && isDeepSeek)
    stated = {128, 128};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    size_t fromEnd = shape.size() - 1 - axis;
    Shape choices = fromEnd == 0 ? config.getIntegers("group_size") : Shape();
    for (size_t i = 1 - fromEnd; fromEnd < 2 && i < stated.size(); i += 2)
      choices.push_back(stated[i]);
    if (isBinding && fromEnd < 2 &&
        (choices.back() < 1 ||
         countGroups(shape[axis], choices.back()) != groups[axis]))
      return makeError("scales of shape {0} don't suit weights of shape {1} in "
                       "the config's blocks of {2}",
                       formatShape(groups), formatShape(shape),
                       formatShape(stated));
    if (Error error = inferBlock(shape[axis], groups[axis], choices)
                          .moveInto(block.emplace_back()))
      return error;
  }
  return block;
}

Error qnt::importScaledBytes(Layer &layer) {
  const StoredTensor &codes = layer.get("");
  const StoredTensor *zeros = layer.take("_zero_point");
  const StoredTensor *scales = layer.take("_scale_inv");
  bool isDeepSeek = scales;
  scales = scales ? scales : layer.take("_scale");
  if (StringRef stem = layer.entry.name;
      !scales && stem.consume_back("weight")) {
    layer.prefix = stem;
    scales = layer.take("scale");
    isDeepSeek = true;
  }
  if (!scales)
    return layer.expect("weight_scale", {}, {});
  if (codes.type != "F8_E4M3" && codes.type != "F8_E5M2" && codes.type != "I8")
    return makeError("expected codes of F8_E4M3, F8_E5M2 or I8, but found {0}",
                     escapeName(codes.type));
  Expected<Shape> block =
      inferBlocks(layer.config, codes.getShape(), scales->tensor, isDeepSeek);
  if (!block)
    return block.takeError();
  Expected<Scheme> scheme =
      makeScheme(codes.type == "I8"        ? ValueKind::Q8F
                 : codes.type == "F8_E4M3" ? ValueKind::E4M3
                                           : ValueKind::E5M2,
                 *block, *scales);
  if (!scheme)
    return scheme.takeError();
  scheme->store = StoreKind::Native;
  SmallVector<PartReader> parts = {keep(codes.tensor), keep(scales->tensor)};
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

Error qnt::importFp4(Layer &layer, StringRef codes) {
  bool inverts = layer.take("weight_global_scale");
  StringRef global = inverts ? "weight_global_scale" : "weight_scale_2";
  const StoredTensor *scales = layer.take("weight_scale");
  bool isMx = !layer.take(global) && scales && scales->type != "F8_E4M3";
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
    parts.push_back(widenScalar(layer.get(global).tensor, inverts));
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
