"""Quantizing and dequantizing, each as a small module."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterable
from typing import Any

from . import _native
from ._arrays import NUMPY, Array, NumPy, Shape, element_of, home_of
from ._functions import Kernel, Source, get_kernel
from ._tensor import QuantizedTensor, describe_storage, spell_scheme


def plain(shape: Iterable[int | str], element: str) -> str:
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"


def quantized(shape: Iterable[int | str], scheme: str, layout: str = "") -> str:
    return f"!qnt.{plain(shape, ', '.join(filter(None, ('f32', scheme, layout))))}"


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
    return get_kernel(Source(text), home.chip)


@functools.lru_cache(64)
def compile_quantize(
    home: NumPy, scheme: str, recipe: tuple[str, str, str], *operands: tuple[str, str, Any]
) -> tuple[Kernel, _native.LossCheck]:
    """Each operand is its name, a character for each extent, and its dtype."""
    options = _native.spell_recipe(scheme, *recipe, True)
    if "scales" in (name for name, _, _ in operands) and not recipe[0]:
        options = options[options.index("rounding") :]
    given = [f"{operand[0]}(%{index})" for index, operand in enumerate(operands) if index]
    types = [plain(shape, element_of(dtype)) for _, shape, dtype in operands]
    result = quantized(operands[0][1], spell_scheme(scheme, False))
    kernel = compile_op(home, f"quantize %0 {' '.join(given)} {options}", types, result)
    return kernel, _native.LossCheck(scheme, len(operands[0][1]), *recipe)


@functools.lru_cache(64)
def compile_dequantize(home: NumPy, scheme: str, rank: int, dtype: Any) -> Kernel:
    shape = "?" * rank
    return compile_op(
        home, "dequantize %0", [quantized(shape, scheme)], plain(shape, element_of(dtype))
    )


@functools.lru_cache(64)
def compile_select(home: NumPy, scheme: str, dtype: Any) -> Kernel:
    """Dequantizes some rows of a matrix. The compiler moves `select` before `dequantize`."""
    w, rows, y = quantized("??", scheme), plain("?", "i64"), plain("??", element_of(dtype))
    text = f"""func.func @op(%w: {w}, %rows: {rows}) -> {y} {{
  %all = qnt.dequantize %w : ({w}) -> {y}
  %y = qnt.select %all, %rows axis = 0 : ({y}, {rows}) -> {y}
  return %y : {y}
}}"""
    return get_kernel(Source(text), home.chip)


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


def to_importance(home: NumPy, given: Array) -> Array:
    importance = home.to_f32(home.adopt(given))
    if not home.is_capturing() and not bool(((importance >= 0) & (importance < math.inf)).all()):
        raise _native.Error("expected importance that is finite, and not negative")
    return importance


def find_loss(
    check: _native.LossCheck,
    source: Array,
    storage: tuple[Array, ...],
    has_given_scales: bool,
    allow_loss: bool,
) -> str:
    """Raises, or gives the text of any warning. A GPU's tensor is copied only if it is suspect."""
    home = home_of(source)
    if home.is_capturing():
        return ""
    if has_given_scales:
        if home.is_finite(source):
            return ""
    elif not check.is_suspect(
        source.shape, tuple(part.cpu() for part in storage[1:]) if home.chip else storage[1:]
    ):
        return ""
    if home.chip:
        source, storage = source.cpu(), tuple(part.cpu() for part in storage)
    floats = NUMPY.export(source)
    try:
        return check.check(floats, element_of(source.dtype), storage, has_given_scales, allow_loss)
    except _native.Error as error:
        raise _native.Error(f"{error}; allow_loss=True goes on") from None


def quantize_and_check(
    array: Array,
    scheme: str,
    scales: Array | None = None,
    zeros: Array | None = None,
    global_scale: Array | None = None,
    calibration: str = "",
    rounding: str = "",
    scale_rounding: str = "",
    allow_loss: bool = False,
    importance: Array | None = None,
) -> tuple[QuantizedTensor, str]:
    """`quantize`, but it gives the text of any warning."""
    home = home_of(array)
    array = to_floats(home, array)
    arguments, operands = [home.export(array)], [("source", "?" * array.ndim, array.dtype)]
    if scales is not None or zeros is not None or global_scale is not None:
        for name, given in (("scales", scales), ("zeros", zeros), ("global", global_scale)):
            if given is not None:
                part = to_part(home, given, name, scheme, tuple(array.shape))
                arguments.append(home.export(part))
                operands.append((name, "?" * part.ndim, part.dtype))
    if importance is not None:
        importance, calibration = to_importance(home, importance), calibration or "search"
        arguments.append(home.export(importance))
        extents = "".join("1" if extent == 1 else "?" for extent in importance.shape)
        operands.append(("importance", extents, importance.dtype))
    recipe = (calibration, rounding, scale_rounding)
    kernel, check = compile_quantize(home, scheme, recipe, *operands)
    result: QuantizedTensor = kernel.run(home, arguments, None)
    return result, find_loss(check, array, result._held.parts, scales is not None, allow_loss)


def quantize(
    array: Array,
    scheme: str,
    *,
    scales: Array | None = None,
    zeros: Array | None = None,
    global_scale: Array | None = None,
    importance: Array | None = None,
    calibration: str = "",
    rounding: str = "",
    scale_rounding: str = "",
    allow_loss: bool = False,
) -> QuantizedTensor:
    """`scheme` is a preset, a GGUF type, a value type or a whole scheme.

    What isn't given is calibrated. Options that are empty take the scheme's default. A value that
    isn't finite, a scale that saturates and the loss of most blocks are errors, or with
    `allow_loss` warnings. `importance` broadcasts to the array, and weighs the errors of a search.
    """
    result, loss = quantize_and_check(
        array,
        scheme,
        scales,
        zeros,
        global_scale,
        calibration,
        rounding,
        scale_rounding,
        allow_loss,
        importance,
    )
    if loss:
        warnings.warn(loss, stacklevel=2)
    return result
