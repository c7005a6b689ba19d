//===- Matmul.cpp - Matmul as a linalg contraction ------------------------===//

#include "Generics.h"
#include "Kernel/Ops/Matmul/Product.h"

using namespace mlir;
using namespace mlir::qnt;

/// A side's position, from the result's and one along K.
static Exprs locate(const TensorReader &side, ArrayRef<Expr> result,
                    Exprs matrix, bool mayBroadcast = true) {
  ArrayRef<Expr> batch = ArrayRef(side.extents).drop_back(2);
  Exprs position(result.drop_back(2).take_back(batch.size()));
  for (auto [at, extent] : llvm::zip(position, batch))
    if (mayBroadcast)
      at = select(equal(extent, 1), 0, at);
  llvm::append_range(position, matrix);
  return position;
}

/// The side's values or codes, with each batch axis that it has at the result's
/// extent, and their indexing map. `matrix` numbers its last two loops.
static std::pair<Value, AffineMap> decode(const TensorReader &side,
                                          ArrayRef<Expr> result,
                                          std::array<size_t, 2> matrix,
                                          bool asCodes, bool mayBroadcast) {
  Emitter &e = side.e;
  size_t batchAxes = side.extents.size() - 2;
  Exprs shape(result.drop_back(2).take_back(batchAxes));
  shape.append(side.extents.end() - 2, side.extents.end());
  Value decoded =
      Generic{e, shape, {asCodes ? e.i32 : e.f32}}.emit([&](const Exprs &at) {
        Exprs position =
            locate(side, at, Exprs(at.end() - 2, at.end()), mayBroadcast);
        return asCodes ? side.readCode(position) : side.read(position);
      });
  auto loops = llvm::to_vector(
      llvm::seq<unsigned>(result.size() - 2 - batchAxes, result.size() - 2));
  llvm::append_range(loops, matrix);
  return {decoded, AffineMap::getMultiDimMapWithTargets(result.size() + 1,
                                                        loops, e.getContext())};
}

/// Each term decodes its own weight, so that no expert is copied.
static Tensors lowerRouted(StorageMatmulOp op, const TensorReader &lhs,
                           const TensorReader &rhs) {
  Emitter &e = lhs.e;
  Expr experts = rhs.extents[0];
  if (!op.getLenient())
    requireInRange(e, op.getExperts(), experts, "an index");
  bool hidesNans = rhs.scheme && rhs.scheme->isTernary() && !lhs.scheme;
  Generic product{
      e, getExtents(e, op.getExtents()), {e.f32}, {lhs.extents.back()}};
  auto addTerm = [&](const Exprs &at, const Exprs &, const Exprs &sofar) {
    Expr expert = readElement(e, op.getExperts(), {at[0], at[1]}).to(e.i64);
    Exprs left(at.begin(), at.begin() + lhs.extents.size() - 1),
        right = {expert, at[2], at[3]};
    left.push_back(at[3]);
    if (!op.getTransposeRhs())
      std::swap(right[1], right[2]);
    auto add = [&] {
      Expr weight = rhs.read(right), term = lhs.read(left) * weight;
      return sofar[0] + (hidesNans ? select(equal(weight, 0), 0, term) : term);
    };
    return Exprs{op.getLenient() ? e.choose((expert >= 0) & (expert < experts),
                                            add, [&] { return sofar[0]; })
                                 : add()};
  };
  Value sums = product.emit(addTerm, e.constant(e.f32, 0))[0];
  Generic result = Generic::like(e, op.getOutputs());
  return {result.emit([&](const Exprs &at) {
    return castFloat(readElement(e, sums, at), getKind(result.elements[0]));
  })};
}

Tensors qnt::lowerToGenerics(Emitter &e, StorageMatmulOp op) {
  TensorReader lhs(e, op.getLhs(), getSchemeOrNull(op.getLhsSchemeAttr()),
                   getExtents(e, op.getLhsExtents()));
  TensorReader rhs(e, op.getRhs(), getSchemeOrNull(op.getRhsSchemeAttr()),
                   getExtents(e, op.getRhsExtents()));
  if (op.getExperts())
    return lowerRouted(op, lhs, rhs);
  Exprs shape = getExtents(e, op.getExtents());
  Expr sizeK = lhs.extents.back();
  bool transposes = op.getTransposeRhs();
  SumPlan plan(lhs.scheme, rhs.scheme, transposes,
               sizeK.getConstant().value_or(dynamicExtent));
  // Where no scale changes along K, integers are summed exactly.
  bool asCodes = plan.sumsIntegers && plan.segment == wholeAxis &&
                 sizeK.getConstant() != 0;
  bool hidesNans = rhs.scheme && rhs.scheme->isTernary() && !lhs.scheme;

  size_t k = shape.size(), n = k - 1, m = k - 2;
  Generic product{e, shape, {asCodes ? e.i64 : e.f32}, {sizeK}};
  product.inputs = {decode(lhs, shape, {m, k}, asCodes, rhs.extents.size() > 2),
                    decode(rhs, shape, {transposes ? n : k, transposes ? k : n},
                           asCodes, lhs.extents.size() > 2)};
  Type sum = product.elements[0];
  Value sums = product.emit(
      [&](const Exprs &, const Exprs &sides, const Exprs &sofar) {
        Expr term = sides[0].to(sum) * sides[1].to(sum);
        return Exprs{sofar[0] +
                     (hidesNans ? select(equal(sides[1], 0), 0, term) : term)};
      },
      e.constant(sum, 0))[0];

  Generic result = Generic::like(e, op.getOutputs());
  result.inputs = {{sums, e.getMultiDimIdentityMap(shape.size())}};
  auto finish = [&](const Exprs &at, const Exprs &given, const Exprs &) {
    Expr value = given[0].to(e.f32), zero = e.index(0);
    if (asCodes)
      value =
          value * (lhs.readParameters(locate(lhs, at, {at[m], zero})).scale *
                   rhs.readParameters(locate(rhs, at,
                                             transposes ? Exprs{at[n], zero}
                                                        : Exprs{zero, at[n]}))
                       .scale) +
          0;
    return Exprs{castFloat(value, getKind(result.elements[0]))};
  };
  return result.emit(finish);
}
