//===- MarkKernels.cpp - Labels for a profiler ----------------------------===//

#include "Dialect/Host/Extents.h"
#include "Dialect/Host/HostCode.h"
#include "Dialect/Storage/StorageOps.h"
#include "Outlining.h"
#include "Passes.h"
#include "llvm/Support/Path.h"

namespace mlir::qnt {
#define GEN_PASS_DEF_MARKKERNELSPASS
#include "Program/Passes.h.inc"
} // namespace mlir::qnt

using namespace mlir;
using namespace mlir::qnt;

static Value countBytes(ImplicitLocOpBuilder &builder, Type type,
                        Extents shape) {
  shape.push_back(arith::ConstantIndexOp::create(
      builder,
      getInfo(getStorageParts(getElementTypeOrSelf(type))[0].element).bytes));
  return multiply(builder, shape);
}

/// The size of the op's buffers. An op that takes only part of one counts that
/// part, as far as extents tell.
static Value countBytes(ImplicitLocOpBuilder &builder, StorageOpInterface op) {
  auto move = dyn_cast<StorageMoveOp>(*op);
  bool takesPart = isa<StorageInsertOp, StorageLookupOp>(op) ||
                   (move && (move.getIndices() || !move.getOffsets().empty()));
  Value total = arith::ConstantIndexOp::create(builder, 0);
  for (Value buffer : op->getOperands()) {
    if (!isa<MemRefType>(buffer.getType()))
      continue;
    Value bytes =
        countBytes(builder, buffer.getType(), getExtents(builder, buffer));
    if (takesPart)
      bytes = builder.createOrFold<arith::MinUIOp>(
          bytes, countBytes(builder, buffer.getType(), op.getExtents()));
    total = builder.createOrFold<arith::AddIOp>(total, bytes);
  }
  return total;
}

namespace {
struct MarkKernelsPass : qnt::impl::MarkKernelsPassBase<MarkKernelsPass> {
  void runOnOperation() override {
    ModuleData data(getOperation());
    getOperation().walk([&](Operation *op) {
      auto copy = dyn_cast<HostCopyOp>(op);
      if (!copy && (!isa<StorageOpInterface>(op) || op->getNumResults() > 0))
        return;
      ImplicitLocOpBuilder builder(op->getLoc(), op);
      std::string label = copy ? "copy" : getKernelName(op);
      if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
        label += llvm::formatv(" {0}:{1}:{2}",
                               llvm::sys::path::filename(place.getFilename()),
                               place.getLine(), place.getColumn());
      HostMarkOp::create(
          builder,
          LLVM::AddressOfOp::create(builder,
                                    data.getString(op->getLoc(), label)),
          copy ? builder.createOrFold<arith::AddIOp>(copy.getBytes(),
                                                     copy.getBytes())
               : countBytes(builder, cast<StorageOpInterface>(op)));
    });
  }
};
} // namespace
