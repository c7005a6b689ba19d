// RUN: test-enum-numbers | FileCheck %s --match-full-lines
//
// Bytecode holds these numbers, so a line may only grow at its end.
// clang-format off
// CHECK: q8f e5m2 e4m3 q4f e2m1 q2f q8s q4s q2s e2m3 e3m2 u8 u4 u2 u1 q3f q5f q6f u3 u5 u6
// CHECK-NEXT: tensor block block_tensor super_block
// CHECK-NEXT: f32 f16 bf16 ue8m0 ue4m3 u4 u6 u8 q6f q8f
// CHECK-NEXT: native packed_native packed_u32 widened packed_base3 packed_bits
// CHECK-NEXT: symmetric lookup zero_point offset
// CHECK-NEXT: min_max abs_mean mx_floor ternary signed_max search
// CHECK-NEXT: nearest_even nearest_away nearest_toward_zero
// CHECK-NEXT: up nearest
// CHECK-NEXT: zeros nan mean
// clang-format on

#include "qnt/Format/Scheme.h"
#include "qnt/Runtime/Runtime.h"
#include "llvm/Support/raw_ostream.h"

using namespace mlir::qnt;

// Compiled code returns these.
static_assert(QNT_OK == 0 && QNT_INVALID_ARGUMENT == 1 &&
              QNT_OUT_OF_MEMORY == 2 && QNT_NO_DEVICE == 3 &&
              QNT_DEVICE_ERROR == 4 && QNT_UNSUPPORTED_CPU == 5 &&
              QNT_HOST == 0 && QNT_CUDA == 1);

template <typename Enum>
static void printInOrder() {
  for (unsigned number = 0; !stringifyEnum(Enum(number)).empty(); ++number)
    llvm::outs() << stringifyEnum(Enum(number)) << " ";
  llvm::outs() << "\n";
}

int main() {
  printInOrder<ValueKind>();
  printInOrder<LevelKind>();
  printInOrder<ScaleKind>();
  printInOrder<StoreKind>();
  printInOrder<ModeKind>();
  printInOrder<Calibration>();
  printInOrder<Rounding>();
  printInOrder<ScaleRounding>();
  printInOrder<Unseen>();
}
