//===- Main.cpp - quant-translate: checkpoints in and out -----------------===//

#include "Checkpoint/InputTransforms.h"
#include "Checkpoint/OutputFiles.h"
#include "Quantizer.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::qnt;

namespace {

class Translator {
public:
  Translator(const TranslateFlags &flags, RuntimeHandle<qnt_context> context)
      : flags(flags), quantizer(flags, std::move(context)) {}

  Error run();

private:
  Error read();
  Error select();
  Error dropUnsupported();
  Error write();
  Error report();

  const TranslateFlags &flags;
  Quantizer quantizer;
  Checkpoint checkpoint;
  std::optional<FileFormat> format;
  llvm::StringMap<int64_t> bytesBefore;
  OutputFiles outputs;
};

} // namespace

Error Translator::read() {
  if (flags.scheme.empty() && flags.shape.empty())
    return readCheckpoint(flags.input).moveInto(checkpoint);
  BurnOptions options;
  options.codes = flags.codes;
  bool isValid = !flags.scheme.empty();
  for (StringRef extent : llvm::split(flags.shape, 'x'))
    isValid &= llvm::to_integer(extent, options.shape.emplace_back(), 10) &&
               options.shape.back() >= 0;
  if (!isValid)
    return makeError(
        "burn's bytes need both, as in --shape=8x64 --scheme=int8");
  if (Error error = resolveScheme(flags.scheme).moveInto(options.scheme))
    return error;
  return readBurnBytes(flags.input, options).moveInto(checkpoint);
}

Error Translator::select() {
  for (const std::string &name : flags.tensors)
    if (llvm::none_of(checkpoint.entries,
                      [&](const Entry &entry) { return entry.name == name; }))
      return makeError("the input has no tensor '{0}'; --list shows the names",
                       name);
  llvm::erase_if(checkpoint.entries, [&](const Entry &entry) {
    return !flags.tensors.empty() &&
           !llvm::is_contained(flags.tensors, entry.name);
  });
  return Error::success();
}

Error Translator::dropUnsupported() {
  constexpr size_t mostShown = 10;
  SmallVector<std::string> reasons;
  llvm::erase_if(checkpoint.entries, [&](const Entry &entry) {
    std::string reason =
        format ? toString(checkWritable(entry, *format)) : entry.refusal;
    if (!reason.empty())
      reasons.push_back("tensor '" + escapeName(entry.name) + "': " + reason);
    return !reason.empty();
  });
  if (format && !holdsOnlyData(*format))
    llvm::erase_if(checkpoint.metadata, [&](const auto &item) {
      const auto &[key, value] = item;
      std::string reason = toString(checkWritable(key, value, *format));
      if (!reason.empty())
        reasons.push_back("metadata '" + escapeName(key) + "': " + reason);
      return !reason.empty();
    });
  if (reasons.empty() || flags.skipUnsupported) {
    for (const std::string &reason : reasons)
      llvm::WithColor::warning() << "skipped " << reason << '\n';
    return Error::success();
  }
  return makeError("{0}\n--skip-unsupported goes on without these, of which "
                   "there are {1}",
                   llvm::join(ArrayRef(reasons).take_front(mostShown), "\n"),
                   reasons.size());
}

Error Translator::write() {
  constexpr int64_t width = 40;
  int64_t total = 1, done = 1;
  size_t tensors = 0;
  for (const Entry &entry : checkpoint.entries)
    total += entry.countBytes();
  bool showsProgress = llvm::errs().is_displayed();
  auto advance = [&](const Entry &entry) {
    done += entry.countBytes();
    auto filled = size_t(double(done) / double(total) * width);
    if (showsProgress)
      llvm::errs() << '[' << std::string(filled, '#')
                   << std::string(width - filled, ' ') << "] " << ++tensors
                   << '/' << checkpoint.entries.size() << '\r';
  };
  Error error = Error::success();
  if (!error && format)
    error = writeCheckpoint(checkpoint, flags.output, outputs,
                            {advance, /*extractsData=*/true});
  for (const Entry &entry : checkpoint.entries) {
    if (format || error)
      break;
    if (Error problem = entry.load().takeError())
      error = makeError("tensor '{0}': {1}", escapeName(entry.name),
                        toString(std::move(problem)));
    checkpoint.release();
    advance(entry);
  }
  if (showsProgress)
    llvm::errs() << "\033[K";
  return error;
}

Error Translator::report() {
  std::vector<Outcome> outcomes;
  outcomes.reserve(checkpoint.entries.size());
  for (const Entry &entry : checkpoint.entries)
    outcomes.push_back(
        {entry, bytesBefore[entry.name], quantizer.getLoss(entry.name)});
  StringRef kind = flags.report;
  return outputs.add(flags.reportsToFile() ? kind : "-", [&](raw_ostream &os) {
    (kind.ends_with("json")  ? printJson
     : kind.ends_with("svg") ? printPlot
                             : printTable)(outcomes, os);
    return Error::success();
  });
}

Error Translator::run() {
  if (Error error = flags.check())
    return error;
  if (!flags.output.empty())
    if (Error error = getFileFormat(flags.output).moveInto(format))
      return error;
  if (Error error = read())
    return error;
  if (!flags.importance.empty())
    if (Error error = quantizer.readImportance(checkpoint))
      return error;
  if (flags.reportsToFile())
    if (Error error = checkpoint.checkIsNoInput(flags.report))
      return error;
  std::vector<NamedShape> inputs;
  inputs.reserve(checkpoint.entries.size());
  for (const Entry &entry : checkpoint.entries)
    inputs.push_back({entry.name, entry.shape});
  if (Error error = select())
    return error;
  if (flags.list)
    printList(checkpoint.entries, llvm::outs());
  if (!format && !flags.wantsReport())
    return Error::success();
  for (Entry &entry : checkpoint.entries) {
    bytesBefore[entry.name] = entry.countBytes();
    // Joining will rename it.
    if (StringRef layer = entry.name;
        flags.dequantize && layer.consume_back(transformedWeightName)) {
      inputs.push_back({(layer + "weight").str(), entry.shape});
      bytesBefore.try_emplace(inputs.back().name, entry.countBytes());
    }
    if (flags.dequantize)
      quantizer.dequantize(entry);
  }
  if (flags.dequantize)
    joinInputTransforms(checkpoint.entries);
  if (!flags.quantize.empty())
    if (Error error = quantizer.quantize(checkpoint, inputs, format))
      return error;
  if (Error error = dropUnsupported())
    return error;
  if (Error error = write())
    return error;
  if (flags.wantsReport())
    if (Error error = report())
      return error;
  return outputs.commit();
}

int main(int argc, char **argv) {
  ToolProcess process(argc, argv);
  TranslateFlags flags;
  flags.parse(argc, argv, "Lists, converts and quantizes checkpoints\n");
  Expected<RuntimeHandle<qnt_context>> context = createContext(flags.threads);
  return failed(printIfError(context
                                 ? Translator(flags, std::move(*context)).run()
                                 : context.takeError()));
}
