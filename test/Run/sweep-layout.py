# REQUIRES: numpy
# RUN: %python %s %targets
"""Checks random chains of layout ops against NumPy on the dequantized values, bit for bit."""

import numpy as np
from cases import draw_targets, sweep
from compare import assert_same_bits
from draw import draw_floats, draw_scheme, pick, some_axes, with_super_blocks
from layouts import add_move, draw_move
from programs import Program


def draw_shape(rng):
    if rng.random() < 0.15:
        return pick(rng, [(130, 300), (160, 160), (2, 70, 133)])
    shape = [pick(rng, [1, 2, 3, 8, 17, 32]) for _ in range(pick(rng, [0, 1, 2, 2, 2, 3, 3]))]
    if shape:
        shape[-1] = pick(rng, [0, 1, 7, 16, 40, 64, 64, 100, 160, 256, 259])
    return tuple(shape)


def check(rng):
    program, leaves, steps = Program(), [], []

    def add_leaf(shape, scheme):
        # NumPy's gather broadcasts any extent of 1, and ours only static ones.
        dynamic = [axis for axis in some_axes(rng, len(shape)) if shape[axis] != 1]
        leaves.append(program.quantize(program.argument(draw_floats(rng, shape), dynamic), scheme))
        return leaves[-1]

    shape = draw_shape(rng)
    value = add_leaf(shape, with_super_blocks(rng, draw_scheme(rng, len(shape)), 0.2))
    for _ in range(rng.integers(1, 4)):
        move = draw_move(rng, shape)
        if move.name == "gather" and any(
            n == 1 != known for n, known in zip(shape, value.shape, strict=True)
        ):
            continue
        result = move.apply(*map(np.zeros, [shape, *move.other_shapes])).shape
        if np.prod(result) > 200_000 or len(result) > 4:
            continue
        others = [add_leaf(extents, value.scheme) for extents in move.other_shapes]
        value, shape = add_move(rng, program, move, [value, *others], result), result
        steps.append(move)

    searches = [(name, int(rng.integers(len(shape)))) for name in ("argmax", "argmin") if shape]
    searches = [(name, axis) for name, axis in searches if shape[axis]]
    program.returns(*map(program.dequantize, [*leaves, value]))
    for name, axis in searches:
        result = ((*value.shape[:axis], 1, *value.shape[axis + 1 :]), pick(rng, ["i32", "i64"]))
        program.returns(*program.emit(f"{name} {value.name} axis = {axis}", [value], result))
    expected = program.returns(value).reference()

    floats, *rest = expected
    for move in steps:
        floats = move.apply(floats, *(rest.pop(0) for _ in move.other_shapes))
    wanted = [np.array(floats)]
    wanted += [getattr(np, name)(floats, axis, keepdims=True) for name, axis in searches]
    assert_same_bits(rest[:1], wanted[:1], program)
    assert all(map(np.array_equal, rest[1:], wanted[1:])), program
    for flags in draw_targets(rng):
        assert_same_bits(program.run(*flags), expected, f"{flags}\n{program}")


sweep(check, 40)
