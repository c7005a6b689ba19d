# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t && %torch_python %s %root/docs/examples/generate.c
"""A compiled decoder: generating, its errors, its caches, and saving it for C."""

import os
import sys
from pathlib import Path
from unittest import mock

import qnt.torch
import torch
from commands import run_tool
from expect import raises
from tiny_models import DEVICE, WORDS, dequantized, draw_ids, make
from torch.testing import assert_close

os.environ["QNT_CACHE_DIR"] = os.path.abspath("cache")
model = qnt.torch.quantize_(make("llama", tie_word_embeddings=False).to(DEVICE), "int8")
twin, ids = dequantized(model), draw_ids(2, 5)
decoder = qnt.torch.compile_decoder(model, context=24, batch=2, cache="f32")

print("generating", flush=True)
mask = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]], device=DEVICE)
expected = twin.generate(ids, attention_mask=mask, max_new_tokens=8, pad_token_id=0)[:, 5:]
seen = []
assert_close(decoder.generate(ids, 8, attention_mask=mask, on_tokens=seen.append), expected)
assert_close(torch.stack(seen, 1), expected.cpu())
assert decoder.lengths == (13, 11)
# All that it gave is in the cache.
whole = torch.cat([ids[:1], expected[:1], ids[:1, :1]], 1)
assert_close(decoder(ids[:, :1])[0], twin(whole).logits[0, -1], rtol=0, atol=1e-4)

decoder.reset()
end = int(expected[0, 2])
stopped = decoder.generate(ids, 8, attention_mask=mask, stop=[end]).tolist()
for row, wanted, start, length in zip(
    stopped, expected.tolist(), (5, 3), decoder.lengths, strict=True
):
    count = wanted.index(end) + 1 if end in wanted else 8
    assert row == wanted[:count] + [end] * (len(row) - count) and length == start + count


def sample(seed, **options):
    decoder.reset()
    generator = torch.Generator(DEVICE).manual_seed(seed)
    return decoder.generate(
        ids, 8, attention_mask=mask, temperature=2, generator=generator, **options
    )


assert sample(0).equal(sample(0)) and not sample(0).equal(sample(1))
assert sample(0, top_k=1).equal(expected) and sample(0, top_p=1e-6).equal(expected)

print("errors", flush=True)
decoder.reset()
decoder(ids)
after = decoder(ids[:, :1])
decoder.reset(5)
for message, call in [
    (
        "the context is full: sequence 0 has 5 of 24 tokens, and 20 more",
        lambda: decoder(draw_ids(2, 20)),
    ),
    ("the context is full", lambda: decoder.generate(ids, 15)),
    (f"expected ids from 0 to {WORDS - 1}, but got -1", lambda: decoder([[1, 2], [3, -1]])),
    ("expected 2 sequences", lambda: decoder(ids[:1])),
    ("at least one token", lambda: decoder([[1], []])),
    ("integers", lambda: decoder(ids.float())),
    ("attention_mask of the shape", lambda: decoder(ids, mask[:, 1:])),
    ("can't keep 6", lambda: decoder.reset(6)),
    ("temperature", lambda: decoder.generate(ids, 1, temperature=-1)),
    ("scales and words lie within rows", lambda: qnt.torch.compile_decoder(model, cache="nvfp4")),
    ("causal language model", lambda: qnt.torch.compile_decoder(torch.nn.Linear(2, 2))),
    ("a cache of fixed size", lambda: qnt.torch.compile_decoder(make("gpt_neo"))),
    ("recurrent state", lambda: qnt.torch.compile_decoder(make("mamba"))),
]:
    with raises(message):
        call()
assert decoder(ids[:, :1]).equal(after)
with raises(f"{WORDS}"):
    decoder(torch.full((2, 1), WORDS, device=DEVICE))
    decoder.synchronize()

print("the cache on disk", flush=True)
with mock.patch("torch.export.export", side_effect=AssertionError):
    assert qnt.torch.compile_decoder(model, context=24, batch=2, cache="f32").text == decoder.text
# Neither the class nor the config shows this change.
for each in (model, twin):
    each.model.layers[1].self_attn.scaling = 2.0
    each.model.rotary_emb.inv_freq *= 3
changed = qnt.torch.compile_decoder(model, context=24, batch=2, cache="f32")
assert_close(changed(ids), twin(ids).logits[:, -1], rtol=0, atol=1e-4)

print("caches and types", flush=True)
for cache, dtype, error in [
    ("fp8", torch.float32, 0.1),
    (None, torch.bfloat16, 0.05),
    ("int8", torch.float32, 0.02),
]:
    model = make("llama", tie_word_embeddings=False).to(DEVICE, dtype)
    qnt.torch.quantize_(model, "int4", skip="lm_head")
    decoder = qnt.torch.compile_decoder(model, context=24, cache=cache)
    wanted = dequantized(model).float()(ids[:1]).logits[:, -1]
    decoder(ids[:1, :-1])
    assert (decoder(ids[:1, -1:]) - wanted).norm() < error * wanted.norm(), cache

print("saving", flush=True)
decoder.save("out")
names = ["decoder.h", "decoder.mlir", "decoder.prepacked", "libdecoder.so"]
assert sorted(os.listdir("out")) == names
assert "model_layers" not in Path("out/decoder.h").read_text()
assert "LLVM" not in run_tool("ldd", "out/libdecoder.so").stdout
if DEVICE == "cpu":
    flags = ["-Wall", "-Werror", "-Iout", "-Lout", "-ldecoder", "-Wl,-rpath,out"]
    run_tool(os.environ["CC"], sys.argv[1], *flags, "-o", "generate")
    command = ["./generate", "out/decoder.prepacked"]
    decoder.reset()
    printed = run_tool(*command, 9, *ids[0].tolist()).stdout.split()
    assert list(map(int, printed)) == decoder.generate(ids[:1], 9)[0].tolist()
    full = run_tool(*command, 30, *ids[0].tolist(), expect_failure=True)
    assert len(full.stdout.split()) == 20 and "don't fit" in full.stderr, full.stderr
