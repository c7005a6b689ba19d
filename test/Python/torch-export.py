# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s
"""Unedited modules export, and their IR runs from the command line."""

import re
from pathlib import Path

import numpy as np
import qnt.torch
import torch
import torch.nn.functional as F
from commands import run_tool
from expect import raises
from tiny_models import dequantized, make
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch_mlir import fx

torch.manual_seed(0)
torch.set_grad_enabled(False)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def run(text, inputs, count, *flags):
    Path("model.mlir").write_text(text)
    for index, tensor in enumerate(inputs):
        np.save(f"in{index}.npy", tensor.numpy())
    flags = [*flags, *(f"--input=in{index}.npy" for index in range(len(inputs)))]
    run_tool(
        "quant-run", "model.mlir", *flags, *(f"--output=out{index}.npy" for index in range(count))
    )
    return [torch.from_numpy(np.load(f"out{index}.npy")) for index in range(count)]


print("models", flush=True)
example, ids = torch.zeros((1, 3), dtype=torch.long), torch.randint(96, (1, 9))
shapes = {"input_ids": {1: Dim("tokens", max=64)}, "use_cache": None}
model = make("llama", tie_word_embeddings=False)
model.set_attn_implementation("sdpa")
model.save_pretrained("floats")
text = qnt.torch.export(model, (example,), {"use_cache": False}, dynamic_shapes=shapes)
assert len(text) < 200_000 and 'qnt.weight = "lm_head.weight"' in text
assert_close(run(text, [ids], 1, "--weights=floats"), [model(ids).logits], rtol=0, atol=1e-4)
function = qnt.compile(text).prepack({n: w.detach() for n, w in model.state_dict().items()})
assert_close(function(ids[:, :1]), model(ids[:, :1]).logits, rtol=0, atol=1e-4)
with raises("must be at most 64, as it was exported"):
    function(ids.repeat(1, 8))

# The same IR takes a quantized checkpoint, or is quantized by its weights' names.
qnt.torch.quantize_(model, "int4", skip="lm_head").save_pretrained("int4")
expected = [dequantized(model)(ids).logits]
assert_close(run(text, [ids], 1, "--weights=int4"), expected, rtol=0, atol=1e-4)
quantized = run_tool(
    "quant-opt", "--qnt-quantize-weights=scheme=int4 skip=lm_head|embed", input=text
)
assert "left 'lm_head.weight'" in quantized.stderr
assert_close(run(quantized.stdout, [ids], 1, "--weights=floats"), expected, rtol=0, atol=1e-4)

# Quantized layers are our own ops. GPT-2's are transposed.
model = qnt.torch.quantize_(make("gpt2"), "int4")
model.save_pretrained("gpt2")
text = qnt.torch.export(model, (example,), {"use_cache": False}, dynamic_shapes=shapes)
assert "!qnt.tensor<192x64xf32" in text and text.count("qnt.dequantize") == 1
assert_close(
    run(text, [ids], 1, "--weights=gpt2"), [dequantized(model)(ids).logits], rtol=0, atol=1e-4
)

print("a cache that is changed", flush=True)


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 16)
        self.register_buffer("keys", torch.zeros(1, 2, 16, 8), persistent=False)
        self.register_buffer("length", torch.tensor(0))
        self.register_buffer("seen", torch.ones(16, 16, dtype=bool).tril(), persistent=False)

    def forward(self, x, total):
        places = self.length + torch.arange(x.shape[0])
        rows = self.project(x).view(1, -1, 2, 8).transpose(1, 2)
        self.keys[:, :, places] = rows
        self.length += x.shape[0]
        total += x.sum()
        return F.scaled_dot_product_attention(rows, self.keys, self.keys, self.seen[places])


cached, total = Cached(), torch.tensor(0.0)
text = qnt.torch.export(cached, (torch.ones(3, 8), total), dynamic_shapes=({0: Dim.DYNAMIC}, None))
assert re.findall(r'qnt.donate = (\d) : i64, qnt.name = "(.*?)"', text) == [
    ("3", "total"),
    ("1", "keys"),
    ("2", "length"),
]
assert cached.length == 0 and total == 0
function = qnt.compile(text).prepack(cached.state_dict())
state = [total.clone(), cached.keys.clone(), cached.length.clone()]
for x in (torch.randn(5, 8), torch.randn(1, 8)):
    assert_close(
        [function(x, *state)[0], *state], [cached(x, total), total, cached.keys, cached.length]
    )

print("what torch-mlir writes by itself", flush=True)


def extras(x, cache, places):
    q = x.view(1, 2, 3, 8)
    return (
        *(x.cumsum(1), *x.topk(3), *x.sort(0), x.kthvalue(2).values),
        *(
            cache.index_put((places,), x[:3]),
            cache.index_put((places.clamp(max=2),), x[:3], accumulate=True),
        ),
        F.scaled_dot_product_attention(q, q * 2, q + 1, is_causal=True),
    )


inputs = torch.randn(6, 8), torch.randn(10, 8), torch.tensor([7, 0, 3])
text = str(
    fx.export_and_import(
        Function(extras), *inputs, output_type="linalg-on-tensors", decomposition_table={}
    )
)
assert all(f"tm_tensor.{name}" in text for name in ("attention", "scan", "scatter", "sort", "topk"))
assert_close(run(text, inputs, 9), list(extras(*inputs)))

print("errors", flush=True)


class Lacking(nn.Module):
    def forward(self, x, kind):
        if kind == "aten.lgamma":
            return x.lgamma()
        if kind == "aten.atan2":
            return x.atan2(x + 1)
        if kind == "random numbers":
            return torch.rand_like(x)
        return x if x.sum() > 0 else -x


for kind, line in [
    ("aten.lgamma", 2),
    ("aten.atan2", 4),
    ("random numbers", 6),
    ("can't trace", 7),
]:
    for words in (kind, f"{__file__}:{Lacking.forward.__code__.co_firstlineno + line}"):
        with raises(words):
            qnt.compile(qnt.torch.export(Lacking(), (inputs[0], kind)))
