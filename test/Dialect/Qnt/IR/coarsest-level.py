# REQUIRES: numpy
# RUN: %python %s
"""V12 names the level that brute force finds, accepts that one, and refuses any coarser."""

import numpy as np
from draw import pick
from layouts import draw_move, find_cuts, number_blocks, parse_cuts, verify, with_cuts
from programs import Program
from schemes import Scheme


def draw_case(rng):
    shape = tuple(pick(rng, [1, 2, 3, 4, 5, 6, 8, 10, 12, 24]) for _ in range(rng.integers(1, 4)))
    move = draw_move(rng, shape)
    shapes = [shape, *move.other_shapes]
    extents = [1, 2, 3, 4, 5, 8, 9, "*", "*"]
    schemes = [Scheme("q8s", tuple(pick(rng, extents) for _ in shape), "native") for _ in shapes]
    numbers = move.apply(
        *(number_blocks(shapes[i], scheme, i << 32) for i, scheme in enumerate(schemes))
    )

    def write(cuts):
        program = Program()
        sources = [
            program.quantize(program.argument(np.zeros(extents, np.float32)), scheme)
            for extents, scheme in zip(shapes, schemes, strict=True)
        ]
        result = with_cuts(schemes[0], cuts)
        return str(program.returns(program.move(move, sources, numbers.shape, result)))

    return move, numbers, write


rng = np.random.default_rng(0)
# The level of these two can't depend on their indices, so brute force may find a coarser one.
cases = [case for case in (draw_case(rng) for _ in range(3000)) if case[0].indices is None]
exact, coarser = [], []
for _, numbers, write in cases:
    cuts = find_cuts(numbers)
    exact.append(write(cuts))
    for axis in np.flatnonzero(cuts):
        wider = [*cuts[:axis], cuts[axis] * pick(rng, [0, 2]), *cuts[axis + 1 :]]
        coarser.append((write(wider), cuts, numbers.shape))

for text, error in zip(exact, verify(exact), strict=True):
    assert not error, f"{error}\n{text}"
for (text, cuts, shape), error in zip(coarser, verify([c[0] for c in coarser]), strict=True):
    assert "[V12]" in error and parse_cuts(error, shape) == cuts, f"{cuts}: {error}\n{text}"
print(len(exact), "accepted,", len(coarser), "refused")
