# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s
"""Mixtures of experts open from each form of checkpoint, and are recognized in graphs."""

import json
import warnings
from pathlib import Path

import numpy as np
import qnt.torch
import torch
import transformers as hf
from checkpoints import save
from commands import run_tool
from expect import raises
from quantized_layers import E4M3, pack
from safetensors.numpy import load_file
from tiny_models import dequantized, make
from torch.testing import assert_close

torch.set_grad_enabled(False)
IDS = torch.tensor([[5, 80, 33, 7, 1, 60, 2]])
RNG = np.random.default_rng(0)


def check(opened, model, error=2e-4):
    assert_close(opened(IDS).logits, model(IDS).logits, rtol=0, atol=error)


def check_decoder(model, expected):
    decoder = qnt.torch.compile_decoder(model, context=16, cache="f32")
    decoder(IDS[:, :-1])
    assert_close(decoder(IDS[:, -1:]), expected(IDS).logits[:, -1], rtol=0, atol=2e-4)
    return decoder


def store(folder, model, tensors, method):
    model.config.save_pretrained(folder)
    save(f"{folder}/model.safetensors", tensors)
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": method}))
    return qnt.torch.from_pretrained(folder)


for kind in "mixtral", "qwen2_moe", "granitemoe", "gpt_oss":
    print(kind, flush=True)
    original, model = make(kind), make(kind)
    model.save_pretrained(kind)
    floats = qnt.torch.from_pretrained(kind)
    assert_close(floats.state_dict(), original.state_dict(), rtol=0, atol=0)
    # An error leaves the library's own tensors.
    with raises("matches the name of no layer"):
        qnt.torch.quantize_(model, "int8", rules={"nothing": "int4"})
    assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    # With scales this fine, the library's own loop over the experts gives nearly the same.
    check(qnt.torch.quantize_(model, "int8", skip="attn|lm_head"), original, 0.05)
    routers = [
        w for n, w in model.named_parameters() if n.endswith((".gate.weight", "router.weight"))
    ]
    assert routers and all(type(w) is torch.nn.Parameter for w in routers)
    opened = qnt.torch.from_pretrained(kind, "int8", skip="attn|lm_head|embed")
    check(opened, model)
    opened.save_pretrained("again")
    check(qnt.torch.from_pretrained("again"), opened, 0)
    with raises("use qnt.torch.from_pretrained"):
        hf.AutoModelForCausalLM.from_pretrained("again")

print("samples reach each expert that is chosen", flush=True)
samples = torch.randint(90, (4, 32))
errors = []
for options in {}, {"samples": samples}:
    model = qnt.torch.quantize_(make("mixtral"), "q3f", skip="attn|lm_head", **options)
    errors.append((model(samples).logits - make("mixtral")(samples).logits).norm())
assert errors[1] < 0.7 * errors[0], errors
with warnings.catch_warnings(record=True) as caught:
    model = qnt.torch.quantize_(
        make("mixtral"), "int8", skip="attn|lm_head", samples=samples[:1, :1]
    )
assert "no token of the samples chose" in str(caught[-1].message)
check(model, make("mixtral"), 0.05)

print("floats", flush=True)
check_decoder(original, original)

print("gpt-oss keeps its MXFP4", flush=True)
tensors = load_file("gpt_oss/model.safetensors")
for name, weight in original.named_parameters():
    if name.endswith("_proj") and weight.ndim == 3:
        codes = qnt.quantize(tensors.pop(name).swapaxes(1, 2), "mxfp4")
        tensors[f"{name}_blocks"] = codes.codes.view("u1").reshape(*codes.scales.shape, 16)
        tensors[f"{name}_scales"] = codes.scales.view("u1")
        weight.copy_(torch.from_numpy(codes.dequantize()).mT)
opened = store("mxfp4", original, tensors, {"quant_method": "mxfp4"})
assert "mxfp4" in str(opened.model.layers[0].mlp.experts.up_proj)
check(opened, original)
check_decoder(opened, original)

print("each expert of NVFP4 has its own global scale", flush=True)
tensors = load_file("mixtral/model.safetensors")
for name in [name for name in tensors if ".experts." in name]:
    n, k = tensors[name].shape
    tensors[name] = pack(RNG.integers(0, 16, (n, k)), 4, "u1")
    tensors[f"{name}_scale"] = RNG.uniform(1, 2, (n, k // 16)).astype(E4M3)
    tensors[f"{name}_scale_2"] = np.float32(RNG.uniform(0.005, 0.04))
opened = store(
    "nvfp4", make("mixtral"), tensors, {"quant_method": "modelopt", "quant_algo": "NVFP4"}
)
make("mixtral").config.save_pretrained("plain")
run_tool("quant-translate", "nvfp4", "--dequantize", "-o", "plain/model.safetensors")
original = hf.AutoModelForCausalLM.from_pretrained("plain")
check_decoder(opened, original)
check(opened, original)
opened.save_pretrained("again")
check(qnt.torch.from_pretrained("again"), opened, 0)

print("a decoder holds the one copy, and gives it back", flush=True)
model = qnt.torch.quantize_(make("granitemoe"), "int4", activations="q8_0")
expected = dequantized(model).state_dict()
decoder = qnt.torch.compile_decoder(model, context=16)
origins = json.loads(decoder._steps.kernel.native.origins)
assert sum(".experts." in name for name in origins) == 6, origins
assert_close(dequantized(model).state_dict(), expected, rtol=0, atol=0)


class Gathered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.router = torch.nn.Linear(64, 8)
        self.up = torch.nn.Parameter(torch.randn(8, 96, 64) / 8)
        self.down = torch.nn.Parameter(torch.randn(8, 96, 64) / 8)

    def forward(self, x):
        weights, experts = self.router(x).softmax(-1).topk(2)
        hidden = torch.einsum("mk,mtnk->mtn", x, self.up[experts]).relu()
        return ((hidden[:, :, None] @ self.down[experts])[:, :, 0] * weights[..., None]).sum(1)


print("gathered weights are routed and quantized, and the router stays", flush=True)
layer, x = Gathered(), torch.randn(5, 64)
text = qnt.torch.export(layer, (x,))
done = run_tool("quant-opt", "--qnt-quantize-weights=scheme=int8 min-size=0", input=text)
assert done.stdout.count("= qnt.routed_matmul") == 2, done.stdout
assert "'router.weight' [8, 64]: it chooses experts" in done.stderr, done.stderr
function, state = qnt.compile(done.stdout), layer.state_dict()
assert_close(function.prepack(state)(x), layer(x), rtol=0, atol=0.03)
