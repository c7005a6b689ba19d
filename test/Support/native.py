"""Calls a Program as a shared library, on buffers that the test lays out."""

import ctypes
import mmap
import tempfile

import numpy as np
from commands import run_tool

LIBC = ctypes.CDLL(None)


class Native:
    """The program's arguments must be plain tensors or indices."""

    def __init__(self, program, *flags):
        self.program = program
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/main.mlir", "w") as file:
                file.write(str(program))
            flags = [*flags, "--emit=shared", "--prefix=q_", "-o", f"{folder}/main.so"]
            run_tool("quant-compile", file.name, *flags)
            self.library = ctypes.CDLL(f"{folder}/main.so")
        self.library.qnt_context_create.restype = ctypes.c_void_p
        self.library.qnt_context_error.restype = ctypes.c_char_p
        self.context = ctypes.c_void_p(self.library.qnt_context_create())

    def call(self, name, numbers):
        status = getattr(self.library, name)(self.context, *map(ctypes.c_int64, numbers))
        assert status == 0, self.library.qnt_context_error(self.context)

    def run(self, inputs, outputs):
        arguments, sizes = [], []
        listed = self.program.list_sizes(inputs)
        for value, array, numbers in zip(self.program.parameters, inputs, listed, strict=True):
            arguments += numbers if value.is_scalar else [array.ctypes.data, *numbers]
            sizes += numbers
        extents = np.zeros(sum(v.shape.count(None) for v in self.program.results), np.int64)
        if len(extents):
            self.call("q_main_extents", [*sizes, extents.ctypes.data])
        buffers, extents = iter(outputs), iter(extents.tolist())
        for value in self.program.results:
            arguments += [next(buffers).ctypes.data for _ in value.elements]
            arguments += [next(extents) for _ in range(value.shape.count(None))]
        self.call("q_main", arguments)
        return outputs

    def run_on_gpu(self, inputs, outputs, offset=0):
        """For static shapes. Each buffer starts `offset` elements into its allocation."""
        buffers, start = [], np.zeros((), np.int64)
        for array in *inputs, *outputs:
            skipped = offset * array.itemsize
            self.call("qnt_cuda_allocate", [skipped + array.nbytes, start.ctypes.data])
            buffers.append(int(start) + skipped)
            self.call("qnt_cuda_copy", [buffers[-1], array.ctypes.data, array.nbytes])
        self.call("q_main", buffers)
        for array, buffer in zip(outputs, buffers[len(inputs) :], strict=True):
            self.call("qnt_cuda_copy", [array.ctypes.data, buffer, array.nbytes])
        return outputs


def guard(array, at_end):
    """A copy that ends where a page without access starts, or starts where one ends."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    return copy


def run_guarded(native, inputs, like):
    """The outputs for each side of the guards. A stray access kills the process."""
    return [
        native.run(
            [guard(a, at_end) for a in inputs], [guard(np.ones_like(a), at_end) for a in like]
        )
        for at_end in (True, False)
    ]
