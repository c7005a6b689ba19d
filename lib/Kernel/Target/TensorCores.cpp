//===- TensorCores.cpp - Tensor cores, and the copies that feed them ------===//

#include "GpuTarget.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;
using llvm::formatv;

static StringRef getConstraint(Type type) {
  if (type.isF32())
    return "f";
  return type.isInteger(32) ? "r" : type.isInteger(16) ? "h" : "l";
}

static Expr toNumber(Pointer shared) {
  Emitter &e = shared.getAddress().getEmitter();
  return e.wrap(LLVM::PtrToIntOp::create(e, e.i32, shared.getAddress().get()));
}

static Expr toGlobal(Pointer data) {
  Emitter &e = data.getAddress().getEmitter();
  return e.wrap(LLVM::AddrSpaceCastOp::create(
      e,
      e.getType<LLVM::LLVMPointerType>(unsigned(NVVM::NVVMMemorySpace::Global)),
      data.getAddress().get()));
}

Exprs GpuTarget::assemble(Emitter &e, const Twine &text, ArrayRef<Type> results,
                          ArrayRef<Expr> inputs, bool isPure, size_t tied) {
  SmallVector<std::string> constraints;
  for (Type type : results)
    constraints.push_back(("=" + getConstraint(type)).str());
  SmallVector<Value> operands;
  for (auto [index, input] : llvm::enumerate(inputs)) {
    operands.push_back(input.get());
    constraints.push_back(index < tied
                              ? std::to_string(index)
                              : getConstraint(input.get().getType()).str());
  }
  if (!isPure)
    constraints.emplace_back("~{memory}");
  Type type = results.size() > 1
                  ? LLVM::LLVMStructType::getLiteral(e.getContext(), results)
              : results.empty() ? Type()
                                : results[0];
  auto op = LLVM::InlineAsmOp::create(
      e, type, operands, text.str(), llvm::join(constraints, ","),
      /*has_side_effects=*/!isPure, /*is_align_stack=*/false,
      LLVM::tailcallkind::TailCallKind::None, {}, {});
  if (results.size() == 1)
    return {e.wrap(op.getRes())};
  Exprs values;
  for (int64_t index : llvm::seq<int64_t>(results.size()))
    values.push_back(
        e.wrap(LLVM::ExtractValueOp::create(e, op.getRes(), index)));
  return values;
}

/// `{$first, ...}`.
static std::string listOperands(size_t first, size_t count) {
  SmallVector<std::string> names;
  for (size_t index : llvm::seq(first, first + count))
    names.push_back("$" + std::to_string(index));
  return "{" + llvm::join(names, ", ") + "}";
}

static StringRef getPtxName(ElementKind operand) {
  switch (operand) {
  case ElementKind::I8:
    return "s8";
  case ElementKind::F8E4M3FN:
    return "e4m3";
  case ElementKind::F8E5M2:
    return "e5m2";
  default:
    return getInfo(operand).name;
  }
}

Expr GpuTarget::loadOnce(Pointer words, int64_t lanes) const {
  Emitter &e = words.getAddress().getEmitter();
  return concat(
      assemble(e,
               formatv("ld.global.L1::no_allocate{2}.b32 {1}, [${0}];", lanes,
                       listOperands(0, lanes),
                       lanes > 1 ? ".v" + std::to_string(lanes) : ""),
               SmallVector<Type>(lanes, e.i32), toGlobal(words)));
}

Expr GpuTarget::packPair(ElementKind kind, Expr first, Expr second) const {
  Emitter &e = first.getEmitter();
  return assemble(e, "cvt.rn." + getPtxName(kind) + "x2.f32 $0, $1, $2;", e.i32,
                  {second, first}, /*isPure=*/true)[0];
}

Expr GpuTarget::fmaPairs(ElementKind kind, Expr a, Expr b, Expr addend) const {
  Emitter &e = a.getEmitter();
  return assemble(e, "fma.rn." + getPtxName(kind) + "x2 $0, $1, $2, $3;", e.i32,
                  {a, b, addend}, /*isPure=*/true)[0];
}

Expr GpuTarget::widenFp8(Expr bytes) const {
  Emitter &e = bytes.getEmitter();
  return assemble(e, "cvt.rn.f16x2.e4m3x2 $0, $1;", e.i32, bytes,
                  /*isPure=*/true)[0];
}

Exprs GpuTarget::widenFp4(Expr word) const {
  Emitter &e = word.getEmitter();
  std::string text =
      "{ .reg .b8 byte<4>; mov.b32 {byte0, byte1, byte2, byte3}, $4;";
  for (int index : llvm::seq(4))
    text += formatv(" cvt.rn.f16x2.e2m1x2 ${0}, byte{0};", index);
  return assemble(e, text + " }", SmallVector<Type>(4, e.i32), word,
                  /*isPure=*/true);
}

/// Tensor cores read only the upper 11 bits of a significand. So each `f32` is
/// split into those and the rest, and three of the four products are summed.
void GpuTarget::mmaSyncF32(ArrayRef<Expr> a, ArrayRef<Expr> b,
                           MutableArrayRef<Expr> accumulators) const {
  Emitter &e = a[0].getEmitter();
  auto split = [&](ArrayRef<Expr> words) {
    std::pair<Exprs, Exprs> parts;
    for (Expr word : words) {
      // Adding quiets a NaN, which could otherwise be cut down to an infinity.
      Expr value = assemble(e, "add.f32 $0, $1, 0f80000000;", e.f32,
                            word.bitcast(e.f32), /*isPure=*/true)[0];
      Expr high = value.bitcast(e.i32) & 0xFFFFE000;
      parts.first.push_back(high);
      parts.second.push_back((value - high.bitcast(e.f32)).bitcast(e.i32));
    }
    return parts;
  };
  Exprs sums(4, e.constant(e.f32, 0));
  auto addProduct = [&](ArrayRef<Expr> left, ArrayRef<Expr> right) {
    for (size_t step : llvm::seq(right.size() / 2)) {
      Exprs inputs(left.slice(4 * step, 4));
      llvm::append_range(inputs, right.slice(2 * step, 2));
      inputs.append(sums);
      sums =
          assemble(e,
                   formatv("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                           "{0}, {1}, {2}, {3};",
                           listOperands(0, 4), listOperands(4, 4),
                           listOperands(8, 2), listOperands(10, 4)),
                   SmallVector<Type>(4, e.f32), inputs);
    }
  };
  auto [aHigh, aLow] = split(a);
  auto [bHigh, bLow] = split(b);
  addProduct(aLow, bHigh);
  addProduct(aHigh, bLow);
  // An infinity makes these corrections NaN. `max` drops that, and leaves the
  // last product to say what the sum is.
  for (Expr &sum : sums)
    sum = assemble(e, "max.f32 $0, $1, 0fFF7FFFFF;", e.f32, sum,
                   /*isPure=*/true)[0];
  addProduct(aHigh, bHigh);
  // Tensor cores truncate their sums, which along all of K would add up.
  for (auto [accumulator, sum] : llvm::zip_equal(accumulators, sums))
    accumulator = accumulator + sum;
}

void GpuTarget::mmaSync(ElementKind operand, ArrayRef<Expr> a, ArrayRef<Expr> b,
                        MutableArrayRef<Expr> accumulators) const {
  Emitter &e = a[0].getEmitter();
  if (operand == ElementKind::F32)
    return mmaSyncF32(a, b, accumulators);
  // Hopper has no `mma.sync` for FP8, and this way sums have all of `f32`.
  if (operand == ElementKind::F8E4M3FN) {
    auto widen = [&](Expr word, int half) {
      return widenFp8(word.bitcast(e.i16).lane(half));
    };
    for (size_t i : {0, 1})
      mmaSync(ElementKind::F16,
              {widen(a[2 * i], 0), widen(a[2 * i + 1], 0), widen(a[2 * i], 1),
               widen(a[2 * i + 1], 1)},
              {widen(b[i], 0), widen(b[i], 1)}, accumulators);
    return;
  }
  auto unwrap = [&](ArrayRef<Expr> words) {
    return llvm::map_to_vector(words, [&](Expr word) {
      bool isPair =
          operand == ElementKind::F16 && word.getElementType() == e.i32;
      return (isPair ? word.bitcast(e.getF16Type()) : word).get();
    });
  };
  using NVVM::MMATypes;
  MMATypes type = operand == ElementKind::I8    ? MMATypes::s8
                  : operand == ElementKind::F16 ? MMATypes::f16
                                                : MMATypes::bf16;
  bool isInteger = operand == ElementKind::I8;
  Value product = NVVM::MmaOp::create(
      e,
      LLVM::LLVMStructType::getLiteral(
          e.getContext(),
          SmallVector<Type>(4, accumulators[0].getElementType())),
      unwrap(a), unwrap(b), unwrap(accumulators),
      ArrayRef<int64_t>{16, 8, isInteger ? 32 : 16}, std::nullopt,
      isInteger ? std::optional(NVVM::MMAIntOverflow::wrapped) : std::nullopt,
      std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [index, sum] : llvm::enumerate(accumulators))
    sum = e.wrap(LLVM::ExtractValueOp::create(e, product, int64_t(index)));
}

/// Follows the layout of fragments in the PTX manual, and nothing else.
static void emulateMmaScaled(const GpuTarget &gpu, ScaledForm form,
                             ArrayRef<Expr> a, Expr aScales, ArrayRef<Expr> b,
                             Expr bScales, MutableArrayRef<Expr> accumulators) {
  Emitter &e = aScales.getEmitter();
  Expr lane = e.wrap(NVVM::LaneIdOp::create(e, e.i32)), quad = lane / 4 * 4;
  // The element at `at`, of a word's bits.
  auto decode = [&](Expr word, Expr at, ElementKind kind) {
    const FloatFormat &format = getFloatFormat(kind);
    Expr bits = word >> at, one = e.constant(e.i32, 1 << format.mantissaBits);
    if (format.isExponentOnly())
      return select(equal(bits & 0xFF, 0xFF), NAN,
                    max((bits & 0xFF) << 23, 1 << 22).bitcast(e.f32));
    Expr code = bits & (format.getSignBit() - 1),
         binade = max(code / one - 1, 0);
    Expr size =
        ((code - binade * one) << binade).to(e.f32) *
        std::ldexp(1, format.getMinExponent() - int(format.mantissaBits));
    return select(
        code > format.getLargestBits(), NAN,
        select(equal(bits & format.getSignBit(), 0), size, size * -1));
  };
  int64_t width = form.value == ElementKind::F4E2M1FN ? 4 : 8;
  auto addTerm = [&](Expr place, Exprs sums) {
    // Of the 256 bits along K, word w is in thread w % 4.
    Expr bit = place.to(e.i32), owner = bit / 32 % 4, isFirst = bit < 128;
    Expr byte = bit / (256 / form.blocks) * 8;
    auto read = [&](Expr first, Expr second, Expr from, Expr scales,
                    Expr scalesFrom) {
      return decode(
                 gpu.shuffleIndex(select(isFirst, first, second), from + owner),
                 bit % 32, form.value) *
             decode(gpu.shuffleIndex(scales, scalesFrom), byte, form.scale);
    };
    for (auto [index, sum] : llvm::enumerate(sums)) {
      size_t lower = index / 2;
      Expr column = (lane % 4 * 2 + index % 2) * 4;
      Expr left = read(a[lower], a[lower + 2], quad, aScales, quad + lower);
      sum = fma(left, read(b[0], b[1], column, bScales, column), sum);
    }
    return sums;
  };
  llvm::copy(e.loop(0, 256, width, accumulators, addTerm),
             accumulators.begin());
}

void GpuTarget::mmaScaled(ScaledForm form, ArrayRef<Expr> a, Expr aScales,
                          ArrayRef<Expr> b, Expr bScales,
                          MutableArrayRef<Expr> accumulators) const {
  if (!scalesBlocks)
    return emulateMmaScaled(*this, form, a, aScales, b, bScales, accumulators);
  Emitter &e = aScales.getEmitter();
  bool isFp4 = form.value == ElementKind::F4E2M1FN;
  Exprs inputs(a);
  llvm::append_range(inputs, b);
  llvm::append_range(inputs, accumulators);
  inputs.append({aScales, bScales});
  std::string text = formatv(
      "mma.sync.aligned.m16n8k{0}.row.col.kind::{1}.block_scale."
      "scale_vec::{2}X.f32.{3}.{3}.f32.{4} {5}, {6}, {7}, {8}, $14, {9}, "
      "$15, {9};",
      isFp4 ? 64 : 32, isFp4 ? "mxf4nvf4" : "mxf8f6f4", form.blocks,
      isFp4 ? "e2m1" : "e4m3",
      form.scale == ElementKind::F8E8M0FNU ? "ue8m0" : "ue4m3",
      listOperands(0, 4), listOperands(4, 4), listOperands(8, 2),
      listOperands(10, 4), "{0, 0}");
  llvm::copy(assemble(e, text, SmallVector<Type>(4, e.f32), inputs),
             accumulators.begin());
}

Exprs GpuTarget::ldmatrix(Pointer shared) const {
  Emitter &e = shared.getAddress().getEmitter();
  return assemble(e,
                  formatv("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {0}, [$4];",
                          listOperands(0, 4)),
                  SmallVector<Type>(4, e.i32), toNumber(shared));
}

void GpuTarget::startCopy(Pointer shared, Pointer global) const {
  NVVM::CpAsyncOp::create(shared.getAddress().getEmitter(),
                          shared.getAddress().get(), toGlobal(global).get(), 16,
                          NVVM::LoadCacheModifierKind::CG, Value());
}

void GpuTarget::endCopyGroup(Emitter &e) const {
  NVVM::CpAsyncCommitGroupOp::create(e);
}

void GpuTarget::waitForCopies(Emitter &e, int64_t pendingGroups) const {
  NVVM::CpAsyncWaitGroupOp::create(e, pendingGroups);
}

void GpuTarget::initBarrier(Pointer barrier, int64_t arrivals) const {
  assemble(barrier.getAddress().getEmitter(),
           "mbarrier.init.shared.b64 [$0], " + Twine(arrivals) + ";", {},
           toNumber(barrier));
}

void GpuTarget::publishToCluster(Emitter &e) const {
  assemble(e,
           "fence.mbarrier_init.release.cluster;\n\t"
           "barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;",
           {}, {});
}

void GpuTarget::synchronizeCluster(Emitter &e) const {
  NVVM::ClusterArriveOp::create(e, UnitAttr());
  NVVM::ClusterWaitOp::create(e, UnitAttr());
}

Pointer GpuTarget::locateInCluster(Pointer shared, Expr block) const {
  Emitter &e = block.getEmitter();
  Value address =
      NVVM::MapaOp::create(e,
                           e.getType<LLVM::LLVMPointerType>(
                               unsigned(NVVM::NVVMMemorySpace::SharedCluster)),
                           shared.getAddress().get(), block.to(e.i32).get());
  return Pointer(e.wrap(address), shared.getElementType()).aligned();
}

void GpuTarget::arrive(Pointer barrier, Expr block, Expr takesPart) const {
  Emitter &e = block.getEmitter();
  assemble(e,
           "{ .reg .pred does; .reg .b32 there; setp.ne.b32 does, $2, 0; "
           "mapa.shared::cluster.u32 there, $0, $1; "
           "@does mbarrier.arrive.shared::cluster.b64 _, [there]; }",
           {},
           {toNumber(barrier), block.to(e.i32), takesPart.toUnsigned(e.i32)});
}

void GpuTarget::arriveExpecting(Pointer barrier, int64_t bytes) const {
  assemble(barrier.getAddress().getEmitter(),
           "mbarrier.arrive.expect_tx.shared.b64 _, [$0], " + Twine(bytes) +
               ";",
           {}, toNumber(barrier));
}

void GpuTarget::waitFor(Pointer barrier, Expr parity) const {
  Emitter &e = parity.getEmitter();
  assemble(
      e,
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, "
      "[$0], $1; @!done bra again; }",
      {}, {toNumber(barrier), parity.to(e.i32)});
}

void GpuTarget::startTmaCopy(Pointer shared, Pointer map, Expr element,
                             Expr line, Pointer barrier, int64_t blocks) const {
  Emitter &e = line.getEmitter();
  Exprs inputs = {toNumber(shared), map.getAddress(), element.to(e.i32),
                  line.to(e.i32), toNumber(barrier)};
  if (blocks > 1)
    inputs.push_back(e.constant(e.i16, (1 << blocks) - 1));
  assemble(e,
           formatv("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::"
                   "complete_tx::bytes{0} [$0], [$1, {1}], [$4]{2};",
                   blocks > 1 ? ".multicast::cluster" : "", listOperands(2, 2),
                   blocks > 1 ? ", $5" : ""),
           {}, inputs);
}

void GpuTarget::setRegisters(Emitter &e, int64_t count, bool isMore) const {
  assemble(e,
           formatv("setmaxnreg.{0}.sync.aligned.u32 {1};",
                   isMore ? "inc" : "dec", count),
           {}, {});
}

static SmallVector<Type> getTypes(ArrayRef<Expr> values) {
  return llvm::map_to_vector<6>(
      values, [](Expr value) { return value.getElementType(); });
}

/// MLIR has no `wgmma` with its left side in registers.
void GpuTarget::issueWgmma(WgmmaForm form, ArrayRef<Exprs> a, Pointer rows,
                           MutableArrayRef<Expr> accumulators,
                           bool accumulates) const {
  Emitter &e = accumulators[0].getEmitter();
  // Groups of eight rows are 1024 bytes apart, and swizzled within 128.
  int64_t swizzled = int64_t(1) << 62 | int64_t(1024 / 16) << 32 |
                     (form.isTransposed ? form.sheetBytes / 16 : 1) << 16;
  Expr descriptor =
      ((toNumber(rows) & 0x3FFFF) >> 4).toUnsigned(e.i64) | swizzled;
  size_t perTile = accumulators.size() / a.size(), products = a[0].size() / 4;
  Exprs inputs(accumulators.take_front(accumulates ? accumulators.size() : 0));
  size_t firstDescriptor = accumulators.size() + inputs.size();
  for (int64_t product : llvm::seq<int64_t>(products)) {
    int64_t offset = form.isTransposed
                         ? product * 16 * 128
                         : product / 4 * form.sheetBytes + product % 4 * 32;
    inputs.push_back(descriptor + offset / 16);
  }
  bool isHalf = getInfo(form.left).bytes == 2,
       isInteger = form.left == ElementKind::I8;
  std::string text = "wgmma.fence.sync.aligned;";
  for (size_t product : llvm::seq(products)) {
    for (auto [tile, words] : llvm::enumerate(a)) {
      text += formatv(
          "\n\twgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{9} {4}, {5}, "
          "${6}, {7}{8};",
          2 * perTile, isHalf ? 16 : 32, isInteger ? "s32" : "f32",
          getPtxName(form.left), listOperands(tile * perTile, perTile),
          listOperands(accumulators.size() + inputs.size(), 4),
          firstDescriptor + product, int(accumulates || product > 0),
          isInteger           ? ""
          : !isHalf           ? ", 1, 1"
          : form.isTransposed ? ", 1, 1, 1"
                              : ", 1, 1, 0",
          getPtxName(form.right));
      llvm::append_range(inputs, ArrayRef(words).slice(4 * product, 4));
    }
  }
  llvm::copy(assemble(e, text + "\n\twgmma.commit_group.sync.aligned;",
                      getTypes(accumulators), inputs, /*isPure=*/false,
                      accumulates ? accumulators.size() : 0),
             accumulators.begin());
}

void GpuTarget::publishToWgmma(Emitter &e) const {
  assemble(e, "fence.proxy.async.shared::cta;", {}, {});
}

void GpuTarget::waitForWgmma(Emitter &e, int64_t pendingGroups,
                             MutableArrayRef<Expr> accumulators) const {
  llvm::copy(
      assemble(e, "wgmma.wait_group.sync.aligned " + Twine(pendingGroups) + ";",
               getTypes(accumulators), accumulators, /*isPure=*/false,
               accumulators.size()),
      accumulators.begin());
}
