//===- Checkpoints.cpp - Loading and saving from Python -------------------===//

#include "Bindings.h"
#include "qnt/Checkpoint/Checkpoint.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

using Metadata = decltype(Checkpoint::metadata);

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

static Checkpoint openFile(const std::string &path, const std::string &scheme,
                           const std::vector<int64_t> &shape) {
  nb::gil_scoped_release release;
  return orThrow(scheme.empty()
                     ? readCheckpoint(path)
                     : readBurnBytes(path, {Shape(shape.begin(), shape.end()),
                                            findScheme(scheme)}));
}

static nb::tuple readTensors(const std::string &path, bool skipUnsupported,
                             const std::string &burnScheme,
                             const std::vector<int64_t> &burnShape) {
  Checkpoint checkpoint = openFile(path, burnScheme, burnShape);
  nb::list entries, skipped;
  for (const Entry &entry : checkpoint.entries) {
    if (entry.refusal.empty())
      continue;
    std::string reason =
        "tensor '" + escapeName(entry.name) + "': " + entry.refusal;
    if (!skipUnsupported)
      throw Failure(reason + "\nskip_unsupported=True goes on without it");
    skipped.append(reason);
  }
  for (const Entry &entry : checkpoint.entries) {
    if (!entry.refusal.empty())
      continue;
    nb::list parts;
    for (const HostTensor &part : loadOwned(checkpoint, entry).parts)
      parts.append(nb::make_tuple(toBytes(part), toTuple(part.getShape()),
                                  getInfo(part.getElement()).name.str()));
    entries.append(
        nb::make_tuple(escapeName(entry.name), toTuple(entry.shape),
                       entry.scheme ? formatScheme(*entry.scheme, false) : "",
                       entry.format, parts));
  }
  return nb::make_tuple(entries, skipped);
}

/// Each tensor is its name, shape, scheme, element, dtype and arrays.
static void writeTensors(const std::string &path, const nb::list &tensors,
                         const Metadata &metadata) {
  Checkpoint checkpoint{{}, metadata, {}};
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
    checkpoint.entries.push_back(Entry::of(text(0), value));
    checkpoint.entries.back().format = text(4);
  }
  nb::gil_scoped_release release;
  orThrow(writeCheckpoint(checkpoint, path));
}

void python::bindCheckpoints(nb::module_ &module) {
  module.def("read", readTensors);
  module.def("write", writeTensors);
  module.def("read_metadata", [](const std::string &path) {
    return openFile(path, "", {}).metadata;
  });
}
