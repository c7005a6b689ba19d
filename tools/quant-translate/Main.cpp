//===- Main.cpp - quant-translate: checkpoints in and out -----------------===//

#include "Report.h"
#include "qnt/Checkpoint/OutputFiles.h"
#include "qnt/Dialect/IR/Options.h"
#include "qnt/Format/Rules.h"
#include "qnt/Reference/Loss.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/GlobPattern.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/WithColor.h"

#include <csignal>

using namespace mlir;
using namespace mlir::qnt;
namespace cl = llvm::cl;

namespace {

struct Flags : ToolFlags {
  using Text = cl::opt<std::string>;
  using Texts = cl::list<std::string>;
  using Codes = BurnOptions::Codes;

  Text input{cl::Positional, cl::Required, cl::desc("<file or folder>"),
             cl::cat(category)};
  Text output{"o",
              cl::desc("A .safetensors, .gguf, .mlir, .mlirbc, .burn or .npy "
                       "file"),
              cl::cat(category)};
  cl::opt<bool> list{"list", cl::desc("Show the input's tensors"),
                     cl::cat(category)};
  Texts tensors{"tensor",
                cl::desc("Take only the tensor of this name; repeats"),
                cl::cat(category)};
  cl::opt<bool> skipUnsupported{
      "skip-unsupported", cl::desc("Leave out what can't be held exactly"),
      cl::cat(category)};
  cl::opt<bool> dequantize{"dequantize",
                           cl::desc("Turn quantized tensors into f32"),
                           cl::cat(category)};
  Text quantize{"quantize",
                cl::desc("A preset, a GGUF type or a scheme for float weights"),
                cl::cat(category)};
  Texts include{"include",
                cl::desc("Quantize only names that match this regular "
                         "expression or glob; repeats"),
                cl::cat(category)};
  Texts skip{"skip", cl::desc("Don't quantize names that match this; repeats"),
             cl::cat(category)};
  Text calibration{"calibration", cl::desc("min_max, abs_mean or mx_floor"),
                   cl::cat(category)};
  Text rounding{"rounding",
                cl::desc("nearest_even, nearest_away or nearest_toward_zero"),
                cl::cat(category)};
  Text scaleRounding{"scale-rounding", cl::desc("up or nearest"),
                     cl::cat(category)};
  Text report{"report", cl::ValueOptional,
              cl::desc("Sizes and errors: table (default), json, or a .txt, "
                       ".json or .svg file"),
              cl::cat(category)};
  cl::opt<int> threads{"threads", cl::desc("By default one for each core"),
                       cl::cat(category)};
  Text shape{"shape", cl::desc("Of burn's bytes, as in 8x64"),
             cl::cat(category)};
  Text scheme{"scheme", cl::desc("Of burn's bytes"), cl::cat(category)};
  cl::opt<Codes> codes{
      "codes", cl::desc("Of burn's bytes; by default what their size suggests"),
      cl::values(clEnumValN(Codes::Stream, "stream", "Packed as one stream"),
                 clEnumValN(Codes::Lines, "lines", "Packed line by line"),
                 clEnumValN(Codes::Bytes, "bytes", "A byte each")),
      cl::cat(category)};

  bool wantsReport() const { return report.getNumOccurrences() != 0; }
  bool reportsToFile() const { return StringRef(report).contains('.'); }
};

class Translator {
public:
  Translator(const Flags &flags, RuntimeHandle<qnt_context> context)
      : flags(flags), kernels(std::move(context)) {}

  Error run();

private:
  Error read();
  Error select();
  Error planQuantization();
  void dequantize(Entry &entry);
  void quantize(Entry &entry, const Scheme &scheme, Recipe recipe);
  Error dropUnsupported();
  Error write();
  Error report();

  const Flags &flags;
  Kernels kernels;
  Checkpoint checkpoint;
  std::optional<FileFormat> format;
  llvm::StringMap<int64_t> bytesBefore;
  llvm::StringMap<Loss> losses;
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

void Translator::dequantize(Entry &entry) {
  if (!entry.scheme || !entry.refusal.empty())
    return;
  entry.scheme.reset();
  entry.element = ElementKind::F32;
  entry.format = "F32";
  entry.blocks = {};
  entry.load = [this, load = entry.load] {
    Expected<HostValue> value = load();
    return value ? kernels.dequantize(*value) : std::move(value);
  };
}

void Translator::quantize(Entry &entry, const Scheme &scheme, Recipe recipe) {
  entry.scheme = scheme;
  entry.load = [=, name = entry.name,
                load = entry.load]() -> Expected<HostValue> {
    Expected<HostValue> source = load();
    if (!source)
      return source;
    Expected<HostValue> result =
        kernels.quantize(source->parts[0], scheme, recipe);
    if (!result)
      return result;
    if (flags.wantsReport()) {
      if (Error error = measureLoss(kernels, source->parts[0], *result)
                            .moveInto(losses[name]))
        return error;
    } else if (int64_t lost =
                   reference::countLostBlocks(source->parts[0], *result)) {
      llvm::WithColor::warning()
          << "tensor '" << escapeName(name) << "': an outlier leaves " << lost
          << " blocks all zero; a scheme with one level of scales keeps them\n";
    }
    return result;
  };
}

static Expected<bool> matchesAny(ArrayRef<std::string> patterns,
                                 StringRef name) {
  bool matches = false;
  for (const std::string &pattern : patterns) {
    llvm::Regex regex(pattern);
    auto glob = expectedToOptional(llvm::GlobPattern::create(pattern));
    if (!regex.isValid() && !glob)
      return makeError("'{0}' is no regular expression and no glob", pattern);
    matches |=
        (regex.isValid() && regex.match(name)) || (glob && glob->match(name));
  }
  return matches;
}

static bool isWeight(const Entry &entry) {
  static const llvm::Regex others("norm|bias|(^|\\.)ln([_.0-9]|$)|_scale",
                                  llvm::Regex::IgnoreCase);
  const ElementInfo &info = getInfo(entry.element);
  return entry.refusal.empty() && !entry.scheme && info.format &&
         info.bytes > 1 && entry.shape.size() > 1 && !others.match(entry.name);
}

Error Translator::planQuantization() {
  Expected<Scheme> scheme = resolveScheme(flags.quantize);
  if (!scheme)
    return scheme.takeError();
  Expected<Recipe> recipe = parseRecipe(*scheme, flags.calibration,
                                        flags.rounding, flags.scaleRounding);
  if (!recipe)
    return recipe.takeError();
  Entry sample;
  sample.name = "sample";
  sample.scheme = *scheme;
  sample.shape = {0, 0};
  if (format)
    if (Error error = checkWritable(sample, *format))
      return error;

  int64_t count = 0;
  for (Entry &entry : checkpoint.entries) {
    Expected<bool> isIncluded = matchesAny(flags.include, entry.name);
    if (!isIncluded)
      return isIncluded.takeError();
    Expected<bool> isSkipped = matchesAny(flags.skip, entry.name);
    if (!isSkipped)
      return isSkipped.takeError();
    if (!isWeight(entry) || *isSkipped ||
        (!flags.include.empty() && !*isIncluded))
      continue;
    sample.shape = entry.shape;
    Error error = checkRank(*scheme, int64_t(entry.shape.size()));
    if (!error && format)
      error = checkWritable(sample, *format);
    if (error) {
      llvm::WithColor::warning()
          << "left '" << escapeName(entry.name)
          << "' as it is: " << toString(std::move(error)) << '\n';
      continue;
    }
    quantize(entry, *scheme, *recipe);
    ++count;
  }
  if (count == 0)
    llvm::WithColor::warning()
        << "nothing was quantized; that takes float weights of two or more "
           "axes that the patterns select, so add --dequantize for quantized "
           "ones\n";
  else
    updateGgufFileType(checkpoint, *scheme);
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
  if (reasons.empty() || flags.skipUnsupported) {
    for (const std::string &reason : reasons)
      llvm::WithColor::warning() << "skipped " << reason << '\n';
    return Error::success();
  }
  return makeError("{0}\n--skip-unsupported goes on without such tensors, of "
                   "which there are {1}",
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
    error = writeCheckpoint(checkpoint, flags.output, advance);
  for (const Entry &entry : checkpoint.entries) {
    if (format || error)
      break;
    error = entry.load().takeError();
    checkpoint.release();
    advance(entry);
  }
  if (showsProgress)
    llvm::errs() << "\033[K";
  return error;
}

Error Translator::report() {
  std::vector<Outcome> outcomes;
  for (const Entry &entry : checkpoint.entries) {
    outcomes.push_back({entry, bytesBefore[entry.name], std::nullopt});
    if (losses.contains(entry.name))
      outcomes.back().loss = losses[entry.name];
  }
  StringRef kind = flags.report;
  OutputFiles files;
  if (Error error =
          files.add(flags.reportsToFile() ? kind : "-", [&](raw_ostream &os) {
            (kind.ends_with("json")  ? printJson
             : kind.ends_with("svg") ? printPlot
                                     : printTable)(outcomes, os);
            return Error::success();
          }))
    return error;
  return files.commit();
}

static Error checkFlags(const Flags &flags) {
  if (flags.output.empty() && !flags.list && !flags.wantsReport())
    return makeError("nothing to do; expected -o FILE, --list or --report");
  if (!llvm::Regex("^(table|json|svg|.*\\.(txt|json|svg))?$")
           .match(flags.report))
    return makeError("expected --report to be table, json, or a .txt, .json or "
                     ".svg file");
  if (flags.quantize.empty() &&
      (flags.quantize.getNumOccurrences() || !flags.include.empty() ||
       !flags.skip.empty() || !flags.calibration.empty() ||
       !flags.rounding.empty() || !flags.scaleRounding.empty()))
    return makeError("--include, --skip, --calibration and the roundings need "
                     "--quantize=SCHEME; --tensor chooses tensors");
  return Error::success();
}

Error Translator::run() {
  if (Error error = checkFlags(flags))
    return error;
  if (!flags.output.empty())
    if (Error error = getFileFormat(flags.output).moveInto(format))
      return error;
  if (Error error = read())
    return error;
  if (flags.reportsToFile())
    if (Error error = checkpoint.checkIsNoInput(flags.report))
      return error;
  if (Error error = select())
    return error;
  if (flags.list)
    printList(checkpoint.entries, llvm::outs());
  if (!format && !flags.wantsReport())
    return Error::success();
  for (Entry &entry : checkpoint.entries) {
    bytesBefore[entry.name] = entry.countBytes();
    if (flags.dequantize)
      dequantize(entry);
  }
  if (!flags.quantize.empty())
    if (Error error = planQuantization())
      return error;
  if (Error error = dropUnsupported())
    return error;
  if (Error error = write())
    return error;
  return flags.wantsReport() ? report() : Error::success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  // A limit on the size of files is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  Flags flags;
  flags.parse(argc, argv, "Lists, converts and quantizes checkpoints\n");
  Expected<RuntimeHandle<qnt_context>> context = createContext(flags.threads);
  return failed(printIfError(context
                                 ? Translator(flags, std::move(*context)).run()
                                 : context.takeError()));
}
