//===- OwnLayers.cpp - Quantized tensors that we saved --------------------===//

#include "Layers.h"

using namespace mlir;
using namespace mlir::qnt;
namespace json = llvm::json;

/// Gives the entry the scheme and the shape that the JSON states, but no parts.
static Error readDescription(Layer &layer, StringRef description) {
  Expected<json::Object> object = parseJsonObject(description);
  if (!object)
    return object.takeError();
  std::string text;
  std::vector<int64_t> shape;
  json::Value value = std::move(*object);
  json::Path::Root root;
  json::ObjectMapper fields(value, root);
  if (!fields.map("scheme", text) || !fields.map("shape", shape))
    return makeError("expected a scheme and a shape in the metadata");
  if (!layer.schemes.contains(text)) {
    Expected<Scheme> scheme = readScheme(text);
    if (!scheme)
      return scheme.takeError();
    layer.schemes[text] = *scheme;
  }
  return define(layer.entry, "qnt", shape, layer.schemes[text], {});
}

Error qnt::importOwn(Layer &layer, StringRef description) {
  if (Error error = readDescription(layer, description))
    return error;
  Shape shape = layer.entry.shape;
  Scheme scheme = *layer.entry.scheme;
  SmallVector<PartReader, 4> parts;
  for (const StoragePart &part :
       getStorageParts(scheme, int64_t(shape.size()))) {
    const StoredTensor *stored = layer.take(part.name);
    TensorSpec spec = part.getSpec(shape);
    if (!stored || stored->getShape() != ArrayRef(spec.shape) ||
        (stored->tensor.getElement() != spec.element &&
         (stored->type != "U8" || getInfo(spec.element).bytes != 1)))
      return makeError("expected {0} of {1} and shape {2}", part.name,
                       getInfo(spec.element).name, formatShape(spec.shape));
    parts.push_back(keep(stored->tensor));
  }
  return define(layer.entry, "qnt", shape, scheme, parts);
}

Error qnt::importEncoded(Layer &layer) {
  // A line of JSON, and then each storage tensor at a multiple of this.
  constexpr int64_t alignment = 8;
  const HostTensor &stored = layer.get("").tensor;
  StringRef line = toStringRef(stored).split('\n').first;
  if (Error error = readDescription(layer, line))
    return makeError("{0}; the file is corrupt", toString(std::move(error)));
  HostTensor bytes = stored.view({{stored.size()}, ElementKind::I8});
  SmallVector<PartReader, 4> parts;
  auto end = int64_t(line.size()) + 1;
  for (const TensorSpec &spec : layer.entry.getParts()) {
    auto start = int64_t(llvm::alignTo(end, alignment));
    if (spec.countBytes() > bytes.size() - start)
      return makeError(
          "its bytes are too few for its shape; the file is corrupt");
    end = start + spec.countBytes();
    parts.push_back(keep(cantFail(bytes.slice(0, start, end - start))));
  }
  return define(layer.entry, "qnt", Shape(layer.entry.shape),
                Scheme(*layer.entry.scheme), parts);
}
