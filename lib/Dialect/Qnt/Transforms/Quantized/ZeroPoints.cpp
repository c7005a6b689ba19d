//===- ZeroPoints.cpp - Products of codes that have zero points -----------===//

#include "ZeroPoints.h"

#include "CodeFormula.h"
#include "Dialect/Qnt/Transforms/Folding.h"
#include "Format/Panels.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

static QuantizedTensorType getQuantizedType(Value quantized) {
  return cast<QuantizedTensorType>(quantized.getType());
}

bool qnt::isUniformAlong(Value quantized, size_t fromEnd) {
  int64_t block =
              getBlockExtent(getQuantizedType(quantized).getScheme(), fromEnd),
          extent =
              getQuantizedType(quantized).getShape().drop_back(fromEnd).back();
  return block == wholeAxis || (extent != dynamicExtent && block >= extent);
}

namespace {
/// One side, as the product's positions see it.
struct Factor {
  Factor(const CodeProduct &product, bool isLeft);

  const Scheme &getScheme() const {
    return getQuantizedType(whole).getScheme();
  }
  Term getPlane(size_t index) const {
    return findInPlane(planes[index], whole.getType(), map);
  }
  /// The same codes without zero points, and perhaps with scales of 1.
  Value makeSymmetric(bool keepsScales) const;
  /// The sums along K of a tensor of this side's shape.
  Term sum(Value tensor) const;

  const CodeProduct &product;
  ImplicitLocOpBuilder &builder;
  bool isLeft;
  Value whole;
  size_t kAxis;
  SmallVector<Value> planes;
  /// To the side's first element along K.
  AffineMap map;
};
} // namespace

Factor::Factor(const CodeProduct &product, bool isLeft)
    : product(product), builder(product.builder), isLeft(isLeft),
      whole(isLeft ? product.lhs : product.rhs),
      kAxis(getQuantizedType(whole).getRank() -
            (isLeft || product.transposes ? 1 : 2)),
      planes(DisassembleOp::create(builder, whole).getResults()) {
  int64_t rank = product.type.getRank();
  SmallVector<AffineExpr> places;
  for (int64_t axis :
       llvm::seq(rank - getQuantizedType(whole).getRank(), rank - 2))
    places.push_back(builder.getAffineDimExpr(axis));
  places.push_back(builder.getAffineDimExpr(rank - 1 - isLeft));
  places.insert(places.begin() + kAxis, builder.getAffineConstantExpr(0));
  map = AffineMap::get(rank, 0, places, builder.getContext());
}

Value Factor::makeSymmetric(bool keepsScales) const {
  Scheme scheme = getScheme();
  if (!scheme.hasZeros())
    return whole;
  scheme.mode = ModeKind::Symmetric;
  Value scales = planes[1];
  if (!keepsScales) {
    scheme.level = LevelKind::Tensor;
    scales = arith::ConstantOp::create(
        builder, builder.getOneAttr(
                     RankedTensorType::get({}, getElementTypeOrSelf(scales))));
  }
  ArrayRef<int64_t> shape = getQuantizedType(whole).getShape();
  return AssembleOp::create(
      builder,
      QuantizedTensorType::get(shape,
                               getQuantizedType(whole).getExpressedType(),
                               scheme.normalize()),
      ValueRange{planes[0], scales},
      getDynamic(shape, getExtents(builder, planes[0])));
}

static MatmulOp createMatmul(ImplicitLocOpBuilder &builder,
                             ArrayRef<int64_t> shape, Value lhs, Value rhs,
                             bool transposes) {
  return MatmulOp::create(
      builder, RankedTensorType::get(shape, builder.getF32Type()), lhs, rhs,
      transposes ? builder.getUnitAttr() : UnitAttr(), nullptr, nullptr,
      nullptr);
}

Term Factor::sum(Value tensor) const {
  Shape shape(getQuantizedType(whole).getShape());
  auto line = RankedTensorType::get({1, shape[kAxis]}, builder.getF32Type());
  Value ones = builder.createOrFold<tensor::SplatOp>(
      arith::ConstantOp::create(builder, builder.getF32FloatAttr(1)), line,
      getDynamic(shape[kAxis], getExtents(builder, planes[0])[kAxis]));
  // The left side's sums are a column, and the right side's a row.
  auto axes = llvm::to_vector(llvm::seq<unsigned>(shape.size()));
  shape[kAxis] = 1;
  if (!isLeft && product.transposes) {
    std::swap(shape.end()[-1], shape.end()[-2]);
    std::swap(axes.end()[-1], axes.end()[-2]);
  }
  MatmulOp sums =
      isLeft ? createMatmul(builder, shape, tensor, ones, true)
             : createMatmul(builder, shape, ones, tensor, product.transposes);
  sums->setAttr(foldsAttrName, builder.getUnitAttr());
  return {sums, map.getSubMap(axes)};
}

Value CodeProduct::multiplyFloats() const {
  SchemeAttr scheme = getSchemeAttr(lhs.getType());
  if (!scheme || !scheme.getValue().hasZeros()) {
    Value product =
        createMatmul(builder, type.getShape(), lhs, rhs, transposes);
    product.setType(type);
    return product;
  }
  Factor left(*this, true), right(*this, false);
  Term sums = right.sum(rhs);
  Value product =
      createMatmul(builder, type.getShape(),
                   left.makeSymmetric(/*keepsScales=*/true), rhs, transposes);
  TermBuilder body(builder, product);
  ArithBuilder math(body, body.getLoc());
  Type f32 = builder.getF32Type();
  Value zero = body.read(left.getPlane(2), f32);
  zero = math.mul(zero, body.read(left.getPlane(1), f32));
  Value excess = math.mul(zero, body.read(sums));
  return body.finish(convertScalarToDtype(
      body, body.getLoc(), math.sub(body.read(Term::of(product)), excess),
      type.getElementType(), /*isUnsignedCast=*/false));
}

/// The stretch of K from `first` on, of a tensor with one scale.
static Value takeStretch(ImplicitLocOpBuilder &builder, Value side, size_t axis,
                         int64_t first, int64_t length) {
  SmallVector<OpFoldResult> sizes =
                                getAsOpFoldResult(getExtents(builder, side)),
                            offsets(sizes.size(), builder.getIndexAttr(0)),
                            steps(sizes.size(), builder.getIndexAttr(1));
  if (isConstantIntValue(sizes[axis], length))
    return side;
  offsets[axis] = builder.getIndexAttr(first);
  sizes[axis] = builder.getIndexAttr(length);
  return SliceOp::create(builder, side, offsets, sizes, steps);
}

Value CodeProduct::multiplyIntegers(std::array<Value, 2> shifts,
                                    bool isExact) const {
  Factor sides[] = {{*this, true}, {*this, false}};
  Value codes[2];
  // The greatest magnitudes of a product of codes, and of one of values.
  int64_t term = 1;
  double value = 1;
  for (auto [side, own, shift] : llvm::zip(sides, codes, shifts)) {
    own = side.makeSymmetric(/*keepsScales=*/false);
    auto magnitude = int64_t(-side.getScheme().getValueInfo().min);
    term *= magnitude;
    if (side.getScheme().hasZeros())
      magnitude += ranges.find(side.planes[2]).getMagnitude();
    value *=
        double(magnitude + (shift ? ranges.find(shift).getMagnitude() : 0));
  }
  int64_t sizeK = getQuantizedType(lhs).getShape().back(),
          longest = (1 << 24) / term;
  SmallVector<Value> products;
  if (!isExact || sizeK <= longest)
    products = {
        createMatmul(builder, type.getShape(), codes[0], codes[1], transposes)};
  else
    for (int64_t first = 0; first < sizeK; first += longest) {
      int64_t length = std::min(longest, sizeK - first);
      Value left =
          takeStretch(builder, codes[0], sides[0].kAxis, first, length);
      products.push_back(createMatmul(
          builder, type.getShape(), left,
          takeStretch(builder, codes[1], sides[1].kAxis, first, length),
          transposes));
    }

  // Narrower lanes are faster, and wrap around as the op's own sum would.
  bool isShort =
      sizeK != dynamicExtent &&
      double(sizeK) *
              (type.getElementTypeBitWidth() <= 32 ? double(term) : value) <=
          INT32_MAX;
  Type integer = builder.getIntegerType(isShort ? 32 : 64);
  TermBuilder body(builder, products[0]);
  ArithBuilder math(body, body.getLoc());
  Value total, zeros[2];
  auto addTo = [&](Value &sum, Term part) {
    Value next = body.read(part, integer);
    sum = sum ? math.add(sum, next) : next;
  };
  for (Value product : products)
    addTo(total, Term::of(product));
  for (size_t index : {0, 1}) {
    if (sides[index].getScheme().hasZeros())
      addTo(zeros[index], sides[index].getPlane(2));
    if (shifts[index])
      addTo(zeros[index], {shifts[index], sides[index].map.getSubMap({})});
    if (!zeros[index])
      continue;
    // Before the products, whose epilogue reads it.
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(products[0].getDefiningOp());
    Value sums = body.read(sides[1 - index].sum(codes[1 - index]), integer);
    total = math.sub(total, math.mul(zeros[index], sums));
  }
  if (zeros[0] && zeros[1]) {
    Value count = builder.createOrFold<arith::IndexCastOp>(
        integer, getExtents(builder, sides[0].planes[0]).back());
    total = math.add(total, math.mul(count, math.mul(zeros[0], zeros[1])));
  }
  return body.finish(convertScalarToDtype(body, body.getLoc(), total,
                                          type.getElementType(),
                                          /*isUnsignedCast=*/false));
}
