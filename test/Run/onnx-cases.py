# REQUIRES: numpy, onnx
# RUN: %python %s --target=reference %targets | FileCheck %s
"""The QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear cases of the onnx package."""

# CHECK: 25 cases pass
# CHECK-NEXT: 5 have 16-bit codes

from pathlib import Path

import numpy as np
import onnx
from cases import targets
from compare import assert_same_bits
from onnx.numpy_helper import to_array
from programs import Program
from schemes import BITS, Scheme

VALUES = {"uint8": "u8", "int8": "q8f", "uint4": "u4", "int4": "q4f", "uint2": "u2", "int2": "q2f"}
VALUES |= {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2", "float4_e2m1fn": "e2m1"}


def to_codes(array):
    is_float = array.dtype.name.startswith("float")
    return array.view(np.int8) if is_float else array.astype(np.int16).astype(np.int8)


def add_case(program, node, inputs, outputs, value):
    """Returns what the program must give."""
    data, *parameters = inputs
    store = "native" if BITS[value] == 8 else "widened"
    mode = "symmetric" if value.startswith("e") else "zero_point"
    if not parameters:
        program.returns(
            program.quantize(program.argument(data), Scheme(value, (), store, mode=mode))
        )
        return [to_codes(outputs[0]), outputs[1], outputs[2].astype(np.int16)]

    attributes = {"axis": 1, "block_size": 0} | {a.name: a.i for a in node.attribute}
    block = ()
    if parameters[0].ndim:
        size, others = attributes["block_size"] or 1, 1 if attributes["block_size"] else "*"
        block = tuple(size if axis == attributes["axis"] else others for axis in range(data.ndim))
    scale = "f16" if parameters[0].dtype == np.float16 else "f32"
    scheme = Scheme(value, block, store, scale=scale, mode=mode)
    shape = scheme.storage(data.shape)[1][1]
    given = {"scales": parameters[0].reshape(shape)}
    if mode == "zero_point":
        given["zeros"] = parameters[1].astype(np.int16).reshape(shape)
    else:
        assert not any(zeros.astype(np.float32).any() for zeros in parameters[1:])
    operands = {name: program.argument(array) for name, array in given.items()}
    if node.op_type == "QuantizeLinear":
        program.returns(program.quantize(program.argument(data), scheme, given=operands))
        # ONNX adds a zero point of +0 to a float, and so loses the sign of -0.
        keeps_sign = (data == 0) & np.signbit(data) & (mode == "symmetric")
        return [to_codes(outputs[0]) | np.int8(keeps_sign << BITS[value] - 1), *given.values()]
    storage = [program.argument(to_codes(data)), *operands.values()]
    program.returns(program.dequantize(program.assemble(storage, data.shape, scheme), scale))
    return outputs


program, expected, too_wide = Program(), [], 0
for folder in sorted(Path(onnx.__file__).parent.glob("backend/test/data/node/*quantizelinear*")):
    node, *others = onnx.load(folder / "model.onnx").graph.node
    inputs, outputs = (
        [to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(f"*_0/{kind}_*.pb"))]
        for kind in ("input", "output")
    )
    codes = (inputs if node.op_type == "DequantizeLinear" else outputs)[0]
    if codes.dtype in (np.int16, np.uint16):
        too_wide += 1
    elif not others:
        expected += add_case(program, node, inputs, outputs, VALUES[codes.dtype.name])

for flags in targets():
    assert_same_bits(program.run(*flags), expected, flags)
print(f"{len(program.results)} cases pass\n{too_wide} have 16-bit codes")
