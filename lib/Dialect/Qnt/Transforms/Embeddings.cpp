//===- Embeddings.cpp - Lookups of whole rows in a table ------------------===//

#include "Embeddings.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Generalize.h"
#include "Raise.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::qnt;

Value qnt::findTable(Operation *op) {
  Value table;
  if (auto select = dyn_cast<SelectOp>(op); select && select.getAxis() == 0)
    table = select.getSource();
  if (auto gather = dyn_cast<tensor::GatherOp>(op))
    table = gather.getSource();
  if (auto generic = dyn_cast<linalg::GenericOp>(op);
      generic && op->getNumResults() == 1)
    if (auto read = generic.getBody()
                        ->getTerminator()
                        ->getOperand(0)
                        .getDefiningOp<tensor::ExtractOp>();
        read && generic.getNumDpsInputs() == 1)
      table = read.getTensor();
  auto type = table ? dyn_cast<RankedTensorType>(table.getType()) : nullptr;
  return type && type.getRank() == 2 &&
                 isa<Float32Type, Float16Type, BFloat16Type>(
                     type.getElementType())
             ? table
             : Value();
}

bool qnt::areRowsBroadcast(Operation *lookup) {
  return llvm::any_of(lookup->getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<ExpandOp, tensor::ExtractOp>(user))
      return true;
    auto op = dyn_cast<linalg::LinalgOp>(user);
    if (op && op.getNumReductionLoops() == 0)
      for (auto [loop, extent] : llvm::enumerate(op.getStaticLoopRanges()))
        if (extent != 1 &&
            !op.getMatchingIndexingMap(&use).isFunctionOfDim(loop))
          return true;
    bool onlyMoves =
        op ? op.getNumDpsInputs() == 1 && op.getNumReductionLoops() == 0
           : LayoutOperands::of(user) ||
                 isa<CastOp, arith::ExtFOp, arith::TruncFOp>(user) ||
                 (isa<tensor::TensorDialect>(user->getDialect()) &&
                  !isa<tensor::DimOp>(user));
    return onlyMoves && areRowsBroadcast(user);
  });
}

SelectOp qnt::raiseLookup(Operation *lookup, Value table) {
  if (auto select = dyn_cast<SelectOp>(lookup))
    return select;
  SmallPtrSet<Operation *, 4> before(llvm::from_range, table.getUsers());
  before.erase(lookup);
  RewritePatternSet patterns(lookup->getContext());
  populateImpliedAssertionPatterns(patterns);
  populateTensorRaisingPatterns(patterns, /*everything=*/true);
  populateLinalgRaisingPatterns(patterns, /*everything=*/true);
  // Stopping early would leave the IR valid.
  (void)applyOpPatternsGreedily(
      lookup, std::move(patterns),
      GreedyRewriteConfig()
          .setStrictness(GreedyRewriteStrictness::ExistingOps)
          .enableFolding(false));
  for (Operation *user : table.getUsers())
    if (auto select = dyn_cast<SelectOp>(user);
        select && !before.contains(user))
      return select;
  return nullptr;
}
