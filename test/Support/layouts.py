"""Random layout ops, each with its meaning in NumPy, and the levels that are exact for them."""

import copy
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from commands import attempt
from draw import draw_store, pick, some_axes
from programs import hide


@dataclass
class Move:
    """`apply` takes one array for each source. `lists` are the offsets, sizes and steps."""

    name: str
    options: str
    apply: Callable
    other_shapes: list = field(default_factory=list)
    indices: np.ndarray | None = None
    lists: tuple = ()


def draw_reshape(rng, shape):
    size, result = math.prod(shape), []
    if size and rng.random() < 0.3:
        result, size = list(shape[-1:]), math.prod(shape[:-1])
    for _ in range(rng.integers(3)):
        result.append(pick(rng, [n for n in range(1, max(size, 3) + 1) if size % n == 0]))
        size //= result[-1]
    result = () if math.prod(shape) == 1 and rng.random() < 0.5 else (size, *result[::-1])
    return Move("reshape", "", lambda x: x.reshape(result))


def draw_expand(rng, shape):
    result = [pick(rng, [1, 2, 3]) for _ in range(rng.integers(2))]
    result += [pick(rng, [1, 3, 37]) if extent == 1 else extent for extent in shape]
    return Move("expand", "", lambda x: np.broadcast_to(x, result))


def draw_permute(rng, shape):
    axes = rng.permutation(len(shape)).tolist()
    axes = axes[::-1] if axes == sorted(axes) else axes
    return Move("permute", f"axes = {axes}", lambda x: x.transpose(axes))


def draw_flip(rng, shape):
    axes = [axis for axis in range(len(shape)) if rng.random() < 0.6]
    return Move("flip", f"axes = {axes}", lambda x: np.flip(x, axes))


def draw_slice(rng, shape):
    stretches = []
    for extent in shape:
        step = pick(rng, [1, 1, 1, 1, -1, -1, 2, 3, -2, 16])
        offset = int(rng.integers(max(extent, 1))) // (unit := pick(rng, [1, 16, 32, 1000])) * unit
        offset = extent - 1 - offset if step < 0 and extent else offset
        most = len(range(offset, extent if step > 0 else -1, step)) if extent else 0
        size = most if rng.random() < 0.6 else int(rng.integers(most + 1))
        stretches.append((offset, size, step))
    picks = np.ix_(*(offset + step * np.arange(size) for offset, size, step in stretches))
    lists = tuple([stretch[part] for stretch in stretches] for part in range(3))
    return Move("slice", "", lambda x: x[picks], lists=lists)


def draw_indices(rng, shape, extent):
    return np.asarray(rng.integers(extent, size=shape), pick(rng, [np.int32, np.int64]))


def draw_select(rng, shape, axis):
    indices = draw_indices(rng, pick(rng, [(), (1,), (3,), (5,), (19,), (2, 3), (0,)]), shape[axis])
    return Move("select", f"axis = {axis}", lambda x: np.take(x, indices, axis), indices=indices)


def draw_gather(rng, shape, axis):
    extents = [pick(rng, [1, 3] if extent == 1 else [extent] * 4 + [1]) for extent in shape]
    extents[axis] = pick(rng, [1, 4, 21])
    indices = draw_indices(rng, extents, shape[axis])
    return Move(
        "gather", f"axis = {axis}", lambda x: np.take_along_axis(x, indices, axis), indices=indices
    )


def draw_concat(rng, shape, axis):
    extents = [pick(rng, [shape[axis], 0, 1, 5, 16, 40]) for _ in range(rng.integers(3))]
    others = [(*shape[:axis], extent, *shape[axis + 1 :]) for extent in extents]
    return Move("concat", f"axis = {axis}", lambda *xs: np.concatenate(xs, axis), others)


def draw_move(rng, shape):
    draw = pick(
        rng, [draw_reshape, draw_expand, draw_permute, draw_flip, draw_slice] * 2 + [None] * 6
    )
    if draw or not shape:
        return (draw or draw_reshape)(rng, shape)
    axis = int(rng.integers(len(shape)))
    draw = pick(rng, [draw_select, draw_gather, draw_concat]) if shape[axis] else draw_concat
    return draw(rng, shape, axis)


def number_blocks(shape, scheme, first=0):
    """For each element, the number of its block."""
    block = (1,) * (len(shape) - len(scheme.block)) + scheme.block
    numbers = np.zeros(shape, np.int64)
    for at, extent, size in zip(np.indices(shape), shape, block, strict=True):
        numbers = numbers * extent + (0 if size == "*" or not scheme.block else at // size)
    return numbers + first


def find_cuts(numbers):
    """For each axis, the coarsest extent that never joins two blocks. 0 stands for any."""
    cuts = []
    for axis in range(numbers.ndim):
        changes = np.moveaxis(np.diff(numbers, axis=axis) != 0, axis, 0)
        cuts.append(math.gcd(*(at + 1 for at, line in enumerate(changes) if line.any())))
    return cuts


def with_cuts(scheme, cuts):
    block = tuple(cut or "*" for cut in cuts)
    return replace(scheme, block=block if any(cuts) or scheme.global_scale else ())


def parse_cuts(message, shape):
    """From the level that V12 names."""
    extents = re.search(r"is exact is \w+<\[(.*?)\]", message)[1].split(", ")
    extents = ["1"] * (len(shape) - len(extents)) + extents
    return [0 if e == "*" or n == 1 else int(e) for e, n in zip(extents, shape, strict=True)]


def verify(texts):
    """The error of each text, or an empty one."""
    whole = "\n// -----\n".join(texts)
    done = attempt("quant-opt", "--split-input-file", "-o", "/dev/null", input=whole)
    ends = np.cumsum([text.count("\n") + 2 for text in texts])
    errors = [""] * len(texts)
    for first, message in re.findall(
        r"^(?:within split at )?<stdin>:(\d+).* error: (.*)", done.stderr, re.M
    ):
        errors[min(np.searchsorted(ends, int(first)), len(texts) - 1)] = message
    assert done.returncode == any(errors), done.stderr
    return errors


def draw_numbers(rng, scheme, rank, is_joined):
    """The result's scheme but for its level: any store, and perhaps wider scales."""
    if scheme.super_block:
        scheme = replace(scheme, scale="f32", global_scale="", super_block=())
    elif scheme.global_scale and (is_joined or rank == 0 or rng.random() < 0.2):
        scheme = replace(scheme, scale="f32", global_scale="")
    elif not scheme.global_scale and rng.random() < 0.15:
        scheme = replace(scheme, scale="f32")
    if rng.random() < 0.3 or (scheme.is_packed and scheme.axis < -rank):
        return scheme.stored_as(*draw_store(rng, scheme.value, rank))
    return scheme


def add_move(rng, program, move, sources, shape):
    """Adds the op with the level that the verifier names, or sometimes with a finer one."""
    scheme = draw_numbers(rng, sources[0].scheme, len(shape), len(sources) > 1)
    if move.name == "permute" and sources[0].scheme.is_packed and scheme.is_packed:
        axes = json.loads(move.options.split("=")[1])
        following = axes.index(len(shape) + sources[0].scheme.axis) - len(shape)
        scheme = replace(scheme, axis=pick(rng, [scheme.axis, following]))
    dynamic = some_axes(rng, len(shape)) if rng.random() < 0.5 else []

    def add(to, cuts):
        return to.move(move, sources, shape, with_cuts(scheme, cuts), dynamic)

    def find_error(cuts):
        trial = copy.deepcopy(program)
        return verify([str(trial.returns(add(trial, cuts)))])[0]

    cuts = [0] * len(shape)
    if error := find_error(cuts):
        assert "coarsest" in error, f"{error}\n{program}"
        cuts = parse_cuts(error, hide(shape, dynamic))
    if rng.random() < 0.2:
        cuts = [pick(rng, [n for n in (1, 2, 3, 16) if cut % n == 0]) for cut in cuts]
    return add(program, cuts)
