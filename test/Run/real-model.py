# REQUIRES: numpy, model
# RUN: %python %s %targets
"""Takes every matrix of the safetensors file that QNT_MODEL names through a BitNet layer."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cases import targets
from compare import assert_same_bits, assert_within_matmul_bound
from programs import Program
from schemes import INT8, TERNARY, Scheme

MODEL = os.environ["QNT_MODEL"]


def check(name, shape):
    program = Program()
    x = np.random.default_rng(0).standard_normal((3, shape[1]), np.float32)
    lhs = program.argument(x)
    w = program.argument(np.empty(shape, np.float32), weight=True)
    trits = program.quantize(w, Scheme("q2s", store="widened"), "calibration = abs_mean")
    packed = program.change_store(trits, TERNARY)
    codes = program.quantize(lhs, INT8)
    program.returns(packed, program.dequantize(packed), program.dequantize(codes))
    program.returns(*(program.matmul(side, packed, (3, shape[0])) for side in (lhs, codes)))
    program.inputs.pop()

    source = f"--input={MODEL}:{name}"
    expected = program.run(source, "--target=reference")
    weights, quantized_x = expected[2:4]
    for flags in targets():
        *storage, on_floats, on_codes = program.run(source, *flags)
        assert_same_bits(storage, expected[:4], name)
        assert_within_matmul_bound(on_floats, x, weights.T, name)
        assert_within_matmul_bound(on_codes, quantized_x, weights.T, name)


with open(MODEL, "rb") as file:
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
shapes = {
    name: entry["shape"] for name, entry in header.items() if len(entry.get("shape", ())) == 2
}
assert shapes
with ThreadPoolExecutor(int(os.environ.get("QNT_JOBS", "1"))) as pool:
    list(pool.map(check, shapes, shapes.values()))
print(f"{len(shapes)} matrices agree with the interpreter")
