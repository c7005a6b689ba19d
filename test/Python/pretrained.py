# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s
"""from_pretrained opens each kind of checkpoint, and keeps its codes."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import qnt.torch
import torch
import transformers as hf
from checkpoints import dequantize, save_model
from expect import raises, warns
from qnt.torch import QuantizedWeight
from quantized_layers import E4M3, pack
from safetensors.torch import load_file, save_file
from tiny_models import dequantized, make
from torch.testing import assert_close
from transformers.integrations.bitnet import pack_weights

torch.set_grad_enabled(False)
IDS = torch.tensor([[5, 80, 33, 7, 1, 60, 2]])
RNG = np.random.default_rng(0)


def list_quantized(model):
    return [
        n
        for n, w in model.named_parameters(remove_duplicate=False)
        if isinstance(w, QuantizedWeight)
    ]


def check(opened, model, error=2e-4):
    assert_close(opened(IDS).logits, model(IDS).logits, rtol=0, atol=error)


def configure(folder, method):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": method}))


print("floats", flush=True)
for kind in ("llama", "gpt2", "gemma3_text"):
    model = make(kind)
    model.save_pretrained(kind, max_shard_size="100KB")
    check(qnt.torch.from_pretrained(kind), model)
    opened = qnt.torch.from_pretrained(kind, "int4")
    check(opened, dequantized(qnt.torch.quantize_(model, "int4")))
    assert list_quantized(opened) == list_quantized(model)
    assert opened.get_input_embeddings().weight is opened.lm_head.weight
    opened.save_pretrained("again")
    check(qnt.torch.from_pretrained("again"), opened, 0)
    check(hf.AutoModelForCausalLM.from_pretrained("again"), opened, 0)
make("qwen3").save_pretrained("untied")
names = list_quantized(qnt.torch.from_pretrained("untied", "int8", skip="lm_head|mlp"))
assert "model.embed_tokens.weight" in names and len(names) == 9, names


def draw_codes(n, k, top=16):
    return RNG.integers(0, top, (n, k))


def draw_scales(*shape, dtype="f2"):
    return RNG.uniform(0.01, 0.03, shape).astype(dtype)


def as_bytes(array):
    return np.frombuffer(json.dumps(array).encode(), "u1")


def group(kind, bits, **weights):
    weights |= {"num_bits": bits, "type": kind, "symmetric": True}
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"all": {"targets": ["Linear"], "weights": weights}},
    }


NF4 = qnt.QuantizedTensor(
    [pack(np.arange(64)[None] % 16, 4), np.ones((1, 1), "f4")], (1, 64), "nf4"
)
METHODS = {
    "gptq": (
        {"quant_method": "gptq", "bits": 4, "group_size": 32},
        lambda n, k: {
            "qweight": pack(draw_codes(n, k), 4).T.copy(),
            "qzeros": pack(draw_codes(k // 32, n, 15), 4),
            "scales": draw_scales(k // 32, n),
            "g_idx": np.arange(k, dtype="i4") // 32,
        },
    ),
    "awq": (
        {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"},
        lambda n, k: {
            "qweight": pack(draw_codes(k, n), 4),
            "qzeros": pack(draw_codes(k // 32, n), 4),
            "scales": draw_scales(k // 32, n),
        },
    ),
    "packed": (
        group("int", 4, strategy="group", group_size=32) | {"format": "pack-quantized"},
        lambda n, k: {
            "weight_packed": pack(draw_codes(n, k), 4),
            "weight_scale": draw_scales(n, k // 32),
            "weight_shape": np.array([n, k]),
        },
    ),
    "fp8": (
        {"quant_method": "fp8", "weight_block_size": [32, 32]},
        lambda n, k: {
            "weight": (RNG.standard_normal((n, k)) * 5).astype(E4M3),
            "weight_scale_inv": draw_scales(n // 32, k // 32, dtype="f4"),
            "input_scale": np.float32(2),
        },
    ),
    "nvfp4": (
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        lambda n, k: {
            "weight": pack(draw_codes(n, k), 4, "u1"),
            "weight_scale": RNG.uniform(1, 2, (n, k // 16)).astype(E4M3),
            "weight_scale_2": np.float32(0.02),
        },
    ),
    "mxfp4": (
        group("float", 4, strategy="group", group_size=32) | {"format": "mxfp4-pack-quantized"},
        lambda n, k: {
            "weight_packed": pack(draw_codes(n, k), 4, "u1"),
            "weight_scale": (draw_codes(n, k // 32, 2) + 121).astype("u1"),
        },
    ),
    "nf4": (
        {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
        lambda n, k: {
            "weight": pack(draw_codes(n * k // 2, 2), 4, "u1"),
            "weight.absmax": draw_scales(n * k // 32, dtype="f4") * 9,
            "weight.quant_map": NF4.dequantize()[0, :16],
            "weight.quant_state.bitsandbytes__nf4": as_bytes(
                {"quant_type": "nf4", "blocksize": 32, "dtype": "float32", "shape": [n, k]}
            ),
        },
    ),
}
for name, (method, draw_layer) in METHODS.items():
    print(name, flush=True)
    model, tensors = make("qwen2"), {}
    for key, weight in model.state_dict().items():
        if key.endswith("proj.weight"):
            tensors |= {
                key.removesuffix("weight") + part: np.asarray(a)
                for part, a in draw_layer(*weight.shape).items()
            }
        else:
            tensors[key] = weight.numpy()
    save_model(name, tensors)
    model.config.save_pretrained(name)
    configure(name, method)
    # test/Checkpoint holds what the reader gives against each library's own decoding.
    stored = {
        key: q
        for key, q in qnt.load(name, device="cpu").items()
        if isinstance(q, qnt.QuantizedTensor)
    }
    model.load_state_dict({key: q.dequantize() for key, q in stored.items()}, strict=False)
    opened = qnt.torch.from_pretrained(name, "int8", skip="lm_head|embed")
    assert list_quantized(opened) == [
        key for key in model.state_dict() if key.endswith("proj.weight")
    ]
    for key, q in stored.items():
        assert opened.get_parameter(key).scheme == q.scheme and opened.get_parameter(
            key
        ).dequantize().equal(q.dequantize())
    check(opened, model)
    logits = qnt.torch.compile_decoder(opened, 8, cache="f32")(IDS)
    assert_close(logits, model(IDS).logits[:, -1], rtol=0, atol=2e-4)

print("reordered and rescaled inputs", flush=True)
for kind, suffix in [("qwen2", "proj.weight"), ("gpt2", "c_fc.weight")]:
    model, tensors, (method, draw_layer) = make(kind), {}, METHODS["gptq"]
    for key, weight in model.state_dict().items():
        if not key.endswith(suffix):
            tensors[key] = weight.numpy()
            continue
        layer = draw_layer(*weight.shape[:: -1 if kind == "gpt2" else 1])
        layer["g_idx"] = RNG.permutation(layer["g_idx"])
        if "down" not in key:
            layer["pre_quant_scale"] = draw_scales(len(layer["g_idx"])) * 50
        tensors |= {key.removesuffix("weight") + part: a for part, a in layer.items()}
    save_model("reordered", tensors)
    model.config.save_pretrained("reordered")
    configure("reordered", method | {"desc_act": True})
    floats = {k: torch.tensor(a) for k, a in dequantize("reordered").items() if k.endswith(suffix)}
    model.load_state_dict({k: w.T if kind == "gpt2" else w for k, w in floats.items()}, False)
    opened = qnt.torch.from_pretrained("reordered")
    assert len(list_quantized(opened)) == len(floats)
    for key, weight in floats.items():
        assert opened.get_submodule(key.removesuffix(".weight")).weight.equal(weight)
    check(opened, model)
    opened.save_pretrained("again")
    check(qnt.torch.from_pretrained("again"), opened, 0)
    with raises("use qnt.torch.from_pretrained"):
        hf.AutoModelForCausalLM.from_pretrained("again")
    logits = qnt.torch.compile_decoder(opened, 8, cache="f32")(IDS)
    assert_close(logits, model(IDS).logits[:, -1], rtol=0, atol=2e-4)

print("BitNet", flush=True)
for kind, mode in [
    ("autobitlinear", "online"),
    ("autobitlinear", "offline"),
    ("bitlinear", "offline"),
]:
    make("bitnet").save_pretrained("bitnet")
    configure("bitnet", {"quant_method": "bitnet", "linear_class": kind, "quantization_mode": mode})
    tensors = load_file("bitnet/model.safetensors")
    for key in [key for key in tensors if key.endswith("proj.weight") and mode == "offline"]:
        scale = tensors[key].abs().mean()
        tensors[key] = pack_weights((tensors[key] / scale).round().clamp(-1, 1).to(torch.int8))
        tensors[f"{key}_scale"] = scale[None] if kind == "autobitlinear" else 1 / scale[None]
    save_file(tensors, "bitnet/model.safetensors", {"format": "pt"})
    with torch.compiler.set_stance("force_eager"):
        theirs = hf.AutoModelForCausalLM.from_pretrained("bitnet", dtype=torch.float32)
        expected = theirs(IDS).logits[:, -1]
    opened = qnt.torch.from_pretrained("bitnet")
    assert len(list_quantized(opened)) == 14
    for model in (opened, theirs):
        decoder = qnt.torch.compile_decoder(model, 8, cache="f32")
        assert decoder.text.partition("{\n    %")[0].count("q2s") == 14
        # An activation on the edge between two codes may round either way.
        assert (decoder(IDS) - expected).norm() < 0.01 * expected.norm()
    qnt.torch.quantize_(theirs, "bitnet").save_pretrained("ternary")
    assert list_quantized(theirs) == list_quantized(opened)
    check(qnt.torch.from_pretrained("ternary"), theirs, 0)
    assert (theirs(IDS).logits[:, -1] - expected).norm() < 0.01 * expected.norm()


def write_gguf(model, architecture, extra=None):
    """Follows llama.cpp's converter, and makes the model's weights those of the file."""
    config, writer = model.config, gguf.GGUFWriter("model.gguf", architecture)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(getattr(config, "intermediate_size", 256))
    writer.add_head_count(config.num_attention_heads)
    if architecture == "gpt2":
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters.get("rope_theta", 1e6))
    (extra or id)(writer)
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        name = names.get_name(key, try_suffixes=(".weight", ".bias"))
        rows = weight.T if architecture == "gpt2" and ".h." in key and weight.ndim == 2 else weight
        data, kind = rows.numpy().copy(), None
        if rows.ndim == 2 and "position" not in name:
            kind = gguf.GGMLQuantizationType.Q4_0
            data = gguf.quantize(data, kind)
            rows.copy_(torch.from_numpy(gguf.dequantize(data, kind)))
        if architecture == "llama" and ("attn_q" in name or "attn_k" in name):
            data = data.reshape(-1, 2, 16, data.shape[-1]).swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(
            name, data + (architecture == "gemma3" and "norm" in name), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "model.gguf"


print("GGUF", flush=True)
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
scaled = make("llama", rope_parameters=LLAMA3, max_position_embeddings=1 << 17)
divisors = (5e5 ** (-torch.arange(16) / 16) / scaled.model.rotary_emb.inv_freq).numpy()
for architecture, model, extra in [
    ("llama", make("llama"), None),
    ("llama", scaled, lambda writer: writer.add_tensor("rope_freqs.weight", divisors)),
    ("qwen2", make("qwen2"), None),
    ("qwen3", make("qwen3"), None),
    (
        "gemma3",
        make("gemma3_text", layer_types=None, query_pre_attn_scalar=32),
        lambda writer: writer.add_sliding_window(4),
    ),
    ("gpt2", make("gpt2"), None),
]:
    opened = qnt.torch.from_pretrained(write_gguf(model, architecture, extra))
    assert len(list_quantized(opened)) >= 10
    check(opened, model)

print("errors", flush=True)
with raises("doesn't match the model's RoPE"):
    qnt.torch.from_pretrained(
        write_gguf(
            scaled, "llama", lambda w: w.add_tensor("rope_freqs.weight", divisors[::-1].copy())
        )
    )
with raises("llama.expert_count, which may change the model"):
    qnt.torch.from_pretrained(write_gguf(scaled, "llama", lambda w: w.add_expert_count(4)))
check(qnt.torch.from_pretrained("model.gguf", config=scaled.config), scaled)
with raises("matches the name of no linear layer"):
    qnt.torch.from_pretrained("untied", "int4", skip="nothing")
with raises("no file or folder"):
    qnt.torch.from_pretrained("./not/there/at/all")
tensors = load_file("untied/model.safetensors")
shutil.copytree("untied", "bad")
for message, changed in [
    ("lacks 1", {}),
    ("expected shape (64,)", {"model.norm.weight": torch.ones(3)}),
]:
    save_file(
        {k: v for k, v in tensors.items() if k != "model.norm.weight"} | changed,
        "bad/model.safetensors",
    )
    with raises(message):
        qnt.torch.from_pretrained("bad")
save_file(tensors | {"extra.weight": torch.ones(2)}, "bad/model.safetensors")
with warns("no place for 1 tensors, such as 'extra.weight'"):
    qnt.torch.from_pretrained("bad")
