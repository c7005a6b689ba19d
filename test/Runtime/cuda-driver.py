# REQUIRES: numpy
# The stand-in has its own types for handles, as the driver does, so it gets no sanitizer.
# RUN: %cc -fno-sanitize=all -shared -fPIC -Wl,-soname,libcuda.so.1 %S/Inputs/driver.c -o %t.so
# RUN: %preload %python %s %t.so
"""Two devices and an old driver, against a stand-in that runs no kernel."""

import ctypes
import sys

import numpy as np
from native import Native
from programs import Program
from schemes import Scheme

NO_DEVICE, DEVICE_ERROR = 3, 4
driver = ctypes.CDLL(sys.argv[1])
loads, launches = ((ctypes.c_int * 2).in_dll(driver, name) for name in ("loads", "launches"))
refuses_ptx = ctypes.c_int.in_dll(driver, "refusesPtx")


def use_device(number):
    context = ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), number)
    driver.cuCtxSetCurrent(context)


def call(native, context):
    buffers = [ctypes.c_void_p(array.ctypes.data) for array in (x, w, y)]
    return native.library.q_main(context, *buffers), native.library.qnt_context_error(context)


x, w, y = np.zeros((512, 256), "f2"), np.zeros((256, 256), "f4"), np.zeros((512, 256), "f4")
program = Program()
lhs, rhs = program.argument(x), program.quantize(program.argument(w, weight=True), Scheme("q4s"))
kernel = "family = prefill, rows = 64, columns = 128, warps = 8"
program.returns(program.matmul(lhs, rhs, y.shape, kernel=kernel))
ampere = Native(program, "--target=cuda", "--chip=sm_80")
contexts = [ampere.context, ctypes.c_void_p(ampere.library.qnt_context_create())]

refuses_ptx.value = 1
status, message = call(ampere, contexts[0])
assert status == DEVICE_ERROR and b"the driver is too old for their PTX" in message, message
refuses_ptx.value = 0

for device in 0, 1, 1, 0, 1:
    use_device(device)
    status, message = call(ampere, contexts[device])
    assert status == 0, message
assert list(loads) == [1, 1]
assert launches[0] > 0 and 2 * launches[1] == 3 * launches[0]

hopper = Native(program, "--target=cuda", "--chip=sm_90a")
status, message = call(hopper, hopper.context)
assert status == NO_DEVICE and b"expected one for CUDA 12" in message, message
assert call(ampere, contexts[1])[0] == 0
