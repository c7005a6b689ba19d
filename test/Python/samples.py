# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s
"""quantize_ with samples, rules and mixes."""

import copy

import qnt.torch
import torch
from expect import raises, warns
from qnt.torch import QuantizedWeight, _samples
from schemes import Scheme
from tiny_models import DEVICE, draw_ids, make
from torch import nn

torch.manual_seed(0)
torch.set_grad_enabled(False)
MIXING = torch.randn(256, 256) / torch.arange(1, 257)[:, None]


def draw_inputs(rows):
    """Their columns are correlated, as a model's are."""
    return (torch.randn(rows, 256) @ MIXING).to(DEVICE)


def quantized(model, *arguments, **options):
    return qnt.torch.quantize_(copy.deepcopy(model), *arguments, **options)


def list_weights(model):
    return [w.dequantize() for w in model.parameters() if isinstance(w, QuantizedWeight)]


def assert_same(a, b):
    assert all(x.equal(y) for x, y in zip(list_weights(a), list_weights(b), strict=True))


print("errors fall on inputs that the samples lack", flush=True)
layer, samples, unseen = nn.Linear(256, 48, device=DEVICE), draw_inputs(2000), draw_inputs(500)
OTHERS = [Scheme("u4", (64,), mode="zero_point"), Scheme("q3f", (16, 16), "packed_bits", -2)]
for scheme in ["int4", "int8", "fp8", "nf4", "mxfp4", "nvfp4", "q2_k", "q6_k", *map(str, OTHERS)]:
    plain, fitted = quantized(layer, scheme), quantized(layer, scheme, samples=samples.split(500))
    assert fitted.weight.scheme == plain.weight.scheme
    before, after = ((model(unseen) - layer(unseen)).norm() for model in (plain, fitted))
    assert after < 0.5 * before, (scheme, before, after)
exact = copy.deepcopy(layer)
exact.weight.copy_(torch.randint(-1, 2, (48, 256)) / 8)
assert quantized(exact, "bitnet", samples=samples).weight.dequantize().equal(exact.weight)

print("whole models", flush=True)
ids = draw_ids(6, 30)
for kind in ("llama", "gpt2"):
    model = make(kind).to(DEVICE)
    fitted = quantized(model, "int4", samples=ids.split(2))
    errors = [
        (m(ids).logits - model(ids).logits).norm() for m in (quantized(model, "int4"), fitted)
    ]
    assert errors[1] < 0.9 * errors[0], errors
    # In several passes, from a generator, and with GPT-2's dropout on.
    budget, _samples.LEAST_BUDGET = _samples.LEAST_BUDGET, 0
    again = quantized(model.train(), "int4", samples=({"input_ids": x} for x in ids.split(2)))
    _samples.LEAST_BUDGET = budget
    assert_same(again, fitted)
    assert all(m.training and not m._forward_pre_hooks for m in again.modules())
mask = (torch.arange(30, device=DEVICE) < 20).expand(6, 30).long()
padded = [
    {"input_ids": ids * mask + filler * (1 - mask), "attention_mask": mask} for filler in (0, 7)
]
assert_same(*(quantized(model.eval(), "int4", samples=batch) for batch in padded))

print("bad samples", flush=True)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = (nn.Linear(256, 256) for _ in range(3))

    def forward(self, x):
        return self.second(self.first(x).exp())


model = Branches().to(DEVICE)
for message, bad in [
    ("the samples are empty", []),
    ("the samples are empty", [samples[:0]]),
    ("sample 0 is a str", ["Some text"]),
    ("sample 1 has values that aren't finite", [samples, samples / 0]),
    ("'second.weight': its inputs aren't finite", [samples * 1e3]),
]:
    with raises(message):
        qnt.torch.quantize_(model, "int4", samples=bad)
with raises("mat1 and mat2", RuntimeError):
    qnt.torch.quantize_(model, "int4", samples=samples[:, :9])
assert not list_weights(model) and not any(m._forward_pre_hooks for m in model.modules())
with warns("1 of 3 layers no input, such as 'unused', so those are quantized without data"):
    assert_same(quantized(model, "int4", samples=samples).unused, quantized(model, "int4").unused)
with warns("1 of 1 layers no input"):
    assert_same(quantized(layer, "int4", samples=samples * 0), quantized(layer, "int4"))

print("rules and mixes", flush=True)


def list_schemes(model):
    return {
        name: repr(module.weight).split("scheme=")[1].strip("')")
        for name, module in model.named_modules()
        if isinstance(getattr(module, "weight", None), QuantizedWeight)
    }


model = make("llama", intermediate_size=256)
model.save_pretrained("llama")
rules = {r"0\.mlp": "nf4", "embed": "int8", "mlp": "mxfp4"}
found = list_schemes(quantized(model, "int4", rules=rules))
assert found == list_schemes(qnt.torch.from_pretrained("llama", "int4", rules=rules))
names = [
    "lm_head",
    *(f"model.layers.{n}" for n in ("0.mlp.up_proj", "1.mlp.up_proj", "1.self_attn.q_proj")),
]
assert [found[name] for name in names] == ["int8", "nf4", "mxfp4", "int4"], found
found = list_schemes(quantized(model, "q4_k_m"))
assert found == list_schemes(qnt.torch.from_pretrained("llama", "q4_k_m"))
names = [
    "lm_head",
    *(f"model.layers.{n}" for n in ("0.mlp.down_proj", "1.mlp.down_proj", "1.mlp.up_proj")),
]
assert [found[name] for name in names] == ["q8_0", "q4_k", "q6_k", "q5_0"], found
with raises("the rule 'dwon' matches the name of no layer"):
    qnt.torch.quantize_(model, "int4", rules={"dwon": "int8"})
with raises("these weights have none; use q4_k"):
    qnt.torch.quantize_(Branches(), "q4_k_m")
with raises("samples need the float model"):
    qnt.torch.from_pretrained("llama", "int4", samples=ids)
