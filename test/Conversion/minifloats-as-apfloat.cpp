// Runs what --qnt-expand-minifloats makes of each conversion, beside APFloat.
//
// RUN: test-minifloats-as-apfloat | FileCheck %s
// CHECK-NOT: differs
// CHECK: 456 conversions agree

#include "Conversion/Passes.h"
#include "Kernel/Target/CpuTarget.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/Passes.h"
#include "qnt/Pipelines/Pipelines.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

using namespace mlir;
using llvm::RoundingMode;

namespace {
struct Conversion {
  FloatType from, to;
  StringRef op, modeName;
  RoundingMode mode = RoundingMode::NearestTiesToEven;
  /// Of the `scaling_` ops.
  FloatType scale = {};
};
} // namespace

static APFloat make(FloatType type, uint64_t bits) {
  return {type.getFloatSemantics(),
          APInt(type.getWidth(), bits, /*isSigned=*/false,
                /*implicitTrunc=*/true)};
}

static uint64_t getBits(const APFloat &value) {
  return value.bitcastToAPInt().getZExtValue();
}

static APFloat convert(APFloat value, FloatType type,
                       RoundingMode mode = RoundingMode::NearestTiesToEven) {
  if (isa<Float8E8M0FNUType>(type))
    value.clearSign();
  bool losesInfo = false;
  value.convert(type.getFloatSemantics(), mode, &losesInfo);
  return value;
}

/// Every value of a narrow type. Of a wide one, each that has 8 significant
/// bits and an exponent that matters, with its two neighbors.
static std::vector<uint64_t> getInputs(FloatType type) {
  std::vector<uint64_t> inputs;
  if (type.getWidth() <= 16) {
    llvm::append_range(inputs, llvm::seq(uint64_t(1) << type.getWidth()));
    return inputs;
  }
  for (uint64_t half : llvm::seq<uint64_t>(1 << 16)) {
    uint64_t bits = getBits(
        convert(make(BFloat16Type::get(type.getContext()), half), type));
    inputs.insert(inputs.end(), {bits - 1, bits, bits + 1});
  }
  return inputs;
}

static APFloat expect(const Conversion &c, uint64_t bits, uint64_t scaleBits) {
  APFloat value = make(c.from, bits);
  if (!c.scale)
    return convert(value, c.to, c.mode);
  APFloat scale = convert(make(c.scale, scaleBits),
                          Float8E8M0FNUType::get(c.to.getContext()));
  if (c.op == "scaling_extf")
    return convert(value, c.to) * convert(scale, c.to);
  return convert(value / convert(scale, c.from), c.to, c.mode);
}

/// Bits travel in `i64`.
static std::string makeFunction(const Conversion &c, size_t index) {
  auto fromBits = [](StringRef name, FloatType type) {
    return llvm::formatv("%{0}1 = arith.extui %{0} : i64 to i128\n"
                         "%{0}2 = arith.trunci %{0}1 : i128 to i{1}\n"
                         "%{0}3 = arith.bitcast %{0}2 : i{1} to {2}\n",
                         name, type.getWidth(), type)
        .str();
  };
  return llvm::formatv(
      "func.func @f{0}(%x: i64, %s: i64) -> i64 {{\n{1}"
      "%r = arith.{2} %x3 {3} {4} : {5} {6} to {7}\n"
      "%r1 = arith.bitcast %r : {7} to i{8}\n"
      "%r2 = arith.extui %r1 : i{8} to i128\n"
      "%r3 = arith.trunci %r2 : i128 to i64\n"
      "return %r3 : i64\n}\n",
      index, fromBits("x", c.from) + (c.scale ? fromBits("s", c.scale) : ""),
      c.op, c.scale ? ", %s3" : "", c.modeName, c.from,
      c.scale ? llvm::formatv(", {0}", c.scale).str() : "", c.to,
      c.to.getIntOrFloatBitWidth());
}

static std::vector<Conversion> listConversions(MLIRContext &context) {
  auto get = [&](StringRef name) {
    return cast<FloatType>(parseType(name, &context));
  };
  SmallVector<FloatType> types = llvm::map_to_vector(
      ArrayRef<StringRef>{"f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E5M2",
                          "f8E4M3", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ",
                          "f8E4M3B11FNUZ", "f8E3M4", "f8E8M0FNU", "f16", "bf16",
                          "f32", "f64"},
      get);
  constexpr std::pair<StringLiteral, RoundingMode> modes[] = {
      {"", RoundingMode::NearestTiesToEven},
      {"downward", RoundingMode::TowardNegative},
      {"upward", RoundingMode::TowardPositive},
      {"toward_zero", RoundingMode::TowardZero},
      {"to_nearest_away", RoundingMode::NearestTiesToAway}};
  std::vector<Conversion> all;
  for (FloatType narrow : types) {
    for (FloatType wide : types) {
      if (narrow.getWidth() > 8 || wide.getWidth() <= narrow.getWidth())
        continue;
      all.push_back({narrow, wide, "extf", ""});
      for (auto [name, mode] : modes)
        all.push_back({wide, narrow, "truncf", name, mode});
    }
  }
  for (StringRef narrow : {"f4E2M1FN", "f6E3M2FN", "f8E4M3FN"})
    for (StringRef wide : {"f16", "bf16", "f32"})
      for (StringRef scale : {"f8E8M0FNU", "f32"}) {
        RoundingMode even = RoundingMode::NearestTiesToEven;
        all.push_back(
            {get(narrow), get(wide), "scaling_extf", "", even, get(scale)});
        all.push_back(
            {get(wide), get(narrow), "scaling_truncf", "", even, get(scale)});
      }
  return all;
}

using Function = uint64_t(uint64_t, uint64_t);

static bool agrees(const Conversion &c, Function *function) {
  // Scales are near 1, where results are neither zero nor saturated.
  uint64_t scale = 0, step = 0;
  for (uint64_t bits : getInputs(c.from)) {
    if (c.scale)
      scale = getBits(convert(
          APFloat(std::ldexp(1 + double(step % 4) / 4, int(step % 19) - 9)),
          c.scale));
    ++step;
    APFloat wanted = expect(c, bits, scale);
    APFloat got = make(c.to, function(bits, scale));
    if (getBits(got) == getBits(wanted) || (got.isNaN() && wanted.isNaN()))
      continue;
    // The sign of a NaN from arithmetic is open, and so is that of its zero.
    if (c.scale && got.isZero() && make(c.from, bits).isNaN())
      continue;
    llvm::outs() << llvm::formatv(
        "{0} {1} from {2} to {3} differs on {4:x}: {5:x}, not {6:x}\n", c.op,
        c.modeName, c.from, c.to, bits, getBits(got), getBits(wanted));
    return false;
  }
  return true;
}

int main() {
  llvm::ExitOnError orExit;
  qnt::initializeBackends();
  DialectRegistry registry;
  qnt::registerDialects(registry);
  MLIRContext context(registry);
  std::vector<Conversion> conversions = listConversions(context);
  std::string text;
  for (auto [index, conversion] : llvm::enumerate(conversions))
    text += makeFunction(conversion, index);

  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  PassManager passes(&context);
  passes.addPass(qnt::createExpandMinifloatsPass());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createArithToLLVMConversionPass());
  passes.addPass(createConvertFuncToLLVMPass());
  if (!module || failed(passes.run(*module)))
    return 1;
  auto llvmContext = std::make_unique<llvm::LLVMContext>();
  auto translated = translateModuleToLLVMIR(*module, *llvmContext);
  auto jit = orExit(llvm::orc::LLJITBuilder().create());
  orExit(jit->addIRModule({std::move(translated), std::move(llvmContext)}));

  int count = 0;
  for (auto [index, conversion] : llvm::enumerate(conversions))
    count += agrees(
        conversion,
        orExit(jit->lookup("f" + std::to_string(index))).toPtr<Function>());
  llvm::outs() << count << " conversions agree\n";
}
