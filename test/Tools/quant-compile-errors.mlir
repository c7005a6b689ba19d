// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: not quant-compile none.mlir -o a.o 2>&1 | FileCheck %s --check-prefix=MISSING
// RUN: not quant-compile %s --cpu=z80 -o a.o 2>&1 | FileCheck %s --check-prefix=CPU
// RUN: not quant-compile %s --cpu=i386 --triple=x86_64-linux-gnu -o a.o 2>&1 | FileCheck %s --check-prefix=CPU
// RUN: not quant-compile %s --triple=mips -o a.o 2>&1 | FileCheck %s --check-prefix=TRIPLE
// RUN: not quant-compile %s --target=cuda --chip=sm_1 -o a.o 2>&1 | FileCheck %s --check-prefix=CHIP
// RUN: not quant-compile %s --emit=ptx -o a.ptx 2>&1 | FileCheck %s --check-prefix=PTX
// RUN: not quant-compile %s 2>&1 | FileCheck %s --check-prefix=BINARY
// RUN: not quant-compile %s -o a.o 2>&1 | FileCheck %s --check-prefix=NAME
// RUN: ls | count 0

// MISSING: error: can't read 'none.mlir'
// CPU: error: unknown CPU '{{.*}}; expected native or one of LLVM's names
// TRIPLE: error: unknown triple 'mips'; expected one for x86_64 or aarch64
// CHIP: error: unknown chip 'sm_1'; expected one of
// PTX: error: only a GPU runs PTX; add --target=cuda
// BINARY: error: expected a file for the binary output
// NAME: warning: a C program can't link @main
// NAME: error: C can't call a function named 'a.b'

func.func @main() { return }
func.func @a.b() { return }
