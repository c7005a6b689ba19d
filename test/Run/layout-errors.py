# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Layout ops check at run time what their verifiers can't."""

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from layouts import Move
from programs import Program
from schemes import INT4, Scheme

EACH = Scheme("q4f", (1,), scale="f16")
FLOATS = np.float32(np.random.default_rng(0).standard_normal((4, 96)))


def moved(move, shape, scheme, dynamic=(), aligned=False, floats=FLOATS):
    program = Program()
    source = program.argument(floats, dynamic)
    source = program.quantize(source, INT4) if scheme else source
    result = program.move(move, [source], shape, scheme, dynamic, aligned)
    return program.returns(*(map(program.dequantize, [source, result]) if scheme else [result]))


def columns_from(offset, aligned=False):
    program = Program()
    source, first = program.quantize(program.argument(FLOATS), INT4), program.index(offset)
    text = f"slice {source.name} [0, {first.name}] [4, 32] [1, 1]" + " aligned" * aligned
    (result,) = program.emit(text, [source, first], ((4, 32), "f32", INT4 if aligned else EACH))
    return program.returns(*map(program.dequantize, [source, result]))


def case_indices(flags):
    for bad in (-1, 4, 2**31, 2**32, -(2**63)):
        select = Move("select", "axis = 0", None, indices=np.array([1, bad]))
        assert "index" in moved(select, (2, 96), INT4).error(*flags)
    gather = Move("gather", "axis = 1", None, indices=np.int32([[0], [95], [96], [1]]))
    assert "index" in moved(gather, (4, 1), EACH).error(*flags)


def case_slices(flags):
    for offset in (-1, 65, 2**63 - 1):
        assert "slice" in columns_from(offset).error(*flags)


def case_aligned(flags):
    whole, part = columns_from(64, aligned=True).run(*flags)
    assert_same_bits([part], [whole[:, 64:].copy()])
    assert "aligned" in columns_from(16, aligned=True).error(*flags)
    flip = Move("flip", "axes = [1]", None)
    assert "aligned" in moved(flip, (4, 40), INT4, (1,), True, FLOATS[:, :40]).error(*flags)


def case_reshape(flags):
    assert "elements" in moved(Move("reshape", "", None), (3, 100), EACH, (1,)).error(*flags)


def case_plain_tensors(flags):
    for floats in (FLOATS, np.float16(FLOATS), np.int8(FLOATS * 30), np.int64(FLOATS * 1e12)):
        program = moved(Move("permute", "axes = [1, 0]", None), (96, 4), None, floats=floats)
        assert_same_bits(program.run(*flags), [floats.T.copy()])


run_cases(globals())
