// RUN: test-queries | FileCheck %s --match-full-lines

#include "qnt/Format/Storage.h"
#include "llvm/Support/raw_ostream.h"

using namespace mlir::qnt;

// The preset, bits, values a unit, range, block size and global type. Then, for
// a shape of 3x100, the shape of the scales and the size in bytes.
// CHECK:      bitnet 2 16 -1.0 1.0 none none [] 88
// CHECK-NEXT: int8 8 1 -127.0 127.0 none none [3, 1] 312
// CHECK-NEXT: int4 4 8 -8.0 7.0 32 none [3, 4] 180
// CHECK-NEXT: fp8 8 1 -448.0 448.0 none none [] 304
// CHECK-NEXT: nvfp4 4 2 -6.0 6.0 16 f32 [3, 7] 175
// CHECK-NEXT: mxfp4 4 2 -6.0 6.0 32 none [3, 4] 162
// CHECK-NEXT: mxfp6 6 5 -7.5 7.5 32 none [3, 4] 252
// CHECK-NEXT: mxfp8 8 1 -448.0 448.0 32 none [3, 4] 312
// CHECK-NEXT: nf4 4 8 0.0 15.0 64 none [3, 2] 180
// CHECK-NEXT: q4_0 4 8 -8.0 7.0 32 none [3, 4] 180
// CHECK-NEXT: q4_1 4 8 0.0 15.0 32 none [3, 4] 204
// CHECK-NEXT: q5_0 5 32 -16.0 15.0 32 none [3, 4] 216
// CHECK-NEXT: q5_1 5 32 0.0 31.0 32 none [3, 4] 240
// CHECK-NEXT: q8_0 8 1 -127.0 127.0 32 none [3, 4] 324
// CHECK-NEXT: q2_k 2 16 0.0 3.0 16 none [3, 7] 117
// CHECK-NEXT: q3_k 3 32 -4.0 3.0 16 none [3, 6] 144
// CHECK-NEXT: q4_k 4 8 0.0 15.0 32 none [3, 6] 186
// CHECK-NEXT: q5_k 5 32 0.0 31.0 32 none [3, 6] 222
// CHECK-NEXT: q6_k 6 32 -32.0 31.0 16 none [3, 7] 255
// CHECK-NEXT: iq4_nl 4 8 0.0 15.0 32 none [3, 4] 180
// CHECK-NEXT: iq4_xs 4 8 0.0 15.0 32 none [3, 3] 171
// CHECK-NEXT: q1_0 1 32 0.0 1.0 128 none [3, 1] 54
// CHECK-NEXT: q2_0 2 16 -2.0 1.0 64 none [3, 2] 96
// CHECK-NEXT: rectangle 16384 [?, 2]
// CHECK-NEXT: too large none

static std::string spell(std::optional<int64_t> number) {
  return number ? std::to_string(*number) : "none";
}

int main() {
  Shape shape = {3, 100};
  for (const auto &[name, scheme] : getPresets()) {
    const ValueInfo &value = scheme.getValueInfo();
    std::optional<ElementKind> global = scheme.getGlobalKind();
    llvm::outs() << llvm::formatv(
        "{0} {1} {2} {3:F1} {4:F1} {5} {6} {7} {8}\n", name, value.bits,
        scheme.getValuesPerUnit(), value.min, value.max,
        spell(scheme.getBlockSize()), global ? getInfo(*global).name : "none",
        formatShape(getScalesShape(scheme, shape)),
        spell(getStorageBytes(scheme, shape)));
  }
  Scheme tiles;
  tiles.level = LevelKind::Block;
  tiles.block = {128, 128};
  llvm::outs() << "rectangle " << spell(tiles.getBlockSize()) << " "
               << formatShape(getScalesShape(tiles, {dynamicExtent, 129}))
               << "\ntoo large "
               << spell(getStorageBytes(tiles, {INT64_MAX / 2, 4})) << "\n";
}
