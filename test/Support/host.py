"""Runs a program as a host would: through --qnt-to-kernels, and then upstream's tools alone."""

import ctypes
import os
import tempfile

import numpy as np
from commands import run_tool
from schemes import DTYPES

LOWERING = [
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops",
    "--buffer-deallocation-pipeline",
    "--convert-bufferization-to-memref",
    "--convert-linalg-to-loops",
    "--scf-forall-to-for",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-vector-to-llvm",
    "--arith-expand",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def make_descriptor(rank):
    fields = [(name, ctypes.c_int64) for name in ("base", "data", "offset")]
    fields += [(name, ctypes.c_int64 * rank) for name in ("sizes", "strides")]
    return type("Memref", (ctypes.Structure,), {"_fields_": fields})


def describe(array):
    """The data starts before the first element, so that the offset counts."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    start = array.ctypes.data - array.itemsize
    return make_descriptor(array.ndim)(start, start, 1, array.shape, strides)


def read(memref, dtype):
    sizes, strides = tuple(memref.sizes), [step * dtype.itemsize for step in memref.strides]
    if 0 in sizes:
        return np.zeros(sizes, dtype)
    span = dtype.itemsize + sum(
        (size - 1) * step for size, step in zip(sizes, strides, strict=True)
    )
    data = ctypes.string_at(memref.data + memref.offset * dtype.itemsize, span)
    return np.ndarray(sizes, dtype, data, strides=strides).copy()


def build(text, options, folder):
    text = run_tool("quant-opt", f"--qnt-to-kernels={options}", input=text).stdout
    wrappers = "--llvm-request-c-wrappers"
    text = run_tool("mlir-opt", wrappers, *LOWERING, input=text).stdout
    text = run_tool("mlir-translate", "--mlir-to-llvmir", input=text).stdout
    run_tool("llc", "-filetype=obj", "-relocation-model=pic", "-o", f"{folder}/k.o", input=text)
    libraries = run_tool("llvm-config", "--libdir").stdout.strip()
    flags = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lmlir_c_runner_utils", "-lm"]
    run_tool(os.environ["CC"], "-shared", "-o", f"{folder}/k.so", f"{folder}/k.o", *flags)
    return ctypes.CDLL(f"{folder}/k.so")


def run_in_host(program, options="", order="C"):
    """As `Program.run`, for one whose arguments are plain. With the order F, they are strided."""
    arrays = [np.array(array, order=order) for array in program.inputs]
    arguments = [
        np.ctypeslib.as_ctypes_type(array.dtype)(array.item())
        if value.is_scalar
        else ctypes.byref(describe(array))
        for value, array in zip(program.parameters, arrays, strict=True)
    ]
    fields, dtypes = [], {}
    for value in program.results:
        planes = value.scheme.storage(value.shape) if value.scheme else [("", value.shape, None)]
        for (_, shape, _), element in zip(planes, value.elements, strict=True):
            dtypes[f"f{len(fields)}"] = np.dtype(DTYPES[element])
            fields.append((f"f{len(fields)}", make_descriptor(len(shape))))
        for _ in range(value.shape.count(None) if value.scheme else 0):
            fields.append((f"f{len(fields)}", ctypes.c_int64))
    results = type("Results", (ctypes.Structure,), {"_fields_": fields})()
    with tempfile.TemporaryDirectory() as folder:
        try:
            library = build(str(program), options, folder)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{program}") from None
        library._mlir_ciface_main(ctypes.byref(results), *arguments)
        return [read(getattr(results, name), dtype) for name, dtype in dtypes.items()]
