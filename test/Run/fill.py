# REQUIRES: numpy
# RUN: %python %s --target=reference %targets
"""Fills of every element type, of strided views, and of quantized tensors."""

import numpy as np
from cases import run_cases
from compare import assert_same_bits
from draw import draw_calibration, draw_rounding, draw_scheme, pick, some_axes, with_super_blocks
from numpy.testing import assert_array_equal
from programs import Program, Text, Value, to_file_form
from schemes import DTYPES, FLOATS


def make_value(element):
    """A scalar to fill with, and the element that it gives."""
    dtype = DTYPES[element]
    if element in FLOATS:
        return np.float32(0.5), dtype(0.5)
    return (dtype(np.iinfo(dtype).max - 2),) * 2


def case_half_in_e4m3(flags):
    program = Program()
    half = program.argument(np.float32(0.5), is_scalar=True)
    (filled,) = program.returns(program.fill(half, (1024,), "f8E4M3FN")).run(*flags)
    assert_array_equal(filled.view(np.uint8), np.full(1024, 0x30))


def case_every_type(flags):
    program, expected = Program(), []
    for element in DTYPES:
        value, stored = make_value(element)
        for given, shape, dynamic in ((value, (3, 67), [1]), (stored, (), []), (value, (0,), [])):
            scalar = program.argument(given, is_scalar=True)
            program.returns(program.fill(scalar, shape, element, dynamic=dynamic))
            expected.append(np.full(shape, stored))
    assert_same_bits(program.run(*flags), expected)


def case_a_value_rounds_once(flags):
    program = Program()
    above_a_tie = program.argument(np.float64(1.0625 + 2.0**-40), is_scalar=True)
    (filled,) = program.returns(program.fill(above_a_tie, (2,), "f8E4M3FN")).run(*flags)
    assert_array_equal(np.float32(filled), [1.125, 1.125])


def case_strided_arguments(flags):
    """Each memref's memory is an input, and then an output."""
    program, expected = Program(), []
    for number, element in enumerate(DTYPES):
        value, stored = make_value(element)
        scalar = program.argument(value, is_scalar=True)
        step = 1 + number % 3
        type_ = f"memref<3x70x{element}, strided<[300, {step}], offset: 5>>"
        program.arguments.append(f"%m{number}: {type_}")
        program.inputs.append(np.ones(900, DTYPES[element]))
        program.lines.append(
            f"qnt.fill {scalar.name} into %m{number} : ({scalar.type}, {type_}) -> ()"
        )
        expected.append(np.ones(900, DTYPES[element]))
        expected[-1].reshape(3, 300)[:, 5 : 5 + 70 * step : step] = stored
    filling = Text(str(program), program.inputs, len(expected))
    assert_same_bits(filling.run(*flags), list(map(to_file_form, expected)))


def fill_subview(offset, size, step):
    program = Program()
    one, two = (program.argument(np.float32(number), is_scalar=True) for number in (1, 2))
    offset, size, step = (program.index(number).name for number in (offset, size, step))
    view = "memref<?xf16, strided<[?], offset: ?>>"
    program.lines += [
        "%m = memref.alloc() : memref<2x200xf16>",
        f"qnt.fill {one.name} into %m : (f32, memref<2x200xf16>) -> ()",
        f"%s = memref.subview %m[1, {offset}] [1, {size}] [1, {step}] "
        f": memref<2x200xf16> to {view}",
        f"qnt.fill {two.name} into %s : (f32, {view}) -> ()",
        "%t = bufferization.to_tensor %m : memref<2x200xf16> to tensor<2x200xf16>",
    ]
    return program.returns(Value("%t", (2, 200), "f16"))


def case_subviews(flags):
    for offset, size, step in ((3, 150, 1), (199, 67, -3), (500, 0, 1)):
        expected = np.ones((2, 200), np.float16)
        expected[1, offset + step * np.arange(size)] = 2
        assert_same_bits(fill_subview(offset, size, step).run(*flags), [expected])
    for outside in ((200, 1, 1), (0, 101, 2), (5, 3, -3), (1, 5, 2**62)):
        assert "axis 1" in fill_subview(*outside).error(*flags)


def case_quantized_is_as_quantizing_a_filled_tensor(flags):
    rng = np.random.default_rng(0)
    for _ in range(3):
        filling, quantizing = Program(), Program()
        for _ in range(8):
            shape = pick(rng, [(), (2, 0), (1027,), (7, 33), (3, 512), (2, 3, 5)])
            scheme = with_super_blocks(rng, draw_scheme(rng, len(shape)), 0.2)
            options = f"{draw_calibration(rng, scheme)} {draw_rounding(rng)}"
            value = np.float32(pick(rng, [0.3, -7.7, 1e-41, 1e5, -0.0, np.nan, np.inf]))
            element = pick(rng, ["f32", "f16", "bf16"])
            scalar = filling.argument(value, is_scalar=True)
            dynamic = some_axes(rng, len(shape))
            filling.returns(filling.fill(scalar, shape, element, scheme, options, dynamic))
            with np.errstate(over="ignore"):
                source = quantizing.argument(np.full(shape, value).astype(FLOATS[element]))
            quantizing.returns(quantizing.quantize(source, scheme, options))
        assert_same_bits(filling.run(*flags), quantizing.reference(), filling)


run_cases(globals())
