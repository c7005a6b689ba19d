"""Low-bit tensors, and kernels for them that MLIR generates."""

from typing import Any

from ._files import load, load_metadata, save
from ._functions import Function, compile, set_threads, synchronize
from ._native import Error
from ._native import version as __version__
from ._ops import quantize
from ._products import matmul
from ._tensor import QuantizedTensor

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
    "save",
    "set_threads",
    "synchronize",
]


def __getattr__(name: str) -> Any:
    """`qnt.torch` is imported on first use, since PyTorch is optional."""
    if name == "torch":
        import importlib

        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module 'qnt' has no attribute '{name}'")
