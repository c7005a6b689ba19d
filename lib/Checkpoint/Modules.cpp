//===- Modules.cpp - A checkpoint as a module of constants ----------------===//

#include "Dialect/Qnt/IR/Constants.h"
#include "Dialect/Qnt/IR/SchemeOptions.h"
#include "Formats.h"
#include "OutputFiles.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"
#include "qnt/Dialect/IR/Ops.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::qnt;

/// Keeps what MLIR's types don't say of a plain tensor, such as `U8`.
static constexpr StringLiteral dtypeAttrName = "dtype";

namespace {
struct Context : MLIRContext {
  Context() : MLIRContext(Threading::DISABLED) {
    loadDialect<QntDialect, arith::ArithDialect, func::FuncDialect>();
  }
};
} // namespace

/// Making a context costs more than the work on one scheme.
static MLIRContext *getSchemeContext() {
  thread_local Context context;
  return &context;
}

std::string qnt::formatScheme(const Scheme &scheme, bool mayUsePreset) {
  for (const Preset &preset : getPresets())
    if (mayUsePreset && preset.scheme == scheme)
      return preset.name.str();
  return llvm::formatv("{0}",
                       Attribute(SchemeAttr::get(getSchemeContext(), scheme)));
}

Expected<Scheme> qnt::readScheme(StringRef text) {
  Expected<SchemeAttr> scheme = parseScheme(text, getSchemeContext());
  if (!scheme)
    return llvm::createStringError(escapeName(toString(scheme.takeError())));
  return scheme->getValue();
}

Expected<Scheme> qnt::resolveScheme(StringRef text) {
  for (const std::optional<Scheme> &named :
       {lookupGgufScheme(text), lookupPreset(text.lower())})
    if (named)
      return *named;
  return readScheme(text);
}

static Expected<Entry> readFunction(func::FuncOp function,
                                    const std::shared_ptr<Context> &owner) {
  Operation *constant = nullptr;
  if (!function.isExternal() && function.getNumResults() == 1 &&
      function.getNumArguments() == 0)
    constant = function.front().getTerminator()->getOperand(0).getDefiningOp();
  SmallVector<ElementsAttr> storage;
  if (auto quantized = dyn_cast_if_present<ConstantOp>(constant))
    storage = quantized.getStorage();
  else if (isa_and_present<arith::ConstantOp>(constant))
    storage = {constant->getAttrOfType<ElementsAttr>("value")};
  if (storage.empty() || !storage[0] ||
      getLayoutAttr(function.getResultTypes()[0]))
    return makeError("expected @{0} to return one constant tensor",
                     escapeName(function.getName()));
  Type type = function.getResultTypes()[0];
  if (Error error = checkShape(getLogicalShape(type)))
    return error;
  HostValue value{Shape(getLogicalShape(type)), std::nullopt, {}};
  if (SchemeAttr scheme = getSchemeAttr(type))
    value.scheme = scheme.getValue();
  for (ElementsAttr elements : storage) {
    Expected<HostTensor> part = readElements(elements);
    if (!part)
      return part.takeError();
    value.parts.push_back(HostTensor::share(
        part->getSpec(), part->getBytes().data(),
        std::make_shared<std::pair<HostTensor, std::shared_ptr<Context>>>(
            *part, owner)));
  }
  Entry entry = Entry::of(function.getName(), value);
  auto dtype = function->getAttrOfType<StringAttr>(dtypeAttrName);
  entry.format = dtype ? dtype.getValue() : "MLIR";
  return entry;
}

Expected<Checkpoint> qnt::readModule(const std::shared_ptr<InputFile> &file) {
  file->release();
  auto context = std::make_shared<Context>();
  std::string problem;
  ScopedDiagnosticHandler handler(context.get(), [&](Diagnostic &error) {
    problem = llvm::formatv("{0}: {1}", error.getLocation(), error.str());
  });
  auto sources = std::make_shared<llvm::SourceMgr>();
  auto buffer = llvm::MemoryBuffer::getFile(file->getPath());
  if (!buffer)
    return file->blame(llvm::errorCodeToError(buffer.getError()));
  if (Error error = prepareSource(std::move(*buffer)).moveInto(*buffer))
    return file->blame(std::move(error));
  sources->AddNewSourceBuffer(std::move(*buffer), SMLoc());
  auto module = parseSourceFile<ModuleOp>(sources, ParserConfig(context.get()));
  if (!module)
    return file->blame(llvm::createStringError(escapeName(problem)));
  Checkpoint checkpoint{{}, {}, {file}};
  for (auto function : module->getOps<func::FuncOp>())
    if (Error error = readFunction(function, context)
                          .moveInto(checkpoint.entries.emplace_back()))
      return file->blame(std::move(error));
  if (auto metadata = (*module)->getAttrOfType<DictionaryAttr>(
          QntDialect::metadataAttrName))
    for (NamedAttribute item : metadata)
      if (auto text = dyn_cast<StringAttr>(item.getValue()))
        checkpoint.metadata.emplace_back(item.getName().str(), text.str());
  return checkpoint;
}

using Resources = SmallVector<DenseResourceElementsHandle>;

/// The resources have no data yet. Empty tensors need none.
static void addFunction(ImplicitLocOpBuilder &builder, const Entry &entry,
                        Resources &resources) {
  auto &manager =
      DenseResourceElementsHandle::getManagerInterface(builder.getContext());
  SmallVector<ElementsAttr> storage;
  for (const TensorSpec &part : entry.getParts()) {
    RankedTensorType type = getTensorType(builder.getContext(), part);
    if (type.getNumElements() == 0) {
      storage.push_back(DenseElementsAttr::getFromRawBuffer(type, {}));
      continue;
    }
    resources.push_back(
        manager.insert("qnt" + std::to_string(resources.size())));
    storage.push_back(DenseResourceElementsAttr::get(type, resources.back()));
  }
  Type type = storage[0].getType();
  if (entry.scheme)
    type = QuantizedTensorType::get(entry.shape, builder.getF32Type(),
                                    *entry.scheme);
  auto function = func::FuncOp::create(builder, entry.name,
                                       builder.getFunctionType({}, type));
  if (hasUnsignedElements(entry))
    function->setAttr(dtypeAttrName, builder.getStringAttr(entry.format));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(function.addEntryBlock());
  Value constant = entry.scheme
                       ? Value(ConstantOp::create(
                             builder, cast<QuantizedTensorType>(type), storage))
                       : arith::ConstantOp::create(builder, storage[0]);
  func::ReturnOp::create(builder, constant);
}

static Error forEachPart(const Sink &sink,
                         function_ref<void(const HostTensor &)> write) {
  return sink.forEach([&](const Entry &entry) -> Error {
    Expected<HostValue> value = entry.load();
    if (!value)
      return value.takeError();
    for (const HostTensor &part : value->parts)
      if (part.size() != 0)
        write(part);
    return Error::success();
  });
}

/// Upstream's printer would need all the data at once.
static Error writeText(const Sink &sink, ModuleOp module,
                       ArrayRef<DenseResourceElementsHandle> resources) {
  constexpr size_t piece = 1 << 16;
  module.print(sink.os, OpPrintingFlags().assumeVerified());
  if (resources.empty())
    return Error::success();
  sink.os << "\n{-#\n  dialect_resources: {\n    builtin: {";
  Error error = forEachPart(sink, [&](const HostTensor &part) {
    // The data starts with its alignment.
    sink.os << "\n      " << resources.consume_front().getKey() << ": \"0x0"
            << getInfo(part.getElement()).bytes << "000000";
    SmallString<0> digits;
    for (StringRef rest = toStringRef(part); !rest.empty();
         rest = rest.substr(piece)) {
      digits.clear();
      llvm::toHex(llvm::arrayRefFromStringRef(rest.take_front(piece)),
                  /*LowerCase=*/false, digits);
      sink.os << digits;
    }
    sink.os << (resources.empty() ? "\"" : "\",");
  });
  sink.os << "\n    }\n  }\n#-}\n";
  return error;
}

namespace {
/// Passes data on, and gives back the pages of the mapped file that it is from.
class ReleasingStream : public raw_ostream {
public:
  ReleasingStream(raw_ostream &os, const InputFile &file)
      : raw_ostream(/*unbuffered=*/true), os(os), file(file) {}

private:
  void write_impl(const char *data, size_t size) override {
    constexpr size_t piece = 16 << 20;
    for (StringRef rest(data, size); !rest.empty(); rest = rest.substr(piece)) {
      uint64_t before = os.tell();
      os << rest.take_front(piece);
      if (os.tell() / piece != before / piece)
        file.release();
    }
  }
  uint64_t current_pos() const override { return os.tell(); }

  raw_ostream &os;
  const InputFile &file;
};
} // namespace

/// Upstream's writer needs all the data at once, so that waits in a file.
static Error
writeBytecode(const Sink &sink, ModuleOp module,
              MutableArrayRef<DenseResourceElementsHandle> resources) {
  constexpr size_t alignment = 8;
  Expected<TemporaryFile> spill = TemporaryFile::createBeside(sink.path);
  if (!spill)
    return spill.takeError();
  llvm::raw_fd_ostream os(spill->descriptor, /*shouldClose=*/false);
  SmallVector<std::pair<uint64_t, size_t>> places;
  Error error =
      forEachPart({sink.checkpoint, os, sink.path, sink.onWritten},
                  [&](const HostTensor &part) {
                    os.write_zeros(-os.tell() % alignment);
                    places.emplace_back(os.tell(), part.getBytes().size());
                    os << toStringRef(part);
                  });
  os.flush();
  if (std::error_code problem = os.error()) {
    os.clear_error();
    consumeError(std::move(error));
    return makeError("can't write '{0}': {1}", sink.path, problem.message());
  }
  if (error)
    return error;
  auto file = InputFile::open(spill->path, /*hasHeader=*/false);
  if (!file)
    return file.takeError();
  for (auto [resource, place] : llvm::zip_equal(resources, places))
    resource.getResource()->setBlob(UnmanagedAsmResourceBlob::allocateWithAlign(
        {(*file)->getBytes().data() + place.first, place.second}, alignment));
  ReleasingStream stream(sink.os, **file);
  return failed(writeBytecodeToFile(module, stream))
             ? makeError("can't write bytecode")
             : Error::success();
}

Error qnt::writeModule(const Sink &sink, bool asBytecode) {
  Context context;
  ImplicitLocOpBuilder builder(UnknownLoc::get(&context), &context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(builder.getLoc());
  builder.setInsertionPointToStart(module->getBody());
  llvm::MapVector<StringAttr, Attribute> metadata;
  for (const auto &[key, value] : sink.checkpoint.metadata)
    metadata[builder.getStringAttr(key)] = builder.getStringAttr(value);
  if (!metadata.empty())
    (*module)->setAttr(
        QntDialect::metadataAttrName,
        builder.getDictionaryAttr(llvm::map_to_vector(metadata, [](auto item) {
          return NamedAttribute(item.first, item.second);
        })));
  Resources resources;
  for (const Entry &entry : sink.checkpoint.entries)
    addFunction(builder, entry, resources);
  return asBytecode ? writeBytecode(sink, *module, resources)
                    : writeText(sink, *module, resources);
}
