//===- Values.cpp - Between codes and the floats they stand for -----------===//

#include "Values.h"

#include "Format/Panels.h"
#include "Views.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/xxhash.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

Expr qnt::decodeZero(Expr zero, const Scheme &scheme) {
  return scheme.mode == ModeKind::ZeroPoint
             ? zero.to(zero.getEmitter().f32)
             : decodeFloat(zero, scheme.getZerosKind());
}

FloatTable::FloatTable(Emitter &e, ArrayRef<float> entries) : entries(entries) {
  if (!e.target.isPortable &&
      entries.size() <= (e.target.prefersTablesInMemory ? 4U : 16U))
    return;
  auto data = DenseElementsAttr::get(
      RankedTensorType::get(entries.size(), e.f32), entries);
  if (e.target.isPortable) {
    tensor = arith::ConstantOp::create(e, data);
    return;
  }
  auto type = MemRefType::get(entries.size(), e.f32);
  StringRef bytes(data.getRawData().data(), data.getRawData().size());
  std::string name = llvm::formatv("qnt.table.{0}.{1:x-}", entries.size(),
                                   llvm::xxh3_64bits(bytes));
  auto module = e.getBlock()->getParentOp()->getParentOfType<ModuleOp>();
  if (!module.lookupSymbol(name)) {
    OpBuilder top = OpBuilder::atBlockBegin(module.getBody());
    memref::GlobalOp::create(top, e.getLoc(), name, e.getStringAttr("private"),
                             type, data, /*constant=*/true, IntegerAttr());
  }
  memory = getPointer(e, memref::GetGlobalOp::create(e, type, name));
}

Expr FloatTable::lookup(Expr indices) const {
  Emitter &e = indices.getEmitter();
  if (matchPattern(indices.get(), m_Zero()))
    return e.constant(e.f32, entries[0], indices.lanes());
  if (tensor)
    return e.wrap(tensor::ExtractOp::create(
        e, tensor, indices.to(e.getIndexType()).get()));
  return memory ? memory.gather(indices)
                : e.target.lookup(e.floats(entries), indices);
}

/// The least `f32` that is nearer to entry `high` than to the lesser `low`.
static float findThreshold(ArrayRef<float> table, int low, int high) {
  double midpoint = (double(table[low]) + table[high]) / 2;
  auto threshold = float(midpoint);
  bool isOnLowSide =
      threshold < midpoint || (threshold == midpoint && low < high);
  return isOnLowSide ? std::nextafter(threshold, INFINITY) : threshold;
}

ValueCodec::ValueCodec(Emitter &e, const Scheme &scheme) : scheme(scheme) {
  SmallVector<float, 16> table = getValueTable(scheme);
  bool isLookup = scheme.mode == ModeKind::Lookup;
  if (isLookup ||
      (!table.empty() && int64_t(table.size()) <= 2 * e.target.lanes))
    decoded.emplace(e, table);
  if (!isLookup)
    return;

  SmallVector<int> order = llvm::to_vector(llvm::seq<int>(table.size()));
  llvm::sort(order, [&](int a, int b) {
    return std::pair(table[a], a) < std::pair(table[b], b);
  });
  order.erase(
      llvm::unique(order, [&](int a, int b) { return table[a] == table[b]; }),
      order.end());
  // Nothing reaches a NaN, so duplicates' places at the end are never chosen.
  SmallVector<float> limits(table.size(), NAN), codes(table.size(), 0);
  for (auto [rank, code] : llvm::enumerate(order)) {
    codes[rank] = float(code);
    if (rank > 0)
      limits[rank] = findThreshold(table, order[rank - 1], code);
  }
  for (size_t step = table.size() / 2; step > 0; step /= 2) {
    SmallVector<float> level(table.size() / 2, 0);
    for (size_t rank = 0; rank < table.size(); rank += 2 * step)
      level[rank / 2] = limits[rank + step];
    thresholds.emplace_back(e, level);
  }
  if (!llvm::equal(order, llvm::seq<int>(table.size())))
    sortedCodes.emplace(e, codes);
  else if (e.target.shufflesBytes && table.size() == 16)
    buckets = Buckets::of(ArrayRef(limits).drop_front());
}

Expr ValueCodec::findNearestEntry(Expr values) const {
  Emitter &e = values.getEmitter();
  Expr rank = e.constant(e.i32, 0, values.lanes());
  // Until the last step this is half the rank, which keeps the tables small.
  size_t step = scheme.table.size() / 4;
  for (const FloatTable &level : thresholds) {
    Expr isAbove = values >= level.lookup(rank);
    if (step == 0)
      rank = rank + rank;
    rank = select(isAbove, rank | std::max<size_t>(step, 1), rank);
    step /= 2;
  }
  return sortedCodes ? sortedCodes->lookup(rank).to(e.i32) : rank;
}

Expr ValueCodec::divide(Expr values, Parameters wellScaled) const {
  Emitter &e = values.getEmitter();
  if (scheme.scale == ScaleKind::UE8M0 && !scheme.hasGlobal())
    return values * wellScaled.reciprocal;
  // A table may tell apart quotients so small that the remainder underflows.
  if (!e.target.dividesSlowly || scheme.mode == ModeKind::Lookup)
    return values / wellScaled.scale;
  // One correction by the exact remainder gives the rounded quotient. Working
  // with the remainder's negative keeps the sign of a zero.
  Expr estimate = values * wellScaled.reciprocal;
  Expr excess = fma(estimate, wellScaled.scale, values * -1);
  return fma(excess, wellScaled.reciprocal * -1, estimate);
}

Expr ValueCodec::encode(Expr values, Parameters parameters,
                        Rounding rounding) const {
  Emitter &e = values.getEmitter();
  const ValueInfo &info = scheme.getValueInfo();
  if (scheme.mode == ModeKind::Offset)
    values = values - parameters.zero;
  if (buckets && parameters.reciprocal &&
      values.lanes() == 4 * e.target.lanes) {
    Buckets::Found found = buckets->search(values, parameters.reciprocal);
    return e.choose(
        found.areCertain, [&] { return found.ranks; },
        [&] {
          return e.target.narrowToBytes(
              findNearestEntry(divide(values, parameters)), /*isSigned=*/false);
        });
  }
  Expr quotient;
  if (parameters.reciprocal) {
    quotient = divide(values, parameters);
  } else {
    Expr scale = parameters.scale, hasScale = abs(scale) > 0;
    if (info.floatKind && getFloatFormat(*info.floatKind).getNanBits() != 0)
      return select(hasScale,
                    encodeSaturating(values / scale, *info.floatKind, rounding),
                    0);
    // A NaN gives the code of +0, so it can stand in for a scale of zero.
    quotient = values / select(hasScale, scale, NAN);
    quotient = select(isNan(quotient), 0, quotient);
  }
  if (info.floatKind)
    return encodeNumber(quotient, *info.floatKind, rounding);
  if (scheme.mode == ModeKind::Lookup)
    return findNearestEntry(quotient);
  // Clamping to integers first rounds alike, and keeps the magnitude small.
  if (scheme.mode != ModeKind::ZeroPoint)
    return roundToInteger(min(max(quotient, info.min), info.max), rounding);
  Expr zero = parameters.zero;
  Expr clamped = min(max(quotient, info.min - zero), info.max - zero);
  return roundToInteger(clamped, rounding) + zero.to(e.i32);
}

Expr ValueCodec::decodeUnscaled(Expr codes) const {
  if (decoded)
    return decoded->lookup(codes);
  std::optional<ElementKind> kind = scheme.getValueInfo().floatKind;
  return kind ? decodeFloat(codes, *kind) : codes.to(codes.getEmitter().f32);
}

Expr ValueCodec::applyParameters(Expr values, Parameters parameters) const {
  if (scheme.mode == ModeKind::ZeroPoint)
    values = values - parameters.zero;
  values = values * parameters.scale;
  return scheme.mode == ModeKind::Offset ? values + parameters.zero : values;
}
