"""NumPy's and PyTorch's arrays, behind one interface."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Container, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from . import _native

Array = Any
Shape = tuple[int, ...]

# MLIR's name of each element type, and that of NumPy and PyTorch.
NAMES = {
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "f8E5M2": "float8_e5m2",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E8M0FNU": "float8_e8m0fnu",
    "f6E2M3FN": "float6_e2m3fn",
    "f6E3M2FN": "float6_e3m2fn",
    "f4E2M1FN": "float4_e2m1fn",
}
ELEMENTS = {name: element for element, name in NAMES.items()}
ELEMENTS |= {f"uint{bits}": f"i{bits}" for bits in (8, 16, 32, 64)} | {"bool": "i8"}
# MLIR passes a mask in bytes of 0 and 1.
NAMES["i1"] = "bool"
DTYPES = {e: np.dtype(getattr(ml_dtypes, name, name)) for e, name in NAMES.items()}
_BITS = {d: np.dtype(f"u{d.itemsize}") for e, d in DTYPES.items() if hasattr(ml_dtypes, NAMES[e])}


def name_dtype(dtype: Any) -> str:
    return str(dtype if is_torch(dtype) else np.dtype(dtype).name).removeprefix("torch.")


@functools.cache
def element_of(dtype: Any) -> str:
    if name_dtype(dtype) not in ELEMENTS:
        raise _native.Error(f"expected floats or integers, but got {dtype}")
    return ELEMENTS[name_dtype(dtype)]


@functools.cache
def can_pass(dtype: Any, element: str) -> bool:
    """Floats under 32 bits may come as their bits."""
    if element == "i1":
        return element_of(dtype) == "i8"
    return element_of(dtype) == element or "uint" in str(dtype)


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor | torch.dtype)


class NumPy:
    """Where arrays live, and how to make more there."""

    chip = ""
    device: Any = "cpu"
    dtypes: dict[str, Any] = DTYPES
    byte: Any = np.uint8
    # The floats of one byte that are passed as their bits.
    bytes: Container[Any] = ()

    def adopt(self, array: Array) -> Array:
        """An array of any kind as one of this kind, without a copy if possible."""
        if type(array) is np.ndarray:
            return array
        if is_torch(array):
            if array.device.type != "cpu":
                raise _native.Error(f"got arrays on the CPU and on {array.device}; use one device")
            element = element_of(array.dtype)
            if DTYPES[element] not in _BITS:
                return array.detach().numpy()
            bits = getattr(sys.modules["torch"], f"int{8 * array.itemsize}")
            return array.detach().view(bits).numpy().view(DTYPES[element])
        if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
            return np.from_dlpack(array)
        return np.asarray(array)

    def export(self, array: Array) -> Any:
        """What the extension reads. Only an array that isn't row-major is copied."""
        if not isinstance(array, np.ndarray):
            array = NUMPY.adopt(array)
        flags, dtype = array.flags, array.dtype
        if not (flags.c_contiguous and flags.aligned and dtype.isnative):
            array = np.array(array, dtype.newbyteorder("="), order="C")
        return array.view(_BITS[dtype]) if dtype in _BITS else array

    def get_maker(self, element: str, rank: int) -> Callable[..., Array]:
        """A function from extents to a new array."""
        dtype = DTYPES[element]
        return lambda *extents: np.empty(extents, dtype)

    def to_f32(self, array: Array) -> Array:
        return self.adopt(array).astype(np.float32)

    def copy(self, array: Array) -> Array:
        return np.array(array, order="C")

    def make_contiguous(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def freeze(self, array: Array) -> Array:
        """Makes the array itself refuse changes, and returns it."""
        array.flags.writeable = False
        return array

    def start_update(self, array: Array) -> bool:
        """Whether a kernel can write the array itself, which it is then taken to do."""
        return isinstance(array, np.ndarray) and array.flags.carray and array.dtype.isnative

    def is_finite(self, array: Array) -> bool:
        return bool(np.isfinite(array).all())

    def may_autocast(self) -> bool:
        return False

    def is_capturing(self) -> bool:
        """Whether work is being recorded in a CUDA graph, and so has no results yet."""
        return False

    def launch(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the extension, which takes a device and its stream last."""
        return function(*arguments, None)


class Torch(NumPy):
    def __init__(self, device: Any) -> None:
        self.torch = torch = sys.modules["torch"]
        self.device = device
        self.dtypes = {e: getattr(torch, name, torch.uint8) for e, name in NAMES.items()}
        self.byte = torch.uint8
        self.may_autocast = torch._C._is_any_autocast_enabled  # type: ignore[method-assign]
        self.bytes = {d for e, d in self.dtypes.items() if e.startswith("f8")}
        self.to_dlpack = torch.utils.dlpack.to_dlpack
        # The type whose tensors DLPack can describe without a capsule.
        table = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.borrowed = torch.Tensor if "dlpack_exchange_api" in repr(table) else None
        if device.type == "cuda":
            major, minor = torch.cuda.get_device_capability(device)
            self.chip = _native.name_chip(10 * major + minor)
            # The public way builds a Stream, which takes microseconds.
            self.find_stream = getattr(
                torch._C,
                "_cuda_getCurrentRawStream",
                lambda index: torch.cuda.current_stream(index).cuda_stream,
            )
        elif device.type != "cpu":
            raise _native.Error(f"expected a tensor on the CPU or on CUDA, but got {device}")

    def adopt(self, array: Array) -> Array:
        if isinstance(array, self.torch.Tensor):
            return array
        bits = NUMPY.export(array)
        tensor = self.torch.from_numpy(bits if bits.flags.writeable else bits.copy())
        if (dtype := NUMPY.adopt(array).dtype) in _BITS:
            tensor = tensor.view(self.dtypes[element_of(dtype)])
        return tensor.to(self.device)

    def export(self, array: Array) -> Any:
        if not isinstance(array, self.torch.Tensor):
            return NUMPY.export(array)
        if self.chip and array.device != self.device:
            raise _native.Error(f"got tensors on {self.device} and {array.device}; use one device")
        if array.dtype in self.bytes:
            array = array.view(self.torch.uint8)
        if array.is_neg() or not array.is_contiguous():
            array = array.resolve_neg().contiguous()
        return array if type(array) is self.borrowed else self.to_dlpack(array)

    def get_maker(self, element: str, rank: int) -> Callable[..., Array]:
        # PyTorch parses separate extents faster than a tuple, but needs at least one.
        shape = [] if rank else [()]
        return functools.partial(
            self.torch.empty, *shape, dtype=self.dtypes[element], device=self.device
        )

    def to_f32(self, array: Array) -> Array:
        return self.adopt(array).float()

    def copy(self, array: Array) -> Array:
        # Unlike `clone`, this gives the usual strides to axes of extent 1 too.
        return self.torch.empty(array.shape, dtype=array.dtype, device=self.device).copy_(array)

    def make_contiguous(self, array: Array) -> Array:
        return array.contiguous().view(-1).view(array.shape)

    def freeze(self, array: Array) -> Array:
        from .torch._read_only import freeze

        return freeze(array)

    def start_update(self, array: Array) -> bool:
        from .torch._read_only import ReadOnly

        if not array.is_contiguous() or array.is_neg() or array.requires_grad:
            return False
        # Autograd then notices if it had saved the old value.
        self.torch.autograd.graph.increment_version(array)
        return not isinstance(array, ReadOnly)

    def is_finite(self, array: Array) -> bool:
        return bool(array.isfinite().all())

    def is_capturing(self) -> bool:
        return bool(self.chip and self.torch.cuda.is_current_stream_capturing())

    def launch(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.chip:
            return function(*arguments, None)
        index = self.device.index
        place = (index, self.find_stream(index))
        if self.torch.cuda.current_device() == index:
            return function(*arguments, place)
        with self.torch.cuda.device(index):
            return function(*arguments, place)


NUMPY = NumPy()
_on_device = functools.cache(Torch)
_on_cpu: dict[type, NumPy] = {}


def home_of(array: Array) -> NumPy:
    kind = type(array)
    if kind is np.ndarray:
        return NUMPY
    if kind not in _on_cpu:
        if not is_torch(array):
            return NUMPY
        _on_cpu[kind] = _on_device(sys.modules["torch"].device("cpu"))
    return _on_cpu[kind] if array.is_cpu else _on_device(array.device)


def home_on(device: Any) -> NumPy:
    """That of PyTorch's tensors on `device`. A new tensor tells which GPU "cuda" means."""
    import torch

    return home_of(torch.empty(0, device=device))


def count_bytes(shape: Sequence[int], element: str) -> int:
    return int(math.prod(shape) * DTYPES[element].itemsize)
