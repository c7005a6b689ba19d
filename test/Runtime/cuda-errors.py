# REQUIRES: gpu, numpy
# RUN: %python %s
"""Failures on the GPU give a status and a message, and the context stays usable."""

import ctypes

import numpy as np
from native import Native
from programs import Program
from schemes import Scheme

DEVICE_ERROR, OUT_OF_MEMORY, CUDA = 4, 2, 1
x = np.arange(-127, 128, dtype=np.float32)
program = Program()
program.returns(program.dequantize(program.quantize(program.argument(x), Scheme("q8s"))))
good = Native(program, "--target=cuda", "--chip=sm_75")
library, context = good.library, good.context


def check_still_works():
    np.testing.assert_array_equal(good.run_on_gpu([x], [np.zeros_like(x)])[0], x)


check_still_works()
assert library.qnt_context_reserve(context, CUDA, ctypes.c_size_t(1 << 45)) == OUT_OF_MEMORY
assert b"out of memory" in library.qnt_context_error(context)
check_still_works()

capability, size = ctypes.c_int(), ctypes.c_size_t()
library.qnt_cuda_capability(context, ctypes.byref(capability))
other = Native(program, "--target=cuda", f"--chip=sm_{120 if capability.value < 120 else 100}a")
assert other.library.q_main_workspace(context, ctypes.byref(size)) == DEVICE_ERROR
assert b"--chip" in library.qnt_context_error(context)
check_still_works()
