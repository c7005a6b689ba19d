"""Writes and reads GGUF files with the `gguf` package, tiny random models among them."""

from pathlib import Path

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
WIDTH, HEADS, EXPERTS, CONTEXT = 256, 4, 4, 64


def write(path, tensors, writer=None):
    """A tensor is an array, or its bytes and their type."""
    writer = writer or gguf.GGUFWriter(None, "llama")
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file(Path(path))
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read(path):
    return {t.name: (t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}


def read_types(path):
    return {name: kind.name for name, (_, kind) in read(path).items()}


def list_shapes(architecture, words, experts, tied, biases):
    """Of the tensors of a model of one layer."""
    square = (WIDTH, WIDTH)
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output"]
    feed_forward = ["ffn_up", "ffn_down"] + ["ffn_gate"] * (architecture != "bert")
    shapes = {"token_embd.weight": (words, WIDTH)}
    if experts:
        shapes["blk.0.ffn_gate_inp.weight"] = (EXPERTS, WIDTH)
        shapes |= {f"blk.0.{name}_exps.weight": (EXPERTS, *square) for name in feed_forward}
    else:
        matrices += feed_forward
    shapes |= {f"blk.0.{name}.weight": square for name in matrices}
    shapes |= {f"blk.0.{name}.bias": (WIDTH,) for name in matrices if biases}
    if architecture == "bert":
        shapes |= {"token_types.weight": (2, WIDTH), "position_embd.weight": (CONTEXT, WIDTH)}
        norms = ["token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"]
        shapes |= {f"{name}.bias": (WIDTH,) for name in norms}
    else:
        shapes |= {} if tied else {"output.weight": (words, WIDTH)}
        norms = ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]
    if architecture.startswith("qwen3"):
        shapes |= {f"blk.0.attn_{side}_norm.weight": (WIDTH // HEADS,) for side in "qk"}
    return shapes | {f"{name}.weight": (WIDTH,) for name in norms}


def write_model(path, architecture, experts=False, tied=False, biases=False):
    """llama.cpp can run it."""
    writer = gguf.GGUFWriter(None, architecture)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(1)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    if experts:
        writer.add_expert_count(EXPERTS)
        # With all of them in use, no rounding can change which ones are.
        writer.add_expert_used_count(EXPERTS)
        writer.add_expert_feed_forward_length(WIDTH)
    words = ["<unk>", "<s>", "</s>", "▁a", "▁b", "▁", "a", "b"]
    words += [f"<0x{byte:02X}>" for byte in range(256)]
    writer.add_token_list(words)
    writer.add_tokenizer_model("bert" if architecture == "bert" else "llama")
    if architecture == "bert":
        writer.add_causal_attention(False)
        writer.add_token_type_count(2)
        for role in ("unk", "bos", "sep", "pad", "mask"):
            getattr(writer, f"add_{role}_token_id")(0)
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.standard_normal(shape, "f4") / 16 + name.endswith("norm.weight")
        for name, shape in list_shapes(architecture, len(words), experts, tied, biases).items()
    }
    return write(path, tensors, writer)
