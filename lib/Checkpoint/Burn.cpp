//===- Burn.cpp - The QuantizedBytes of burn ------------------------------===//

#include "CodeRows.h"
#include "Format/Rules.h"
#include "Layers.h"
#include "Reference/Ops.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qnt;
using Codes = BurnOptions::Codes;

Error qnt::checkBurn(const Entry &entry) {
  if (!entry.scheme)
    return makeError("burn's bytes hold a quantized tensor; add --quantize");
  const Scheme &scheme = *entry.scheme;
  if (scheme.value > ValueKind::Q2S || scheme.mode != ModeKind::Symmetric ||
      scheme.store == StoreKind::PackedBase3 ||
      scheme.store == StoreKind::PackedBits || scheme.hasSuperBlocks() ||
      (scheme.hasGlobal() && scheme.globalScale != ScaleKind::F32))
    return makeError(
        "burn lacks {0}; expected a symmetric scheme of one of its "
        "values, not in base 3, packed_bits or super-blocks, with any global "
        "scale in f32",
        formatScheme(scheme));
  return Error::success();
}

static TensorSpec getCodesSpec(const Scheme &scheme, ArrayRef<int64_t> shape) {
  return getStorageParts(scheme, int64_t(shape.size()))[0].getSpec(shape);
}

/// Moves codes between one stream and lines that are each filled up.
static void regroup(const HostTensor &stream, const HostTensor &lines,
                    const Scheme &scheme, ArrayRef<int64_t> shape,
                    bool intoLines) {
  CodeRows all(stream, scheme, countElements(shape).value_or(0));
  CodeRows rows(lines, scheme, shape.back());
  if (intoLines)
    all.load(0);
  for (int64_t row = 0; row < rows.count; ++row) {
    uint8_t *place = &all.codes[row * shape.back()];
    if (intoLines) {
      std::copy_n(place, shape.back(), rows.codes.begin());
      rows.store(row);
    } else {
      rows.load(row);
      std::copy_n(rows.codes.begin(), shape.back(), place);
    }
  }
  if (!intoLines)
    all.store(0);
}

static bool streamDiffers(const Scheme &scheme, ArrayRef<int64_t> shape) {
  return scheme.isPacked() && scheme.packedAxis == -1 &&
         countElements(shape) != 0 &&
         shape.back() % scheme.getValuesPerUnit() != 0;
}

static Scheme withByteCodes(Scheme scheme) {
  scheme.store =
      scheme.getValueInfo().bits == 8 ? StoreKind::Native : StoreKind::Widened;
  return scheme.normalize();
}

static TensorSpec getCodesSpec(const BurnOptions &options, Codes codes) {
  if (codes == Codes::Bytes)
    return getCodesSpec(withByteCodes(options.scheme), options.shape);
  TensorSpec spec = getCodesSpec(options.scheme, options.shape);
  if (codes == Codes::Stream && streamDiffers(options.scheme, options.shape))
    spec.shape = {countGroups(countElements(options.shape).value_or(0),
                              options.scheme.getValuesPerUnit())};
  return spec;
}

static PartReader readCodes(const BurnOptions &options, Codes codes,
                            const HostTensor &stored) {
  if (codes == Codes::Stream && streamDiffers(options.scheme, options.shape))
    return compute([=](HostTensor &lines) {
      regroup(stored, lines, options.scheme, options.shape, /*intoLines=*/true);
    });
  if (codes != Codes::Bytes)
    return keep(stored);
  return [=](const TensorSpec &) -> Expected<HostTensor> {
    HostValue bytes{options.shape, withByteCodes(options.scheme), {stored}};
    if (Error error = reference::checkCodes(stored, *bytes.scheme, bytes.shape))
      return error;
    Expected<HostValue> packed = reference::changeStore(bytes, options.scheme);
    if (!packed)
      return packed.takeError();
    return packed->parts[0];
  };
}

/// Whether two layouts of one size put each code in the same place.
static bool areAlike(const BurnOptions &options, Codes earlier, Codes later) {
  const Scheme &scheme = options.scheme;
  if (later == Codes::Lines)
    return !streamDiffers(scheme, options.shape);
  return !scheme.isPacked() ||
         (scheme.getValueInfo().bits == 8 && scheme.packedAxis == -1 &&
          earlier == Codes::Stream);
}

static Expected<HostTensor> decode(const Entry &entry) {
  Expected<HostValue> value = entry.load();
  return value ? reference::dequantize(*value, ElementKind::F32)
               : value.takeError();
}

/// The reading that is valid, if all that are give the same values.
static Expected<Entry> choose(ArrayRef<std::pair<Codes, Entry>> readings) {
  if (readings.size() == 1)
    return readings[0].second;
  auto getName = [](Codes codes) {
    return codes == Codes::Stream  ? "stream"
           : codes == Codes::Lines ? "lines"
                                   : "bytes";
  };
  const std::pair<Codes, Entry> *chosen = readings.begin();
  std::optional<HostTensor> values;
  for (const std::pair<Codes, Entry> &reading : readings) {
    std::optional<HostTensor> decoded =
        llvm::expectedToOptional(decode(reading.second));
    if (decoded && !values) {
      values = decoded;
      chosen = &reading;
    } else if (decoded && toStringRef(*decoded) != toStringRef(*values)) {
      return makeError(
          "two layouts fit it, and give different values; choose with "
          "--codes={0} or --codes={1}. burn's host code writes a stream, as "
          "quant-translate does, and its GPU backends write lines",
          getName(chosen->first), getName(reading.first));
    }
  }
  return chosen->second;
}

Expected<Checkpoint> qnt::readBurnBytes(StringRef path,
                                        const BurnOptions &options) {
  Expected<std::shared_ptr<InputFile>> opened =
      InputFile::open(path, /*hasHeader=*/false);
  if (!opened)
    return opened.takeError();
  InputFile &file = **opened;
  Entry entry;
  entry.name = llvm::sys::path::stem(path);
  // This checks the shape, before the parts are worked out.
  if (Error error = define(entry, "burn", options.shape, options.scheme, {}))
    return error;
  if (Error error = checkBurn(entry))
    return error;
  SmallVector<TensorSpec, 4> specs = entry.getParts();
  int64_t parameters = entry.countBytes() - specs[0].countBytes();
  auto size = int64_t(file.getBytes().size());
  SmallVector<std::pair<Codes, Entry>, 3> readings;
  for (Codes codes : {Codes::Stream, Codes::Lines, Codes::Bytes}) {
    specs[0] = getCodesSpec(options, codes);
    if ((options.codes != Codes::Any && options.codes != codes) ||
        specs[0].countBytes() + parameters != size ||
        (!readings.empty() && areAlike(options, readings[0].first, codes)))
      continue;
    StringRef rest = file.getBytes();
    SmallVector<PartReader, 4> parts;
    for (const TensorSpec &spec : specs) {
      HostTensor part =
          HostTensor::share(spec, rest.begin(), file.shared_from_this());
      rest = rest.drop_front(part.getBytes().size());
      parts.push_back(parts.empty() ? readCodes(options, codes, part)
                                    : keep(part));
    }
    cantFail(define(entry, "burn", options.shape, options.scheme, parts));
    readings.emplace_back(codes, entry);
  }
  if (!readings.empty()) {
    if (Error error = choose(readings).moveInto(entry))
      return file.blame(std::move(error));
    return Checkpoint{{entry}, {}, {*opened}};
  }
  Codes usual = options.codes == Codes::Any ? Codes::Stream : options.codes;
  return file.blame(makeError(
      "expected {0} bytes for this shape and scheme, but found {1}; check "
      "both, or the file is truncated",
      getCodesSpec(options, usual).countBytes() + parameters, size));
}

Error qnt::writeBurnBytes(const Sink &sink) {
  return sink.forEach([&](const Entry &entry) -> Error {
    Expected<HostValue> value = entry.load();
    if (!value)
      return value.takeError();
    const Scheme &scheme = *value->scheme;
    if (streamDiffers(scheme, entry.shape)) {
      Expected<HostTensor> stream = HostTensor::create(
          getCodesSpec({entry.shape, scheme}, Codes::Stream));
      if (!stream)
        return stream.takeError();
      regroup(*stream, value->parts[0], scheme, entry.shape,
              /*intoLines=*/false);
      value->parts[0] = *stream;
    }
    for (const HostTensor &part : value->parts)
      sink.os << toStringRef(part);
    return Error::success();
  });
}
