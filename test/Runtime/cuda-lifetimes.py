# REQUIRES: gpu, numpy
# RUN: %python %s
"""A captured graph outlives its workspace's growth, and a context outlives a reset of the GPU."""

import ctypes

import numpy as np
from native import Native
from programs import Program
from schemes import Scheme

CUDA = 1
x = np.tile(np.arange(-127, 128, dtype=np.float32), 1 << 14)
program = Program()
program.returns(program.dequantize(program.quantize(program.argument(x), Scheme("q8s"))))
native, driver = Native(program, "--target=cuda", "--chip=sm_75"), ctypes.CDLL("libcuda.so.1")


def check_works():
    np.testing.assert_array_equal(native.run_on_gpu([x], [np.zeros_like(x)])[0], x)


def allocate(array):
    address = np.zeros((), np.int64)
    native.call("qnt_cuda_allocate", [array.nbytes, address.ctypes.data])
    native.call("qnt_cuda_copy", [int(address), array.ctypes.data, array.nbytes])
    return int(address)


def download(address):
    array = np.zeros_like(x)
    native.call("qnt_cuda_copy", [array.ctypes.data, address, array.nbytes])
    return array


check_works()
stream, graph, runnable = (ctypes.c_void_p() for _ in range(3))
assert driver.cuStreamCreate(ctypes.byref(stream), 0) == 0
native.library.qnt_context_set_stream(native.context, stream)
buffers = [allocate(x), allocate(x * 0)]
assert driver.cuStreamBeginCapture_v2(stream, 0) == 0
native.call("q_main", buffers)
assert driver.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
assert driver.cuGraphInstantiateWithFlags(ctypes.byref(runnable), graph, ctypes.c_uint64(0)) == 0
native.call("qnt_context_reserve", [CUDA, 1 << 28])
# If the old workspace had been freed, these would get its memory.
bystanders = [allocate(x[: len(x) // 4]), allocate(x)]
assert driver.cuGraphLaunch(runnable, stream) == 0
np.testing.assert_array_equal(download(buffers[1]), x)
np.testing.assert_array_equal(download(bystanders[1]), x)

native.library.qnt_context_set_stream(native.context, None)
assert driver.cuDevicePrimaryCtxReset_v2(0) == 0
check_works()
bystander = allocate(x)
native.library.qnt_context_destroy(native.context)
native.context = ctypes.c_void_p(native.library.qnt_context_create())
np.testing.assert_array_equal(download(bystander), x)
