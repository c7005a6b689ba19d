"""Multiplying by a quantized matrix."""

from __future__ import annotations

import functools
import math
from typing import Any

from . import _native
from ._arrays import NUMPY, Array, NumPy, Shape, element_of, home_of
from ._functions import Kernel, Source, get_kernel
from ._ops import plain, quantized, to_floats
from ._panels import arrange, switch
from ._tensor import Held, Operand, QuantizedTensor, Transposed, spell_scheme


def spell_activations(shape: Any, element: str, activations: str | None) -> tuple[str, str, str]:
    """Any op that quantizes %x, and the name and the type of a product's left side."""
    floats = plain(shape, element)
    if not activations:
        return "", "%x", floats
    kind = quantized(shape, spell_scheme(activations, False))
    recipe = _native.spell_recipe(activations, "", "", "", False)
    return f"%a = qnt.quantize %x {recipe} : ({floats}) -> {kind}", "%a", kind


class Product:
    """The kernel for any number of rows, and for weights of one shape and scheme."""

    def __init__(
        self,
        home: NumPy,
        shape: Shape,
        scheme: str,
        transposed: bool,
        dtype: Any,
        activations: str | None,
    ) -> None:
        if len(shape) != 2:
            raise _native.Error(f"expected a matrix, but got {shape}; qnt.compile takes more")
        self.width, self.depth = shape if transposed else shape[::-1]
        element = element_of(dtype)
        x, y = plain(("?", self.depth), element), plain(("?", self.width), element)
        first, lhs, kind = spell_activations(("?", self.depth), element, activations)

        def spell(w: str, attributes: str) -> str:
            return f"""func.func @product(%x: {x}, %w: {w} {attributes}) -> {y} {{
  {first}
  %y = qnt.matmul {lhs}, %w {"transpose_rhs" * transposed} : ({kind}, {w}) -> {y}
  return %y : {y}
}}"""

        # The compiler says how it would repack such weights. The kernel takes them that way, so
        # that their owner can share one copy among all of its products.
        as_weight = spell(quantized(shape, scheme), "{qnt.weight}")
        self.layout = _native.choose_layout(as_weight, home.chip) if all(shape) else ""
        self.text = spell(quantized(shape, scheme, self.layout), "")
        self.home, self.make = home, home.get_maker(element, 2)

    @functools.cached_property
    def kernel(self) -> Kernel:
        return get_kernel(Source(self.text), self.home.chip)

    def export(self, held: Held) -> Any:
        """Weights in another layout are converted for this one call."""
        if home_of(held.parts[0]).chip != self.home.chip:
            raise _native.Error("got activations and weights on two devices; use one device")
        return arrange(held, self.layout).export(self.home)

    def run(self, weights: Any, lhs: Array) -> Array:
        home, shape = self.home, lhs.shape
        if not shape or shape[-1] != self.depth:
            raise _native.Error(f"expected a last axis of {self.depth}, but got {tuple(shape)}")
        *batch, _ = shape
        result = self.make(*batch, self.width)
        argument = ((math.prod(batch), self.depth), home.export(lhs))
        home.launch(self.kernel.native.call, [argument, weights], None, [result])
        return result


get_product = functools.lru_cache(128)(Product)


def multiply(lhs: Array, held: Held, transposed: bool, activations: str | None) -> Array:
    """`lhs` holds f32, f16 or bf16."""
    home = home_of(lhs)
    key = (home, lhs.dtype, transposed, activations)
    product, weights = held.products.get(key) or (None, None)
    if product is None:
        product = get_product(home, held.shape, held.scheme, transposed, lhs.dtype, activations)
        # Only panels are the package's own, and so sure to stay at their address.
        if held.layout and held.layout == product.layout:
            weights = product.kernel.native.bind(1, product.export(held))
        held.products[key] = (product, weights)
    return product.run(weights or product.export(held), lhs)


def prepare(tensor: QuantizedTensor, transposed: bool, dtype: Any, activations: str | None) -> Held:
    """Has the tensor hold the layout that such a product reads, if it still may."""
    home = home_of(tensor._held.parts[0])
    product = get_product(home, tensor.shape, tensor.scheme, transposed, dtype, activations)
    switch(tensor, product.layout)
    tensor._is_pinned = bool(home.chip)
    return tensor._held


def matmul(lhs: Array, rhs: Operand, activations: str | None = None) -> Array:
    """`lhs @ rhs`. With `activations`, such as "int8", the kernel quantizes `lhs` to that."""
    if isinstance(rhs, Transposed):
        tensor, transposed = rhs.T, True
    elif isinstance(rhs, QuantizedTensor):
        tensor, transposed = rhs, False
    else:
        raise TypeError(f"expected a QuantizedTensor on the right, but got {type(rhs).__name__}")
    home = home_of(lhs)
    if home is not NUMPY and (lhs.requires_grad or home.may_autocast()):
        from .torch import _ops

        return _ops.matmul(lhs, tensor, transposed, activations)
    key = (home, getattr(lhs, "dtype", None), transposed, activations)
    product, weights = tensor._held.products.get(key) or (None, None)
    if product and weights:
        return product.run(weights, lhs)
    lhs = to_floats(home, lhs)
    held = prepare(tensor, transposed, lhs.dtype, activations)
    return multiply(lhs, held, transposed, activations)
