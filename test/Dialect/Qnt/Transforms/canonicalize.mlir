// RUN: quant-opt %s --qnt-canonicalize | FileCheck %s

// CHECK-LABEL: @rounds_twice
// CHECK-NEXT: arith.sitofp %{{.*}} : i32 to f32
// CHECK-NEXT: arith.truncf
// CHECK-NEXT: arith.uitofp %{{.*}} : i32 to f32
// CHECK-NEXT: arith.truncf
func.func @rounds_twice(%x: i32) -> (bf16, bf16) {
  %a = arith.sitofp %x : i32 to f32
  %b = arith.truncf %a : f32 to bf16
  %c = arith.uitofp %x : i32 to f32
  %d = arith.truncf %c : f32 to bf16
  return %b, %d : bf16, bf16
}

// CHECK-LABEL: @wraps
// CHECK-COUNT-2: arith.index_cast %
// CHECK-COUNT-2: arith.index_castui %
func.func @wraps(%x: index) -> (index, index) {
  %a = arith.index_cast %x : index to i8
  %b = arith.index_cast %a : i8 to index
  %c = arith.index_castui %x : index to i32
  %d = arith.index_castui %c : i32 to index
  return %b, %d : index, index
}

// CHECK-LABEL: @keeps_every_value
// CHECK-NEXT: return %arg0, %arg1
func.func @keeps_every_value(%x: index, %y: i8) -> (index, i8) {
  %a = arith.index_cast %x : index to i64
  %b = arith.index_cast %a : i64 to index
  %c = arith.index_castui %y : i8 to index
  %d = arith.index_castui %c : index to i8
  return %b, %d : index, i8
}
