"""Quantizing, dequantizing and multiplying, each as a small module."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

from . import _native
from ._arrays import Array, NumPy, Shape, element_of, home_of
from ._functions import Kernel, get_kernel
from ._tensor import Operand, QuantizedTensor, Transposed, describe_storage, spell_scheme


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


@functools.lru_cache(256)
def compile_quantize(
    home: NumPy, scheme: str, recipe: tuple[str, str, str], *operands: tuple[str, int, Any]
) -> Kernel:
    """Each operand is its name, its rank and its dtype."""
    options = _native.spell_recipe(scheme, *recipe)
    if "scales" in (name for name, _, _ in operands) and not recipe[0]:
        options = options[options.index("rounding") :]
    given = [f"{operand[0]}(%{index})" for index, operand in enumerate(operands) if index]
    types = [plain("?" * rank, element_of(dtype)) for _, rank, dtype in operands]
    result = quantized("?" * operands[0][1], spell_scheme(scheme, False))
    return compile_op(home, f"quantize %0 {' '.join(given)} {options}", types, result)


@functools.lru_cache(256)
def compile_dequantize(home: NumPy, scheme: str, rank: int, dtype: Any) -> Kernel:
    shape = "?" * rank
    return compile_op(
        home, "dequantize %0", [quantized(shape, scheme)], plain(shape, element_of(dtype))
    )


def to_part(home: NumPy, given: Array, name: str, scheme: str, shape: Shape) -> Array:
    """Broadcasts what isn't just the storage tensor of that name."""
    for part, extents, element in describe_storage(scheme, shape):
        if part == name:
            given = home.adopt(given)
            if element_of(given.dtype) == element and tuple(given.shape) == extents:
                return given
            whole = home.get_maker("i16" if element == "i16" else "f32", len(extents))(*extents)
            whole[...] = given
            return whole
    raise _native.Error(f"the scheme {scheme} has no {name}")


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
    arguments, operands = [home.export(array)], [("source", array.ndim, array.dtype)]
    if scales is not None or zeros is not None or global_scale is not None:
        for name, given in (("scales", scales), ("zeros", zeros), ("global", global_scale)):
            if given is not None:
                part = to_part(home, given, name, scheme, tuple(array.shape))
                arguments.append(home.export(part))
                operands.append((name, part.ndim, part.dtype))
    kernel = compile_quantize(home, scheme, (calibration, rounding, scale_rounding), *operands)
    result: QuantizedTensor = kernel.run(home, arguments, None)
    return result


def dequantize(tensor: QuantizedTensor, dtype: Any) -> Array:
    home = home_of(tensor.storage[0])
    kernel = compile_dequantize(home, tensor.scheme, len(tensor.shape), dtype)
    return kernel.run(home, [(tensor.shape, *map(home.export, tensor.storage))], None)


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
            first = (
                f"%a = qnt.quantize %x {_native.spell_recipe(scheme, '', '', '')} : ({x}) -> {kind}"
            )
        text = f"""func.func @product(%x: {x}, %w: {w} {{qnt.weight}}) -> {y} {{
  {first}
  %y = qnt.matmul {lhs}, %w {"transpose_rhs" * transposed} : ({kind}, {w}) -> {y}
  return %y : {y}
}}"""
        kernel = get_kernel(text, "", "native", home.chip)
        self.call, self.weights = kernel.native.call, kernel.prepack(home, [rhs])
        self.home, self.make = home, home.get_maker(element, 2)

    def __call__(self, lhs: Array) -> Array:
        home, shape = self.home, lhs.shape
        if not shape or shape[-1] != self.depth:
            raise _native.Error(f"expected a last axis of {self.depth}, but got {tuple(shape)}")
        *batch, _ = shape
        result = self.make(*batch, self.width)
        argument = ((math.prod(batch), self.depth), home.export(lhs))
        home.launch(self.call, [argument], self.weights, [result])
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


def matmul(lhs: Array, rhs: Operand, activations: str | None = None) -> Array:
    """`lhs @ rhs`. With `activations`, such as "int8", the kernel quantizes `lhs` to that."""
    if isinstance(rhs, Transposed):
        return multiply(lhs, rhs.T, True, activations)
    if not isinstance(rhs, QuantizedTensor):
        raise TypeError(f"expected a QuantizedTensor on the right, but got {type(rhs).__name__}")
    return multiply(lhs, rhs, False, activations)
