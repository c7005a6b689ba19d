# REQUIRES: torch, mpi
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s %mpi
"""Models that are split across ranks give one rank's logits, and fail together."""

import os
import sys

import qnt.torch
import torch
from commands import attempt
from tiny_models import make
from torch.testing import assert_close

torch.set_grad_enabled(False)
IDS = torch.tensor([[5, 80, 33, 7, 1, 60, 2]])
SHAPE = {"num_attention_heads": 10, "num_key_value_heads": 5, "head_dim": 16, "hidden_size": 160}


def compare(kind, scheme):
    whole = qnt.torch.from_pretrained(kind, scheme)
    share = qnt.torch.from_pretrained(kind, scheme, split=True)
    world, expected = share.qnt_world, whole(IDS).logits
    sizes = [sum(weight.numel() for weight in model.parameters()) for model in (share, whole)]
    assert sizes[0] < sizes[1] * (1 / world.size + 0.15), sizes
    decoder = qnt.torch.compile_decoder(share, context=16, cache="f32")
    # Two for each layer, and one each for the embedding and the logits.
    assert decoder.text.count("= shard.all_reduce") == 6
    assert_close(decoder(IDS[:, :-1]), expected[:, -2], rtol=0, atol=1e-4)
    assert_close(decoder(IDS[:, -1:]), expected[:, -1], rtol=0, atol=1e-4)
    assert_close(share(IDS).logits, expected, rtol=0, atol=1e-4)
    # The ranks draw the same tokens, whatever their seeds.
    torch.manual_seed(world.rank)
    decoder.generate(IDS[:, :1], 5, temperature=2.0)


def fail(how):
    model = qnt.torch.from_pretrained("narrow" if how == "narrow" else "qwen2", split=True)
    if model.qnt_world.rank == 1:
        {"exit": sys.exit, "die": lambda: os.abort(), "raise": lambda: 1 / 0}.get(how, int)()
    model(IDS + model.qnt_world.rank * (how == "tokens"))


if sys.argv[1] == "compare":
    for case in sys.argv[2:]:
        compare(*case.split(":"))
    sys.exit()
if sys.argv[1] == "fail":
    fail(sys.argv[2])
    sys.exit()


def launch(ranks, *arguments):
    return attempt(*sys.argv[2:], "-n", ranks, sys.executable, __file__, *arguments)


make("qwen2", **SHAPE, intermediate_size=288, tie_word_embeddings=True).save_pretrained("qwen2")
make("qwen2_moe", **SHAPE).save_pretrained("qwen2_moe")
make("gpt_oss", **SHAPE).save_pretrained("gpt_oss")
make("llama").save_pretrained("narrow")
for ranks, *cases in (2, "qwen2:int8", "qwen2_moe:int4"), (4, "gpt_oss:mxfp4"):
    done = launch(ranks, "compare", *cases)
    assert done.returncode == 0, done.stdout + done.stderr

for how, message in {
    "narrow": "can't split 1 key heads of 'model.layers.0.self_attn' among 2 ranks",
    "tokens": "the ranks got different tokens",
    "exit": "rank 1 ended before the others did",
    "raise": "ZeroDivisionError",
    "die": "signal 6",
}.items():
    done = launch(2, "fail", how)
    assert done.returncode and message in done.stdout + done.stderr, done.stdout + done.stderr
