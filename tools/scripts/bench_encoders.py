"""ResNet-18 and Whisper-tiny's encoder in int8, beside PyTorch in f32.

Each network is written once, over a back end: PyTorch's functions, or the `linalg` that front ends
make of them. Batch norms are folded into the convolutions on both sides.
"""

from __future__ import annotations

import argparse
import math
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import qnt
import torch
from model_ir import Function, Value
from torch.nn import functional

THREADS = 2


class Eager:
    def __init__(self, channels_last: bool) -> None:
        self.channels_last = channels_last
        self.weights: list[torch.Tensor] = []
        self.taken = 0

    def take(self, *shape: int, offset: float = 0) -> torch.Tensor:
        if self.taken == len(self.weights):
            generator = torch.Generator().manual_seed(self.taken)
            spread = math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
            self.weights.append(
                self.arrange(torch.randn(shape, generator=generator) * spread + offset)
            )
        self.taken += 1
        return self.weights[self.taken - 1]

    def arrange(self, x: torch.Tensor) -> torch.Tensor:
        is_last = self.channels_last and x.dim() == 4
        return x.contiguous(memory_format=torch.channels_last) if is_last else x

    def convolve(self, x: Any, channels: int, size: int, stride: int) -> Any:
        weights = self.take(channels, x.shape[1], *[size] * (x.dim() - 2))
        convolve = functional.conv2d if x.dim() == 4 else functional.conv1d
        return convolve(x, weights, self.take(channels), stride, size // 2)

    def linear(self, x: Any, width: int) -> Any:
        return functional.linear(x, self.take(width, x.shape[-1]), self.take(width))

    def normalize(self, x: Any) -> Any:
        width = x.shape[-1]
        return functional.layer_norm(x, [width], self.take(width, offset=1), self.take(width))

    def attend(self, q: Any, k: Any, v: Any, heads: int) -> Any:
        q, k, v = (x.view(1, len(x), heads, -1).transpose(1, 2) for x in (q, k, v))
        return functional.scaled_dot_product_attention(q, k, v)[0].transpose(0, 1).flatten(1)

    def to_tokens(self, x: Any) -> Any:
        return x[0].T + self.take(x.shape[2], x.shape[1])

    def pool(self, x: Any) -> Any:
        return functional.max_pool2d(x, 3, 2, 1)

    def average(self, x: Any) -> Any:
        return x.mean((2, 3))

    relu, gelu, add = staticmethod(torch.relu_), staticmethod(functional.gelu), torch.add


class Linalg(Function):
    def new_weight(self, *shape: int | None) -> Value:
        return self.weight(f"w{len(self.weights)}", shape)

    def structured(self, op: str, inputs: list[Value], out: Value) -> Value:
        names, types = ", ".join(v.name for v in inputs), ", ".join(v.type for v in inputs)
        text = f"linalg.{op} ins({names} : {types}) outs({out.name} : {out.type}) ->"
        return self.define(text, out.shape)

    def slide(
        self, op: str, x: Any, window: Value, stride: int, out: Callable[..., Value]
    ) -> Value:
        """Pads by half a window, with the value that `op` ignores."""
        size: Any = window.shape[-1]
        rank, margins = len(x.shape) - 2, [0, 0] + [size // 2] * (len(x.shape) - 2)
        places = ", ".join(f"%i{axis}: index" for axis in range(len(margins)))
        filler = "0xFF800000" if "max" in op else "0.0"
        text = f"tensor.pad {x.name} low{margins} high{margins} {{ ^bb0({places}):"
        text += f" %f = arith.constant {filler} : f32 tensor.yield %f : f32 }} : {x.type} to"
        padded = self.define(text, tuple(n + 2 * m for n, m in zip(x.shape, margins, strict=True)))
        op += f" {{strides = dense<{stride}> : vector<{rank}xi64>,"
        op += f" dilations = dense<1> : vector<{rank}xi64>}}"
        return self.structured(op, [padded, window], out(*[-(-n // stride) for n in x.shape[2:]]))

    def convolve(self, x: Value, channels: int, size: int, stride: int) -> Value:
        axes = "ncwh"[: len(x.shape)]
        weights = self.new_weight(channels, x.shape[1], *[size] * (len(axes) - 2))
        bias = self.new_weight(channels)

        def broadcast(*image: int) -> Value:
            body = "%y = arith.bitcast %x0 : f32 to f32"
            return self.map(f"c->{axes}", [bias], body, (1, channels, *image))

        op = "conv_2d_nchw_fchw" if len(axes) == 4 else "conv_1d_ncw_fcw"
        return self.slide(op, x, weights, stride, broadcast)

    def pool(self, x: Value) -> Value:
        def fill(*image: int) -> Value:
            return self.fill((*x.shape[:2], *image), "0xFF800000")

        return self.slide("pooling_nchw_max", x, self.empty((3, 3)), 2, fill)

    def average(self, x: Any) -> Value:
        sums = self.map("nchw->nc", [x], "%y = arith.addf %sum, %x0", x.shape[:2])
        count = x.shape[2] * x.shape[3]
        return self.apply(f"%n = arith.constant {count}.0; %y = arith.divf %x0, %n", sums)

    def multiply(self, axes: str, a: Value, b: Value, *shape: int | None) -> Value:
        return self.map(axes, [a, b], "%p = arith.mulf %x0, %x1; %y = arith.addf %sum, %p", shape)

    def linear(self, x: Value, width: int) -> Value:
        product = self.multiply(
            "mk,nk->mn", x, self.new_weight(width, x.shape[1]), x.shape[0], width
        )
        return self.add(product, self.new_weight(width))

    def normalize(self, x: Value) -> Value:
        def find_mean(terms: Value) -> Value:
            sums = self.map("tk->t", [terms], "%y = arith.addf %sum, %x0", x.shape[:1])
            return self.apply(f"%n = arith.constant {x.shape[1]}.0; %y = arith.divf %x0, %n", sums)

        centered = self.map("tk,t->tk", [x, find_mean(x)], "%y = arith.subf %x0, %x1", x.shape)
        variance = find_mean(self.apply("%y = arith.mulf %x0, %x0", centered))
        body = """%e = arith.constant 1.0e-5; %v = arith.addf %x1, %e; %r = math.rsqrt %v;
            %u = arith.mulf %x0, %r; %g = arith.mulf %u, %x2; %y = arith.addf %g, %x3"""
        inputs = [centered, variance, self.new_weight(x.shape[1]), self.new_weight(x.shape[1])]
        return self.map("tk,t,k,k->tk", inputs, body, x.shape)

    def attend(self, q: Any, k: Value, v: Value, heads: int) -> Value:
        tokens, head = q.shape[0], q.shape[1] // heads
        q, k, v = (self.permute(self.reshape(x, tokens, heads, head), 1, 0, 2) for x in (q, k, v))
        scores = self.multiply("htd,hsd->hts", q, k, heads, tokens, tokens)
        scores = self.apply(f"%c = arith.constant {head**-0.5}; %y = arith.mulf %x0, %c", scores)
        shares = self.structured("softmax dimension(2)", [scores], self.empty(scores.shape))
        seen = self.multiply("hts,hsd->htd", shares, v, heads, tokens, head)
        return self.reshape(self.permute(seen, 1, 0, 2), tokens, heads * head)

    def to_tokens(self, x: Value) -> Value:
        tokens = self.permute(self.reshape(x, *x.shape[1:]), 1, 0)
        return self.add(tokens, self.new_weight(*tokens.shape))

    def relu(self, x: Value) -> Value:
        return self.apply("%z = arith.constant 0.0; %y = arith.maximumf %x0, %z", x)

    def gelu(self, x: Value) -> Value:
        body = """%c = arith.constant 0.70710678; %h = arith.constant 0.5;
            %one = arith.constant 1.0;
            %s = arith.mulf %x0, %c; %e = math.erf %s; %p = arith.addf %e, %one;
            %m = arith.mulf %p, %h; %y = arith.mulf %m, %x0"""
        return self.apply(body, x)


def run_resnet(net: Any, x: Any) -> Any:
    x = net.pool(net.relu(net.convolve(x, 64, 7, 2)))
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = channels // x.shape[1]
        y = net.convolve(net.relu(net.convolve(x, channels, 3, stride)), channels, 3, 1)
        x = net.relu(net.add(y, x if stride == 1 else net.convolve(x, channels, 1, stride)))
    return net.linear(net.average(x), 1000)


def run_whisper(net: Any, x: Any) -> Any:
    x = net.to_tokens(net.gelu(net.convolve(net.gelu(net.convolve(x, 384, 3, 1)), 384, 3, 2)))
    for _ in range(4):
        normal = net.normalize(x)
        x = net.add(x, net.linear(net.attend(*[net.linear(normal, 384) for _ in "qkv"], 6), 384))
        x = net.add(x, net.linear(net.gelu(net.linear(net.normalize(x), 1536)), 384))
    return net.normalize(x)


NETWORKS = {
    "ResNet-18": (run_resnet, (1, 3, 224, 224)),
    "Whisper-tiny encoder": (run_whisper, (1, 80, 3000)),
}


def write_quantized(name: str) -> str:
    run, shape = NETWORKS[name]
    net = Linalg()
    text = net.finish([run(net, net.take(Value("%x", shape)))])
    passes = ["--qnt-quantize-weights=scheme=int8 report=false", "--qnt-quantize-activations"]
    return subprocess.check_output(["quant-opt", *passes], input=text, text=True)


def measure(call: Callable[[], Any]) -> float:
    # The last contender's threads stop spinning.
    time.sleep(0.2)
    call()
    start = time.perf_counter()
    for _ in range(3):
        call()
    return (time.perf_counter() - start) / 3 * 1e3


def race(name: str, cpu: str, rounds: int) -> str:
    run, shape = NETWORKS[name]
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    peers = [Eager(channels_last) for channels_last in (False, True)]

    def run_peer(net: Eager) -> Any:
        net.taken = 0
        return run(net, net.arrange(x))

    exact = run_peer(peers[0]).numpy()
    function = qnt.compile(write_quantized(name), cpu=cpu)
    ours = function.prepack(*[weight.numpy() for weight in peers[0].weights])
    error = np.linalg.norm(ours(x.numpy()) - exact) / np.linalg.norm(exact)
    times = [
        (measure(lambda: ours(x.numpy())), min(measure(lambda n=n: run_peer(n)) for n in peers))  # type: ignore[misc]
        for _ in range(rounds)
    ]
    own, peer = (statistics.median(column) for column in zip(*times, strict=True))
    ratio = statistics.median(theirs / mine for mine, theirs in times)
    return f"{name:34} {own:8.1f} ms  PyTorch {peer:.1f} ms ({ratio:.2f}x)  error {error:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--case", default="", help="a regular expression for the cases to run")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    options = parser.parse_known_args()[0]
    qnt.set_threads(THREADS)
    torch.set_num_threads(THREADS)
    with torch.inference_mode():
        for name in NETWORKS:
            if re.search(options.case, name):
                print(race(name, options.cpu, options.rounds), flush=True)


if __name__ == "__main__":
    main()
