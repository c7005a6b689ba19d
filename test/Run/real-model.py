# REQUIRES: numpy, model
# RUN: %python %s %targets
"""Takes every matrix of the safetensors file that QNT_MODEL names through a BitNet layer."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from programs import (
    Program,
    Scheme,
    assert_same_bits,
    assert_within_matmul_bound,
    run_tool,
    targets,
)

MODEL = os.environ["QNT_MODEL"]
ROWS = Scheme("q8s", ("*",), "native")


def check(name, shape):
    program = Program()
    x = np.random.default_rng(0).standard_normal((3, shape[1]), np.float32)
    lhs = program.argument(x)
    w = program.argument(np.empty(shape, np.float32), weight=True)
    trits = program.quantize(w, Scheme("q2s", store="widened"), "calibration = abs_mean")
    packed = program.change_store(trits, Scheme("q2s"))
    codes = program.quantize(lhs, ROWS)
    program.returns(packed, program.dequantize(packed), program.dequantize(codes))
    program.returns(*(program.matmul(side, packed, (3, shape[0])) for side in (lhs, codes)))
    program.inputs.pop()

    def run(*flags):
        with tempfile.TemporaryDirectory() as folder:
            paths = [f"{folder}/{index}.npy" for index in range(6)]
            files = [f"--input={MODEL}:{name}", *(f"--output={path}" for path in paths)]
            run_tool(*program.command(Path(folder)), *files, *flags)
            return [np.load(path) for path in paths]

    expected = run("--target=reference")
    weights, quantized_x = expected[2:4]
    for flags in targets():
        *storage, on_floats, on_codes = run(*flags)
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
