//===- Checkpoints.cpp - Loading and saving from Python -------------------===//

#include "Bindings.h"
#include "Runtime/FloatModes.h"
#include "qnt/Checkpoint/Checkpoint.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

static nb::object toBytes(const HostTensor &tensor) {
  auto *owned = new HostTensor(tensor);
  nb::capsule owner(owned, [](void *pointer) noexcept {
    delete static_cast<HostTensor *>(pointer);
  });
  MutableArrayRef<char> bytes = owned->getBytes();
  return nb::cast(
      nb::ndarray<nb::numpy, uint8_t>(bytes.data(), {bytes.size()}, owner));
}

/// In memory of its own, so that it is writable and outlives its file.
static HostValue loadOwned(const Checkpoint &checkpoint, const Entry &entry) {
  nb::gil_scoped_release release;
  Expected<HostValue> value = entry.load();
  if (!value)
    orThrow(makeError("tensor '{0}': {1}", escapeName(entry.name),
                      toString(value.takeError())));
  for (HostTensor &part : value->parts)
    part = orThrow(part.clone());
  if (entry.countBytes() > 1 << 16)
    checkpoint.release();
  return *value;
}

/// Bytes that aren't UTF-8 become surrogates, as in the names of files, so no
/// two texts are alike and each can be saved again.
static nb::object decodeText(StringRef text) {
  return nb::bytes(text.data(), text.size())
      .attr("decode")("utf-8", "surrogateescape");
}

static std::string encodeText(nb::handle text) {
  nb::bytes bytes(text.attr("encode")("utf-8", "surrogateescape"));
  return {bytes.c_str(), bytes.size()};
}

static BurnOptions::Codes findCodes(const std::string &name) {
  using Codes = BurnOptions::Codes;
  auto codes = llvm::StringSwitch<std::optional<Codes>>(name)
                   .Case("", Codes::Any)
                   .Case("stream", Codes::Stream)
                   .Case("lines", Codes::Lines)
                   .Case("bytes", Codes::Bytes)
                   .Default(std::nullopt);
  if (!codes)
    throw Failure("expected codes to be 'stream', 'lines' or 'bytes'");
  return *codes;
}

static Checkpoint openFile(const std::string &path, const std::string &scheme,
                           const std::vector<int64_t> &shape,
                           const std::string &codes) {
  nb::gil_scoped_release release;
  qnt_rt::DefaultFloatModes modes;
  return orThrow(
      scheme.empty()
          ? readCheckpoint(path)
          : readBurnBytes(path, {Shape(shape.begin(), shape.end()),
                                 findScheme(scheme), findCodes(codes)}));
}

/// The fields of `Entry` in _files.py.
static nb::list listEntries(const Checkpoint &checkpoint) {
  nb::list entries;
  for (const Entry &entry : checkpoint.entries)
    entries.append(nb::make_tuple(
        decodeText(entry.name), toTuple(entry.shape),
        entry.scheme ? formatScheme(*entry.scheme, false) : "", entry.format,
        entry.refusal.empty()
            ? ""
            : "tensor '" + escapeName(entry.name) + "': " + entry.refusal));
  return entries;
}

static nb::list readParts(const Checkpoint &checkpoint, size_t index) {
  // Importers compute scales.
  qnt_rt::DefaultFloatModes modes;
  nb::list parts;
  for (const HostTensor &part :
       loadOwned(checkpoint, checkpoint.entries.at(index)).parts)
    parts.append(nb::make_tuple(toBytes(part), toTuple(part.getShape()),
                                getInfo(part.getElement()).name.str()));
  return parts;
}

static nb::list listMetadata(const Checkpoint &checkpoint) {
  nb::list items;
  for (const auto &[key, value] : checkpoint.metadata)
    items.append(nb::make_tuple(decodeText(key), decodeText(value)));
  return items;
}

/// Each tensor is its name, shape, scheme, element, dtype and arrays.
static void writeTensors(const std::string &path, const nb::list &tensors,
                         const nb::list &metadata) {
  Checkpoint checkpoint;
  for (nb::handle item : metadata)
    checkpoint.metadata.emplace_back(encodeText(item[0]), encodeText(item[1]));
  std::vector<Array> held;
  for (nb::handle tensor : tensors) {
    auto text = [&](int field) { return nb::cast<std::string>(tensor[field]); };
    Entry layout;
    llvm::append_range(layout.shape, nb::cast<std::vector<int64_t>>(tensor[1]));
    if (!text(2).empty())
      layout.scheme = findScheme(text(2));
    for (const ElementInfo &info : getElementInfos())
      layout.element = info.name == text(3) ? info.kind : layout.element;
    HostValue value{layout.shape, layout.scheme, {}};
    for (const TensorSpec &spec : layout.getParts()) {
      held.emplace_back(tensor[5][value.parts.size()])
          .check(spec, /*onDevice=*/false);
      value.parts.push_back(HostTensor::borrow(
          spec, static_cast<const char *>(held.back().data)));
    }
    checkpoint.entries.push_back(Entry::of(encodeText(tensor[0]), value));
    checkpoint.entries.back().format = text(4);
  }
  nb::gil_scoped_release release;
  qnt_rt::DefaultFloatModes modes;
  orThrow(writeCheckpoint(checkpoint, path));
}

void python::bindCheckpoints(nb::module_ &module) {
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def("list_entries", listEntries)
      .def("list_metadata", listMetadata)
      .def("read_parts", readParts);
  module.def("open_checkpoint", openFile);
  module.def("write", writeTensors);
}
