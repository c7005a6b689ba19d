# RUN: %python %s
"""Walks the product of the enums. Each scheme round-trips, or is refused with advice."""

import itertools
import re
import subprocess

BITS = {"q8f": 8, "e5m2": 8, "e4m3": 8, "q4f": 4, "e2m1": 4, "q2f": 2, "q8s": 8, "q4s": 4}
BITS |= {"q2s": 2, "e2m3": 6, "e3m2": 6, "u8": 8, "u4": 4, "u2": 2, "u1": 1}
EXPONENTS = {"f32": 127, "f16": 15, "bf16": 127, "ue8m0": 127, "ue4m3": 8}
LEVELS = [("tensor", None), ("block<[2, *]>", None)]
LEVELS += [(f"block_tensor<[16], {scale}>", scale) for scale in EXPONENTS]
STORES = ["native", "packed_native", "packed_u32", "widened", "packed_base3"]
MODES = ["symmetric", "lookup", "zero_point", "offset"]


def broken_rules(value, global_scale, scale, store, mode):
    suits_mode = {
        "symmetric": value[0] != "u",
        "lookup": value[0] == "u",
        "zero_point": value[0] != "e",
        "offset": value[0] != "e" and scale[0] != "u" and not global_scale,
    }
    rules = {
        "V1": store == "native" and BITS[value] < 8,
        "V2": store == "packed_native" and value != "e2m1",
        "V3": store == "widened" and BITS[value] == 8,
        "V4": store == "packed_base3" and value != "q2s",
        "V7": global_scale and EXPONENTS[global_scale] <= EXPONENTS[scale],
        "V8": not suits_mode[mode],
    }
    return {rule for rule, is_broken in rules.items() if is_broken}


def opt(data, *flags):
    return subprocess.run(["quant-opt", *flags], input=data, capture_output=True, check=False)


valid, invalid = [], []
for value, (level, global_scale), scale, store, mode in itertools.product(
    BITS, LEVELS, EXPONENTS, STORES, MODES
):
    fields = f"value = {value}, level = {level}, scale = {scale}, store = {store}"
    if mode != "symmetric":
        fields += f", mode = {mode}"
    if mode == "lookup":
        fields += f"<[{', '.join(f'{(i - 1) / 4:e}' for i in range(2 ** BITS[value]))}]>"
    line = f"func.func private @f{len(valid)}(!qnt.tensor<4x?xf32, #qnt.scheme<{fields}>>)"
    if rules := broken_rules(value, global_scale, scale, store, mode):
        invalid.append((line, rules))
    else:
        valid.append(line)

text = "\n".join(valid).encode()
for printed in (opt(text), opt(opt(text, "--emit-bytecode").stdout)):
    assert printed.returncode == 0, printed.stderr
    assert re.findall(r"func\.func.*", printed.stdout.decode()) == valid

refusals = opt("\n// -----\n".join(line for line, _ in invalid).encode(), "--split-input-file")
errors = re.findall(r"error: (.*)", refusals.stderr.decode())
for error, (line, rules) in zip(errors, invalid, strict=True):
    advice = re.search(r"; use .* \[(V\d+)\]$", error)
    assert advice and advice[1] in rules, f"{line}: {error}"
print(f"{len(valid)} schemes round-trip, and {len(invalid)} are refused")
