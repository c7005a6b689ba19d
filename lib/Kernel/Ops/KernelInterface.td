//===- KernelInterface.td - Ops that generate kernels ------*- tablegen -*-===//

#ifndef QNT_LIB_KERNEL_OPS_KERNELINTERFACE_TD
#define QNT_LIB_KERNEL_OPS_KERNELINTERFACE_TD

include "mlir/IR/OpBase.td"

def Qnt_KernelInterface : OpInterface<"KernelInterface"> {
  let cppNamespace = "::mlir::qnt";
  let description = [{ A storage op on memrefs, whose work kernels can do. }];
  let methods = [
    InterfaceMethod<"Puts those kernels at the schedule's insertion point",
                    "void", "generateKernels",
                    (ins "::mlir::qnt::Schedule &":$schedule)>];
}

#endif // QNT_LIB_KERNEL_OPS_KERNELINTERFACE_TD
