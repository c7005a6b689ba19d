// RUN: quant-opt %s --qnt-guard-loops | FileCheck %s

func.func private @use(i8)

// CHECK-LABEL: @any_step
// CHECK-DAG: %[[C0:.*]] = arith.constant 0 : index
// CHECK-DAG: %[[C1:.*]] = arith.constant 1 : index
// CHECK: cf.assert %{{.*}}, "an scf.for needs a step of 1 or more"
// CHECK: scf.for %[[TRIP:.*]] = %[[C0]] to %{{.*}} step %[[C1]] {
// CHECK-NEXT: arith.muli %[[TRIP]]
// CHECK-NEXT: arith.addi
// CHECK-NEXT: %[[I:.*]] = arith.index_cast %{{.*}} : index to i8
// CHECK-NEXT: call @use(%[[I]])
func.func @any_step(%first: i8, %end: i8, %step: i8) {
  scf.for %i = %first to %end step %step : i8 {
    func.call @use(%i) : (i8) -> ()
  }
  return
}

// CHECK-LABEL: @unit_step
// CHECK-NEXT: arith.constant
// CHECK-NEXT: scf.for %{{.*}} : i8
func.func @unit_step(%first: i8, %end: i8) {
  %one = arith.constant 1 : i8
  scf.for %i = %first to %end step %one : i8 {
    func.call @use(%i) : (i8) -> ()
  }
  return
}
