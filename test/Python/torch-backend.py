# REQUIRES: torch
# RUN: %torch_python %s %root
"""torch.compile: whole models, changed inputs, views, gradients, and what is left to PyTorch."""

import contextlib
import copy
import io
import os
import sys
import tomllib
from pathlib import Path

import qnt.torch
import torch
import transformers as hf
from tiny_models import COMMON, DEVICE, dequantized, draw_ids, make
from torch.testing import assert_close

points = tomllib.loads(Path(sys.argv[1], "pyproject.toml").read_text())["project"]["entry-points"]
assert points["torch_dynamo_backends"] == {"qnt": f"qnt.torch:{qnt.torch.backend.__name__}"}


def compiled(function, **options):
    """The function, and the list that gets its reports."""
    torch.compiler.reset()
    fast, reports = torch.compile(function, backend="qnt", options={"explain": True}, **options), []

    def call(*arguments, **more):
        with contextlib.redirect_stderr(io.StringIO()) as text:
            result = fast(*arguments, **more)
        reports.extend(text.getvalue().split("qnt compiled")[1:])
        return result

    return call, reports


def draw(*shape):
    return torch.randn(*shape, device=DEVICE)


print("models", flush=True)
with torch.no_grad():
    bert = hf.BertModel(hf.BertConfig(**COMMON, intermediate_size=96)).eval().to(DEVICE)
    fast, reports = compiled(qnt.torch.quantize_(bert, "int8"), dynamic=True)
    for shape in [(2, 7), (3, 12)]:
        ids = draw_ids(*shape)
        mask = (torch.arange(shape[1], device=DEVICE) < ids[:, :1] % 5 + 3).long()
        expected = dequantized(bert)(ids, mask)
        assert_close(tuple(fast(ids, mask).values()), tuple(expected.values()), rtol=0, atol=1e-4)
    assert len(reports) == 1 and "left 0" in reports[0], reports

    # Its table of words is tied to its head, and so is laid out for products.
    for kind in ("llama", "gpt2"):
        model = qnt.torch.quantize_(make(kind).to(DEVICE), "int4", activations="int8")
        fast, reports = compiled(model)
        assert_close(fast(ids, use_cache=False).logits, model(ids).logits, rtol=0, atol=0.05)
        assert "left 0" in reports[0], reports
    # The weights are read in each call.
    model.transformer.ln_f.bias += 1
    assert_close(fast(ids, use_cache=False).logits, model(ids).logits, rtol=0, atol=0.05)
    assert len(reports) == 1

    # Weights that no kernel reads are dequantized.
    weight = model.transformer.h[0].mlp.c_fc.weight
    assert_close(compiled(lambda w: (w.dequantize(), w * 2))[0](weight), (weight + 0, weight * 2))

print("changed inputs", flush=True)


def append(cache, count, rows):
    cache.index_copy_(0, count + torch.arange(len(rows), device=DEVICE), rows.tanh())
    count += len(rows)
    return cache.sum(0)


fast, reports = compiled(append, dynamic=True)
for cache in (draw(16, 4), draw(4, 16).T):
    state = [cache, torch.tensor(2, device=DEVICE)]
    twin = copy.deepcopy(state)
    for rows in (draw(3, 4), draw(5, 4)):
        assert_close([fast(*state, rows), state], [append(*twin, rows), twin])
assert all("left 0" in report for report in reports), reports

print("stages, views and strides", flush=True)


def mixed(x, y):
    x.mul_(2)
    turned = y.T.exp()
    noise = torch.rand_like(x) + torch.lgamma(turned.T) * x
    return (
        noise + torch.rand_like(x).double(),
        x[1:],
        turned,
        turned.as_strided((2,), (3,)),
        y[y > 0] * 2,
    )


fast, reports = compiled(mixed)
x, y = draw(3, 4), draw(3, 4)
old = x.clone()
torch.manual_seed(1)
actual = fast(x, y)
torch.manual_seed(1)
assert_close((*actual, x), (*mixed(old, y), old), check_stride=True)
assert actual[1]._base is x
line = mixed.__code__.co_firstlineno + 3
for words in (
    f"aten.lgamma.default at {__file__}:{line}: it has no tested",
    "random numbers",
    "float64",
):
    assert words in "".join(reports), reports

print("an op that fails to compile", flush=True)
fast, reports = compiled(lambda i: (i + 1) ** i + 1)
small = torch.arange(5, device=DEVICE)
assert_close(fast(small), (small + 1) ** small + 1)
assert "2 ops, and left 1" in reports[0] and "aten.pow" in reports[0], reports

print("gradients", flush=True)
layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.LayerNorm(8)).to(
    DEVICE
)
gradients = [
    torch.autograd.grad(
        function(y).square().mul(torch.arange(8, device=DEVICE)).sum(), list(layers.parameters())
    )
    for function in (compiled(layers)[0], layers)
]
assert_close(*gradients, rtol=1e-3, atol=1e-3)

print("threads", flush=True)
torch.set_num_threads(3)
large = torch.randn(512, 1024)
expected = large.tanh()
qnt.set_threads(1)
qnt.quantize(large, "int8")
qnt.set_threads(0)
before = len(os.listdir("/proc/self/task"))
assert_close(compiled(lambda x: x.tanh())[0](large), expected)
assert len(os.listdir("/proc/self/task")) <= before
