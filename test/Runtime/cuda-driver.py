# REQUIRES: numpy
# The stand-in has its own types for handles, as the driver does, so it gets no sanitizer.
# RUN: %cc -fno-sanitize=all -shared -fPIC -Wl,-soname,libcuda.so.1 %S/Inputs/driver.c -o %t.so
# RUN: %preload %python %s %t.so
"""Two devices, an old driver, graphs and a reset, against a stand-in that runs no kernel."""

import ctypes
import sys

import numpy as np
from native import Native
from programs import Program
from schemes import Scheme

INVALID_ARGUMENT, NO_DEVICE, DEVICE_ERROR, CUDA = 1, 3, 4, 1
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


def build(family, chip):
    program = Program()
    lhs = program.argument(x)
    rhs = program.quantize(program.argument(w, weight=True), Scheme("q4s"))
    kernel = f'family = "{family}", rows = 64, columns = 128, warps = 8'
    program.returns(program.matmul(lhs, rhs, y.shape, kernel=kernel))
    return Native(program, "--target=cuda", f"--chip={chip}")


ampere = build("prefill", "sm_80")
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

hopper = build("warpgroup", "sm_90a")
status, message = call(hopper, hopper.context)
assert status == NO_DEVICE and b"expected one for CUDA 12" in message, message
assert call(ampere, contexts[1])[0] == 0


def counter(name):
    return ctypes.c_int.in_dll(driver, name)


def grow(context, mebibytes):
    """Gives how many buffers that freed."""
    before = counter("frees").value
    assert ampere.library.qnt_context_reserve(context, CUDA, ctypes.c_size_t(mebibytes << 20)) == 0
    return counter("frees").value - before


# A workspace that a graph may hold lives as long as its context.
context = contexts[1]
assert grow(context, 10) == 1
counter("isCapturing").value = 1
assert call(ampere, context)[0] == 0
counter("isCapturing").value = 0
assert (grow(context, 20), grow(context, 30)) == (0, 1)
before = counter("frees").value
ampere.library.qnt_context_destroy(context)
assert counter("frees").value - before == 3

# After a reset, kernels load again, and no old address is used or freed.
context, library = contexts[0], ampere.library
use_device(0)
library.qnt_prepacked_create.restype = ctypes.c_void_p
weights = ctypes.c_void_p(library.qnt_prepacked_create())
x_, w_, y_ = (ctypes.c_void_p(array.ctypes.data) for array in (x, w, y))
assert library.q_main_prepack(context, w_, weights) == 0
driver.reset()
before = loads[0], counter("frees").value
assert call(ampere, context)[0] == 0 and loads[0] == before[0] + 1
assert library.q_main_prepacked(context, weights, x_, y_) == INVALID_ARGUMENT
assert b"prepack them again" in library.qnt_context_error(context)
assert library.q_main_prepack(context, w_, weights) == 0
assert library.q_main_prepacked(context, weights, x_, y_) == 0
assert counter("frees").value == before[1]
library.qnt_prepacked_destroy(weights)
library.qnt_context_destroy(context)
assert counter("badFrees").value == 0
