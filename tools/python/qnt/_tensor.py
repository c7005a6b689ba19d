"""The quantized tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import qnt

from . import _native
from ._arrays import Array, NumPy, Shape, count_bytes, element_of, home_of, home_on

spell_scheme = functools.lru_cache(256)(_native.spell_scheme)
describe_storage = functools.lru_cache(1024)(_native.describe_storage)


def count_storage_bytes(scheme: str, shape: Shape) -> int:
    parts = describe_storage(scheme, shape)
    return sum(count_bytes(extents, element) for _, extents, element in parts)


class Held:
    """The one copy of a tensor's data: its storage, or its panels if there is a `layout`."""

    __slots__ = ("layout", "parts", "products", "scheme", "shape")

    def __init__(
        self, parts: tuple[Array, ...], shape: Shape, scheme: str, layout: str = ""
    ) -> None:
        self.parts, self.shape, self.scheme, self.layout = parts, shape, scheme, layout
        # The kernels that it has been multiplied by, each with its argument if that can be kept.
        self.products: dict[Any, Any] = {}

    def export(self, home: NumPy) -> tuple[Any, ...]:
        """As an argument of a kernel."""
        return (self.shape, *map(home.export, self.parts))


class Operand:
    """What may stand on the right of `@`."""

    __slots__ = ()
    # NumPy then leaves `array @ tensor` to us.
    __array_ufunc__ = None

    def __rmatmul__(self, lhs: Array) -> Array:
        return qnt.matmul(lhs, self)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if kwargs or len(args) < 2 or isinstance(args[0], Operand):
            return NotImplemented
        if function.__name__ in ("matmul", "__matmul__"):
            return qnt.matmul(*args)
        if function.__name__ != "linear":
            return NotImplemented
        product = qnt.matmul(args[0], args[1].T)
        if len(args) == 2 or args[2] is None:
            return product
        return product + (args[2].to(product.dtype) if home_of(product).may_autocast() else args[2])


class QuantizedTensor(Operand):
    """Codes and scales, in NumPy's or PyTorch's arrays.

    `storage` is the codes, the scales, any zeros and any global scale. A product replaces these
    arrays by the panels that its kernel reads, and leaves them read-only. Asking for the storage
    brings it back.
    """

    # Whether it has been multiplied on a GPU. A captured graph may then hold its arrays' addresses.
    _is_pinned = False

    def __init__(self, storage: Sequence[Array], shape: Sequence[int], scheme: str) -> None:
        self.shape: Shape = tuple(map(int, shape))
        self.scheme: str = spell_scheme(scheme, False)
        if min(self.shape, default=0) < 0:
            raise _native.Error(f"expected extents of 0 or more, but got {self.shape}")
        parts = describe_storage(self.scheme, self.shape)
        if len(storage) != len(parts):
            raise _native.Error(f"expected the storage {[name for name, _, _ in parts]}")
        home = home_of(storage[0])
        self._held = Held(tuple(map(home.adopt, storage)), self.shape, self.scheme)
        for array, (name, extents, element) in zip(self.storage, parts, strict=True):
            is_bits = str(array.dtype).endswith("uint8") and element.startswith("f8")
            if tuple(array.shape) != extents or not (is_bits or element_of(array.dtype) == element):
                raise _native.Error(
                    f"expected {name} of {element} and shape {extents}, "
                    f"but got {array.dtype} and {tuple(array.shape)}"
                )

    @classmethod
    def _trust(cls, storage: Sequence[Array], shape: Shape, scheme: str) -> QuantizedTensor:
        """For what a kernel made, which needs no checks."""
        tensor = object.__new__(cls)
        tensor._held, tensor.shape, tensor.scheme = (
            Held(tuple(storage), shape, scheme),
            shape,
            scheme,
        )
        return tensor

    @property
    def storage(self) -> tuple[Array, ...]:
        held = self._held
        return qnt._panels.get_storage(self) if held.layout else held.parts

    @property
    def codes(self) -> Array:
        return self.storage[0]

    @property
    def scales(self) -> Array:
        return self.storage[1]

    @property
    def zeros(self) -> Array | None:
        return self._find("zeros")

    @property
    def global_scale(self) -> Array | None:
        return self._find("global")

    def _find(self, name: str) -> Array | None:
        names = [part[0] for part in describe_storage(self.scheme, self.shape)]
        return self.storage[names.index(name)] if name in names else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> Any:
        return self._held.parts[0].device

    @property
    def nbytes(self) -> int:
        return count_storage_bytes(self.scheme, self.shape)

    @property
    def bits(self) -> float:
        """For each weight, scales included."""
        return 8 * self.nbytes / max(math.prod(self.shape), 1)

    @property
    def T(self) -> Transposed:
        return Transposed(self)

    def dequantize(self, dtype: Any = "float32") -> Array:
        """`dtype` is NumPy's or PyTorch's float32, float16 or bfloat16."""
        return qnt._panels.dequantize(self._held, dtype)

    def to(self, device: Any) -> QuantizedTensor:
        """The same in PyTorch's tensors, on that device."""
        home = home_on("cpu")
        parts = [home.adopt(part).to(device) for part in self.storage]
        return QuantizedTensor(parts, self.shape, self.scheme)

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedTensor, (self.storage, self.shape, self.scheme)

    def __repr__(self) -> str:
        return f"QuantizedTensor(shape={self.shape}, scheme={spell_scheme(self.scheme, True)!r})"


class Transposed(Operand):
    """`q.T`, as the right side of a product."""

    __slots__ = ("T",)

    def __init__(self, tensor: QuantizedTensor) -> None:
        self.T = tensor

    @property
    def shape(self) -> Shape:
        return self.T.shape[::-1]

    def dequantize(self, dtype: Any = "float32") -> Array:
        return self.T.dequantize(dtype).T
