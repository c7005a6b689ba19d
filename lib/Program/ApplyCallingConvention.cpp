//===- ApplyCallingConvention.cpp - Contexts, raw buffers and extents -----===//
//
// docs/calling.md describes the convention. `getParameters` defines it.
//
//===----------------------------------------------------------------------===//

#include "Buffers.h"
#include "Dialect/Host/Scalars.h"
#include "Dialect/Qnt/IR/Donation.h"
#include "Dialect/Storage/StorageOps.h"
#include "Passes.h"
#include "Runtime/Internal.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qnt/Program/Signature.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_APPLYCALLINGCONVENTIONPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

namespace {

/// The new arguments that stand for one of the function's inputs or outputs.
struct Passed {
  Value scalar;
  SmallVector<Value> addresses, sizes, layout;
};

class Rewriter {
public:
  Rewriter(func::FuncOp function, qnt_memory memory)
      : function(function), body(function.front()), memory(memory),
        builder(ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &body)),
        pointer(LLVM::LLVMPointerType::get(function.getContext())) {}

  void run();

private:
  Value addArgument(Type type, bool isSizing = false);
  Passed addArguments(Type type, bool isOutput);
  Value constant(int64_t value) {
    return arith::ConstantIntOp::create(builder, value, 64);
  }
  /// Each buffer and each extent of a prepacked value has a key of its own.
  Value getKey(IntegerAttr fingerprint, uint64_t entry) {
    return constant(
        int64_t(qnt_rt_prepacked_key(fingerprint.getInt(), entry, memory)));
  }

  void addSpans(SmallVectorImpl<Value> &spans, Type type, int64_t index,
                ValueRange addresses, ValueRange sizes);
  void addStridedSpan(MemRefType type, int64_t index, const Passed &passed);
  void checkOverlap();

  Value readInput(Type type, unsigned index, std::optional<unsigned> holds);
  Value readBuffer(MemRefType type, const Passed &passed);
  Value readPrepacked(Type type, IntegerAttr fingerprint);
  void writeOutput(Value value, unsigned index);
  void checkOutput(Value value, unsigned index, ValueRange sizes);
  void writePrepacked(Value value, IntegerAttr fingerprint);

  func::FuncOp function;
  Block &body;
  qnt_memory memory;
  ImplicitLocOpBuilder builder;
  Type pointer;
  Value prepacked;
  SmallVector<DictionaryAttr> argumentAttrs;
  SmallVector<Value> outputExtents;
  /// By the number of the result.
  DenseMap<unsigned, Passed> donated;
  /// The fields of a `qnt_rt_span` for each of the caller's buffers.
  SmallVector<Value> readSpans, writtenSpans, stridedSpans;
};

} // namespace

Value Rewriter::addArgument(Type type, bool isSizing) {
  NamedAttrList attrs;
  if (isSizing)
    attrs.set(QntDialect::sizingAttrName, builder.getUnitAttr());
  argumentAttrs.push_back(attrs.getDictionary(builder.getContext()));
  return body.addArgument(type, function.getLoc());
}

/// `index` is a `qnt_rt_span`'s.
void Rewriter::addSpans(SmallVectorImpl<Value> &spans, Type type, int64_t index,
                        ValueRange addresses, ValueRange sizes) {
  Extents logical = getExtents(builder, getLogicalShape(type), sizes);
  for (auto [part, address] :
       llvm::zip_equal(getStorageParts(type), addresses)) {
    Extents factors = getExtents(builder, part, logical);
    factors.push_back(
        arith::ConstantIndexOp::create(builder, getInfo(part.element).bytes));
    spans.append({address, multiply(builder, factors), constant(index)});
  }
}

/// The span reaches from the memref's lowest element to its highest, gaps
/// included.
void Rewriter::addStridedSpan(MemRefType type, int64_t index,
                              const Passed &passed) {
  ArithBuilder math(builder, builder.getLoc());
  Value zero = arith::ConstantIndexOp::create(builder, 0),
        one = arith::ConstantIndexOp::create(builder, 1);
  Extents extents = getExtents(builder, type.getShape(), passed.sizes),
          strides = getExtents(builder, getBufferLayout(type), passed.layout);
  Value lowest = strides.pop_back_val(), highest = lowest;
  for (auto [extent, stride] : llvm::zip_equal(extents, strides)) {
    // A stride may be negative.
    Value last = math.mul(math.sub(extent, one), stride);
    lowest = math.add(lowest, arith::MinSIOp::create(builder, last, zero));
    highest = math.add(highest, arith::MaxSIOp::create(builder, last, zero));
  }
  Value count = math.select(math.sgt(multiply(builder, extents), zero),
                            math.add(math.sub(highest, lowest), one), zero);
  Value bytes = arith::ConstantIndexOp::create(
      builder, getInfo(getStorageParts(type)[0].element).bytes);
  Value offset = arith::IndexCastOp::create(builder, builder.getI64Type(),
                                            math.mul(lowest, bytes));
  Value address = LLVM::GEPOp::create(builder, pointer, builder.getI8Type(),
                                      passed.addresses[0], offset);
  stridedSpans.append({address, math.mul(count, bytes), constant(index)});
}

void Rewriter::checkOverlap() {
  constexpr size_t fields = 3;
  auto check = [&](ValueRange written, ValueRange others) {
    size_t all = (written.size() + others.size()) / fields;
    if (written.empty() || all == 1)
      return;
    SmallVector<Value> operands = {constant(written.size() / fields),
                                   constant(all)};
    llvm::append_range(operands, written);
    llvm::append_range(operands, others);
    HostCheckOverlapOp::create(builder, TypeRange(), operands);
  };
  check(writtenSpans, readSpans);
  // Two strided memrefs may interleave and yet share no element, so each is
  // compared only with the buffers that have no gaps.
  auto dense = llvm::to_vector(llvm::concat<Value>(writtenSpans, readSpans));
  for (size_t first = 0; first < stridedSpans.size(); first += fields)
    check(ValueRange(stridedSpans).slice(first, fields), dense);
}

Passed Rewriter::addArguments(Type type, bool isOutput) {
  Passed passed;
  for (const Parameter &parameter : getParameters(type, isOutput, 0)) {
    auto add = [&](Type as) {
      return addArgument(as, isSizing(parameter, type));
    };
    if (parameter.kind == Parameter::Kind::Scalar)
      passed.scalar = add(getPassedType(type));
    else if (parameter.kind == Parameter::Kind::Buffer)
      passed.addresses.push_back(add(pointer));
    else if (parameter.kind == Parameter::Kind::Extent)
      passed.sizes.push_back(add(builder.getIndexType()));
    else
      passed.layout.push_back(add(builder.getIndexType()));
  }
  return passed;
}

/// `holds` is the result that lives in it, if any.
Value Rewriter::readInput(Type type, unsigned index,
                          std::optional<unsigned> holds) {
  Passed passed = addArguments(type, /*isOutput=*/false);
  if (passed.scalar)
    return fromPassed(builder, passed.scalar, type);
  const Value *size = passed.sizes.begin();
  for (auto [axis, extent] : llvm::enumerate(getLogicalShape(type)))
    if (extent == dynamicExtent)
      requireNotNegative(builder,
                         "extent " + Twine(axis) + " of input " + Twine(index),
                         *size++);
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer || buffer.getLayout().isIdentity())
    addSpans(buffer || holds ? writtenSpans : readSpans, type, index,
             passed.addresses, passed.sizes);
  else
    addStridedSpan(buffer, index, passed);
  if (buffer)
    return readBuffer(buffer, passed);
  if (holds)
    donated[*holds] = passed;
  return readBuffers(builder, type, passed.addresses, passed.sizes,
                     bool(holds));
}

Value Rewriter::readBuffer(MemRefType type, const Passed &passed) {
  if (type.getLayout().isIdentity())
    return HostBufferOp::create(builder, type, passed.addresses[0],
                                passed.sizes);
  SmallVector<OpFoldResult> layout =
      getMixedValues(getBufferLayout(type), passed.layout, builder);
  Value base =
      HostBufferOp::create(builder, MemRefType::get({}, type.getElementType()),
                           passed.addresses[0], ValueRange());
  return memref::ReinterpretCastOp::create(
      builder, type, base, layout.back(),
      getMixedValues(type.getShape(), passed.sizes, builder),
      ArrayRef(layout).drop_back());
}

void Rewriter::checkOutput(Value value, unsigned index, ValueRange sizes) {
  auto size = sizes.begin();
  for (auto [axis, known, extent] : llvm::enumerate(
           getLogicalShape(value.getType()), getExtents(builder, value))) {
    if (known != dynamicExtent)
      continue;
    requireEqual(builder,
                 "extent " + Twine(axis) + " of output " + Twine(index),
                 *size++, extent);
    outputExtents.push_back(extent);
  }
}

void Rewriter::writeOutput(Value value, unsigned index) {
  Type type = value.getType();
  Passed passed = addArguments(type, /*isOutput=*/true);
  if (type.isIntOrIndexOrFloat()) {
    if (type.isIndex())
      value = arith::IndexCastOp::create(builder, builder.getI64Type(), value);
    else
      value = toPassed(builder, value);
    LLVM::StoreOp::create(builder, value, passed.addresses[0]);
  } else {
    writeBuffers(builder, value, [&](size_t part, ValueRange) {
      return passed.addresses[part];
    });
    checkOutput(value, index, passed.sizes);
  }
  addSpans(writtenSpans, type, ~int64_t(index), passed.addresses, passed.sizes);
}

Value Rewriter::readPrepacked(Type type, IntegerAttr fingerprint) {
  uint64_t entry = 0;
  auto readExtent = [&](Type as) -> Value {
    return HostPrepackedExtentOp::create(builder, as, prepacked,
                                         getKey(fingerprint, entry++));
  };
  if (type.isIndex())
    return readExtent(type);
  // Other scalars are kept where extents are, as their bits.
  if (type.isIntOrFloat()) {
    Value bits = readExtent(builder.getI64Type());
    return fromPassed(builder, bits, type);
  }
  SmallVector<Value> addresses, sizes;
  for (size_t count = getStorageParts(type).size(); count > 0; --count)
    addresses.push_back(HostPrepackedDataOp::create(
        builder, pointer, prepacked, getKey(fingerprint, entry++)));
  for (int64_t extent : getLogicalShape(type))
    if (extent == dynamicExtent)
      sizes.push_back(readExtent(builder.getIndexType()));
  return readBuffers(builder, type, addresses, sizes);
}

void Rewriter::writePrepacked(Value value, IntegerAttr fingerprint) {
  uint64_t entry = 0;
  auto writeExtent = [&](Value extent) {
    HostPrepackedSetExtentOp::create(builder, prepacked,
                                     getKey(fingerprint, entry++), extent);
  };
  Type type = value.getType();
  if (type.isIntOrFloat()) {
    value = toPassed(builder, value);
    unsigned width = value.getType().getIntOrFloatBitWidth();
    value = builder.createOrFold<arith::BitcastOp>(
        builder.getIntegerType(width), value);
    if (width < 64)
      value = arith::ExtUIOp::create(builder, builder.getI64Type(), value);
  }
  if (type.isIntOrIndexOrFloat())
    return writeExtent(value);

  SmallVector<StoragePart, 4> parts = getStorageParts(type);
  writeBuffers(builder, value, [&](size_t index, ValueRange extents) {
    Value bytes = arith::ConstantIndexOp::create(
        builder, getInfo(parts[index].element).bytes);
    for (Value extent : extents)
      bytes = builder.createOrFold<arith::MulIOp>(bytes, extent);
    return HostPrepackedReserveOp::create(builder, pointer, prepacked,
                                          getKey(fingerprint, entry++),
                                          constant(memory), bytes)
        .getResult();
  });
  for (Value extent :
       getDynamic(getLogicalShape(type), getExtents(builder, value)))
    writeExtent(extent);
}

void Rewriter::run() {
  StringRef key = QntDialect::prepackedAttrName;
  auto access = function->getAttrOfType<StringAttr>(key);
  unsigned oldCount = body.getNumArguments();
  SmallVector<std::optional<unsigned>> held(oldCount);
  for (auto [result, donor] : llvm::enumerate(findDonors(function)))
    if (donor)
      held[*donor] = result;
  addArgument(pointer, /*isSizing=*/true);
  if (access && access != "writes")
    prepacked = addArgument(pointer, /*isSizing=*/true);
  unsigned inputCount = 0;
  for (unsigned index : llvm::seq(oldCount)) {
    Value argument = body.getArgument(index);
    auto fingerprint = function.getArgAttrOfType<IntegerAttr>(index, key);
    argument.replaceAllUsesWith(
        fingerprint && prepacked
            ? readPrepacked(argument.getType(), fingerprint)
            : readInput(argument.getType(), inputCount++, held[index]));
  }

  Operation *terminator = body.getTerminator();
  builder.setInsertionPoint(terminator);
  builder.setLoc(terminator->getLoc());
  if (access && access == "writes")
    prepacked = addArgument(pointer);
  for (auto [index, result] : llvm::enumerate(terminator->getOperands())) {
    auto fingerprint = function.getResultAttrOfType<IntegerAttr>(index, key);
    if (fingerprint && prepacked)
      writePrepacked(result, fingerprint);
    else if (donated.contains(index))
      checkOutput(result, index, donated[index].sizes);
    else
      writeOutput(result, index);
  }
  // The other outputs may be copies of what these overwrite.
  Assignment assignment(builder);
  for (auto [index, result] : llvm::enumerate(terminator->getOperands()))
    if (auto found = donated.find(index); found != donated.end())
      assignment.add(result, found->second.addresses,
                     getExtents(builder, getLogicalShape(result.getType()),
                                found->second.sizes));
  assignment.emit();
  checkOverlap();
  terminator->setOperands(outputExtents);
  body.eraseArguments(0, oldCount);
  function.setFunctionType(builder.getFunctionType(
      body.getArgumentTypes(), terminator->getOperandTypes()));
  function.setAllArgAttrs(argumentAttrs);
  function.removeResAttrsAttr();
  function->removeAttr(key);
  function->setAttr(QntDialect::entryAttrName, builder.getUnitAttr());
}

namespace {
struct ApplyCallingConventionPass
    : qnt::impl::ApplyCallingConventionPassBase<ApplyCallingConventionPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTableCollection tables;
    SymbolUserMap users(tables, getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.isExternal() || function->hasAttr(QntDialect::entryAttrName))
        continue;
      if (!function.getBody().hasOneBlock() || !users.useEmpty(function) ||
          !isa<func::ReturnOp>(function.front().getTerminator()) ||
          !llvm::all_of(
              function.getArgumentTypes(),
              [](Type type) { return isPassable(type) || isBuffer(type); }) ||
          !llvm::all_of(function.getResultTypes(), isPassable)) {
        function.emitOpError("can't take the calling convention; run --inline "
                             "and --qnt-check-program first");
        return signalPassFailure();
      }
      Rewriter(function, getMemory(function)).run();
    }
  }
};
} // namespace
