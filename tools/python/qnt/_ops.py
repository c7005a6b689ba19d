"""Quantizing, dequantizing and multiplying, each as a small module."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

from . import _native
from ._arrays import Array, NumPy, Shape, element_of, home_of
from ._functions import Kernel, get_kernel
from ._tensor import QuantizedTensor, Transposed, describe_storage, spell_scheme

spell_recipe = functools.lru_cache(256)(_native.spell_recipe)


def plain(shape: Iterable[int | str], element: str) -> str:
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"


def quantized(shape: Iterable[int | str], scheme: str) -> str:
    return f"!qnt.{plain(shape, f'f32, {scheme}')}"


def to_floats(home: NumPy, array: Array) -> Array:
    """NumPy's default types become f32."""
    array = home.adopt(array)
    return array if element_of(array.dtype) in ("f32", "f16", "bf16") else home.to_f32(array)


def compile_op(home: NumPy, op: str, arguments: list[str], result: str) -> Kernel:
    """The op's operands are %0, %1 and so on."""
    named = ", ".join(f"%{index}: {kind}" for index, kind in enumerate(arguments))
    text = f"""func.func @op({named}) -> {result} {{
  %r = qnt.{op} : ({", ".join(arguments)}) -> {result}
  return %r : {result}
}}"""
    return get_kernel(text, "", "native", home.chip)


def quantize(
    array: Array,
    scheme: str,
    *,
    scales: Array | None = None,
    zeros: Array | None = None,
    global_scale: Array | None = None,
    calibration: str = "",
    rounding: str = "",
    scale_rounding: str = "",
) -> QuantizedTensor:
    """`scheme` is a preset, a GGUF type, a value type or a whole scheme.

    What isn't given is calibrated. Options that are empty take the scheme's default.
    """
    home = home_of(array)
    array = to_floats(home, array)
    scheme = spell_scheme(scheme, False)
    recipe = spell_recipe(scheme, calibration, rounding, scale_rounding)
    if scales is not None and not calibration:
        recipe = recipe[recipe.index("rounding") :]
    parts = {part[0]: part for part in describe_storage(scheme, tuple(array.shape))}
    values, op = [array], "quantize %0"
    for name, given in (("scales", scales), ("zeros", zeros), ("global", global_scale)):
        if given is None:
            continue
        if name not in parts:
            raise _native.Error(f"{scheme} has no {name}")
        _, shape, element = parts[name]
        given = home.adopt(given)
        if element_of(given.dtype) != element or tuple(given.shape) != shape:
            whole = home.empty(shape, "i16" if element == "i16" else "f32")
            whole[...] = given
            given = whole
        op += f" {name}(%{len(values)})"
        values.append(given)
    types = [plain("?" * value.ndim, element_of(value.dtype)) for value in values]
    kernel = compile_op(home, f"{op} {recipe}", types, quantized("?" * array.ndim, scheme))
    result: QuantizedTensor = kernel.call(home, values, None)
    return result


def dequantize(tensor: QuantizedTensor, dtype: Any) -> Array:
    home, shape = home_of(tensor.codes), "?" * tensor.ndim
    source = quantized(shape, tensor.scheme)
    kernel = compile_op(home, "dequantize %0", [source], plain(shape, element_of(dtype)))
    return kernel.call(home, [tensor], None)


class Product:
    """A matrix's repacked weights, and the kernel for any number of rows."""

    def __init__(
        self, home: NumPy, rhs: QuantizedTensor, transposed: bool, element: str, scheme: str | None
    ) -> None:
        if rhs.ndim != 2:
            raise _native.Error(f"expected a matrix, but got {rhs.shape}; qnt.compile takes more")
        self.width, self.depth = rhs.shape if transposed else rhs.shape[::-1]
        x, y = plain(("?", self.depth), element), plain(("?", self.width), element)
        w, lhs, kind, first = quantized(rhs.shape, rhs.scheme), "%x", x, ""
        if scheme:
            lhs, kind = "%a", quantized(("?", self.depth), spell_scheme(scheme, False))
            first = f"%a = qnt.quantize %x {spell_recipe(scheme, '', '', '')} : ({x}) -> {kind}"
        text = f"""func.func @product(%x: {x}, %w: {w} {{qnt.weight}}) -> {y} {{
  {first}
  %y = qnt.matmul {lhs}, %w {"transpose_rhs" * transposed} : ({kind}, {w}) -> {y}
  return %y : {y}
}}"""
        kernel = get_kernel(text, "", "native", home.chip)
        self.call, self.weights = kernel.native.call, kernel.prepack(home, [rhs])
        self.home, self.element = home, element

    def __call__(self, lhs: Array) -> Array:
        home, shape = self.home, lhs.shape
        if not shape or shape[-1] != self.depth:
            raise _native.Error(f"expected a last axis of {self.depth}, but got {tuple(shape)}")
        if home.chip and (switch := home.current()):
            with switch:
                return self(lhs)
        batch: Shape = shape[:-1]
        result = home.empty((*batch, self.width), self.element)
        argument = ((math.prod(batch), self.depth), home.export(lhs))
        self.call([argument], self.weights, lambda *_: home.export(result), home.place())
        return result


def multiply(lhs: Array, rhs: QuantizedTensor, transposed: bool, scheme: str | None) -> Array:
    home = home_of(lhs)
    product = rhs._products.get((home, getattr(lhs, "dtype", None), transposed, scheme))
    if product is None:
        lhs = to_floats(home, lhs)
        key = (home, lhs.dtype, transposed, scheme)
        if key not in rhs._products:
            rhs._products[key] = Product(home, rhs, transposed, element_of(lhs.dtype), scheme)
        product = rhs._products[key]
    return product(lhs)


def matmul(lhs: Array, rhs: QuantizedTensor | Transposed, activations: str | None = None) -> Array:
    """`lhs @ rhs`. With `activations`, such as "int8", the kernel quantizes `lhs` to that."""
    if isinstance(rhs, Transposed):
        return multiply(lhs, rhs.T, True, activations)
    return multiply(lhs, rhs, False, activations)
