# REQUIRES: numpy
# RUN: %python %s %targets
"""Convolutions that became matmuls give the sums of their loops, with quantized filters too.

Images and filters hold -1, 0 and 1, which every scheme here keeps, so the sums are exact.
"""

import numpy as np
from cases import draw_targets, sweep
from compare import assert_same_bits
from draw import pick
from programs import Program

# The axes of the image, the filter and the result.
FORMS = {
    "conv_1d_ncw_fcw": ("ncw", "fcw", "nfw"),
    "conv_1d_nwc_wcf": ("nwc", "wcf", "nwf"),
    "conv_2d_nchw_fchw": ("nchw", "fchw", "nfhw"),
    "conv_2d_nhwc_hwcf": ("nhwc", "hwcf", "nhwf"),
    "conv_2d_nhwc_fhwc": ("nhwc", "fhwc", "nhwf"),
    "conv_2d_ngchw_gfchw": ("ngchw", "gfchw", "ngfhw"),
}
SCHEME = "value = q4s, level = block<[32]>, scale = ue8m0, store = packed_u32"


def draw_convolution(rng, name):
    program, (image_axes, filter_axes, result_axes) = Program(), FORMS[name]
    shared = {
        "n": pick(rng, [1, 1, 2]),
        "g": 2,
        "c": pick(rng, [3, 8, 40]),
        "f": pick(rng, [16, 35]),
    }
    places = [axis for axis in "hw" if axis in image_axes]
    window, strides, dilations, counts = (
        {axis: pick(rng, choices) for axis in places}
        for choices in ([1, 2, 3, 3], [1, 1, 2], [1, 1, 2], [1, 4, 9, 20])
    )
    spans = {a: (counts[a] - 1) * strides[a] + (window[a] - 1) * dilations[a] + 1 for a in places}
    hidden = pick(rng, ["", "", "n", "nhw"])

    def take(axes, extents, weight=False):
        numbers = np.float32(rng.integers(-1, 2, [(shared | extents)[axis] for axis in axes]))
        dynamic = [i for i, axis in enumerate(axes) if axis in hidden and not weight]
        return program.argument(numbers, dynamic, weight)

    image, filters = take(image_axes, spans), take(filter_axes, window, weight=True)
    out = take(result_axes, counts)
    options = ", ".join(
        f"{key} = dense<{list(steps.values())}> : vector<{len(places)}xi64>"
        for key, steps in {"strides": strides, "dilations": dilations}.items()
    )
    text = f"linalg.{name} {{{options}}} ins({image.name}, {filters.name} : {image.type}, "
    text += f"{filters.type}) outs({out.name} : $T) -> $T"
    return program.returns(program.upstream(text, out.shape))


def check(rng):
    name = pick(rng, list(FORMS))
    program = draw_convolution(rng, name)
    expected = [result + 0 for result in program.reference()]
    if "g" not in FORMS[name][0] and program.inputs[1].size > 1024:
        program = program.after(f"--qnt-quantize-weights=scheme={{{SCHEME}}}")
        assert "qnt.quantize" in str(program), program
    assert "linalg.conv" not in str(program.after("--qnt-recognize")), program
    for flags in draw_targets(rng):
        assert_same_bits([result + 0 for result in program.run(*flags)], expected, program)


sweep(check, 30)
