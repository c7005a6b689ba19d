//===- LayoutSuite.cpp - Layout ops against a copy of their bytes ---------===//

#include "Streaming.h"

#include <random>

using namespace mlir;
using namespace mlir::qnt;

static constexpr int64_t side = 8192;

namespace {

struct LayoutCase {
  StringLiteral name, op, options;
  Shape shape;
  /// Whether blocks, and then also units, follow a transposition.
  bool turnsBlocks = false, turnsUnits = false;
};

} // namespace

static HostValue makeIndices(int64_t count, int64_t extent) {
  HostTensor indices = orExit(HostTensor::create({{count}, ElementKind::I64}));
  std::mt19937_64 random(count);
  for (int64_t i : llvm::seq(count))
    indices.setBits(i, random() % extent);
  return HostValue::plain(indices);
}

static Scheme getResultScheme(const LayoutCase &c, Scheme scheme) {
  if (c.turnsBlocks && !scheme.block.empty())
    scheme.block.push_back(1);
  if (c.turnsUnits)
    scheme.packedAxis = -2;
  if (c.op == "reshape" && scheme.block == Shape{wholeAxis})
    scheme.block = {side};
  if (c.op == "concat" && scheme.level != LevelKind::Block) {
    scheme.block = scheme.hasGlobal() ? scheme.block : Shape{side, wholeAxis};
    scheme.level = LevelKind::Block;
    scheme.scale = ScaleKind::F32;
  }
  return scheme;
}

static void timeCase(Harness &harness, const LayoutCase &c,
                     const Preset &preset, const HostValue &source) {
  SmallVector<std::shared_ptr<char>> memory;
  SmallVector<std::string> types = {
      spellType(harness, source.shape, source.scheme)};
  HostValues inputs = {source};
  if (c.op == "concat") {
    types.push_back(std::string(types.front()));
    inputs.push_back(copyValue(source, memory));
  } else if (c.op == "select") {
    types.push_back(llvm::formatv("tensor<{0}xi64>", c.shape[0]));
    inputs.push_back(makeIndices(c.shape[0], side));
  }
  StreamingOp op(harness,
                 makeFunction(c.op, types, c.options,
                              spellType(harness, c.shape,
                                        getResultScheme(c, preset.scheme))),
                 inputs);
  // What isn't moved isn't read.
  op.bytes = 0;
  for (const HostTensor &part : op.outputs.front().parts)
    op.bytes += 2 * part.getBytes().size();
  printCopyRow((c.name + " " + preset.name).str(), op);
}

/// The same rows are taken in every call, so they are in the cache.
static void timeLookups(Harness &harness) {
  constexpr int64_t width = 2048, tokens = 64;
  Scheme scheme = *lookupPreset("int4");
  SmallVector<std::shared_ptr<char>> memory;
  std::vector<std::unique_ptr<StreamingOp>> ops;
  SmallVector<Contender> contenders;
  for (int64_t rows : {1000, 128000}) {
    constexpr const char *text = R"(
      func.func @main(%table: {0}, %ids: tensor<{3}xi64>) -> {2} {{
        %all = qnt.dequantize %table : ({0}) -> {1}
        %rows = qnt.select %all, %ids axis = 0 : ({1}, tensor<{3}xi64>) -> {2}
        return %rows : {2}
      })";
    ops.push_back(std::make_unique<StreamingOp>(
        harness,
        llvm::formatv(text, spellType(harness, {rows, width}, scheme),
                      spellType(harness, {rows, width}),
                      spellType(harness, {tokens, width}), tokens)
            .str(),
        HostValues{makeQuantized(harness, {rows, width}, scheme, memory),
                   makeIndices(tokens, rows)}));
    contenders.push_back(ops.back()->getContender());
  }
  SmallVector<double> seconds = harness.race(contenders);
  llvm::outs() << llvm::formatv(
      "\nLooking up {0} rows of {1} in int4 takes {2:F1} us from 1,000 rows, "
      "and {3:F1} us from 128,000.\n",
      tokens, width, seconds[0] * 1e6, seconds[1] * 1e6);
}

void qnt::runLayoutSuite(Harness &harness, StringRef filter) {
  const LayoutCase cases[] = {
      {"reshape", "reshape", "", {side / 2, side * 2}},
      {"expand", "expand", "", {2, side, side}},
      {"flip rows", "flip", "axes = [0]", {side, side}},
      {"slice", "slice", "[7, 1280] [8000, 6400] [1, 1]", {8000, 6400}},
      {"select", "select", "axis = 0", {side, side}},
      {"concat", "concat", "axis = 0", {2 * side, side}},
      {"transpose words", "permute", "axes = [1, 0]", {side, side}, true, true},
      {"transpose codes", "permute", "axes = [1, 0]", {side, side}, true}};
  printCopyHeading("Layout ops on 8192x8192 elements");
  for (const Preset &preset : getPresets()) {
    SmallVector<std::shared_ptr<char>> memory;
    std::optional<HostValue> source;
    for (const LayoutCase &c : cases) {
      if (!StringRef((c.name + " " + preset.name).str()).contains(filter) ||
          (c.turnsUnits && !preset.scheme.isPacked()))
        continue;
      if (!source)
        source = makeQuantized(harness, {side, side}, preset.scheme, memory);
      timeCase(harness, c, preset, *source);
    }
  }
  if (StringRef("lookup").contains(filter))
    timeLookups(harness);
}
