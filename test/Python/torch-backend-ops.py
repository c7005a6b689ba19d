# REQUIRES: torch
# RUN: %torch_python %s
"""Each op that the backend takes gives PyTorch's results, also for awkward values."""

import torch
import torch.nn.functional as F
from qnt.torch import _importer, _partition
from torch.testing import assert_close

torch.manual_seed(0)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
x, y = torch.randn(2, 6, 8, device=DEVICE) * 3
odd = x.clone()
odd.view(-1)[:12] = torch.tensor(
    [0, -0.0, 1, -1, 0.5, 1.5, -2.5, 40, -40, torch.inf, -torch.inf, torch.nan]
)
odd[3, 2] = odd[3, 5] = torch.nan
i = torch.randint(-9, 9, (6, 8), device=DEVICE)
j = torch.randint(1, 5, (6, 8), device=DEVICE) * (i % 2 * 2 - 1)
rows = torch.tensor([4, 0, -1, 2], device=DEVICE)
image, filters = torch.randn(2, 4, 7, 6, device=DEVICE), torch.randn(4, 4, 3, 3, device=DEVICE)

UNARY = """
    abs atan ceil cos cosh erf exp expm1 floor isinf isnan log log1p log2 logical_not neg reciprocal
    relu round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
""".split()
BINARY = """
    add sub mul div eq ne lt le gt ge maximum minimum logical_and logical_or remainder
""".split()
CASES = {
    "unary": (lambda x: [getattr(torch, name)(x) for name in UNARY], odd),
    "unary integers": (lambda i: [getattr(torch, name)(i) for name in UNARY], i),
    "binary": (lambda x, y: [getattr(torch, name)(x, y) for name in BINARY], odd, y),
    "binary integers": (lambda i, j: [getattr(torch, name)(i, j) for name in BINARY], i, j),
    "mixed types": (
        lambda x, i: [getattr(torch, name)(x.half(), i.int()) for name in BINARY],
        x,
        j,
    ),
    "masks": (
        lambda a, b: [
            a + b,
            a * b,
            a > b,
            a <= b,
            a.maximum(b),
            a.sum(),
            a.float(),
            a.amax(0),
            a.cumsum(1),
            a.long(),
        ],
        x > 0,
        y > 0,
    ),
    "scalars": (
        lambda x, i: [
            x + 2,
            2 - x,
            x / 3,
            i * 0.5,
            i / 2,
            i % -3,
            i > 0.5,
            i == 2.5,
            x % 2,
            i.add(i, alpha=3),
        ],
        odd,
        i,
    ),
    "division": (
        lambda x, y, i, j: [
            a.div(b, rounding_mode=m) for a, b in ((x, y), (i, j)) for m in ("floor", "trunc")
        ],
        x,
        y,
        i,
        j,
    ),
    "powers": (
        lambda x, y, i: [x**2, x**-1, x**0.5, x**0, x**3.0, 2**x, x**y, i**2, i**3, x**i],
        odd,
        y,
        i,
    ),
    "bits": (lambda i, j: [i & j, i | j, i ^ j, ~i, i & 5, ~(i > 0), (i > 0) ^ (j > 0)], i, j),
    "activations": (
        lambda x: [
            F.gelu(x),
            F.gelu(x, approximate="tanh"),
            F.silu(x),
            F.leaky_relu(x),
            F.relu6(x),
            F.softplus(x),
            F.elu(x),
        ],
        odd.nan_to_num(torch.nan, 50, -50),
    ),
    "clamps": (
        lambda x, y, i: [
            x.clamp(-1, 1),
            x.clamp(min=0),
            x.clamp(max=y),
            i.clamp(-2, 3),
            i.clamp(-0.5, 2.5),
            x.clamp(2, 1),
            torch.where(x > 0, x, 2),
            x.masked_fill(y > 0, -torch.inf),
        ],
        odd,
        y,
        i,
    ),
    "conversions": (
        lambda x, y, i: [
            x.half(),
            x.bfloat16(),
            x.bool(),
            y.int(),
            y.long(),
            i.to(torch.int8),
            i.bool(),
            i.half(),
            x.half().bfloat16(),
        ],
        odd,
        y,
        i,
    ),
    "reductions": (
        lambda x: [
            x.sum(),
            x.sum(0),
            x.mean(1, True),
            x.amax(1),
            x.amin(),
            x.max(),
            x.min(),
            *x.max(1),
            *x.min(0, True),
            x.argmax(),
            x.argmin(1),
            x.any(1),
            (x > 0).all(0),
            x.var(1),
            x.std(0, correction=0),
        ],
        odd,
    ),
    "integer reductions": (
        lambda i: [
            i.sum(1),
            (i * 14).to(torch.int8).sum(),
            i.amax(0),
            *i.max(1),
            i.argmin(0),
            i.any(),
        ],
        i,
    ),
    "softmax": (
        lambda x: [
            x.softmax(1),
            x.log_softmax(0),
            x.half().softmax(0),
            F.layer_norm(x, (8,)),
            F.rms_norm(x, (8,)),
            F.normalize(x),
        ],
        odd,
    ),
    "order": (
        lambda x, i: [
            *x.sort(dim=1, stable=True),
            *i.sort(dim=0, descending=True, stable=True),
            x.topk(3).values,
            x.topk(2, 0, largest=False).values,
            x.cumsum(1),
            i.cumsum(0),
        ],
        odd,
        i,
    ),
    "layout": (
        lambda x: [
            v + 1
            for v in (
                x.t(),
                x.view(2, 3, 8).permute(2, 0, 1),
                x[1:5:2, -3:],
                x[-1],
                x[None].expand(2, -1, -1),
                x[:, None].squeeze(1),
                x.flip(0, 1),
                x.repeat(2, 3),
                torch.cat([x, x[:2]]),
                *x.split([3, 5], 1),
                x.t().reshape(-1),
                F.pad(x, (1, 2), value=3),
                F.pad(x, (-1, 2)),
                x.detach().clone(),
                x.tril(),
            )
        ],
        x,
    ),
    "making": (
        lambda x: [
            x + torch.arange(8, device=DEVICE),
            x[0, :5] + torch.arange(1, -1, -0.4, device=DEVICE),
            torch.full_like(x, 2),
            x.new_ones(3),
            x[0, :2] * torch.tensor([1.0, 2], device=DEVICE),
            torch.arange(9, 0, -2, device=DEVICE),
        ],
        x,
    ),
    "indices": (
        lambda x, r, i: [
            x[r],
            x[:, r],
            x[r, r],
            F.embedding(r.abs(), x),
            x.index_select(1, r.abs()),
            x.gather(1, i[:3].abs() % 8),
        ],
        x,
        rows,
        i,
    ),
    "writes": (
        lambda x, y, r: [
            x.index_put((r,), y[:4]),
            x.index_put((r.abs() // 2,), y[:4], accumulate=True),
            x.index_copy(1, r.abs(), y[:, :4]),
            x.slice_scatter(y[:2], 0, 1, 5, 2),
            x.select_scatter(y[0], 0, -2),
            x.clone().copy_(y[0].long()),
            x.scatter(1, r.abs()[None], y),
        ],
        x,
        y,
        rows,
    ),
    "products": (
        lambda x, y: [
            x @ y.T,
            x @ y[0],
            x[0] @ y.T,
            torch.addmm(x[:, 0], x, y.T, beta=2, alpha=3),
            x.view(2, 3, 8) @ y.view(2, 8, 3),
            F.linear(x.view(2, 3, 8), y, y[:, 0]),
        ],
        x,
        y,
    ),
    "windows": (
        lambda x, w: [
            F.conv2d(x, w, w[:, 0, 0, 0], 2, 1),
            F.conv2d(x, w[:, :1], groups=4, dilation=2),
            F.conv1d(x[0], w[0, :, None].expand(4, 7, 3, 3)[..., 0]),
            F.max_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 2),
            F.avg_pool2d(x, 3, 2, 1, True, False),
            F.batch_norm(x, w[0, :, 0, 0], w[1, :, 0, 0].abs()),
        ],
        image,
        filters,
    ),
    "attention": (
        lambda q: [
            F.scaled_dot_product_attention(q, k, k * 2, **o)
            for k, o in (
                (q, {"is_causal": True}),
                (q[:, :2], {"enable_gqa": True, "scale": 0.3}),
                (q, {"attn_mask": q[0, 0] @ q[0, 1].T > 1}),
                (q[:, :, :5], {"is_causal": True}),
            )
        ],
        image,
    ),
}

compiled = set()
find_obstacle = _partition.find_obstacle


def watch(node, device):
    obstacle = find_obstacle(node, device)
    compiled.update([] if obstacle else [node.target._opname])
    return obstacle


def fail(reason, nodes=()):
    """The backend would go on with PyTorch's op, and so pass."""
    raise AssertionError(f"{reason}: {nodes}")


_partition.find_obstacle, _importer.Unsupported = watch, fail
wrong = []
for name, (function, *inputs) in CASES.items():
    for dynamic in (False, True):
        torch.compiler.reset()
        print(name, dynamic, flush=True)
        results = torch.compile(
            function, backend="qnt", dynamic=dynamic, fullgraph=True, options={"explain": True}
        )(*inputs)
        for index, (actual, expected) in enumerate(zip(results, function(*inputs), strict=True)):
            error = 2e-5 if expected.dtype == torch.float32 else 2e-2 * expected.is_floating_point()
            try:
                assert_close(actual, expected, rtol=error, atol=error, equal_nan=True)
            except AssertionError as failure:
                wrong.append(
                    f"{name}, result {index}, dynamic={dynamic}: {' '.join(str(failure).split())}"
                )
assert not wrong, "\n".join(wrong)
assert not (missed := set(_partition.TESTED) - compiled), missed
