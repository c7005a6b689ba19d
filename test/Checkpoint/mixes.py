# REQUIRES: numpy, gguf
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""Mixes, rules and importance files.

If QNT_LLAMA_CPP is the folder of llama.cpp's programs, each mix is compared with theirs.
"""

import os
import struct
from pathlib import Path

import gguf
import numpy as np
from checkpoints import dequantize, refused, translate
from commands import run_tool
from gguf_files import read_types, write

RNG = np.random.default_rng(0)
LAYERS = 16
MIXES = ["q2_k_mix", "q3_k_s", "q3_k_m", "q3_k_l", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m"]
MIXES += ["q6_k_mix", "q4_0_mix", "q5_1_mix", "iq4_nl_mix", "iq4_xs_mix"]


def write_model(path, width=256, experts=0, tied=False):
    writer = gguf.GGUFWriter(None, "llama")
    for key, number in [("block_count", LAYERS), ("context_length", 8), ("head_count", 8)]:
        getattr(writer, f"add_{key}")(number)
    writer.add_head_count_kv(2)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(256)
    writer.add_layer_norm_rms_eps(1e-5)
    shapes = {"attn_q": (8, width), "attn_k": (2, width), "attn_v": (2, width)}
    shapes["attn_output"] = (2, width)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
        shapes |= {"ffn_up_exps": (experts, 2, width), "ffn_down_exps": (experts, 2, 256)}
    else:
        shapes |= {"ffn_up": (8, width), "ffn_down": (8, 256)}
    shapes = {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in shapes.items()}
    shapes |= dict.fromkeys(["token_embd"] + ["output"] * (not tied), (4, width))
    return write(
        path, {f"{n}.weight": RNG.standard_normal(s, "f4") for n, s in shapes.items()}, writer
    )


def quantize(path, *flags):
    translate(path, *flags, "-o", "q.gguf")
    return {name.removesuffix(".weight"): kind for name, kind in read_types("q.gguf").items()}


def read_file_type(path):
    return gguf.LlamaFileType(gguf.GGUFReader(path).fields["general.file_type"].contents()).name


write_model("dense.gguf")
write_model("odd.gguf", width=288, tied=True)
write_model("experts.gguf", experts=8)
wider = [f"blk.{n}.{name}" for n in (0, 1, 4, 7, 10, 13, 14, 15) for name in ("attn_v", "ffn_down")]
types = quantize("dense.gguf", "--quantize=Q4_K_M")
assert types == {name: "Q6_K" if name in [*wider, "output"] else "Q4_K" for name in types}, types
types = quantize("odd.gguf", "--quantize=q4_k_m")
names = ["token_embd", "blk.0.attn_v", "blk.2.attn_v", "blk.0.ffn_down", "blk.2.ffn_down"]
assert [types[name] for name in names] == ["Q8_0", "Q8_0", "Q5_0", "Q6_K", "Q4_K"], types
# The file keeps its mix's name, though it is mostly Q5_0, until it is quantized again.
translate("q.gguf", "-o", "copy.gguf")
assert read_file_type("copy.gguf") == "MOSTLY_Q4_K_M"
quantize("copy.gguf", "--dequantize", "--quantize=q5_0")
assert read_file_type("q.gguf") == "MOSTLY_Q5_0"
assert "get a wider type" in translate("odd.gguf", "--quantize=q4_k", "-o", "q.gguf").stderr
assert quantize("experts.gguf", "--quantize=q3_k_m")["blk.3.attn_k"] == "Q8_0"

for model in ("dense", "odd", "experts") if "QNT_LLAMA_CPP" in os.environ else ():
    for mix in MIXES:
        program = Path(os.environ["QNT_LLAMA_CPP"], "llama-quantize")
        run_tool(program, f"{model}.gguf", "theirs.gguf", mix.removesuffix("_mix"), "1")
        quantize(f"{model}.gguf", f"--quantize={mix}")
        assert read_types("q.gguf") == read_types("theirs.gguf"), (model, mix)
        assert read_file_type("q.gguf") == read_file_type("theirs.gguf"), (model, mix)

rules = [r"--rule=blk\.1\.=q8_0", "--rule=*attn_v*=q5_1"]
types = quantize("dense.gguf", "--quantize=q4_k_m", *rules, "--skip=blk.1.attn_q")
names = ["blk.1.attn_v", "blk.0.attn_v", "blk.0.ffn_down", "blk.1.attn_q"]
assert [types[name] for name in names] == ["Q8_0", "Q5_1", "Q6_K", "F32"], types
for message, flag in [
    ("rule='dwon' matches no weight", "--rule=dwon=q8_0"),
    ("expected a rule like down_proj=q6_k", "--rule=q8_0"),
    ("GGUF has no type for nf4", "--rule=ffn=nf4"),
]:
    refused(message, "dense.gguf", "--quantize=q4_0", flag, "-o", "q.gguf")

# Each expert has other columns that matter. The last saw no token.
NAME = "blk.0.ffn_up_exps.weight"
sums = np.float32(RNG.random((8, 256)) ** 16 * 1e30)
sums[-1] = 0
write("i.gguf", {f"{NAME}.in_sum2": sums, f"{NAME}.counts": np.ones((8, 1), "f4")})
header = struct.pack(f"<ii{len(NAME)}sii", 1, len(NAME), NAME.encode(), 3, sums.size)
Path("i.dat").write_bytes(header + sums.tobytes())
floats, errors = dequantize("experts.gguf")[NAME], []
for flags in [], ["--importance=i.gguf"], ["--importance=i.dat"]:
    done = translate("experts.gguf", "--quantize=q4_k", *flags, "-o", "q.gguf")
    assert ("quantized without data" in done.stderr) == bool(flags)
    errors.append((dequantize("q.gguf")[NAME] - floats) ** 2)
plain, weighed, older = ((error * (sums[:, None] / 1e30)).sum() for error in errors)
assert weighed == older < 0.7 * plain and (errors[0][-1] == errors[1][-1]).all()

Path("cut.dat").write_bytes(header)
write("nan.gguf", {f"{NAME}.in_sum2": sums * np.nan})
write("short.gguf", {f"{NAME}.in_sum2": sums[:3]})
for message, model, *flags in [
    ("expected a whole importance file", "experts", "--importance=cut.dat"),
    ("expected a whole importance file", "experts", "--importance=dense.gguf"),
    ("negative or not finite", "experts", "--importance=nan.gguf"),
    ("has 768 values", "experts", "--importance=short.gguf"),
    ("names none of these weights", "dense", "--importance=i.gguf"),
    ("only a search uses", "experts", "--importance=i.gguf", "--calibration=min_max"),
]:
    refused(message, f"{model}.gguf", "--quantize=q4_0", *flags, "-o", "bad.gguf")
before = Path("i.gguf").read_bytes()
refused("i.gguf", "experts.gguf", "--quantize=q4_0", "--importance=i.gguf", "-o", "i.gguf")
assert Path("i.gguf").read_bytes() == before and not Path("bad.gguf").exists()
