//===- Rules.cpp - Which schemes and shapes are valid ---------------------===//

#include "Rules.h"
#include "ShapeRules.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

static Error checkStore(const Scheme &scheme) {
  StringRef value = stringifyEnum(scheme.value);
  unsigned bits = scheme.getValueInfo().bits;
  if (scheme.store == StoreKind::Native && bits < 8)
    return makeError("store native holds 8-bit values, but {0} has {1} bits; "
                     "use packed_u32, or widened for one value a byte [V1]",
                     value, bits);
  if (scheme.store == StoreKind::PackedNative &&
      scheme.value != ValueKind::E2M1)
    return makeError("store packed_native holds pairs of e2m1, but the value "
                     "is {0}; use packed_u32 [V2]",
                     value);
  if (scheme.store == StoreKind::Widened && bits == 8)
    return makeError("store widened extends sub-byte values to a byte, but {0} "
                     "fills one already; use native [V3]",
                     value);
  if (scheme.store == StoreKind::PackedBase3 && scheme.value != ValueKind::Q2S)
    return makeError("store packed_base3 holds the three values of q2s, but "
                     "the value is {0}; use packed_u32 [V4]",
                     value);
  if (scheme.isPacked() && scheme.packedAxis >= 0)
    return makeError("packing axis {0} doesn't exist, because axes count from "
                     "the end; use an axis in the range -rank to -1 [V6]",
                     scheme.packedAxis);
  return Error::success();
}

static Error checkSuperBlocks(const Scheme &scheme) {
  auto rank = int64_t(std::max(scheme.block.size(), scheme.superBlock.size()));
  for (auto [block, super] : llvm::zip(scheme.getBlockExtents(rank),
                                       scheme.getSuperBlockExtents(rank)))
    if (super != wholeAxis && super % block != 0)
      return makeError("the super-blocks of level {0} cut through blocks; use "
                       "multiples of the block's extents, or * [V5]",
                       formatLevel(scheme));
  if (getIntegerInfo(scheme.scale) && !isSigned(scheme.globalScale))
    return makeError("integer scales can't be under {0}; give the super-blocks "
                     "scales of f32, f16 or bf16 [V7]",
                     stringifyEnum(scheme.globalScale));
  return Error::success();
}

static Error checkLevel(const Scheme &scheme) {
  for (int64_t extent :
       llvm::concat<const int64_t>(scheme.block, scheme.superBlock))
    if (extent < 1)
      return makeError("block extent {0} holds no values; use an extent of 1 "
                       "or more, or * for the whole axis [V5]",
                       extent);
  if (getIntegerInfo(scheme.scale) && !scheme.hasSuperBlocks())
    return makeError("scales of {0} are integers, which need a float above "
                     "them; use level super_block, or scale = f16 [V7]",
                     stringifyEnum(scheme.scale));
  if (!scheme.hasGlobal() && !scheme.hasSuperBlocks())
    return Error::success();
  if (getIntegerInfo(scheme.globalScale))
    return makeError("the second level of scale can't be integers of {0}; use "
                     "a float such as f16 [V7]",
                     stringifyEnum(scheme.globalScale));
  if (scheme.hasSuperBlocks())
    if (Error error = checkSuperBlocks(scheme);
        error || getIntegerInfo(scheme.scale))
      return error;
  auto getRange = [](ScaleKind kind) {
    return getFloatFormat(getElementKind(kind)).getMaxExponent();
  };
  if (getRange(scheme.globalScale) > getRange(scheme.scale))
    return Error::success();
  bool widerExists = getRange(scheme.scale) < getRange(ScaleKind::F32);
  return makeError(
      "a global scale of {0} has no more range than block scales of {1}, so it "
      "adds nothing; use {2}, or level block [V7]",
      stringifyEnum(scheme.globalScale), stringifyEnum(scheme.scale),
      widerExists ? "a wider global such as f32"
                  : "narrower block scales such as ue4m3 under a wider global");
}

static Error checkTable(const Scheme &scheme) {
  StringRef value = stringifyEnum(scheme.value);
  const ValueInfo &info = scheme.getValueInfo();
  if (!info.isUnsigned())
    return makeError("mode lookup indexes its table with unsigned codes, but "
                     "the value is {0}; use u8, u4, u2 or u1, or mode "
                     "symmetric [V8]",
                     value);
  if (scheme.table.size() != size_t(1) << info.bits)
    return makeError("the lookup table has {0} entries, but {1} has {2} codes; "
                     "give {2} entries [V8]",
                     scheme.table.size(), value, 1 << info.bits);
  for (auto [index, entry] : llvm::enumerate(scheme.table))
    if (!std::isfinite(entry))
      return makeError("entry {0} of the lookup table is no finite f32, so no "
                       "value is nearest to it; use finite entries [V8]",
                       index);
  if (scheme.getHalfRange() == 0)
    return makeError("the lookup table is all zero, so no scale can fit it; "
                     "use at least one nonzero entry [V8]");
  return Error::success();
}

static Error checkMode(const Scheme &scheme) {
  StringRef value = stringifyEnum(scheme.value);
  if (scheme.mode == ModeKind::Lookup)
    return checkTable(scheme);
  if (scheme.hasZeros() && scheme.getValueInfo().isFloat())
    return makeError("mode {0} shifts evenly spaced codes, but {1} is a float; "
                     "use mode symmetric, or an integer value [V8]",
                     stringifyEnum(scheme.mode), value);
  if (scheme.mode == ModeKind::Symmetric && scheme.getValueInfo().isUnsigned())
    return makeError("mode symmetric needs negative codes, but {0} is "
                     "unsigned; use mode zero_point, offset or lookup, or a "
                     "signed value [V8]",
                     value);
  if (scheme.mode != ModeKind::Offset)
    return Error::success();
  if (scheme.hasSuperBlocks())
    return scheme.hasIntegerOffsets() && !isSigned(scheme.scale) &&
                   scheme.getValueInfo().isUnsigned()
               ? Error::success()
               : makeError("in super-blocks, mode offset needs unsigned "
                           "integers for both values and scales; use a value "
                           "such as u4, and scale = u4, u6 or u8 [V8]");
  if (!isSigned(scheme.scale))
    return makeError("mode offset stores signed offsets in the scale's type, "
                     "but {0} is unsigned; use f32, f16 or bf16, or mode "
                     "zero_point [V8]",
                     stringifyEnum(scheme.scale));
  if (scheme.hasGlobal())
    return makeError("mode offset can't take a global scale, which wouldn't "
                     "apply to the offsets; use level block, or mode "
                     "zero_point [V8]");
  return Error::success();
}

Error qnt::checkScheme(const Scheme &scheme) {
  if (Error error = checkStore(scheme))
    return error;
  if (Error error = checkLevel(scheme))
    return error;
  return checkMode(scheme);
}

Error qnt::checkRank(const Scheme &scheme, int64_t rank) {
  if (size_t axes = std::max(scheme.block.size(), scheme.superBlock.size());
      int64_t(axes) > rank)
    return makeError("level {0} has {1} axes, but the tensor has rank {2}; use "
                     "at most {2} extents, or level tensor [V5]",
                     formatLevel(scheme), axes, rank);
  if (!scheme.isPacked() || scheme.packedAxis >= -rank)
    return Error::success();
  if (rank == 0)
    return makeError("a tensor of rank 0 has no axis to pack; use native or "
                     "widened [V6]");
  return makeError("packing axis {0} doesn't exist in a tensor of rank {1}; "
                   "use an axis in the range {2} to -1 [V6]",
                   scheme.packedAxis, rank, -rank);
}

static bool takesSignedMax(const Scheme &scheme) {
  return scheme.isSymmetricInteger() && !scheme.hasGlobal() &&
         isSigned(scheme.scale);
}

Error qnt::checkCalibration(const Scheme &scheme, Calibration calibration) {
  if (calibration == Calibration::Search)
    return scheme.level != LevelKind::Tensor &&
                   scheme.mode != ModeKind::ZeroPoint
               ? Error::success()
               : makeError("calibration search needs blocks, and no zero "
                           "points; use min_max [V8]");
  if (calibration != Calibration::MinMax && scheme.hasZeros())
    return makeError("calibration {0} finds a magnitude, but mode {1} needs "
                     "both ends of a range; use min_max, or mode symmetric "
                     "[V8]",
                     stringifyEnum(calibration), stringifyEnum(scheme.mode));
  if (calibration == Calibration::SignedMax && !takesSignedMax(scheme))
    return makeError("calibration signed_max needs symmetric integers, signed "
                     "scales and no global one; use min_max [V8]");
  if (calibration == Calibration::MxFloor && scheme.hasSuperBlocks())
    return makeError("calibration mx_floor gives powers of two, which "
                     "super-blocks don't keep; use min_max [V8]");
  if (calibration == Calibration::MxFloor && scheme.scale != ScaleKind::UE8M0)
    return makeError("calibration mx_floor gives powers of two, but the scale "
                     "type is {0}; use ue8m0, or min_max [V8]",
                     stringifyEnum(scheme.scale));
  return Error::success();
}

Error qnt::checkImportance(ArrayRef<int64_t> importance,
                           ArrayRef<int64_t> shape) {
  if (importance.size() <= shape.size() &&
      llvm::all_of_zip(importance, shape.take_back(importance.size()),
                       [](int64_t own, int64_t extent) {
                         return own == 1 || mayBeEqual(own, extent);
                       }))
    return Error::success();
  return makeError("expected importance that broadcasts to {0}, but got {1} "
                   "[V11]",
                   formatShape(shape), formatShape(importance));
}

Expected<Shape> qnt::inferRoutedShape(ArrayRef<int64_t> lhs,
                                      ArrayRef<int64_t> rhs,
                                      ArrayRef<int64_t> experts,
                                      bool transposeRhs) {
  if ((lhs.size() == 2 || lhs.size() == 3) && rhs.size() == 3 &&
      experts.size() == 2) {
    Shape left(lhs), right(rhs);
    StaticAlgebra algebra;
    Shape result = getRoutedShape(left, right, Shape(experts),
                                  MatrixAxes{transposeRhs}, algebra);
    if (algebra.fits)
      return result;
  }
  return makeError("expected rows of shape [M, K] or [M, T, K], weights {0} "
                   "and experts [M, T], but got {1}, {2} and {3} [V11]",
                   transposeRhs ? "[E, N, K]" : "[E, K, N]", formatShape(lhs),
                   formatShape(rhs), formatShape(experts));
}

Expected<Shape> qnt::inferMatmulShape(ArrayRef<int64_t> lhs,
                                      ArrayRef<int64_t> rhs,
                                      bool transposeRhs) {
  StringRef rhsForm = transposeRhs ? "[..., N, K]" : "[..., K, N]";
  if (lhs.size() < 2 || rhs.size() < 2)
    return makeError("expected operands of shape [..., M, K] and {0}, but got "
                     "{1} and {2}; give a vector a leading extent of 1 [V11]",
                     rhsForm, formatShape(lhs), formatShape(rhs));
  MatrixAxes axes{transposeRhs};
  int64_t kAxis = axes.getKAxis(int64_t(rhs.size()));
  int64_t columns = rhs[axes.getNAxis(int64_t(rhs.size()))];
  if (!mayBeEqual(lhs.back(), rhs[kAxis])) {
    Shape expected(rhs);
    expected[kAxis] = lhs.back();
    return makeError("the left side has K = {0}, so expected a right side {1} "
                     "of shape {2}, but got {3}{4} [V11]",
                     lhs.back(), rhsForm, formatShape(expected),
                     formatShape(rhs),
                     columns != lhs.back() ? ""
                     : transposeRhs        ? "; drop transpose_rhs"
                                           : "; add transpose_rhs");
  }

  StaticAlgebra algebra;
  Shape left(lhs), right(rhs);
  Shape result = getMatmulShape(left, right, axes, algebra);
  if (algebra.fits)
    return result;
  return makeError("expected batch extents that are equal or 1, but got shapes "
                   "{0} and {1} [V11]",
                   formatShape(lhs), formatShape(rhs));
}

Error qnt::checkUpdate(ArrayRef<int64_t> target, ArrayRef<int64_t> rows,
                       ArrayRef<int64_t> starts, int64_t axis) {
  if (axis < 0 || axis >= int64_t(target.size()))
    return makeError("axis {0} doesn't exist; expected 0 <= axis < {1}", axis,
                     target.size());
  if (starts.size() > (axis == 0 ? 0 : 1))
    return makeError("got starts of shape {0}; expected rank 0, or one start "
                     "for each entry of axis 0 if that isn't the axis [V11]",
                     formatShape(starts));
  StaticAlgebra algebra;
  algebra.fits = rows.size() == target.size();
  if (algebra.fits)
    checkUpdateShapes(Shape(target), Shape(rows), Shape(starts), axis, algebra);
  if (algebra.fits &&
      (target[axis] == dynamicExtent || rows[axis] <= target[axis]))
    return Error::success();
  return makeError("can't write rows of shape {0} into {1} at starts of shape "
                   "{2}; expected the target's extents, or less along axis {3} "
                   "[V11]",
                   formatShape(rows), formatShape(target), formatShape(starts),
                   axis);
}

Error qnt::checkRowsAreApart(const Scheme &scheme, int64_t rank, int64_t axis,
                             bool hasOwnStarts) {
  for (int64_t apart : {axis, hasOwnStarts ? 0 : axis}) {
    if (scheme.getUnitExtents(rank)[apart] != 1)
      return makeError("can't write single rows, because the store packs axis "
                       "{0}; pack another axis [V13]",
                       apart);
    if (scheme.getParameterBits() && apart == rank - 1)
      return makeError("can't write single rows, because integer scales are "
                       "packed along axis {0}; use float scales [V13]",
                       apart);
    if (scheme.level != LevelKind::Tensor &&
        (scheme.getBlockExtents(rank)[apart] != 1 ||
         scheme.getSuperBlockExtents(rank)[apart] != 1))
      return makeError("can't write single rows, because blocks of level {0} "
                       "span axis {1}; give them an extent of 1 there, or use "
                       "level tensor [V13]",
                       formatLevel(scheme), apart);
  }
  return Error::success();
}

Expected<Shape> qnt::inferAttentionShape(AttentionShapes<Shape> shapes) {
  std::string given = llvm::formatv(
      "queries {0}, keys {1} and values {2}", formatShape(shapes.queries),
      formatShape(shapes.keys), formatShape(shapes.values));
  auto infer = [](AttentionShapes<Shape> &all) {
    StaticAlgebra algebra;
    Shape result = all.inferResult(algebra);
    return algebra.fits ? std::optional(result) : std::nullopt;
  };
  AttentionShapes<Shape> bare{
      shapes.queries, shapes.keys, shapes.values, {}, {}, {}};
  if (bare.queries.size() != 4 || bare.keys.size() != 4 ||
      bare.values.size() != 4 || !infer(bare))
    return makeError("got {0}; expected [B, H, T, D], [B, G, S, D] and "
                     "[B, G, S, E] [V11]",
                     given);
  int64_t heads = bare.queries[1], groups = bare.keys[1];
  if (groups == 0 || (groups > 0 && heads > 0 && heads % groups != 0))
    return makeError("got {0}; expected G, the keys' extent 1, to divide H, "
                     "the queries' [V11]",
                     given);
  if (shapes.lengths.size() <= 1 && shapes.sinks.size() <= 1 &&
      shapes.mask.size() <= 4)
    if (std::optional<Shape> result = infer(shapes))
      return *result;
  for (auto [name, shape] : {std::pair("lengths", &shapes.lengths),
                             {"mask", &shapes.mask},
                             {"sinks", &shapes.sinks}})
    if (!shape->empty())
      given += llvm::formatv(", {0} {1}", name, formatShape(*shape));
  return makeError("got {0}; expected lengths of [B] or of rank 0, a mask that "
                   "broadcasts to [B, H, T, S], and sinks of [H] [V11]",
                   given);
}
