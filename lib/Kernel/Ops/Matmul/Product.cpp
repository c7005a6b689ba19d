//===- Product.cpp - The shape and the result of any matmul ---------------===//

#include "Product.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qnt;

SumPlan::SumPlan(const Scheme *lhs, const Scheme *rhs, bool transposeRhs,
                 int64_t sizeK) {
  if (!lhs || !rhs || !lhs->isSymmetricInteger() ||
      !rhs->isSymmetricInteger()) {
    reason = "not both sides are symmetric integers";
    return;
  }
  int64_t length = getSegmentLength(getBlockExtent(*lhs, 0),
                                    getBlockExtent(*rhs, !transposeRhs), sizeK);
  sumsIntegers = length >= shortestSegment;
  if (sumsIntegers)
    segment = length;
  else
    reason = "a scale changes within every 16 elements of K";
}

Product::Product(Emitter &e, StorageMatmulOp op)
    : e(e), lhsExtents(getExtents(e, op.getLhsExtents())),
      result(e, op.getOutputs().front(), getExtents(e, op.getExtents())) {
  Exprs rhsExtents = getExtents(e, op.getRhsExtents());
  rhsBatchExtents.assign(rhsExtents.begin(), rhsExtents.end() - 2);
  // Rows of every batch share the weights, unless those have batches too.
  ArrayRef<Expr> lines = ArrayRef(result.extents).drop_back();
  size_t batchAxes = rhsBatchExtents.empty() ? 0 : lines.size() - 1;
  batches = product(e, lines.take_front(batchAxes));
  rows = product(e, lines.drop_front(batchAxes));
  if (op.getExperts()) {
    routes.emplace(e, op);
    batches = routes->mostGroups;
    rows = routes->capacity;
  }
  isPaired = op.getPaired();
  columns = result.extents.back() * (isPaired ? 2 : 1);
  sizeK = lhsExtents.back();
  productKind = result.kind;
  if (op.getBody().empty())
    return;
  epilogue.emplace(e, op, result.extents);
  productKind = getKind(op.getBody().getArgument(0).getType());
}

void Product::assumeOneRow() {
  batches = rows = e.index(1);
  for (Exprs *extents : {&lhsExtents, &result.extents})
    std::fill(extents->begin(), extents->end() - 1, rows);
}

void Product::ifUsed(Expr batch, Expr row, function_ref<void()> body) const {
  if (routes && routes->haveTable())
    return e.when(row < countRows(batch), body);
  body();
}

Expr Product::findResultLine(Expr batch, Expr row) const {
  return routes ? routes->findSlot(batch, row) : batch * rows + row;
}

Exprs Product::broadcast(Expr batch, ArrayRef<Expr> operandBatch) const {
  Exprs all = delinearize(batch, ArrayRef(result.extents).drop_back(2));
  Exprs position(all.end() - operandBatch.size(), all.end());
  for (auto [at, extent] : llvm::zip_equal(position, operandBatch))
    at = select(equal(extent, 1), 0, at);
  return position;
}

Exprs Product::getLhsLine(Expr batch, Expr row) const {
  if (routes)
    return routes->getLhsLine(routes->findSlot(batch, row));
  ArrayRef<Expr> extents = lhsExtents;
  if (rhsBatchExtents.empty())
    return delinearize(row, extents.drop_back());
  Exprs line = broadcast(batch, extents.drop_back(2));
  line.push_back(row);
  return line;
}

Exprs Product::getRhsBatch(Expr batch) const {
  if (routes)
    return {routes->findExpert(batch)};
  return rhsBatchExtents.empty() ? Exprs() : broadcast(batch, rhsBatchExtents);
}

void Product::storeColumns(Expr batch, Expr row, Expr column, Expr values,
                           Expr count) const {
  storeRounded(batch, row, column, castFloat(values, productKind), count);
}

void Product::storeRounded(Expr batch, Expr row, Expr column, Expr values,
                           Expr count) const {
  ifUsed(batch, row,
         [&] { storeLine(findResultLine(batch, row), column, values, count); });
}

void Product::storeZeros(Schedule &schedule, Expr isEmpty) const {
  bool isLenient = routes && routes->isLenient;
  if (isEmpty.getConstant() == 0 && !isLenient)
    return;
  Expr lines = product(e, ArrayRef(result.extents).drop_back());
  schedule.forEachPlainRun(
      {isLenient ? lines : select(isEmpty, lines, 0), columns},
      isPaired ? 2 : 1, [&](const Run &run) {
        Expr line = run.position[0];
        e.when(isLenient ? isEmpty | ~routes->hasExpert(line)
                         : e.constant(e.getI1Type(), 1),
               [&] {
                 storeLine(
                     line, run.getColumn(),
                     castFloat(e.constant(e.f32, 0, run.lanes), productKind),
                     run.count);
               });
      });
}

void Product::storeLine(Expr line, Expr column, Expr values, Expr count) const {
  Exprs products = {values};
  if (isPaired) {
    int64_t half = values.lanes() / 2;
    products = {values.slice(0, half, 2), values.slice(1, half, 2)};
    column = column / 2;
    count = max(count, 0) / 2;
  }
  Pointer first = result.data + (line * result.extents.back() + column);
  if (!epilogue)
    return first.store(values, count);
  Run run{delinearize(line, ArrayRef(result.extents).drop_back()),
          products[0].lanes(), count, 1};
  run.position.push_back(column);
  first.store(epilogue->compute(run, run.position.size() - 1, products)[0],
              count);
}

SmallVector<Pointer> Product::locateEpilogueInputs(Expr batch, Expr row,
                                                   Expr column) const {
  if (!epilogue)
    return {};
  Exprs position = delinearize(findResultLine(batch, row),
                               ArrayRef(result.extents).drop_back());
  position.push_back(column / (isPaired ? 2 : 1));
  return epilogue->locateInputs(position, /*onlyShared=*/false);
}

DecodedMatmul::DecodedMatmul(Emitter &e, StorageMatmulOp op)
    : Product(e, op),
      lhs(e, op.getLhs(), getSchemeOrNull(op.getLhsSchemeAttr()), lhsExtents),
      rhs(e, op.getRhs(), getSchemeOrNull(op.getRhsSchemeAttr()),
          getExtents(e, op.getRhsExtents())),
      transposeRhs(op.getTransposeRhs()),
      plan(getSchemeOrNull(op.getLhsSchemeAttr()),
           getSchemeOrNull(op.getRhsSchemeAttr()), transposeRhs,
           sizeK.getConstant().value_or(dynamicExtent)) {}

/// What chunks start afresh after.
int64_t DecodedMatmul::getSpan(int64_t longest, bool join) const {
  if (plan.segment == wholeAxis)
    return longest;
  return join && plan.segment < longest ? longest / plan.segment * plan.segment
                                        : plan.segment;
}

Expr DecodedMatmul::countChunks(int64_t longest, bool join) const {
  int64_t span = getSpan(longest, join);
  return sizeK / span * llvm::divideCeil(span, longest) +
         ceilDiv(sizeK % span, longest);
}

DecodedMatmul::Chunk DecodedMatmul::getChunk(Expr index, int64_t longest,
                                             bool join) const {
  int64_t span = getSpan(longest, join);
  int64_t perSpan = llvm::divideCeil(span, longest);
  Expr start = index / perSpan * span;
  Expr begin = start + index % perSpan * longest;
  return {begin, min(min(begin + longest, start + span), sizeK)};
}

Run DecodedMatmul::getRun(Exprs line, Expr column, Expr end, int64_t lanes,
                          int64_t longest) const {
  int64_t alignment = std::gcd(lanes, longest);
  if (plan.segment != wholeAxis)
    alignment = std::gcd(alignment, plan.segment);
  line.push_back(column);
  bool isFull =
      alignment == lanes && sizeK.getConstant().value_or(1) % lanes == 0;
  return {std::move(line), lanes, isFull ? e.index(lanes) : end - column,
          alignment};
}

Expr DecodedMatmul::load(const SourceView &side, const Run &run) const {
  if (!side.quantized)
    return side.load(run);
  return run.fillTail(plan.sumsIntegers
                          ? side.quantized->codes.load(run, e.i32).to(e.f32)
                          : side.load(run),
                      0);
}

Expr DecodedMatmul::loadScale(const SourceView &side, const Run &run) const {
  return plan.sumsIntegers && side.quantized
             ? side.quantized->parameters.load(run).scale
             : e.constant(e.f32, 1);
}

Expr DecodedMatmul::loadScale(const SourceView &side, Exprs line,
                              Expr column) const {
  line.push_back(column);
  return loadScale(side, {std::move(line), 1, e.index(1), 1});
}
