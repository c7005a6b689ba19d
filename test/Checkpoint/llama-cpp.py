# REQUIRES: numpy, gguf, python-package, model, llama-cpp
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s
"""llama.cpp runs what we quantize, and we read what it does.

QNT_MODEL is SmolLM2-135M-Instruct's model.safetensors, with its other files beside it.
QNT_LLAMA_CPP is the folder of llama.cpp's programs.
"""

import json
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import qnt
from checkpoints import translate
from commands import run_tool

FOLDER, PROGRAMS = Path(os.environ["QNT_MODEL"]).parent, Path(os.environ["QNT_LLAMA_CPP"])
config = json.loads((FOLDER / "config.json").read_text())
tokenizer = json.loads((FOLDER / "tokenizer.json").read_text())["model"]
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter("f16.gguf", "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, array in qnt.load(FOLDER).items():
    if count := heads.get(name.split(".")[-2]):
        # llama.cpp rotates neighbours, and transformers halves.
        array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
    writer.add_tensor(
        names.get_name(name, [".weight"]), array.astype("f2" if array.ndim > 1 else "f4")
    )
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()


def run(program, *arguments):
    return run_tool(PROGRAMS / program, *arguments, stdin=subprocess.DEVNULL).stdout


for scheme in ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl", "mxfp4", "nvfp4"):
    # So small a model can't bear an embedding of FP4.
    skip = ["--skip=token_embd"] * (scheme == "mxfp4")
    translate("f16.gguf", f"--quantize={scheme}", "-o", "ours.gguf", *skip)
    text = run(
        "llama-completion",
        "-m",
        "ours.gguf",
        "-no-cnv",
        "--temp",
        "0",
        "-n",
        "4",
        "-p",
        "1, 2, 3, 4, 5, 6,",
    )
    assert "6, 7" in text, (scheme, text)

run("llama-quantize", "f16.gguf", "theirs.gguf", "Q4_K_M")
found = qnt.load("theirs.gguf")
for tensor in gguf.GGUFReader("theirs.gguf").tensors:
    if tensor.tensor_type.name != "F32":
        expected = gguf.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_array_equal(found[tensor.name].dequantize(), expected)
