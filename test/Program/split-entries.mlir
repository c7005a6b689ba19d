// RUN: quant-opt %s --qnt-split-entries=part-size=2 | FileCheck %s
// RUN: quant-opt %s --qnt-split-entries | FileCheck %s --check-prefix=WHOLE

// CHECK: llvm.func internal @qnt.part
// CHECK: qnt.host.copy
// CHECK-LABEL: func.func @f(
// CHECK-COUNT-2: qnt.host.call_part @qnt.part
// WHOLE-NOT: qnt.part
func.func @f(%context: !llvm.ptr, %a: !llvm.ptr, %b: !llvm.ptr, %n: i64) attributes {qnt.entry} {
  qnt.host.copy %n, %a, %b, %n : (i64, !llvm.ptr, !llvm.ptr, i64) -> ()
  qnt.host.copy %n, %a, %b, %n : (i64, !llvm.ptr, !llvm.ptr, i64) -> ()
  qnt.host.copy %n, %a, %b, %n : (i64, !llvm.ptr, !llvm.ptr, i64) -> ()
  qnt.host.copy %n, %a, %b, %n : (i64, !llvm.ptr, !llvm.ptr, i64) -> ()
  qnt.host.copy %n, %a, %b, %n : (i64, !llvm.ptr, !llvm.ptr, i64) -> ()
  qnt.host.copy %n, %a, %b, %n : (i64, !llvm.ptr, !llvm.ptr, i64) -> ()
  return
}
