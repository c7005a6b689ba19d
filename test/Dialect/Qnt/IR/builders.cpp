// RUN: test-builders | FileCheck %s
//
// Builders of layout ops infer the coarsest type that is exact.

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Verifier.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

int main() {
  MLIRContext context;
  context.loadDialect<QntDialect>();
  Block block;
  ImplicitLocOpBuilder b(UnknownLoc::get(&context), &context);
  b.setInsertionPointToEnd(&block);
  auto add = [&](StringRef type) -> Value {
    return block.addArgument(parseType(type, &context), b.getLoc());
  };
  auto list = [&](int64_t first, int64_t second) {
    return SmallVector<OpFoldResult>{b.getIndexAttr(first),
                                     b.getIndexAttr(second)};
  };
  Value q = add("!qnt.tensor<8x64xf32, #qnt.scheme<int4>>");
  Value nv = add("!qnt.tensor<8x64xf32, #qnt.scheme<nvfp4>>");

  // CHECK: <8x48xf32, {{.*}} level = block<[16]>
  SliceOp::create(b, q, list(0, 16), list(8, 48), list(1, 1));
  // CHECK-NEXT: <64x8xf32, {{.*}} level = block<[32, 1]>
  PermuteOp::create(b, q, ArrayRef<int64_t>{1, 0});
  // CHECK-NEXT: <32x16xf32, {{.*}} level = block<[2, *]>
  ReshapeOp::create(b, q, list(32, 16));
  // CHECK-NEXT: <8x3xf32, {{.*}} level = block<[1]>
  SelectOp::create(b, q, add("tensor<3xi64>"), 1);
  // CHECK-NEXT: <16x64xf32, {{.*}} level = block<[16]>, scale = f32
  ConcatOp::create(b, ValueRange{nv, nv}, 0);

  for (Operation &op : block) {
    llvm::outs() << op.getResult(0).getType() << "\n";
    if (failed(verify(&op)))
      return 1;
  }
  return 0;
}
