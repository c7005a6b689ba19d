"""Low-bit tensors, and kernels for them that MLIR generates."""

from typing import Any

from ._files import load, load_metadata, save
from ._functions import Function, compile, set_threads, synchronize
from ._native import Error
from ._native import version as __version__
from ._ops import quantize
from ._products import matmul
from ._tensor import QuantizedTensor
from ._tools import run_passes

__all__ = [
    "Error",
    "Function",
    "QuantizedTensor",
    "__version__",
    "compile",
    "load",
    "load_metadata",
    "matmul",
    "quantize",
    "run_passes",
    "save",
    "set_threads",
    "synchronize",
]


def __getattr__(name: str) -> Any:
    """These are imported on first use, since their libraries are optional."""
    if name in ("onnx", "torch"):
        import importlib

        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module 'qnt' has no attribute '{name}'")
