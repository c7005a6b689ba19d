//===- AttentionToStorage.cpp - Lowering attention ------------------------===//

#include "BodyBuilder.h"
#include "Dialect/Host/HostOps.h"
#include "Dialect/Qnt/IR/Attention.h"
#include "Lowerings.h"

using namespace mlir;
using namespace mlir::qnt;

static AttentionShapes<Extents> checkShapes(StorageBuilder &builder,
                                            AttentionOp op, Extents &result) {
  auto shapes = getAttentionShapes<Extents>(
      op, [&](Value operand) { return getExtents(builder, operand); });
  ValueAlgebra algebra{builder, builder.describe("")};
  result = builder.refine(shapes.inferResult(algebra), op.getType().getShape(),
                          "the result");
  Value groups = shapes.keys[1], one = builder.getIndex(1);
  require(builder, builder.describe("G of the keys must be at least"),
          arith::CmpIPredicate::sge, groups, one);
  requireEqual(
      builder, builder.describe("H of the queries, modulo G,"),
      builder.createOrFold<arith::RemUIOp>(
          result[1], builder.createOrFold<arith::MaxUIOp>(groups, one)),
      builder.getIndex(0));
  if (op.getMask())
    shapes.mask.insert(shapes.mask.begin(), 4 - shapes.mask.size(), one);
  return shapes;
}

AttentionOp qnt::findTransposedAttention(PermuteOp op) {
  auto attention = op.getSource().getDefiningOp<AttentionOp>();
  bool fuses = attention && op.getAxes() == ArrayRef<int64_t>{0, 2, 1, 3} &&
               getElementUses(attention).size() == 1;
  return fuses ? attention : nullptr;
}

void qnt::lowerAttention(AttentionOp op, bool fuses) {
  StorageBuilder builder(op);
  Extents result;
  AttentionShapes<Extents> shapes = checkShapes(builder, op, result);
  Value isBad;
  if (op.getLengths() && !op.getLenient())
    isBad = checkIndices(
        builder, op.getLengths(),
        ValueAlgebra{builder}.add(shapes.keys[2], builder.getIndex(1)),
        QNT_RT_LENGTH);

  // Each thread of a GPU would compute a whole query again.
  BodyBuilder body(builder, {result[0], result[1], result[2], shapes.keys[3]});
  bool computesQueries = fuses && getMemory(op) == QNT_HOST;
  if (computesQueries)
    body.yield(body.read(op.getQueries(), body.getLoops()));
  SmallVector<OpOperand *> uses = getElementUses(op);
  auto permute = fuses && uses.size() == 1
                     ? dyn_cast<PermuteOp>(uses[0]->getOwner())
                     : nullptr;
  bool transposes = permute && findTransposedAttention(permute);
  Extents shape = result;
  if (transposes)
    std::swap(shape[1], shape[2]);

  Values keys = builder.getParts(op.getKeys()),
         values = builder.getParts(op.getValues());
  Value output = builder.allocate(shape, op.getType().getElementType());
  output = builder.emit<StorageAttentionOp>(
      {ifPresent(computesQueries ? Value() : op.getQueries()), keys, values,
       ifPresent(op.getLengths()), ifPresent(isBad), ifPresent(op.getMask()),
       ifPresent(op.getSinks()), body.inputs, shapes.keys, shapes.mask},
      output, result, [&](StorageAttentionOp storage) {
        storage.setMapsAttr(builder.getArrayAttr({}));
        if (computesQueries)
          body.moveInto(storage);
        storage.setKeySchemeAttr(getSchemeAttr(op.getKeys().getType()));
        storage.setValueSchemeAttr(getSchemeAttr(op.getValues().getType()));
        storage.setTransposeResult(transposes);
        storage.setCausal(op.getCausal());
        storage.setWindowAttr(op.getWindowAttr());
        storage.setScaleAttr(op.getScaleAttr());
        storage.setSoftcapAttr(op.getSoftcapAttr());
        storage.setUnseen(op.getUnseen());
      })[0];
  if (transposes) {
    checkLayoutOp(permute);
    StorageBuilder(permute).replace(output, shape);
    // Only questions about its extents are left.
    output = builder.allocate(result, op.getType().getElementType());
  }
  builder.replace(output, result);
}
