//===- TensorCores.cpp - Tensor cores, and the copies that feed them ------===//

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "qnt/Target/GpuTarget.h"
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
  default:
    return getInfo(operand).name;
  }
}

Expr GpuTarget::loadOnce(Pointer words, int64_t lanes) const {
  Emitter &e = words.getAddress().getEmitter();
  return concat(
      assemble(e,
               formatv("ld.global.L1::no_allocate.v{0}.b32 {1}, [${0}];", lanes,
                       listOperands(0, lanes)),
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

void GpuTarget::multiply(ElementKind operand, ArrayRef<Expr> a,
                         ArrayRef<Expr> b, MutableArrayRef<Expr> sums) const {
  Emitter &e = a[0].getEmitter();
  // Hopper has no `mma.sync` for FP8, and this way sums have all of `f32`.
  if (operand == ElementKind::F8E4M3FN) {
    auto widen = [&](Expr word, int half) {
      return widenFp8(word.bitcast(e.i16).lane(half));
    };
    for (size_t i : {0, 1})
      multiply(ElementKind::F16,
               {widen(a[2 * i], 0), widen(a[2 * i + 1], 0), widen(a[2 * i], 1),
                widen(a[2 * i + 1], 1)},
               {widen(b[i], 0), widen(b[i], 1)}, sums);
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
          e.getContext(), SmallVector<Type>(4, sums[0].getElementType())),
      unwrap(a), unwrap(b), unwrap(sums),
      ArrayRef<int64_t>{16, 8, isInteger ? 32 : 16}, std::nullopt,
      isInteger ? std::optional(NVVM::MMAIntOverflow::wrapped) : std::nullopt,
      std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [index, sum] : llvm::enumerate(sums))
    sum = e.wrap(LLVM::ExtractValueOp::create(e, product, int64_t(index)));
}

Exprs GpuTarget::loadMatrices(Pointer shared) const {
  Emitter &e = shared.getAddress().getEmitter();
  return assemble(
      e, "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0, $1, $2, $3}, [$4];",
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

void GpuTarget::startTileCopy(Pointer shared, Pointer map, Expr element,
                              Expr line, Pointer barrier,
                              int64_t blocks) const {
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
void GpuTarget::startMultiplying(ElementKind operand, ArrayRef<Exprs> a,
                                 Pointer rows, MutableArrayRef<Expr> sums,
                                 bool accumulates) const {
  Emitter &e = sums[0].getEmitter();
  // Groups of eight rows are 1024 bytes apart, and swizzled within 128.
  constexpr int64_t swizzled =
      int64_t(1) << 62 | int64_t(1024 / 16) << 32 | 1 << 16;
  Expr descriptor =
      ((toNumber(rows) & 0x3FFFF) >> 4).toUnsigned(e.i64) | swizzled;
  size_t perTile = sums.size() / a.size(), products = a[0].size() / 4;
  Exprs inputs(sums.take_front(accumulates ? sums.size() : 0));
  size_t firstDescriptor = sums.size() + inputs.size();
  for (size_t product : llvm::seq(products))
    inputs.push_back(descriptor + product * 32 / 16);
  bool isHalf = getInfo(operand).bytes == 2,
       isInteger = operand == ElementKind::I8;
  std::string text = "wgmma.fence.sync.aligned;";
  for (size_t product : llvm::seq(products)) {
    for (auto [tile, words] : llvm::enumerate(a)) {
      text += formatv(
          "\n\twgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{3} {4}, {5}, "
          "${6}, {7}{8};",
          2 * perTile, isHalf ? 16 : 32, isInteger ? "s32" : "f32",
          getPtxName(operand), listOperands(tile * perTile, perTile),
          listOperands(sums.size() + inputs.size(), 4),
          firstDescriptor + product, int(accumulates || product > 0),
          isInteger ? ""
          : isHalf  ? ", 1, 1, 0"
                    : ", 1, 1");
      llvm::append_range(inputs, ArrayRef(words).slice(4 * product, 4));
    }
  }
  llvm::copy(assemble(e, text + "\n\twgmma.commit_group.sync.aligned;",
                      getTypes(sums), inputs, /*isPure=*/false,
                      accumulates ? sums.size() : 0),
             sums.begin());
}

void GpuTarget::finishMultiplying(Emitter &e, int64_t pendingGroups,
                                  MutableArrayRef<Expr> sums) const {
  llvm::copy(
      assemble(e, "wgmma.wait_group.sync.aligned " + Twine(pendingGroups) + ";",
               getTypes(sums), sums, /*isPure=*/false, sums.size()),
      sums.begin());
}

void GpuTarget::publishBarriers(Emitter &e) const {
  assemble(e, "fence.proxy.async.shared::cta;", {}, {});
}

void GpuTarget::arrive(Pointer barrier) const {
  assemble(barrier.getAddress().getEmitter(),
           "mbarrier.arrive.shared.b64 _, [$0];", {}, toNumber(barrier));
}

void GpuTarget::startBulkCopy(Pointer shared, Pointer global, int64_t bytes,
                              Pointer barrier) const {
  arriveExpecting(barrier, bytes);
  assemble(shared.getAddress().getEmitter(),
           formatv("cp.async.bulk.shared::cluster.global.mbarrier::"
                   "complete_tx::bytes [$0], [$1], {0}, [$2];",
                   bytes),
           {}, {toNumber(shared), toGlobal(global), toNumber(barrier)});
}

void GpuTarget::finishMultiplying(MutableArrayRef<Expr> sums,
                                  ArrayRef<Expr> meanwhile) const {
  Exprs inputs(sums);
  llvm::append_range(inputs, meanwhile);
  llvm::copy(assemble(sums[0].getEmitter(), "wgmma.wait_group.sync.aligned 0;",
                      getTypes(sums), inputs, /*isPure=*/false, sums.size()),
             sums.begin());
}
