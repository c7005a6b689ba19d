// REQUIRES: numpy
// UNSUPPORTED: libfuzzer
// RUN: rm -rf %t && %python %S/../Support/seeds.py %t
// RUN: test-parsers %t %S/Inputs | FileCheck %s
// CHECK: {{[1-9][0-9]+}} inputs are read, and {{[1-9][0-9]*}} refused
//
// With QNT_LIBFUZZER this is a fuzzer of the parser that QNT_PARSER names.
// Otherwise it replays files, each through the parser that its folder names.

#include "Reference/Ops.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/IR/Builders.h"
#include "qnt/Checkpoint/Checkpoint.h"
#include "qnt/Dialect/IR/Types.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qnt;
namespace fs = llvm::sys::fs;

namespace {

/// Gives our readers numbers from a stream, without upstream's container.
struct NumberReader : DialectBytecodeReader {
  NumberReader(MLIRContext *context, StringRef bytes)
      : context(context), bytes(bytes) {}

  const BytecodeDialectInterface &getInterface() const {
    return *context->getOrLoadDialect<QntDialect>()
                ->getRegisteredInterface<BytecodeDialectInterface>();
  }
  InFlightDiagnostic emitError(const Twine &message) const override {
    return mlir::emitError(UnknownLoc::get(context), message);
  }
  MLIRContext *getContext() const override { return context; }
  /// A byte, or after 255 eight of them.
  LogicalResult readVarInt(uint64_t &result) override {
    size_t size = bytes.consume_front("\xFF") ? 8 : 1;
    if (bytes.size() < size)
      return failure();
    std::memcpy(&(result = 0), bytes.data(), size);
    bytes = bytes.drop_front(size);
    return success();
  }
  LogicalResult readSignedVarInt(int64_t &result) override {
    uint64_t zigzag = 0;
    LogicalResult status = readVarInt(zigzag);
    result = int64_t((zigzag >> 1) ^ -(zigzag & 1));
    return status;
  }
  LogicalResult readAttribute(Attribute &result) override {
    return success(bool(result = getInterface().readAttribute(*this)));
  }
  LogicalResult readOptionalAttribute(Attribute &result) override {
    return bytes.empty() ? success() : readAttribute(result);
  }
  LogicalResult readType(Type &result) override {
    Builder builder(context);
    result = bytes.consume_front("f") ? Type(builder.getF32Type())
                                      : builder.getIndexType();
    return success();
  }

  // Nothing of ours reads these.
  FailureOr<const DialectVersion *>
  getDialectVersion(StringRef) const override {
    return failure();
  }
  uint64_t getBytecodeVersion() const override { return 0; }
  FailureOr<APInt> readAPIntWithKnownWidth(unsigned) override {
    return failure();
  }
  FailureOr<APFloat>
  readAPFloatWithKnownSemantics(const llvm::fltSemantics &) override {
    return failure();
  }
  LogicalResult readString(StringRef &) override { return failure(); }
  LogicalResult readBlob(ArrayRef<char> &) override { return failure(); }
  LogicalResult readBool(bool &) override { return failure(); }
  FailureOr<AsmDialectResourceHandle> readResourceHandle() override {
    return failure();
  }

  MLIRContext *context;
  StringRef bytes;
};

struct Scratch {
  Scratch() {
    cantFail(
        llvm::errorCodeToError(fs::createUniqueDirectory("qnt-fuzz", folder)));
  }
  ~Scratch() {
    consumeError(llvm::errorCodeToError(fs::remove_directories(folder)));
  }

  std::string write(const Twine &name, StringRef bytes) const {
    std::string path = (folder + "/" + name).str();
    std::error_code problem;
    llvm::raw_fd_ostream(path, problem) << bytes;
    return path;
  }

  SmallString<128> folder;
};

} // namespace

/// A type that was read must come back from its own text.
static QuantizedTensorType readType(StringRef bytes, bool isText) {
  // A context never frees a type.
  static std::unique_ptr<MLIRContext> context;
  if (static int calls = 0; calls++ % 10000 == 0) {
    context = std::make_unique<MLIRContext>(MLIRContext::Threading::DISABLED);
    context->loadDialect<QntDialect>();
    context->getDiagEngine().registerHandler([](Diagnostic &) {});
  }
  NumberReader reader(context.get(), bytes);
  auto type = dyn_cast_or_null<QuantizedTensorType>(
      isText ? parseType("!qnt.tensor<" + bytes.str(), context.get())
             : reader.getInterface().readType(reader));
  if (type &&
      parseType(llvm::formatv("{0}", Type(type)).str(), context.get()) != type)
    llvm::report_fatal_error("a type doesn't come back from its text");
  return type;
}

static Error loadAll(Expected<Checkpoint> checkpoint) {
  if (!checkpoint)
    return checkpoint.takeError();
  for (const Entry &entry : checkpoint->entries) {
    if (!entry.refusal.empty())
      continue;
    Expected<HostValue> value = entry.load();
    if (!value)
      return value.takeError();
    if (value->scheme)
      if (Error error =
              reference::dequantize(*value, ElementKind::F32).takeError())
        return error;
  }
  return Error::success();
}

/// A config or a type comes first, and ends at a zero byte.
static bool read(StringRef parser, StringRef bytes) {
  if (parser == "syntax" || parser == "bytecode")
    return bool(readType(bytes, parser == "syntax"));
  static Scratch alone, model;
  auto [text, rest] = bytes.split('\0');
  if (parser == "burn") {
    QuantizedTensorType type = readType(text, /*isText=*/true);
    return type && !errorToBool(loadAll(readBurnBytes(
                       alone.write("w.burn", rest),
                       {Shape(type.getShape()), type.getScheme()})));
  }
  if (parser != "config")
    return !errorToBool(
        loadAll(readCheckpoint(alone.write("w." + parser, bytes))));
  std::string config = model.write("config.json", text),
              weights = model.write("model.safetensors", rest);
  return !errorToBool(
      loadAll(readCheckpoint(text.contains("weight_map") ? config : weights)));
}

#ifdef QNT_LIBFUZZER
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const char *parser = getenv("QNT_PARSER");
  if (!parser)
    llvm::reportFatalUsageError(
        "set QNT_PARSER to the name of a folder of seeds");
  read(parser, {data, size});
  return 0;
}
#else
int main(int argc, char **argv) {
  std::array<int, 2> counts = {};
  std::error_code problem;
  for (StringRef folder : ArrayRef(argv, argc).drop_front())
    for (fs::recursive_directory_iterator file(folder, problem), end;
         file != end; file.increment(problem))
      if (auto buffer = llvm::MemoryBuffer::getFile(file->path())) {
        llvm::errs() << file->path() << "\n";
        namespace path = llvm::sys::path;
        ++counts[read(path::filename(path::parent_path(file->path())),
                      (*buffer)->getBuffer())];
      }
  llvm::outs() << counts[1] << " inputs are read, and " << counts[0]
               << " refused\n";
}
#endif
