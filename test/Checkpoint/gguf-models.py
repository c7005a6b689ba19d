# REQUIRES: numpy, gguf
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""The types that a model for llama.cpp gets. llama-cpp-models.py runs such files in it."""

import gguf
import numpy as np
from checkpoints import refused, save, translate
from gguf_files import EXPERTS, Type, read, read_types, write, write_model

FileType = gguf.LlamaFileType
W = np.random.default_rng(0).standard_normal((4, 64), "f4")


def convert(source, *flags):
    translate(source, *flags, "-o", "out.gguf")
    return read_types("out.gguf")


def get_file_type():
    return gguf.GGUFReader("out.gguf").fields["general.file_type"].contents()


# What llama.cpp's quantizer leaves stays floats.
FLOATS = ["ffn_gate_inp", "ssm_conv1d", "shortconv.conv", "time_mix_w1", "attn_rel_b", "laurel_l"]
floats = {f"blk.0.{name}.weight": W for name in FLOATS}
floats |= {"position_embd.weight": W, "token_types.weight": W, "v.patch_embd.weight": W}
floats |= {"blk.0.ssm_a": W, "cls.output.weight": W[:1]}
weights = {"blk.0.attn_q.weight": W, "blk.0.hc_attn_fn.weight": W, "token_embd.weight": W}
expected = dict.fromkeys(floats, "F32") | dict.fromkeys(weights, "Q4_0")
assert convert(write("in.gguf", floats | weights), "--quantize=q4_0") == expected
assert get_file_type() == FileType.MOSTLY_Q4_0
translate("in.gguf", "--quantize=q4_0", "-o", "between.safetensors")
assert convert("between.safetensors") == expected
refused("matches no float weight", "in.gguf", "--quantize=q4_0", "--include=_inp", "--report")
write("in.gguf", weights, gguf.GGUFWriter(None, "xing4_0"))
assert convert("in.gguf", "--quantize=q4_0")["blk.0.hc_attn_fn.weight"] == "F32"

# A global scale goes only where llama.cpp applies it.
types = convert(write_model("moe.gguf", "qwen3moe", experts=True), "--quantize=nvfp4")
assert (types["token_embd.weight"], get_file_type()) == ("F32", FileType.MOSTLY_NVFP4)
sizes = {name[:-6]: data.size for name, (data, _) in read("out.gguf").items() if ".scale" in name}
assert sizes == {"output": 1} | {f"blk.0.attn_{name}": 1 for name in [*"qkv", "output"]} | {
    f"blk.0.ffn_{name}_exps": EXPERTS for name in ("up", "gate", "down")
}
for architecture, biases in [("qwen2", False), ("llama", True)]:
    write_model("dense.gguf", architecture, tied=True, biases=biases)
    types = convert("dense.gguf", "--quantize=nvfp4")
    assert types["blk.0.ffn_up.weight"] == "NVFP4" and not any(".scale" in name for name in types)
translate("dense.gguf", "--quantize=nvfp4", "-o", "between.safetensors")
refused("tensor 'token_embd.weight': llama.cpp opens no", "between.safetensors", "-o", "x.gguf")
write("in.gguf", {"usual.weight": W / 50, "tiny.weight": W / 2000})
assert convert("in.gguf", "--quantize=nvfp4") == {"usual.weight": "NVFP4", "tiny.weight": "F32"}
types = convert("moe.gguf", "--quantize=tq2_0")
assert [types[f"{name}.weight"] for name in ("token_embd", "output")] == ["F32", "F32"]

# The file's type is that of most weights in its layers.
translate("dense.gguf", "--quantize=q8_0", "-o", "q8.gguf")
for file_type, *arguments in [
    (FileType.MOSTLY_Q8_0, "q8.gguf"),
    (FileType.ALL_F32, "q8.gguf", "--dequantize"),
    (FileType.ALL_F32, "q8.gguf", "--tensor=output_norm.weight"),
    (FileType.MOSTLY_Q4_1, "q8.gguf", "--dequantize", "--quantize=q4_1"),
    (FileType.ALL_F32, "dense.gguf", "--quantize=q4_0", "--include=attn_q"),
    (FileType.MOSTLY_Q4_0, "dense.gguf", "--quantize=q4_0", "--skip=attn_q"),
]:
    convert(*arguments)
    assert get_file_type() == file_type, arguments
for file_type in (FileType.MOSTLY_Q4_K_S, FileType.MOSTLY_Q4_K_M):
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_file_type(file_type)
    convert(write("k.gguf", {"w.weight": (np.zeros((2, 144), "u1"), Type.Q4_K)}, writer))
    assert get_file_type() == file_type

# ggml's names have at most 63 bytes.
assert convert(save("names.safetensors", {"n" * 63: W})) == {"n" * 63: "F32"}
refused("at most 63 bytes", save("names.safetensors", {"é" * 32: W}), "-o", "x.gguf")
save("keys.safetensors", {"w": W}, {"split.name": "train", "note": "kept"})
refused("metadata 'split.name'", "keys.safetensors", "-o", "x.gguf")
convert("keys.safetensors", "--skip-unsupported")
assert gguf.GGUFReader("out.gguf").fields["note"].contents() == "kept"
